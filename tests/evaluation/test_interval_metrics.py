import math

import numpy as np
import polars as pl
import pytest
from scipy import stats

from stream_cpps import ACI, Engine, LowerTail, Split, TwoTails, UpperTail, synthetic_ticks
from stream_cpps.evaluation.coverage_tests import (
    compute_christoffersen,
    compute_kupiec,
    get_basel_zone,
)
from tests.support.results import generate_volatile_ticks


@pytest.mark.parametrize(("days", "min_count", "max_count"), [(255, 1, 6), (1000, 5, 16)])
def test_kupiec_accepts_the_published_ranges(days, min_count, max_count):
    accepted = [n for n in range(days + 1) if compute_kupiec(n, days, 0.01)[1] > 0.05]
    assert accepted == list(range(min_count, max_count + 1))


def test_kupiec_and_christoffersen_are_finite_without_exceptions():
    statistic, _ = compute_kupiec(0, 250, 0.01)
    assert statistic == pytest.approx(5.025168, abs=1e-6)
    joint_statistic, p, independent = compute_christoffersen((249, 0), (0, 0), statistic)
    assert (joint_statistic, independent) == (statistic, 1.0)
    assert p > 0.05


def test_basel_probabilities_and_zones():
    assert [round(100 * get_basel_zone(n)[1], 2) for n in (4, 5, 10)] == [89.22, 95.88, 99.99]
    assert [get_basel_zone(n)[0] for n in range(12)] == ["green"] * 5 + ["yellow"] * 5 + ["red"] * 2
    assert get_basel_zone(0, 1e-6)[0] == "green"


def compute_reference_metrics(rows, alpha, horizon, tails):
    """Return one symbol's backtests, computed from whole arrays and SciPy."""
    forecast, lower, upper, realised = rows["forecast", "lower", "upper", "realised"].to_numpy().T
    miss = (realised < lower) | (realised > upper)
    with np.errstate(invalid="ignore"):
        if isinstance(tails, LowerTail):
            width, loss = forecast - lower, (alpha - (realised < lower)) * (realised - lower)
        elif isinstance(tails, UpperTail):
            width, loss = upper - forecast, (1 - alpha - (realised < upper)) * (realised - upper)
        else:
            width = upper - lower
            loss = width + 2 / alpha * ((lower - realised).clip(0) + (realised - upper).clip(0))
    finite, disjoint = np.isfinite(width), miss[::horizon]
    rate = stats.power_divergence(
        [disjoint.sum(), (~disjoint).sum()], len(disjoint) * np.array([alpha, 1 - alpha]), lambda_=0
    )
    pairs = np.bincount(2 * disjoint[:-1] + disjoint[1:], minlength=4).reshape(2, 2)
    independence = stats.chi2_contingency(pairs, correction=False, lambda_=0)
    return {
        "outcomes": len(miss),
        "misses": miss.sum(),
        "infinite": (~finite).sum(),
        "coverage": 1 - miss.mean(),
        "width": width[finite].mean(),
        "winkler": loss[finite].mean(),
        "worst_100": 1 - np.convolve(miss, np.ones(100), "valid").max() / 100,
        "kupiec": rate.statistic,
        "kupiec_p": rate.pvalue,
        "independence_p": independence.pvalue,
        "christoffersen_p": stats.chi2.sf(rate.statistic + independence.statistic, 2),
        "basel_misses": disjoint[-250:].sum() if len(disjoint) >= 250 else None,
    }


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"horizon": 3},
        {"horizon": 7, "alpha": 0.2},
        {"tails": LowerTail(), "alpha": 0.05},
        {"tails": UpperTail()},
        {"tails": TwoTails()},
        {"calibrator": ACI(gamma=0.2, finite=False)},
    ],
    ids=str,
)
def test_interval_metrics_match_the_reference(settings):
    result = Engine(**settings).run(generate_volatile_ticks(1200))
    resolved, table = result.settings, result.summary().symbols
    assert len(table) == 3
    for row in table.iter_rows(named=True):
        rows = result.intervals.filter(pl.col("symbol") == row["symbol"])
        expected = compute_reference_metrics(
            rows.drop_nulls("realised"), resolved.alpha, resolved.horizon, resolved.tails
        )
        assert {name: row[name] for name in expected} == pytest.approx(expected, abs=1e-9)
        assert row["intervals"] == len(rows)


@pytest.mark.parametrize("horizon", [1, 10])
def test_volatility_terciles_have_no_look_ahead(horizon):
    result = Engine(calibrator=Split(), horizon=horizon).run(generate_volatile_ticks(6000, 1))
    rows = result.intervals.drop_nulls("realised")
    volatility = rows["realised"].abs().ewm_mean(half_life=10).shift(horizon)
    ranked = (
        rows.with_columns(volatility=volatility)
        .drop_nulls("volatility")
        .sort("volatility")["covered"]
    )
    tercile_size, row = len(ranked) // 3, result.summary().symbols.row(0, named=True)
    assert row["calm"] == pytest.approx(ranked[:tercile_size].mean(), abs=0.004)
    assert row["turbulent"] == pytest.approx(ranked[-tercile_size:].mean(), abs=0.004)
    assert row["calm"] > row["turbulent"] + 0.1  # a fixed interval under-covers in high volatility


def test_overlapping_outcomes_do_not_fail_the_coverage_tests():
    table = Engine(horizon=10).run(synthetic_ticks(3000, 40)).summary().symbols
    for test in ("kupiec_p", "christoffersen_p", "independence_p"):
        assert (table[test] < 0.05).sum() <= 6
    assert all(map(math.isfinite, table["winkler"]))
