"""Postpone Python signal handlers until a data structure is consistent."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from types import FrameType
from typing import Any

MAX_DELAY_SECONDS = 2.0  # after which a further signal is delivered at once, to end a hang
_SIGNALS = [int(number) for number in signal.valid_signals()]


@contextmanager
def defer_signals() -> Iterator[Callable[[], None]]:
    """Yield a function that runs the postponed handlers. Leaving the block runs them too."""
    handlers: dict[int, Any] = {}
    pending: list[tuple[int, FrameType | None, float]] = []
    is_active = True

    def record_signal(number: int, frame: FrameType | None) -> None:
        if is_active and not (pending and monotonic() - pending[0][2] > MAX_DELAY_SECONDS):
            pending.append((number, frame, monotonic()))
        else:
            handlers[number](number, frame)

    def deliver_signals() -> None:
        while pending:
            number, frame, _ = pending.pop(0)
            handlers[number](number, frame)

    try:
        if threading.current_thread() is threading.main_thread():  # handlers run in no other
            for number in _SIGNALS:
                if callable(handler := signal.getsignal(number)):
                    handlers[number] = handler
                    signal.signal(number, record_signal)
        yield deliver_signals
    finally:
        is_active = False
        for number, handler in handlers.items():
            if signal.getsignal(number) is record_signal:
                signal.signal(number, handler)
        deliver_signals()
