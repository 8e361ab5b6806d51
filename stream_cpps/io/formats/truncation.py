"""Detect whether a last line with no newline is truncated."""

import re

import polars as pl

from stream_cpps.io.raw_table import LINE, RawTable, format_cell
from stream_cpps.io.schema.column_roles import ColumnRoles


def _is_number_truncated(cell: str, previous_cells: list[str]) -> bool:
    # A writer that drops trailing zeros may keep one length for some rows, but not for 100.
    *decimals, last = (len(re.sub(r".*[.,]|^[^.,]*$", "", c)) for c in [*previous_cells, cell])
    min_rows = 30 if any(previous.endswith("0") for previous in previous_cells) else 100
    if len(decimals) >= min_rows and len(set(decimals)) == 1 and last < decimals[0]:
        return True
    lost_digits = min(len(re.sub(r"[.,]\d*$", "", c)) for c in previous_cells) - len(cell)
    # 99 may follow 100.5, but 10 may not.
    return cell[-1] in ".," or (cell.isdigit() and lost_digits > (cell[0] in "56789"))


def check_truncation(table: RawTable, roles: ColumnRoles, block: pl.DataFrame) -> None:
    """Raise if `block` ends the file in the middle of a used cell."""
    column = len(table.names) - 1
    if len(block) < 2 or block[LINE][-1] != table.unterminated_line:
        return
    if roles.symbol and column not in roles.symbol:
        block = block.filter(block[:, roles.symbol[0]] == block[-1, roles.symbol[0]])
    *cells, cell = [(cell or "").strip() for cell in block.to_series(column).tail(1000)]
    if not (previous := list(filter(None, cells))):
        return
    if not cell:
        is_truncated = column in roles.prices and len(previous) == len(cells) >= 30
    elif column in roles.time:
        is_complete = re.search(r"[A-Z]$|:\d\d:\d\d$|[-+]\d\d:\d\d$", cell)
        lengths = set(map(len, previous))
        is_truncated = not is_complete and len(lengths) == 1 and len(cell) < min(lengths)
    elif column in roles.symbol:
        is_new = cell not in previous and len(set(previous)) < len(previous)
        is_truncated = is_new and any(symbol.startswith(cell) for symbol in previous)
    else:
        is_truncated = column in roles.prices and _is_number_truncated(cell, previous)
    if is_truncated:
        cause = f"the file stops at {format_cell(cell)} with no newline, so it looks truncated"
        advice = "Remove the line or, if it is complete, add a newline."
        raise table.make_error(table.unterminated_line, f"{cause}. {advice}")
