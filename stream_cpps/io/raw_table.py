"""The untyped cells of a file, before column roles are resolved."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.schema.aliases import MISSING

TIME = pl.Datetime("ns", "UTC")
LINE = "#line"  # internal column names start with #, to avoid collisions with features
SAMPLE_ROWS = 1000
MAX_COLUMNS = 50_000
type Dtypes = dict[int, type[pl.DataType]]
type Predicate = Callable[[str], object]
type ErrorFactory = Callable[[int, str], InputError]  # from a row index and a cause


class NoRowsError(InputError):
    """The source has no data rows. It is ignored if another file or sheet has some."""


@dataclass
class RawTable:
    """Blocks of rows, with columns named "0", "1", ... and `LINE`."""

    name: str
    symbol: str  # the default symbol
    description: str
    names: list[str]  # empty strings if there is no header
    sample: pl.DataFrame
    read_blocks: Callable[[], Iterator[pl.DataFrame]]  # a new iterator over all rows
    groups: list[str] = field(default_factory=list)  # each column's symbol, from a second header
    separator: str = ""
    unit: str = "row"
    unterminated_line: int = 0  # the last line's number, once read, if it may be truncated
    dtypes: Dtypes = field(default_factory=dict)  # hints for `read_blocks`
    notes: list[str] = field(default_factory=list)  # what was ignored, for the user

    def __post_init__(self) -> None:
        check_width(self.name, len(self.names))

    def get_cells(self, column: int, limit: int = 50) -> list[str]:
        """Return the non-missing values among a column's first `limit`, as text."""
        values = self.sample.to_series(column).drop_nulls()
        if values.dtype.is_nested() or values.dtype in (pl.Object, pl.Binary, pl.Duration):
            return []
        texts = (text.strip() for text in values.head(limit).cast(pl.String))
        return [text for text in texts if text.lower() not in MISSING]

    def select_columns(self, columns: Iterable[int], predicate: Predicate) -> list[int]:
        """Return the `columns` in which most of the first cells satisfy `predicate`."""
        return [column for column in columns if is_majority(predicate, self.get_cells(column, 25))]

    def scan_blocks(self) -> Iterator[pl.DataFrame]:
        yield self.sample  # first, so that inference can stop early
        yield from self.read_blocks()

    def format_columns(self, *columns: int) -> str:
        titles = [repr(self.names[c][:60]) if self.names[c] else f"column {c + 1}" for c in columns]
        return ", ".join(titles[:20]) + (", ..." if titles[20:] else "")

    def make_error(self, line: int, message: str) -> InputError:
        return InputError(f"{self.name}, {self.unit} {line}: {message}")


def check_width(name: str, width: int) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{name} has {width:,} columns. The limit is {MAX_COLUMNS:,}.")


def frame_to_block(frame: pl.DataFrame, first_line: int) -> pl.DataFrame:
    block = frame.clone()
    block.columns = [str(column) for column in range(frame.width)]
    lines = pl.int_range(first_line, first_line + len(frame), dtype=pl.UInt32)
    return block.with_columns(lines.alias(LINE))


def rows_to_block(rows: list[tuple[int, list[str]]], width: int) -> pl.DataFrame:
    """Return (line, cells) pairs as a block. Each row is truncated or padded to `width`."""
    padded = [[*row[:width], *[None] * (width - len(row))] for _, row in rows]
    frame = pl.DataFrame(padded, {str(column): pl.String for column in range(width)}, orient="row")
    return frame.with_columns(pl.Series(LINE, [line for line, _ in rows], pl.UInt32))


def is_majority(predicate: Predicate, cells: Sequence[str]) -> bool:
    return 2 * sum(1 for cell in cells if predicate(cell)) > len(cells)


def format_as_text(cells: pl.Series) -> pl.Series:
    text = cells.cast(pl.String)
    return text.str.strip_suffix(".0") if cells.dtype.is_float() else text


def format_cell(cell: object) -> str:
    return repr(str(cell).strip()[:60])
