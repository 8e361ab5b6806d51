"""What runs on a worker.

A task's result depends on its arguments alone, so Dask may run it again anywhere. What a worker
keeps between tasks only saves time.
"""

import hashlib
from collections.abc import Callable, Iterator
from functools import cache
from importlib.metadata import version
from pathlib import Path
from threading import Lock
from time import monotonic
from typing import Any, NamedTuple

import stream_cpps
from stream_cpps.config.settings import Settings
from stream_cpps.engine.sharding import Shard, ShardOutput
from stream_cpps.errors import InputError
from stream_cpps.io.tick_cache import InputSummary, ReadRequest, TickCache

IDLE_TIMEOUT = 3600  # seconds after which a job's client is presumed dead


class Job(NamedTuple):
    token: str
    request: ReadRequest
    digest: str = ""  # of the ticks and the code, once a worker has read them


@cache
def compute_code_digest() -> str:
    """Return a digest of the code that results depend on."""
    sources = sorted(Path(stream_cpps.__file__).parent.rglob("*.py"))
    texts = [*(path.read_text("utf-8") for path in sources), version("numba"), version("polars")]
    return hashlib.sha256("".join(texts).encode()).hexdigest()


class CachedTicks(TickCache):
    def __init__(self, request: ReadRequest) -> None:
        super().__init__(request)
        digest = hashlib.sha256(compute_code_digest().encode())
        for chunk in self:
            digest.update(chunk.hash_rows().to_numpy().data)
        self.digest, self.last_used = digest.hexdigest(), monotonic()
        self.shards: dict[int, Iterator[tuple[int, ShardOutput]]] = {}
        self.next_chunks: dict[int, int] = {}  # by shard

    def __iter__(self) -> Iterator[Any]:
        for chunk in super().__iter__():
            self.last_used = monotonic()
            yield chunk


_jobs: dict[str, CachedTicks] = {}
_input_lock = Lock()


def release_job(token: str) -> None:
    if ticks := _jobs.pop(token, None):
        ticks.stop()
        ticks.shards.clear()


def run_task(job: Job, task: Callable[..., Any], *arguments: Any) -> Any:
    """Call `task` with the job's ticks, which are read if this worker has not yet done so."""
    with _input_lock:
        for token, other in list(_jobs.items()):
            if token != job.token and monotonic() - other.last_used > IDLE_TIMEOUT:
                release_job(token)
        if not (ticks := _jobs.get(job.token)):
            ticks = _jobs[job.token] = CachedTicks(job.request)
    if job.digest not in ("", ticks.digest):
        raise InputError(
            "The workers read different ticks, or run different code. Give them all the same "
            "files and the same stream-cpps, and let nothing write to the files meanwhile."
        )
    return task(ticks, *arguments)


def describe_input(ticks: CachedTicks) -> tuple[InputSummary, str]:
    return ticks.overview, ticks.digest


def process_chunk(
    ticks: CachedTicks, settings: Settings, index: int, count: int, number: int, threads: int
) -> ShardOutput | None:
    """Return shard `index`'s output for chunk `number`, or None past the last chunk.

    A worker that takes over a shard catches up by processing the earlier chunks.
    """
    outputs = ticks.shards.pop(index, None)
    if outputs is None or ticks.next_chunks[index] > number:
        shard = Shard(settings, index, count)
        outputs = enumerate(shard.process_ticks(x, ticks.adjustments, threads) for x in ticks)
    output = next((output for position, output in outputs if position == number), None)
    ticks.next_chunks[index], ticks.shards[index] = number + 1, outputs
    return output
