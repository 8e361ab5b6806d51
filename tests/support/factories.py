"""Synthetic tick generators, and helpers that pass ticks to an engine."""

import math

import numpy as np
import polars as pl

from stream_cpps import Engine, Interval, Tick

SECOND = 10**9
MINUTE = 60 * SECOND
DAY = 86_400 * SECOND
START = 19_723 * DAY  # 2024-01-01


def generate_noise(step_count, seed=0, volatility=0.01):
    return np.random.default_rng(seed).standard_normal(step_count) * volatility


def build_price_path(log_returns, symbol="A", spacing=DAY):
    """Return one symbol's ticks."""
    prices = (100 * np.exp(np.cumsum(log_returns))).tolist()
    return [Tick(START + i * spacing, symbol, price) for i, price in enumerate(prices)]


def generate_daily_ticks(day_count, symbols="ABC"):
    paths = [
        build_price_path(generate_noise(day_count, seed), symbol)
        for seed, symbol in enumerate(symbols)
    ]
    return [tick for day in zip(*paths, strict=True) for tick in day]


def generate_irregular_ticks(count, seed=0):
    """Return trades in time order, with uneven rates, ties, bad prices, ranges and forecasts.

    One symbol lists late, one halts, one freezes, and one splits and turns volatile.
    """
    random, ticks, time = np.random.default_rng(seed), [], START
    prices = {"WILD": 400.0, "HALTS": 20.0, "FREEZES": 50.0, "LATE": 5.0}
    symbols, has_split = list(prices), False
    while len(ticks) < count:
        progress, symbol = len(ticks) / count, symbols[random.choice(4, p=[0.4, 0.2, 0.25, 0.15])]
        if (symbol == "LATE" and progress < 0.2) or (symbol == "HALTS" and 0.5 < progress < 0.7):
            continue
        time += int(random.choice([0, 1, 7, 40])) * SECOND
        if random.random() < 0.9 and not (symbol == "FREEZES" and 0.4 < progress < 0.6):
            is_volatile = symbol == "WILD" and progress > 0.7
            prices[symbol] *= math.exp(random.standard_t(5) * (0.01 if is_volatile else 0.001))
        if symbol == "WILD" and progress > 0.5 and not has_split:
            prices[symbol], has_split = prices[symbol] / 4, True
        price, optional_fields = prices[symbol], {}
        if random.random() < 0.01:
            price = float(random.choice([math.nan, math.inf, 0.0, -1.0]))
        elif symbol == "HALTS":
            optional_fields = {"high": price * (1 + random.random() / 999), "low": price * 0.9995}
        elif symbol == "LATE" and random.random() < 0.5:
            optional_fields = {"forecast": random.normal(0, 1e-4)}
        ticks.append(Tick(time, symbol, price, **optional_fields))
    return ticks


def build_tick_table(ticks):
    numeric_columns = dict.fromkeys(("price", "high", "low", "forecast"), pl.Float64)
    schema = {"time": pl.Int64, "symbol": pl.String, **numeric_columns}
    frame = pl.DataFrame({name: [getattr(t, name) for t in ticks] for name in schema}, schema)
    return frame.with_columns(pl.col("time").cast(pl.Datetime("ns", "UTC")))


def update_engine(engine, tick):
    return list(engine.update(*(getattr(tick, name) for name in Tick.__struct_fields__)))


def feed_ticks(engine, ticks):
    """Return the events of `update`."""
    return [event for tick in ticks for event in update_engine(engine, tick)]


def run_batch(engine, ticks, **options):
    """Return the events of `run`."""
    events = []
    engine.run(
        build_tick_table(ticks) if isinstance(ticks, list) else ticks,
        on_events=events.extend,
        **options,
    )
    return events


def filter_events(event_type, events):
    return [event for event in events if isinstance(event, event_type)]


def compute_intervals(ticks, **settings):
    return filter_events(Interval, run_batch(Engine(**settings), ticks))


def compute_coverage(events):
    return np.mean([event.matured_covered for event in events if event.matured_covered is not None])


def compute_widths(events):
    return np.array([event.upper - event.lower for event in events])
