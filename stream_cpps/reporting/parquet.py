"""Write the frames of successive results as Parquet, without holding them in memory."""

from collections import defaultdict
from pathlib import Path
from typing import BinaryIO

import polars as pl

from stream_cpps.evaluation.accumulator import Observer
from stream_cpps.evaluation.frames import BASELINES
from stream_cpps.evaluation.outcome_join import JoinedResult

_OUTCOME_COLUMNS = (
    "row",
    "realised",
    "gross",
    "net",
    "late_net",
    "covered",
    "session_break",
    "pnl",
    "exception",
    "pnl_time",
)


class FrameWriter(Observer):
    """Spills each result's rows to disk, since their outcomes may arrive in a later result."""

    def __init__(self, temporary_directory: Path) -> None:
        self._directory = temporary_directory
        self.chunk_paths: dict[str, list[Path]] = defaultdict(list)
        self._matured: dict[str, list[pl.DataFrame]] = defaultdict(list)

    def on_result(self, joined: JoinedResult) -> None:
        for name, frame in joined.result.frames().items():
            paths = self.chunk_paths[name]
            paths.append(self._directory / f"{name}-{len(paths)}")
            with paths[-1].open("wb") as file:
                frame.write_parquet(file, compression="lz4")
        for name, rows in joined.matured.items():
            self._matured[name].append(rows.select(c for c in _OUTCOME_COLUMNS if c in rows))

    def write_frame(self, name: str, file: BinaryIO) -> None:
        rows = pl.scan_parquet(self.chunk_paths[name], glob=False, hive_partitioning=False)
        if matured := self._matured[name]:
            indexed = rows.with_row_index("row").cast({"row": pl.Int64})
            rows = indexed.update(pl.concat(matured).lazy(), on="row").drop("row")
        if name == "baselines":  # a Result groups these rows by rule
            rows = pl.concat(rows.filter(pl.col("rule") == rule) for rule in BASELINES)
        # Sharing the scan between those filters would hold its rows in memory.
        rows.sink_parquet(file, optimizations=pl.QueryOptFlags(comm_subplan_elim=False))
