"""Changing a service at a restart, and reading its state."""

import json

import polars as pl
import pytest

from stream_cpps import Engine, Mqtt, Settings, SettingsError, TopK, synthetic_ticks
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.journal_replay import replay_recording
from stream_cpps.live.sinks import BrokerSink, JsonLinesSink
from tests.support.live import (
    compute_expected_events,
    index_by_seq,
    publish_async,
    read_json_lines,
    run_service,
)
from tests.support.processes import wait_until_async

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mosquitto")]

TICKS = synthetic_ticks(300, 3).with_columns(seq=pl.int_range(pl.len()).over("symbol"))


async def process_ticks(broker, tmp_path, ticks, symbols=None, **options):
    """Run a recording service on `ticks`, end it without a checkpoint, and return all events."""
    feed, out, state = Mqtt(broker.url, symbols), tmp_path / "out", tmp_path / "state"
    async with run_service(
        feed, JsonLinesSink(out), state, record=True, crash=True, **options
    ) as s:
        await publish_async(broker.url, ticks, 100)
        await wait_until_async(lambda: s.get_stats()["received"] == len(ticks))
    return read_json_lines(out)


def replay_events(state):
    events = []
    list(replay_recording(state, {}, events.extend))
    return list(index_by_seq(events).values())


def select_intervals(events, symbol):
    intervals = (event for event in events if event["type"] == "interval")
    return [event | {"seq": None} for event in intervals if event["symbol"] == symbol]


async def test_changed_settings_keep_the_learnt_state_and_replay(broker, tmp_path):
    changes, engine = {"cost": 0.01, "selector": TopK(2)}, Engine()
    expected = compute_expected_events(TICKS[:600], engine)
    engine.update_settings(**changes)
    expected |= compute_expected_events(TICKS[600:], engine)
    await process_ticks(broker, tmp_path, TICKS[:600])
    await process_ticks(broker, tmp_path, TICKS[600:750], **changes)
    events = await process_ticks(broker, tmp_path, TICKS[750:])
    assert events == list(expected.values()) == replay_events(tmp_path / "state")
    unchanged = list(compute_expected_events(TICKS).values())
    assert select_intervals(events, "SYN0") == select_intervals(unchanged, "SYN0")
    assert events != unchanged
    with pytest.raises(SettingsError, match="alpha"):
        await process_ticks(broker, tmp_path, TICKS[:0], alpha=0.2)


async def test_added_symbol_is_warm_and_removed_symbol_is_gone(broker, tmp_path):
    TICKS[:600].write_parquet(history := tmp_path / "history.parquet")
    before = TICKS[:600].filter(pl.col("symbol") != "SYN2")
    after = TICKS[600:].filter(pl.col("symbol") != "SYN0")
    count = len(await process_ticks(broker, tmp_path, before, "SYN0,SYN1"))
    setup = EngineSetup(warm_paths=[history], symbols=["SYN1", "SYN2"], removed_symbols=["SYN0"])
    await process_ticks(broker, tmp_path, after[:100], setup.symbols, setup=setup)
    history.unlink()  # a later restart with the same flags does not need it
    events = await process_ticks(broker, tmp_path, after[100:], setup.symbols, setup=setup)
    expected = list(compute_expected_events(TICKS).values())
    assert select_intervals(events, "SYN1") == select_intervals(expected, "SYN1")
    assert select_intervals(events, "SYN2") == select_intervals(expected, "SYN2")[-100:]
    weights = [event["weights"] for event in events[count:] if event["type"] == "selection"]
    assert len(weights) >= 98
    assert {symbol for held in weights for symbol in held} == {"SYN1", "SYN2"}
    assert Engine.load(tmp_path / "state").symbols == ["SYN1", "SYN2"]
    assert events == replay_events(tmp_path / "state")


async def test_state_directory_loads_and_warms_a_new_service(broker, tmp_path):
    await process_ticks(broker, tmp_path, TICKS[:600])
    (engine := Engine()).run(TICKS[:600])
    assert Engine.load(tmp_path / "state").tick_count == 600
    engine.update_settings(cost=0.002)
    warmed = EngineSetup(Settings(cost=0.002), ["cost"], [tmp_path / "state"]).create_engine()
    assert compute_expected_events(TICKS[600:], warmed) == compute_expected_events(
        TICKS[600:], engine
    )


async def test_status_prints_the_state_from_a_broker_or_a_directory(
    broker, subscriber, cli, tmp_path
):
    ticks = synthetic_ticks(400, 2).with_columns(pl.col("symbol").replace({"SYN1": "[b]\x1b/"}))
    assert "No service has published" in cli("status", broker.url).stderr
    async with run_service(Mqtt(broker.url), BrokerSink(broker.url), tmp_path / "state") as service:
        service.engine.set_positions({"SYN0": 10})
        await publish_async(broker.url, ticks, 100)
        await wait_until_async(lambda: subscriber.stats.get("received") == len(ticks))
        assert "running yes" in cli("status", "state").stdout
        assert "online yes" in (text := cli("status", broker.url).stdout)
    assert "[b]\\x1b/" in text
    assert "value_at_risk" in text
    retained, saved = (json.loads(cli("status", s, "--json").stdout) for s in (broker.url, "state"))
    assert retained["intervals"] == saved["intervals"] != {}
    assert retained["risk"]["value_at_risk"] == saved["risk"]["value_at_risk"]
    assert (retained["services"][""]["online"], saved["services"][""]["running"]) == (False, False)
    assert saved["positions"] == {"SYN0": 10}
    assert "is not a state directory" in cli("status", ".").stderr
