"""Each venue is mocked by a local server."""

import asyncio
import json
import time
from contextlib import aclosing, asynccontextmanager
from email.utils import formatdate
from itertools import pairwise

import pytest
from websockets.asyncio.server import serve

from stream_cpps import Binance, Coinbase, Kraken, SettingsError
from stream_cpps.feeds.exchanges.base import Exchange, parse_retry_after
from stream_cpps.feeds.exchanges.url import create_exchange_feed
from stream_cpps.live.sinks import JsonLinesSink
from tests.support.live import read_gap_alarms, read_json_lines, run_service
from tests.support.processes import wait_until_async


@pytest.fixture(autouse=True)
def short_backoff(monkeypatch):
    monkeypatch.setattr(Exchange, "min_backoff", 0.01)
    monkeypatch.setattr(Binance, "send_interval", 0.05)
    monkeypatch.setattr(Kraken, "snapshot_timeout", 0.3)
    monkeypatch.setenv("no_proxy", "*")


@asynccontextmanager
async def serve_on_loopback(handler, **options):
    async with serve(handler, "127.0.0.1", 0, **options) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def mock_venue(*connections, close_connection=True, **options):
    """Send a list of messages to each connection in turn. Yield the address and the requests.

    A coroutine function in a list is awaited.
    """
    requests, scripts = [], list(connections)

    async def send_script(socket):
        requests.append(json.loads(await socket.recv()))
        for message in scripts.pop(0) if scripts else []:
            if callable(message):
                await message()
            else:
                await socket.send(message if isinstance(message, str) else json.dumps(message))
        if not (scripts and close_connection):
            await socket.wait_closed()

    async with serve_on_loopback(send_script, **options) as address:
        yield address, requests


async def read_ticks(feed, count):
    async with asyncio.timeout(30), aclosing(aiter(feed)) as ticks:
        return [await anext(ticks) for _ in range(count)]


def compute_mid(bid, ask):
    return (float(bid) + float(ask)) / 2


def extract_binance_trades(messages):
    return [(m["data"]["s"], float(m["data"]["p"])) for m in messages if "rade" in m["stream"]]


def extract_binance_quotes(messages):
    quotes = [m["data"] for m in messages if "bookTicker" in m["stream"]]
    return [(q["s"], compute_mid(q["b"], q["a"])) for q in quotes]


def extract_coinbase_trades(messages):
    return [(m["product_id"], float(m["price"])) for m in messages if m["type"] == "match"]


def extract_coinbase_quotes(messages):
    snapshots = {m["trade_id"] for m in messages if m["type"] == "last_match"}
    quotes = [m for m in messages if m["type"] == "ticker" and m["trade_id"] not in snapshots]
    return [(q["product_id"], compute_mid(q["best_bid"], q["best_ask"])) for q in quotes]


@pytest.mark.parametrize(
    ("kind", "quotes", "name", "oracle"),
    [
        *[
            (Binance, quotes, f"binance_{name}", oracle)
            for name in ("spot", "futures", "futures_aggtrade")
            for quotes, oracle in ((False, extract_binance_trades), (True, extract_binance_quotes))
        ],
        (Coinbase, False, "coinbase_exchange", extract_coinbase_trades),
        (Coinbase, True, "coinbase_exchange", extract_coinbase_quotes),
        (
            Kraken,
            False,
            "kraken_v2_fixtures",
            lambda m: [(t["symbol"], t["price"]) for t in m[2]["data"]],
        ),
        (
            Kraken,
            True,
            "kraken_v2_fixtures",
            lambda m: [(q["symbol"], compute_mid(q["bid"], q["ask"])) for q in m[1]["data"]],
        ),
    ],
)
async def test_recorded_messages_match_the_oracle(real_data, kind, quotes, name, oracle):
    lines = (real_data / "formats" / "ws" / f"{name}.jsonl").read_text().splitlines()
    expected = oracle([json.loads(line) for line in lines])
    async with mock_venue(lines) as (address, _):
        feed = kind("ANY", quotes=quotes, endpoint=address)
        ticks = await read_ticks(feed, len(expected))
    assert [(tick.symbol, tick.price) for tick in ticks] == expected != []
    assert not any(tick.high for tick in ticks)
    assert not +feed.counters.counts


