import asyncio
import json
import time

import polars as pl
import pytest

from stream_cpps import Engine, Replay, SettingsError, VolatilityMix, synthetic_ticks, to_json
from stream_cpps.config.signals import Signals
from stream_cpps.feeds.base import Batch
from stream_cpps.feeds.mqtt.subscriber import Mqtt
from stream_cpps.live import pipelines, state_directory
from stream_cpps.live.journal_replay import replay_recording
from stream_cpps.live.sinks import BrokerSink, JsonLinesSink
from tests.support.live import (
    compute_expected_events,
    publish_async,
    read_json_lines,
    run_service,
)
from tests.support.mqtt import Subscriber, TcpProxy
from tests.support.processes import wait_until_async

pytestmark = pytest.mark.slow

TICKS = synthetic_ticks(300, 3)


async def test_special_characters_in_symbols_and_invalid_payloads(broker, subscriber):
    ticks = TICKS.with_columns(pl.col("symbol").replace({"SYN0": "A/B+#", "SYN1": "\x1b[2J\0\n"}))
    expected = compute_expected_events(ticks)
    async with run_service(Mqtt(broker.url), BrokerSink(broker.url)):
        await wait_until_async(subscriber.count_online)
        await publish_async(broker.url, ticks[:450])
        for payload in ("junk", '{"time": 1, "price": "1"}', "[" * 100_000):
            subscriber.client.publish("cpps/ticks/SYN2", payload, 1)
        await publish_async(broker.url, ticks[450:], 50)
        await wait_until_async(
            lambda: len(subscriber.events) == len(expected) and subscriber.stats.get("invalid") == 3
        )
    assert subscriber.events == expected
    assert {"cpps/intervals/A%2FB%2B%23", "cpps/intervals/%1B%5B2J%00%0A"} < subscriber.topics
    await wait_until_async(lambda: subscriber.status == {"cpps/status": "offline"})


async def test_signals_get_their_features_and_their_topic(broker, tmp_path):
    ticks = synthetic_ticks(700).with_columns(lead=pl.col("price").pct_change().shift(-1))
    signals, replayed = Signals(features=("lead",)), []
    expected = compute_expected_events(ticks, Engine(signals=signals))
    feed, sink, state = Mqtt(broker.url), BrokerSink(broker.url), tmp_path / "state"
    with Subscriber(broker.port, ("intervals", "selection", "alarms", "signals")) as subscriber:
        async with run_service(feed, sink, state, record=True, signals=signals):
            await publish_async(broker.url, Replay(ticks, features=["lead"]), 100)
            await wait_until_async(lambda: len(subscriber.events) == len(expected))
    assert subscriber.events == expected
    assert "cpps/signals/SYN0" in subscriber.topics
    list(replay_recording(state, {}, replayed.extend))
    assert [json.loads(to_json(event)) for event in replayed] == list(expected.values())


async def test_scale_gets_its_features(broker, subscriber, tmp_path):
    ticks = synthetic_ticks(300).with_columns(size=pl.col("price").pct_change().shift(-1).abs())
    scale = VolatilityMix(features=["size"])
    expected = compute_expected_events(ticks, Engine(scale=scale))
    assert expected != compute_expected_events(ticks)
    feed, sink = Mqtt(broker.url), BrokerSink(broker.url)
    async with run_service(feed, sink, tmp_path / "state", scale=scale):
        await publish_async(broker.url, Replay(ticks, features=["size"]), 100)
        await wait_until_async(lambda: len(subscriber.events) == len(expected))
    assert subscriber.events == expected


async def test_crash_before_acknowledging_duplicates_no_tick_without_seq(
    mosquitto, broker, subscriber, tmp_path
):
    class UnacknowledgedMqtt(Mqtt):
        def _drain_buffer(self):
            return Batch(*super()._drain_buffer()[:2], lambda: None)

    ticks, out = TICKS[:60].with_columns(pl.col("time").dt.epoch("ns")), tmp_path / "out"
    options = {"state": tmp_path / "state", "warmup": 5}
    async with run_service(
        UnacknowledgedMqtt(broker.url), JsonLinesSink(out), crash=True, **options
    ) as service:
        for row in ticks.iter_rows(named=True):
            subscriber.client.publish("cpps/ticks/any", json.dumps(row), 1)
        await wait_until_async(lambda: service.get_stats()["received"] == 60)
    before = read_json_lines(out)
    out.write_bytes(out.read_bytes()[:-1500])
    async with run_service(Mqtt(broker.url), JsonLinesSink(out), **options) as service:
        await wait_until_async(lambda: service.get_stats()["repeated"] == 60)
    assert read_json_lines(out) == before
    assert [event["seq"] for event in before] == list(range(len(before)))
    with pytest.raises(SettingsError, match="warmup"):
        async with run_service(Mqtt(broker.url), JsonLinesSink(out), tmp_path / "state", warmup=6):
            pass


