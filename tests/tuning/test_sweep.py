import json
import math
import os
import signal
from datetime import timedelta

import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, InputError, SettingsError, config, sweep, synthetic_ticks
from stream_cpps.config.settings import Settings
from stream_cpps.tuning.grid import expand_grid
from stream_cpps.tuning.sweep import run_grid

pytestmark = pytest.mark.slow

SCALES = {"scale": [config.Unscaled(), config.Ewma(5), config.VolatilityMix()]}
VOLATILITY = 0.01 * np.exp(np.sin(np.arange(1500) / 40))[:, None]
TICKS = synthetic_ticks(1500, 3, volatility=VOLATILITY, spacing="1d")
START, SPLIT = TICKS["time"][900], TICKS["time"][3150]  # 20% and 70%


@pytest.fixture
def prices(tmp_path):
    TICKS.write_csv(path := tmp_path / "prices.csv")
    return path


def compute_reference_winkler(ticks, settings, start):
    rows = Engine.from_settings(settings).run(ticks).intervals.filter(pl.col("time") >= start)
    losses = {}
    for row in rows.drop_nulls("realised").iter_rows(named=True):
        excess = max(row["lower"] - row["realised"], row["realised"] - row["upper"], 0)
        loss = row["upper"] - row["lower"] + 2 / settings.alpha * excess
        losses.setdefault(row["symbol"], []).append(loss)
    return math.prod(map(np.mean, losses.values())) ** (1 / len(losses))


@pytest.mark.parametrize("horizon", [1, 7])
def test_scores_match_the_reference(horizon):
    ranking = sweep(TICKS, SCALES, horizon=horizon, reading={"rows": 400})
    before = TICKS.filter(pl.col("time") < SPLIT)
    for row, settings in zip(ranking.table.to_dicts(), ranking.settings, strict=True):
        assert row["scale"] == repr(settings.scale)
        assert row["score"] == pytest.approx(
            compute_reference_winkler(before, settings, START), rel=1e-12
        )
        assert row["later_score"] == pytest.approx(
            compute_reference_winkler(TICKS, settings, SPLIT), rel=1e-12
        )
    assert ranking.table["score"].is_sorted() and ranking.table["rank"].to_list() == [1, 2, 3]
    assert ranking.settings[-1].scale == config.Unscaled()


def test_rules_are_ranked_by_net_returns():
    rules = {"selector": [config.MaxForecast(), config.EqualWeight(), config.TopK(2)]}
    assert sweep(TICKS, rules).by == "sharpe"
    ranking = sweep(TICKS, rules, by="total-return")
    assert ranking.table["score"].is_sorted(descending=True)
    for row, settings in zip(ranking.table.to_dicts(), ranking.settings, strict=True):
        rounds = Engine.from_settings(settings).run(TICKS).selections
        in_sample = rounds.filter(pl.col("time") >= START, pl.col("time").shift(-1) < SPLIT)
        out_of_sample = rounds.filter(pl.col("time") >= SPLIT)
        assert row["score"] == pytest.approx((1 + in_sample["net"]).product() - 1)
        assert row["later_score"] == pytest.approx((1 + out_of_sample["net"]).product() - 1)


@pytest.mark.parametrize("by", ["winkler", "coverage_gap", "sharpe", "total_return", "drawdown"])
def test_ranking_has_no_look_ahead_past_the_split(by):
    noise = pl.Series(np.random.default_rng(1).uniform(0.5, 2, len(TICKS)))
    other = TICKS.with_columns(
        price=pl.col("price") * pl.when(pl.col("time") >= SPLIT).then(noise).otherwise(1)
    )
    first, second = (
        sweep(ticks, SCALES, by=by, horizon=3, every="2d").table for ticks in (TICKS, other)
    )
    assert first["scale", "rank", "score"].equals(second["scale", "rank", "score"])
    assert not first["later_score"].equals(second["later_score"])


def test_incomparable_scores_are_ranked_in_separate_groups():
    ranking = sweep(TICKS, {"alpha": [0.5, 0.05], "horizon": [1, 2], **SCALES})
    for _, group in ranking.table.group_by("group"):
        assert group["alpha", "horizon"].n_unique() == 1
        assert group["rank"].to_list() == [1, 2, 3]
    assert "ranked separately" in ranking.notes[0]


def test_infinite_intervals_rank_last():
    ranking = sweep(TICKS, {"calibrator": [config.ACI(0.5, finite=False), config.ACI()]})
    assert ranking.settings[0].calibrator == config.ACI()
    assert ranking.table["score"][1] == math.inf


