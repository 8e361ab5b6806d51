"""Replay files that are partitioned by symbol: each worker reads and writes only its own."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import batched, chain, islice
from math import ceil
from pathlib import Path
from typing import Any

import msgspec
import numpy as np

from stream_cpps.cluster import frame_parts
from stream_cpps.cluster.client import map_tasks, open_cluster, resolve_shared_files
from stream_cpps.cluster.layout import Layout, plan_shards, scan_files
from stream_cpps.cluster.shard_task import STEP_FILE, ShardResult, ShardTask, run_shard
from stream_cpps.cluster.step_files import merge_step_files
from stream_cpps.cluster.summary import MergingAccumulator
from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.common.escaping import escape_control_characters
from stream_cpps.config.settings import Settings
from stream_cpps.engine.frame_builder import FrameBuilder
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.result import Result
from stream_cpps.engine.selection import validate_universe
from stream_cpps.engine.sharding import remove_portfolio_settings, run_portfolio_steps
from stream_cpps.evaluation.outcome_join import join_outcomes
from stream_cpps.io.formats.dispatch import is_path
from stream_cpps.io.formats.sources import find_files
from stream_cpps.io.tick_cache import ReadRequest
from stream_cpps.reporting.parquet import FrameWriter
from stream_cpps.reporting.summary import Summary

SCAN_TASKS_PER_THREAD = 4
BATCHES_PER_RESULT = 8  # building and scoring a result has a fixed cost, on the serial path
log = logging.getLogger("stream_cpps")


class NotPartitionedError(Exception):
    """The files cannot be divided into shards that share no symbol."""


def _scan_layout(client: Any, request: ReadRequest) -> Layout:
    paths, thread_count = request.source, max(sum(client.nthreads().values()), 1)
    batches = batched(
        paths, ceil(len(paths) / (SCAN_TASKS_PER_THREAD * thread_count)), strict=False
    )
    requests = [request._replace(source=batch) for batch in batches]
    reports = [each for batch in map_tasks(client, scan_files, requests) for each in batch]
    return plan_shards(paths, reports, thread_count)


def _create_tasks(
    layout: Layout, request: ReadRequest, settings: Settings, staging: Path
) -> Iterator[ShardTask]:
    indexes = {symbol: index for index, symbol in enumerate(layout.symbols)}
    for shard_index, files in enumerate(layout.shards):
        yield ShardTask(
            shard_index=shard_index,
            files=files,
            symbol_indexes={symbol: indexes[symbol] for file in files for symbol in file.symbols},
            request=request._replace(source=None),
            settings=remove_portfolio_settings(settings),
            has_rule=settings.selector is not None,
            end_time=layout.end_time,
            staging_directory=staging,
            part_rows=frame_parts.PART_ROWS,
        )


def _run_shards(
    client: Any, tasks: Sequence[ShardTask], on_progress: Callable[[float], object]
) -> list[ShardResult]:
    results = map_tasks(client, run_shard, tasks, on_progress)
    watermark, bar_length = max(x.watermark for x in results), tasks[0].settings.bar_length
    if bar_length and watermark // bar_length < tasks[0].end_time // bar_length:
        # The input ends in rejected ticks, which close no bar: repeat the shards that closed it.
        repeated = [
            task._replace(end_time=watermark)
            for task, result in zip(tasks, results, strict=True)
            if result.watermark // bar_length == watermark // bar_length
        ]
        for task, result in zip(repeated, map_tasks(client, run_shard, repeated), strict=True):
            results[task.shard_index] = result
    return results


def _merge_results(
    pipeline: Pipeline, settings: Settings, symbols: list[str], results: Sequence[ShardResult],
    staging: Path,
) -> Summary:  # fmt: skip
    """Run the portfolio stage on the shards' steps, and write its frames to `staging`."""
    indexes = np.array(pipeline.register_symbols(symbols, settings.selector is not None), np.int32)

    def replay_steps() -> Iterator[Result]:
        batches = merge_step_files([result.directory / STEP_FILE for result in results])
        for first in batches:
            builder = FrameBuilder(pipeline, 0, None)
            for steps in chain([first], islice(batches, BATCHES_PER_RESULT - 1)):
                steps["symbol"] = indexes[steps["symbol"]]
                run_portfolio_steps(pipeline, steps, builder)
            yield builder.build_result()

    writer = FrameWriter(staging)
    accumulator = MergingAccumulator(settings, [x.statistics for x in results], writer)
    for joined in join_outcomes(replay_steps()):
        accumulator.add_result(joined)
    for name in writer.chunk_paths.keys() - frame_parts.SHARD_FRAMES:
        with write_atomically(staging / f"{name}.parquet") as file:
            writer.write_frame(name, file)
    return accumulator.build_summary()


def _describe_input(layout: Layout, results: Sequence[ShardResult]) -> str:
    files = [file for shard in layout.shards for file in shard]
    tables = [table for file in files for table in file.tables]
    tick_count = sum(result.statistics.tick_count for result in results)
    skipped = sum((result.skipped for result in results), Counter[str]())
    notes = [f"skipped {count:,} {reason}" for reason, count in skipped.items()]
    if empty_count := sum(not file.tables for file in files):
        notes.append(f"skipped {empty_count:,} of the files for having no rows")
    notes += list(dict.fromkeys(note for table in tables for note in table.report.notes))[-5:]
    if any(table.shift for table in tables):
        notes.append("moved the timestamps of bars of several lengths to their close")
    counts = f"{tick_count:,} ticks of {len(layout.symbols):,} symbols"
    line = f"{len(files):,} files in {len(results):,} shards: {counts}"
    return escape_control_characters("; ".join([line, *notes]) + ".")


def replay_partitions(
    files: Any,
    cluster: Any,
    settings: Settings,
    adjustments: Any,
    reading: Mapping[str, Any],
    output_directory: Path,
    on_progress: Callable[[float], object] = lambda _: None,
    *,
    allows_one_shard: bool = True,
) -> Summary:
    """Write one engine's frames to `output_directory`, and return its summary.

    Files that cannot be divided form one shard, or else raise `NotPartitionedError`.
    """
    pipeline = Pipeline(msgspec.structs.replace(settings, signals=None))
    paths, directory = resolve_shared_files(files), output_directory.absolute()
    request = ReadRequest.of(paths, [settings], adjustments, reading)
    split_paths = find_files(adjustments) if is_path(adjustments) else []
    frame_parts.validate_output_directory(directory, [*paths, *split_paths])
    with frame_parts.create_staging_directory(directory) as staging:
        with open_cluster(cluster) as client:
            layout = _scan_layout(client, request)
            if len(layout.shards) == 1 and not allows_one_shard:
                raise NotPartitionedError
            if layout.symbols:  # else the shard's reader raises the error
                validate_universe(settings, set(layout.symbols))
            if len(layout.shards) == 1 < len(layout.symbols):
                log.warning(
                    "The files cannot be divided by symbol, so one worker replays them all. "
                    "Partition them by symbol, as in symbol=AAPL/0.parquet."
                )
            tasks = list(_create_tasks(layout, request, settings, staging))
            results = _run_shards(client, tasks, on_progress)
        log.info("%s", _describe_input(layout, results))
        summary = _merge_results(pipeline, settings, layout.symbols, results, staging)
        frame_parts.publish_frames(staging, (result.directory for result in results))
    return summary
