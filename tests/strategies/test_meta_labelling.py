import json
import re

import numpy as np
import onnx
import onnxruntime
import polars as pl
import pytest
from catboost import CatBoostClassifier
from sklearn.dummy import DummyClassifier
from sklearn.ensemble import (
    ExtraTreesClassifier,
    GradientBoostingClassifier,
    HistGradientBoostingClassifier,
    RandomForestClassifier,
)
from sklearn.linear_model import LogisticRegression
from sklearn.neural_network import MLPClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from stream_cpps import MetaLabelling, Signals, UserError, export_strategy, synthetic_ticks
from stream_cpps.strategies.metrics import score_signals

pytestmark = pytest.mark.slow

AUTOCORRELATED = synthetic_ticks(4000, volatility=0.001, autocorrelation=0.95, spacing="1h")
SMALL_BOOSTER = HistGradientBoostingClassifier(max_iter=10, early_stopping=False)


@pytest.fixture(scope="module")
def strategy():
    return MetaLabelling().fit(AUTOCORRELATED)


def test_edge_is_found_with_autocorrelation_and_not_in_a_random_walk(strategy):
    walk = MetaLabelling().fit(synthetic_ticks(8000, volatility=0.001), 0.5)
    found, none = (score_signals(s.forward(), s.config.tester).figures for s in (strategy, walk))
    assert found["trade_rate"] > 0.3
    assert found["trade_accuracy"] > 0.75
    assert found["steps"] == 1200 - 5
    assert none["trade_accuracy"] < 0.56


def test_forward_period_changes_neither_seed_nor_models():
    late, price = pl.int_range(pl.len()) >= 2800, pl.col("price")
    other = AUTOCORRELATED.with_columns(pl.when(late).then(1 / price).otherwise(price))
    one, two = (
        MetaLabelling(seeds=2, booster=SMALL_BOOSTER).fit(ticks)
        for ticks in (AUTOCORRELATED, other)
    )
    assert one.seed == two.seed
    assert one.predict(AUTOCORRELATED).equals(two.predict(AUTOCORRELATED))


def test_signals_have_no_look_ahead(strategy):
    whole, start = (
        strategy.predict(t).drop("realised") for t in (AUTOCORRELATED, AUTOCORRELATED[:3000])
    )
    assert whole[:3000].equals(start)


def test_training_period_gets_no_signal(strategy):
    assert strategy.predict(AUTOCORRELATED).equals(strategy.forward())
    unseen = synthetic_ticks(1000, volatility=0.001, spacing="1h", seed=1)
    assert strategy.predict(unseen)["position"].null_count() == 274  # until the averages are full


def test_higher_thresholds_trade_less():
    loose, *strict = (
        MetaLabelling(booster=SMALL_BOOSTER, **more)
        .fit(AUTOCORRELATED)
        .forward()["position"]
        .abs()
        .sum()
        for more in ({}, {"threshold": 0.8}, {"meta_threshold": 0.9})
    )
    assert max(strict) < loose


def predict_from_export(directory, prices, start):
    """Decide from the exported files alone, as the advisor does."""
    manifest = json.loads((directory / "strategy.json").read_text())
    main, meta = (onnxruntime.InferenceSession(directory / name) for name in manifest["outputs"])
    for t in range(start, len(prices)):
        logs = np.log(prices[t - 274 : t + 1])
        row = np.float32([[logs[-1] - logs[-period:].mean() for period in manifest["periods"]]])
        p_rise, p_trade = (
            m.run(None, {m.get_inputs()[0].name: row})[0][0, 1] for m in (main, meta)
        )
        trading = (
            p_trade > manifest["meta_threshold"] and max(p_rise, 1 - p_rise) > manifest["threshold"]
        )
        yield np.sign(p_rise - 0.5) * trading