def make_binance_trade(trade_id, **fields):
    trade = {
        "e": "trade",
        "s": "X",
        "t": trade_id,
        "p": f"{trade_id}.5",
        "T": 17 * 10**11 + trade_id,
    }
    return {"stream": "x@trade", "data": trade | fields}


def make_coinbase_trade(trade_id, kind="match"):
    return {
        "type": kind,
        "product_id": "X",
        "trade_id": trade_id,
        "price": f"{trade_id}.5",
        "time": f"2024-01-01T00:00:00.{trade_id:06d}Z",
    }


def make_kraken_trades(*trade_ids, kind="update", symbol="X"):
    trades = [
        {
            "symbol": symbol,
            "trade_id": n,
            "price": n + 0.5,
            "timestamp": f"2024-01-01T00:00:{n:02d}Z",
        }
        for n in trade_ids
    ]
    return {"channel": "trade", "type": kind, "data": trades}


@pytest.mark.parametrize(
    ("kind", "trade"),
    [(Binance, make_binance_trade), (Coinbase, make_coinbase_trade), (Kraken, make_kraken_trades)],
)
async def test_reconnect_counts_invalid_input_duplicates_and_gaps(kind, trade):
    heartbeat = {"type": "heartbeat", "channel": "heartbeat", "result": None}
    script = [heartbeat, trade(1), "junk", "[1]", trade(2)], [trade(2), trade(3), trade(7)]
    async with mock_venue(*script) as (address, requests):
        feed = kind("x", endpoint=address)
        ticks = await read_ticks(feed, 4)
    assert [(tick.seq, tick.price) for tick in ticks] == [(n, n + 0.5) for n in (1, 2, 3, 7)]
    assert feed.counters.counts == {"invalid": 2, "reconnects": 1, "repeated": 1, "missed": 3}
    assert len(requests) == 2


async def test_snapshot_is_used_only_to_fill_a_gap():
    script = (
        [make_kraken_trades(1, kind="snapshot"), make_kraken_trades(2)],
        [make_kraken_trades(4, 3, 2, kind="snapshot"), make_kraken_trades(5)],
    )
    async with mock_venue(*script) as (address, requests):
        assert [tick.seq for tick in await read_ticks(Kraken("X", endpoint=address), 4)] == [
            2,
            3,
            4,
            5,
        ]
    assert [request["params"]["snapshot"] for request in requests] == [False, True]
    script = (
        [make_coinbase_trade(1, "last_match"), make_coinbase_trade(2)],
        [make_coinbase_trade(3, "last_match")],
    )
    async with mock_venue(*script) as (address, _):
        assert [tick.seq for tick in await read_ticks(Coinbase("X", endpoint=address), 2)] == [2, 3]


async def test_idle_timeout_and_transient_errors_reconnect(monkeypatch):
    monkeypatch.setattr(Coinbase, "idle_timeout", 0.3)
    script = (
        [make_coinbase_trade(1)],
        [{"type": "error", "message": "ErrSlowConsume"}],
        [make_coinbase_trade(2)],
    )
    async with mock_venue(*script, close_connection=False) as (address, _):
        assert [tick.seq for tick in await read_ticks(Coinbase("X", endpoint=address), 2)] == [1, 2]


