"""The command-line flags of the file reader."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

_FLAGS = {
    "columns": "Columns by name or number, such as 'time=Date+Hour,symbol=2,price=Last'.",
    "date_order": "dmy, mdy or ymd, for dates such as 01/02/2024.",
    "time_format": "s, ms, us, ns, serial (spreadsheet days), or a pattern such as '%d%m%Y %H%M'.",
    "zone": "The time zone of naive timestamps, such as America/New_York. [UTC]",
    "decimal": "The decimal mark, point or comma, for numbers such as 1,234.",
    "symbol": "The symbol of files that name none. [the file's name]",
    "sheet": "The sheet of a workbook. [every sheet with prices]",
    "encoding": "The encoding of text with no byte-order mark, such as cp1252. [utf-8]",
    "percent": "With --returns: the returns are in percent.",
}

Adjustments = Annotated[
    Path | None, typer.Option(help="A file of splits, with columns time, symbol, ratio.")
]


def read_splits(path: Path | None, reading: dict[str, Any]) -> Any:
    """Return the table of `--adjustments`, or None. Its dates are read as the prices' are."""
    from stream_cpps.io.splits import read_adjustments_like

    return read_adjustments_like(path, reading)


def with_reader_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace a command's `reading` parameter with flags, passed as `read_ticks` keywords."""
    signature = inspect.signature(command)

    @functools.wraps(command)
    def run_command(**arguments: Any) -> None:
        reading = {name: value for name in _FLAGS if (value := arguments.pop(name)) is not None}
        command(**arguments, reading=reading)

    keyword = inspect.Parameter.KEYWORD_ONLY
    parameters = [p.replace(kind=keyword) for p in signature.parameters.values()]
    parameters = [parameter for parameter in parameters if parameter.name != "reading"]
    for name, description in _FLAGS.items():
        flag = "--" + name.replace("_", "-")
        value_type = bool if name == "percent" else str
        annotation: Any = Annotated[
            value_type | None, typer.Option(flag, help=description, show_default=False)
        ]
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=annotation))
    run_command.__signature__ = signature.replace(parameters=parameters)  # type: ignore[attr-defined]
    run_command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return run_command
