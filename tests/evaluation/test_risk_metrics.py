import io

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal
from scipy import stats

from stream_cpps import Engine, RiskLevels, summarise, synthetic_ticks
from stream_cpps.evaluation.risk_metrics import RiskMetrics
from stream_cpps.io.raw_table import TIME
from stream_cpps.reporting.assessment import assess_risk
from stream_cpps.reporting.parquet import FrameWriter
from tests.support.results import generate_volatile_ticks, run_in_chunks

TICKS = generate_volatile_ticks(1400)
LEVELS = RiskLevels(confidence=(0.99, 0.9), horizon=(1, 3))
POSITIONS = {"SYN0": 100, "SYN1": -40}


def create_engine():
    engine = Engine(warmup=20, risk=LEVELS)
    engine.set_positions(POSITIONS)
    return engine


def test_risk_backtests_match_a_recount_of_each_pair():
    result = create_engine().run(TICKS)
    summary = result.summary()
    assert summary.risk["confidence", "horizon"].rows() == [
        (0.99, 1),
        (0.9, 1),
        (0.99, 3),
        (0.9, 3),
    ]
    for actual in summary.risk.iter_rows(named=True):
        pair = {name: actual[name] for name in ("confidence", "horizon")}
        rows, alpha = result.risk.filter(**pair).drop_nulls("pnl"), 1 - pair["confidence"]
        missed = (-rows["pnl"] > rows["value_at_risk"]).to_numpy()
        ratios = (-rows["pnl"] / rows["expected_shortfall"]).to_numpy()
        disjoint = slice(None, None, pair["horizon"])
        count, size = missed[disjoint].sum(), len(missed[disjoint])
        log_likelihoods = stats.binom.logpmf(count, size, [count / size, alpha])
        assert (actual["outcomes"], actual["exceptions"]) == (len(rows), missed.sum())
        assert actual["kupiec"] == pytest.approx(2 * (log_likelihoods[0] - log_likelihoods[1]))
        assert actual["basel_misses"] == missed[disjoint][-250:].sum()
        assert actual["mean_var"] == pytest.approx(rows["value_at_risk"].mean())
        assert actual["shortfall_ratio"] == pytest.approx(ratios[missed].mean())
        statistic = stats.ttest_1samp(ratios[disjoint][missed[disjoint]], 1).statistic
        expected = pytest.approx(stats.norm.sf(statistic)) if count >= 10 else None
        assert actual["shortfall_p"] == expected
        listed = summary.risk_exceptions.filter(**pair)["time"]
        assert listed.to_list() == rows.filter(missed)["pnl_time"].to_list()[-100:]
    assert "3-day 90%" in str(summary)


def test_risk_backtests_do_not_depend_on_chunk_boundaries(tmp_path):
    unchunked, writer = create_engine().run(TICKS), FrameWriter(tmp_path)
    results = run_in_chunks(TICKS, [5, 1500, 1501, 1504, 1504, 1509, 3000], create_engine())
    assert summarise(results, [writer]).to_dict() == unchunked.summary().to_dict()
    writer.write_frame("risk", file := io.BytesIO())
    assert_frame_equal(pl.read_parquet(file.getvalue()), unchunked.risk)


def test_risk_backtests_exclude_the_rounds_of_a_flat_book():
    ticks = synthetic_ticks(600, spacing="1d")
    times = ticks["time"].gather([400, 450])
    positions = pl.DataFrame({"time": times, "symbol": "SYN0", "quantity": [10.0, 0.0]})
    summary = Engine(warmup=20).run(ticks, positions=positions).summary()
    assert summary.risk["outcomes"].to_list() == [50] * 4


def test_risk_tests_are_withheld_from_an_invalid_backtest():
    ticks = TICKS.with_columns(TICKS["price"].clone().scatter(range(2000, 2100), 0.0))
    summary = create_engine().run(ticks).summary()
    assert not summary.risk["basel"].count() + summary.risk["kupiec_p"].count()
    assert "invalid" in assess_risk(summary).headline


@pytest.mark.parametrize(("degrees", "is_rejected"), [(1e6, False), (3, True)])
def test_shortfall_test_rejects_a_normal_tail_only_on_fat_tailed_losses(degrees, is_rejected):
    value_at_risk = stats.t.isf(0.025, degrees)  # exact, so that only the tail can be wrong
    shortfall = value_at_risk * stats.norm.pdf(1.96) / 0.025 / 1.96
    pnl = pl.Series("pnl", np.random.default_rng(0).standard_t(degrees, 4000))
    rows = pnl.to_frame().with_columns(
        value_at_risk=value_at_risk, expected_shortfall=shortfall, exception=-pnl > value_at_risk,
        pnl_time=pl.lit(0, TIME), confidence=0.975, horizon=pl.lit(1, pl.Int64),
    )  # fmt: skip
    metrics = RiskMetrics(Engine(risk=RiskLevels((0.975,), (1,))).settings)
    metrics.add_rows(rows)
    backtest = metrics.build_table(is_valid=True).row(0, named=True)
    assert backtest["kupiec_p"] > 0.05
    assert (backtest["shortfall_p"] < 0.05) == is_rejected
