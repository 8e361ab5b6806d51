"""The summary's tables as text, shared by the terminal summary and the HTML report."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import polars as pl

from stream_cpps.common.escaping import escape_control_characters
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.interval_metrics import CONDITIONS, get_bound_side
from stream_cpps.evaluation.summary import SummaryStatistics, compute_coverage

SIGNIFICANCE_LEVEL = 0.05
_CONDITION_SCOPES = {"session_break": "across session breaks", "flagged": "on flagged steps"}
_BASEL_TONES = {"green": "good", "yellow": "warn", "red": "bad"}


class Column(NamedTuple):
    """`get_tone` returns a value's colour class: "good", "warn", "bad" or ""."""

    name: str
    label: str
    format_value: Callable[[Any], str] = escape_control_characters
    get_tone: Callable[[Any], str] = lambda _: ""


class Cell(NamedTuple):
    text: str
    tone: str = ""


class TextTable(NamedTuple):
    header: list[str]
    is_text: list[bool]  # per column; text is left-aligned
    rows: list[list[Cell]]


def build_text_table(frame: pl.DataFrame, columns: Sequence[Column]) -> TextTable:
    """Format `columns` of `frame`, omitting those that are entirely null."""
    columns = [column for column in columns if frame[column.name].count()]
    rows = [[_build_cell(row[c.name], c) for c in columns] for row in frame.iter_rows(named=True)]
    is_text = [column.format_value is escape_control_characters for column in columns]
    return TextTable([column.label for column in columns], is_text, rows)


def drop_column(table: TextTable, label: str) -> TextTable:
    """Return `table` without the column `label`, if it has one."""
    kept = [index for index, each in enumerate(table.header) if each != label]
    header, is_text = [table.header[i] for i in kept], [table.is_text[i] for i in kept]
    return TextTable(header, is_text, [[row[i] for i in kept] for row in table.rows])


def _build_cell(value: Any, column: Column) -> Cell:
    return Cell("-") if value is None else Cell(column.format_value(value), column.get_tone(value))


def _get_p_value_tone(p_value: float) -> str:
    return "warn" if p_value < SIGNIFICANCE_LEVEL else ""


_TEST_COLUMNS = [
    Column("kupiec_p", "Kupiec p", fmt.format_p_value, _get_p_value_tone),
    Column("christoffersen_p", "Christoffersen p", fmt.format_p_value, _get_p_value_tone),
    Column("basel", "Basel zone", get_tone=_BASEL_TONES.__getitem__),
]


def select_worst_symbols(summary: SummaryStatistics, max_count: int) -> pl.DataFrame:
    """Return the `max_count` rows with the highest Kupiec statistic, sorted by symbol."""
    ranked = summary.symbols.sort("kupiec", "symbol", descending=[True, False], nulls_last=True)
    return ranked.head(max_count).sort("symbol")


def get_symbol_columns(summary: SummaryStatistics) -> list[Column]:
    is_var = get_bound_side(summary.settings)
    format_size = fmt.format_amount if summary.settings.differences else fmt.format_small_percentage
    return [
        Column("symbol", "Symbol"),
        Column("outcomes", "Outcomes", "{:,}".format),
        Column("misses", "Exceptions", "{:,}".format),
        Column("coverage", "Coverage", fmt.format_coverage),
        Column("width", "Mean VaR" if is_var else "Mean width", format_size),
        Column("winkler", "Quantile loss" if is_var else "Winkler", format_size),
        Column("worst_100", "Worst 100", "{:.0%}".format),
        Column("calm", "Low volatility", fmt.format_percentage),
        Column("turbulent", "High volatility", fmt.format_percentage),
        *_TEST_COLUMNS,
    ]


def build_detailed_symbol_table(summary: SummaryStatistics, rows: pl.DataFrame) -> TextTable:
    """Return the symbols' backtests, with the coverage under each condition that occurred."""
    columns = get_symbol_columns(summary)
    columns[4:4] = [
        Column("session_break_coverage", "Session breaks", fmt.format_coverage),
        Column("flagged_coverage", "Flagged steps", fmt.format_coverage),
    ]
    return build_text_table(rows.with_columns(map(compute_coverage, CONDITIONS)), columns)