@pytest.mark.parametrize(
    ("url", "request_", "rejection"),
    [
        (
            "binance://ethusdt,BTCUSDT?quotes&",
            {
                "method": "SUBSCRIBE",
                "params": ["btcusdt@bookTicker", "ethusdt@bookTicker"],
                "id": 1,
            },
            {"error": {"code": 2, "msg": "no such pair"}, "id": 1},
        ),
        (
            "coinbase://BTC-USD?",
            {"type": "subscribe", "product_ids": ["BTC-USD"], "channels": ["matches", "heartbeat"]},
            {"type": "error", "message": "Failed to subscribe", "reason": "no such pair"},
        ),
        (
            "kraken://BTC/USD?",
            {
                "method": "subscribe",
                "params": {"channel": "trade", "snapshot": False, "symbol": ["BTC/USD"]},
            },
            {"method": "subscribe", "success": False, "error": "no such pair"},
        ),
    ],
)
async def test_subscription_request_and_its_rejection(url, request_, rejection):
    async with mock_venue([rejection]) as (address, requests):
        with pytest.raises(SettingsError, match=r"refused the subscription.*no such pair"):
            await read_ticks(create_exchange_feed(f"{url}endpoint={address}", None), 1)
    assert requests == [request_]


async def test_service_restart_recovers_trades_from_the_snapshot(tmp_path):
    out = tmp_path / "out"
    for script, last in (
        (make_kraken_trades(1, 2, 3, 4), 4.5),
        (make_kraken_trades(3, 4, 5, 6, kind="snapshot"), 6.5),
    ):
        async with (
            mock_venue([script]) as (address, _),
            run_service(
                Kraken("X", endpoint=address), JsonLinesSink(out), tmp_path / "state", warmup=2
            ),
        ):
            await wait_until_async(lambda last=last: f'"price":{last}' in out.read_text())
    events = map(json.loads, out.read_text().splitlines())
    assert [event["price"] for event in events if "price" in event] == [3.5, 4.5, 5.5, 6.5]


def make_kraken_refusal(symbol):
    error = f"Currency pair not supported {symbol}"
    return {"method": "subscribe", "success": False, "error": error, "symbol": symbol}


def read_prices(path):
    return [event["price"] for event in read_json_lines(path) if event["type"] == "interval"]


@pytest.mark.slow
async def test_kraken_delisted_pair_raises_an_alarm_and_other_pairs_continue(tmp_path):
    out = tmp_path / "out"
    script = [make_kraken_refusal("OLD/USD"), make_kraken_trades(1, 2, 3, 4)]
    async with mock_venue(script) as (address, _):
        feed = Kraken("OLD/USD,X", endpoint=address)
        async with run_service(feed, JsonLinesSink(out), warmup=2):
            await wait_until_async(lambda: 4.5 in read_prices(out))
    [detail] = read_gap_alarms(out)
    assert "Kraken refused OLD/USD: Currency pair not supported" in detail
    assert feed.counters.counts["reconnects"] == 0


async def test_kraken_refusal_of_every_pair_is_an_error():
    async with mock_venue([make_kraken_refusal("A"), make_kraken_refusal("B")]) as (address, _):
        with pytest.raises(SettingsError, match="Currency pair not supported B"):
            await read_ticks(Kraken("A,B", endpoint=address), 1)


async def test_kraken_pair_delisted_during_a_disconnect_does_not_delay_recovery(monkeypatch):
    monkeypatch.setattr(Kraken, "snapshot_timeout", 300)
    script = (
        [make_kraken_trades(1)],
        [make_kraken_trades(1, 2, kind="snapshot"), make_kraken_refusal("OLD")],
    )
    async with mock_venue(*script) as (address, _):
        ticks = await read_ticks(Kraken("OLD,X", endpoint=address), 2)
    assert [tick.seq for tick in ticks] == [1, 2]


@pytest.mark.slow
async def test_coinbase_delisted_product_is_left_out_of_a_second_request():
    async def refuse_delisted_product(socket):
        async for request in socket:
            error = {"type": "error", "message": "Failed to subscribe", "reason": "OLD is delisted"}
            is_valid = json.loads(request)["product_ids"] == ["X"]
            await socket.send(json.dumps(make_coinbase_trade(1) if is_valid else error))

    async with serve_on_loopback(refuse_delisted_product) as address:
        feed = Coinbase("OLD,X", endpoint=address)
        assert [tick.seq for tick in await read_ticks(feed, 1)] == [1]
    assert feed.counters.counts == {"gaps": 1}


