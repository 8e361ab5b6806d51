"""Generate `format_1/estimators/`: run this file with version 0.1.0 on PYTHONPATH.

The tests call `run_estimator` and `run_engine` on the loaded fixtures, and compare the results
with those that version 0.1.0 computed.
"""

import json
import math
import pickle
from pathlib import Path

from river import linear_model, preprocessing
from sklearn.linear_model import LogisticRegression

import stream_cpps as cpps

DIRECTORY = Path(__file__).with_name("format_1") / "estimators"
SAVED_ROWS, LATER_ROWS, LABEL_DELAY = range(120), range(120, 200), 5


def get_features(row):
    return {"a": math.sin(row), "b": math.cos(2.3 * row)}


def get_target(row):
    return math.sin(row) + math.sin(row * row)


def run_estimator(estimator, rows):
    """Return the predictions for `rows`. Online estimators get each label `LABEL_DELAY` late."""
    if isinstance(estimator, cpps.PredictionSets):
        X = [list(get_features(row).values()) for row in rows]
        return [estimator.predict_set(X).tolist(), estimator.p_values(X).tolist()]
    if hasattr(estimator, "forward"):
        return (
            estimator.forward()
            .select("position", "probability", "p_up")
            .drop_nulls()
            .to_numpy()
            .tolist()
        )
    predictions = []
    for row in rows:
        x, y = get_features(row), get_target(row - LABEL_DELAY)
        if isinstance(estimator, cpps.ConformalRegressor):
            interval = estimator.predict_one(x, with_interval=True)
            predictions.append([interval.lower, interval.upper])
        else:
            classes, y = sorted(estimator.predict_set_one(x)), y > 0
            predictions.append([classes, list(estimator.p_values_one(x).values())])
        if row >= LABEL_DELAY:
            estimator.learn_one(get_features(row - LABEL_DELAY), y)
    return predictions


def run_engine(engine, rows):
    """Return the forecast of each interval, and the probability of each signal."""
    events = []
    for row in rows:
        events += engine.update((19_723 + row) * 86_400 * 10**9, "A", 100 + get_target(row))
    forecasts = [event.forecast for event in events if isinstance(event, cpps.Interval)]
    return [forecasts, [event.probability for event in events if isinstance(event, cpps.Signal)]]


def create_estimators():
    def create_regressor(**options):
        model = preprocessing.StandardScaler() | linear_model.LinearRegression()
        return cpps.ConformalRegressor(model, **options)

    def create_classifier(**options):
        return cpps.ConformalClassifier(linear_model.LogisticRegression(), 0.3, **options)

    def fit_sets(**options):
        X = [list(get_features(row).values()) for row in SAVED_ROWS]
        y = [get_target(row) > 0 for row in SAVED_ROWS]
        return cpps.PredictionSets(LogisticRegression(), 0.3, **options).cross_fit(X, y, folds=2)

    return {
        "regressor_aci": create_regressor(calibrator=cpps.ACI(window=50)),
        "regressor_pid": create_regressor(scale=cpps.Unscaled(), calibrator=cpps.PID(window=50)),
        "classifier_lac": create_classifier(calibrator=cpps.Rolling(50)),
        "classifier_aps": create_classifier(score=cpps.APS(False), calibrator=cpps.ACI(window=50)),
        "classifier_raps": create_classifier(
            score=cpps.RAPS(), mondrian=True, calibrator=cpps.DtACI(window=50)
        ),
        "sets_lac": fit_sets(),
        "sets_aps": fit_sets(score=cpps.APS(), mondrian=True),
        "strategy": cpps.MetaLabelling(
            signals=cpps.Signals((3,)),
            booster=LogisticRegression(),
            forest=LogisticRegression(),
            folds=2,
        ).fit(cpps.synthetic_ticks(260, autocorrelation=0.8), forward=0.1),
        "stream": fit_sets().to_stream(cpps.ACI(window=50)),
    }


def write_fixtures():
    estimators = create_estimators()
    for estimator in estimators.values():
        run_estimator(estimator, SAVED_ROWS)
    (DIRECTORY / "estimators.pickle").write_bytes(pickle.dumps(estimators))
    expected = {name: run_estimator(value, LATER_ROWS) for name, value in estimators.items()}

    models = create_estimators()
    signals = cpps.Signals((3, 9), calibrator=cpps.ACI(window=50), model=models["classifier_raps"])
    engine = cpps.Engine(
        forecaster=models["regressor_aci"], calibrator=cpps.ACI(window=50), signals=signals
    )
    run_engine(engine, SAVED_ROWS)
    engine.save(DIRECTORY / "engine.ckpt")
    expected["engine"] = run_engine(engine, LATER_ROWS)
    (DIRECTORY / "expected.json").write_text(json.dumps(expected) + "\n")


if __name__ == "__main__":
    write_fixtures()
