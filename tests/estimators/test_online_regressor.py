import math
from collections import deque

import numpy as np
import pytest
from river import base, checks, datasets, evaluate, linear_model, metrics, preprocessing

from stream_cpps import ConformalRegressor, InputError, Rolling, Unscaled

NOISE = np.random.default_rng(0).standard_normal(5000)


class ZeroRegressor(base.Regressor):
    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return 0.0


def predict_intervals(model, targets, delay=0):
    intervals, pending = [], deque()
    for i, y in enumerate(targets):
        intervals.append(model.predict_one({"row": i}, with_interval=True))
        pending.append(({"row": i}, y))
        if len(pending) > delay:
            model.learn_one(*pending.popleft())
    return intervals


def measure_coverage(intervals, targets):
    return np.mean([y in interval for interval, y in zip(intervals, targets, strict=True)])


@pytest.mark.slow
def test_river_checks_and_evaluation_pass():
    model = ConformalRegressor(preprocessing.StandardScaler() | linear_model.LinearRegression())
    checks.check_estimator(model)
    wrapped, alone = (
        evaluate.progressive_val_score(datasets.TrumpApproval(), m.clone(), metrics.MAE()).get()
        for m in (model, model.model)
    )
    assert wrapped == alone


def test_unscaled_rolling_matches_the_conformal_quantile():
    intervals = predict_intervals(
        ConformalRegressor(ZeroRegressor(), 0.1, Unscaled(), Rolling(99)), NOISE[:400]
    )
    for i, interval in enumerate(intervals):
        scores = [*sorted(np.abs(NOISE[max(i - 99, 0) : i])), math.inf]
        assert interval.upper == -interval.lower == scores[-(-len(scores) * 9 // 10) - 1]


@pytest.mark.parametrize("delay", [0, 10])
def test_coverage_and_width_in_any_units(delay):
    widths = []
    for unit in (1e-12, 1.0, 1e12):
        intervals = predict_intervals(ConformalRegressor(ZeroRegressor()), NOISE * unit, delay)
        assert measure_coverage(intervals, NOISE * unit) == pytest.approx(0.9, abs=0.005)
        widths.append(np.mean([interval.width for interval in intervals[100:]]) / unit)
    assert widths == pytest.approx([widths[1]] * 3)
    assert widths[1] == pytest.approx(2 * 1.645, rel=0.08)


def test_widths_track_volatility_and_ignore_an_outlier():
    targets = NOISE * np.where(np.arange(5000) < 2000, 1, 5)
    targets[3000] = 1e9
    intervals = predict_intervals(ConformalRegressor(ZeroRegressor()), targets)
    assert measure_coverage(intervals[2000:2100], targets[2000:2100]) >= 0.8
    assert max(interval.width for interval in intervals[3100:]) < 2 * 5 * 2 * 1.645


def test_coverage_recovers_after_zero_errors():
    targets = np.r_[np.zeros(300), NOISE[:2000]]
    intervals = predict_intervals(ConformalRegressor(ZeroRegressor()), targets)
    assert intervals[299].width == 0
    assert measure_coverage(intervals[300:], targets[300:]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("target", [math.nan, math.inf, None])
def test_non_finite_target_is_rejected(target):
    with pytest.raises(InputError, match="target"):
        ConformalRegressor(ZeroRegressor()).learn_one({}, target)
