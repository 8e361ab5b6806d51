"""What the conformal wrappers and a river forecaster cost, beside river alone and MAPIE."""

import warnings
from functools import partial
from itertools import pairwise

import numpy as np
from mapie.classification import CrossConformalClassifier, SplitConformalClassifier
from river import conf, datasets, linear_model, preprocessing
from sklearn.base import BaseEstimator, ClassifierMixin
from timing import convert_to_rows, measure_min_seconds, print_table, run_updates

from stream_cpps import (
    APS,
    LAC,
    RAPS,
    ConformalClassifier,
    ConformalRegressor,
    Engine,
    PredictionSets,
    synthetic_ticks,
)


def run_stream(create_model, method, rows, **options):
    model = create_model()
    predict = partial(getattr(model, method), **options) if options else getattr(model, method)
    for x, y in rows:
        predict(x)
        model.learn_one(x, y)


def benchmark_streaming():
    rows, table = list(datasets.Phishing()) * 8, []
    models = {
        "LogisticRegression": linear_model.LogisticRegression,
        "with StandardScaler": lambda: (
            preprocessing.StandardScaler() | linear_model.LogisticRegression()
        ),
    }
    for name, create_model in models.items():
        for score in (LAC(), APS(), RAPS()):
            alone, wrapped = measure_min_seconds(
                partial(run_stream, create_model, "predict_proba_one", rows),
                partial(
                    run_stream,
                    lambda create_model=create_model, score=score: ConformalClassifier(
                        create_model(), score=score
                    ),
                    "predict_set_one",
                    rows,
                ),
            )
            table.append((f"{name}, {type(score).__name__}", alone, wrapped))
    rows = [(x, float(y)) for x, y in rows]
    for wrapper in (ConformalRegressor, conf.RegressionJackknife):
        alone, wrapped = measure_min_seconds(
            partial(run_stream, linear_model.LinearRegression, "predict_one", rows),
            partial(
                run_stream,
                lambda wrapper=wrapper: wrapper(linear_model.LinearRegression()),
                "predict_one",
                rows,
                with_interval=True,
            ),
        )
        table.append((f"LinearRegression, {wrapper.__name__}", alone, wrapped))
    print_table(
        ["Predict and learn", "river alone, µs", "Wrapped, µs", "Ratio"],
        [
            (name, f"{a / len(rows) * 1e6:.1f}", f"{b / len(rows) * 1e6:.1f}", f"{b / a:.2f}")
            for name, a, b in table
        ],
    )


class IdentityClassifier(ClassifierMixin, BaseEstimator):
    """Its features are its probabilities, so that the model takes negligible time."""

    def fit(self, X, y):
        self.classes_ = np.arange(X.shape[1])
        return self

    def predict_proba(self, X):
        return X

    def predict(self, X):
        return np.zeros(len(X), int)  # MAPIE asks, but makes no set from it


def run_prediction_sets(score, cross, X, y, new):
    sets = PredictionSets(IdentityClassifier().fit(X, y), score=score)
    (sets.cross_fit if cross else sets.calibrate)(X, y).predict_set(new)


def run_mapie(score, cross, X, y, new):
    options = {"conformity_score": type(score).__name__.lower(), "random_state": 0}
    predict_options = {"conformity_score_params": {"include_last_label": "randomized"}}
    if cross:
        sets = CrossConformalClassifier(IdentityClassifier(), cv=5, **options).fit_conformalize(
            X, y
        )
        sets.predict_set(new, agg_scores="crossval")
    else:
        sets = SplitConformalClassifier(IdentityClassifier().fit(X, y), **options).conformalize(
            X, y
        )
        sets.predict_set(new, **predict_options if score.randomised else {})


def benchmark_batch():
    warnings.simplefilter("ignore")
    random, table = np.random.default_rng(0), []
    cases = [(score, False, 50_000, k) for k in (3, 10) for score in (LAC(), APS(), RAPS())]
    for score, cross, rows, classes in [*cases, (LAC(), True, 2000, 3)]:
        X, new = random.dirichlet(np.ones(classes), (2, rows))
        y = (X.cumsum(axis=1)[:, :-1] < random.random((rows, 1))).sum(axis=1)
        a, b = measure_min_seconds(
            *(partial(job, score, cross, X, y, new) for job in (run_prediction_sets, run_mapie)),
            repeats=3,
        )
        name = f"{'Cross' if cross else 'Prefit'}, {type(score).__name__}"
        table.append(
            (name, f"{rows:,}", classes, f"{a * 1e3:.1f}", f"{b * 1e3:.1f}", f"{b / a:.1f}")
        )
    print_table(
        ["Calibrate and predict", "Rows of each", "Classes", "Ours, ms", "MAPIE, ms", "Speed-up"],
        table,
    )


def benchmark_forecaster():
    ticks, create_model = synthetic_ticks(2000, 20, volatility=0.001), linear_model.LinearRegression
    rows, returns = (
        convert_to_rows(ticks),
        np.random.default_rng(0).normal(0, 0.001, len(ticks) + 1).tolist(),
    )
    samples = [({"lag_1": before}, target) for before, target in pairwise(returns)]
    alone, *totals = measure_min_seconds(
        partial(run_stream, create_model, "predict_one", samples),
        lambda: run_updates(Engine(forecaster=create_model()), rows),
        lambda: Engine(forecaster=create_model()).run(ticks),
    )
    print_table(
        ["`LinearRegression` as forecaster", "river alone, µs", "In the engine, µs", "Ratio"],
        [
            (
                entry_point,
                *(f"{s / len(rows) * 1e6:.1f}" for s in (alone, total)),
                f"{total / alone:.2f}",
            )
            for entry_point, total in zip(("`update`", "`run`"), totals, strict=True)
        ],
    )


if __name__ == "__main__":
    benchmark_streaming()
    print()
    benchmark_batch()
    print()
    benchmark_forecaster()
