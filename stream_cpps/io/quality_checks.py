"""Data quality checks: gaps, duplicates, splits, jumps and invalid prices."""

from dataclasses import dataclass, field
from typing import Any

import polars as pl

from stream_cpps.common.timestamps import DAY
from stream_cpps.io.bar_frequency import format_duration, format_time
from stream_cpps.io.reader import TickChunks
from stream_cpps.io.unit_checks import find_input_violation

SPLIT_RATIOS = (1.5, 2, 3, 4, 5, 6, 7, 8, 10, 15, 20, 25, 30, 40, 50)
SPLIT_TOLERANCE = 0.1  # a day's return on top of the split
LARGE_RETURN = 1.45
MAX_EXAMPLES = 3
BAD_PRINT_STEPS, BAD_PRINT_RESIDUAL = 2, 0.25  # as in `core.outliers`
_VALID = pl.when(pl.col("price").is_finite() & (pl.col("price") > 0)).then("price")
_PREVIOUS = _VALID.forward_fill().shift().over("symbol").alias("previous_price")
_GAP = pl.col("time").diff().over("symbol").alias("gap")
_STEP = (  # a count of the symbol's valid prices, which goes on from the last chunk's
    pl.col("step").first().fill_null(0) + _VALID.is_not_null().cum_sum()
    - _VALID.first().is_not_null()
).over("symbol")  # fmt: skip
_ADVICE = {
    "gap": "gaps of over 4 days and 5 times the median spacing",
    "repeat": "bars with the previous bar's timestamp; each counts as a step",
    "split": "likely splits; use adjusted prices, or pass them as adjustments",
    "bad_print": "bad prints: jumps that were reversed within two ticks",
    "jump": "other jumps of 45% or more; check for wrong prices or mixed symbols",
    "unusable": "prices that are zero, negative or infinite, which the engine will reject",
    "range": "closes outside their bar's high and low; check the columns",
}


@dataclass
class QualityIssue:
    kind: str
    meaning: str
    count: int = 0
    examples: list[str] = field(default_factory=list)


def _build_predicates(ticks: pl.DataFrame, has_bars: bool, has_prices: bool) -> dict[str, pl.Expr]:
    gap, price = pl.col("gap"), pl.col("price")
    is_gap = (gap > 4.5 * DAY) & (gap > 5 * gap.filter(gap > 0).median().over("symbol"))
    predicates = {"gap": is_gap, "repeat": (gap == 0) & has_bars}
    if not has_prices:
        return predicates
    predicates["unusable"] = _VALID.is_null()
    if "high" in ticks:
        predicates["range"] = (price > 1.001 * pl.col("high")) | (price < 0.999 * pl.col("low"))
    return predicates


def _select_jumps(steps: pl.DataFrame) -> pl.DataFrame:
    """Return the large returns, with `kind` as if none were reversed."""
    price_ratio = _VALID / pl.col("previous_price")
    size = pl.max_horizontal(price_ratio, 1 / price_ratio)
    is_round = pl.any_horizontal((size / n - 1).abs() < SPLIT_TOLERANCE for n in SPLIT_RATIOS)
    is_split = is_round & (pl.col("gap") > DAY / 4)  # a split takes effect between sessions
    kind = pl.when(is_split).then(pl.lit("split")).otherwise(pl.lit("jump"))
    columns = "time", "symbol", "step", "previous_price", "price"
    return steps.filter(is_split | (size >= LARGE_RETURN)).select(*columns, kind=kind)


def _mark_bad_prints(jumps: pl.DataFrame) -> list[dict[str, Any]]:
    """Merge each jump and its reversal into one row of the kind `bad_print`."""
    rows, open_jumps = [], dict[str, dict[str, Any]]()
    for row in jumps.iter_rows(named=True):
        jump = open_jumps.pop(row["symbol"], None)
        if jump and row["step"] - jump["step"] <= BAD_PRINT_STEPS:
            first, second = (
                abs(each["price"] / each["previous_price"] - 1) for each in (jump, row)
            )
            net_return = row["price"] / jump["previous_price"] - 1
            if abs(net_return) < BAD_PRINT_RESIDUAL * min(first, second):
                jump["kind"] = "bad_print"
                continue
        rows.append(row)
        open_jumps[row["symbol"]] = row
    return rows


def _format_example(kind: str, tick: dict[str, Any]) -> str:
    detail = f"after {format_duration(tick['gap'])}" if kind == "gap" else f"{tick['price']:g}"
    previous = f"{tick['previous_price']:g} to " if "kind" in tick else ""
    return f"{tick['symbol']} at {format_time(tick['time'])}: {previous}{detail}"


def find_quality_issues(chunks: TickChunks) -> tuple[int | None, list[QualityIssue]]:
    """Return the median ns between a symbol's ticks, and the issues found."""
    issues = {kind: QualityIssue(kind, meaning) for kind, meaning in _ADVICE.items()}
    if violation := find_input_violation(chunks):
        meaning = f"{violation.message} Until then, `replay` rejects this input"
        issues = {"unit": QualityIssue(violation.kind, meaning, violation.tick_count)} | issues
    issues |= {note: QualityIssue("ignored", note, 1) for r in chunks.reports for note in r.notes}
    has_bars, options = all(report.bar for report in chunks.reports), chunks.options
    has_prices = not (violation or options.returns or options.differences)
    last, spacings = pl.DataFrame(schema={"step": pl.Int64}), list[int]()
    jumps = list[pl.DataFrame]()
    for chunk in chunks:
        ticks = pl.concat([last, chunk.with_columns(pl.col("time").to_physical())], how="diagonal")
        ticks = ticks.with_columns(_STEP)
        steps = ticks.with_columns(_GAP, _PREVIOUS)[len(last) :]
        last = ticks.unique("symbol", keep="last")
        jumps += [_select_jumps(steps)] if has_prices else []
        if len(gaps := steps["gap"].filter(steps["gap"] > 0)):
            spacings.append(gaps.sort()[len(gaps) // 2])
        for kind, predicate in _build_predicates(steps, has_bars, has_prices).items():
            found, issue = steps.filter(predicate), issues[kind]
            issue.count += len(found)
            examples = found.head(MAX_EXAMPLES - len(issue.examples)).rows(named=True)
            issue.examples += [_format_example(kind, tick) for tick in examples]
    for jump in _mark_bad_prints(pl.concat(jumps)) if jumps else ():
        issue = issues[jump["kind"]]
        issue.count += 1
        issue.examples += [_format_example(issue.kind, jump)] * (issue.count <= MAX_EXAMPLES)
    spacing = sorted(spacings)[len(spacings) // 2] if spacings else None
    return spacing, [issue for issue in issues.values() if issue.count]
