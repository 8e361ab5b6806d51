"""Replay files with the symbols sharded across a cluster's workers."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, overload

from stream_cpps.cluster.client import Workers, connect
from stream_cpps.cluster.partitioned import replay_partitions
from stream_cpps.cluster.worker import process_chunk
from stream_cpps.config.settings import Settings
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.frame_builder import EventCallback, FrameBuilder
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.result import Result
from stream_cpps.engine.selection import validate_universe
from stream_cpps.engine.sharding import ShardOutput, merge_shards, remove_portfolio_settings
from stream_cpps.errors import SettingsError
from stream_cpps.io.tick_cache import ReadRequest
from stream_cpps.reporting.summary import Summary

log = logging.getLogger("stream_cpps")


@contextmanager
def _start_job(
    files: Any, cluster: Any, settings: Settings, adjustments: Any, reading: Mapping[str, Any]
) -> Iterator[tuple[Workers, Pipeline]]:
    if settings.signals:
        raise SettingsError(
            "signals is set, but a cluster gives no signals unless its workers write the frames. "
            "Give output_directory (--frames, for partitioned Parquet), or omit signals."
        )
    pipeline = Pipeline(settings)
    with connect(cluster, ReadRequest.of(files, [settings], adjustments, reading)) as workers:
        log.info("%s", workers.overview.description)
        validate_universe(settings, set(workers.overview.symbols))
        yield workers, pipeline


def _fetch_outputs(workers: Workers, settings: Settings) -> Iterator[list[ShardOutput]]:
    """Yield all shards' outputs for each chunk. Workers run at most one chunk ahead."""
    addresses = list(workers.threads)[: len(workers.overview.symbols)]
    settings, count = remove_portfolio_settings(settings), len(addresses)

    def submit_chunk(number: int) -> list[Any]:
        return [
            workers.submit(
                process_chunk, settings, index, count, number, workers.threads.get(address, 1),
                preferred_worker=address,
            )
            for index, address in enumerate(addresses)
        ]  # fmt: skip

    futures = submit_chunk(number := 0)
    while all(outputs := workers.client.gather(futures)):
        # A shard stays with the worker that has its state, also after another has died.
        holders = workers.client.who_has(futures)
        addresses = [next(iter(holders.get(future.key, ())), "") for future in futures]
        futures = submit_chunk(number := number + 1)
        yield outputs


def replay_chunks(
    files: Any,
    cluster: Any,
    settings: Settings,
    adjustments: Any,
    reading: Mapping[str, Any],
    on_events: EventCallback,
    on_progress: Callable[[float], object],
) -> Iterator[Result]:
    """Yield the results that one engine would give for each chunk of the files."""
    with _start_job(files, cluster, settings, adjustments, reading) as (workers, pipeline):
        tick_count = 0
        for outputs in _fetch_outputs(workers, settings):
            pipeline.register_symbols(outputs[0].symbols)
            builder = FrameBuilder(pipeline, outputs[0].tick_count, on_events)
            merge_shards(pipeline, outputs, builder)
            yield builder.build_result()
            tick_count += outputs[0].tick_count
            on_progress(tick_count / max(workers.overview.ticks, 1))


@overload
def run_on_cluster(
    files: Any, cluster: Any, *, output_directory: None = None, **keywords: Any
) -> Result: ...
@overload
def run_on_cluster(
    files: Any, cluster: Any, *, output_directory: str | os.PathLike[str], **keywords: Any
) -> Summary: ...
def run_on_cluster(
    files: Any,
    cluster: Any,
    *,
    output_directory: str | os.PathLike[str] | None = None,
    adjustments: Any = None,
    reading: Mapping[str, Any] = {},
    on_events: EventCallback = None,
    **settings: Any,
) -> Result | Summary:
    """Compute what `Engine(**settings).run(files)` does, bit for bit, on a Dask cluster.

    Parameters
    ----------
    files : paths, patterns or directories
        The workers must see them at the same paths as this process.
    cluster : a scheduler's address, a Dask cluster, or a client
    output_directory : path, optional
        For files that are partitioned by symbol. Each worker reads only its own files, and writes
        its frames to this directory, which the workers must share with this process.
    adjustments, on_events
        As for `Engine.run`. `on_events` cannot be combined with `output_directory`.
    reading : mapping
        Keywords for `read_ticks`, such as {"zone": "America/New_York"}.

    Returns
    -------
    Result or Summary
        The `Result` or, with `output_directory`, its summary.
    """
    validated = Engine(**settings).settings
    if output_directory is not None:
        if on_events:
            raise SettingsError(
                "on_events cannot be combined with output_directory, with which no event reaches "
                "the client. Omit one of them."
            )
        directory = Path(output_directory).expanduser()
        return replay_partitions(files, cluster, validated, adjustments, reading, directory)
    with _start_job(files, cluster, validated, adjustments, reading) as (workers, pipeline):
        pipeline.register_symbols(workers.overview.symbols)
        builder = FrameBuilder(pipeline, workers.overview.ticks, on_events)
        for outputs in _fetch_outputs(workers, validated):
            merge_shards(pipeline, outputs, builder)
        return builder.build_result()
