"""Group files into shards that share no symbol, and read one shard's ticks."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from heapq import heapreplace
from itertools import islice
from math import ceil
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from stream_cpps.common.limits import MIN_TIMESTAMP
from stream_cpps.errors import InputError
from stream_cpps.io.deduplication import FILE, join_dated_files
from stream_cpps.io.formats.dispatch import open_tables, resolve_sources
from stream_cpps.io.options import ReaderOptions
from stream_cpps.io.parser import ParseReport, TickParser
from stream_cpps.io.raw_table import NoRowsError
from stream_cpps.io.reader import TickChunks
from stream_cpps.io.tick_cache import ReadRequest
from stream_cpps.io.unit_checks import MIN_TICKS

SHARD_TICKS = 4_000_000  # bounds the work that a killed worker loses, unless one symbol has more


class Table(NamedTuple):
    """A file, or one member of an archive."""

    input_index: int  # among all tables; it orders ticks that share a timestamp
    shift: int  # ns added to its timestamps, if the input has bars of several lengths
    report: ParseReport


class InputFile(NamedTuple):
    path: Path
    tables: list[Table]
    symbols: set[str]
    tick_count: int


class Layout(NamedTuple):
    shards: list[list[InputFile]]  # each in input order
    symbols: list[str]
    tick_count: int
    end_time: int  # of the last tick, which the engine may yet reject


def scan_files(request: ReadRequest) -> list[list[ParseReport]]:
    """Parse each path of `request.source`, and return the reports of its tables."""
    keywords = {name: value for name, value in request.options.items() if name != "rows"}
    options = ReaderOptions.from_keywords(features=request.features, **keywords)

    def scan_file(path: Path) -> Iterator[ParseReport]:
        for source in resolve_sources(path):
            with suppress(NoRowsError), open_tables(source, options) as tables:
                for table in tables:
                    for _ in (parser := TickParser(table, options)):
                        pass
                    yield parser.report

    return [list(scan_file(path)) for path in request.source]


def _find_renamed_tables(tables: Sequence[Table]) -> dict[int, str]:
    """Return the symbol, by `input_index`, of each dated file that the reader would rename."""
    renamed = join_dated_files([replace(table.report, details={}) for table in tables])
    return {tables[index].input_index: symbol for index, symbol in renamed.items()}


def _list_tables(files: Sequence[InputFile]) -> list[Table]:
    return [table for file in files for table in file.tables]


def _create_tables(reports: Sequence[ParseReport]) -> Iterator[Table]:
    has_mixed_bars = len({report.bar for report in reports} - {None}) > 1
    for index, report in enumerate(reports):
        shift = report.bar or 0 if has_mixed_bars else 0
        yield Table(
            index, shift, replace(report, first=report.first + shift, last=report.last + shift)
        )


def _group_files(files: Sequence[InputFile]) -> list[list[int]]:
    """Return the indexes of the files in each component that shared symbols connect."""
    parents, first_files = list(range(len(files))), dict[str, int]()

    def find_root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    for index, file in enumerate(files):
        for other in {first_files.setdefault(symbol, index) for symbol in file.symbols}:
            parents[find_root(index)] = find_root(other)
    groups: dict[int, list[int]] = {}
    for index, file in enumerate(files):
        # The reader rejects an input with no tick, so files without one join another group.
        member = index if file.symbols else next(iter(first_files.values()), 0)
        groups.setdefault(find_root(member), []).append(index)
    return list(groups.values())


def _pack_groups(
    files: Sequence[InputFile], groups: list[list[int]], shard_count: int
) -> list[list[InputFile]]:
    """Give each group, from the largest down, to the shard that has the fewest ticks."""
    loads, shards = [(0, i) for i in range(shard_count)], [list[int]() for _ in range(shard_count)]
    sizes = [sum(files[index].tick_count for index in group) for group in groups]
    for size, group in sorted(zip(sizes, groups, strict=True), key=lambda pair: -pair[0]):
        load, shard = loads[0]
        heapreplace(loads, (load + size, shard))
        shards[shard] += group
    return [[files[index] for index in sorted(shard)] for shard in shards]


def _is_separable(files: Sequence[InputFile], renamed: dict[int, str]) -> bool:
    """Return whether the reader treats `files` alone as it does within the whole input."""
    tables, symbols = _list_tables(files), set[str]().union(*(file.symbols for file in files))
    expected = {x.input_index: renamed[x.input_index] for x in tables if x.input_index in renamed}
    # The unit checks pool the symbols of a short input.
    is_short = sum(file.tick_count for file in files) < MIN_TICKS * len(symbols)
    return not is_short and _find_renamed_tables(tables) == expected


def plan_shards(
    paths: Sequence[Path], reports: Sequence[list[ParseReport]], thread_count: int
) -> Layout:
    """Divide `paths`, whose `reports` are from `scan_files`, evenly among `thread_count`.

    There is one shard only if the files cannot be divided, whatever `thread_count` is.
    """
    tables = list(_create_tables([report for each in reports for report in each]))
    renamed, remaining, files = _find_renamed_tables(tables), iter(tables), []
    for path, each in zip(paths, reports, strict=True):
        own = list(islice(remaining, len(each)))
        names = ({renamed[i]} if i in renamed else report.symbols for i, _, report in own)
        files.append(InputFile(path, own, set[str]().union(*names), sum(x.ticks for x in each)))
    groups, tick_count = _group_files(files), sum(file.tick_count for file in files)
    shard_count = max(ceil(tick_count / SHARD_TICKS / thread_count) * thread_count, 2)
    shards = _pack_groups(files, groups, min(shard_count, len(groups)))
    while shards[1:] and not all(_is_separable(shard, renamed) for shard in shards):
        shards = _pack_groups(files, groups, len(shards) // 2)
    symbols = sorted({symbol for file in files for symbol in file.symbols})
    end_time = max((table.report.last for table in tables), default=MIN_TIMESTAMP)
    return Layout(shards, symbols, tick_count, end_time)


class ShardChunks(TickChunks):
    """The ticks of `files`, as they are within the whole input."""

    def __init__(self, files: Sequence[InputFile], request: ReadRequest) -> None:
        self._tables = _list_tables(files)
        super().__init__([file.path for file in files], request.features, **request.options)
        self.options = replace(self.options, features=(*request.features, FILE))

    def _parse_sources(self, sources: Any, shifts: list[int]) -> None:
        # Spare entries let a table that has appeared since the scan reach the check below.
        super()._parse_sources(sources, [x.shift for x in self._tables] + [0] * len(sources))
        actual, expected = (
            {(x.name, x.ticks, x.last, frozenset(x.symbols)) for x in reports if x.ticks}
            for reports in (self.reports, [table.report for table in self._tables])
        )
        if changed := actual ^ expected:
            raise InputError(
                f"{min(name for name, *_ in changed)} changed during the replay, or differs "
                "between workers. Give all the same files, and let nothing write to them."
            )

    def get_input_indexes(self, ticks: pl.DataFrame) -> Any:
        """Return the `input_index` of the table that each row of a chunk came from."""
        indexes = np.array([table.input_index for table in self._tables], np.uint32)
        return indexes[ticks[FILE].to_numpy()]