@pytest.mark.slow
async def test_kraken_snapshots_of_two_symbols_lose_no_bar(tmp_path, monkeypatch):
    monkeypatch.setattr(Kraken, "snapshot_timeout", 300)
    out = tmp_path / "out"
    script = (
        [make_kraken_trades(n, symbol=symbol) for n in range(1, 5) for symbol in "XY"],
        [
            make_kraken_trades(*range(1, 11), kind="snapshot"),
            make_kraken_trades(11),
            lambda: asyncio.sleep(0.2),  # so that the snapshots are not read in one batch
            make_kraken_trades(*range(1, 12), kind="snapshot", symbol="Y"),
            make_kraken_trades(12),
        ],
    )
    async with mock_venue(*script) as (address, _):
        feed = Kraken("X,Y", endpoint=address)
        async with run_service(feed, JsonLinesSink(out), warmup=2, every="1s"):
            await wait_until_async(lambda: 11.5 in read_prices(out))
    assert [event for event in read_json_lines(out) if event["type"] == "rejected"] == []
    assert read_prices(out) == [n + 0.5 for n in range(3, 12) for _ in "XY"]


async def test_kraken_is_not_caught_up_until_a_missing_snapshot_times_out():
    async with mock_venue([make_kraken_trades(1, kind="snapshot")]) as (address, _):
        feed = Kraken("X,Y", endpoint=address)
        feed.resuming = True
        async with feed, asyncio.timeout(30):
            ticks = []
            while not await feed.is_caught_up():  # which would close the bar
                ticks += (await feed.read_batch()).items
    assert [tick.seq for tick in ticks] == [1]


async def test_kraken_snapshot_of_an_illiquid_pair_does_not_rewind_the_clock():
    old_snapshot = make_kraken_trades(*range(1, 51), kind="snapshot", symbol="Y")
    script = (
        [make_kraken_trades(1)],
        [json.dumps(old_snapshot).replace("2024", "2023"), make_kraken_trades(2, kind="snapshot")],
    )
    async with mock_venue(*script) as (address, _):
        ticks = await read_ticks(Kraken("X,Y", endpoint=address), 2)
    assert [(tick.symbol, tick.seq) for tick in ticks] == [("X", 1), ("X", 2)]


@pytest.mark.slow
async def test_kraken_keeps_mixed_case_symbols():
    async with mock_venue([make_kraken_trades(1, symbol="AAPLx/USD")]) as (address, requests):
        feed = create_exchange_feed(f"kraken://AAPLx/usd,btc/usd,BTC/USD?endpoint={address}", None)
        [tick] = await read_ticks(feed, 1)
    assert requests[0]["params"]["symbol"] == ["AAPLx/USD", "BTC/USD"]
    assert tick.symbol == "AAPLx/USD"


@pytest.mark.slow
async def test_binance_unknown_symbol_raises_an_alarm(tmp_path, monkeypatch):
    monkeypatch.setattr(Binance, "first_message_timeout", 0.5)
    out = tmp_path / "out"
    async with mock_venue([{"result": None, "id": 1}, make_binance_trade(1)]) as (address, _):
        feed = Binance("X,TYPO", endpoint=address)
        async with run_service(feed, JsonLinesSink(out)) as service:
            await wait_until_async(lambda: read_gap_alarms(out))
            assert service.get_stats()["online"]
    assert read_gap_alarms(out)[0].startswith("Binance has sent nothing for TYPO in 0.5 s")


