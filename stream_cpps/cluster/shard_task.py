"""The task that replays one shard's files on a worker.

Its output depends on its arguments alone. Each attempt writes to a directory of its own, which the
client reads only if that attempt returns, so Dask may repeat the task anywhere.
"""

from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple
from uuid import uuid4

import polars as pl

from stream_cpps.cluster.frame_parts import PartWriter
from stream_cpps.cluster.layout import InputFile, ShardChunks
from stream_cpps.cluster.step_files import StepWriter
from stream_cpps.cluster.summary import ShardAccumulator, ShardStatistics
from stream_cpps.config.settings import Settings
from stream_cpps.engine.batch_runner import BatchRunner, create_split_actions, locate_splits
from stream_cpps.engine.frame_builder import FrameBuilder
from stream_cpps.engine.pipeline import Pipeline
from stream_cpps.engine.result import Result
from stream_cpps.errors import ClusterError
from stream_cpps.evaluation.outcome_join import join_outcomes
from stream_cpps.io.tick_cache import ReadRequest
from stream_cpps.io.unit_checks import validate_input_units

STEP_FILE = "steps"


class ShardTask(NamedTuple):
    shard_index: int
    files: list[InputFile]
    symbol_indexes: dict[str, int]  # among the symbols of all shards
    request: ReadRequest
    settings: Settings  # without a rule
    has_rule: bool
    end_time: int  # of the last accepted tick of any shard, which closes this shard's last bar
    staging_directory: Path
    part_rows: int


class ShardResult(NamedTuple):
    directory: Path
    watermark: int
    statistics: ShardStatistics
    skipped: Counter[str]


class _StepWritingBuilder(FrameBuilder):
    def __init__(self, pipeline: Pipeline, ticks: pl.DataFrame, writer: StepWriter) -> None:
        super().__init__(pipeline, ticks, None)
        self._writer = writer

    def finish_batch(self) -> None:
        self._writer.write_steps(self._pipeline.get_steps(), self._pipeline.symbols)
        super().finish_batch()


def _replay_chunks(
    task: ShardTask, pipeline: Pipeline, chunks: ShardChunks, writer: StepWriter
) -> Iterator[Result]:
    def replay_chunk(ticks: pl.DataFrame) -> Result:
        if not task.staging_directory.is_dir():
            raise ClusterError("The client has ended the job.")
        runner = BatchRunner(pipeline, ticks, threads=1)
        runner.register_symbols()
        builder = _StepWritingBuilder(pipeline, ticks, writer)
        splits = locate_splits(pipeline, ticks, task.request.adjustments)
        runner.run_batches(builder, create_split_actions(pipeline, splits))
        return builder.build_result()

    for ticks in chunks:
        writer.add_ticks(ticks, chunks.get_input_indexes(ticks))
        yield replay_chunk(ticks)
    if task.settings.every and task.end_time > pipeline.state["clock"]["watermark"]:
        pipeline.advance_clock(task.end_time)
        yield replay_chunk(ticks.clear())


def run_shard(task: ShardTask) -> ShardResult:
    directory = task.staging_directory / uuid4().hex
    try:
        directory.mkdir()
    except OSError as error:
        raise ClusterError(
            f"A worker cannot write to {task.staging_directory.parent}: {error.strerror}. Give an "
            "output directory that the client and all workers share at the same path."
        ) from None
    chunks, pipeline = ShardChunks(task.files, task.request), Pipeline(task.settings)
    validate_input_units(chunks)
    with (
        (directory / STEP_FILE).open("wb") as step_file,
        PartWriter(directory, task.shard_index, task.part_rows) as part_writer,
    ):
        step_writer = StepWriter(step_file, task.settings, task.symbol_indexes, task.has_rule)
        accumulator = ShardAccumulator(task.settings, [part_writer])
        for joined in join_outcomes(_replay_chunks(task, pipeline, chunks, step_writer)):
            accumulator.add_result(joined)
    watermark = int(pipeline.state["clock"]["watermark"])
    return ShardResult(directory, watermark, accumulator.export_statistics(), chunks.skipped)
