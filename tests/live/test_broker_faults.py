"""Brokers that drop, deny or limit messages. Each test runs a real Mosquitto."""

import asyncio
import json
import shutil
import signal
import subprocess
import time
from pathlib import Path

import polars as pl
import pytest

from stream_cpps import Mqtt, SettingsError, synthetic_ticks
from stream_cpps.feeds.mqtt import flow_control
from stream_cpps.live.sinks import BrokerSink, JsonLinesSink
from tests.support.live import (
    compute_expected_events,
    publish_async,
    read_gap_alarms,
    read_json_lines,
    run_service,
)
from tests.support.mqtt import Mosquitto, Subscriber
from tests.support.processes import wait_until_async

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mosquitto")]

ACL = Path(__file__).parents[2] / "examples" / "mosquitto.acl"
DEFAULT_LIMITS = "max_queued_messages 1000\nmax_inflight_messages 20"
TICKS = synthetic_ticks(300, 3)


class SlowSink(JsonLinesSink):
    async def wait_for_capacity(self):
        await asyncio.sleep(0.25)


async def test_publisher_waits_for_a_slow_service_under_default_limits(tmp_path):
    ticks, out = synthetic_ticks(2000, 3), tmp_path / "out"
    with Mosquitto(tmp_path, DEFAULT_LIMITS) as broker:
        async with run_service(Mqtt(broker.url), SlowSink(out)) as service:
            await publish_async(broker.url, ticks)
            await wait_until_async(lambda: service.get_stats()["received"] == len(ticks), 30)
    assert read_json_lines(out) == list(compute_expected_events(ticks).values())


async def test_publisher_ignores_a_reader_without_heartbeats(broker, subscriber, monkeypatch):
    monkeypatch.setattr(flow_control, "READER_TIMEOUT", 1.5)
    subscriber.client.publish("cpps/flow/readers/dead", "null", 1, retain=True).wait_for_publish()
    assert await publish_async(broker.url, TICKS) == len(TICKS) > flow_control.MAX_LEAD


@pytest.mark.parametrize(("tick_count", "gap_count"), [(900, 0), (3000, 1)])
async def test_overflow_while_the_service_is_down_is_an_event(tmp_path, tick_count, gap_count):
    state, out = tmp_path / "state", tmp_path / "out"
    with Mosquitto(tmp_path, DEFAULT_LIMITS) as broker:
        async with run_service(Mqtt(broker.url), JsonLinesSink(out), state):
            pass
        await publish_async(broker.url, synthetic_ticks(tick_count))
        async with run_service(feed := Mqtt(broker.url), JsonLinesSink(out), state) as service:
            await wait_until_async(lambda: not feed._flow._pending_probes)
            assert service.get_stats()["received"] == min(tick_count, 1000)
    assert ["was full" in detail for detail in read_gap_alarms(out)] == [True] * gap_count


async def test_overflow_from_an_unpaced_publisher_is_an_event(tmp_path):
    out = tmp_path / "out"
    with Mosquitto(tmp_path, DEFAULT_LIMITS) as broker, Subscriber(broker.port) as subscriber:
        async with run_service(Mqtt(broker.url), JsonLinesSink(out)) as service:
            for index in range(2000):  # without seq, and the service's loop is blocked meanwhile
                tick = json.dumps({"time": 17 * 10**8 + index, "price": 1 + index % 7})
                message = subscriber.client.publish("cpps/ticks/A", tick, 1)
            message.wait_for_publish()
            await wait_until_async(lambda: read_gap_alarms(out), 30)
            assert service.get_stats()["received"] < 2000
    assert "was full" in read_gap_alarms(out)[0]


async def test_lost_session_is_an_event(tmp_path):
    out = tmp_path / "out"
    with Mosquitto(tmp_path, "persistence false") as broker:
        async with run_service(Mqtt(broker.url), JsonLinesSink(out)):
            broker.stop()
            broker.start()
            await wait_until_async(lambda: read_gap_alarms(out), 30)
    assert ["lost the session" in detail for detail in read_gap_alarms(out)] == [True]


async def test_seq_gap_is_an_event(broker, tmp_path):
    ticks, out = synthetic_ticks(20).with_row_index("seq"), tmp_path / "out"
    async with run_service(Mqtt(broker.url), JsonLinesSink(out)):
        await publish_async(broker.url, ticks[:5].vstack(ticks[12:]), 20)
        await wait_until_async(lambda: read_gap_alarms(out), 30)
    assert read_gap_alarms(out) == ["Gaps in the ticks' seq show that 7 are missing."]