async def test_binance_feed_without_any_data_is_offline_until_its_first_trade(monkeypatch):
    monkeypatch.setattr(Binance, "first_message_timeout", 0.1)
    is_reported = asyncio.Event()
    async with (
        mock_venue([is_reported.wait, make_binance_trade(1)]) as (address, _),
        Binance("X", endpoint=address) as feed,
        asyncio.timeout(30),
    ):
        while not (await feed.read_batch()).updates:
            pass
        assert not feed.connected
        is_reported.set()
        await wait_until_async(lambda: feed.connected)


@pytest.mark.parametrize(
    ("symbols", "message"),
    [
        ("BTC/USDT", "no separator, as BTCUSDT, got 'BTC/USDT'"),
        ([f"S{index}" for index in range(1025)], "1,024 symbols per connection, got 1,025"),
    ],
)
def test_binance_invalid_symbols_are_refused_before_connecting(symbols, message):
    with pytest.raises(SettingsError, match=message):
        Binance(symbols)


async def test_binance_non_market_trades_are_neither_prices_nor_missed():
    script = [
        make_binance_trade(1, X="NA", p="0"),
        make_binance_trade(2, X="MARKET"),
        make_binance_trade(3, X="INSURANCE_FUND"),
        make_binance_trade(4, X="ADL"),
        make_binance_trade(5, X="MARKET"),
        make_binance_trade(7, X="NA", p="0"),
        make_binance_trade(9, X="MARKET"),
    ]
    async with mock_venue(script) as (address, _):
        feed = Binance("X", endpoint=address)
        assert [tick.price for tick in await read_ticks(feed, 3)] == [2.5, 5.5, 9.5]
    assert feed.counters.counts == {"non_market": 4, "missed": 2}  # trades 6 and 8


@pytest.mark.slow
async def test_binance_subscription_is_split_by_bytes_and_rate_limited():
    symbols = [f"币安{index}USDT" for index in range(1024)]
    streams, sizes, start = [], [], time.monotonic()

    async def collect_requests(socket):
        while len(streams) < len(symbols):
            request = await socket.recv(decode=False)
            sizes.append(len(request))
            streams.extend(json.loads(request)["params"])
        await socket.send(json.dumps(make_binance_trade(1)))
        await socket.wait_closed()

    async with serve_on_loopback(collect_requests) as address:
        await read_ticks(Binance(symbols, endpoint=address), 1)
    assert sorted(streams) == sorted(f"{symbol.lower()}@trade" for symbol in symbols)
    assert max(sizes) <= 4088
    assert time.monotonic() - start >= (len(sizes) - 1) * Binance.send_interval


async def test_http_451_is_an_error_that_names_the_fix():
    async with mock_venue(process_request=lambda socket, _: socket.respond(451, "")) as (
        address,
        _,
    ):
        with pytest.raises(SettingsError, match=r"HTTP 451.*region.*endpoint"):
            await read_ticks(Binance("X", endpoint=address), 1)


@pytest.mark.slow
@pytest.mark.parametrize("status", [418, 429])
async def test_retry_after_delays_the_next_connection(status, caplog):
    attempt_times = []

    def refuse_first_attempt(socket, _):
        attempt_times.append(time.monotonic())
        response = socket.respond(status, "")
        response.headers["Retry-After"] = "1"
        return response if len(attempt_times) == 1 else None

    script = [make_binance_trade(1)]
    async with mock_venue(script, process_request=refuse_first_attempt) as (address, _):
        await read_ticks(Binance("X", endpoint=address), 1)
    assert [end - start >= 1 for start, end in pairwise(attempt_times)] == [True]
    assert f"HTTP {status}, with Retry-After of 1 s" in caplog.text


def test_retry_after_accepts_seconds_and_dates():
    date = formatdate(time.time() + 1000, usegmt=True)
    assert parse_retry_after(date) == pytest.approx(1000, abs=60)
    values = ["120", "9" * 400, "-5", "soon", "", formatdate(0, usegmt=True)]
    assert [parse_retry_after(value) for value in values] == [120, 3 * 86_400, 0, 0, 0, 0]