def describe_conditions(summary: SummaryStatistics) -> str:
    """Return the first pair's coverage under each condition, or "" if none occurred."""
    totals = summary.pairs.row(0, named=True)
    parts = [
        f"{fmt.format_coverage(totals[f'{name}_coverage'])} {scope} "
        f"({fmt.format_count(totals[f'{name}_outcomes'], 'outcome')})"
        for name, scope in _CONDITION_SCOPES.items()
        if totals[f"{name}_outcomes"]
    ]
    return f"Coverage was {', and '.join(parts)}." if parts else ""


def build_portfolio_table(summary: SummaryStatistics) -> TextTable:
    names = [fmt.format_rule(rule, summary.settings) for rule in summary.portfolio["rule"]]
    columns = [
        Column("rule", "Rule"),
        Column("total_return", "Net return", fmt.format_signed_percentage),
        Column("late_return", "Late return", fmt.format_signed_percentage),
        Column("annual_return", "CAGR", fmt.format_signed_percentage),
        Column("volatility", "Volatility", fmt.format_percentage),
        Column("sharpe", "Sharpe", "{:,.2f}".format),
        Column("late_sharpe", "Late Sharpe", "{:,.2f}".format),
        Column("drawdown", "Max drawdown", fmt.format_percentage),
        Column("turnover", "Turnover", fmt.format_percentage),
        Column("costs", "Transaction costs", fmt.format_percentage),
    ]
    return build_text_table(summary.portfolio.with_columns(rule=pl.Series(names)), columns)


def build_alarm_table(alarms: pl.DataFrame) -> TextTable:
    """Return `alarms`, the latest first."""
    times = pl.Series(map(fmt.format_timestamp, alarms["time"].to_physical()), dtype=pl.String)
    columns = [Column(name, name.title()) for name in ("time", "symbol", "kind", "detail")]
    return build_text_table(alarms.with_columns(time=times).reverse(), columns)


def label_risk_pairs(rows: pl.DataFrame, summary: SummaryStatistics) -> pl.DataFrame:
    """Add the column `pair`, with text such as "1-day 99%"."""
    pairs = rows["confidence", "horizon"].iter_rows()
    labels = [fmt.format_risk_pair(level, horizon, summary.round_name) for level, horizon in pairs]
    return rows.with_columns(pair=pl.Series(labels, dtype=pl.String))


def build_risk_table(summary: SummaryStatistics) -> TextTable:
    columns = [
        Column("pair", "Level"),
        Column("outcomes", "Outcomes", "{:,}".format),
        Column("exceptions", "Exceptions", "{:,}".format),
        Column("exception_rate", "Rate", "{:.2%}".format),
        *_TEST_COLUMNS,
        Column("shortfall_ratio", "Loss / ES", "{:,.2f}".format),
        Column("shortfall_p", "ES p", fmt.format_p_value, _get_p_value_tone),
    ]
    return build_text_table(label_risk_pairs(summary.risk, summary), columns)


def create_amount_formatter(amounts: pl.Series) -> Callable[[float], str]:
    """Return a formatter with the decimals that suit the largest of `amounts`, so they align."""
    largest = max(map(abs, amounts.drop_nulls()), default=0.0)
    if not 1e-6 <= largest < 1e15:
        return fmt.format_amount
    decimals = len(fmt.format_amount(largest).partition(".")[2])
    return f"{{:z,.{decimals and max(decimals, 2)}f}}".format


def build_exception_table(exceptions: pl.DataFrame) -> TextTable:
    """Return rows of `Summary.risk_exceptions`, the latest first."""
    loss, times = -pl.col("pnl"), exceptions["time"].to_physical()
    rows = exceptions.with_columns(
        time=pl.Series(map(fmt.format_timestamp, times), dtype=pl.String),
        loss=loss,
        ratio=pl.when(pl.col("value_at_risk") > 0).then(loss / pl.col("value_at_risk")),
    )
    format_amount = create_amount_formatter(rows["loss"])
    columns = [
        Column("time", "Time"),
        Column("loss", "Loss", format_amount),
        Column("value_at_risk", "VaR", format_amount),
        Column("expected_shortfall", "ES", format_amount),
        Column("ratio", "Loss / VaR", "{:,.2f}".format, lambda ratio: "bad" * (ratio >= 2)),
    ]
    return build_text_table(rows.reverse(), columns)
