"""New symbols, far tails and long horizons, where few conformity scores support the quantile."""

from itertools import pairwise

import numpy as np
import polars as pl
import pytest

import stream_cpps as cpps
from stream_cpps import Engine, synthetic_ticks
from stream_cpps.core.conformal.tail_prior import compute_multiple

WIDTH = pl.col("upper") - pl.col("lower")


def compute_width_matrix(ticks, alpha, **settings):
    """Return the widths with a row for each step after the warm-up, and a column per symbol."""
    intervals = Engine(alpha, selector=None, **settings).run(ticks).intervals
    return intervals.select(WIDTH).to_numpy().reshape(-1, ticks["symbol"].n_unique())


@pytest.mark.parametrize("alpha", [1e-6, 0.001, 0.1, 0.6, 1.9])
def test_prior_grows_without_limit_as_alpha_t_falls(alpha):
    multiples = [compute_multiple(x * alpha, alpha) for x in np.linspace(1, -100, 5000)]
    assert all(a < b for a, b in pairwise(multiples))
    assert multiples[-1] > 100 * compute_multiple(alpha / 4, alpha) > 0


def test_prior_matches_known_values():
    multiples = [compute_multiple(alpha, alpha) for alpha in (0.1, 0.01, 0.001)]
    assert multiples == pytest.approx([1, 1.93, 3.59], abs=0.005)


@pytest.mark.parametrize(
    ("settings", "interval_count"),
    [
        ({}, 100),
        ({"horizon": 10}, 91),
        ({"scale": cpps.Ewma()}, 100),
        ({"scale": cpps.Unscaled()}, 20),
        ({"calibrator": cpps.Rolling()}, 20),
    ],
    ids=str,
)
def test_warmup_is_20_steps_where_a_prior_applies(settings, interval_count):
    assert len(Engine(**settings).run(synthetic_ticks(120)).intervals) == interval_count


@pytest.mark.parametrize("tails", [cpps.Symmetric(), cpps.TwoTails(), cpps.LowerTail()], ids=repr)
@pytest.mark.parametrize(("alpha", "tolerance"), [(0.5, 0.04), (0.1, 0.02), (0.01, 0.012)])
def test_new_symbol_coverage_is_near_nominal(alpha, tolerance, tails):
    returns = 0.01 * np.random.default_rng(0).standard_t(4, 60 * 200)
    ticks = synthetic_ticks(60, 200, spacing="30d").with_columns(price=returns)
    intervals = Engine(alpha, returns=True, tails=tails, selector=None).run(ticks).intervals
    assert intervals["covered"].mean() == pytest.approx(1 - alpha, abs=tolerance)


def test_new_symbol_far_tail_has_a_plausible_width():
    ticks = synthetic_ticks(100, 50)
    ratios = compute_width_matrix(ticks, 0.001) / compute_width_matrix(ticks, 0.1)
    assert 3 < np.median(ratios) < 4.2


def test_scale_is_the_same_for_every_level_horizon_and_tail():
    ticks = synthetic_ticks(600, autocorrelation=0.3)  # the forecast is weighted by the scale
    forecasts = [
        Engine(warmup=30, **settings).run(ticks).intervals.filter(horizon=1)["forecast"]
        for settings in ({}, {"alpha": 0.01, "tails": cpps.LowerTail()}, {"horizon": [5, 1]})
    ]
    assert forecasts[0].equals(forecasts[1]) and forecasts[0].equals(forecasts[2])


def test_long_horizon_reverts_toward_the_mean_volatility():
    volatility = np.repeat([[0.005], [0.02]], [1500, 30], axis=0)
    ticks = synthetic_ticks(1530, 20, volatility=volatility)
    short, long = (compute_width_matrix(ticks, 0.1, horizon=h).mean(axis=1) for h in (1, 20))
    assert 1.5 < long[-1] / long[-40] < 0.95 * short[-1] / short[-40]


@pytest.mark.parametrize("horizon", [1, 5])
@pytest.mark.parametrize("alpha", [0.1, 0.01])
@pytest.mark.parametrize("length", [1, 2])
def test_bad_print_hardly_widens_later_intervals(length, alpha, horizon):
    """Each start has 8 symbols. Intervals count from 10 steps after the print."""
    starts = np.repeat([*range(12), 15, 19, 22, 50, 200], 8)
    clean = synthetic_ticks(400, len(starts))
    offsets = np.arange(400)[:, None] - starts
    factors = np.where((offsets >= 0) & (offsets < length), np.resize([10, 0.01], len(starts)), 1)
    corrupted = clean.with_columns(pl.col("price") * factors.ravel())
    ratios = np.divide(
        *(compute_width_matrix(t, alpha, horizon=horizon) for t in (corrupted, clean))
    )
    ratios[offsets[-len(ratios) :] < 10] = np.nan
    assert np.nanmean(ratios.reshape(len(ratios), -1, 8), axis=(0, 2)).max() < 1.15
    assert np.nanmax(ratios) < 2
