"""Backtest signals with a transaction cost, a stop loss and a take profit."""

import math
from collections import defaultdict, deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Annotated, Any

import numpy as np
import polars as pl
from msgspec import Meta

from stream_cpps import config
from stream_cpps.errors import InputError

VOLATILITY_STEPS = 100
STOP_VOLATILITIES, TAKE_VOLATILITIES = 4.0, 1.6

PriceLimit = Annotated[float, Meta(gt=0)]

_PRICE = pl.col("price")
NEXT_PRICE = _PRICE.shift(-1).over("symbol").fill_null(_PRICE).alias("next_price")


class Tester(config.ValidatedStruct, frozen=True):
    """A backtester that enters at a signal's price, and holds one trade per symbol.

    Parameters
    ----------
    horizon
        The maximum duration of a trade, in steps.
    markup
        The transaction cost of a round trip, as a fraction of the entry price.
    stop, take
        The stop loss and take profit, as fractions of the entry price. The defaults are 4 and
        1.6 times the volatility of the last 100 steps. `inf` disables a limit.
    """

    __test__ = False  # pytest would collect the class because of its name

    horizon: Annotated[int, Meta(ge=1)] = 5
    markup: Annotated[float, Meta(ge=0, lt=0.5)] = 0.0001
    stop: PriceLimit | None = None
    take: PriceLimit | None = None

    def trade(self, steps: pl.DataFrame, late: bool = False) -> pl.DataFrame:
        """Return the closed trades, in order of closing, with the balance after each.

        Each symbol with signals gets an equal, fixed stake. Profits are not reinvested.

        Parameters
        ----------
        steps
            `time, symbol, price, position` in time order, and optionally `high, low`.
        late
            Make the same trades, but fill each entry and exit at the next step's price.
        """
        if steps.is_empty() or {"time", "symbol", "price", "position"} - set(steps.columns):
            raise InputError("steps needs rows of time, symbol, price and position.")
        trades = simulate_trades([steps.with_columns(NEXT_PRICE)], self)
        symbol_count = steps.drop_nulls("position")["symbol"].n_unique()
        return pl.concat(accumulate_balance(trades, symbol_count, late))


@dataclass(slots=True)
class _OpenTrade:
    time: Any
    position: float
    price: float
    next_price: float
    stop: float
    take: float
    age: int = 0


def simulate_trades(chunks: Iterable[pl.DataFrame], tester: Tester) -> Iterator[pl.DataFrame]:
    """Yield the closed trades in order of time, then of their symbols' first step.

    `chunks` are consecutive steps with `NEXT_PRICE`. `late_profit` is with fills at that price.
    """
    simulator, held_back = _TradeSimulator(tester), list[pl.DataFrame]()
    for steps in chunks:
        trades = pl.concat([*held_back, simulator.process_steps(steps)])
        trades = trades.sort("closed", "symbol_index", maintain_order=True)
        is_last_time = pl.col("closed") == pl.col("closed").max()  # the next chunk may tie with it
        held_back = [trades.filter(is_last_time)]
        yield trades.filter(~is_last_time)
    yield from held_back


def accumulate_balance(
    chunks: Iterable[pl.DataFrame], symbol_count: int, late: bool
) -> Iterator[pl.DataFrame]:
    """Yield the chunks of `simulate_trades` in the format of `Tester.trade`."""
    totals = np.zeros(1)
    for trades in chunks:
        profits = trades["late_profit" if late else "profit"]
        totals = np.cumsum(np.r_[totals[-1], profits.to_numpy()])
        yield trades.drop("late_profit", "symbol_index").with_columns(
            profit=profits, balance=pl.Series(totals[1:]) / max(symbol_count, 1)
        )


class _TradeSimulator:
    def __init__(self, tester: Tester) -> None:
        self._tester = tester
        self._symbol_indexes: dict[Any, int] = {}
        self._open_trades: dict[Any, _OpenTrade] = {}
        self._log_prices = defaultdict[Any, deque[float]](
            lambda: deque(maxlen=VOLATILITY_STEPS + 1)
        )

    def process_steps(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Return the trades that `steps` close."""
        for symbol in steps["symbol"].unique(maintain_order=True):
            self._symbol_indexes.setdefault(symbol, len(self._symbol_indexes))
        rows = steps.select(
            pl.col("time").to_physical(), "symbol", "position", "price", "next_price",
            *(pl.col(name if name in steps else "price").alias(name) for name in ("high", "low")),
            log_price=_PRICE.log(),
        )  # fmt: skip
        closed = []
        for time, symbol, position, price, next_price, high, low, log_price in rows.iter_rows():
            self._log_prices[symbol].append(log_price)
            trade = self._open_trades.get(symbol)
            if trade and (result := self._check_exit(trade, price, next_price, high, low)):
                entry = self._symbol_indexes[symbol], symbol, trade.position, trade.price
                closed.append((*entry, result[0], trade.time, time, *result[1:]))
                del self._open_trades[symbol]
            if position and symbol not in self._open_trades:
                limits = self._compute_limits(self._log_prices[symbol])
                self._open_trades[symbol] = _OpenTrade(time, position, price, next_price, *limits)
        schema: dict[str, Any] = {
            "symbol_index": pl.Int64, **rows.select("symbol", "position", "price").schema,
            "exit": pl.String, "opened": rows["time"].dtype, "closed": rows["time"].dtype,
            "profit": pl.Float64, "late_profit": pl.Float64,
        }  # fmt: skip
        trades = pl.DataFrame(closed, schema, orient="row")
        return trades.with_columns(pl.col("opened", "closed").cast(steps["time"].dtype))

    def _compute_limits(self, log_prices: deque[float]) -> tuple[float, float]:
        """Return the stop loss and take profit, from the root mean square of the log returns."""
        prices = list(log_prices)
        volatility = math.dist(prices[1:], prices[:-1]) / math.sqrt(max(len(prices) - 1, 1))
        volatility = volatility if volatility > 1e-9 else math.inf
        stop, take = self._tester.stop, self._tester.take
        return stop or STOP_VOLATILITIES * volatility, take or TAKE_VOLATILITIES * volatility

    def _check_exit(
        self, trade: _OpenTrade, price: float, next_price: float, high: float, low: float
    ) -> tuple[str, float, float] | None:
        """Age `trade` by one step. If it closes, return the reason, profit and late profit."""
        trade.age += 1
        side, size = math.copysign(1, trade.position), abs(trade.position)
        extremes = side * (low / trade.price - 1), side * (high / trade.price - 1)
        hit = _find_limit_hit(min(extremes), max(extremes), trade.stop, trade.take)
        if not hit and trade.age < self._tester.horizon:
            return None
        reason, gain = hit or ("time", None)
        gain = side * (price / trade.price - 1) if gain is None else gain
        late_gain, markup = side * (next_price / trade.next_price - 1), self._tester.markup
        return reason, size * (gain - markup), size * (late_gain - markup)


def _find_limit_hit(
    worst: float, best: float, stop: float, take: float
) -> tuple[str, float | None] | None:
    """Return the limit that a bar reached, and the return there. The stop has priority.

    The return is None if the bar gapped past the limit, so that no order could fill at it.
    """
    if worst <= -stop:
        return "stop", -stop if best >= -stop else None
    if best >= take:
        return "take", take if worst <= take else None
    return None
