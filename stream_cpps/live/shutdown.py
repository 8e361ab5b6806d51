"""Run the main coroutine, and shut down cleanly on signals."""

import asyncio
import signal
import sys
from collections.abc import Coroutine, Iterator
from contextlib import contextmanager, suppress
from threading import Event
from typing import Any


def run_coroutine[Result](coroutine: Coroutine[Any, Any, Result]) -> Result:
    # paho needs `add_reader`, which Windows has only in the selector loop.
    return asyncio.run(coroutine, loop_factory=asyncio.SelectorEventLoop)


@contextmanager
def handle_shutdown_signals() -> Iterator[Event]:
    """SIGTERM and Ctrl-C exit the block without an error.

    The compiler's callbacks can swallow KeyboardInterrupt, so SIGTERM also sets the event.
    """
    requested = Event()

    def handle_sigterm(*_: object) -> None:
        requested.set()
        raise KeyboardInterrupt

    previous_handler = signal.signal(signal.SIGTERM, handle_sigterm)
    try:
        with suppress(KeyboardInterrupt):
            yield requested
    finally:
        signal.signal(signal.SIGTERM, previous_handler)


def run_until_stopped(coroutine: Coroutine[Any, Any, None]) -> None:
    """SIGTERM and Ctrl-C cancel `coroutine` without an error."""

    async def run_task() -> None:
        task = asyncio.ensure_future(coroutine)
        if sys.platform != "win32":
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
        await task

    with suppress(asyncio.CancelledError, KeyboardInterrupt):
        run_coroutine(run_task())
