"""A seeded mix of listings, delistings, halts, offsets, outliers and interrupts."""

import copy
from contextlib import suppress

import numpy as np
import pytest

import stream_cpps as cpps
from stream_cpps import Alarm, Engine, Replay, Selection
from tests.support.factories import MINUTE, build_tick_table, feed_ticks, filter_events
from tests.support.panels import convert_panel, generate_contracts, generate_panel, index_selections

DAY_COUNT = 450
RULES = [
    cpps.MaxPortfolioLowerBound(),
    cpps.EqualWeight(),
    cpps.RiskParity(),
    cpps.TopK(3),
    cpps.RiskBudget(),
]


def generate_market(random):
    prices = generate_panel(DAY_COUNT, 9, random.integers(2**32), correlation=0.3)
    days = random.integers(30, 120, 5)
    prices[: days[0], 3] = prices[days[1] :, 4] = np.nan
    prices[days[2] : days[2] + random.choice([5, 60, 300]), 5] = np.nan
    prices[random.random(DAY_COUNT) < 0.05, 6] = np.nan
    prices[days[3] :, 7] *= 0.6
    for day in random.integers(30, DAY_COUNT, 4):
        prices[day : day + random.integers(1, 3), random.integers(9)] *= random.choice([0.01, 10])
    prices = np.hstack([prices, generate_contracts(DAY_COUNT, random.choice([5, 30]))])
    offsets = np.zeros(prices.shape[1], int)
    offsets[8] = random.choice([0, 1, 60]) * MINUTE
    return convert_panel(prices, offsets=offsets)


def run_with_interrupts(engine, table, random):
    events = []

    def interrupt_run(batch):
        events.extend(batch)
        raise KeyboardInterrupt

    while engine.tick_count < len(table):
        with suppress(KeyboardInterrupt):
            engine.run(
                table.slice(engine.tick_count, random.integers(1, 700)),
                on_events=interrupt_run,
                more=True,
            )
        engine = copy.copy(engine)
    return events


def assert_accounts_balance(events, ticks):
    """Keep the books in currency and quantities, from the ticks and events alone."""
    equity, quantities, suspended, prices, marks = 1.0, {}, {}, {}, {}
    to_suspend, to_resume, ticks = [], [], ticks[::-1]
    for event in events:
        if isinstance(event, Alarm) and event.kind in ("suspended", "resumed"):
            (to_suspend if event.kind == "suspended" else to_resume).append(event.symbol)
        elif isinstance(event, Selection):
            while ticks and ticks[-1].time <= event.time:
                tick = ticks.pop()
                prices[tick.symbol] = tick.price
            pnl = sum(
                quantity * (prices[name] - marks[name]) for name, quantity in quantities.items()
            )
            for name in to_resume:
                quantity, price = suspended.pop(name)
                pnl += quantity * (prices[name] - price)
            assert (event.matured_gross or 0) == pytest.approx(pnl / equity, abs=1e-9)
            suspended |= {name: (quantities.pop(name), prices[name]) for name in to_suspend}
            equity, marks, to_suspend, to_resume = equity + pnl, prices.copy(), [], []
            targets = {
                name: weight * equity / prices[name] for name, weight in event.weights.items()
            }
            traded = (
                abs(targets.get(x, 0) - quantities.get(x, 0)) * prices[x]
                for x in targets | quantities
            )
            assert event.turnover == pytest.approx(sum(traded) / equity, abs=1e-9)
            quantities = targets


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.slow
async def test_messy_market_keeps_selecting_balances_and_agrees_in_every_entry_point(seed):
    random = np.random.default_rng(seed)
    ticks = generate_market(random)
    settings = {"selector": RULES[seed % 5], "warmup": 1, "cost": 0.0}
    events, table = feed_ticks(Engine(**settings), ticks), build_tick_table(ticks)
    assert set(range(10, DAY_COUNT - 1)) <= index_selections(events).keys()
    assert_accounts_balance(events, ticks)
    assert run_with_interrupts(Engine(**settings), table, random) == events
    assert [event async for event in Engine(**settings).stream(Replay(table))] == events
    growth = np.prod([1 + x.matured_net for x in filter_events(Selection, events)[1:]])
    assert 0.3 < growth < 3
