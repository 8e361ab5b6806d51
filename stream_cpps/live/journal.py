"""The write-ahead log. Each line is a CRC-32 in hex, a space, and a `JournalEntry` as JSON."""

import os
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import msgspec

from stream_cpps.common.atomic_write import sync_directory
from stream_cpps.feeds.updates import Update

_sync_data = getattr(os, "fdatasync", os.fsync)


class JournalEntry[Item](msgspec.Struct, omit_defaults=True, gc=False):
    received_at: int  # the wall clock, in ns
    confirmed_seq: int  # every event with a lower `seq` has been delivered
    items: list[Item] = []
    message_ids: Sequence[int] = ()
    advance: int | None = None
    updates: Sequence[tuple[int, Update]] = ()  # each with the count of items before it


def add_checksum(body: bytes) -> bytes:
    return b"%08x %s\n" % (zlib.crc32(body), body)


def remove_checksum(record: bytes) -> bytes:
    """Return the body that `add_checksum` was given. Raise `ValueError` if it has changed."""
    body = record[9:-1]
    if not record.endswith(b"\n") or record[:9] != b"%08x " % zlib.crc32(body):
        raise ValueError("wrong checksum")
    return body


class JournalReader:
    """Yields each entry as JSON, up to the first invalid line."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self.valid_bytes = 0
        self.has_interior_damage = False  # a crash can tear only the last line

    def __iter__(self) -> Iterator[bytes]:
        if not self._path.exists():
            return
        with self._path.open("rb") as file:
            for line in file:
                try:
                    body = remove_checksum(line)
                except ValueError:
                    self.has_interior_damage = line.endswith(b"\n") and bool(file.readline())
                    return
                self.valid_bytes += len(line)
                yield body


class Journal:
    """Appends to a journal, after its first `size` bytes."""

    def __init__(self, path: Path, size: int) -> None:
        self._file, self.size = path.open("ab", buffering=0), size
        self._file.truncate(size)
        _sync_data(self._file.fileno())  # the previous process may have died before syncing
        sync_directory(path.parent)

    def append_entry(self, entry: JournalEntry[Any]) -> None:
        """Return once the entry is durable."""
        line = add_checksum(msgspec.json.encode(entry))
        self.size += len(line)
        while line:
            line = line[self._file.write(line) :]
        _sync_data(self._file.fileno())

    def close(self) -> None:
        self._file.close()
