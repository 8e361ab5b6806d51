"""Positions and fills over MQTT."""

import json

import pytest

from stream_cpps import Engine, Mqtt, synthetic_ticks
from stream_cpps.feeds.updates import Fill, Gap, Positions, decode_updates
from stream_cpps.live.journal_replay import replay_recording
from stream_cpps.live.recovery import read_state
from stream_cpps.live.sinks import BrokerSink, JsonLinesSink
from tests.support.live import (
    compute_expected_events,
    create_live_process,
    index_by_seq,
    publish_async,
    read_gap_alarms,
    run_service,
)
from tests.support.mqtt import Subscriber
from tests.support.processes import wait_until, wait_until_async

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mosquitto")]

TICKS = synthetic_ticks(450, 3)
FILL = {"id": 7, "symbol": "SYN1", "quantity": -40, "price": 99.5}
POSITIONS = {"positions": {"SYN0": 100}, "cash": 500}


def create_feed(broker):
    feed = Mqtt(broker.url)
    feed.subscribe_to_positions()
    return feed


def send_json(subscriber, kind, value, retain=False):
    subscriber.client.publish(f"cpps/{kind}", json.dumps(value), 1, retain).wait_for_publish()


async def test_fill_counts_once_across_a_crash_and_is_replayed(broker, tmp_path):
    engine, state = Engine(), tmp_path / "state"
    expected = compute_expected_events(TICKS[:1200], engine)
    engine.set_positions({"SYN0": 100}, cash=500)
    expected |= compute_expected_events(TICKS[1200:1260], engine)
    engine.apply_fill("SYN1", -40, 99.5)
    expected |= compute_expected_events(TICKS[1260:], engine)
    with Subscriber(broker.port) as subscriber:
        options = {"record": True, "crash": True}
        async with run_service(create_feed(broker), BrokerSink(broker.url), state, **options):
            await publish_async(broker.url, TICKS[:1200], 100)
            send_json(subscriber, "positions", POSITIONS)
            await publish_async(broker.url, TICKS[1200:1260], 10)
            send_json(subscriber, "fills", [FILL, FILL])
            await wait_until_async(lambda: subscriber.stats.get("repeated"))
        send_json(subscriber, "fills", FILL | {"id": "7"})
        await publish_async(broker.url, TICKS[1260:], 10)
        async with run_service(create_feed(broker), BrokerSink(broker.url), state):
            await wait_until_async(lambda: len(subscriber.events) == len(expected))
    assert (subscriber.events, subscriber.conflict_count) == (expected, 0)
    assert "cpps/risk" in subscriber.topics
    replayed = []
    list(replay_recording(state, {}, replayed.extend))
    assert index_by_seq(replayed) == expected


async def test_retained_positions_apply_once(broker, subscriber, tmp_path):
    state = tmp_path / "state"
    send_json(subscriber, "positions", POSITIONS, retain=True)
    for fill in (FILL, FILL | {"id": 8}):
        async with run_service(create_feed(broker), JsonLinesSink(tmp_path / "out"), state) as s:
            send_json(subscriber, "fills", fill)
            await wait_until_async(lambda s=s, f=fill: f"fill {f['id']}" in s._state.updates.ids)
    assert read_state(state).engine.positions == {"SYN0": 100, "SYN1": -80}


async def test_invalid_fill_is_an_alarm(broker, subscriber, tmp_path):
    async with run_service(create_feed(broker), JsonLinesSink(out := tmp_path / "out")):
        send_json(subscriber, "fills", [FILL | {"price": -1}, FILL | {"quantity": "many"}])
        await wait_until_async(lambda: len(read_gap_alarms(out)) == 2)
    assert "price" in read_gap_alarms(out)[0]
    assert "$.quantity" in read_gap_alarms(out)[1]


def test_exchange_service_reads_positions_from_its_output_broker(broker, subscriber, tmp_path):
    state, url = tmp_path / "state", f"kraken://X?endpoint=ws://127.0.0.1:{broker.port}"
    with create_live_process(tmp_path / "log", url, "--out", broker.url, "--state", state):
        wait_until(lambda: subscriber.stats)
        send_json(subscriber, "fills", [FILL, FILL])
        wait_until(lambda: subscriber.stats["repeated"])
    assert read_state(state).engine.positions == {"SYN1": -40}


@pytest.mark.parametrize(
    ("kind", "value", "expected"),
    [
        ("fills", FILL | {"type": "limit"}, Fill(7, "SYN1", -40, 99.5)),
        ("positions", POSITIONS, Positions({"SYN0": 100}, 500)),
        ("positions", {"SYN0": 100}, Gap),
        ("positions", POSITIONS | {"csah": 1}, Gap),
        ("positions", {"positions": {"SYN0": float("nan")}}, Gap),
        ("fills", {"symbol": "SYN1", "quantity": 1, "price": 1}, Gap),
    ],
)
def test_update_messages_are_validated(kind, value, expected):
    (update,) = decode_updates(kind, json.dumps(value).encode(), is_retained=False)
    assert expected in (update, type(update))
