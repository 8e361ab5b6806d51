"""Atomic, durable file replacement."""

import os
import secrets
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


@contextmanager
def write_atomically(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Yield a file that replaces `path`, durably, if the block ends without an error."""
    if os.path.exists(path) and not os.path.isfile(path):  # such as /dev/stdout or a pipe
        with open(path, "wb") as device:
            yield device
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{target.name[:100]}.{secrets.token_hex(4)}.part")
    try:
        with temporary.open("xb") as file:
            if target.exists():
                temporary.chmod(target.stat().st_mode)
            yield file
            file.flush()
            os.fsync(file.fileno())
        temporary.replace(target)
    except OSError as error:
        if error.filename == str(temporary):
            error.filename = os.fspath(path)
        raise
    finally:
        temporary.unlink(missing_ok=True)
    sync_directory(target.parent)


def start_writeback(file: BinaryIO) -> None:
    """Start flushing a large file to disk, so that its final `fsync` has little to do."""
    if sys.platform == "linux":
        with suppress(OSError):  # it is a pipe, or has no descriptor
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def sync_directory(directory: Path) -> None:
    """Make a directory's entries durable. Windows cannot, and need not."""
    if os.name == "posix":
        descriptor = os.open(directory, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
