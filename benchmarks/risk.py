"""VaR and expected shortfall of real positions against five peers, and their run time.

    STREAM_CPPS_DATA=directory python benchmarks/risk.py results
    python benchmarks/risk.py speed

The first `results` takes about ten minutes, nearly all in the peers, which are then cached.
"""

import sys
import time
import timeit
import tracemalloc
from collections import defaultdict

import numpy as np
import polars as pl
from panels import compute_returns, convert_to_long, load_panels
from risk_peers import ALPHA, PEERS, TEST_START, create_skfolio_covariance
from round_timing import WARMUP_ROUNDS, generate_returns, generate_ticks, measure_round_seconds
from scipy import stats
from threadpoolctl import threadpool_limits
from timing import print_table

from stream_cpps import Engine, EqualWeight

ENGINE = "stream_cpps"
HOLDING_DAYS = 5  # of changing positions
FIXED_KINDS = {
    "Long, diversified": (False, False),
    "Long, concentrated": (False, True),
    "Long-short, diversified": (True, False),
    "Long-short, concentrated": (True, True),
}


def draw_exposures(random, symbol_count, has_shorts, is_concentrated):
    """Return exposures of gross value 1, in two random symbols or in all."""
    held = random.permutation(symbol_count)[: 2 if is_concentrated else None]
    exposures = np.zeros(symbol_count)
    exposures[held] = random.uniform(0.5, 1.5, len(held))
    exposures[held[::2]] *= -1 if has_shorts else 1
    return exposures / np.abs(exposures).sum()


def generate_exposures(day_count, symbol_count):
    """Return the exposures of each kind of positions, a row per day."""
    random = np.random.default_rng(symbol_count)
    exposures = {
        kind: np.tile(draw_exposures(random, symbol_count, *flags), (day_count, 1))
        for kind, flags in FIXED_KINDS.items()
    }
    draws = [
        draw_exposures(random, symbol_count, *random.integers(2, size=2))
        for _ in range(0, day_count, HOLDING_DAYS)
    ]
    return exposures | {"Changing": np.repeat(draws, HOLDING_DAYS, axis=0)[:day_count]}


def run_engine(prices, exposures):
    """Return `Result.risk`. The engine sees prices alone until `TEST_START`."""
    quantities = (exposures / prices[:-1])[TEST_START:]
    positions = convert_to_long(quantities, "quantity").filter(pl.col("quantity") != 0)
    return Engine().run(convert_to_long(prices, "price"), positions=positions).risk


def backtest_panel(name, prices):
    """Return each method's one-day figures, and the engine's at every level and horizon."""
    returns, days, levels = compute_returns(prices), [], []
    for kind, exposures in generate_exposures(*returns.shape).items():
        risk, pnl = run_engine(prices, exposures), (returns * exposures).sum(axis=1)[TEST_START:]
        levels.append(risk.drop_nulls("pnl"))
        daily = levels[-1].filter(confidence=1 - ALPHA, horizon=1)
        np.testing.assert_allclose(daily["pnl"], pnl, atol=1e-9)  # the same days as the peers
        predictions = {ENGINE: (daily["value_at_risk"], daily["expected_shortfall"])}
        predictions |= {method: predict(returns, exposures) for method, predict in PEERS.items()}
        is_concentrated = np.count_nonzero(exposures[TEST_START:], axis=1) == 2
        for method, (value_at_risk, expected_shortfall) in predictions.items():
            frame = pl.DataFrame({
                "value_at_risk": value_at_risk, "expected_shortfall": expected_shortfall,
                "pnl": pnl, "is_concentrated": is_concentrated,
            })  # fmt: skip
            days.append(
                frame.with_columns(panel=pl.lit(name), kind=pl.lit(kind), method=pl.lit(method))
            )
    return pl.concat(days), pl.concat(levels)


EXCESS_LOSS = -pl.col("pnl") - pl.col("value_at_risk")
EXCEPTION_RATE = (EXCESS_LOSS > 0).mean()
PINBALL_LOSS = (EXCESS_LOSS * ((EXCESS_LOSS > 0).cast(pl.Float64) - ALPHA)).mean()
# Each loss is divided by its own forecast, so that no volatile panel dominates.
TAIL_RATIO = (-pl.col("pnl") / pl.col("expected_shortfall")).filter(EXCESS_LOSS > 0).mean()


def print_calibration_table(days):
    """Print each method's exception rate and tail ratio, pooled over the panels."""
    groups = {kind: days.filter(kind=kind) for kind in FIXED_KINDS} | {
        "Changing, diversified": days.filter(kind="Changing", is_concentrated=False),
        "Changing, concentrated": days.filter(kind="Changing", is_concentrated=True),
    }
    rows = defaultdict(list)
    for group in groups.values():
        figures = group.group_by("method", maintain_order=True).agg(
            rate=EXCEPTION_RATE, tail=TAIL_RATIO
        )
        for method, rate, tail_ratio in figures.iter_rows():
            rows[method].append(f"{rate:.2%}, {tail_ratio:.2f}")
    print_table(["Exceptions, tail ratio", *groups], [[name, *row] for name, row in rows.items()])


