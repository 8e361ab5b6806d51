import numpy as np
import pandas as pd
import polars as pl
import pytest
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from river.naive_bayes import GaussianNB
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

from stream_cpps import APS, LAC, RAPS, PredictionSets, UserError

X, y = make_classification(
    6000, 6, n_informative=4, n_classes=4, weights=[0.4, 0.3, 0.22], flip_y=0.05, random_state=0
)
TRAIN, CALIBRATION, TEST = slice(1000), slice(1000, 3000), slice(3000, None)
FITTED = LogisticRegression().fit(X[TRAIN], y[TRAIN])


def is_covered(sets):
    return sets[np.arange(len(sets)), y[TEST]]


def calibrate_prefit(**options):
    return PredictionSets(FITTED, **options).calibrate(X[CALIBRATION], y[CALIBRATION])


def predict_mapie_sets(score, **options):
    mapie = SplitConformalClassifier(FITTED, 0.9, conformity_score=score, random_state=0)
    mapie.conformalize(X[CALIBRATION], y[CALIBRATION])
    return mapie.predict_set(X[TEST], conformity_score_params=options)[1][:, :, 0]


def test_lac_sets_match_mapie():
    assert (calibrate_prefit().predict_set(X[TEST]) == predict_mapie_sets("lac")).all()


def test_aps_matches_mapie_except_for_random_draws():
    actual = calibrate_prefit(score=APS()).predict_set(X[TEST])
    expected = predict_mapie_sets("aps", include_last_label="randomized")
    assert is_covered(actual).mean() == pytest.approx(is_covered(expected).mean(), abs=0.02)
    assert actual.sum(axis=1).mean() == pytest.approx(expected.sum(axis=1).mean(), rel=0.05)
    # MAPIE draws in calibration even for plain sets, so its threshold is the lower.
    assert (
        calibrate_prefit(score=APS(False)).predict_set(X[TEST]) >= predict_mapie_sets("aps")
    ).all()


@pytest.mark.slow
def test_cross_conformal_sets_match_mapie_except_at_the_threshold():
    actual = PredictionSets(LogisticRegression()).cross_fit(X[CALIBRATION], y[CALIBRATION])
    mapie = CrossConformalClassifier(LogisticRegression(), 0.9, "lac", cv=KFold(5))
    expected = mapie.fit_conformalize(X[CALIBRATION], y[CALIBRATION]).predict_set(
        X[TEST], agg_scores="crossval"
    )[1]
    differ = actual.predict_set(X[TEST]) != expected[:, :, 0]
    # It asks for alpha (n - 1) scores at or above the new one; we, for over alpha (n + 1) - 1.
    assert (abs(actual.p_values(X[TEST])[differ] - 0.1) < 2 / 2001).all()


@pytest.mark.parametrize("score", [LAC(), APS(), RAPS(penalty=0.2, free=2), RAPS(False)])
def test_conformity_scores_match_their_definition(score):
    table = np.random.default_rng(0).multinomial(5, [0.25] * 4, 200) / 5  # with ties, 0 and 1
    table[0] = [0, 1, 0, 0]
    for row, scores in zip(table.tolist(), score.score_matrix(table, 0.3), strict=True):
        expected = []
        for i, p in enumerate(row):
            above = [q for j, q in enumerate(row) if (q, -j) > (p, -i)]
            excess = max(len(above) + 1 - getattr(score, "free", 0), 0)
            adaptive = sum(above) + 0.3 * p + getattr(score, "penalty", 0) * excess + (p == 0)
            expected.append(1 - p if score == LAC() else adaptive * (p < 1))
        assert scores == pytest.approx(expected)
        label_scores = score.score_labels(np.array([row] * 4), np.arange(4)[:, None], 0.3)
        assert label_scores.ravel() == pytest.approx(expected)
        assert score.score_row(dict(enumerate(row)), 0.3) == pytest.approx(
            dict(enumerate(expected))
        )


@pytest.mark.parametrize("method", ["fit", "cross_fit"])
@pytest.mark.parametrize("score", [LAC(), APS(), RAPS()])
def test_mondrian_covers_each_class(method, score):
    sets = PredictionSets(LogisticRegression(), score=score, mondrian=True)
    hits = is_covered(getattr(sets, method)(X[:3000], y[:3000]).predict_set(X[TEST]))
    assert hits.mean() == pytest.approx(0.9, abs=0.03)
    assert min(hits[y[TEST] == label].mean() for label in range(4)) > 0.83


@pytest.mark.parametrize("score", [LAC(), APS(), RAPS()])
@pytest.mark.parametrize("mondrian", [False, True])
def test_set_contains_classes_with_p_value_above_alpha(mondrian, score):
    sets = calibrate_prefit(mondrian=mondrian, score=score)
    assert (sets.predict_set(X[TEST]) == (sets.p_values(X[TEST]) > 0.1)).all()


def test_folds_are_contiguous_and_purged_by_gap():
    fitted_rows = []

    class Spy(LogisticRegression):
        def fit(self, X, y):
            fitted_rows.append(X[:, 0].tolist())
            return super().fit(X, y)

    rows, labels = np.arange(100)[:, None], np.arange(100) % 2
    PredictionSets(Spy()).cross_fit(rows, labels, gap=3).fit(rows, labels, gap=3)
    blocks = [range(start - 3, start + 23) for start in range(0, 100, 20)]
    assert fitted_rows == [
        [i for i in range(100) if i not in out] for out in [*blocks, range(72, 100)]
    ]


