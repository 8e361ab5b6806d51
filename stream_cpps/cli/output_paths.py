"""Output paths: validated before the work starts, and complete or absent after it."""

import os
import signal
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from stream_cpps.common.atomic_write import sync_directory
from stream_cpps.errors import InputError


def _get_file_identity(path: Path) -> object:
    """Return a key that is equal for all paths of one file, including links."""
    path = Path(os.path.realpath(path))
    return (path.stat().st_dev, path.stat().st_ino) if path.exists() else os.path.normcase(path)


def check_outputs(
    outputs: Iterable[tuple[str, Path | None]], inputs: Iterable[str | Path | None]
) -> None:
    """Reject an output, given as (flag, path), that would overwrite an input or another output."""
    roles = {_get_file_identity(Path(path)): "an input" for path in inputs if path}
    for flag, path in outputs:
        if path is None or path.is_char_device():  # such as /dev/null
            continue
        if path.is_dir():
            raise InputError(f"{path} is a directory. Give {flag} a file path.")
        if role := roles.get(identity := _get_file_identity(path)):
            raise InputError(f"{path} is {role}. Give {flag} another path.")
        roles[identity] = f"written by {flag} too"


@contextmanager
def create_output_directory(path: Path) -> Iterator[None]:
    """Create `path` if it is missing, and remove it again if the block leaves it empty."""
    if path.is_file():
        raise InputError(f"{path} is a file. Give a directory path.")
    is_new = not path.is_dir()
    if is_new:
        path.mkdir()
        sync_directory(path.parent)
    try:
        yield
    finally:
        if is_new:
            with suppress(OSError):
                path.rmdir()


def unwind_on_signals() -> None:
    """Raise SystemExit on SIGTERM and SIGHUP, so that temporary files are removed."""
    for name in ("SIGTERM", "SIGHUP"):
        signal_number = getattr(signal, name, None)
        if (
            signal_number and signal.getsignal(signal_number) is signal.SIG_DFL
        ):  # nohup ignores SIGHUP
            signal.signal(signal_number, lambda received, _: sys.exit(128 + received))
