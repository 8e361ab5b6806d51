"""The pass or fail assessment of a backtest, which heads the HTML report."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.coverage_tests import compute_kupiec
from stream_cpps.evaluation.diagnostics import describe_invalidity
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting.tables import SIGNIFICANCE_LEVEL, describe_conditions

MIN_EXPECTED_EXCEPTIONS = 5  # below this, Kupiec's test has too little power
TOLERANCE = 0.1  # relative to alpha: on millions of outcomes, the test rejects any deviation
_TONES = ("good", "warn", "bad")


class Assessment(NamedTuple):
    headline: str
    tone: str
    paragraphs: list[str]


def _test_deviation(alpha: float, horizon: int, misses: int, outcomes: int, tests: int) -> int:
    """Return 1 for too many exceptions, -1 for too few, else 0. `tests` is Bonferroni's count."""
    excess = misses - alpha * outcomes
    if abs(excess) <= TOLERANCE * alpha * outcomes:
        return 0
    _, p_value = compute_kupiec(round(misses / horizon), round(outcomes / horizon), alpha)
    return 0 if p_value >= SIGNIFICANCE_LEVEL / tests else 1 if excess > 0 else -1


def assess_summary(summary: SummaryStatistics) -> Assessment:
    """The headline is that of the first pair with the worst result."""
    if not summary.valid:
        headline = f"The backtest is invalid: {describe_invalidity(summary)}."
        return Assessment(headline, "bad", ["The statistics describe only the accepted ticks."])
    pairs = summary.split_pairs()
    scored = [_assess_pair(each, len(pairs)) for each in pairs if each.coverage is not None]
    if not scored:
        return Assessment("There is nothing to backtest.", "warn", ["No interval has an outcome."])
    worst = max(scored, key=lambda assessment: _TONES.index(assessment.tone))
    details = [paragraph for assessment in scored for paragraph in assessment.paragraphs]
    if len(pairs) == len(scored) > 1 and worst.tone == "good":
        worst = worst._replace(headline="Every level and horizon passed the coverage backtest.")
    paragraphs = [*details, *_describe_portfolio(summary), *assess_risk(summary).paragraphs]
    return worst._replace(paragraphs=paragraphs)


def _describe_shortfall_tests(rows: list[dict[str, Any]]) -> str:
    """Say which of the expected shortfalls, none of which was rejected, could be tested."""
    tested_count = sum(row["shortfall_p"] is not None for row in rows)
    if tested_count == len(rows):
        return "So did expected shortfall."
    if tested_count:
        return "So did expected shortfall, where there were enough exceptions to test it."
    return "There were too few exceptions to test expected shortfall."


def assess_risk(summary: SummaryStatistics) -> Assessment:
    """Assess the positions' VaR at the first level and horizon, and any failure at the others."""
    rows = summary.risk.filter(pl.col("outcomes") > 0).to_dicts()
    if not summary.valid:
        return Assessment(f"The backtest is invalid: {describe_invalidity(summary)}.", "bad", [])
    if not rows:
        return Assessment("No VaR has an outcome yet, so there is no backtest.", "warn", [])
    failures, first = [], rows[0]
    for row in rows:
        alpha = 1 - row["confidence"]
        name = fmt.format_risk_pair(row["confidence"], row["horizon"], summary.round_name)
        counts = row["exceptions"], row["outcomes"]
        if _test_deviation(alpha, row["horizon"], *counts, len(rows)) > 0:
            failures.append((f"too many exceptions ({name})", "bad"))
        if row["shortfall_p"] is not None and row["shortfall_p"] < SIGNIFICANCE_LEVEL / len(rows):
            failures.append((f"losses above expected shortfall ({name})", "bad"))
        if row["basel"] == "red" or (row is first and row["basel"] == "yellow"):
            tone = "bad" if row["basel"] == "red" else "warn"
            failures.append((f"a {row['basel']} Basel zone ({name})", tone))
    expected_count = (1 - first["confidence"]) * first["outcomes"]
    if failures:
        headline = f"The backtest shows {'; '.join(text for text, _ in failures)}."
        tone = max((tone for _, tone in failures), key=_TONES.index)
    elif expected_count / first["horizon"] < MIN_EXPECTED_EXCEPTIONS:
        headline, tone = "There were too few outcomes for a backtest.", "warn"
    else:
        headline, tone = f"VaR passed the backtest. {_describe_shortfall_tests(rows)}", "good"
    name = fmt.format_risk_pair(first["confidence"], first["horizon"], summary.round_name)
    details = (
        f"The positions' {name} VaR had "
        f"{fmt.format_count(first['exceptions'], 'exception')} in "
        f"{fmt.format_count(first['outcomes'], 'outcome')} ({first['exception_rate']:.2%}), "
        f"against {expected_count:,.1f} expected. {headline}"
    )
    return Assessment(headline, tone, [details])


