"""Flags and numbers that inform the scale."""

import math

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace

from stream_cpps import (
    Engine,
    Interval,
    Replay,
    SettingsError,
    Signals,
    VolatilityMix,
    synthetic_ticks,
)
from tests.reference.symbol import Symbol
from tests.support.factories import feed_ticks, filter_events, run_batch
from tests.support.sessions import LUNCH_SESSION, generate_session_ticks

STEP_COUNT, SYMBOL_COUNT = 2000, 20
WIDTH = pl.col("upper") - pl.col("lower")


def create_engine(*features, **settings):
    return Engine(scale=VolatilityMix(features=features), selector=None, **settings)


def generate_ticks(factors, **features):
    """The return after step t has `factors[t]` times the usual volatility."""
    volatility = 0.005 * np.roll(factors, 1)[:, None]
    ticks = synthetic_ticks(len(factors), SYMBOL_COUNT, volatility=volatility, spacing="1d")
    return ticks.with_columns(**{name: np.repeat(x, SYMBOL_COUNT) for name, x in features.items()})


def compute_score(ticks, *features):
    outcome = pl.col("realised")
    outside = (pl.col("lower") - outcome).clip(0) + (outcome - pl.col("upper")).clip(0)
    return (
        create_engine(*features).run(ticks).intervals.select((WIDTH + 20 * outside).mean()).item()
    )


def test_flag_covers_volatile_steps_and_widens_no_others():
    flags = np.arange(STEP_COUNT) % 63 == 30
    result = create_engine("earnings").run(generate_ticks(1 + 3 * flags, earnings=flags))
    calm = create_engine().run(generate_ticks(np.ones(STEP_COUNT))).intervals
    intervals = result.intervals
    assert intervals["flagged"].to_list() == np.repeat(flags[20:], SYMBOL_COUNT).tolist()
    assert 0.85 <= intervals.filter("flagged")["covered"].mean() <= 0.94
    is_next = intervals["flagged"].shift(SYMBOL_COUNT)
    widths = [table.filter(is_next).select(WIDTH.mean()).item() for table in (intervals, calm)]
    assert widths[0] == pytest.approx(widths[1], rel=0.03)


@pytest.mark.parametrize(
    "transform",
    [np.exp, lambda x: 1e-9 * np.exp(x), lambda x: -1e12 * x, lambda x: 1000 + x],
    ids=["positive", "tiny", "negative", "offset"],
)
def test_numeric_feature_sharpens_intervals_in_any_unit(transform):
    log_factors = np.random.default_rng(1).normal(0, 0.5, STEP_COUNT)
    ticks = generate_ticks(np.exp(log_factors), level=transform(log_factors))
    assert compute_score(ticks, "level") < 0.9 * compute_score(ticks)


@pytest.mark.parametrize("name", ["normal", "lognormal", "constant", "flag", "extreme"])
def test_useless_feature_costs_little(name):
    noise = np.random.default_rng(1).normal(size=STEP_COUNT)
    values = {
        "normal": noise,
        "lognormal": np.exp(noise),
        "constant": np.full(STEP_COUNT, 7.0),
        "flag": noise > 2,
        "extreme": np.select([noise > 2.5, noise < -2.5], [1e90, -math.inf], noise),
    }
    ticks = generate_ticks(np.ones(STEP_COUNT), noise=values[name])
    assert compute_score(ticks, "noise") < 1.003 * compute_score(ticks)


def test_missing_feature_changes_no_interval():
    ticks = synthetic_ticks(300, 2).with_columns(vix=pl.lit(None, pl.Float64))
    assert run_batch(create_engine("vix"), ticks) == run_batch(create_engine(), ticks)


def generate_mixed_features():
    ticks, random = generate_session_ticks(14, 1, LUNCH_SESSION), np.random.default_rng(0)
    noise, index = pl.Series(random.normal(size=len(ticks))), pl.int_range(pl.len())
    return ticks.with_columns(
        flag=index % 8 == 7,
        vix=pl.when(index % 11 > 0).then(noise.exp()),
        drifting=pl.when(index < 50).then(index % 2).otherwise(noise.abs() + 3 - index / 100),
    )


def test_features_match_the_reference():
    names, ticks = ["flag", "vix", "drifting"], generate_mixed_features()
    reference, expected = Symbol([0.1], [1, 3], 20), []
    for tick in Replay(ticks, features=names):
        values = {name: tick.features.get(name) for name in names}
        prices = [tick.price] * 3
        expected += reference.process_step(tick.time, *prices, None, values)[1]
    intervals = create_engine(*names, horizon=[1, 3], warmup=20).run(ticks).intervals
    assert intervals["upper"].to_list() == pytest.approx([x["upper"] for x in expected], rel=1e-8)


def test_features_give_the_same_events_from_files_updates_and_checkpoints(tmp_path):
    names, ticks = ["flag", "vix"], generate_mixed_features()
    ticks.cast({"flag": int}).write_csv(tmp_path / "ticks.csv")
    expected = run_batch(create_engine(*names), ticks)
    assert run_batch(create_engine(*names), tmp_path / "ticks.csv") == expected
    rows, engine = list(Replay(ticks, features=names)), create_engine(*names)
    events = feed_ticks(engine, rows[:200])
    assert events + feed_ticks(Engine.from_bytes(engine.to_bytes()), rows[200:]) == expected


def test_features_may_be_shared_with_signals():
    ticks = generate_mixed_features()
    engine = create_engine("flag", "vix", signals=Signals(features=["vix", "drifting"]))
    shared, alone = (
        [replace(each, seq=0) for each in filter_events(Interval, run_batch(engine, ticks))]
        for engine in (engine, create_engine("flag", "vix"))
    )
    assert shared == alone


def test_features_must_be_distinct():
    with pytest.raises(SettingsError, match="each name once"):
        VolatilityMix(features=["vix", "vix"])