def test_unseen_class_is_in_every_mondrian_set():
    names = np.array(list("bcde"))[y[:1000]]
    names[-3:] = "a"
    sets = PredictionSets(LogisticRegression(), mondrian=True).fit(X[:1000], names)
    assert sets.classes_.tolist() == list("abcde")
    assert sets.predict_set(X[TEST])[:, 0].all()
    assert "a" not in sets.predict(X[TEST])


def test_allow_empty_false_adds_the_most_probable_class():
    allowed, forbidden = (
        calibrate_prefit(alpha=0.7, allow_empty=a).predict_set(X[TEST]) for a in (True, False)
    )
    assert not allowed.any(axis=1).all()
    assert (forbidden == (FITTED.predict(X[TEST])[:, None] == np.arange(4))).all()


@pytest.mark.parametrize("frame", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_to_stream_continues_from_batch_scores(frame):
    names = list("abcdef")
    table = X if frame is np.asarray else frame(dict(zip(names, X.T, strict=True)))
    sets = PredictionSets(LogisticRegression()).fit(table[:3000], y[:3000])
    stream, rows = sets.to_stream(), [dict(zip(names, row, strict=True)) for row in X[TEST]]
    before = sets.predict_set(table[3000:3020])
    for x, members in zip(rows, before, strict=False):
        assert stream.predict_set_one(x) == set(np.flatnonzero(members))
    for x, label in zip(rows[:100], y[TEST], strict=False):
        stream.learn_one(x, (label + 1) % 4)  # the model is now wrong, and the sets grow
    assert sum(len(stream.predict_set_one(x)) for x in rows[:20]) > 1.2 * before.sum()


@pytest.mark.parametrize("score", [None, RAPS(penalty=0.2)])
def test_clone_keeps_parameters_and_drops_the_fit(score):
    original = PredictionSets(
        LogisticRegression(max_iter=50), np.float64(0.2), score, True, False, 3
    )
    copy = clone(original.fit(X[TRAIN], y[TRAIN]))
    assert copy.get_params()["score"] == score
    with pytest.raises(UserError, match="not fitted"):
        copy.predict(X)
    assert (copy.fit(X[TRAIN], y[TRAIN]).predict_set(X) == original.predict_set(X)).all()


def test_pipeline_step_equals_manual_scaling():
    pipeline = make_pipeline(StandardScaler(), PredictionSets(LogisticRegression()))
    pipeline.fit(X[TRAIN], y[TRAIN], predictionsets__gap=5)
    scaled = StandardScaler().fit(X[TRAIN]).transform(X)
    expected = PredictionSets(LogisticRegression()).fit(scaled[TRAIN], y[TRAIN], gap=5)
    assert (pipeline.predict(X) == expected.predict(scaled)).all()
    sets = pipeline[-1].predict_set(pipeline[:-1].transform(X))
    assert (sets == expected.predict_set(scaled)).all()


def test_cross_val_score_measures_accuracy_by_default():
    scores = cross_val_score(PredictionSets(LogisticRegression()), X, y, cv=KFold(2))
    model = LogisticRegression().fit(X[:2250], y[:2250])  # the first half, less the holdout
    assert scores[1] == model.score(X[TEST], y[TEST])


def test_grid_search_sets_the_score_and_nested_parameters():
    def measure_efficiency(sets, X, y):
        return -sets.predict_set(X).sum(axis=1).mean()

    grid = {"score": [APS(False), LAC()], "model__tol": [1e6, 1e-4], "alpha": np.array([0.1, 0.3])}
    search = GridSearchCV(
        PredictionSets(LogisticRegression()), grid, scoring=measure_efficiency, cv=2
    )
    assert search.fit(X, y).best_params_ == {"score": LAC(), "model__tol": 1e-4, "alpha": 0.3}
    assert search.best_estimator_.score(X, y) > 0.5


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda sets: sets.fit(X[:20], y[:20]), "5 rows are too few"),
        (lambda sets: sets.set_params(alpha=2), "alpha must be"),
        (lambda sets: sets.fit(X, y * 0), "one class"),
        (lambda sets: sets.cross_fit(X, y, gap=9000), "smaller gap"),
        (lambda sets: sets.fit(X, y[:100]), "6000 rows"),
        (lambda sets: sets.calibrate(X, y), "not fitted"),
        (lambda sets: sets.fit(X, np.r_[y[1:], np.nan]), "got nan"),
        (lambda sets: sets.fit(X, [*y[1:], None]), "got None"),
        (lambda sets: PredictionSets(FITTED).calibrate(X, y - 1), "Use the same labels"),
        (lambda sets: PredictionSets(LogisticRegression), "is a class"),
        (lambda sets: PredictionSets(GaussianNB()), "use ConformalClassifier"),
        (lambda sets: sets.predict_set(X), "Call fit"),
        (lambda sets: PredictionSets(LinearSVC()), "no probabilities"),
    ],
)
def test_invalid_argument_raises(call, message):
    with pytest.raises(UserError, match=message):
        call(PredictionSets(LogisticRegression()))
