"""Mutual exclusion of an engine's calls. Another thread waits; a nested call raises.

Compiled code reads the mode too, so `update` needs no lock: it holds the GIL throughout.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any, cast

from stream_cpps.jit.state_pointer import StateArrays

IDLE, BETWEEN_BATCHES, BUSY = range(3)


def view_access_mode(state: StateArrays) -> memoryview:
    return state["access"].reshape(1).view("u1").data.cast("q")


def _guard_method[F: Callable[..., Any]](method: F, max_mode: int) -> F:
    @wraps(method)
    def call_guarded(engine: Any, *arguments: Any, **keywords: Any) -> Any:
        with engine._lock:
            access = engine._access
            if (mode := access[0]) > max_mode:
                raise RuntimeError(
                    "The engine was called while it was processing ticks: from a rule, a model, a "
                    "callback or a signal handler. Call it after that call returns."
                )
            try:
                access[0] = BUSY
                return method(engine, *arguments, **keywords)
            finally:
                access[0] = mode

    return cast(F, call_guarded)


def exclusive[F: Callable[..., Any]](method: F) -> F:
    """Guard a method that no other call may enclose."""
    return _guard_method(method, IDLE)


def query[F: Callable[..., Any]](method: F) -> F:
    """Guard a method that `on_events` and signal handlers may also call during `run`."""
    return _guard_method(method, BETWEEN_BATCHES)


@contextmanager
def allow_queries(state: StateArrays) -> Iterator[None]:
    mode = int(state["access"]["mode"])
    state["access"]["mode"] = min(mode, BETWEEN_BATCHES)
    try:
        yield
    finally:
        state["access"]["mode"] = mode
