"""Render a scorecard for the terminal and as an HTML report."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from stream_cpps.config.settings import Settings
from stream_cpps.evaluation.formatting import (
    format_confidence,
    format_count,
    format_percentage,
    format_signed_percentage,
    format_truncated_list,
)
from stream_cpps.reporting import terminal
from stream_cpps.reporting.assessment import Assessment
from stream_cpps.reporting.html.page import render_page
from stream_cpps.reporting.tables import Column, TextTable, build_text_table
from stream_cpps.strategies.metrics import Scorecard

MAX_FLAT_RATE = 1 / 3  # a higher fraction of returns within the markup gets a note
FILL_LABELS = {"tester": "At once", "late_tester": "One step late"}

Metrics = dict[str, Any]


class Section(NamedTuple):
    """`plot` is the name of the report's figure for it, if there is one."""

    title: str
    caption: str
    table: TextTable
    plot: str = ""


def _format_estimate(value: float | None, error: float | None) -> str:
    return "-" if value is None or error is None else f"{value:.1%} ± {error:.1%}"


def _format_profit(backtest: Metrics) -> str:
    error = backtest["profit_error"]
    margin = "" if error is None else f" ± {format_percentage(error)}"
    return format_signed_percentage(backtest["profit"]) + margin


def _is_profitable(backtest: Metrics) -> bool:
    return backtest["profit_error"] is not None and backtest["profit"] > backtest["profit_error"]


def _decays_with_delay(metrics: Metrics) -> bool:
    """Return whether delayed fills remove the profit, by more than its error."""
    immediate, late = metrics["tester"], metrics["late_tester"]
    if not _is_profitable(immediate) or _is_profitable(late):
        return False
    return bool(immediate["profit"] - late["profit"] > (late["profit_error"] or 0))


def _select_headline(metrics: Metrics) -> tuple[str, str]:
    """An edge must significantly beat the base rate, and be profitable with delayed fills too."""
    if metrics["trade_accuracy"] - metrics["trade_accuracy_error"] <= metrics["base_rate"]:
        return "No edge shown.", "warn"
    if _decays_with_delay(metrics):
        return "An edge that is gone one step later.", "warn"
    if not all(_is_profitable(metrics[key]) for key in FILL_LABELS):
        return "Above the base rate, but no profit shown.", "warn"
    return "Accuracy above the base rate, at a profit.", "good"


def _assess_signals(metrics: Metrics, settings: Settings) -> Assessment:
    level = format_confidence(settings)
    scope = (
        f"{format_count(metrics['steps'], 'step')} of {format_count(metrics['symbols'], 'symbol')}"
        f", from {metrics['start'][:10]} to {metrics['end'][:10]}, each predicted "
        f"{format_count(settings.horizons[0], 'step')} ahead, out-of-sample."
    )
    if "training_steps" in metrics:
        scope += f" Training used the {format_count(metrics['training_steps'], 'step')} before."
    if metrics["trade_accuracy"] is None:
        return Assessment("No trades.", "warn", [scope])
    accuracy = _format_estimate(metrics["trade_accuracy"], metrics["trade_accuracy_error"])
    performance = (
        f"Signals traded on {format_percentage(metrics['trade_rate'])} of steps, with an accuracy "
        f"of {accuracy}. The base rate, the accuracy of the majority class on the same steps, is "
        f"{format_percentage(metrics['base_rate'])}."
    )
    caveat = (
        f"A {level} set does not mean that {level} of trades are correct: it also counts as "
        "covered when it contains both directions, and those steps are not traded. "
        "Each ± is a 95% confidence interval that allows for overlapping labels."
    )
    return Assessment(*_select_headline(metrics), [scope, performance, caveat])


def _generate_notes(metrics: Metrics) -> Iterator[str]:
    if _decays_with_delay(metrics):
        yield (
            f"The profit of {_format_profit(metrics['tester'])} may not be executable: one step "
            f"late, it is {_format_profit(metrics['late_tester'])}. Bid-ask bounce has this "
            "effect. Use mid prices, longer bars, or a markup that covers the spread."
        )
    if (flat_rate := metrics["flat_rate"]) > MAX_FLAT_RATE:
        yield (
            f"{format_percentage(flat_rate)} of returns were within the markup, and a trade on one "
            "is incorrect. Use longer bars (--every), a longer --horizon or a lower --markup."
        )
    elif not all(proportion.cases for proportion in metrics["class_coverage"].values()):
        yield "Prices moved in one direction only, so there is one class. Use a longer history."
    if jumps := [f"{jump['symbol']} on {jump['time'][:10]}" for jump in metrics["jumps"]]:
        yield (
            f"A price jumped as in a split or a bad print: {format_truncated_list(jumps)}. It was "
            "treated as a return. If it was a split, list it in a file for --adjustments."
        )


