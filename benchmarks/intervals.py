"""Winkler score and local coverage of the default intervals against seven peers, on the test set.

    STREAM_CPPS_DATA=directory python benchmarks/intervals.py

It takes a few minutes, nearly all of it in the peers.
"""

import os
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context

import numpy as np
import peers
from holdout import list_data_sets, read_test_symbols
from peers import ALPHAS, TEST_START
from timing import print_table

from stream_cpps import Engine, read_ticks, sample_path

MAX_SYMBOLS, MAX_STEPS = 10, 5000  # of a data set, and of a symbol
PEERS = {
    "GARCH": (peers.predict_garch, MAX_STEPS),
    "EWMA": (peers.predict_ewma, MAX_STEPS),
    "FHS": (peers.predict_filtered_historical_simulation, MAX_STEPS),
    "plain ACI": (peers.predict_plain_aci, MAX_STEPS),
    "split": (peers.predict_split_conformal, MAX_STEPS),
    "river": (peers.predict_river_jackknife, MAX_STEPS),
    "MAPIE": (peers.predict_mapie_aci, TEST_START + 200),
}


def compute_winkler_score(bounds, returns, alpha):
    lower, upper = (bound[: len(returns)] for bound in bounds)
    outside = np.maximum(lower - returns, 0) + np.maximum(returns - upper, 0)
    return np.mean((upper - lower + 2 / alpha * outside)[TEST_START:])


def find_misses(bounds, returns):
    return ((returns < bounds[0]) | (returns > bounds[1]))[TEST_START:]


def compute_worst_shortfall(bounds, returns, alpha):
    return np.convolve(find_misses(bounds, returns), np.ones(100), "valid").max() / 100 - alpha


def predict_engine_bounds(ticks, alpha):
    """Return the bounds on each of the symbol's returns, and the coverage of all intervals."""
    intervals = Engine(alpha, selector=None).run(ticks, threads=1).intervals
    warmup = np.full(len(ticks) - len(intervals), np.nan)
    bounds = [np.r_[warmup, intervals[bound][:-1]] for bound in ("lower", "upper")]
    return bounds, intervals["covered"].mean()


def score_symbol(ticks):
    """Return metrics by (input, name, alpha)."""
    returns = ticks["price"].pct_change().to_numpy()[1:]
    peer_bounds = {name: peer(returns[:steps]) for name, (peer, steps) in PEERS.items()}
    inputs = {"": ticks.select("time", "symbol", "price")}
    if "high" in ticks:
        inputs[", with highs and lows"] = ticks
    metrics = {}
    for kind, table in inputs.items():
        for alpha in ALPHAS:
            bounds, coverage = predict_engine_bounds(table, alpha)
            for name, (_, steps) in PEERS.items():
                scores = (
                    compute_winkler_score(b, returns[:steps], alpha)
                    for b in (bounds, peer_bounds[name][alpha])
                )
                metrics[kind, name, alpha] = np.divide(*scores)
            metrics[kind, "steps", alpha] = len(returns) - TEST_START
            metrics[kind, "error", alpha] = coverage - (1 - alpha)
            metrics[kind, "shortfall", alpha] = compute_worst_shortfall(bounds, returns, alpha)
            garch = peer_bounds["GARCH"][alpha]
            metrics[kind, "GARCH shortfall", alpha] = compute_worst_shortfall(garch, returns, alpha)
    return metrics


def format_geometric_mean(ratios):
    """Return the geometric mean, or a dash if a peer's interval was ever infinite."""
    return f"{np.exp(np.log(ratios).mean()):.3f}" if ratios.all() else "-"


def format_rows(name, symbols):
    for kind in dict.fromkeys(kind for kind, _, _ in symbols[0]):

        def collect_metric(metric, alpha, kind=kind):
            return np.array([symbol[kind, metric, alpha] for symbol in symbols])

        ratios = [
            " / ".join(format_geometric_mean(collect_metric(peer, a)) for a in ALPHAS)
            for peer in PEERS
        ]
        shortfall = (
            collect_metric("shortfall", 0.1).mean() / collect_metric("GARCH shortfall", 0.1).mean()
        )
        error = max(np.r_[collect_metric("error", 0.1), collect_metric("error", 0.01)], key=abs)
        is_long = collect_metric("steps", 0.1).min() >= 500  # else a shortfall may be zero
        yield [f"`{name}`{kind}", *ratios, f"{shortfall:.2f}" if is_long else "-", f"{error:+.4f}"]


def read_data_sets():
    """Yield each name and its symbols' tables: the test set's, or else the shipped sample's."""
    paths = {name: path for name, path in list_data_sets().items() if name != "exogenous_vix"}
    for name, path in paths.items():
        yield name, read_test_symbols(path, MAX_SYMBOLS)
    if not paths:
        yield sample_path().stem, read_ticks(sample_path()).partition_by("symbol")


def score_all_series(pool):
    for name, tables in read_data_sets():
        tables = [table.head(MAX_STEPS + 1) for table in tables if len(table) > TEST_START + 200]
        if tables:
            yield from format_rows(name, list(pool.map(score_symbol, tables)))


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = os.environ["OPENBLAS_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(mp_context=get_context("spawn")) as pool:
        print_table(["Series", *PEERS, "Worst 100", "Coverage error"], score_all_series(pool))
