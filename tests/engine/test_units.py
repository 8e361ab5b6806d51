"""Input in the wrong unit is rejected before any tick is consumed."""

from datetime import datetime

import numpy as np
import polars as pl
import pytest

from stream_cpps import (
    Engine,
    InputError,
    Interval,
    Rejected,
    Selection,
    SettingsError,
    synthetic_ticks,
)
from tests.support.factories import DAY, START, filter_events, generate_noise

TICKS = synthetic_ticks(300, seed=3)
NOISE = pl.Series(generate_noise(300))


@pytest.mark.parametrize(
    ("ticks", "returns", "message"),
    [
        (TICKS.with_columns(price=NOISE * 1e5), True, "differences"),
        (TICKS.with_columns(price=NOISE * 100), True, "percent"),
        (TICKS.with_columns(price=NOISE), False, "returns=True"),
        (TICKS.with_columns(forecast="price"), False, "forecast"),
    ],
)
def test_run_rejects_wrong_units_and_consumes_nothing(ticks, returns, message):
    engine = Engine(returns=returns)
    with pytest.raises(InputError, match=message):
        engine.run(ticks)
    assert engine.to_bytes() == Engine(returns=returns).to_bytes()


@pytest.mark.parametrize(("unit", "name"), [(10**9, "seconds"), (10**6, "milli"), (10**3, "micro")])
def test_epoch_unit_converts_a_table_and_raises_in_update(unit, name):
    integers, engine = TICKS.with_columns(pl.col("time").to_physical() // unit), Engine(every="1m")
    with pytest.raises(InputError, match=name):
        engine.update(*integers.row(0))
    assert (engine.tick_count, engine.symbols) == (0, [])
    assert engine.run(integers).intervals.equals(Engine(every="1m").run(TICKS).intervals)
    with pytest.raises(InputError, match=name):
        engine.update(*integers.row(-1))


def test_integer_times_stay_nanoseconds_after_a_first_time_that_is_no_epoch():
    engine = Engine(warmup=1)
    engine.update(0, "A", 1.0)
    assert engine.update(1_700_000_000, "A", 1.1)[0].time == 1_700_000_000
    table = pl.DataFrame({"time": [1_700_000_001], "symbol": ["A"], "price": [1.0]})
    assert engine.run(table).intervals["time"].to_physical().to_list() == [1_700_000_001]
    assert not Engine().update(datetime(1970, 1, 1, 0, 0, 2), "A", 1.0)


def test_differences_cover_a_price_that_crosses_zero_in_any_unit():
    prices, bounds = np.cumsum(generate_noise(3000, volatility=2.0)), []
    prices -= prices.mean()
    for factor in (1, 1024):
        engine = Engine(differences=True)
        events = [
            x
            for i, price in enumerate(prices)
            for x in engine.update(START + i * DAY, "A", price * factor)
        ]
        assert filter_events(Selection | Rejected, events) == []
        intervals = filter_events(Interval, events)
        assert intervals[-1].matured_return == pytest.approx((prices[-1] - prices[-2]) * factor)
        assert np.mean([x.matured_covered for x in intervals[1:]]) == pytest.approx(0.9, abs=0.005)
        bounds.append(np.array([x.lower for x in intervals]) / factor)
    np.testing.assert_allclose(*bounds)
    assert bounds[0][-1] == pytest.approx(-1.645 * 2, rel=0.3)
    assert engine.get_risk({"A": -10}).value_at_risk == pytest.approx(2.33 * 2 * 1024 * 10, rel=0.3)
    with pytest.raises(SettingsError, match="differences"):
        engine.adjust("A", 2)