async def test_denied_events_stop_the_service_and_stay_unconfirmed(tmp_path):
    acl, state = tmp_path / "acl", tmp_path / "state"
    acl.write_text("topic readwrite cpps/ticks/#\n")
    with Mosquitto(tmp_path, f"acl_file {acl}") as broker:
        with pytest.raises(SettingsError, match=r"cpps/intervals/SYN0 was rejected \(Not auth"):
            async with run_service(Mqtt(broker.url), sink := BrokerSink(broker.url), state):
                await publish_async(broker.url, TICKS, len(TICKS))
                await wait_until_async(sink._task.done, 30)
                await asyncio.sleep(0.3)
        assert sink.confirmed_seq == 0
        acl.write_text("topic readwrite cpps/#\n")
        broker.child.send_signal(signal.SIGHUP)
        await wait_until_async(lambda: "Reloading config" in broker.log_path.read_text())
        expected = compute_expected_events(TICKS)
        with Subscriber(broker.port) as subscriber:
            async with run_service(Mqtt(broker.url), BrokerSink(broker.url), state):
                await wait_until_async(lambda: len(subscriber.events) == len(expected), 30)
    assert subscriber.events == expected


async def test_example_acl_lets_each_role_do_its_job_only(tmp_path, caplog):
    users, out = tmp_path / "users", tmp_path / "out"
    users.write_text("cpps:pw\nfeed:pw\nviewer:pw\n")
    subprocess.run(["mosquitto_passwd", "-U", users], check=True)
    with Mosquitto(tmp_path, f"password_file {users}\nacl_file {ACL}") as broker:
        urls = {
            name: broker.url.replace("//", f"//{name}:pw@") for name in ("cpps", "feed", "viewer")
        }
        sinks = [BrokerSink(urls["cpps"]), JsonLinesSink(out)]
        async with run_service(Mqtt(urls["cpps"]), sinks) as service:
            await publish_async(urls["feed"], TICKS)
            await wait_until_async(lambda: service.get_stats()["received"] == len(TICKS))
            await sinks[0].wait_until_confirmed()
            assert not caplog.records
            with pytest.raises(SettingsError, match="Not authorized"):
                await publish_async(urls["viewer"], TICKS)
    assert sinks[0].confirmed_seq == len(read_json_lines(out)) > 0


@pytest.mark.parametrize("max_packet_size", [131_072, 2000])
async def test_large_batch_is_split_to_the_packet_limit(tmp_path, max_packet_size):
    ticks = synthetic_ticks(3000)
    expected = compute_expected_events(ticks)
    with (
        Mosquitto(tmp_path, f"max_packet_size {max_packet_size}") as broker,
        Subscriber(broker.port) as subscriber,
    ):
        async with run_service(Mqtt(broker.url), sink := BrokerSink(broker.url)):
            await publish_async(broker.url, ticks, len(ticks))
            await wait_until_async(lambda: len(subscriber.events) == len(expected), 30)
    assert subscriber.events == expected
    assert not sink.counters.counts


async def test_event_above_the_packet_limit_is_an_error(tmp_path):
    with (
        Mosquitto(tmp_path, "max_packet_size 100") as broker,
        pytest.raises(SettingsError, match="Raise the broker's max_packet_size"),
    ):
        await publish_async(broker.url, TICKS[:1])


async def test_copied_state_directory_gets_its_own_session_and_seqs(broker, tmp_path):
    original, copy = tmp_path / "original", tmp_path / "copy"
    outs = tmp_path / "original.jsonl", tmp_path / "copy.jsonl"
    async with run_service(Mqtt(broker.url), JsonLinesSink(outs[0]), original) as first:
        shutil.copytree(original, copy)
        async with run_service(Mqtt(broker.url), JsonLinesSink(outs[1]), copy) as second:
            await publish_async(broker.url, TICKS)
            for service in (first, second):
                await wait_until_async(lambda s=service: s.get_stats()["received"] == len(TICKS))
    expected = compute_expected_events(TICKS)
    assert read_json_lines(outs[0]) == list(expected.values())
    assert first.get_stats()["reconnects"] == 0
    assert ["is a copy" in detail for detail in read_gap_alarms(outs[1])] == [True]
    assert read_json_lines(outs[1])[0]["seq"] > max(expected)


