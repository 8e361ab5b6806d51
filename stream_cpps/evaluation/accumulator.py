"""Accumulate summary statistics over results, in memory independent of the tick count."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError
from stream_cpps.evaluation import portfolio_metrics, validity
from stream_cpps.evaluation.alarm_metrics import AlarmMetrics
from stream_cpps.evaluation.annualisation import TradingClock
from stream_cpps.evaluation.arrays import SymbolIndex, resize_rows
from stream_cpps.evaluation.diagnostics import generate_data_notes, generate_model_notes
from stream_cpps.evaluation.frames import BASELINES, CHOSEN, RULES, ResultFrames
from stream_cpps.evaluation.interval_metrics import IntervalMetrics
from stream_cpps.evaluation.outcome_join import JoinedResult, join_outcomes
from stream_cpps.evaluation.pairs import Pair, get_first_pair, partition_rows, split_settings
from stream_cpps.evaluation.portfolio_metrics import PortfolioMetrics
from stream_cpps.evaluation.risk_metrics import RiskMetrics
from stream_cpps.evaluation.summary import PortfolioCoverage, SummaryStatistics


class Observer:
    """Receives the rows that the accumulator scores, for the report or the Parquet writer."""

    def on_result(self, joined: JoinedResult) -> None:
        """Called for each result, before its rows are scored."""

    def on_intervals(self, pair: Pair, rows: pl.DataFrame, rolling: NDArray[np.float32]) -> None:
        """Called with the intervals of one pair, and the rolling coverage after each."""

    def on_risk(self, pair: Pair, rows: pl.DataFrame) -> None:
        """Called with the rows of `Result.risk` of one pair."""

    def on_rounds(self, rule: str, rows: pl.DataFrame, path: NDArray[np.float64]) -> None:
        """Called with a rule's rounds, and log wealth and its running peak after each."""


class _HoldingMetrics:
    """Per-symbol weight statistics of the chosen rule."""

    def __init__(self) -> None:
        self.selections = self.in_cash = 0
        self._held_counts, self._weight_sums = np.zeros(0, np.int64), np.zeros(0)
        self._last_weights: dict[str, float] = {}

    def add_result(self, result: ResultFrames, index: SymbolIndex) -> None:
        if result.selections.is_empty():
            return
        names = index.names
        times, weights = result.selections["time"].to_physical(), result.weights
        self.selections += len(times)
        self.in_cash += len(times) - weights["time"].rle_id().n_unique()
        self._held_counts = resize_rows(self._held_counts, len(names))
        self._weight_sums = resize_rows(self._weight_sums, len(names))
        symbols = index.encode_symbols(weights["symbol"])
        self._held_counts += np.bincount(symbols, minlength=len(self._held_counts))
        np.add.at(self._weight_sums, symbols, weights["weight"].to_numpy())
        last_rows = weights.tail(len(names)).filter(pl.col("time").to_physical() == times[-1])
        self._last_weights = dict(last_rows.select("symbol", "weight").iter_rows())

    def build_table(self, names: list[str]) -> pl.DataFrame:
        held = np.flatnonzero(self._held_counts)
        symbols = [names[index] for index in held]
        columns = {
            "symbol": pl.Series(symbols, dtype=pl.String),
            "held": self._held_counts[held] / self.selections,
            "mean_weight": self._weight_sums[held] / self.selections,
            "last_weight": np.array([self._last_weights.get(name, 0.0) for name in symbols]),
        }
        by_weight = -pl.col("mean_weight").abs()
        return pl.DataFrame(columns).sort(by_weight, "symbol")