def _build_sections(metrics: Metrics, settings: Settings) -> Iterator[Section]:
    is_meta = "training_steps" in metrics
    rows = [
        {"set": name.title(), "steps": steps, "fraction": steps / metrics["steps"]}
        for name, steps in metrics["sets"].items()
    ]
    columns = [Column("set", "Set"), Column("steps", "Steps", "{:,}".format)]
    yield Section(
        "The forest's sets" if is_meta else "Sets",
        "The meta model was trained on such sets, and selects the trades."
        if is_meta
        else "A set with a single direction is a signal to trade.",
        build_text_table(
            pl.DataFrame(rows), [*columns, Column("fraction", "Fraction", format_percentage)]
        ),
    )
    covered = {"Either": _format_estimate(metrics["coverage"], metrics["coverage_error"])} | {
        name.title(): _format_estimate(proportion.value, proportion.error)
        for name, proportion in metrics["class_coverage"].items()
    }
    yield Section(
        "Coverage",
        f"The target is {format_confidence(settings)}. It excludes returns within the markup "
        f"({format_percentage(metrics['flat_rate'])}). A trade on one of those is incorrect.",
        build_text_table(
            pl.DataFrame({"direction": list(covered), "covered": list(covered.values())}),
            [Column("direction", "Direction"), Column("covered", "Covered", str)],
        ),
    )
    rows = [
        row
        | {
            "level": f"{row['confidence']:.0%}",
            "accuracy": _format_estimate(row["trade_accuracy"], row["trade_accuracy_error"]),
        }
        for row in metrics["levels"]
    ]
    columns = [
        Column("level", "Level"),
        Column("accuracy", "Accuracy", str),
        Column("base_rate", "Base rate", format_percentage),
        Column("trade_rate", "Traded", format_percentage),
        Column("traded", "Steps", "{:,}".format),
    ]
    yield Section(
        "By confidence",
        "Trading the forest's sets alone, at each level."
        if is_meta
        else "Trading the same p-values at fixed levels. The signals' own level adapts, so their "
        "results differ a little.",
        build_text_table(pl.DataFrame(rows), columns),
        "levels",
    )
    rows = [
        metrics[key] | {"fills": fills, "profit": _format_profit(metrics[key])}
        for key, fills in FILL_LABELS.items()
    ]
    columns = [
        Column("fills", "Fills"),
        Column("profit", "Profit", str),
        Column("trades", "Trades", "{:,}".format),
        Column("won", "Win rate", format_percentage),
        Column("drawdown", "Max drawdown", format_percentage),
        Column("r_squared", "R²", "{:.2f}".format),
    ]
    yield Section(
        "Backtest",
        "One trade at a time per symbol, net of costs, on a fixed stake. A take profit nearer "
        "than the stop loss wins most trades even with no edge. R² is negative for a falling line.",
        build_text_table(pl.DataFrame(rows), columns),
        "balance",
    )


def render_summary(scorecard: Scorecard, settings: Settings) -> Iterator[Any]:
    """Yield the lines and tables of the terminal's summary."""
    headline, _, (scope, *sentences) = _assess_signals(scorecard.figures, settings)
    yield terminal.render_line(headline, scope)
    yield from sentences
    for section in _build_sections(scorecard.figures, settings):
        yield from ("", terminal.render_line(f"{section.title}.", section.caption))
        yield terminal.render_table(section.table)
    for note in _generate_notes(scorecard.figures):
        yield from ("", terminal.render_line("Note:", note, "bold yellow"))


def _build_plots(scorecard: Scorecard) -> dict[str, Any]:
    levels = scorecard.figures["levels"]

    def build_trace(name: str, label: str, **style: Any) -> dict[str, Any]:
        x, y = ([row[key] for row in levels] for key in ("confidence", name))
        return {"x": x, "y": y, "name": label, "mode": "lines+markers", **style}

    errors = {"array": [row["trade_accuracy_error"] for row in levels]}
    plots = {
        "levels": {
            "data": [
                build_trace("trade_accuracy", "Accuracy", error_y=errors),
                build_trace("base_rate", "Base rate", line={"dash": "dot"}),
                build_trace("trade_rate", "Traded"),
            ],
            "layout": {
                "xaxis": {"tickformat": ".0%", "title": {"text": "Confidence level"}},
                "yaxis": {"tickformat": ".0%", "range": [0, 1.02]},
            },
        },
    }
    backtests = zip((scorecard.trades, scorecard.late_trades), FILL_LABELS.values(), strict=True)
    curves = [
        {"x": trades["closed"].to_numpy(), "y": trades["balance"].to_numpy(), "name": name}
        for trades, name in backtests
        if len(trades)
    ]
    if curves:
        axis = {"tickformat": ",~%", "title": {"text": "Profit"}}
        plots["balance"] = {"data": curves, "layout": {"xaxis": {"type": "date"}, "yaxis": axis}}
    return plots


def _build_tiles(metrics: Metrics, settings: Settings) -> Iterator[tuple[str, str, str]]:
    yield "Steps traded", format_percentage(metrics["trade_rate"]), f"of {metrics['steps']:,}"
    if metrics["traded"]:
        base = f"base rate {format_percentage(metrics['base_rate'])}"
        error = format_percentage(metrics["trade_accuracy_error"])
        yield "Accuracy", format_percentage(metrics["trade_accuracy"]), f"± {error}, {base}"
        late = format_signed_percentage(metrics["late_tester"]["profit"])
        profit, error = metrics["tester"]["profit"], metrics["tester"]["profit_error"]
        margin = "" if error is None else f"± {format_percentage(error)}, "
        yield "Backtest profit", format_signed_percentage(profit), f"{margin}one step late {late}"
    if (coverage := metrics["coverage"]) is not None:
        yield "Coverage", format_percentage(coverage), f"target {format_confidence(settings)}"


def render_report(scorecard: Scorecard, settings: Settings, title: str) -> bytes:
    """Return one HTML page that works offline."""
    metrics = scorecard.figures
    return render_page(
        Path(__file__).with_name("signals.html"),
        _build_plots(scorecard),
        title,
        assessment=_assess_signals(metrics, settings),
        notes=list(_generate_notes(metrics)),
        tiles=list(_build_tiles(metrics, settings)),
        sections=list(_build_sections(metrics, settings)),
    )
