import json

import pytest

from stream_cpps import CheckpointError, SettingsError, Tick
from stream_cpps.live.journal import Journal, JournalEntry, JournalReader
from stream_cpps.live.manifest import Location, SourceConfig
from stream_cpps.live.state_directory import ServiceCheckpoint, StateDirectory

SOURCE = SourceConfig(["cpps/ticks/#"])


def write_entries(path, *times):
    list(reader := JournalReader(path))
    journal = Journal(path, reader.valid_bytes)
    for time in times:
        journal.append_entry(JournalEntry(time, 0, [Tick(time, "A\nB", 0.1 + 0.2)]))
    journal.close()


def read_times(path):
    return [json.loads(line)["received_at"] for line in JournalReader(path)]


def test_torn_journal_keeps_its_complete_entries(tmp_path):
    path = tmp_path / "journal"
    write_entries(path, 1, 2)
    data = path.read_bytes()
    for size in range(len(data) // 2, len(data)):
        for padding in (b"", bytes(50)):
            path.write_bytes(data[:size] + padding)
            assert read_times(path) == [1]
            write_entries(path, 3)
            assert read_times(path) == [1, 3]


@pytest.mark.slow
def test_lock_admits_one_process(tmp_path):
    with (
        StateDirectory(tmp_path).acquire_lock(SOURCE, False),
        pytest.raises(SettingsError, match="in use"),
        StateDirectory(tmp_path).acquire_lock(SOURCE, False),
    ):
        pass


def save_checkpoints(path, times, record=False, source=SOURCE):
    directory = StateDirectory(path)
    with directory.acquire_lock(source, record):
        for _ in range(times):
            directory.save_checkpoint(ServiceCheckpoint(b"", b"", []))
    return directory.list_indexes("checkpoint"), directory.list_indexes("journal")


def test_old_files_are_deleted_unless_recording(tmp_path):
    assert save_checkpoints(tmp_path, 3) == ([2], [2])
    assert save_checkpoints(tmp_path, 2, record=True) == ([2, 4], [2, 3, 4])
    assert save_checkpoints(tmp_path, 1) == ([2, 5], [2, 3, 4, 5])


def test_different_source_or_version_is_rejected(tmp_path):
    save_checkpoints(tmp_path, 1)
    with pytest.raises(SettingsError, match="reorder = 0, not 5"):
        save_checkpoints(tmp_path, 1, source=SourceConfig(SOURCE.subscription, 5))
    (tmp_path / "live.json").write_text('{"version": 3}')
    with pytest.raises(CheckpointError, match="format version 3"):
        save_checkpoints(tmp_path, 1)


@pytest.mark.parametrize(
    ("host", "is_same_inode", "expected"),
    [(None, True, False), (None, False, False), ("other", True, False), ("other", False, True)],
    ids=["same", "restored in place", "container volume", "copied to another host"],
)
def test_session_is_kept_unless_an_original_may_use_it(tmp_path, host, is_same_inode, expected):
    save_checkpoints(tmp_path, 1)
    manifest = StateDirectory(tmp_path).read_manifest()
    saved = manifest.location
    location = Location(host or saved.host, saved.path, saved.inode + (not is_same_inode))
    assert manifest.may_have_original(location) == expected
