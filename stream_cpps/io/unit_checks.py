"""Reject tick tables whose values are in the wrong unit, before any tick is consumed."""

from collections.abc import Iterable
from typing import NamedTuple

import polars as pl

from stream_cpps.common.timestamps import DAY
from stream_cpps.errors import InputError
from stream_cpps.io.reader import TickChunks

MIN_TICKS = 100  # of a symbol, for it to be judged alone
MIN_POOLED_TICKS = 10  # of a command's input, if all its series are shorter
_PRICE, _FORECAST, _COUNT = pl.col("price"), pl.col("forecast"), pl.col("tick_count")
_RETURNS = "--returns (in Python, returns=True)"
_DIFFERENCES = "--differences (in Python, differences=True)"


class UnitRule(NamedTuple):
    """A symbol violates the rule if over `fraction` of its non-zero values satisfy `predicate`."""

    kind: str
    predicate: pl.Expr
    fraction: float
    message: str  # follows the count of such values
    condition: pl.Expr | bool = True  # on the symbol's statistics


class UnitViolation(NamedTuple):
    kind: str
    message: str
    tick_count: int


_PERCENT_ADVICE = (
    "If they are percent returns, give --percent (in Python, divide by 100). If they are P&L, "
    f"give their cumulative sum with {_DIFFERENCES}."
)
_PRICE_RULES = [
    UnitRule(
        "returns", _PRICE < 0, 0.2,
        f"prices are negative. If they are returns, give {_RETURNS}, and --percent if they are in "
        f"percent. For a spread, a yield or cumulative P&L, give {_DIFFERENCES}.",
    ),
    UnitRule(
        "forecast", (_FORECAST - _PRICE).abs() < 0.2 * _PRICE, 0.9,
        "forecasts are close to the price, but `forecast` is a return. Give forecast / price - 1.",
    ),
]  # fmt: skip
_RETURN_RULES = [
    UnitRule(
        "prices", _PRICE > 0.1, 0.95,
        f"returns are over +10%, so they look like prices. Leave out {_RETURNS}.",
    ),
    UnitRule(
        "percent", _PRICE <= -1, 0.05,
        f"returns are losses of 100% or more, so they are not fractions. {_PERCENT_ADVICE}",
    ),
    # Real returns of this size are annual, or else are a penny stock's bounce, which does not
    # compound to a loss. Symmetric noise loses half its variance each step.
    UnitRule(
        "percent", _PRICE.abs() > 0.1, 0.5,
        f"returns are beyond 10%, so they are not fractions. {_PERCENT_ADVICE}",
        (pl.col("total_losses") > 2) | (
            (pl.col("last") - pl.col("first") < 10 * DAY * _COUNT)
            & (pl.col("log_growth") < -pl.col("sum_of_squares") / 4)
        ),
    ),
]  # fmt: skip
_FORECAST_RULE = UnitRule(
    "forecast", _FORECAST.abs() > 1, 0.5,
    "forecasts are beyond 100%, but `forecast` is a return as a fraction, not a price or a "
    "percent. Give forecast / price - 1.",
)  # fmt: skip


def _list_rules(ticks: pl.DataFrame, returns: bool) -> list[UnitRule]:
    rules = [*(_RETURN_RULES if returns else _PRICE_RULES), _FORECAST_RULE]
    return [rule for rule in rules if rule.kind != "forecast" or "forecast" in ticks]


def _find_suspects(chunks: Iterable[pl.DataFrame], returns: bool, min_ticks: int) -> pl.Series:
    """Return the symbols with enough flagged values to violate a rule.

    Valid data has few flagged rows, so this costs a comparison or two a row.
    """
    counts = []
    for ticks in chunks:
        for index, rule in enumerate(_list_rules(ticks, returns)):
            if (is_flagged := ticks.select(rule.predicate).to_series()).any():
                flagged = ticks["symbol"].filter(is_flagged).to_frame().group_by("symbol")
                counts.append(
                    flagged.agg(rule=pl.lit(index, pl.Int32), max_ticks=pl.len() / rule.fraction)
                )
    if not counts:
        return pl.Series(dtype=pl.String)
    totals = pl.concat(counts).group_by("symbol", "rule").sum()
    return totals.filter(pl.col("max_ticks") > min_ticks)["symbol"].unique()


def find_unit_violation(
    chunks: Iterable[pl.DataFrame], *, returns: bool, pool_short_series: bool = False
) -> UnitViolation | None:
    """Return the first rule that a symbol violates. `chunks` is iterated up to twice."""
    suspects = _find_suspects(chunks, returns, 0 if pool_short_series else MIN_TICKS)
    if suspects.is_empty():
        return None
    parts, time = [], pl.col("time").to_physical()
    for ticks in chunks:
        rules = _list_rules(ticks, returns)
        rows = ticks.lazy().filter(_PRICE.is_not_nan())
        rows = (
            rows if pool_short_series else rows.filter(pl.col("symbol").is_in(suspects.implode()))
        )
        statistics = rows.group_by("symbol").agg(
            *(rule.predicate.sum().alias(f"rule {index}") for index, rule in enumerate(rules)),
            tick_count=pl.len(),
            nonzero_count=(_PRICE != 0).sum(),
            total_losses=(_PRICE < -1).sum(),
            log_growth=_PRICE.clip(-0.99, 10).log1p().sum(),
            sum_of_squares=(_PRICE.clip(-0.99, 10) ** 2).sum(),
            first=time.min(),
            last=time.max(),
        )
        parts.append(statistics.collect())
    merge = pl.exclude("symbol", "first", "last").sum(), pl.min("first"), pl.max("last")
    totals = pl.concat(parts).group_by("symbol").agg(merge)
    judged = totals.filter(_COUNT >= MIN_TICKS).sort("symbol")
    if pool_short_series and judged.is_empty():
        pooled = totals.select(pl.min("symbol"), *merge).filter(_COUNT >= MIN_POOLED_TICKS)
        judged = pooled.with_columns(symbol=pl.when(len(totals) == 1).then("symbol"))
    for index, rule in enumerate(rules):
        count = pl.col(f"rule {index}")
        is_frequent = (count > rule.fraction * pl.col("nonzero_count")) & (count > _COUNT / 20)
        for symbol, flagged, total in (
            judged.filter(is_frequent, count > 2, rule.condition)
            .select("symbol", count, _COUNT)[:1]
            .rows()
        ):
            subject = "the input" if symbol is None else repr(symbol)
            return UnitViolation(
                rule.kind, f"In {subject}, {flagged:,} of {total:,} {rule.message}", flagged
            )
    return None


def validate_units(ticks: pl.DataFrame, *, returns: bool, differences: bool = False) -> None:
    """Raise `InputError` if a symbol with at least 100 ticks has values in the wrong unit."""
    if not differences and len(ticks) >= MIN_TICKS:  # noqa: SIM102
        if violation := find_unit_violation([ticks], returns=returns):
            raise InputError(violation.message)


def find_input_violation(chunks: TickChunks) -> UnitViolation | None:
    """Judge the whole input of a command, which also has column names and may be short."""
    options = chunks.options
    if options.differences:
        return None
    for report in chunks.reports if not options.returns else []:
        if report.has_returns or options.percent:
            message = f"{report.name} has returns in {report.prices}. Give {_RETURNS}."
            return UnitViolation("returns", message, report.ticks)
    is_short = len(chunks) < MIN_TICKS * max(len(chunks.symbols), 1)
    return find_unit_violation(chunks, returns=options.returns, pool_short_series=is_short)


def validate_input_units(chunks: TickChunks) -> None:
    if violation := find_input_violation(chunks):
        raise InputError(violation.message)
