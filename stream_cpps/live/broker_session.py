"""Create the broker session before the slow part of a start."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from stream_cpps.feeds.base import Feed
from stream_cpps.live.shutdown import run_coroutine
from stream_cpps.live.state_directory import StateDirectory


@contextmanager
def reserve_broker_session(feed: Feed[Any], directory: StateDirectory | None) -> Iterator[None]:
    """Make the broker queue ticks while the block loads, compiles and warms the engine."""
    if directory:
        feed.session = directory.manifest.session
    if directory and directory.has_state and not directory.has_new_session:
        yield
        return
    run_coroutine(feed.create_session())
    try:
        yield
    except BaseException:
        if not (directory and directory.has_state):  # no restart will resume the session
            run_coroutine(feed.delete_session())
        raise
