"""A damaged state directory never makes the service reuse a `seq`."""

import asyncio
import os
import shutil
from pathlib import Path

import pytest

from stream_cpps import CheckpointError, Mqtt, synthetic_ticks
from stream_cpps.live.journal_replay import replay_recording
from stream_cpps.live.sinks import JsonLinesSink
from tests.support.live import publish_async, read_gap_alarms, read_json_lines, run_service
from tests.support.processes import wait_until_async

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("mosquitto")]

TICKS = synthetic_ticks(200, 3)


async def process_ticks(broker, tmp_path, ticks, **options):
    """Run a service on `ticks`, in three journal entries, and end it without a checkpoint."""
    sink, state = JsonLinesSink(tmp_path / "out"), tmp_path / "state"
    async with run_service(Mqtt(broker.url), sink, state, crash=True, **options) as service:
        for index, part in enumerate(ticks.iter_slices(len(ticks) // 3), 1):
            await publish_async(broker.url, part, len(part))
            count = index * len(part)
            await wait_until_async(lambda n=count: service.get_stats()["received"] == n)


def flip_bit(path, index):
    data = bytearray(path.read_bytes())
    data[index] ^= 1
    path.write_bytes(data)


DAMAGE = {
    "last line": lambda journal: flip_bit(journal, -20),
    "last newline": lambda journal: flip_bit(journal, -1),
    "first line": lambda journal: flip_bit(journal, 20),
    "truncated": lambda journal: os.truncate(journal, journal.read_bytes().index(b"\n") + 1),
    "emptied": lambda journal: os.truncate(journal, 0),
    "deleted": Path.unlink,
    "commit record": lambda journal: (journal.unlink(), (journal.parent / "live.commit").unlink()),
}


@pytest.mark.parametrize("damage", DAMAGE)
async def test_damaged_journal_is_refused_and_recover_reuses_no_seq(broker, tmp_path, damage):
    await process_ticks(broker, tmp_path, TICKS[:450], record=True)
    DAMAGE[damage](tmp_path / "state" / "000000.journal")
    for _ in range(2):
        with pytest.raises(CheckpointError, match=r"missing or damaged.*--recover"):
            await process_ticks(broker, tmp_path, TICKS[450:])
    sent = {event["seq"]: event for event in read_json_lines(tmp_path / "out")}
    await process_ticks(broker, tmp_path, TICKS[450:540], recover=True)
    await process_ticks(broker, tmp_path, TICKS[540:])
    events = read_json_lines(tmp_path / "out")
    assert all(sent.setdefault(event["seq"], event) == event for event in events)
    assert ["missing or damaged" in d for d in read_gap_alarms(tmp_path / "out")] == [True]
    replayed = []
    list(replay_recording(tmp_path / "state", {}, replayed.extend))
    assert {event.seq for event in replayed} >= {seq for seq in sent if seq > 10**9} != set()


async def test_torn_entry_after_the_commit_record_is_no_damage(broker, tmp_path):
    await process_ticks(broker, tmp_path, TICKS[:450])
    with (tmp_path / "state" / "000000.journal").open("ab") as journal:
        journal.write(b'0badf00d {"received_at":\0\0\0\n')
    await process_ticks(broker, tmp_path, TICKS[450:])
    seqs = [event["seq"] for event in read_json_lines(tmp_path / "out")]
    assert seqs == list(range(len(seqs)))


async def test_damaged_checkpoint_is_a_plain_error(broker, tmp_path):
    await process_ticks(broker, tmp_path, TICKS[:30])
    path = tmp_path / "state" / "000000.checkpoint"
    data = path.read_bytes()
    for index in (0, 12, len(data) // 2, *range(-200, 0, 7)):
        flip_bit(path, index)
        with pytest.raises(CheckpointError, match=r"000000\.checkpoint is damaged"):
            await process_ticks(broker, tmp_path, TICKS[30:60])
        path.write_bytes(data)


async def test_restored_backup_reuses_no_seq(broker, tmp_path):
    state, backup = tmp_path / "state", tmp_path / "backup"
    await process_ticks(broker, tmp_path, TICKS[:330])
    shutil.copytree(state, backup)
    for start in (330, 420, 510):
        await process_ticks(broker, tmp_path, TICKS[start : start + 90], recover=start > 330)
        shutil.rmtree(state)
        shutil.copytree(backup, state)
    sent = {}
    assert all(sent.setdefault(e["seq"], e) == e for e in read_json_lines(tmp_path / "out"))


async def test_new_directories_and_files_are_synced_to_their_parents(broker, tmp_path, monkeypatch):
    synced, fsync = set(), os.fsync
    monkeypatch.setattr(os, "fsync", lambda fd: (synced.add(os.fstat(fd).st_ino), fsync(fd)))
    state, out = tmp_path / "a" / "b" / "state", tmp_path / "events" / "out"
    out.parent.mkdir()
    async with run_service(Mqtt(broker.url), JsonLinesSink(out), state):
        await asyncio.sleep(0)
    directories = [tmp_path, tmp_path / "a", state.parent, state, out.parent]
    assert {path.stat().st_ino for path in directories} <= synced