def test_ranking_uses_only_symbols_scored_on_the_same_steps():
    listed = (pl.col("symbol") != "SYN2") | (pl.col("time") > START - timedelta(days=50))
    flat = TICKS.filter(symbol="SYN0").with_columns(symbol=pl.lit("PEG"), price=1.0)
    grid, times = {"warmup": [20, 200]}, {"start": START, "split": SPLIT}
    ranking = sweep(pl.concat([TICKS.filter(listed), flat]), grid, **times)
    without = sweep(TICKS.filter(pl.col("symbol") != "SYN2"), grid, **times)
    assert ranking.table["score"].equals(without.table["score"])
    assert "excludes PEG, SYN2" in ranking.notes[0]
    with pytest.raises(InputError, match="Warm-ups must end before start"):
        sweep(TICKS, {"warmup": [20, 500]})


def test_threads_match_a_cluster_that_loses_a_worker(client, prices):
    grid, pids = {"alpha": [0.1, 0.2, 0.3], **SCALES}, [*client.run(os.getpid).values()][:1]
    expected = sweep(prices, grid, workers=1).to_json()
    assert sweep(prices, grid, workers=3, reading={"rows": 500}).to_json() == expected
    ranking = run_grid(
        prices, expand_grid(grid, {}, lambda values: Settings(**values)), cluster=client,
        on_progress=lambda _: pids and os.kill(pids.pop(), signal.SIGKILL),
        by=None, start=None, split=None, workers=None, adjustments=None, reading={},
    )  # fmt: skip
    assert ranking.to_json() == expected and not pids
    client.wait_for_workers(2, timeout=60)


@pytest.mark.parametrize(
    ("grid", "options", "message"),
    [
        ({}, {}, "grid is empty"),
        ({"alpha": []}, {}, "list of values"),
        ({"every": "1m"}, {}, "list of values"),
        ({"alfa": [0.1]}, {}, "no setting 'alfa'"),
        ({"returns": [True, False]}, {}, "cannot vary"),
        ({"alpha": [0.1, 7]}, {}, "With alpha=7: alpha is 7"),
        ({"horizon": [1, 50], "warmup": [20]}, {}, "With horizon=50, warmup=20"),
        ({"horizon": range(1, 10**12), "warmup": range(1, 10**12)}, {}, "over 10,000"),
        (SCALES, {"by": "luck"}, "by must be one of .* got 'luck'"),
        (SCALES, {"split": "01/02/2024"}, "such as 2024-01-31"),
        (SCALES, {"workers": 0}, "1 or more"),
        ({"differences": [False, True]}, {}, "differences describes the input"),
        ({"multipliers": [{"A": 2}]}, {}, "affects only real positions"),
        ({"warmup": [20]}, {"alpha": [0.1, 0.05]}, "one level and horizon at a time"),
        ({"selector": [None, config.TopK()]}, {}, "selector is None, so there is no portfolio"),
        ({"warmup": [20]}, {"differences": True, "by": "drawdown"}, "differences is True"),
    ],
)
def test_invalid_grid_is_rejected_before_any_file_is_read(grid, options, message):
    with pytest.raises(SettingsError, match=message):
        sweep("absent.csv", grid, **options)


@pytest.mark.parametrize(
    "times", [{"split": "2001-01-01"}, {"split": "2100-01-01"}, {"start": SPLIT, "split": START}]
)
def test_split_needs_ticks_on_both_sides(times):
    with pytest.raises(InputError, match="The ticks run from 2024-01-01"):
        sweep(TICKS, SCALES, **times)


def test_command_merges_flags_and_grid_file(cli, client, prices, tmp_path):
    (tmp_path / "grid.toml").write_text('alpha = [0.1, 0.2]\nscale = ["Unscaled"]\n')
    process = cli(
        "sweep", prices, "--grid", "grid.toml", "--horizon", 2, "--split", "2026-06-01", "--json",
        "--vary", "scale=Ewma(5), VolatilityMix(season=false, high_low=false)",
        "--cluster", client.scheduler.address,
    )  # fmt: skip
    grid = {"alpha": [0.1, 0.2], "scale": [config.Ewma(5), config.VolatilityMix(False, False)]}
    expected = sweep(prices, grid, horizon=2, split="2026-06-01")
    assert json.loads(process.stdout) == json.loads(expected.to_json())


def test_command_prints_a_table_or_one_error(cli, prices):
    output = cli("sweep", prices, "--vary", "every=none,2d", "--vary", "cost=0,.001").stdout
    assert "Ranked by sharpe" in output and "every=2d cost=0.001" in output
    failed = cli("sweep", prices, "--vary", "scale=Ewma,Nothing")
    assert failed.returncode == 2 and failed.stderr.startswith("error: With scale=Nothing")