def print_pinball_table(days):
    """Print geometric means over the panels, with the standard errors of the ratios."""
    losses = days.group_by("kind", "method", "panel", maintain_order=True).agg(loss=PINBALL_LOSS)
    kinds, rows = [*FIXED_KINDS, "Changing"], []
    for peer in PEERS:
        rows.append([peer])
        for kind in kinds:
            own, other = (losses.filter(kind=kind, method=x)["loss"] for x in (ENGINE, peer))
            log_ratios = np.log((own / other).to_numpy())
            rows[-1].append(f"{np.exp(log_ratios.mean()):.3f} ± {stats.sem(log_ratios):.3f}")
    print_table(["Pinball loss over that of", *kinds], rows)


def print_panel_table(days):
    rows = []
    for (panel,), group in days.group_by("panel", maintain_order=True):
        own = group.filter(method=ENGINE)
        losses = group.group_by("method", "kind").agg(loss=PINBALL_LOSS.log())
        means = dict(losses.group_by("method").agg(pl.mean("loss").exp()).iter_rows())
        rows.append([
            panel,
            f"{len(own.filter(kind='Changing')):,}",
            f"{own.select(EXCEPTION_RATE).item():.2%}",
            f"{own.select(TAIL_RATIO).item():.2f}",
            f"{means[ENGINE] / min(means[peer] for peer in PEERS):.3f}",
        ])  # fmt: skip
    print_table(["Panel", "Days", "Exceptions", "Tail ratio", "Pinball over best peer's"], rows)


def print_level_table(levels):
    figures = levels.group_by("confidence", "horizon").agg(rate=EXCEPTION_RATE, tail=TAIL_RATIO)
    rows = [
        [f"{confidence:.1%}", horizon, f"{rate:.2%}", f"{tail_ratio:.2f}"]
        for confidence, horizon, rate, tail_ratio in figures.sort("horizon", "confidence").rows()
    ]
    print_table(["Confidence", "Horizon", "Exceptions", "Tail ratio"], rows)


def print_results():
    backtests = [backtest_panel(name, prices) for name, prices in load_panels().items()]
    days, levels = map(pl.concat, zip(*backtests, strict=True))
    for print_days in (print_calibration_table, print_pinball_table, print_panel_table):
        print_days(days)
        print()
    print_level_table(levels)


def measure_call_seconds(function):
    return min(timeit.repeat(function, timer=time.process_time, number=50, repeat=5)) / 50


def measure_partial_fit_seconds(symbol_count):
    returns = generate_returns(WARMUP_ROUNDS + 250, symbol_count)
    model = create_skfolio_covariance().partial_fit(returns[:WARMUP_ROUNDS])
    rows = iter(returns[WARMUP_ROUNDS:, None])
    return measure_call_seconds(lambda: model.partial_fit(next(rows)))


def create_engine_with_positions(symbol_count):
    """Return a warm engine that holds every symbol, and the bytes that it retains."""
    ticks = generate_ticks(WARMUP_ROUNDS, symbol_count)
    tracemalloc.start()
    engine = Engine()
    engine.run(ticks)
    engine.set_positions({symbol: (-1) ** i * 100.0 for i, symbol in enumerate(engine.symbols)})
    byte_count = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    return engine, byte_count


def print_speed():
    """A round's time is what `run` takes with `EqualWeight`, less what it takes with no selector.

    That covers the factor model, the risk scores and the accounts, so it is an upper bound.
    """
    Engine().run(generate_ticks(WARMUP_ROUNDS, 2))  # imports must not count as an engine's memory
    rows = []
    for symbol_count in (20, 100, 500, 5000):
        engine, byte_count = create_engine_with_positions(symbol_count)
        positions = engine.positions
        with_model, without_model = measure_round_seconds(symbol_count, EqualWeight(), None)
        seconds = [
            measure_call_seconds(engine.get_risk),
            measure_call_seconds(lambda: engine.get_risk(positions)),  # noqa: B023
            with_model - without_model,
        ]
        cells = [f"{each * 1e6:,.1f}" for each in seconds]
        peer_cell = "not run"
        if symbol_count <= 100:
            peer_seconds = measure_partial_fit_seconds(symbol_count)
            cells = [f"{x} ({peer_seconds / y:.0f}x)" for x, y in zip(cells, seconds, strict=True)]
            peer_cell = f"{peer_seconds * 1e6:,.0f}"
        rows.append([f"{symbol_count:,}", *cells, peer_cell, f"{byte_count / 1e6:.1f}"])
    header = ["`get_risk`, µs", "What-if, µs", "Round, µs", "`partial_fit`, µs", "Memory, MB"]
    print_table(["Symbols", *header], rows)


if __name__ == "__main__":
    (command,) = sys.argv[1:] or ["results"]
    with threadpool_limits(1):  # idle BLAS threads would add to the peers' CPU time
        {"results": print_results, "speed": print_speed}[command]()
