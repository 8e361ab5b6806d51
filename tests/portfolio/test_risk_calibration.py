"""Value at risk stays calibrated through changes of position."""

from datetime import timedelta

import numpy as np
import pytest

from stream_cpps import Engine, synthetic_ticks
from tests.portfolio.factories import build_rows, build_table, generate_correlated_prices

PRICES = generate_correlated_prices(2000, [0.015, 0.015], 0.9)
TABLE = build_table(build_rows(PRICES))


@pytest.mark.parametrize("side", [1, -1])
def test_value_at_risk_is_calibrated_for_a_hedge_and_for_a_long_pair(side):
    engine = Engine()
    engine.run(TABLE, positions={"A": 100, "B": -100 * side})
    quantities = np.array([0.5, 0.5 * side]) / PRICES[-1]
    risk = engine.get_risk(dict(zip("AB", quantities, strict=True)))
    true_quantile = 2.326 * 0.015 * np.sqrt((1 + 0.9 * side) / 2)
    assert risk.value_at_risk == pytest.approx(true_quantile, rel=0.25)


@pytest.mark.parametrize("flat_from", [0, 1000])
def test_value_at_risk_calibrates_while_there_are_no_open_positions(flat_from):
    flat, unset = Engine(), Engine()
    flat.run(TABLE[:flat_from], more=True)
    flat.set_positions({}, cash=1e6)
    flat.run(TABLE[flat_from:])
    unset.run(TABLE)
    assert flat.get_risk({"A": 100}) == unset.get_risk({"A": 100})


def test_value_at_risk_of_other_symbols_survives_a_position_in_a_delisted_one():
    prices = generate_correlated_prices(3000, [0.01] * 3, 0)
    prices[600:, 2] = np.nan
    engine, table = Engine(), build_table(build_rows(prices))
    engine.run(table[:1700], more=True)
    engine.set_positions({"C": 10})
    engine.run(table[1700:])
    risk = engine.get_risk({"A": 1 / prices[-1, 0]})
    assert risk.value_at_risk == pytest.approx(2.326 * 0.01, rel=0.25)


def test_var_stays_positive_after_a_large_bid_ask_bounce():
    ticks = synthetic_ticks(1500, autocorrelation=-0.6, volatility=0.0001)
    engine = Engine()
    engine.run(ticks)
    time, symbol, price = ticks.row(-1)
    engine.update(time + timedelta(minutes=1), symbol, price * 0.997)
    long, short = (engine.get_risk({symbol: quantity}).value_at_risk for quantity in (1, -1))
    assert long == short > 0


def test_risk_flags_a_price_that_is_an_unconfirmed_outlier():
    ticks = synthetic_ticks(400)
    engine = Engine()
    engine.run(ticks)
    time, symbol, price = ticks.row(-1)
    assert engine.get_risk({symbol: 100}).stale == ()
    engine.update(time + timedelta(minutes=1), symbol, price * 0.01)
    assert engine.get_risk({symbol: 100}).stale == (symbol,)
