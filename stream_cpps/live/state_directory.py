"""The files of a state directory.

live.json          the manifest
live.commit        the index and size of the journal when events were last sent
NNNNNN.checkpoint  the engine and the pipeline state
NNNNNN.journal     the entries after that checkpoint
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec
from filelock import FileLock, Timeout

from stream_cpps.common.atomic_write import sync_directory, write_atomically
from stream_cpps.errors import CheckpointError, SettingsError
from stream_cpps.feeds.mqtt.client import generate_client_id
from stream_cpps.live import migration
from stream_cpps.live.journal import (
    Journal,
    JournalEntry,
    JournalReader,
    add_checksum,
    remove_checksum,
)
from stream_cpps.live.manifest import MANIFEST_NAME, VERSION, Location, Manifest, SourceConfig

MAX_JOURNAL_BYTES = 4 * 2**20  # before a checkpoint, unless the checkpoint itself is larger
_RESTORE_ADVICE = "Restore a copy of the directory, and start once with --recover."


class _Version(msgspec.Struct):
    version: int


class ServiceCheckpoint(msgspec.Struct):
    engine: bytes
    pipeline_state: bytes
    message_ids: list[int]
    update_ids: list[str] = []
    unconfirmed_events: bytes = b"\x90"  # a list, as MessagePack


@contextmanager
def report_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except CheckpointError:
        raise
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise CheckpointError(f"{path} is damaged ({error}). {_RESTORE_ADVICE}") from None


class StateDirectory:
    """`accepts_loss` makes a damaged journal end at the damage, where it would be an error."""

    def __init__(self, path: Path, *, accepts_loss: bool = False) -> None:
        self.path, self._accepts_loss = path, accepts_loss
        self.has_new_session = True
        self._journal: Journal | None = None
        self._valid_journal_bytes = 0  # of the journal that was read last

    def get_path(self, index: int, kind: str) -> Path:
        return self.path / f"{index:06d}.{kind}"

    def list_indexes(self, kind: str) -> list[int]:
        stems = (file.stem for file in self.path.glob(f"*.{kind}"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def _get_next_index(self) -> int:
        return max(self.list_indexes("checkpoint") + self.list_indexes("journal"), default=-1) + 1

    @property
    def has_state(self) -> bool:
        return bool(self.list_indexes("checkpoint"))

    def is_format_1(self, index: int) -> bool:
        return index < self.manifest.first_format_2_index

    def read_manifest(self) -> Manifest:
        if not (path := self.path / MANIFEST_NAME).exists():
            raise CheckpointError(f"{self.path} is not a state directory: it has no {path.name}.")
        with report_damage(path):
            manifest = msgspec.json.decode(path.read_bytes())
            if (version := msgspec.convert(manifest, _Version).version) == 1:
                manifest = migration.upgrade_manifest(manifest, self._get_next_index())
            elif version != VERSION:
                raise CheckpointError(
                    f"{self.path} has format version {version}, and this release reads "
                    f"{VERSION}. Upgrade stream-cpps."
                )
            self.manifest = msgspec.convert(manifest, Manifest)
            return self.manifest

    def read_checkpoint(self, index: int) -> ServiceCheckpoint:
        with report_damage(path := self.get_path(index, "checkpoint")):
            decode = migration.upgrade_checkpoint if self.is_format_1(index) else remove_checksum
            return msgspec.msgpack.decode(decode(path.read_bytes()), type=ServiceCheckpoint)

    def read_entries(self, index: int, item_type: Any) -> Iterator[JournalEntry[Any]]:
        """Yield a journal's entries. Raise `CheckpointError` if one that had effects is lost."""
        decode = msgspec.json.Decoder(JournalEntry[item_type]).decode
        committed_bytes = self._read_committed_bytes(index)  # first: a service may be appending
        reader = JournalReader(path := self.get_path(index, "journal"))
        for line in reader:
            yield decode(migration.upgrade_entry(line) if self.is_format_1(index) else line)
        self._valid_journal_bytes = reader.valid_bytes
        if reader.has_interior_damage or reader.valid_bytes < committed_bytes:
            self._report_loss(f"{path} is missing or damaged from byte {reader.valid_bytes:,}")

    def _read_committed_bytes(self, index: int) -> int:
        if index < self.list_indexes("checkpoint")[-1]:  # part of a recording
            self.get_path(index, "journal").stat()
            return 0
        if self.is_format_1(index):
            return 0
        path = self.path / "live.commit"
        try:
            committed_index, size = map(int, remove_checksum(path.read_bytes()).split())
        except FileNotFoundError, ValueError:
            self._report_loss(f"{path} is missing or damaged")
            return 0
        if committed_index > index:
            self._report_loss(f"{self.get_path(committed_index, 'checkpoint')} is missing")
        return size if committed_index == index else 0

    def _report_loss(self, cause: str) -> None:
        if not self._accepts_loss:
            raise CheckpointError(
                f"{cause}, so events were sent that cannot be recomputed. Start `live` once with "
                "--recover, to go on from the valid part with higher seq numbers."
            )
        self.manifest.gap_cause = cause

    def is_locked(self) -> bool:
        """Return True if a service is running on this directory."""
        with suppress(PermissionError):
            try:
                if (path := self.path / "live.lock").exists():
                    FileLock(path).acquire(blocking=False).lock.release()
            except Timeout:
                return True
        return False

    @contextmanager
    def acquire_lock(self, source: SourceConfig, record: bool) -> Iterator[None]:
        """Lock the directory for this process, creating it if needed."""
        new_paths = [path for path in (self.path, *self.path.parents) if not path.exists()]
        self.path.mkdir(parents=True, exist_ok=True)
        for path in new_paths:
            sync_directory(path.parent)
        if not (self.path / MANIFEST_NAME).exists() and self._get_next_index():
            raise CheckpointError(f"{self.path} has lost its {MANIFEST_NAME}. {_RESTORE_ADVICE}")
        with ExitStack() as stack:
            try:
                stack.enter_context(FileLock(self.path / "live.lock").acquire(timeout=1))
            except Timeout:
                raise SettingsError(
                    f"{self.path} is in use by another process. Give each its own directory."
                ) from None
            self._update_manifest(source, record)
            for temporary_file in self.path.glob(".*.checkpoint.*.part"):  # left by a crash
                temporary_file.unlink()
            descriptor = os.open(self.path / "live.commit", os.O_WRONLY | os.O_CREAT, 0o666)
            self._commit_file = stack.enter_context(open(descriptor, "wb", buffering=0))
            stack.callback(self._close_journal)
            yield

    def _update_manifest(self, source: SourceConfig, record: bool) -> None:
        location = Location.from_path(self.path)
        manifest = Manifest(VERSION, generate_client_id(), source, record, location)
        saved = self.read_manifest() if (self.path / MANIFEST_NAME).exists() else None
        is_resuming = saved is not None and self._get_next_index() > 0
        # Without state, it was killed during its first start, and the broker has queued ticks.
        if saved and (is_resuming or saved.source == source):
            self.has_new_session = saved.may_have_original(location)
            manifest.session = manifest.session if self.has_new_session else saved.session
        if saved and is_resuming:
            self._validate_source(saved.source, source)
            manifest.record |= saved.record
            manifest.first_format_2_index = saved.first_format_2_index
            manifest.boundary_indexes, manifest.gap_cause = saved.boundary_indexes, saved.gap_cause
            if self.has_new_session or (saved.location or location).inode != location.inode:
                manifest.gap_cause = f"{self.path} is a copy of a state directory"
        if self._accepts_loss:
            manifest.gap_cause = manifest.gap_cause or "the service was started with --recover"
        self.manifest = manifest
        if self._get_next_index() > manifest.first_format_2_index or not is_resuming:
            self._write_manifest()  # format 1 stays whole until its migration has succeeded

    def _validate_source(self, saved: SourceConfig, source: SourceConfig) -> None:
        if not self.has_state:
            raise CheckpointError(f"{self.path} has lost its checkpoint. {_RESTORE_ADVICE}")
        for name in ("origin", "reorder"):
            if (saved_value := getattr(saved, name)) != (value := getattr(source, name)):
                raise SettingsError(
                    f"{self.path} was made with {name} = {saved_value!r}, not {value!r}. Start it "
                    "as before, or give a new --state and this directory as --warm."
                )

    def _write_manifest(self) -> None:
        with write_atomically(self.path / MANIFEST_NAME) as file:
            file.write(msgspec.json.format(msgspec.json.encode(self.manifest)))

    def append_entry(self, entry: JournalEntry[Any]) -> None:
        assert self._journal
        with self._wrap_write_errors():
            self._journal.append_entry(entry)
            self._write_commit_record(self._journal.size)

    def _write_commit_record(self, size: int) -> None:
        """It is not synced: after a power cut, it can only lag the journal, which is."""
        self._commit_file.seek(0)
        self._commit_file.write(add_checksum(b"%20d %20d" % (self._journal_index, size)))

    @property
    def needs_checkpoint(self) -> bool:
        return self._journal is not None and self._journal.size > self._max_journal_bytes

    def save_checkpoint(self, checkpoint: ServiceCheckpoint, *, is_boundary: bool = False) -> None:
        """Write a checkpoint and start a new journal. A recording keeps a boundary checkpoint."""
        index, manifest = self._get_next_index(), self.manifest
        with self._wrap_write_errors():
            if self._journal is None:  # the first write of this process
                self._prepare_first_write(index - 1)
            if is_boundary and manifest.record:
                manifest.boundary_indexes.append(index)
                self._write_manifest()
            with write_atomically(self.get_path(index, "checkpoint")) as file:
                file.write(add_checksum(msgspec.msgpack.encode(checkpoint)))
            self._valid_journal_bytes = 0
            self.open_journal()
            if manifest.gap_cause:
                manifest.gap_cause = None
                self._write_manifest()

    def _prepare_first_write(self, last_index: int) -> None:
        """Make a crash right after the next checkpoint leave a valid commit record and journal."""
        self._write_manifest()  # with `gap_cause`, before the evidence for it is removed
        self._journal_index = last_index
        self._write_commit_record(0)
        self._commit_file.truncate()
        os.fsync(self._commit_file.fileno())
        if self.has_state:
            path = self.get_path(self.list_indexes("checkpoint")[-1], "journal")
            if self._accepts_loss and path.exists():
                shutil.copyfile(path, path.with_suffix(".damaged"))
            Journal(path, self._valid_journal_bytes).close()

    def open_journal(self) -> None:
        """Append after the last entry read since the latest checkpoint. Delete obsolete files."""
        self._close_journal()
        *older, latest = self.list_indexes("checkpoint")
        self._journal = Journal(self.get_path(latest, "journal"), self._valid_journal_bytes)
        self._journal_index = latest
        self._write_commit_record(self._journal.size)
        checkpoint_bytes = self.get_path(latest, "checkpoint").stat().st_size
        self._max_journal_bytes = max(MAX_JOURNAL_BYTES, checkpoint_bytes)
        retained = {*older[:1], *self.manifest.boundary_indexes} if self.manifest.record else ()
        for index in older:
            if index not in retained:
                self.get_path(index, "checkpoint").unlink()
        for index in self.list_indexes("journal"):
            if index < latest and not self.manifest.record:
                self.get_path(index, "journal").unlink()

    def _close_journal(self) -> None:
        if self._journal:
            self._journal.close()

    @contextmanager
    def _wrap_write_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise CheckpointError(
                f"{self.path} cannot be written: {error.strerror}. No tick was acknowledged "
                "without being saved. Free disk space, and restart."
            ) from None
