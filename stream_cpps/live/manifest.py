"""`live.json`: the format version, the broker session, the source and the directory's identity."""

import socket
from pathlib import Path
from typing import Self

import msgspec

VERSION = 2
MANIFEST_NAME = "live.json"


class SourceConfig(msgspec.Struct, frozen=True):
    """The feed options that affect the events."""

    subscription: list[str]
    reorder: int = 0
    selection_symbols: list[str] | None = None
    is_shard: bool = False

    @property
    def origin(self) -> str:
        """The root topic, or the venue and its channel: the subscription without its symbols."""
        return self.subscription[0].partition(" of ")[0]


class Location(msgspec.Struct, frozen=True):
    """Where a state directory is. A copy has the manifest of its original, but not its location."""

    host: str
    path: str
    inode: int

    @classmethod
    def from_path(cls, path: Path) -> Self:
        return cls(socket.gethostname(), path.resolve().as_uri(), path.stat().st_ino)


class Manifest(msgspec.Struct):
    version: int
    session: str
    source: SourceConfig
    record: bool
    location: Location | None = None
    first_format_2_index: int = 0  # files with a lower index have format 1
    boundary_indexes: list[int] = []  # checkpoints that do not follow from the journal before them
    gap_cause: str | None = None  # if set, the next start must go above every `seq` ever sent

    def may_have_original(self, location: Location) -> bool:
        """Return True if a directory other than the one at `location` may use this session."""
        saved = self.location or location
        if saved.host != location.host:  # a container gets a new host name, but keeps its volume
            return saved.inode != location.inode
        original = Path.from_uri(saved.path)
        try:
            is_same = original.samefile(Path.from_uri(location.path))
            return not is_same and self.session.encode() in (original / MANIFEST_NAME).read_bytes()
        except OSError as error:
            return isinstance(error, PermissionError)
