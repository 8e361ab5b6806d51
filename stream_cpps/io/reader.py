"""Merge files and frames into one time-ordered tick stream, in memory or in chunks."""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import polars as pl

from stream_cpps.common.escaping import escape_control_characters
from stream_cpps.errors import InputError
from stream_cpps.io import deduplication
from stream_cpps.io.bar_frequency import format_duration, format_time
from stream_cpps.io.deduplication import FILE
from stream_cpps.io.external_sort import ExternalSorter
from stream_cpps.io.formats.dispatch import open_tables, resolve_sources
from stream_cpps.io.formats.sources import Source
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.parser import ASK, BID, ParseReport, TickParser
from stream_cpps.io.raw_table import LINE, TIME, NoRowsError, RawTable

CHUNK_ROWS = 200_000
COLUMNS = ("time", "symbol", "price", "high", "low", "forecast", "seq")
log = logging.getLogger("stream_cpps")


class TickChunks:
    """Iterate over the ticks of files or frames in time order, in bounded memory.

    The constructor parses the whole input, so every input error is raised before the first chunk.
    Ticks beyond one chunk are spilled to a temporary file.

    Parameters
    ----------
    source, **options
        See `read_ticks`.
    features, on_read, rows
        Further columns to keep; a callback for the count of ticks parsed; the size of a chunk.
    """

    def __init__(
        self,
        source: Any,
        features: Sequence[str] = (),
        on_read: Callable[[int], object] | None = None,
        *,
        rows: float = CHUNK_ROWS,
        **options: Any,
    ) -> None:
        self.options = ReaderOptions.from_keywords(features=features, **options)
        self._rows, self._on_read, sources = rows, on_read, resolve_sources(source)
        self._parse_sources(sources, [])
        lengths = {report.bar for report in self.reports} - {None}
        self.warnings = [note for report in self.reports for note in report.notes]
        if len(lengths) > 1:
            self._parse_sources(sources, [report.bar or 0 for report in self.reports])
            listed = " and ".join(map(format_duration, sorted(filter(None, lengths))))
            self.warnings.append(f"moved the timestamps of {listed} bars to their close")
        self._renamed = deduplication.join_dated_files(self.reports)
        self._overlaps = deduplication.find_overlapping_files(self.reports)
        self.symbols = sorted({symbol for report in self.reports for symbol in report.symbols})
        self._dropped: Counter[str] = Counter()
        self._is_counted &= not self._overlaps  # else ticks may be dropped during iteration

    def _parse_sources(self, sources: list[Source | RawTable], shifts: list[int]) -> None:
        self._sorter, self._is_counted, self._parsed_count = ExternalSorter(self._rows), True, 0
        self.reports, self.empty_files = list[ParseReport](), list[NoRowsError]()
        for source in sources:
            try:
                with open_tables(source, self.options) as tables:
                    for table in tables:
                        self._add_table(table, shifts[len(self.reports)] if shifts else 0)
            except NoRowsError as error:
                self.empty_files.append(error)
        if not self.reports:
            raise self.empty_files[0]
        if not self._parsed_count and isinstance(sources[0], Source):
            raise InputError(f"{self.reports[0].name} has no price in {self.reports[0].prices}.")

    def _add_table(self, table: RawTable, shift: int) -> None:
        time = pl.col("time") + shift if shift else pl.col("time")
        file = pl.lit(len(self.reports), pl.UInt32).alias(FILE)
        for ticks in (parser := TickParser(table, self.options)):
            self._sorter.add_ticks(ticks.drop(LINE).with_columns(time, file))
            self._is_counted &= BID not in ticks or not any(ticks[BID, ASK].null_count().row(0))
            self._parsed_count += len(ticks)
            if self._on_read:
                self._on_read(self._parsed_count)
        self.reports.append(report := parser.report)
        if report.symbols:
            report.first, report.last = report.first + shift, report.last + shift

    def __iter__(self) -> Iterator[pl.DataFrame]:
        mid_builder = deduplication.MidPriceBuilder(self.options.differences)
        columns, dropped = dict.fromkeys([*COLUMNS, *self.options.features]), Counter[str]()
        for ticks in self._sorter:
            row_count = len(ticks)
            if self._renamed:
                symbols = pl.col(FILE).replace_strict(self._renamed, default=pl.col("symbol"))
                ticks = ticks.with_columns(symbol=symbols)
            if self._overlaps:
                ticks = deduplication.drop_duplicates(ticks, self.reports, self._overlaps)
                dropped["also in another file"] += row_count - (row_count := len(ticks))
            if BID in ticks:
                ticks = mid_builder.add_prices(ticks)
                dropped["before both bid and ask were known"] += row_count - len(ticks)
            ticks = ticks.select(name for name in columns if name in ticks)
            yield ticks.with_columns(pl.col("time").cast(TIME))
        self._dropped, self._is_counted = +dropped, True

    @property
    def skipped(self) -> Counter[str]:
        """The number of rows, or cells of a wide table, that produced no tick, by reason."""
        len(self)  # counts the ticks dropped during iteration
        return sum((report.skipped for report in self.reports), self._dropped)

    def __len__(self) -> int:
        if not self._is_counted:
            return sum(map(len, self))
        return self._parsed_count - self._dropped.total()

    def describe(self) -> str:
        """Return a one-line summary of the input."""
        reports, symbols = self.reports, self.symbols
        name = reports[0].name if len(reports) == 1 else f"{len(reports):,} files"
        line = f"{name}: {len(self):,} ticks"
        if symbols:
            first, last = min(r.first for r in reports), max(r.last for r in reports)
            line += f" of {symbols[0] if len(symbols) == 1 else f'{len(symbols):,} symbols'}"
            line += f", {format_time(first)} to {format_time(last)}"
        line += f", from {' or '.join(list(dict.fromkeys(r.prices for r in reports))[:3])}"
        notes = [f"skipped {count:,} {reason}" for reason, count in self.skipped.items()]
        if self.empty_files:
            notes.append(f"skipped {len(self.empty_files):,} of the files for having no rows")
        notes += list(dict.fromkeys(self.warnings))[-5:]
        return escape_control_characters("; ".join([line, *notes]) + ".")


def read_all_ticks(source: Any, features: Sequence[str] = (), **options: Any) -> pl.DataFrame:
    chunks = TickChunks(source, features, rows=math.inf, in_memory=True, **options)
    [ticks] = iter(chunks)
    if chunks.warnings or chunks.empty_files or chunks.skipped:
        log.log(logging.WARNING if chunks.warnings else logging.INFO, "%s", chunks.describe())
    return ticks


def read_ticks(source: Any, *more: Any, **options: Any) -> pl.DataFrame:
    """Read price files or frames into a tick table.

    Parameters
    ----------
    source, *more
        A path, glob or directory, "-" for standard input, a polars or pandas frame, or a list.
    **options
        `columns`, `date_order`, `time_format`, `zone`, `decimal`, `symbol`, `sheet`, `encoding`,
        `returns`, `percent` and `differences`; see docs/files.md. An ambiguous file raises an
        `InputError` that names the option to give.

    Returns
    -------
    polars.DataFrame
        `time`, `symbol`, `price`, and `high` and `low` if present, sorted by time.
    """
    sources = [*(source if isinstance(source, list | tuple | Iterator) else [source]), *more]
    return read_all_ticks(sources, **options).drop("forecast", "seq", strict=False)
