"""The current risk of real positions as text: tables for both formats, and the terminal's page."""

from collections.abc import Iterator

import polars as pl
from rich.console import RenderableType
from rich.text import Text

from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.pairs import filter_pair
from stream_cpps.evaluation.position_risk import PositionRisk
from stream_cpps.reporting import tables, terminal
from stream_cpps.reporting.assessment import assess_risk
from stream_cpps.reporting.tables import Column, TextTable, create_amount_formatter

CURRENCY_NOTICE = "All prices are taken to be in one currency: nothing is converted."
MAX_EXCEPTIONS = 5


def _format_number(number: float) -> str:
    return f"{number:,.12g}"


def format_first_pair(report: PositionRisk) -> str:
    first = report.risks[0]
    return fmt.format_risk_pair(first.confidence, first.horizon, report.summary.round_name)


def describe_value(report: PositionRisk) -> str:
    """Return the positions' count, time and market value."""
    text = fmt.format_count(len(report.positions), "position")
    if report.positions_time is not None:
        text += f" dated {fmt.format_timestamp(report.positions_time)}"
    net, gross = map(fmt.format_amount, (report.market_value, report.gross_value))
    return f"{text}, at prices up to {fmt.format_timestamp(report.time)}: {net} net, {gross} gross."


def build_level_table(report: PositionRisk) -> TextTable:
    fields = "confidence", "horizon", "value_at_risk", "expected_shortfall"
    rows = pl.DataFrame({name: [getattr(risk, name) for risk in report.risks] for name in fields})
    # A price that may be zero or negative gives no measure of a position's size.
    has_size = report.gross_value > 0 and not report.summary.settings.differences
    rows = rows.with_columns(
        fraction=pl.when(has_size).then(pl.col("value_at_risk") / report.gross_value)
    )
    format_amount = create_amount_formatter(rows["value_at_risk"])
    columns = [
        Column("pair", "Level"),
        Column("value_at_risk", "VaR", format_amount),
        Column("expected_shortfall", "Expected shortfall", format_amount),
        Column("fraction", "VaR / gross", fmt.format_small_percentage),
    ]
    return tables.build_text_table(tables.label_risk_pairs(rows, report.summary), columns)


def build_position_table(report: PositionRisk, max_count: int) -> TextTable:
    """Return the largest contributions, and every position with a stale price."""
    rows = report.positions.filter((pl.int_range(pl.len()) < max_count) | pl.col("stale"))
    times = pl.Series(map(fmt.format_timestamp, rows["time"].to_physical()), dtype=pl.String)
    total, multiplier = report.risks[0].value_at_risk, pl.col("multiplier")
    rows = rows.with_columns(
        pl.when((multiplier != 1).any()).then(multiplier),
        fraction=pl.when(bool(total)).then(pl.col("contribution") / total),
        stale=pl.when("stale")
        .then(times)
        .otherwise(pl.when(pl.col("stale").any()).then(pl.lit(""))),
    )
    format_risk = create_amount_formatter(rows["standalone_var"])
    columns = [
        Column("symbol", "Symbol"),
        Column("quantity", "Quantity", _format_number),
        Column("multiplier", "Multiplier", _format_number),
        Column("price", "Price", "{:,.7g}".format),
        Column("market_value", "Market value", create_amount_formatter(rows["market_value"])),
        Column("standalone_var", "Standalone VaR", format_risk),
        Column("contribution", "VaR contribution", format_risk),
        Column("fraction", "% of VaR", "{:z.1%}".format),
        Column("stale", "Stale price", get_tone=lambda text: "warn" * bool(text)),
    ]
    return tables.build_text_table(rows, columns)


def render_position_risk(report: PositionRisk) -> RenderableType:
    assessment = assess_risk(report.summary)
    backtest = [*terminal.render_risk_backtest(report.summary)]
    backtest.append(terminal.render_line("Result:", assessment.headline))
    sections = _render_levels(report), _render_positions(report), backtest, _render_losses(report)
    return terminal.render_sections(sections, report.notes)


def _render_levels(report: PositionRisk) -> Iterator[RenderableType]:
    yield terminal.render_line("Risk of", describe_value(report))
    yield terminal.render_table(build_level_table(report))
    yield Text(CURRENCY_NOTICE, "dim")


def _render_positions(report: PositionRisk) -> Iterator[RenderableType]:
    table = build_position_table(report, terminal.MAX_SYMBOLS)
    if table.rows:
        yield terminal.render_line("Contributions", f"to the {format_first_pair(report)} VaR")
        optional_labels = "Multiplier", "Price", "Standalone VaR", "Quantity"
        yield terminal.render_fitted_table(table, *optional_labels)
    if len(table.rows) < len(report.positions):
        yield Text(f"These are {len(table.rows)} of the positions. --json has all.", "dim")


def _render_losses(report: PositionRisk) -> Iterator[RenderableType]:
    first = report.risks[0]
    exceptions = filter_pair(report.summary.risk_exceptions, (first.confidence, first.horizon))
    if len(exceptions):
        yield terminal.render_line("Latest exceptions", f"to the {format_first_pair(report)} VaR")
        yield terminal.render_table(tables.build_exception_table(exceptions.tail(MAX_EXCEPTIONS)))
