import json
import math
import pickle

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from river import base, linear_model, preprocessing

from stream_cpps import (
    CheckpointError,
    Engine,
    InputError,
    Interval,
    Replay,
    Rolling,
    SettingsError,
    Signal,
    Signals,
    synthetic_ticks,
)


def generate_market(steps=500):
    """Three symbols, one of which lists late, with a bad price and a feature with nulls."""
    ticks = synthetic_ticks(steps, 3, volatility=0.001, autocorrelation=[0.9, 0, 0.5])
    row = pl.int_range(pl.len())
    return ticks.with_columns(
        price=pl.when(row == 700).then(-1.0).otherwise("price"),
        feature=pl.when(row % 7 > 0).then(row.sin()),
    ).filter((pl.col("symbol") != "SYN2") | (row > 200))


def collect_update_events(engine, ticks):
    names = engine.settings.features
    return [
        event
        for tick in Replay(ticks, features=names)
        for event in engine.update(tick.time, tick.symbol, tick.price, features=tick.features)
    ]


def collect_run_events(engine, ticks):
    events = []
    return events, engine.run(ticks, on_events=events.extend)


def filter_signals(events):
    return [event for event in events if isinstance(event, Signal)]


RIVER = preprocessing.StandardScaler() | linear_model.LogisticRegression()


@pytest.mark.parametrize(
    "settings",
    [
        {"signals": Signals()},
        {"signals": Signals(features=("feature",), mondrian=True), "every": "3m", "horizon": 4},
        {"signals": Signals((3, 9), ("feature",), model=RIVER), "horizon": 2},
        {
            "signals": Signals(periods=(), features=("feature",)),
            "forecaster": linear_model.LinearRegression(),
        },
    ],
)
@pytest.mark.slow
async def test_update_run_stream_and_resume_agree(settings):
    ticks = generate_market()
    events = collect_update_events(Engine(**settings), ticks)
    assert [event.seq for event in events] == list(range(len(events)))
    signals = filter_signals(events)
    assert len({signal.action for signal in signals}) == 3

    run_events, result = collect_run_events(Engine(**settings), ticks)
    assert run_events == events
    assert result.signals.drop("time").rows() == [
        (s.symbol, s.price, s.action, s.position, "down" in s.classes, "up" in s.classes,
         s.probability, s.p_down, s.p_up)
        for s in signals
    ]  # fmt: skip
    engine = Engine(**settings)
    source = Replay(ticks, features=engine.settings.features)
    assert [event async for event in engine.stream(source)] == events

    engine, resumed = Engine(**settings), []
    has_user_model = "forecaster" in settings or settings["signals"].model is not None
    for number, part in enumerate(ticks.iter_slices(211)):
        engine = Engine.from_bytes(engine.to_bytes(), allow_pickle=has_user_model)
        resumed += (
            collect_update_events(engine, part)
            if number % 2
            else collect_run_events(engine, part)[0]
        )
    assert resumed == events


def test_signals_change_no_other_event_and_follow_each_interval():
    baseline, events = (
        collect_run_events(Engine(signals=s), generate_market())[0] for s in (None, Signals())
    )
    others = [replace(event, seq=0) for event in events if not isinstance(event, Signal)]
    assert others == [replace(event, seq=0) for event in baseline]
    intervals = [event for event in events if isinstance(event, Interval)]
    assert [(s.seq - 1, s.time, s.symbol) for s in filter_signals(events)] == [
        (i.seq, i.time, i.symbol) for i in intervals
    ]


@pytest.mark.slow
def test_threads_and_batches_change_nothing():
    ticks = synthetic_ticks(50_000, 3)
    whole = Engine(signals=Signals()).run(ticks, threads=2).signals
    engine = Engine(signals=Signals())
    parts = [engine.run(part, threads=1).signals for part in (ticks[:0], *ticks.iter_slices(9000))]
    assert whole.equals(pl.concat(parts))


class Momentum(base.Classifier):
    """Predicts from the first distance, and records its training samples."""

    def __init__(self):
        self.samples = []

    def __deepcopy__(self, _):
        return self

    def learn_one(self, x, y):
        self.samples.append((x, y))

    def predict_proba_one(self, x):
        rise = 0.5 + 0.5 * math.tanh(300 * x["distance_3"])
        return {False: 1 - rise, True: rise}


@pytest.mark.parametrize("mondrian", [False, True])
def test_inputs_labels_and_sets_match_reference(mondrian):
    ticks = synthetic_ticks(400, volatility=0.001, autocorrelation=0.6)
    prices, model, horizon, markup = ticks["price"].to_list(), Momentum(), 4, 0.001
    signals = Signals((3, 20), (), markup, 0.25, mondrian, Rolling(60), model)
    events = collect_update_events(
        Engine(0.25, horizon=horizon, warmup=horizon, signals=signals), ticks
    )
    actual = dict(enumerate(filter_signals(events), horizon))
    inputs, samples, windows = [], [], ([], [])
    for t, price in enumerate(prices):
        means = {n: np.mean(np.log(prices[max(t + 1 - n, 0) : t + 1])) for n in (3, 20)}
        inputs.append({f"distance_{n}": math.log(price) - mean for n, mean in means.items()})
        if t < horizon:
            continue
        if abs(simple_return := price / prices[t - horizon] - 1) > markup:
            samples.append((pytest.approx(inputs[t - horizon], abs=1e-12), simple_return > 0))
            predicted = model.predict_proba_one(inputs[t - horizon])
            windows[mondrian and simple_return > 0].append(1 - predicted[simple_return > 0])
        predicted, p_values = model.predict_proba_one(inputs[t]), {}
        for name, up in (("down", False), ("up", True)):
            scores = windows[mondrian and up][-60:]
            p_values[name] = (1 + sum(score >= 1 - predicted[up] for score in scores)) / (
                len(scores) + 1
            )
        classes = tuple(name for name, p in p_values.items() if p > 0.25)
        ambiguous_position = math.copysign(0.25, predicted[True] - 0.5)
        assert (actual[t].p_down, actual[t].p_up) == pytest.approx(tuple(p_values.values()))
        assert actual[t].classes == classes
        assert actual[t].position == {(): 0, ("down",): -1, ("up",): 1}.get(
            classes, ambiguous_position
        )
    assert model.samples == samples


