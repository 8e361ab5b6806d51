"""Coverage and Winkler score where intervals are hardest, on the test set and on seeded bars.

STREAM_CPPS_DATA=directory PYTHONPATH=.:benchmarks python benchmarks/conditional.py
"""

import numpy as np
import polars as pl
from holdout import TIME, list_data_sets, read_test_symbols
from timing import print_table

from stream_cpps import Engine, VolatilityMix
from tests.support.factories import DAY, START
from tests.support.sessions import LUNCH_SESSION, add_gap_minutes, generate_session_ticks

MAX_SYMBOLS, FIRST_SCORED_STEP = 40, 250
DATA_SETS = list_data_sets()
STEP, GAP = pl.int_range(pl.len()).over("symbol"), pl.col("gap")


def read_closes(*names):
    tables = [
        table.select("time", pl.col("symbol") + f" in {name}", "price")
        for name in names
        for table in read_test_symbols(DATA_SETS[name], MAX_SYMBOLS)
    ]
    return pl.concat(tables).sort("time", maintain_order=True)


def compute_intervals(ticks, alpha=0.1, features=(), **settings):
    """Return the scored intervals, with `gap` and the Winkler `score`."""
    engine = Engine(alpha, scale=VolatilityMix(features=features), selector=None, **settings)
    outcome = pl.col("realised")
    outside = (pl.col("lower") - outcome).clip(0) + (outcome - pl.col("upper")).clip(0)
    intervals = add_gap_minutes(engine.run(ticks, threads=1).intervals).drop_nulls("realised")
    return intervals.with_columns(score=pl.col("upper") - pl.col("lower") + 2 / alpha * outside)


def format_coverage(intervals, *conditions):
    covered = intervals.filter(*conditions)["covered"]
    return f"{covered.mean():.3f} of {len(covered):,}"


def format_score_ratio(intervals, baseline):
    """Return the geometric mean, over symbols, of the ratio of scores on common steps."""
    joined = intervals.join(baseline, ["time", "symbol"])
    ratios = joined.group_by("symbol").agg(pl.col("score").sum() / pl.col("score_right").sum())
    return f"{np.exp(ratios['score'].log().mean()):.3f}"


def measure_session_breaks():
    jittered = compute_intervals(generate_session_ticks(182, 10, jitter=0.9, seed=1))
    yield "90% coverage overnight, 0.9 s of jitter (seeded)", format_coverage(jittered, GAP > 600)
    lunch = compute_intervals(generate_session_ticks(182, 10, LUNCH_SESSION, seed=2))
    yield "... across lunch (seeded)", format_coverage(lunch, GAP.is_between(15, 600))
    yield "... overnight, in that market", format_coverage(lunch, GAP > 600)
    shifted = compute_intervals(generate_session_ticks(46, 100, shift=(42, -1), seed=3))
    is_shifted = pl.col("time").to_physical() > START + 42 * DAY
    name = "... on the first 3 nights after a daylight saving change (seeded)"
    yield name, format_coverage(shifted, GAP > 600, is_shifted)
    for name in ("hourly_forex", "hourly_indices", "hourly_china_stocks", "5min_china_futures"):
        if name in DATA_SETS:
            intervals = compute_intervals(read_closes(name))
            yield f"... across the breaks of `{name}`", format_coverage(intervals, "session_break")


def measure_features(stocks):
    vix = pl.read_parquet(DATA_SETS["exogenous_vix"]).select(TIME, vix="price")
    random, count = np.random.default_rng(0), len(stocks)
    stocks = stocks.join_asof(vix, on="time").with_columns(
        noise=random.normal(size=count),
        positive=random.lognormal(size=count),
        flag=(STEP + pl.col("symbol").rank("dense")) % 63 == 0,
    )
    baseline = compute_intervals(stocks).filter(STEP >= FIRST_SCORED_STEP - 20)
    for name, feature in (
        ("Winkler score on US stocks with VIX, over that without", "vix"),
        ("... with normal noise", "noise"),
        ("... with lognormal noise", "positive"),
        ("... with a quarterly flag that means nothing", "flag"),
    ):
        yield name, format_score_ratio(compute_intervals(stocks, features=[feature]), baseline)
    factor = pl.when(pl.col("flag").shift()).then(4).otherwise(1)
    prices = (pl.col("price").log().diff().fill_null(0) * factor).cum_sum().exp().over("symbol")
    stocks = stocks.with_columns(price=prices)
    for name, features in (("without", []), ("with", ["flag"])):
        intervals = compute_intervals(stocks, features=features).join(stocks, ["time", "symbol"])
        name = f"90% coverage of one return a quarter, multiplied by 4, {name} a flag"
        yield name, format_coverage(intervals, "flag")


def measure_new_symbols(stocks):
    """List each stock again every 100 steps, from its 500th."""
    listing = pl.format("{}@{}", "symbol", STEP // 100)
    relisted = stocks.with_columns(symbol=listing).filter(stocks.select(STEP >= 500).to_series())
    for alpha in (0.1, 0.01):
        intervals = compute_intervals(relisted, alpha)
        intervals = intervals.with_columns(pl.col("symbol").str.split("@").list.first())
        ratio = format_score_ratio(intervals, compute_intervals(stocks, alpha))
        name = f"{1 - alpha:.0%} Winkler score in steps 20 to 100, over a mature engine's"
        yield name, f"{ratio}, covering {intervals['covered'].mean():.3f}"


def measure_daily_coverage():
    ticks = read_closes(*(name for name in DATA_SETS if "daily" in name))
    for alpha, horizon in ((0.1, 1), (0.01, 1), (0.001, 1), (0.1, 10), (0.01, 10)):
        covered = compute_intervals(ticks, alpha, horizon=horizon)["covered"]
        yield f"Daily coverage at {1 - alpha:.1%}, horizon {horizon}", f"{covered.mean():.4f}"


def measure_all():
    yield from measure_session_breaks()
    if DATA_SETS:
        stocks = read_closes("daily_us_stocknet", "sp500_471_daily")
        yield from measure_features(stocks)
        yield from measure_new_symbols(stocks)
        yield from measure_daily_coverage()


if __name__ == "__main__":
    print_table(["Measure", "Result"], measure_all())
