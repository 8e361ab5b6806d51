"""River's models, forecasts given with the ticks, and returns in place of prices."""

import numpy as np
import polars as pl
import pytest
from msgspec.structs import replace
from polars.testing import assert_frame_equal
from river import base, linear_model, optim, preprocessing

from stream_cpps import Engine, Ewma, InputError, Interval, Replay, River, synthetic_ticks
from tests.support.factories import (
    build_price_path,
    build_tick_table,
    compute_coverage,
    compute_intervals,
    compute_widths,
    feed_ticks,
    filter_events,
    generate_daily_ticks,
    generate_noise,
    run_batch,
)


class FeatureRegressor(base.Regressor):
    """Predicts the value of the feature `hint`."""

    def learn_one(self, x, y):
        pass

    def predict_one(self, x):
        return x["hint"]


def test_ar1_estimates_the_autocorrelation():
    intervals = compute_intervals(synthetic_ticks(5000, autocorrelation=-0.4))[1000:]
    pairs = np.array([(each.matured_return, each.forecast) for each in intervals])
    assert np.polyfit(*pairs.T, 1)[0] == pytest.approx(-0.4, abs=0.05)


@pytest.mark.parametrize("horizon", [1, 3])
def test_river_forecaster_matches_a_reference_loop(horizon):
    model = preprocessing.StandardScaler() | linear_model.LinearRegression()
    ticks, forecast_ticks = generate_daily_ticks(200, "AB"), []
    for symbol in "AB":
        symbol_model, symbol_ticks = (
            model.clone(),
            [tick for tick in ticks if tick.symbol == symbol],
        )
        prices = np.array([tick.price for tick in symbol_ticks])
        returns = [0.0, 0.0, *(prices[1:] / prices[:-1] - 1).tolist()]
        inputs = [{"lag_1": returns[i + 1], "lag_2": returns[i]} for i in range(len(prices))]
        for i, tick in enumerate(symbol_ticks):
            if i >= horizon:
                symbol_model.learn_one(
                    inputs[i - horizon], float(prices[i] / prices[i - horizon] - 1)
                )
            forecast_ticks.append(replace(tick, forecast=symbol_model.predict_one(inputs[i])))
    expected = run_batch(Engine(horizon=horizon), forecast_ticks)
    assert feed_ticks(Engine(horizon=horizon, forecaster=River(model, lags=2)), ticks) == expected
    assert not model["LinearRegression"].weights  # the caller's model is not mutated


@pytest.mark.parametrize("every", [None, "3d"])
async def test_features_reach_the_model_in_every_entry_point(every):
    ticks = generate_daily_ticks(700, "AB")
    ticks[301] = replace(ticks[301], price=-1.0)
    hints = generate_noise(len(ticks), seed=9).tolist()
    frame = build_tick_table(ticks).with_columns(hint=pl.Series(hints))
    expected = run_batch(Engine(every=every), frame.with_columns(forecast="hint"))

    def create_engine():
        return Engine(every=every, forecaster=River(FeatureRegressor(), features=["hint"]))

    feature_ticks = [replace(t, features={"hint": h}) for t, h in zip(ticks, hints, strict=True)]
    assert (
        run_batch(create_engine(), frame) == feed_ticks(create_engine(), feature_ticks) == expected
    )
    assert [e async for e in create_engine().stream(Replay(frame, features=["hint"]))] == expected


def test_accurate_forecast_narrows_the_interval_and_keeps_coverage():
    returns = generate_noise(3000)
    ticks, hints = (
        build_price_path(returns),
        np.expm1(np.roll(returns, -1)) + generate_noise(3000, 1, 0.001),
    )
    informed = compute_intervals(
        [replace(t, forecast=h) for t, h in zip(ticks, hints, strict=True)]
    )
    assert [each.forecast for each in informed] == hints[20:].tolist()
    assert compute_widths(informed).mean() < 0.15 * compute_widths(compute_intervals(ticks)).mean()
    assert compute_coverage(informed) == pytest.approx(0.9, abs=0.01)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_diverging_model_leaves_intervals_finite():
    intervals = compute_intervals(
        build_price_path(generate_noise(600)),
        forecaster=linear_model.LinearRegression(optim.SGD(1e30)),
    )
    assert np.isfinite(compute_widths(intervals)).all()


def test_model_error_propagates_and_loses_no_tick():
    engine = Engine(warmup=1, forecaster=FeatureRegressor())
    engine.update(0, "A", 100.0, features={"hint": 0.0})
    with pytest.raises(KeyError, match="hint"):
        engine.update(1, "A", 101.0)
    events = engine.update(2, "A", 102.0, features={"hint": 0.5})
    assert [(each.price, each.forecast) for each in filter_events(Interval, events)] == [
        (101, 0),
        (102, 0.5),
    ]


def test_features_require_a_river_model():
    with pytest.raises(InputError, match="river"):
        Engine().update(0, "A", 100.0, features={"hint": 0.0})


@pytest.mark.parametrize("options", [{}, {"horizon": 4}, {"every": "2d", "scale": Ewma()}])
def test_returns_mode_matches_the_equivalent_prices(options):
    ticks = build_price_path([0, 0, *generate_noise(900)])  # the first step of prices has no return
    prices = build_tick_table(ticks)
    returns = prices.with_columns(pl.col("price").pct_change().fill_null(0))
    from_prices, from_returns = (
        Engine(**options).run(prices),
        Engine(returns=True, **options).run(returns),
    )
    assert_frame_equal(
        from_prices.intervals.drop("price"), from_returns.intervals.drop("price"), rel_tol=1e-7
    )
    assert_frame_equal(from_prices.selections, from_returns.selections, rel_tol=1e-7)