class SummaryAccumulator:
    def __init__(self, settings: Settings, observers: Iterable[Observer]) -> None:
        self._settings, self._observers = settings, tuple(observers)
        self._tick_count = 0
        self._index = SymbolIndex()
        self._names = self._index.names
        self._pairs = split_settings(settings)
        self._intervals = {
            pair: IntervalMetrics.from_settings(each) for pair, each in self._pairs.items()
        }
        self._holdings, self._risk = _HoldingMetrics(), RiskMetrics(settings)
        self._portfolios = {rule: PortfolioMetrics() for rule in RULES}
        self._clock, self._scored_count, self._covered_count = TradingClock(), 0, 0
        self._alarms = AlarmMetrics()
        self._reasons: Counter[str] = Counter()
        self._symbol_rejects: Counter[str] = Counter()

    def add_result(self, joined: JoinedResult) -> None:
        result = joined.result
        self._tick_count += result.ticks
        self._index.add_symbols(result.symbols)
        for observer in self._observers:
            observer.on_result(joined)
        if "intervals" in joined.matured:
            self._add_intervals(joined.matured["intervals"], is_new=False)
        steps = self._add_intervals(result.intervals, is_new=True)
        if result.earlier_risk.width:
            self._add_risk(joined)
        for rows in joined.iter_batches("selections"):
            self._scored_count += rows["covered"].count()
            self._covered_count += int(rows["covered"].sum())
            self._add_rounds(CHOSEN, rows)
        for rows in joined.iter_batches("baselines"):
            for rule in BASELINES:
                self._add_rounds(rule, rows.filter(pl.col("rule") == rule))
        self._clock.add_times(result.selections["time"].to_physical().to_numpy())
        self._holdings.add_result(result, self._index)
        self._add_rejections(result.rejected)
        self._alarms.add_alarms(result.alarms, steps)

    def _add_intervals(self, rows: pl.DataFrame, is_new: bool) -> pl.DataFrame:
        """Score each pair's rows, and return those of the first pair."""
        groups = partition_rows(rows, self._pairs)
        for pair, group in groups.items():
            symbols = self._index.encode_symbols(group["symbol"])
            rolling = self._intervals[pair].add_intervals(group, symbols, len(self._names), is_new)
            for observer in self._observers:
                observer.on_intervals(pair, group, rolling)
        return groups[get_first_pair(self._settings)]

    def _add_risk(self, joined: JoinedResult) -> None:
        self._risk.add_times(joined.result.risk)
        for rows in joined.iter_batches("risk"):
            for pair, group in self._risk.add_rows(rows).items():
                for observer in self._observers:
                    observer.on_risk(pair, group)

    def _add_rounds(self, rule: str, rows: pl.DataFrame) -> None:
        path = self._portfolios[rule].add_rounds(rows)
        for observer in self._observers:
            observer.on_rounds(rule, rows, path)

    def _add_rejections(self, rejected: pl.DataFrame) -> None:
        if len(rejected):
            for symbol, reason, count in rejected.group_by("symbol", "reason").len().rows():
                self._reasons[reason] += count
                self._symbol_rejects[symbol] += count * (reason not in validity.IGNORED_REASONS)

    def _build_symbol_table(self, pair: Pair, rejected_fraction: float) -> pl.DataFrame:
        symbols = self._intervals[pair].build_table(self._names)
        counts = [self._symbol_rejects[symbol] for symbol in symbols["symbol"]]
        symbols = validity.invalidate_backtests(
            symbols.with_columns(rejected=pl.Series(counts, dtype=pl.Int64)),
            self._tick_count - self._reasons.total(),
            self._pairs[pair].warmup_steps,
            rejected_fraction,
        )
        return symbols.with_columns(confidence=pair[0], horizon=pl.lit(pair[1], pl.Int64))

    def compute_statistics(self) -> SummaryStatistics:
        holdings, clock, alarms = self._holdings, self._clock, self._alarms
        rows = [{"rule": rule, **self._portfolios[rule].compute_metrics(clock)} for rule in RULES]
        rounds, scored = rows[0]["rounds"], self._scored_count
        rejected_fraction = validity.compute_rejected_fraction(self._reasons, self._tick_count)
        symbols = pl.concat(self._build_symbol_table(x, rejected_fraction) for x in self._pairs)
        summary = SummaryStatistics(
            settings=self._settings,
            ticks=self._tick_count,
            selections=holdings.selections,
            in_cash=holdings.in_cash,
            first_selection=clock.first if holdings.selections else None,
            last_selection=clock.last if holdings.selections else None,
            rounds_per_year=clock.compute_annual_frequency(rounds),
            band=PortfolioCoverage(scored, self._covered_count / scored if scored else None),
            symbols=symbols,
            portfolio=pl.DataFrame(rows, portfolio_metrics.SCHEMA),
            holdings=holdings.build_table(self._names),
            risk=self._risk.build_table(symbols["valid"].all()),
            round_name=self._risk.round_name,
            risk_exceptions=self._risk.build_exceptions(),
            alarms=_build_count_table("kind", +alarms.counts),
            latest_alarms=alarms.build_latest(),
            bad_prints=alarms.build_bad_prints(),
            rejected=_build_count_table("reason", self._reasons),
            rejected_fraction=rejected_fraction,
        )
        ruined = [rule for rule in RULES if self._portfolios[rule].is_ruined]
        data_notes = tuple(generate_data_notes(summary, alarms))
        notes = (*data_notes, *generate_model_notes(summary, alarms, ruined))
        return replace(summary, notes=notes, data_notes=data_notes)


def _build_count_table(name: str, counts: Counter[str]) -> pl.DataFrame:
    frame = pl.DataFrame(list(counts.items()), {name: pl.String, "count": pl.Int64}, orient="row")
    return frame.sort("count", name, descending=[True, False])


def accumulate_statistics(
    results: Iterable[ResultFrames], observers: Iterable[Observer] = ()
) -> SummaryStatistics:
    """Return the statistics of one engine's successive runs, as if they had been one run."""
    accumulator = None
    for joined in join_outcomes(results):
        accumulator = accumulator or SummaryAccumulator(joined.result.settings, observers)
        accumulator.add_result(joined)
    if accumulator is None:
        raise InputError("results is empty. Give at least one Result to summarise.")
    return accumulator.compute_statistics()
