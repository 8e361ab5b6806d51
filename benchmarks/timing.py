"""Shared benchmark helpers: timing, the river baseline and Markdown tables."""

import asyncio
import gc
import time
from itertools import chain

from river import conf, linear_model

from stream_cpps import Replay


def measure_min_seconds(*jobs, repeats=5):
    """Return each job's minimum time in seconds. Interleaving spreads noise evenly."""
    best = [float("inf")] * len(jobs)
    for _ in range(repeats):
        for i, job in enumerate(jobs):
            gc.collect()
            start = time.perf_counter()
            job()
            best[i] = min(best[i], time.perf_counter() - start)
    return best


def convert_to_rows(ticks):
    return list(zip(ticks["time"].to_physical(), ticks["symbol"], ticks["price"], strict=True))


def run_river_jackknife(rows):
    """One model per symbol, on the last return: predict with an interval, then learn."""
    models, last = {}, {}
    for _, symbol, price in rows:
        if symbol not in models:
            models[symbol] = conf.RegressionJackknife(linear_model.LinearRegression())
            last[symbol] = price, {"last": 0.0}
            continue
        model, (previous_price, inputs) = models[symbol], last[symbol]
        simple_return = price / previous_price - 1
        model.predict_one(inputs, with_interval=True)
        model.learn_one(inputs, simple_return)
        last[symbol] = price, {"last": simple_return}


def print_table(header, rows):
    """Print a Markdown table for the docs."""
    for row in chain([header, ["---"] * len(header)], rows):
        print("|", " | ".join(map(str, row)), "|", flush=True)


def run_updates(engine, rows):
    update = engine.update
    for timestamp, symbol, price in rows:
        update(timestamp, symbol, price)


def run_stream(engine, ticks):
    async def consume_events():
        async for _ in engine.stream(Replay(ticks)):
            pass

    asyncio.run(consume_events())
