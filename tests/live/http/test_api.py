import asyncio
import json
import socket
import tracemalloc
from base64 import b64encode
from collections import Counter
from contextlib import closing
from urllib.parse import quote

import polars as pl
import pytest

from stream_cpps import (
    Engine,
    Interval,
    Rejected,
    Risk,
    Selection,
    SettingsError,
    synthetic_ticks,
    to_json,
)
from stream_cpps.live.http import event_stream
from stream_cpps.live.http.history import WINDOW, EventHistory
from stream_cpps.live.http.listener import TOKEN_VARIABLE, Listener
from tests.support.http import serve_engine
from tests.support.processes import wait_until_async

TOKEN = "0123456789abcdef"


@pytest.fixture(autouse=True)
def clear_token(monkeypatch):
    monkeypatch.delenv(TOKEN_VARIABLE, raising=False)


def find_last_event(events, event_type, **fields):
    return next(
        json.loads(to_json(event))
        for event in reversed(events)
        if type(event) is event_type and all(getattr(event, k) == v for k, v in fields.items())
    )


async def test_api_returns_the_latest_events():
    names = ["BTC/USD", "a b?#%2F", "<é>"]
    ticks = synthetic_ticks(500, 3)
    ticks = ticks.with_columns(
        pl.col("symbol").cast(pl.String).replace(sorted(set(ticks["symbol"])), names)
    )
    async with serve_engine(Engine()) as served:
        for path in ("/api/intervals/BTC/USD", "/api/selection", "/api/risk", "/missing"):
            status, body, _ = await served.send_request(path)
            assert (status, list(body)) == (404, ["error"])
        events = served.run_ticks(ticks)
        for symbol in names:
            _, body, _ = await served.send_request(f"/api/intervals/{quote(symbol, safe='')}")
            assert body == find_last_event(events, Interval, symbol=symbol)
        assert (await served.send_request("/api/selection"))[1] == find_last_event(
            events, Selection
        )
        assert (await served.send_request("/api/stats"))[1] == served.stats
        served.engine.set_positions({"BTC/USD": 100})
        expected = json.loads(to_json(served.engine.get_risk()))
        assert (await served.send_request("/api/risk"))[1] == expected
        expected = json.loads(to_json(served.engine.get_risk(confidence=0.975, horizon=10)))
        assert (await served.send_request("/api/risk?confidence=0.975&horizon=10"))[1] == expected
        assert (await served.send_request("/api/risk?horizon=7"))[0] == 404
        assert (await served.send_request("/api/risk?confidence=high"))[0] == 400


async def test_requests_change_no_state():
    async with serve_engine(Engine()) as served:
        served.run_ticks(synthetic_ticks(500, 3))
        symbol = served.engine.symbols[0]
        served.engine.set_positions({symbol: 100, "UNSEEN": 5})
        expected = served.engine.to_bytes()
        for path in ("/snapshot", "/api/risk", f"/api/intervals/{symbol}", "/api/intervals/NEW"):
            assert (await served.send_request(path))[0] in (200, 404)
            for method in ("POST", "PUT", "DELETE"):
                assert (await served.send_request(path, method))[0] == 405
    assert served.engine.to_bytes() == expected


