"""`Result`: the frames of a run, with their summary, report and pandas conversions."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np
import polars as pl
from numpy.typing import NDArray

from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.errors import UserError
from stream_cpps.evaluation.frames import BASELINES, RULES, ResultFrames
from stream_cpps.evaluation.pairs import resolve_pair

if TYPE_CHECKING:
    import pandas as pd
    from plotly.graph_objects import Figure

    from stream_cpps.reporting.summary import Summary


class Result(ResultFrames):
    """The output of `Engine.run`, as polars frames. docs/results.md lists their columns.

    Each frame is in event order. An outcome that is not yet known is null.
    """

    def __repr__(self) -> str:
        sizes = ", ".join(f"{name}: {len(frame):,}" for name, frame in self.frames().items())
        return f"<Result with rows of {sizes}>"

    def summary(self) -> Summary:
        """Return the coverage backtests, and the portfolio's statistics beside the baselines'."""
        from stream_cpps.reporting.summary import summarise

        return summarise([self])

    def report(self, path: str | os.PathLike[str], title: str = "Replay") -> None:
        """Write the summary and its plots to `path`, as one HTML file that works offline."""
        from stream_cpps.reporting.html.downsampling import PlotDownsampler
        from stream_cpps.reporting.html.report import render_report
        from stream_cpps.reporting.summary import summarise

        with write_atomically(path) as file:
            downsampler = PlotDownsampler()
            file.write(render_report(summarise([self], [downsampler]), downsampler, title))

    def plot(
        self, symbol: str, confidence: float | None = None, horizon: int | None = None
    ) -> Figure:
        """Plot one symbol's intervals, returns, exceptions, alarms, rolling coverage and alpha.

        Parameters
        ----------
        symbol
            A symbol with at least one scored interval.
        confidence, horizon
            One of the engine's levels, as 1 - alpha, and of its horizons. By default, the first.

        Returns
        -------
        plotly.graph_objects.Figure
            A notebook displays it. Over 4,096 steps are downsampled, keeping their extremes.

        Examples
        --------
        >>> from stream_cpps import Engine, synthetic_ticks
        >>> Engine().run(synthetic_ticks(300)).plot("SYN0").layout.title.text
        'SYN0: 90% intervals'
        """
        from stream_cpps.reporting.html.symbol_figure import plot_symbol

        return plot_symbol(self, symbol, resolve_pair(self.settings, confidence, horizon))

    def pandas_returns(self) -> pd.DataFrame:
        """Return each round's net return, a column per rule, indexed by the round's end time."""
        nets = [self.baselines.filter(pl.col("rule") == rule)["net"] for rule in BASELINES]
        values = np.column_stack([net.to_numpy() for net in (self.selections["net"], *nets)])
        return _to_pandas(values[:-1], self.selections["time"][1:], RULES)

    def pandas_weights(self) -> pd.DataFrame:
        """Return the weights from each selection on, a column per symbol. The rest is cash."""
        names = sorted(self.symbols)
        times, weights = self.selections["time"], self.weights
        rows = times.search_sorted(weights["time"]).to_numpy()
        columns = weights["symbol"].cast(pl.Enum(names)).to_physical().to_numpy()
        values = np.zeros((len(times), len(names)))
        values[rows, columns] = weights["weight"].to_numpy()
        return _to_pandas(values, times, names)


def _to_pandas(values: NDArray[np.float64], times: pl.Series, names: Sequence[str]) -> pd.DataFrame:
    """The index is timezone-naive UTC, like the dates that pandas reads from a price file."""
    try:
        import pandas as pd
    except ImportError:
        raise UserError(
            "pandas is not installed. In the checkout: pip install '.[pandas]'"
        ) from None
    return pd.DataFrame(values, pd.DatetimeIndex(times.to_numpy(), name="time"), list(names))