@pytest.mark.parametrize(
    "booster",
    [
        None,
        GradientBoostingClassifier(n_estimators=10),
        CatBoostClassifier(iterations=20, verbose=False, allow_writing_files=False, thread_count=1),
        RandomForestClassifier(7, max_depth=6),
        ExtraTreesClassifier(7, max_depth=8),
        DecisionTreeClassifier(max_depth=5),
        make_pipeline(StandardScaler(), LogisticRegression()),
        make_pipeline(StandardScaler(), MLPClassifier((8, 4), learning_rate_init=0.02, tol=0.01)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_export_matches_python_on_every_forward_row(booster, strategy, tmp_path):
    if booster is not None:
        config = MetaLabelling(booster=booster, threshold=0.7, meta_threshold=0.8)
        strategy = config.fit(AUTOCORRELATED)
    export_strategy(strategy, tmp_path)
    expected = strategy.forward()["position"][2800:].to_list()
    assert list(predict_from_export(tmp_path, AUTOCORRELATED["price"].to_numpy(), 2800)) == expected
    assert set(expected) == {-1, 0, 1}
    for name in ("main.onnx", "meta.onnx"):
        onnx.checker.check_model(model := onnx.load(tmp_path / name))
        tensors = [value.type.tensor_type for value in (*model.graph.input, *model.graph.output)]
        assert [[d.dim_value for d in t.shape.dim] for t in tensors] == [[1, 10], [1, 2]]
        assert {t.elem_type for t in tensors} == {onnx.TensorProto.FLOAT}


def test_exported_thresholds_match_python_exactly(strategy, tmp_path):
    export_strategy(strategy, tmp_path)
    node = onnx.load(tmp_path / "main.onnx").graph.node[0]
    trees = {attribute.name: attribute for attribute in node.attribute}
    splits = sorted(
        {*zip(trees["nodes_featureids"].ints, trees["nodes_values"].floats, strict=True)}
    )
    rows = strategy.rows["inputs"].to_numpy()[-len(splits) :].copy()
    rows[range(len(splits)), [column for column, _ in splits]] = [value for _, value in splits]
    session = onnxruntime.InferenceSession(tmp_path / "main.onnx")
    actual = np.concatenate([session.run(None, {"X": row})[0] for row in rows[:, None]])
    assert actual == pytest.approx(strategy.main_model.predict_proba(rows), abs=1e-5)


def test_advisor_contains_strategy_parameters(tmp_path):
    config = MetaLabelling(
        booster=SMALL_BOOSTER, horizon=7, signals=Signals((4, 30)), stop=0.005, threshold=0.6
    )
    export_strategy(config.fit(AUTOCORRELATED), tmp_path)
    text = (tmp_path / "advisor.mq5").read_text()
    numbers = dict(re.findall(r"(\w+)(?:\[INPUTS\])? = ([-\d.{}, ]+);", text))
    expected = {"AveragePeriods": "{4, 30}", "Horizon": "7", "Threshold": "0.6"}
    expected |= {"StopShare": "0.005", "TakeShare": "0", "StepSeconds": "3600.0"}
    assert expected.items() <= numbers.items()

    own = MetaLabelling(booster=SMALL_BOOSTER, signals=Signals((5,), ("hour",)))
    export_strategy(own.fit(AUTOCORRELATED.with_columns(hour=pl.col("time").dt.hour())), tmp_path)
    assert not (tmp_path / "advisor.mq5").exists()
    assert json.loads((tmp_path / "strategy.json").read_text())["inputs"] == ["distance_5", "hour"]


def test_export_of_unsupported_model_raises_and_writes_nothing(tmp_path):
    with pytest.raises(UserError, match="cannot convert DummyClassifier"):
        export_strategy(MetaLabelling(booster=DummyClassifier()).fit(AUTOCORRELATED), tmp_path)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("config", "ticks", "message"),
    [
        ({}, AUTOCORRELATED[:400], "200 are required"),
        ({}, synthetic_ticks(2000, drift=0.01, volatility=0.001), "one class"),
        ({}, synthetic_ticks(10, 2), "one symbol"),
        ({"booster": LinearSVC()}, AUTOCORRELATED, "no probabilities"),
        ({"signals": Signals(ambiguous=0.5)}, AUTOCORRELATED, "uses only periods"),
    ],
)
def test_invalid_configuration_raises(config, ticks, message):
    with pytest.raises(UserError, match=message):
        MetaLabelling(**config).fit(ticks)