@pytest.mark.parametrize("settings", [{}, {"alpha": [0.2, 0.05], "horizon": [2, 1]}])
def test_rolling_coverage_matches_a_recount_of_the_first_pair(settings):
    engine, events = Engine(**settings), []
    engine.run(synthetic_ticks(700, 2), on_events=events.extend)
    history = EventHistory(engine.settings)
    history.record_events(events)
    symbol, pair = engine.symbols[0], (0.8, 2) if settings else (0.9, 1)
    window = [
        event
        for event in events
        if type(event) is Interval and event.symbol == symbol
        if (round(event.confidence, 9), event.horizon) == pair
    ][-WINDOW:]
    assert history.count_outcomes(symbol) == (sum(e.matured_covered for e in window), WINDOW)
    assert history.get_steps(symbol) == [
        (e.time // 10**6, e.price, e.lower, e.upper, e.matured_return, e.matured_covered)
        for e in window
    ]
    assert (history.count_outcomes("OTHER"), history.get_steps("OTHER")) == ((0, 0), [])


def test_var_exceptions_match_a_recount_of_the_first_pair():
    engine, events = Engine(), []
    engine.set_positions({"SYN0": 100, "SYN1": -50})
    engine.run(synthetic_ticks(1500, 2), on_events=events.extend)
    history = EventHistory(engine.settings)
    history.record_events(events)
    outcomes = Counter(
        event.matured_exception
        for event in events
        if type(event) is Risk and (event.confidence, event.horizon) == (0.99, 1)
    )
    assert history.exception_count == outcomes[True] > 0
    assert history.matured_risk_count == outcomes[True] + outcomes[False]


async def test_host_header_must_name_loopback():
    expected = {"localhost:1": 200, "[::1]:80": 200, "a.example": 400, "localhost.a.example": 400}
    async with serve_engine(Engine()) as served:
        assert served.server.listener.socket.getsockname()[0] == "127.0.0.1"
        for path in ("/", "/api/stats"):
            statuses = {host: (await served.send_request(path, Host=host))[0] for host in expected}
            assert statuses == expected


async def test_token_is_required_on_every_path(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, TOKEN)
    expected = {
        f"Bearer {TOKEN}": 200,
        f"Basic {b64encode(f'desk:{TOKEN}'.encode()).decode()}": 200,
        f"Bearer {TOKEN[:-1]}": 401,
        "Bearer é": 401,
        "Basic a": 401,
    }
    async with serve_engine(Engine()) as served:
        for path in ("/", "/snapshot", "/api/events", "/api/stats"):
            assert (await served.send_request(path))[0] == 401
        for value, status in expected.items():
            response = await served.send_request("/", Authorization=value, Host="desk.example")
            assert response[0] == status, value


@pytest.mark.parametrize("token", ["", "short"])
def test_non_loopback_address_is_refused_before_binding(token, monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, token)
    monkeypatch.setattr(socket, "create_server", lambda *_, **__: pytest.fail("socket was bound"))
    with pytest.raises(SettingsError, match=f"needs a token.*{TOKEN_VARIABLE}"):
        Listener("0.0.0.0:0")


def test_invalid_or_busy_address_is_a_settings_error():
    for address in ("", "localhost", "65536", "-1", "*:0", "http://localhost:80"):
        with pytest.raises(SettingsError, match="must be PORT or HOST:PORT"):
            Listener(address)
    with closing(Listener("0").socket) as busy, pytest.raises(SettingsError, match="in use"):
        Listener(str(busy.getsockname()[1]))


async def open_event_stream(port):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    writer.write(b"GET /api/events HTTP/1.0\r\nHost: localhost\r\n\r\n")  # 1.0 has no chunking
    assert b"text/event-stream" in await reader.readuntil(b"\r\n\r\n")
    return reader, writer


async def read_message(reader):
    name, data = (await reader.readuntil(b"\n\n")).decode().strip().split("\n")
    return name.removeprefix("event: "), json.loads(data.removeprefix("data: "))


async def read_events(reader, count):
    messages = []
    while len(messages) < count:
        if (message := await read_message(reader))[0] != "stats":
            messages.append(message)
    return messages


async def test_event_stream_sends_every_event_in_order():
    async with serve_engine(Engine()) as served:
        reader, writer = await open_event_stream(served.port)
        assert await read_message(reader) == ("stats", served.stats)
        expected = [json.loads(to_json(e)) for e in served.run_ticks(synthetic_ticks(200, 3))]
        assert await read_events(reader, len(expected)) == [(e["type"], e) for e in expected] != []
        writer.close()
        await wait_until_async(lambda: not served.server._api._streams)


@pytest.mark.slow
async def test_stalled_client_takes_bounded_memory_and_is_told_what_it_skipped(monkeypatch):
    monkeypatch.setattr(event_stream, "MAX_QUEUED_EVENTS", 100)
    monkeypatch.setattr(event_stream, "FLUSH_INTERVAL", 0)
    monkeypatch.setattr(event_stream, "MAX_CPU_FRACTION", 1000)
    batch_count, reason = 200, "x" * 10_000  # 200 MB of JSON, far more than the sockets hold
    async with serve_engine(Engine()) as served:
        reader, writer = await open_event_stream(served.port)
        stalled_until_shutdown = await open_event_stream(served.port)
        tracemalloc.start()
        for start in range(0, 100 * batch_count, 100):
            served.server.handle_events([Rejected(start + i, 0, "A", reason) for i in range(100)])
            await asyncio.sleep(0.001)
        retained_bytes, _ = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        assert retained_bytes < 15e6
        assert (await served.send_request("/api/stats"))[0] == 200
        next_seq = skipped_count = 0
        while next_seq < 100 * batch_count:
            [(name, data)] = await read_events(reader, 1)
            assert name == "skipped" or data["seq"] == next_seq
            next_seq += data.get("count", 1)
            skipped_count += data.get("count", 0)
        assert skipped_count > 0
    writer.close()
    stalled_until_shutdown[1].close()
