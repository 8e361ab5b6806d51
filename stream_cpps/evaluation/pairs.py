"""Pairs of confidence level and horizon, each of which is backtested separately."""

from collections.abc import Collection

import polars as pl
from msgspec.structs import replace

from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError

type Pair = tuple[float, int]

PAIR_COLUMNS = ("confidence", "horizon")


def get_first_pair(settings: Settings) -> Pair:
    return settings.confidences[0], settings.horizons[0]


def split_settings(settings: Settings) -> dict[Pair, Settings]:
    """Return the settings of each pair alone, starting with the first pair."""
    return {
        (confidence, horizon): replace(settings, alpha=alpha, horizon=horizon)
        for horizon in settings.horizons
        for alpha, confidence in zip(settings.alphas, settings.confidences, strict=True)
    }


def resolve_pair(settings: Settings, confidence: float | None, horizon: int | None) -> Pair:
    """Return a pair of `settings`. None stands for the first level, or the first horizon."""
    confidence = settings.confidences[0] if confidence is None else round(confidence, 12)
    horizon = settings.horizons[0] if horizon is None else horizon
    if confidence not in settings.confidences or horizon not in settings.horizons:
        raise SettingsError(
            f"confidence={confidence!r} at horizon={horizon!r} is not in this result. Its "
            f"confidence levels are {settings.confidences}, and its horizons {settings.horizons}."
        )
    return confidence, horizon


def filter_pair(rows: pl.DataFrame, pair: Pair) -> pl.DataFrame:
    return rows.filter(confidence=pair[0], horizon=pair[1])


def partition_rows(rows: pl.DataFrame, pairs: Collection[Pair]) -> dict[Pair, pl.DataFrame]:
    """Return the rows of each of `pairs`. A single pair's rows are not scanned or copied."""
    if len(pairs) == 1:
        return dict.fromkeys(pairs, rows)
    groups = rows.partition_by(PAIR_COLUMNS, as_dict=True)
    return {pair: groups.get(pair, rows.clear()) for pair in pairs}
