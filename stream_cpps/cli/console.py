"""Results on stdout, and progress on stderr."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

PROGRESS_DELAY = 0.5  # seconds of work before a bar appears


def print_renderables(*renderables: Any) -> None:
    """Print with rich. Text is never read as markup."""
    from rich.console import Console

    if hasattr(sys.stdout, "reconfigure"):  # the terminal may be unable to encode a symbol
        sys.stdout.reconfigure(errors="backslashreplace")
    Console(markup=False, emoji=False, highlight=False).print(*renderables, sep="\n")


def print_json(text: str) -> None:
    """Print JSON as UTF-8, whatever the terminal's encoding."""
    sys.stdout.buffer.write(text.encode() + b"\n")
    sys.stdout.buffer.flush()


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float | None], None]]:
    """Yield a callback for the completed fraction, or None. Only a terminal gets the bar."""
    if not sys.stderr.isatty():
        yield lambda fraction: None
        return
    from rich.console import Console
    from rich.progress import Progress

    bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, start_time = bar.add_task(label, total=None), monotonic() + PROGRESS_DELAY

    def set_progress(fraction: float | None) -> None:
        bar.update(task, completed=fraction, total=None if fraction is None else 1)
        if fraction != 1 and monotonic() > start_time:
            bar.start()

    try:
        yield set_progress
    finally:
        if bar.live.is_started:
            bar.stop()
