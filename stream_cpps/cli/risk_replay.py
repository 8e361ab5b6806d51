"""Replay prices with a file's positions, chunk by chunk, for the `risk` command."""

import difflib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from typing import Any

import polars as pl

from stream_cpps.common.timestamps import DAY
from stream_cpps.config.settings import Settings
from stream_cpps.engine.engine import Engine
from stream_cpps.engine.recorded_input import replay_recorded_ticks
from stream_cpps.engine.result import Result
from stream_cpps.errors import InputError
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.accumulator import Observer, accumulate_statistics
from stream_cpps.evaluation.pairs import Pair
from stream_cpps.evaluation.position_risk import PositionRisk
from stream_cpps.evaluation.risk_metrics import get_risk_pairs
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.events import Risk
from stream_cpps.io.raw_table import TIME
from stream_cpps.io.reader import TickChunks
from stream_cpps.io.splits import locate_adjustments

_TIME = pl.col("time").to_physical()
_POSITION_SCHEMA = pl.Schema(
    {
        "symbol": pl.String(),
        **dict.fromkeys(("quantity", "multiplier", "price"), pl.Float64()),
        "time": TIME,
        **dict.fromkeys(("market_value", "standalone_var", "contribution"), pl.Float64()),
        "stale": pl.Boolean(),
    }
)


class _LastOutcomes(Observer):
    def __init__(self) -> None:
        self.rows: dict[Pair, dict[str, Any]] = {}

    def on_risk(self, pair: Pair, rows: pl.DataFrame) -> None:
        for row in rows.drop_nulls("pnl").tail(1).cast({TIME: pl.Int64}).iter_rows(named=True):
            self.rows[pair] = row


def _validate_symbols(held: Iterable[str], known: list[str]) -> None:
    if not (unknown := sorted({*held} - {*known})):
        return
    spellings = {symbol.casefold(): symbol for symbol in known}
    similar = difflib.get_close_matches(unknown[0].casefold(), spellings, 1)
    hint = f" (did you mean {spellings[similar[0]]!r}?)" if similar else ""
    names = [f"{unknown[0]!r}{hint}", *map(repr, unknown[1:])]
    raise InputError(
        f"The positions name symbols with no prices: {fmt.format_truncated_list(names)}. Correct "
        f"them, or add their prices. There are prices for {fmt.format_truncated_list(known)}."
    )