async def test_renamed_state_directory_keeps_its_session(broker, tmp_path):
    state, out = tmp_path / "state", tmp_path / "out"
    async with run_service(Mqtt(broker.url), JsonLinesSink(out), state):
        pass
    await publish_async(broker.url, TICKS, 100)
    state = state.rename(tmp_path / "renamed")
    async with run_service(Mqtt(broker.url), JsonLinesSink(out), state) as service:
        await wait_until_async(lambda: service.get_stats()["received"] == len(TICKS), 30)
    assert read_json_lines(out) == list(compute_expected_events(TICKS).values())


async def test_shared_subscription_keeps_symbols_and_topics(broker, subscriber):
    url = f"{broker.url}/$share/group/cpps"
    async with run_service(Mqtt(url), BrokerSink(url), warmup=2):
        for index in range(4):
            tick = json.dumps({"time": 17 * 10**8 + index, "price": 1 + index / 100})
            subscriber.client.publish("cpps/ticks/AAPL", tick, 1)
        await wait_until_async(lambda: subscriber.events, 30)
    assert subscriber.events[0]["symbol"] == "AAPL"


async def test_lag_grows_while_no_tick_arrives(broker, subscriber, tmp_path):
    async with run_service(Mqtt(broker.url), JsonLinesSink(tmp_path / "out")) as service:
        subscriber.client.publish("cpps/ticks/A", json.dumps({"time": time.time(), "price": 1}), 1)
        await wait_until_async(lambda: service.get_stats()["received"])
        lag = service.get_stats()["lag_seconds"]
        await asyncio.sleep(0.2)
        assert service.get_stats()["lag_seconds"] > lag + 0.15


async def test_late_subscriber_gets_each_symbols_latest_interval(broker):
    async with run_service(Mqtt(broker.url), BrokerSink(broker.url)) as service:
        await publish_async(broker.url, TICKS, 100)
        await wait_until_async(lambda: service.get_stats()["received"] == len(TICKS))
    expected = [e for e in compute_expected_events(TICKS).values() if e["type"] == "interval"][-3:]
    with Subscriber(broker.port, ["intervals"]) as subscriber:
        await wait_until_async(lambda: len(subscriber.events) == 3, 30)
    assert subscriber.events == {event["seq"]: event for event in expected}


@pytest.mark.parametrize("years_ahead", [1, 100], ids=["before the wall clock", "after it"])
async def test_burst_of_future_ticks_does_not_stop_selections(broker, tmp_path, years_ahead):
    state, out = tmp_path / "state", tmp_path / "out"
    burst = TICKS[600:663].filter(pl.col("symbol") == "SYN0")
    burst = burst.with_columns(pl.col("time").dt.offset_by(f"{years_ahead}y"), symbol=pl.lit("X"))
    for parts in ([TICKS[:600], burst], [TICKS[600:]]):
        async with run_service(Mqtt(broker.url), JsonLinesSink(out), state, crash=True) as service:
            for part in parts:
                await publish_async(broker.url, part, 50)
            count = sum(map(len, parts))
            await wait_until_async(lambda n=count: service.get_stats()["received"] == n)
    times = [event["time"] for event in read_json_lines(out) if event["type"] == "selection"]
    expected = [e["time"] for e in compute_expected_events(TICKS).values() if "weights" in e]
    assert (len(burst), times[-90:]) == (21, expected[-90:])


async def test_16_mb_of_commas_is_one_invalid_message(broker, subscriber, tmp_path):
    async with run_service(Mqtt(broker.url), JsonLinesSink(tmp_path / "out")) as service:
        subscriber.client.publish("cpps/ticks", b"[%s]" % (b"," * (2**24 - 2)), 1)
        await wait_until_async(lambda: service.get_stats()["invalid"])
        assert service.get_stats()["invalid"] == 1


async def test_more_than_10_000_symbols_are_served(broker, tmp_path):
    rejected = pl.DataFrame({"symbol": [f"S{index}" for index in range(10_001)]})
    rejected = rejected.with_columns(time=TICKS["time"][0], price=-1.0)
    async with run_service(Mqtt(broker.url), JsonLinesSink(tmp_path / "out")) as service:
        await publish_async(broker.url, rejected, 1000)
        await publish_async(broker.url, TICKS, 100)
        await wait_until_async(lambda: service.get_stats()["received"] == 10_001 + len(TICKS))
    assert service.engine.symbols == ["SYN0", "SYN1", "SYN2"]
