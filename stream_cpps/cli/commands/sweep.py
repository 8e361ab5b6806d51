from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from stream_cpps.cli.console import print_json, print_renderables, show_progress
from stream_cpps.cli.reader_options import Adjustments, with_reader_options
from stream_cpps.cli.result_writer import AsJson
from stream_cpps.cli.settings_options import (
    SIMULATION_SETTINGS,
    make_settings,
    read_config,
    with_settings,
)
from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError

_EXAMPLE = "--vary 'scale=VolatilityMix,Ewma(10),Ewma(40)'"


def _parse_value(text: str) -> Any:
    """Parse a number or `none`. A component or a duration stays text."""
    for kind in (int, float):
        with suppress(ValueError):
            return kind(text)
    return None if text.lower() == "none" else text


def _parse_axis(flag: str) -> tuple[str, list[Any]]:
    """Parse NAME=A,B, splitting only at the commas outside brackets."""
    name, equals, text = flag.partition("=")
    if not equals:
        raise SettingsError(f"--vary is {flag!r}. Give a setting and its values: {_EXAMPLE}.")
    values, depth = list[str](), 0
    for token in text.split(","):
        values.append(f"{values.pop()},{token}" if depth > 0 else token)
        depth += sum(map(token.count, "([{")) - sum(map(token.count, ")]}"))
    return name.strip().lower(), [_parse_value(value.strip()) for value in values if value.strip()]


@partial(with_settings, only=SIMULATION_SETTINGS)
@with_reader_options
def command(
    files: Annotated[list[Path], typer.Argument(help="Price files, directories or patterns.")],
    settings: Settings,
    given: dict[str, Any],
    reading: dict[str, Any],
    vary: Annotated[
        list[str] | None,
        typer.Option(help=f"A setting and its values, as in {_EXAMPLE}. Repeat it for a grid."),
    ] = None,
    grid: Annotated[
        Path | None, typer.Option(help="A TOML file with a list of values for each such setting.")
    ] = None,
    by: Annotated[
        str | None,
        typer.Option(
            help="Rank by winkler, coverage_gap, sharpe, total_return or drawdown. "
            "[winkler; sharpe if selector, book, cost or costs varies]"
        ),
    ] = None,
    start: Annotated[
        str | None, typer.Option(help="Start ranking at this UTC time. [after 20% of the ticks]")
    ] = None,
    split: Annotated[
        str | None,
        typer.Option(help="Rank up to this UTC time, and report from it. [after 70% of the ticks]"),
    ] = None,
    as_json: AsJson = False,
    adjustments: Adjustments = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="Settings to run at once. [one for each core]")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(help="Run on the Dask scheduler at this address.")
    ] = None,
) -> None:
    """Rank a grid of settings in-sample, and report it out-of-sample."""
    from stream_cpps.tuning.grid import expand_grid

    axes: dict[str, list[Any]] = {}
    for name, values in map(_parse_axis, vary or ()):
        axes.setdefault(name, []).extend(values)
    if not (axes or grid):
        raise SettingsError(f"The grid is empty. Give --grid FILE.toml, or for example {_EXAMPLE}.")
    points = expand_grid((read_config(grid) if grid else {}) | axes, given, make_settings)

    from stream_cpps.tuning.sweep import run_grid

    with show_progress("Sweeping") as set_progress:
        ranking = run_grid(
            files, points, by=by, start=start, split=split, workers=workers, cluster=cluster,
            adjustments=adjustments, reading=reading, on_progress=set_progress,
        )  # fmt: skip
    if as_json:
        print_json(ranking.to_json())
    else:
        print_renderables(ranking)
