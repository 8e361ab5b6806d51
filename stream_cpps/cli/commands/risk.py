import logging
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from stream_cpps.cli.console import print_json, print_renderables, show_progress
from stream_cpps.cli.output_paths import check_outputs, unwind_on_signals
from stream_cpps.cli.reader_options import Adjustments, read_splits, with_reader_options
from stream_cpps.cli.result_writer import AsJson, Report, log_written_paths
from stream_cpps.cli.settings_options import POSITION_SETTINGS, parse_numbers, with_settings
from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError, SettingsError

log = logging.getLogger("stream_cpps")

_SETTINGS = ("config", *POSITION_SETTINGS, "every", "differences", "warmup", "forecaster", "scale")
_SHARED_READING = ("zone", "date_order", "decimal", "encoding")  # for prices and positions alike


def _read_positions(path: Path, columns: str | None, reading: dict[str, Any]) -> Any:
    from stream_cpps.io.positions import read_positions

    options = {name: reading[name] for name in _SHARED_READING if name in reading}
    try:
        return read_positions(path, columns=columns, **options)
    except InputError as error:
        raise InputError(str(error).replace("--columns", "--position-columns")) from None


def _validate_settings(settings: Settings) -> None:
    if settings.selector is None:
        raise SettingsError("selector is None, so there are no rounds and no risk. Omit it.")
    if settings.returns:
        raise SettingsError("returns is True, but quantities need prices. Give prices instead.")


@with_reader_options
@partial(with_settings, only=_SETTINGS)
def command(
    context: typer.Context,
    files: Annotated[list[Path], typer.Argument(help="Price files, all in one currency.")],
    positions: Annotated[
        Path,
        typer.Option(
            help="A file of symbol and quantity, negative if short. With a time column, the rows "
            "of each time replace all positions."
        ),
    ],
    settings: Settings,
    reading: dict[str, Any],
    confidence: Annotated[
        list[str] | None, typer.Option(metavar="FLOATS", help="The levels of VaR. [0.99,0.975]")
    ] = None,
    horizon: Annotated[
        list[str] | None, typer.Option(metavar="INTEGERS", help="Its horizons, in rounds. [1,10]")
    ] = None,
    position_columns: Annotated[
        str | None, typer.Option(help="Their columns, such as 'symbol=Ticker,quantity=Net'.")
    ] = None,
    report: Report = None,
    as_json: AsJson = False,
    adjustments: Adjustments = None,
) -> None:
    """Give the VaR and expected shortfall of your positions, and backtest them."""
    from stream_cpps.cli.commands.replay import read_chunks
    from stream_cpps.cli.risk_replay import RiskReplay
    from stream_cpps.evaluation.formatting import format_truncated_list
    from stream_cpps.io.formats.sources import find_files
    from stream_cpps.reporting.html.downsampling import RiskDownsampler
    from stream_cpps.reporting.position_risk import render_position_risk

    flags = {"confidence": (confidence, float), "horizon": (horizon, int)}
    levels = {name: parse_numbers(name, text, kind) for name, (text, kind) in flags.items() if text}
    settings = replace(settings, risk=replace(settings.risk, **levels))
    _validate_settings(settings)
    sources = find_files([path for path in (*files, positions, adjustments) if path])
    check_outputs([("--report", report)], [*sources, context.params["config"]])
    unwind_on_signals()
    with write_atomically(report) if report else nullcontext() as report_file:
        table = _read_positions(positions, position_columns, reading)
        splits, sampled = read_splits(adjustments, reading), RiskDownsampler()
        replay = RiskReplay(settings, read_chunks(files, settings, reading), table, splits)
        with show_progress("Replaying") as set_progress:
            risk = replay.measure_risk([sampled] if report else [], set_progress)
        if report_file:
            from stream_cpps.reporting.html.risk_report import render_risk_report

            title = f"Risk of {positions.name} on {format_truncated_list([x.name for x in files])}"
            report_file.write(render_risk_report(risk, sampled, title))
    if as_json:
        print_json(risk.to_json())
    else:
        print_renderables(render_position_risk(risk))
    log_written_paths(report)