def _assess_pair(summary: SummaryStatistics, pair_count: int) -> Assessment:
    settings, symbols = summary.settings, summary.symbols
    test_deviation = partial(_test_deviation, settings.alphas[0], settings.horizons[0])
    exception_count, outcome_count = symbols.select("misses", "outcomes").sum().row(0)
    deviation = test_deviation(exception_count, outcome_count, pair_count)
    failed = [
        f"{symbol} ({fmt.format_coverage(1 - misses / outcomes)})"
        for symbol, misses, outcomes in symbols.select("symbol", "misses", "outcomes").iter_rows()
        if test_deviation(misses, outcomes, len(symbols) * pair_count) > 0
    ]
    if deviation > 0:
        finding, tone = "failed the coverage backtest: too many exceptions", "bad"
    elif failed:
        finding, tone = f"under-covered on {fmt.format_count(len(failed), 'symbol')}", "warn"
    elif settings.alphas[0] * outcome_count / settings.horizons[0] < MIN_EXPECTED_EXCEPTIONS:
        finding, tone = "had too few outcomes for a backtest", "warn"
    elif deviation < 0:
        finding, tone = "had fewer exceptions than expected", "good"
    else:
        finding, tone = "passed the coverage backtest", "good"
    scope = f" {fmt.format_horizon(settings)} ahead" * (pair_count > 1)
    coverage = fmt.format_coverage(1 - exception_count / outcome_count)
    details = (
        f"Out-of-sample coverage{scope} was {coverage}, against a nominal "
        f"{fmt.format_confidence(settings)}: {fmt.format_count(exception_count, 'exception')} in "
        f"{fmt.format_count(outcome_count, 'price change' if settings.differences else 'return')}."
    )
    if failed:
        details += f" Coverage was too low on {fmt.format_truncated_list(failed)}."
    if len(ranked := symbols.drop_nulls("worst_100").sort("worst_100", "symbol")):
        symbol, coverage = ranked.select("symbol", "worst_100").row(0)
        details += f" In the worst 100-step window, on {symbol}, it was {coverage:.0%}."
    headline = f"The {fmt.format_nominal_coverage(settings)}{scope} {finding}."
    return Assessment(headline, tone, [f"{details} {describe_conditions(summary)}".strip()])


def _format_total_return(total_return: float | None) -> str:
    return "over 1e304" if total_return is None else fmt.format_signed_percentage(total_return)


def _describe_portfolio(summary: SummaryStatistics) -> Iterator[str]:
    chosen, equal, *_ = summary.portfolio.iter_rows(named=True)
    if chosen["rounds"]:
        yield (
            f"The {fmt.format_rule(chosen['rule'], summary.settings)} portfolio returned "
            f"{_format_total_return(chosen['total_return'])} net of transaction costs "
            f"({_format_total_return(chosen['gross_return'])} gross; "
            f"{_format_total_return(chosen['late_return'])} with fills one round late), with a "
            f"maximum drawdown of {chosen['drawdown']:.1%}. Equal weight returned "
            f"{_format_total_return(equal['total_return'])}, with {equal['drawdown']:.1%}."
        )
