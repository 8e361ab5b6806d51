"""The summary, rendered for a terminal of 80 columns."""

import io
from collections.abc import Iterable, Iterator

import polars as pl
from rich.console import Console, Group, RenderableType
from rich.table import Table
from rich.text import Text

from stream_cpps.common.escaping import escape_control_characters
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.diagnostics import describe_invalidity
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting import tables

TERMINAL_WIDTH, MAX_SYMBOLS, MIN_SYMBOLS, MAX_ALARMS = 80, 25, 5, 3
_STYLES = {"": "", "good": "green", "warn": "yellow", "bad": "red"}
_ABBREVIATIONS = {
    "Low volatility": "Low vol",
    "High volatility": "High vol",
    "Christoffersen p": "CC p",
    "Max drawdown": "Max DD",
    "Transaction costs": "Costs",
    "Volatility": "Vol",
}


def render_table(table: tables.TextTable) -> RenderableType:
    """Return a rich table. If it is too wide, the first column wraps and no number is cut."""
    rendered = Table(box=None, padding=(0, 0, 0, 1), pad_edge=False, header_style="dim")
    for index, (label, is_text) in enumerate(zip(table.header, table.is_text, strict=True)):
        header = Text(_ABBREVIATIONS.get(label, label).replace(" ", "\n", 1))
        rendered.add_column(
            header, justify="left" if is_text else "right", no_wrap=index > 0, overflow="fold"
        )
    for row in table.rows:
        rendered.add_row(*(Text(cell.text, _STYLES[cell.tone]) for cell in row))
    return rendered


def render_fitted_table(table: tables.TextTable, *optional_labels: str) -> RenderableType:
    """Return a rich table, without as many of `optional_labels` as it takes to fit, in order."""
    console = Console(width=2 * TERMINAL_WIDTH)
    for label in optional_labels:
        if console.measure(render_table(table)).maximum > TERMINAL_WIDTH:
            table = tables.drop_column(table, label)
    return render_table(table)


def render_line(label: str, text: str, style: str = "bold") -> Text:
    """Return `label` in `style`, then `text`, with the control characters of both escaped."""
    label, text = escape_control_characters(label), escape_control_characters(text)
    return Text.assemble((label, style), " ", text)


def render_plain_text(renderable: RenderableType) -> str:
    buffer = io.StringIO()
    console = Console(file=buffer, width=TERMINAL_WIDTH, color_system=None, force_jupyter=False)
    console.print(renderable)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def render_sections(sections: Iterable[Iterable[RenderableType]], notes: Iterable[str]) -> Group:
    """Return the sections that are not empty, then the notes, with blank lines between them."""
    lines: list[RenderableType] = []
    for section in (*sections, (render_line("Note:", note, "bold yellow") for note in notes)):
        if items := [*section]:
            lines += ["", *items]
    return Group(*lines[1:])


def render_summary(summary: SummaryStatistics) -> RenderableType:
    sections = _render_intervals, _render_portfolio, render_risk_backtest, _render_alerts
    return render_sections((render(summary) for render in sections), summary.notes)


