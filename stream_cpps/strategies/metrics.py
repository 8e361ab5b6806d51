"""Out-of-sample statistics of signals."""

import math
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import msgspec
import polars as pl

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.errors import InputError
from stream_cpps.io.frame_spool import FrameSpool
from stream_cpps.io.quality_checks import LARGE_RETURN
from stream_cpps.strategies.backtest import NEXT_PRICE, Tester, accumulate_balance, simulate_trades
from stream_cpps.strategies.features import compute_direction_label
from stream_cpps.strategies.proportions import ProportionEstimator
from stream_cpps.strategies.trade_statistics import compute_trade_statistics, downsample_trades

CONFIDENCE_LEVELS = (0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99)
HORIZONS_PER_BLOCK = 10
SET_SIZES = ("empty", "single", "multiple")

_LABEL = pl.col("label")
_REQUIRED = ["position", "realised"]  # for a step to be scored


@dataclass(frozen=True, eq=False)
class Scorecard:
    """`figures` is what `--json` prints. `trades` are the backtest's.

    `late_trades` are the same, filled one step late. A profit that they lose may be bid-ask
    bounce, since the price that triggered a signal is not executable.
    """

    figures: dict[str, Any]
    trades: pl.DataFrame
    late_trades: pl.DataFrame

    def to_json(self) -> str:
        return msgspec.json.encode(self.figures).decode()


def score_signals(steps: pl.DataFrame, tester: Tester) -> Scorecard:
    """Score the steps that have a signal and a realised return, and backtest them.

    Parameters
    ----------
    steps
        `Result.signals` with the column `realised`, or the result of `Strategy.forward`.
    tester
        The backtest's parameters. A trade on a return within its `markup` counts as incorrect.
    """
    if "realised" not in steps.columns:
        raise InputError(
            "steps has no column 'realised'. From an engine's result, pass "
            "result.signals.with_columns(result.intervals['realised'])."
        )
    return score_chunks([steps.with_columns(NEXT_PRICE)], tester, downsample=False)


def score_chunks(chunks: Iterable[pl.DataFrame], tester: Tester, downsample: bool) -> Scorecard:
    """Score consecutive steps with `NEXT_PRICE`, in several passes over `chunks`.

    With `downsample`, memory is flat, and the scorecard has only the trades that a plot needs.
    """
    scored_symbols, staked_symbols, times = set[str](), set[str](), list[int]()
    for steps in chunks:
        staked_symbols.update(steps.drop_nulls("position")["symbol"].unique())
        if len(rows := steps.drop_nulls(_REQUIRED)):
            scored_symbols.update(rows["symbol"].unique())
            times += rows["time"].to_physical().gather([0, -1]).to_list()
    if not times:
        raise InputError("No signal has a realised return. Use more rows, or a shorter horizon.")
    figures = {
        "start": format_rfc3339(times[0]),
        "end": format_rfc3339(times[-1]),
        "symbols": len(scored_symbols),
        **_score_predictions(chunks, tester, len(scored_symbols)),
    }
    trades, trade_lists = FrameSpool(simulate_trades(chunks, tester)), []
    trade_count = sum(map(len, trades))
    for key, late in (("tester", False), ("late_tester", True)):
        curve = partial(accumulate_balance, trades, len(staked_symbols), late)
        figures[key] = compute_trade_statistics(curve(), trade_count)
        trade_lists.append(
            pl.concat(downsample_trades(curve(), trade_count) if downsample else curve())
        )
    return Scorecard(figures | {"jumps": list(_find_jumps(chunks))}, *trade_lists)


def _score_predictions(
    chunks: Iterable[pl.DataFrame], tester: Tester, symbol_count: int
) -> dict[str, Any]:
    """The base rate is the accuracy of always buying or always selling, on the traded steps."""
    set_size = pl.col("down").cast(pl.Int8) + pl.col("up")
    expressions: dict[Any, pl.Expr] = {
        "flat": _LABEL == 0,
        "covered": pl.when(_LABEL > 0).then("up").when(_LABEL < 0).then("down"),
        "down": pl.when(_LABEL < 0).then("down"),
        "up": pl.when(_LABEL > 0).then("up"),
        **{name: pl.when(set_size == size).then(True) for size, name in enumerate(SET_SIZES)},
    }
    for level in (None, *CONFIDENCE_LEVELS):
        position = pl.col("position") if level is None else _compute_position(level)
        hits = {"correct": position.sign() == _LABEL, "up": _LABEL > 0, "down": _LABEL < 0}
        expressions |= {
            (level, name): pl.when(position != 0).then(hit) for name, hit in hits.items()
        }
    block_size = HORIZONS_PER_BLOCK * tester.horizon * symbol_count  # symbols are correlated
    estimator = ProportionEstimator(expressions, block_size)
    for steps in chunks:
        estimator.add_rows(
            steps.drop_nulls(_REQUIRED).with_columns(compute_direction_label(tester.markup))
        )
    estimates = estimator.compute_proportions()
    step_count = estimates["flat"].cases

    def describe_trading(level: float | None) -> dict[str, Any]:
        accuracy = estimates[level, "correct"]
        base_rate = max(estimates[level, name].value or 0.0 for name in ("up", "down"))
        return {
            "traded": accuracy.cases,
            "trade_rate": accuracy.cases / step_count,
            "trade_accuracy": accuracy.value,
            "trade_accuracy_error": accuracy.error,
            "base_rate": base_rate if accuracy.cases else None,
        }

    return {
        "steps": step_count,
        **describe_trading(None),
        "coverage": estimates["covered"].value,
        "coverage_error": estimates["covered"].error,
        "class_coverage": {name: estimates[name] for name in ("down", "up")},
        "flat_rate": estimates["flat"].value,
        "sets": {name: estimates[name].cases for name in SET_SIZES},
        "levels": [{"confidence": level, **describe_trading(level)} for level in CONFIDENCE_LEVELS],
    }


def _find_jumps(chunks: Iterable[pl.DataFrame]) -> Iterator[dict[str, str]]:
    """Yield the price changes so large that they may be splits or bad prints."""
    is_jump = pl.col("price").log().diff().over("symbol").abs() >= math.log(LARGE_RETURN)
    last_steps: list[pl.DataFrame] = []
    for steps in chunks:
        rows = pl.concat(
            [*last_steps, steps.select(pl.col("time").to_physical(), "symbol", "price")]
        )
        last_steps = [rows.unique("symbol", keep="last")]
        for time, symbol, _ in rows.filter(is_jump).iter_rows():
            yield {"time": format_rfc3339(time), "symbol": symbol}


def _compute_position(confidence: float) -> pl.Expr:
    """Trade where exactly one p-value exceeds `1 - confidence`."""
    down, up = (pl.col(name) > round(1 - confidence, 9) for name in ("p_down", "p_up"))
    return up.cast(pl.Int8) - down.cast(pl.Int8)
