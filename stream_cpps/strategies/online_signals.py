"""An engine's signals, joined with their steps and realised returns, in flat memory."""

from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date

import polars as pl
from msgspec.structs import replace

from stream_cpps.config.settings import Settings
from stream_cpps.config.signals import Signals
from stream_cpps.engine.engine import Engine
from stream_cpps.errors import InputError
from stream_cpps.io.frame_spool import FrameSpool
from stream_cpps.strategies.backtest import NEXT_PRICE
from stream_cpps.strategies.features import compute_realised_return, find_forward_start


class SignalChunks:
    """Chunks of steps with their signal, `realised` and `next_price`. It can be iterated again.

    `position` is null during a symbol's warm-up, and before the `forward` period.
    """

    def __init__(
        self,
        chunks: Iterable[pl.DataFrame],
        settings: Settings,
        forward: float | date | None = None,
    ) -> None:
        self._signals = FrameSpool(_generate_signals(chunks, settings))
        self._outcomes = FrameSpool(
            _compute_outcomes(reversed(self._signals), settings.horizons[0])
        )
        self._forward_start = 0 if forward is None else find_forward_start(self._signals, forward)

    def __iter__(self) -> Iterator[pl.DataFrame]:
        start = self._forward_start
        for signals, outcomes in zip(self._signals, reversed(self._outcomes), strict=True):
            position = pl.when(pl.int_range(pl.len()) >= start).then("position")
            rows = signals.with_columns(position, outcomes["next_price"])
            yield rows.insert_column(rows.get_column_index("low") + 1, outcomes["realised"])
            start -= len(signals)


def _generate_signals(chunks: Iterable[pl.DataFrame], settings: Settings) -> Iterator[pl.DataFrame]:
    settings = replace(settings, signals=settings.signals or Signals(), every=None, returns=False)
    engine, step_counts = Engine.from_settings(settings), Counter[str]()
    for steps in filter(len, chunks):
        step_counts.update(dict(steps["symbol"].value_counts().iter_rows()))
        signals = engine.run(steps, more=True).signals.drop("price", "action")
        yield _join_signals(steps.select("time", "symbol", "price", "high", "low"), signals)
    max_step_count = max(step_counts.values(), default=0)
    if max_step_count <= (required := settings.warmup_steps + settings.horizons[0]):
        raise InputError(
            f"No symbol has more than {max_step_count:,} steps, but scoring requires over "
            f"{required:,}. Use more rows, shorter bars, or a lower warmup."
        )


def _join_signals(steps: pl.DataFrame, signals: pl.DataFrame) -> pl.DataFrame:
    keys = ["time", "symbol"]
    if len(signals) == len(steps):  # no symbol is in its warm-up
        return steps.hstack(signals.drop(keys))
    # Steps can share a time, and a warm-up can end among them, so they are paired from the last.
    rank = pl.int_range(pl.len(), 0, -1).over(keys)
    steps, signals = steps.with_columns(rank=rank), signals.with_columns(rank=rank)
    return steps.join(signals, [*keys, "rank"], "left", maintain_order="left").drop("rank")


def _compute_outcomes(
    reversed_chunks: Iterable[pl.DataFrame], horizon: int
) -> Iterator[pl.DataFrame]:
    """Yield `realised` and `next_price`, last chunk first, since they depend on later steps."""
    later_steps: list[pl.DataFrame] = []
    for steps in reversed_chunks:
        prices = pl.concat([steps.select("symbol", "price"), *later_steps])
        yield prices.select(compute_realised_return(horizon).over("symbol"), NEXT_PRICE)[
            : len(steps)
        ]
        later_steps = [prices.filter(pl.int_range(pl.len()).over("symbol") < horizon)]
