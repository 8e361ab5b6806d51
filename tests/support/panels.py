"""Panels of prices, with NaN for no tick, and their events."""

import numpy as np

from stream_cpps import Alarm, Selection, Tick
from tests.support.factories import DAY, START, filter_events


def generate_panel(row_count, symbol_count, seed=0, volatility=0.01, correlation=0.0):
    random = np.random.default_rng(seed)
    common, own = (
        random.standard_normal((row_count, 1)),
        random.standard_normal((row_count, symbol_count)),
    )
    noise = np.sqrt(correlation) * common + np.sqrt(1 - correlation) * own
    return 100 * np.exp((noise * volatility).cumsum(axis=0))


def convert_panel(prices, spacing=DAY, offsets=0):
    """Return the ticks of symbols S0, S1, ... in time order. `offsets` is in ns, by symbol."""
    rows, columns = np.nonzero(~np.isnan(prices))
    times = START + rows * spacing + np.broadcast_to(offsets, prices.shape[1])[columns]
    ticks = map(
        Tick,
        times.tolist(),
        [f"S{x}" for x in columns],
        prices[rows, columns].tolist(),
        strict=True,
    )
    return sorted(ticks, key=lambda tick: tick.time)


def generate_contracts(row_count, lifetime, count=1, is_staggered=False, seed=1):
    """Return a panel with `count` contracts at a time, each replaced after `lifetime` rows."""
    prices, rows = generate_panel(row_count, count, seed), np.arange(row_count)
    panel = np.full((row_count, count * (row_count // lifetime + 2)), np.nan)
    for column in range(count):
        generations = (rows + 2 * column * is_staggered) // lifetime
        panel[rows, generations * count + column] = prices[:, column]
    return panel


def index_selections(events, spacing=DAY):
    return {(each.time - START) // spacing: each for each in filter_events(Selection, events)}


def list_alarms(events, *kinds, spacing=DAY):
    alarms = (each for each in filter_events(Alarm, events) if each.kind in kinds)
    return [(each.kind, each.symbol, (each.time - START) // spacing) for each in alarms]


def compound_returns(events):
    return np.prod([1 + each.matured_net for each in filter_events(Selection, events)[1:]])
