"""The public `Summary`: the statistics of `evaluation`, with a terminal rendering."""

from collections.abc import Iterable

from rich.console import RenderableType

from stream_cpps.evaluation.accumulator import Observer, accumulate_statistics
from stream_cpps.evaluation.frames import ResultFrames
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting.terminal import render_plain_text, render_summary


class Summary(SummaryStatistics):
    """Backtest statistics, to print, to read as frames or to serialise as JSON.

    Undefined statistics are null, and times are ns since the epoch. docs/results.md defines
    every field and column.
    """

    def __rich__(self) -> RenderableType:
        return render_summary(self)

    def __repr__(self) -> str:
        return render_plain_text(self)


def summarise(results: Iterable[ResultFrames], observers: Iterable[Observer] = ()) -> Summary:
    """Return the summary of one engine's successive runs, as if they had been one run.

    Parameters
    ----------
    results
        The results, in order. Only one is held in memory at a time.
    observers
        Receive each result's rows as they are scored.

    Examples
    --------
    >>> from stream_cpps import Engine, synthetic_ticks
    >>> engine = Engine()
    >>> summarise(engine.run(chunk) for chunk in synthetic_ticks(300).iter_slices(100)).ticks
    300
    """
    return Summary(**vars(accumulate_statistics(results, observers)))