async def test_unconfirmed_events_are_sent_after_a_restart(mosquitto, broker, subscriber, tmp_path):
    with TcpProxy(broker.port) as proxy:
        sink, state = BrokerSink(proxy.url), tmp_path / "state"
        async with run_service(Mqtt(broker.url), sink, state, crash=True) as service:
            await wait_until_async(subscriber.count_online)
            proxy.discard_traffic = True
            await publish_async(broker.url, TICKS, 100)
            await wait_until_async(lambda: service.get_stats()["received"] == len(TICKS))
            sink.wait_until_confirmed = lambda: asyncio.sleep(0)  # no PUBACK will arrive
    assert not subscriber.events
    expected = compute_expected_events(TICKS)
    async with run_service(Mqtt(broker.url), BrokerSink(broker.url), state):
        await wait_until_async(lambda: len(subscriber.events) == len(expected))
    assert subscriber.events == expected


async def test_checkpoints_trim_the_journal(broker, tmp_path, monkeypatch):
    monkeypatch.setattr(state_directory, "MAX_JOURNAL_BYTES", 0)
    ticks, state, out = synthetic_ticks(6000), tmp_path / "state", tmp_path / "out"
    for part in (ticks[:3000], ticks[3000:]):
        async with run_service(Mqtt(broker.url), JsonLinesSink(out), state, crash=True) as service:
            await publish_async(broker.url, part, 500)
            await wait_until_async(lambda service=service: service.get_stats()["received"] >= 3000)
    assert read_json_lines(out) == list(compute_expected_events(ticks).values())
    (journal,), (checkpoint,) = state.glob("*.journal"), state.glob("*.checkpoint")
    assert int(journal.stem) > 1
    assert journal.stat().st_size <= checkpoint.stat().st_size


async def test_wall_clock_closes_real_time_bars_and_is_recorded(
    broker, subscriber, tmp_path, monkeypatch
):
    monkeypatch.setattr(pipelines, "GRACE_PERIOD", 10**8)
    state, out, replayed = tmp_path / "state", tmp_path / "out", []
    feed = Mqtt(broker.url)
    async with run_service(
        feed, JsonLinesSink(out), state, record=True, every="100ms", warmup=2
    ) as service:
        for index in range(5):
            tick = {"time": time.time_ns(), "price": 100 + index % 3}
            subscriber.client.publish("cpps/ticks/A", json.dumps(tick), 1)
            await wait_until_async(
                lambda tick=tick: service._state.pipeline._advanced_to > tick["time"]
            )
    events = read_json_lines(out)
    assert [event["type"] for event in events].count("selection") == 3
    (result,) = replay_recording(state, {}, replayed.extend)
    assert [json.loads(to_json(event)) for event in replayed] == events
    assert len(result.intervals) == 3


async def test_wall_clock_closes_no_bar_of_a_replay_or_a_dead_connection(
    broker, subscriber, tmp_path, monkeypatch
):
    monkeypatch.setattr(pipelines, "GRACE_PERIOD", 5 * 10**8)
    with TcpProxy(broker.port) as proxy:
        async with run_service(
            Mqtt(proxy.url), JsonLinesSink(tmp_path / "out"), every="1ms"
        ) as service:
            await publish_async(broker.url, TICKS[:3])
            await wait_until_async(lambda: service.get_stats()["received"] == 3)
            assert service._state.pipeline.get_advance_time(time.time_ns() + 10**12) is None
            tick = json.dumps({"time": time.time_ns(), "price": 1})
            for symbol in "AB":
                subscriber.client.publish(f"cpps/ticks/{symbol}", tick, 1)
            await wait_until_async(lambda: service.get_stats()["received"] == 5)
            proxy.discard_traffic = True
            await asyncio.sleep(1.8)
            assert service._state.pipeline.get_advance_time(time.time_ns()) is not None
            proxy.drop_connections(0)
            await wait_until_async(
                lambda: service._state.pipeline.get_advance_time(time.time_ns()) is None
            )
