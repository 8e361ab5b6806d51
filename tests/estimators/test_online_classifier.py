import copy
import math
import pickle
import subprocess
import sys

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from river import (
    base,
    checks,
    datasets,
    evaluate,
    linear_model,
    metrics,
    naive_bayes,
    preprocessing,
)

from stream_cpps import (
    ACI,
    APS,
    LAC,
    PID,
    RAPS,
    ConformalClassifier,
    DtACI,
    InputError,
    Rolling,
    SettingsError,
    Split,
)
from stream_cpps.estimators import pending_predictions

SCORES = [LAC(), APS(), RAPS()]


class IdentityClassifier(base.Classifier):
    """Its features are its probabilities."""

    def learn_one(self, x, y):
        pass

    def predict_proba_one(self, x):
        return dict(x)


def generate_calibrated_rows(count, classes=3, seed=0):
    random = np.random.default_rng(seed)
    return [
        (dict(enumerate(p.tolist())), int(random.choice(classes, p=p)))
        for p in random.dirichlet(np.ones(classes), count)
    ]


def generate_rare_class_with_drift(count=12_000):
    random = np.random.default_rng(1)
    for i in range(count):
        y, (a, b) = bool(random.random() < 0.08), random.standard_normal(2).tolist()
        yield ({"a": a + 1.5 * y, "b": b} if i < count // 2 else {"a": a, "b": b - y}), y


def measure_class_coverage(model, rows):
    covered = {}
    for x, y in rows:
        covered.setdefault(y, []).append(y in model.predict_set_one(x))
        model.learn_one(x, y)
    return {y: np.mean(hits) for y, hits in covered.items()}


@pytest.mark.parametrize("score", SCORES)
@pytest.mark.slow
def test_mondrian_covers_a_rare_class_under_drift_unlike_a_shared_window(score):
    per_class, shared = (
        measure_class_coverage(
            ConformalClassifier(linear_model.LogisticRegression(), 0.1, score, mondrian),
            generate_rare_class_with_drift(),
        )
        for mondrian in (True, False)
    )
    assert 0.88 <= per_class[True] <= 0.95
    assert 0.88 <= per_class[False] <= 0.95
    assert shared[True] < 0.7


@pytest.mark.parametrize("mondrian", [False, True])
@pytest.mark.parametrize("delay", [0, 7])
def test_sets_and_p_values_match_reference_aci(mondrian, delay):
    alpha, gamma, window = 0.2, 0.002, 150
    model = ConformalClassifier(
        IdentityClassifier(), alpha, mondrian=mondrian, calibrator=ACI(gamma, window)
    )
    rows, sets = generate_calibrated_rows(900), []
    windows, levels = [[], [], []], [alpha] * 3
    for i, (x, _) in enumerate(rows):
        expected, p_values = set(), {}
        for label, p in x.items():
            scores, level = sorted(windows[label * mondrian][-window:]), levels[label * mondrian]
            rank = math.ceil((len(scores) + 1) * (1 - level) - 1e-9)
            p_values[label] = (1 + sum(score >= 1 - p for score in scores)) / (len(scores) + 1)
            if len(scores) < 4 or 1 - p <= scores[min(rank, len(scores)) - 1]:
                expected.add(label)
        assert model.predict_set_one(x) == expected, i
        assert model.p_values_one(x) == pytest.approx(p_values)
        sets.append(expected)
        if i >= delay:
            old, y = rows[i - delay]
            model.learn_one(dict(reversed(old.items())), y)
            if len(windows[y * mondrian]) >= 4:
                levels[y * mondrian] += gamma * (alpha - (y not in sets[i - delay]))
            windows[y * mondrian].append(1 - old[y])


def test_delayed_label_is_scored_against_the_original_prediction():
    class MutableClassifier(IdentityClassifier):
        p = 0.9

        def predict_proba_one(self, x):
            return {True: self.p, False: 1 - self.p}

    model = ConformalClassifier(MutableClassifier())
    for i in range(19):
        model.predict_set_one({"row": i, "unhashable": [i]})
    model.model.p = 0.5
    for i in reversed(range(19)):
        model.learn_one({"row": i, "unhashable": [i]}, True)
    assert model.p_values_one({}) == {True: 1 / 20, False: 1 / 20}


def test_pending_predictions_evict_the_oldest(monkeypatch):
    monkeypatch.setattr(pending_predictions, "MAX_PENDING", 5)
    pending = pending_predictions.PendingPredictions()
    for i in range(20):
        pending.add({"row": i}, i)
    assert [pending.pop({"row": i}) for i in (14, 15, 19, 19)] == [None, 15, 19, None]


@pytest.mark.parametrize("score", [*SCORES, APS(randomised=False)])
def test_learn_one_calibrates_with_or_without_a_prior_prediction(score):
    queried, unqueried = (ConformalClassifier(IdentityClassifier(), score=score) for _ in range(2))
    rows = generate_calibrated_rows(400)
    for x, y in rows[:300]:
        queried.predict_set_one(x)
        queried.learn_one(x, y)
        unqueried.learn_one(x, y)
    restored, copied = pickle.loads(pickle.dumps(queried)), copy.deepcopy(queried)
    for x, _ in rows[300:]:
        first, *others = (m.predict_set_one(x) for m in (queried, unqueried, restored, copied))
        assert others == [first] * 3


@pytest.mark.parametrize("calibrator", [ACI(), DtACI(), PID(), Rolling()])
@pytest.mark.parametrize("score", SCORES)
def test_coverage_with_four_classes(score, calibrator):
    model = ConformalClassifier(IdentityClassifier(), score=score, calibrator=calibrator)
    coverage = measure_class_coverage(model, generate_calibrated_rows(2500, 4))
    assert np.mean(list(coverage.values())) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("score", SCORES)
def test_class_with_too_few_scores_is_always_in_the_set(score):
    model = ConformalClassifier(IdentityClassifier(), 0.1, score, mondrian=True)
    for y, count in (("common", 200), ("rare", 3)):
        for _ in range(count):
            model.learn_one({"common": 0.1, "rare": 0.1} | {y: 0.9}, y)
    assert all("rare" in model.predict_set_one({"common": 1.0, "rare": 0.0}) for _ in range(50))


@pytest.mark.parametrize("score", [*SCORES, APS(False), RAPS(False)])
@pytest.mark.parametrize(
    "history", [generate_calibrated_rows(300), [({0: 1.0, 1: 0.0, 2: 0.0}, 0)] * 300]
)
def test_probability_one_gives_a_singleton_set(score, history):
    model = ConformalClassifier(IdentityClassifier(), score=score)
    for x, y in history:
        model.learn_one(x, y)
    assert all(model.predict_set_one({0: 1.0, 1: 0.0, 2: 0.0}) == {0} for _ in range(50))


@settings(max_examples=40)
@given(st.sampled_from([APS, RAPS]), st.integers(2, 6), st.integers(0, 999))
@pytest.mark.slow
def test_randomised_set_is_a_subset_of_the_deterministic_set(kind, classes, seed):
    randomised_model, fixed_model = (
        ConformalClassifier(
            IdentityClassifier(), 0.2, kind(randomised), calibrator=Rolling(), seed=seed
        )
        for randomised in (True, False)
    )
    for x, y in generate_calibrated_rows(30, classes, seed):
        assert randomised_model.predict_set_one(x) <= fixed_model.predict_set_one(x)
        randomised_model.learn_one(x, y)
        fixed_model.learn_one(x, y)


def test_new_class_is_covered():
    model = ConformalClassifier(naive_bayes.GaussianNB(), mondrian=True)
    assert model.predict_set_one({"a": 0.0}) == set()
    random = np.random.default_rng(0)
    labels = [*random.integers(2, size=500).tolist(), *random.integers(3, size=2500).tolist()]
    coverage = measure_class_coverage(model, [({"a": y + random.normal()}, y) for y in labels])
    assert list(coverage.values()) == pytest.approx([0.9] * 3, abs=0.02)


def test_allow_empty_false_adds_the_most_probable_class():
    allowed, forbidden = (
        ConformalClassifier(IdentityClassifier(), allow_empty=allow) for allow in (True, False)
    )
    for model in (allowed, forbidden):
        for _ in range(50):
            model.learn_one({0: 0.99, 1: 0.01}, 0)
    assert allowed.predict_set_one({0: 0.4, 1: 0.6}) == set()
    assert forbidden.predict_set_one({0: 0.4, 1: 0.6}) == {1}


@pytest.mark.parametrize(
    "model",
    [
        ConformalClassifier(preprocessing.StandardScaler() | linear_model.LogisticRegression()),
        ConformalClassifier(linear_model.LogisticRegression(), score=RAPS(), mondrian=True),
    ],
)
@pytest.mark.slow
def test_river_checks_pass(model):
    checks.check_estimator(model)
    wrapped, alone = (
        evaluate.progressive_val_score(datasets.Phishing(), m.clone(), metrics.LogLoss(), delay=3)
        for m in (model, model.model)
    )
    assert wrapped.get() == alone.get()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"alpha": 90}, "between 0 and 1"),
        ({"score": "aps"}, r"LAC\(\)"),
        ({"calibrator": Split()}, r"ACI\(\)"),
        ({"model": object()}, "PredictionSets"),
        ({"model": linear_model.LinearRegression()}, "no probabilities"),
    ],
)
def test_invalid_argument_raises(arguments, message):
    with pytest.raises(SettingsError, match=message):
        ConformalClassifier(**{"model": IdentityClassifier()} | arguments).predict_set_one({})


def test_missing_label_is_rejected():
    with pytest.raises(InputError, match="got nan"):
        ConformalClassifier(IdentityClassifier()).learn_one({0: 1.0}, math.nan)


@pytest.mark.parametrize("labels", [(1, -1), (-1, 1), ("up", "down"), (0, 1, 2)])
def test_binary_model_rejects_other_labels(labels):
    model = ConformalClassifier(linear_model.LogisticRegression())
    with pytest.raises(InputError, match="only True and False"):
        measure_class_coverage(model, [({"a": 1.0}, label) for label in labels])


@pytest.mark.slow
def test_missing_extra_error_names_the_install_command():
    code = (
        "import sys; sys.modules['river'] = None; import stream_cpps.estimators.online_classifier"
    )
    process = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert "pip install '.[learn]'" in process.stderr
