"""The frames of one run, which are the input of every statistic."""

from dataclasses import dataclass, field

import polars as pl

from stream_cpps.config.settings import Settings

CHOSEN = "chosen"
BASELINES = ("equal_weight", "max_forecast")
RULES = (CHOSEN, *BASELINES)
FRAMES = (
    "intervals",
    "selections",
    "weights",
    "baselines",
    "alarms",
    "rejected",
    "signals",
    "risk",
)


@dataclass(frozen=True, eq=False, repr=False)
class ResultFrames:
    """Each frame is in event order. An outcome that is not yet known is null."""

    settings: Settings
    intervals: pl.DataFrame
    selections: pl.DataFrame
    weights: pl.DataFrame
    baselines: pl.DataFrame
    alarms: pl.DataFrame
    rejected: pl.DataFrame
    # The outcomes of the intervals, and of the last selection, that earlier runs issued.
    earlier_outcomes: pl.DataFrame
    earlier_earnings: pl.DataFrame
    ticks: int  # in this run, including rejected ticks
    symbols: tuple[str, ...]  # all registered symbols, including those in warm-up
    signals: pl.DataFrame = field(default_factory=pl.DataFrame)  # a row per step of `intervals`
    risk: pl.DataFrame = field(default_factory=pl.DataFrame)
    earlier_risk: pl.DataFrame = field(default_factory=pl.DataFrame)  # the outcomes of earlier VaR

    def frames(self) -> dict[str, pl.DataFrame]:
        """Return the frames by name, with `signals` and `risk` only if the engine emits them."""
        return {name: frame for name in FRAMES if (frame := getattr(self, name)).width}