def test_default_model_matches_reference_logistic_regression():
    horizon, values = 3, np.random.default_rng(0).normal(5, 2, 300)
    ticks = synthetic_ticks(300).with_columns(feature=values)
    signals, prices = Signals((), ("feature",), markup=0), ticks["price"].to_numpy()
    actual = Engine(horizon=horizon, warmup=horizon, signals=signals).run(ticks).signals
    weights, rows, expected = np.zeros(2), [], []
    for t, feature in enumerate(values):
        seen = values[: t + 1]
        rows.append(np.array([np.clip((feature - seen.mean()) / (seen.std() or 1), -4, 4), 1]))
        if t >= horizon:
            old = rows[t - horizon]
            error = (prices[t] > prices[t - horizon]) - 1 / (1 + np.exp(-weights @ old))
            weights += 0.5 / math.sqrt(t * horizon) * error * old
            expected.append(1 / (1 + np.exp(-weights @ rows[t])))
    assert actual["probability"].to_list() == pytest.approx(expected)


def test_signals_are_invariant_to_returns_splits_and_price_scale():
    ticks = synthetic_ticks(600, volatility=0.001, autocorrelation=0.9)
    price, late = pl.col("price"), pl.int_range(pl.len()) >= 300

    def predict_probabilities(table, returns=False, **options):
        engine = Engine(signals=Signals(), returns=returns)
        return engine.run(table, **options).signals["probability"].to_list()

    expected = pytest.approx(predict_probabilities(ticks), abs=1e-6)
    assert predict_probabilities(ticks.with_columns(price * 1e-8)) == expected
    assert (
        predict_probabilities(ticks.with_columns(price.pct_change().fill_null(0)), True) == expected
    )
    split = ticks.with_columns(pl.when(late).then(price / 4).otherwise(price))
    adjustments = ticks[300].select("time", "symbol", ratio=4.0)
    assert predict_probabilities(split, adjustments=adjustments) == expected


def test_signals_recover_from_a_bad_print():
    ticks = synthetic_ticks(6000, volatility=0.001, autocorrelation=0.95)
    corrupted = ticks.with_columns(ticks["price"].clone().scatter(3000, 1e6))
    clean, after = (
        Engine(horizon=5, signals=Signals()).run(table).signals["position"][-2000:]
        for table in (ticks, corrupted)
    )
    assert (clean == after).mean() > 0.85


def test_checkpoint_pickles_only_a_user_model(monkeypatch):
    with pytest.raises(CheckpointError, match="allow_pickle"):
        Engine.from_bytes(Engine(signals=Signals(model=RIVER)).to_bytes())
    monkeypatch.delattr(pickle, "dumps")
    engine = Engine(signals=Signals(markup=0.002))
    assert Engine.from_bytes(engine.to_bytes()).settings == engine.settings


def test_model_exception_propagates_and_loses_no_event():
    class Failing(Momentum):
        def __reduce__(self):
            return Momentum, ()

        def learn_one(self, x, y):
            raise RuntimeError("no")

    engine = Engine(warmup=1, signals=Signals((3,), model=Failing()))
    engine.update(0, "A", 1.0)
    with pytest.raises(RuntimeError, match="no"):
        engine.update(1, "A", 2.0)
    resumed = Engine.from_bytes(engine.to_bytes(), allow_pickle=True)
    [signal] = filter_signals(events := engine.advance(2))
    assert resumed.advance(2) == events
    assert (signal.probability, signal.action) == (0.5, "abstain")


def test_invalid_signal_input_raises():
    with pytest.raises(SettingsError, match="at least one"):
        Signals(periods=())
    with pytest.raises(SettingsError, match="river classifier"):
        Signals(model=linear_model.LinearRegression())
    with pytest.raises(InputError, match="must be a real number"):
        Engine(signals=Signals(features=("a",))).update(0, "A", 1.0, features={"a": "high"})
    with pytest.raises(InputError, match="column 'a'"):
        Engine(signals=Signals(features=("a",))).run(synthetic_ticks(9).with_columns(a=pl.lit("x")))
    with pytest.raises(InputError, match="no river forecaster"):
        Engine(signals=Signals()).update(0, "A", 1.0, features={"a": 1})


def test_replay_takes_signals_from_a_flag_or_toml(cli, tmp_path):
    synthetic_ticks(300, 2).write_csv(tmp_path / "prices.csv")
    (tmp_path / "own.toml").write_text("[signals]\nambiguous = 0.5\n")
    cli("replay", "prices.csv", "--signals", "Signals(ambiguous=0.5)", "--out", "a", check=True)
    cli("replay", "prices.csv", "--config", "own.toml", "--out", "b", check=True)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()
    events = map(json.loads, (tmp_path / "a").read_text().splitlines())
    assert {e["position"] for e in events if e["type"] == "signal"} == {-1, -0.5, 0.5, 1}
