"""Run the live service in a child process or in this one."""

import asyncio
import json
import sys
from contextlib import asynccontextmanager, nullcontext

from stream_cpps import Engine, Settings, to_json
from stream_cpps.live.engine_setup import EngineSetup
from stream_cpps.live.manifest import SourceConfig
from stream_cpps.live.service import Service
from stream_cpps.live.state_directory import StateDirectory
from tests.support.mqtt import publish_table
from tests.support.processes import ChildProcess, wait_until_async


@asynccontextmanager
async def run_service(
    feed, sink, state=None, *, record=False, recover=False, crash=False, setup=None, **settings
):
    """Run a service in this process. With `crash`, it ends without a final checkpoint."""
    source = SourceConfig(feed.subscription, feed.reorder)
    sinks = sink if isinstance(sink, list) else [sink]
    setup = setup or EngineSetup(Settings(**settings), settings)
    directory = state and StateDirectory(state, accepts_loss=recover)
    with directory.acquire_lock(source, record) if directory else nullcontext():
        if directory and directory.has_new_session:
            feed.session = directory.manifest.session
            await feed.create_session()
        service = Service(feed, sinks, source, setup, directory)
        task = asyncio.create_task(service.run())
        try:
            await wait_until_async(lambda: feed.connected or task.done())
            yield service
        finally:
            if crash:
                service._directory = None
            task.cancel()
            await asyncio.wait([task])
            if not task.cancelled():
                task.result()


async def publish_async(url, ticks, batch=1):
    return await asyncio.to_thread(publish_table, url, ticks, batch)


def read_json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()] if path.exists() else []


def read_gap_alarms(path):
    return [event["detail"] for event in read_json_lines(path) if event.get("kind") == "gap"]


def create_live_process(log_path, *arguments):
    Engine().update(0, "A", 1.0)  # fill the JIT cache before the child needs it
    return ChildProcess([sys.executable, "-m", "stream_cpps", "live", *arguments], log_path)


def compute_expected_events(ticks, engine=None):
    """Return what `run` gives, in the form of `Subscriber.events`."""
    events = []
    (engine or Engine()).run(ticks, on_events=events.extend)
    return index_by_seq(events)


def index_by_seq(events):
    return {event.seq: json.loads(to_json(event)) for event in events}
