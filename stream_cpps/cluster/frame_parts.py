"""Frames as directories of Parquet parts: written by the shards, published by the client."""

import os
import re
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Self
from uuid import uuid4

import polars as pl

from stream_cpps.common.atomic_write import sync_directory
from stream_cpps.errors import InputError
from stream_cpps.evaluation.accumulator import Observer
from stream_cpps.evaluation.frames import FRAMES
from stream_cpps.evaluation.outcome_join import JoinedResult
from stream_cpps.evaluation.pairs import PAIR_COLUMNS

SHARD_FRAMES = ("intervals", "signals", "rejected")  # the others come from the portfolio stage
PART_ROWS = 400_000
_PART_NAME = re.compile(r"part-\d+-\d+\.parquet")


def _sync_file(path: Path) -> None:
    with path.open("r+b") as file:
        os.fsync(file.fileno())


def _fill_outcomes(part: pl.DataFrame, start: int, outcomes: pl.DataFrame) -> pl.DataFrame:
    """Copy `outcomes` into `part`, whose first row has the index `start` in its frame."""
    rows, values = outcomes["row"] - start, outcomes.drop("row")
    return part.with_columns(part[column.name].scatter(rows, column) for column in values)


class _FrameParts:
    """One frame of one shard. A part is buffered until the next chunk brings its last outcomes."""

    def __init__(self) -> None:
        self.frames: list[pl.DataFrame] = []
        self.outcomes = pl.DataFrame(schema={"row": pl.Int64})
        self.starts = [0]  # the first row of each written part, then that of the buffer

    def take_outcomes(self, start: int) -> pl.DataFrame:
        """Remove and return the outcomes of the rows from `start` on."""
        taken = self.outcomes.filter(pl.col("row") >= start).sort("row")
        self.outcomes = self.outcomes.filter(pl.col("row") < start)
        return taken


class PartWriter(Observer):
    """Writes `directory`/FRAME/part-SHARD-N.parquet. All are durable when its block ends."""

    def __init__(self, directory: Path, shard_index: int, part_rows: int) -> None:
        self._directory, self._shard_index, self._part_rows = directory, shard_index, part_rows
        self._parts: dict[str, _FrameParts] = {}
        self._pool = ThreadPoolExecutor(1)  # so that the engine does not wait for the disk
        self._syncs: list[Future[None]] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: type[BaseException] | None, *_: object) -> None:
        with self._pool:
            if error_type is None:
                for name in self._parts:
                    self._flush_buffer(name)
                    self._rewrite_parts(name)
                for future in self._syncs:
                    future.result()

    def on_result(self, joined: JoinedResult) -> None:
        for name, frame in joined.result.frames().items():
            if name not in SHARD_FRAMES:
                continue
            parts = self._parts.setdefault(name, _FrameParts())
            if name in joined.matured:
                columns = joined.result.earlier_outcomes.drop(
                    "symbol", "age", *PAIR_COLUMNS
                ).columns
                outcomes = joined.matured[name].select("row", "covered", *columns)
                parts.outcomes = pl.concat([parts.outcomes, outcomes], how="diagonal_relaxed")
            if sum(map(len, parts.frames)) >= self._part_rows:
                self._flush_buffer(name)
            if len(frame) or not parts.frames:
                parts.frames.append(frame)

    def _get_path(self, name: str, index: int) -> Path:
        return self._directory / name / f"part-{self._shard_index:05}-{index:06}.parquet"

    def _write_part(self, name: str, index: int, part: pl.DataFrame) -> None:
        (path := self._get_path(name, index)).parent.mkdir(exist_ok=True)
        # Floats hardly compress: zstd saves a tenth of the size, for twice the time.
        part.write_parquet(path, compression="lz4")
        self._syncs.append(self._pool.submit(_sync_file, path))

    def _flush_buffer(self, name: str) -> None:
        parts = self._parts[name]
        part, start, parts.frames = pl.concat(parts.frames), parts.starts[-1], []
        part = _fill_outcomes(part, start, parts.take_outcomes(start))
        self._write_part(name, len(parts.starts) - 1, part)
        parts.starts.append(start + len(part))

    def _rewrite_parts(self, name: str) -> None:
        """Add the outcomes that came after their part was written, as those of a halted symbol."""
        parts = self._parts[name]
        for index, start in reversed(list(enumerate(parts.starts))):
            if len(outcomes := parts.take_outcomes(start)):
                part = pl.read_parquet(self._get_path(name, index).read_bytes())
                self._write_part(name, index, _fill_outcomes(part, start, outcomes))


def validate_output_directory(directory: Path, inputs: Iterable[Path]) -> None:
    """Raise `InputError` unless replacing the frames in `directory` would delete only frames."""
    if directory.exists() and not directory.is_dir():
        raise InputError(f"{directory} is a file. Give a directory path.")
    replaced: list[Path] = []
    for path in (directory / f"{name}.parquet" for name in FRAMES):
        parts = list(path.iterdir()) if path.is_dir() else []
        if other := next(
            (x for x in parts if x.is_dir() or not _PART_NAME.fullmatch(x.name)), None
        ):
            raise InputError(
                f"{other} is not a part of a frame. Move it, or give another directory."
            )
        replaced += [path, *parts]
    existing = {path.resolve() for path in replaced if path.exists()}
    if existing and (source := next((x for x in inputs if x.resolve() in existing), None)):
        raise InputError(f"{source} is an input. Give an output directory outside the input.")


@contextmanager
def create_staging_directory(directory: Path) -> Iterator[Path]:
    """Yield a hidden directory in `directory`, and remove it with all that is left in it."""
    is_new, staging = not directory.exists(), directory / f".{uuid4().hex}.part"
    directory.mkdir(exist_ok=True)
    staging.mkdir()  # unlike a temporary directory it obeys the umask, for other users' workers
    try:
        yield staging
    finally:
        # Once it is renamed, a task that is still running can add no file to it, and fails.
        shutil.rmtree(staging.rename(staging.with_suffix(".old")), ignore_errors=True)
        if is_new:
            sync_directory(directory.parent)
            with suppress(OSError):
                directory.rmdir()


def publish_frames(staging: Path, attempts: Iterable[Path]) -> None:
    """Collect the parts of `attempts`, then move the frames of `staging` to its parent."""
    for attempt in attempts:
        for part in list(attempt.glob("*/*.parquet")):
            (frame := staging / f"{part.parent.name}.parquet").mkdir(exist_ok=True)
            part.rename(frame / part.name)
    for frame in list(staging.glob("*.parquet")):
        target = staging.parent / frame.name
        if frame.is_dir():
            sync_directory(frame)
        with suppress(FileNotFoundError):  # a rename cannot replace a directory
            target.rename(frame.with_suffix(".old"))
        frame.rename(target)
    sync_directory(staging.parent)
