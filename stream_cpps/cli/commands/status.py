from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import msgspec
import typer

from stream_cpps.cli.console import print_json, print_renderables
from stream_cpps.common.escaping import escape_control_characters

if TYPE_CHECKING:
    from stream_cpps.live.status import Status

MAX_ROWS = 50


def _format_value(value: Any) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:,.2f}" if abs(value) >= 1000 else f"{value:.5g}"
    return "none" if value is None else escape_control_characters(str(value))


def _format_fields(fields: dict[str, Any]) -> str:
    pairs = [f"{_format_value(name)} {_format_value(value)}" for name, value in fields.items()]
    omitted = [f"and {len(pairs) - MAX_ROWS:,} more"] if len(pairs) > MAX_ROWS else []
    return ", ".join(pairs[:MAX_ROWS] + omitted) or "none"


def _render_status(status: Status) -> Iterator[Any]:
    from rich.table import Table

    for name, fields in status.services.items():
        yield f"{f'Shard {_format_value(name)}' if name else 'Service'}: {_format_fields(fields)}"
    if status.settings:
        yield f"Settings: {escape_control_characters(status.settings)}"
    if selection := status.selection:
        time = _format_value(selection.get("time"))
        yield f"Weights at {time}: {_format_fields(selection.get('weights', {}))}"
    if status.positions:
        yield f"Positions: {_format_fields(status.positions)}"
    if status.risk:
        names = ("time", "confidence", "value_at_risk", "expected_shortfall")
        yield f"Risk: {_format_fields({name: status.risk.get(name) for name in names})}"
    if status.intervals:
        columns = ("symbol", "time", "price", "lower", "upper")
        table = Table(*map(str.capitalize, columns), box=None, pad_edge=False)
        for interval in list(status.intervals.values())[:MAX_ROWS]:
            table.add_row(*(_format_value(interval.get(name)) for name in columns))
        yield table
    if len(status.intervals) > MAX_ROWS:
        yield f"{len(status.intervals) - MAX_ROWS:,} more symbols are in --json."


def command(
    source: Annotated[
        str, typer.Argument(help="mqtt://HOST[:PORT][/PREFIX], or the directory of `live --state`.")
    ],
    as_json: Annotated[bool, typer.Option("--json", help="Print everything, as JSON.")] = False,
) -> None:
    """Print a live service's state."""
    from stream_cpps.live.shutdown import run_coroutine
    from stream_cpps.live.status import read_broker_status, read_directory_status

    if "://" in source:
        status = run_coroutine(read_broker_status(source))
    else:
        status = read_directory_status(Path(source))
    if as_json:
        print_json(msgspec.json.encode(status).decode())
    else:
        print_renderables(*_render_status(status))
