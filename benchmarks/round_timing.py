"""The CPU time of a round in a warm engine, on correlated synthetic prices."""

import gc
import time

import numpy as np
import polars as pl

from stream_cpps import Engine, synthetic_ticks

WARMUP_ROUNDS = 400
REPEATS = 5


def generate_returns(round_count, symbol_count):
    """Three factors and fat tails, with volatilities that differ, so that rules have to trade."""
    random = np.random.default_rng(0)
    loadings = random.normal([[0.8], [0], [0]], 0.3, (3, symbol_count))
    common = random.standard_t(5, (round_count, 3)) @ loadings
    shocks = common + random.standard_t(5, (round_count, symbol_count))
    return shocks * random.uniform(0.003, 0.012, symbol_count)


def generate_ticks(round_count, symbol_count):
    prices = 100 * np.exp(generate_returns(round_count, symbol_count).cumsum(axis=0))
    return synthetic_ticks(round_count, symbol_count).with_columns(price=pl.Series(prices.ravel()))


def measure_cpu_seconds(function, *arguments, **keywords):
    gc.collect()
    start = time.process_time()
    function(*arguments, **keywords)
    return time.process_time() - start


def measure_round_seconds(symbol_count, *selectors):
    """Return the CPU time of a round of `run` under each selector. Trials are interleaved."""
    round_count = max(200_000 // symbol_count, 100)
    ticks = generate_ticks(WARMUP_ROUNDS + REPEATS * round_count, symbol_count)
    engines = [Engine(selector=selector) for selector in selectors]
    for engine in engines:
        engine.run(ticks[: WARMUP_ROUNDS * symbol_count])
    trials = [
        [measure_cpu_seconds(engine.run, chunk, threads=1) for engine in engines]
        for chunk in ticks[WARMUP_ROUNDS * symbol_count :].iter_slices(round_count * symbol_count)
    ]
    return np.min(trials, axis=0) / round_count
