"""The default engine on seeded shocks: python benchmarks/shocks.py"""

import numpy as np
import polars as pl
from timing import print_table

from stream_cpps import Engine, synthetic_ticks

PATHS = 100


def pivot_by_symbol(result, column):
    """Return a column with a row for each step and a column for each path; warm-up is NaN."""
    values = result.intervals[column].cast(pl.Float64).to_numpy().reshape(-1, len(result.symbols))
    return np.pad(values, ((result.settings.warmup_steps, 0), (0, 0)), constant_values=np.nan)


def generate_volatility_shock(factor, paths):
    volatility = np.where(np.arange(2200)[:, None] > 2000, factor, 1) * 0.002
    return synthetic_ticks(2200, paths, volatility=volatility, seed=1)


def measure_coverage_after_shock():
    result = Engine().run(generate_volatility_shock(5, PATHS))
    return f"{pivot_by_symbol(result, 'covered')[2000:2100].mean():.3f}"


def count_detected_shocks():
    ticks = generate_volatility_shock(4, PATHS)
    start, end = ticks["time"].unique().sort().gather([2001, 2050])
    alarms = Engine().run(ticks).alarms.filter(pl.col("time").is_between(start, end))
    return f"{alarms['symbol'].n_unique()} of {PATHS}"


def measure_coverage_error(returns):
    ticks = synthetic_ticks(len(returns)).with_columns(price=returns)
    errors = []
    for alpha in (0.1, 0.01):
        intervals = Engine(alpha, returns=True).run(ticks).intervals
        assert intervals["lower"].is_finite().all() and intervals["upper"].is_finite().all()
        errors.append(f"{intervals['covered'].mean() - 1 + alpha:+.4f}")
    return " / ".join(errors)


def measure_width_after_outlier(factor, steps=(2000,)):
    clean = synthetic_ticks(4000, PATHS, seed=2)
    step = pl.int_range(pl.len()) // PATHS
    corrupted = clean.with_columns(
        pl.col("price") * pl.when(step.is_in(steps)).then(factor).otherwise(1)
    )
    cells = []
    for alpha in (0.1, 0.01):
        runs = [Engine(alpha).run(ticks) for ticks in (corrupted, clean)]
        ratio = np.divide(
            *(pivot_by_symbol(run, "upper") - pivot_by_symbol(run, "lower") for run in runs)
        )
        later = ratio[steps[0] + 100 :]
        cells.append(f"{later.mean():.2f} (at most {later.max():.2f})")
    return " / ".join(cells)


def measure_horizon_error():
    coverage = np.nanmean(
        pivot_by_symbol(Engine(horizon=10).run(synthetic_ticks(10_000, 20)), "covered"), 0
    )
    return f"{np.abs(coverage - 0.9).max():.4f}"


def measure_false_alarms():
    return f"{len(Engine().run(synthetic_ticks(50_000, 20, seed=3)).alarms) / 20:.2f}"


random, steps = np.random.default_rng(0), np.arange(20_000)
noise = random.standard_normal(len(steps))
cauchy = 1e-6 * random.standard_cauchy(len(steps))
growing, flipping = 1e-6 * noise * 1.0005**steps, 1e-3 * noise * 10 ** (steps // 25 % 2)
print_table(
    ["Measure", "Result"],
    [
        [
            "90% coverage in the 100 steps after volatility rises fivefold",
            measure_coverage_after_shock(),
        ],
        ["Fourfold rises that raise an alarm within 50 steps", count_detected_shocks()],
        ["Alarms in 50,000 steps of constant volatility, mean of 20 paths", measure_false_alarms()],
        ["Coverage error at horizon 10, worst of 20 paths", measure_horizon_error()],
        ["Coverage error at 90% / 99% on Cauchy noise", measure_coverage_error(cauchy)],
        ["... on volatility that grows 0.05% a step", measure_coverage_error(growing)],
        ["... on volatility that flips tenfold every 25 steps", measure_coverage_error(flipping)],
        [
            "Width over a clean run's, 100+ steps after a print 10 times too high",
            measure_width_after_outlier(10),
        ],
        ["... 10 times too low", measure_width_after_outlier(0.1)],
        ["... 10 times too high, at steps 5 and 6", measure_width_after_outlier(10, (5, 6))],
    ],
)
