"""State directories of released formats open whole. The fixtures are never rewritten.

Each is a killed service, fed from the start of `synthetic_ticks(300, 2, seed=1)`:

state              `--record`, 60 ticks
state_unconfirmed  `--record`, a checkpoint after 30 ticks; the events of ticks 40 to 60 unconfirmed
state_quarantined  `--reorder 3m`, 46 ticks, and a quarantined tick of the symbol "front"
state_selecting    `--select SYN0,SYN1`, with intervals in the merge buffer

All but the first have `warmup=10`. Format 1 services could not store a river model.
"""

import json
import os
import shutil
from contextlib import suppress
from itertools import count
from pathlib import Path

import msgspec
import pytest

from stream_cpps import Interval, Mqtt
from stream_cpps.feeds.mqtt.subscriber import MqttIntervals
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.journal_replay import replay_recording
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.recovery import read_state
from stream_cpps.live.service import Service
from stream_cpps.live.sinks import JsonLinesSink
from stream_cpps.live.state_directory import StateDirectory

FORMAT_1 = Path(__file__).parent / "format_1"
URL = "mqtt://127.0.0.1"  # never connected
NAMES = ["state", "state_unconfirmed", "state_quarantined", "state_selecting"]


def copy_fixture(name, tmp_path):
    return shutil.copytree(FORMAT_1 / name, tmp_path / name)


def resume_service(path):
    if "selecting" in path.name:
        feed = MqttIntervals(URL, "SYN0,SYN1")
        source = SourceConfig(feed.subscription, 10**10, feed.symbols)
    else:
        feed = Mqtt(URL, reorder="3m" if "quarantined" in path.name else None)
        source = SourceConfig(feed.subscription, feed.reorder)
    directory = StateDirectory(path)
    with directory.acquire_lock(source, record=False):
        return Service(feed, [JsonLinesSink(None)], source, EngineSetup(), directory)


def get_pipeline_state(service):
    return msgspec.msgpack.decode(service._state.pipeline.encode_state())


def test_recording_replays_and_its_service_resumes(tmp_path):
    path = copy_fixture("state", tmp_path)
    (result,) = replay_recording(path, {})
    assert (result.ticks, len(result.intervals), len(result.selections)) == (60, 40, 20)
    engine = resume_service(path).engine
    assert isinstance(engine.update(result.intervals["time"][-1], "SYN0", 100.0)[0], Interval)
    assert next(replay_recording(path, {})).intervals.equals(result.intervals)


def test_migration_resends_nothing_and_goes_above_every_sent_seq(tmp_path):
    service = resume_service(copy_fixture("state_unconfirmed", tmp_path))
    (alarm,) = service._state.unconfirmed
    assert (alarm.kind, alarm.seq + 1) == ("gap", service.engine.next_seq)
    assert alarm.seq > 10**9
    assert list(service._feed.message_ids.values()) == [n << 32 | 11 * n for n in (1, 2, 3)]


def test_migration_after_a_clean_stop_leaves_no_gap(tmp_path):
    path = copy_fixture("state_unconfirmed", tmp_path)
    os.truncate(path / "000001.journal", 0)
    service = resume_service(path)
    assert (service._state.unconfirmed, service.engine.next_seq) == ([], 15)


def test_reading_a_directory_does_not_migrate_it(tmp_path):
    path = copy_fixture("state_unconfirmed", tmp_path)
    assert read_state(path).engine.symbols == ["SYN0", "SYN1"]
    for file in path.iterdir():
        assert file.read_bytes() == (FORMAT_1 / path.name / file.name).read_bytes()


def test_quarantine_and_reorder_buffer_are_recovered(tmp_path):
    state = get_pipeline_state(resume_service(copy_fixture("state_quarantined", tmp_path)))
    (entry,) = state["timestamp_filter"]["quarantined"]
    assert (entry["tick"]["symbol"], entry["contradiction_count"]) == ("front", 3)
    assert [tick["seq"] for tick in state["reorder_buffer"]] == [20, 20, 21, 21, 22, 22]
    assert [offset[0] for offset in state["offsets"].values()] == [19, 19]


def test_merge_buffer_is_recovered(tmp_path):
    state = get_pipeline_state(resume_service(copy_fixture("state_selecting", tmp_path)))
    assert [interval["symbol"] for interval in state["merge_buffer"]] == ["SYN0"] * 3


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_migration_can_be_interrupted_at_any_sync(name, tmp_path, monkeypatch):
    expected = resume_service(copy_fixture(name, tmp_path))
    for sync_limit in count():
        path, sync_counter = copy_fixture(name, tmp_path / str(sync_limit)), count()

        def interrupt_sync(_, limit=sync_limit, counter=sync_counter):
            if next(counter) == limit:
                raise KeyboardInterrupt

        with monkeypatch.context() as patch, suppress(KeyboardInterrupt):
            patch.setattr(os, "fsync", interrupt_sync)
            resume_service(path)
            break
        service = resume_service(path)
        assert {event.kind for event in service._state.unconfirmed} == {"gap"}
        assert get_pipeline_state(service) == get_pipeline_state(expected)
        assert (
            service._feed.session
            == json.loads((FORMAT_1 / name / "live.json").read_text())["session"]
        )
        service.engine.next_seq = expected.engine.next_seq = 2**52
        assert service.engine.to_bytes() == expected.engine.to_bytes()
    assert sync_limit > 5