class RiskReplay:
    """`positions` is from `read_positions`. Without times, they are the quantities held now."""

    def __init__(
        self, settings: Settings, chunks: TickChunks, positions: pl.DataFrame,
        splits: pl.DataFrame | None,
    ) -> None:  # fmt: skip
        self._held = positions.filter(pl.col("quantity") != 0)["symbol"].unique().implode()
        _validate_symbols(self._held[0], chunks.symbols)
        self._engine, self._chunks = Engine.from_settings(settings), chunks
        self._positions, self._splits = positions, splits
        self._snapshot_time = positions["time"].to_physical()[-1] if "time" in positions else None
        self._last_time = 0
        self._last_prices: dict[str, tuple[int, float]] = {}

    def _undo_splits(self) -> pl.DataFrame:
        """Return the quantities at the first price, which the splits turn into those held now."""
        ratios, last_times = dict[str, float](), dict[str, int]()
        for ticks in self._chunks if self._splits is not None else ():
            for _, symbol, ratio in locate_adjustments(self._splits, ticks, last_times):
                ratios[symbol] = ratios.get(symbol, 1.0) * ratio
            priced = ticks.filter(pl.col("price").is_finite(), pl.col("price") > 0)
            last_times |= priced.group_by("symbol").agg(_TIME.max()).iter_rows()
        divisor = pl.col("symbol").replace_strict(ratios, default=1.0, return_dtype=pl.Float64)
        return self._positions.with_columns(pl.col("quantity") / divisor)

    def _run_chunks(self, on_progress: Callable[[float], object]) -> Iterator[Result]:
        engine, is_dated = self._engine, self._snapshot_time is not None
        remaining = self._positions if is_dated else self._undo_splits()
        for ticks in filter(len, self._chunks):
            self._last_time = ticks["time"].to_physical()[-1]
            count = len(remaining)
            if is_dated:
                count = remaining["time"].to_physical().search_sorted(self._last_time, "right")
            due, remaining = remaining[:count] if count else None, remaining[count:]
            yield engine.run(ticks, adjustments=self._splits, positions=due, more=True)
            on_progress(engine.tick_count / len(self._chunks))
        # Close the last bar and round, which a symbol with no last price leaves open.
        end_time = self._last_time + max(7 * DAY, engine.settings.bar_length)
        yield replay_recorded_ticks(engine, ticks.clear(), [(0, end_time)], None)
        if len(remaining):
            self._set_last_snapshot(remaining.filter(self._snapshot_time == _TIME))

    def _record_result(self, result: Result) -> Result:
        """Keep the held symbols' last prices, and drop the other symbols' alarms."""
        is_held = pl.col("symbol").is_in(self._held)
        steps = result.intervals.select("symbol", _TIME, "price").filter(is_held)
        for symbol, time, price in steps.unique("symbol", keep="last").iter_rows():
            self._last_prices[symbol] = time, price
        is_simulated = pl.col("kind").is_in(["suspended", "resumed"])
        return replace(result, alarms=result.alarms.filter(is_held, ~is_simulated))

    def _set_last_snapshot(self, snapshot: pl.DataFrame) -> None:
        """Set positions dated after the last price. Their quantities include splits up to then."""
        splits = (
            () if self._splits is None else self._splits.select(_TIME, "symbol", "ratio").rows()
        )
        for split_time, symbol, ratio in splits:
            time, price = self._last_prices.get(symbol, (split_time, 0.0))
            if time < split_time <= self._snapshot_time:
                self._engine.adjust(symbol, ratio)
                self._last_prices[symbol] = time, price / ratio
        self._engine.set_positions(dict(snapshot["symbol", "quantity"].iter_rows()))

    def _query_risks(self) -> tuple[list[Risk], list[str]]:
        """Return the risk at each calibrated pair, and the notes. It is an error if none is."""
        risks, errors = [], list[InputError]()
        for confidence, horizon in get_risk_pairs(self._engine.settings):
            try:
                risks.append(self._engine.get_risk(confidence=confidence, horizon=horizon))
            except InputError as error:
                errors.append(error)
        if not risks:
            raise errors[0]
        return risks, [*dict.fromkeys(map(str, errors))]

    def _build_positions(self, risk: Risk) -> pl.DataFrame:
        engine, rows, stale = self._engine, [], set(risk.stale)
        for symbol, quantity in (engine.positions or {}).items():
            time, price = self._last_prices[symbol]
            multiplier = engine.settings.multipliers.get(symbol, 1.0)
            alone = engine.get_risk(
                {symbol: quantity}, confidence=risk.confidence, horizon=risk.horizon
            )
            rows.append(
                (
                    symbol, float(f"{quantity:.15g}"), multiplier, price, time, alone.market_value,
                    alone.value_at_risk, risk.contributions[symbol], symbol in stale,
                )
            )  # fmt: skip
        table = pl.DataFrame(rows, _POSITION_SCHEMA, orient="row")
        return table.sort(-pl.col("contribution").abs(), "symbol")

    def measure_risk(
        self, observers: Iterable[Observer], on_progress: Callable[[float], object]
    ) -> PositionRisk:
        results, outcomes = map(self._record_result, self._run_chunks(on_progress)), _LastOutcomes()
        summary = accumulate_statistics(results, [*observers, outcomes])
        risks, calibration_notes = self._query_risks()
        positions = self._build_positions(first := risks[0])
        return PositionRisk(
            time=self._last_time,
            positions_time=self._snapshot_time,
            risks=risks,
            positions=positions,
            last_outcome=outcomes.rows.get((first.confidence, first.horizon)),
            summary=summary,
            notes=(*_check_prices(positions, summary), *calibration_notes, *summary.data_notes),
        )


def _check_prices(positions: pl.DataFrame, summary: SummaryStatistics) -> Iterator[str]:
    if stale := positions.filter("stale").select("symbol", _TIME).rows():
        yield (
            f"The last price is stale, frozen or an outlier: "
            f"{fmt.format_dated_symbols(stale)}. Such a position is valued at that price, and VaR "
            "omits any move since."
        )
    jumps = summary.latest_alarms.filter(kind="jump").join(positions, ["symbol", "time"], "semi")
    if len(jumps):
        yield (
            f"The last price of {fmt.format_truncated_list(jumps['symbol'].to_list())} is a jump "
            "that no later price confirms. If it is a bad print or a split, the figures are wrong."
        )
