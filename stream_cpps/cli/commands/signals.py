import logging
from collections.abc import Iterable
from contextlib import ExitStack
from datetime import date, datetime
from enum import StrEnum
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer
from msgspec.structs import replace

from stream_cpps.cli.console import print_json, print_renderables
from stream_cpps.cli.output_paths import check_outputs, create_output_directory, unwind_on_signals
from stream_cpps.cli.reader_options import Adjustments, read_splits, with_reader_options
from stream_cpps.cli.result_writer import AsJson, Report, log_written_paths
from stream_cpps.cli.settings_options import with_settings
from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.config.settings import Settings
from stream_cpps.config.signals import Signals
from stream_cpps.errors import InputError, SettingsError, UserError

log = logging.getLogger("stream_cpps")

DEFAULT_HORIZON = 5


class Booster(StrEnum):
    SKLEARN = "sklearn"
    CATBOOST = "catboost"


def _create_option(text: str) -> Any:
    return typer.Option(help=text, show_default=False)


def _parse_forward(text: str) -> float | date:
    for parse in (datetime.fromisoformat, float):
        try:
            return parse(text)
        except ValueError:
            continue
    raise SettingsError(f"--forward must be a fraction (0.3) or a date (2024-01-31), got {text!r}.")


def _create_catboost() -> Any:
    try:
        from catboost import CatBoostClassifier
    except ImportError:
        raise UserError("CatBoost is not installed. Run pip install catboost.") from None
    return CatBoostClassifier(iterations=200, depth=4, verbose=False, allow_writing_files=False)


def _check_symbol(symbol: str, symbols: list[str]) -> None:
    from stream_cpps.evaluation.formatting import format_truncated_list

    if symbol not in symbols:
        known = format_truncated_list(symbols)
        raise InputError(f"No row has the symbol {symbol!r}. Set --only to one of {known}.")


@with_reader_options
@partial(with_settings, only=("config", "alpha", "every", "returns", "warmup", "signals"))
def command(
    context: typer.Context,
    files: Annotated[list[str], typer.Argument(help="Price files.")],
    settings: Settings,
    given: dict[str, Any],
    reading: dict[str, Any],
    horizon: Annotated[
        int | None, _create_option(f"Steps ahead to predict. [{DEFAULT_HORIZON}]")
    ] = None,
    only: Annotated[str | None, _create_option("Use only this symbol.")] = None,
    markup: Annotated[
        float | None, _create_option("Transaction cost, as a fraction of price. [0.0001]")
    ] = None,
    stop: Annotated[float | None, _create_option("Stop loss fraction. [4 volatilities]")] = None,
    take: Annotated[
        float | None, _create_option("Take profit fraction. [1.6 volatilities]")
    ] = None,
    forward: Annotated[
        str | None,
        _create_option("Score this last fraction, or from this date. [all; --meta: 0.3]"),
    ] = None,
    meta: Annotated[
        bool, typer.Option("--meta", help="Use meta-labelling. The next five flags imply it.")
    ] = False,
    booster: Annotated[Booster | None, _create_option("The boosting library. [sklearn]")] = None,
    threshold: Annotated[float | None, _create_option("For the main model. [0.5]")] = None,
    meta_threshold: Annotated[float | None, _create_option("For the meta model. [0.5]")] = None,
    seeds: Annotated[int | None, _create_option("Train this many, and keep the best. [1]")] = None,
    export: Annotated[Path | None, _create_option("A directory for ONNX and MQL5 files.")] = None,
    adjustments: Adjustments = None,
    out: Annotated[Path | None, _create_option("Write each scored signal, as JSON Lines.")] = None,
    report: Report = None,
    as_json: AsJson = False,
) -> None:
    """Buy, sell or abstain by prediction sets, and backtest that out-of-sample."""
    import polars as pl

    from stream_cpps.io.formats.sources import find_files
    from stream_cpps.io.reader import TickChunks
    from stream_cpps.io.unit_checks import validate_input_units
    from stream_cpps.strategies.backtest import NEXT_PRICE, Tester
    from stream_cpps.strategies.features import iterate_steps
    from stream_cpps.strategies.metrics import score_chunks
    from stream_cpps.strategies.online_signals import SignalChunks
    from stream_cpps.strategies.report import render_report, render_summary

    signals = settings.signals or Signals()
    if markup is not None:
        signals = replace(signals, markup=markup)
    horizon = given.get("horizon", DEFAULT_HORIZON) if horizon is None else horizon
    settings = replace(settings, signals=signals, horizon=horizon)
    if len(settings.alphas) * len(settings.horizons) > 1:
        raise SettingsError(
            f"alpha is {settings.alpha} and horizon is {settings.horizon}, but signals have one "
            "level and horizon. Give one of each."
        )
    tester = Tester(settings.horizons[0], signals.markup, stop, take)
    period = {} if forward is None else {"forward": _parse_forward(forward)}
    tuning = {"threshold": threshold, "meta_threshold": meta_threshold, "seeds": seeds}
    meta_options: dict[str, Any] = {
        name: value for name, value in tuning.items() if value is not None
    }
    outputs = [("--out", out), ("--report", report)]
    if export:
        from stream_cpps.strategies.export.onnx import FILE_NAMES, export_strategy

        outputs += [("--export", export / name) for name in FILE_NAMES]
    sources = find_files([*files, adjustments] if adjustments else files)
    check_outputs(outputs, [*sources, context.params["config"]])
    unwind_on_signals()

    with ExitStack() as stack:
        if export:
            stack.enter_context(create_output_directory(export))
        out_file, report_file = (
            path and stack.enter_context(write_atomically(path)) for path in (out, report)
        )
        ticks = TickChunks(files, signals.features, returns=settings.returns, **reading)
        validate_input_units(ticks)
        log.info("%s", ticks.describe())
        splits = read_splits(adjustments, reading)
        steps = iterate_steps(ticks, signals.features, settings.every, settings.returns, splits)
        if only is not None:
            _check_symbol(only, ticks.symbols)
            steps = (chunk.filter(symbol=only) for chunk in steps)
        if meta or meta_options or booster or export:
            from stream_cpps.strategies.meta_labelling import MetaLabelling

            meta_options["booster"] = _create_catboost() if booster is Booster.CATBOOST else None
            strategy = MetaLabelling(
                alpha=settings.alphas[0], horizon=settings.horizons[0], signals=signals, stop=stop,
                take=take, **meta_options,
            ).fit(pl.concat(steps), **period)  # fmt: skip
            rows: Iterable[pl.DataFrame] = [strategy.forward().with_columns(NEXT_PRICE)]
            scorecard = score_chunks(rows, tester, downsample=True)
            scorecard.figures.update(seed=strategy.seed, training_steps=strategy.forward_start)
            if export:
                export_strategy(strategy, export)
        else:
            rows = SignalChunks(steps, settings, **period)
            scorecard = score_chunks(rows, tester, downsample=True)
        if out_file:
            time = pl.col("time").dt.to_string("%Y-%m-%dT%H:%M:%S%.fZ")
            for chunk in rows:
                chunk.drop_nulls("position").drop("next_price").with_columns(time).write_ndjson(
                    out_file
                )
        if report_file:
            report_file.write(
                render_report(scorecard, settings, ", ".join(Path(name).name for name in files))
            )
    if as_json:
        print_json(scorecard.to_json())
    else:
        print_renderables(*render_summary(scorecard, settings))
    log_written_paths(out, report, export)
    if export and not signals.features:
        log.info("Compile advisor.mq5 in MetaEditor, and try it in the Strategy Tester first.")
