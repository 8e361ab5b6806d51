"""Labels that arrive late are scored against the prediction that was made for their row."""

import heapq

import numpy as np
import pytest
from river import linear_model, preprocessing

from stream_cpps import ConformalClassifier, ConformalRegressor
from stream_cpps.estimators.pending_predictions import PendingPredictions

ROW_COUNT, WARMUP = 3000, 500
FEATURE_KINDS = {
    "independent": lambda noise: 5 + 2 * noise,
    "random_walk": lambda noise: np.cumsum(noise, axis=0),
    "trend": lambda noise: np.cumsum(np.ones_like(noise), axis=0),
    "discrete": np.round,
}


def generate_drifting_rows(kind, feature_count):
    random = np.random.default_rng(0)
    X = FEATURE_KINDS[kind](random.standard_normal((ROW_COUNT, feature_count)))
    drift = np.cumsum(random.normal(0, 0.3, ROW_COUNT))
    y = (X[:, 0] - X[:, 0].mean()) / X[:, 0].std() + drift + random.normal(0, 0.3, ROW_COUNT)
    return [(dict(enumerate(x)), target) for x, target in zip(X.tolist(), y.tolist(), strict=True)]


def measure_coverage(model, predict, rows, delay=20, jitter=0, label_rate=1.0):
    random, queue, covered = np.random.default_rng(1), [], []
    for index, (x, y) in enumerate(rows):
        covered.append(y in predict(x))
        if random.random() < label_rate:
            heapq.heappush(queue, (index + delay + random.integers(jitter + 1), index))
        while queue and queue[0][0] <= index:
            model.learn_one(*rows[heapq.heappop(queue)[1]])
    return np.mean(covered[WARMUP:])


@pytest.mark.parametrize("is_scaler_outside", [False, True])
@pytest.mark.parametrize(
    ("kind", "feature_count", "schedule"),
    [
        *((kind, 1, {}) for kind in FEATURE_KINDS),
        ("independent", 3, {}),
        ("random_walk", 3, {}),
        ("independent", 1, {"delay": 0}),
        ("independent", 1, {"label_rate": 0.3}),
        ("independent", 1, {"label_rate": 0.3, "delay": 0}),
        pytest.param("independent", 2, {"jitter": 20}, marks=pytest.mark.slow),
    ],
)
@pytest.mark.slow
def test_regressor_covers_a_drifting_target(kind, feature_count, schedule, is_scaler_outside):
    scaler, regression = (
        preprocessing.StandardScaler(),
        linear_model.LinearRegression(intercept_lr=0.1),
    )
    if is_scaler_outside:
        model = scaler | ConformalRegressor(regression)
    else:
        model = ConformalRegressor(scaler | regression)
    rows = generate_drifting_rows(kind, feature_count)
    coverage = measure_coverage(
        model, lambda x: model.predict_one(x, with_interval=True), rows, **schedule
    )
    assert coverage == pytest.approx(0.9, abs=0.025)


def test_classifier_after_a_scaler_covers_under_drift():
    rows = [
        (x, index // 40 % 2 == 0)
        for index, (x, _) in enumerate(generate_drifting_rows("independent", 2))
    ]
    scaler = preprocessing.StandardScaler()
    classifier = ConformalClassifier(linear_model.LogisticRegression(intercept_lr=0.5))
    coverage = measure_coverage(
        scaler | classifier, lambda x: classifier.predict_set_one(scaler.transform_one(x)), rows
    )
    assert coverage == pytest.approx(0.9, abs=0.025)


def test_labels_of_unpredicted_rows_match_no_pending_prediction():
    pending, random = PendingPredictions(), np.random.default_rng(0)
    for predicted, labelled in random.normal(100, 1, (600, 2, 10)).tolist():
        pending.add(dict(enumerate(predicted)), "prediction")
        assert pending.pop(dict(enumerate(labelled))) is None


def test_repeated_prediction_of_a_row_counts_once():
    pending = PendingPredictions()
    for row in range(100):
        pending.add({}, "superseded")
        pending.add({}, row)
        assert pending.pop({}) == row


def test_approximate_match_accepts_text_missing_and_nan_features():
    pending, matches = PendingPredictions(), []
    for row in range(200):
        x = {"value": row % 17, "venue": "AB"[row % 2], "gap": float("nan"), "note": None}
        pending.add(x | {"value": row % 17 + 1e-6 * (row + 1), "extra": 1e-3}, row)
        matches.append(pending.pop(x))
    assert matches[40:] == list(range(40, 200))
