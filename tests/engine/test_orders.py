"""Orders from the real positions to the rule's target."""

import numpy as np
import pytest

import stream_cpps as cpps
from stream_cpps import Book, Engine, InputError, Selection
from tests.support.factories import START, feed_ticks, filter_events, run_batch
from tests.support.panels import convert_panel, generate_panel

PRICES = generate_panel(400, 6, volatility=np.linspace(0.01, 0.02, 6), correlation=0.3)
TICKS = convert_panel(PRICES)
SETTINGS = [
    {},
    {"selector": cpps.RiskParity()},
    {"selector": cpps.TopK(2)},
    {"selector": cpps.RiskBudget(loss=0.008, leverage=2)},
    {"selector": lambda _: {"S0": 0.5, "S1": -0.3}, "book": Book(short=True)},
    {"book": Book(cap=0.2, reserve=0.1, rebalance=7)},
    {"book": Book(delay=1)},
]


def create_warm_engine(**settings):
    engine = Engine(warmup=20, **settings)
    return engine, filter_events(Selection, run_batch(engine, TICKS[:1800]))[-1]


def fill_orders(engine, orders, day=299):
    for symbol, quantity in orders.items():
        engine.apply_fill(symbol, quantity, PRICES[day, int(symbol[1])])


def compute_weights(engine, day=299):
    values = {name: x * PRICES[day, int(name[1])] for name, x in engine.positions.items()}
    return {name: value / (engine.cash + sum(values.values())) for name, value in values.items()}


@pytest.mark.parametrize("settings", SETTINGS)
@pytest.mark.slow
def test_flat_start_orders_the_latest_target_at_once_and_only_once(settings):
    engine, selection = create_warm_engine(**settings)
    engine.set_positions({}, cash=1e7)
    state, orders = engine.to_bytes(), engine.get_orders()
    assert engine.to_bytes() == state
    fill_orders(engine, orders)
    assert compute_weights(engine) == pytest.approx(
        selection.pending_weights or selection.weights, abs=0.002
    )
    assert engine.cash >= 0
    assert engine.get_orders(min_value=1e4) == {}


def test_partial_fill_is_followed_by_its_remainder():
    engine, _ = create_warm_engine()
    engine.set_positions({}, cash=1e6)
    orders = engine.get_orders(lot_size=10)
    assert all(type(quantity) is int and quantity % 10 == 0 for quantity in orders.values())
    fill_orders(engine, orders | {"S0": 500})
    assert engine.get_orders(lot_size=10, min_value=2000) == {
        "S0": pytest.approx(orders["S0"] - 500, abs=10)
    }


def test_manual_short_and_cold_symbol_are_closed():
    engine, _ = create_warm_engine()
    engine.update(TICKS[1799].time, "NEW", 50.0)
    feed_ticks(engine, TICKS[1800:1806])
    engine.update(TICKS[1805].time, "NEW", 50.5)
    engine.set_positions({"S5": -100, "NEW": 40}, cash=1e5)
    orders = engine.get_orders()
    assert (orders["NEW"], orders["S5"] >= 100) == (-40, True)


def test_symbol_without_a_current_price_gets_no_order_and_keeps_its_weight():
    engine, _ = create_warm_engine()
    feed_ticks(engine, TICKS[1801:1806])
    engine.advance(TICKS[1805].time + 1)
    engine.set_positions({"S0": 5e5 / PRICES[299, 0]}, cash=5e5)
    fill_orders(engine, orders := engine.get_orders(), 300)
    assert "S0" not in orders
    assert 0 <= engine.cash < 1500


def test_following_the_orders_tracks_the_simulated_portfolio_and_leaves_it_unchanged():
    (engine, _), (simulated, _) = create_warm_engine(), create_warm_engine()
    engine.set_positions({}, cash=1e7)
    for day in range(300, 400):
        ticks = TICKS[6 * day : 6 * day + 6]
        (selection,), (expected,) = (
            filter_events(Selection, feed_ticks(x, ticks)) for x in (engine, simulated)
        )
        assert selection.weights == expected.weights
        fill_orders(engine, engine.get_orders(), day)
        assert compute_weights(engine, day) == pytest.approx(selection.weights, abs=0.01)
        assert engine.cash >= 0


def test_orders_use_multipliers_lot_sizes_and_announced_splits():
    engine, _ = create_warm_engine(
        selector=lambda _: {"S0": 0.5, "S1": 0.5}, multipliers={"S0": 50}, cost=0
    )
    engine.set_positions({}, cash=1e6)
    engine.adjust("S1", 4)
    expected = {"S0": 5e5 // (50 * PRICES[299, 0]), "S1": 5e5 // (PRICES[299, 1] / 4 * 0.5) * 0.5}
    assert engine.get_orders(lot_size={"S1": 0.5}) == expected


@pytest.mark.parametrize(
    ("positions", "cash", "keywords", "message"),
    [
        ({"S0": 1}, None, {}, "needs the cash"),
        ({"S0": 1}, -1e6, {}, "Equity is -"),
        ({"NONE": 1}, 1e6, {}, "'NONE' has a position but no price"),
        ({}, 1e6, {"lot_size": 0}, "lot_size"),
    ],
)
def test_get_orders_error_names_its_cause(positions, cash, keywords, message):
    engine, _ = create_warm_engine()
    engine.set_positions(positions, cash)
    with pytest.raises(InputError, match=message):
        engine.get_orders(**keywords)


def test_get_orders_before_the_first_selection_raises():
    (engine := Engine()).set_positions({}, cash=1.0)
    engine.update(START, "A", 1.0)
    with pytest.raises(InputError, match="no selection yet"):
        engine.get_orders()


@pytest.mark.parametrize("factor", [0.01, 100])
@pytest.mark.parametrize("positions", [{}, {"S0": 500}])
def test_unconfirmed_outlier_is_not_ordered_and_sizes_no_order(positions, factor):
    engine, _ = create_warm_engine()
    engine.set_positions(positions, cash=1e5)
    orders, (outlier, *other_ticks) = engine.get_orders(), TICKS[1800:1806]
    del orders[outlier.symbol]
    engine.update(outlier.time, outlier.symbol, outlier.price * factor)
    assert engine.get_orders() == ({} if positions else orders)
    feed_ticks(engine, other_ticks)  # the round closes, and the outlier distorts the target
    assert engine.get_orders() == {}
    feed_ticks(engine, TICKS[1806:1812])
    assert engine.get_orders()