def _render_intervals(summary: SummaryStatistics) -> Iterator[RenderableType]:
    symbol_count = fmt.format_count(summary.symbols["symbol"].n_unique(), "symbol")
    size = f"{symbol_count}, {fmt.format_count(summary.ticks, 'tick')}"
    if not summary.valid:
        yield render_line("Invalid backtest:", f"{describe_invalidity(summary)}.", "bold red")
    if not summary.symbols["outcomes"].sum():
        yield render_line("No interval was scored", f"({size})")
        return
    pairs = summary.split_pairs()
    max_count = max(MAX_SYMBOLS // len(pairs), MIN_SYMBOLS)
    for index, each in enumerate(pairs):
        yield from [""] * bool(index)
        yield from _render_pair(each, "" if index else f"{size}, ", max_count)
    yield Text(
        "Worst 100, Low vol, High vol: coverage in the worst 100 steps, and in low and\n"
        "high volatility. CC: Christoffersen's test of conditional coverage.\n"
        "A p-value under 0.05: too many or too few exceptions, or clustered ones.",
        "dim",
    )
    if summary.settings.differences:
        yield Text("The intervals are for price changes, so their sizes are amounts.", "dim")


def _render_pair(summary: SummaryStatistics, size: str, max_count: int) -> Iterator[RenderableType]:
    name = fmt.format_nominal_coverage(summary.settings)
    details = f"({size}{fmt.format_horizon(summary.settings)} ahead)"
    if summary.coverage is None:
        yield render_line(f"{name} had no outcome", details)
        return
    scope = "" if summary.valid else " of the accepted ticks"
    yield render_line(f"{name} covered {fmt.format_coverage(summary.coverage)}{scope}", details)
    rows = tables.select_worst_symbols(summary, max_count)
    table = tables.build_text_table(rows, tables.get_symbol_columns(summary))
    yield render_fitted_table(table, "Outcomes", "Exceptions")
    if len(rows) < len(summary.symbols):
        yield Text(f"These {len(rows)} are furthest from nominal coverage. --json has all.", "dim")
    if conditions := tables.describe_conditions(summary):
        yield Text(conditions)


def render_risk_backtest(summary: SummaryStatistics) -> Iterator[RenderableType]:
    if summary.risk.is_empty():
        return
    if not summary.risk["outcomes"].sum():
        yield render_line("Backtest of the positions' VaR:", "no VaR has an outcome yet.")
        return
    yield render_line("Backtest of the positions' VaR", "(out-of-sample)")
    yield render_fitted_table(tables.build_risk_table(summary), "Outcomes")
    yield Text(
        "Loss / ES: the mean loss on exceptions over the expected shortfall; 1 is right.\n"
        "A p-value under 0.05 rejects the exception rate (Kupiec), the rate and\n"
        "independence (CC), or an expected shortfall that is high enough (ES).",
        "dim",
    )


def _render_portfolio(summary: SummaryStatistics) -> Iterator[RenderableType]:
    if summary.first_selection is None or summary.last_selection is None:
        return
    settings, band = summary.settings, summary.band
    if rounds := summary.portfolio["rounds"][0]:
        start, end = map(fmt.format_timestamp, (summary.first_selection, summary.last_selection))
        yield render_line("Portfolio", f"({fmt.format_count(rounds, 'round')}, {start} to {end})")
        table = tables.build_portfolio_table(summary)
        yield render_fitted_table(table, "Late Sharpe", "Volatility", "CAGR", "Turnover")
        yield Text(
            f"Transaction costs are {fmt.format_cost(settings)}, summed. Turnover is per round.\n"
            "Late: net, with every order filled one round later. DD: drawdown.",
            "dim",
        )
        yield render_line("Mean weights:", _format_weights(summary.holdings, "mean_weight"))
    yield render_line("Last weights:", _format_weights(summary.holdings, "last_weight"))
    if band.coverage is not None:
        coverage, count = fmt.format_coverage(band.coverage), fmt.format_count(band.rounds, "round")
        label = f"The portfolio's {fmt.format_nominal_coverage(settings)}"
        yield render_line(label, f"covered {coverage} of {count}.")


def _format_weights(holdings: pl.DataFrame, column: str) -> str:
    held = holdings.filter(pl.col(column) != 0).sort(-pl.col(column).abs(), "symbol")
    weights = [f"{symbol} {weight:.1%}" for symbol, weight in held["symbol", column].iter_rows()]
    return fmt.format_truncated_list(weights) or "cash"


def _render_alerts(summary: SummaryStatistics) -> Iterator[RenderableType]:
    latest = summary.latest_alarms.tail(MAX_ALARMS).cast({"time": pl.Int64})
    is_truncated = len(latest) < summary.alarms["count"].sum()
    yield render_line("Alarms:", fmt.format_counts(summary.alarms) + ". The latest:" * is_truncated)
    for time, symbol, detail in latest["time", "symbol", "detail"].iter_rows():
        yield render_line(f"  {fmt.format_timestamp(time)}", f"{symbol}: {detail}", "dim")
    yield render_line("Rejected ticks:", fmt.format_counts(summary.rejected))
