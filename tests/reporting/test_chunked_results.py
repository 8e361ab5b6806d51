import io
from pathlib import Path
from tempfile import TemporaryDirectory

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

from stream_cpps import Engine, LowerTail, TopK, summarise, synthetic_ticks
from stream_cpps.reporting.html import downsampling
from stream_cpps.reporting.html.downsampling import PlotDownsampler
from stream_cpps.reporting.parquet import FrameWriter
from tests.support.results import delist_symbol, generate_volatile_ticks, run_in_chunks

TICKS = delist_symbol(generate_volatile_ticks(500, 4), "SYN1", 0.7).filter(
    (pl.col("symbol") != "SYN3") | (pl.int_range(pl.len()) > 600)  # a late listing
)
BOUNDARIES = st.lists(st.integers(0, len(TICKS)), max_size=4)
SETTINGS = [
    {},
    {"horizon": 5, "selector": TopK(3)},
    {"every": "2d", "tails": LowerTail()},
    {"alpha": [0.1, 0.02], "horizon": [3, 1], "selector": None},
]


@pytest.mark.parametrize("options", SETTINGS, ids=str)
@settings(max_examples=4)
@given(boundaries=BOUNDARIES, index=st.integers(400, len(TICKS) - 9))
@pytest.mark.slow
def test_summary_and_frames_do_not_depend_on_chunk_boundaries(options, boundaries, index):
    unchunked = Engine(**options).run(TICKS)
    with TemporaryDirectory() as directory:
        writer = FrameWriter(Path(directory))
        results = run_in_chunks(
            TICKS, [*boundaries, index, index + 1, index + 1, index + 9], **options
        )
        assert summarise(results, [writer]).to_dict() == unchunked.summary().to_dict()
        for name, frame in unchunked.frames().items():
            writer.write_frame(name, file := io.BytesIO())
            assert_frame_equal(pl.read_parquet(file.getvalue()), frame)


@pytest.mark.parametrize("boundaries", [[120, 530], [118, 300, 533, 535, 537], range(515, 550, 3)])
def test_intervals_from_before_a_restart_never_mature(boundaries):
    day = pl.int_range(pl.len()) // 2
    is_gap = (pl.col("symbol") == "SYN1") & day.is_between(60, 460)
    ticks = synthetic_ticks(500, 2, spacing="1d").filter(~is_gap)
    settings = {"horizon": [5, 2], "warmup": 5}
    unchunked = Engine(**settings).run(ticks)
    assert unchunked.intervals.filter(symbol="SYN1", horizon=5)["realised"].null_count() == 10
    with TemporaryDirectory() as directory:
        writer = FrameWriter(Path(directory))
        assert (
            summarise(run_in_chunks(ticks, boundaries, **settings), [writer]) == unchunked.summary()
        )
        writer.write_frame("intervals", file := io.BytesIO())
    assert_frame_equal(pl.read_parquet(file.getvalue()), unchunked.intervals)


def test_summary_excludes_outcomes_of_intervals_from_before_the_first_result():
    first, second = Engine(horizon=5), Engine(horizon=5)
    first.run(TICKS[:800])
    second.run(TICKS[:800])
    rest = TICKS[800:]
    assert summarise(run_in_chunks(rest, [3, 7, 25], first)) == second.run(rest).summary()


@pytest.fixture
def small_point_budgets(monkeypatch):
    monkeypatch.setattr(downsampling, "INTERVAL_POINTS", 80)
    monkeypatch.setattr(downsampling, "WEALTH_POINTS", 16)
    monkeypatch.setattr(downsampling, "MAX_WEIGHT_BUCKETS", 8)


def test_downsampling_does_not_depend_on_chunk_boundaries(small_point_budgets):
    unchunked, chunked = PlotDownsampler(), PlotDownsampler()
    summarise(run_in_chunks(TICKS, [], horizon=2), [unchunked])
    summarise(run_in_chunks(TICKS, range(0, len(TICKS), 190), horizon=2), [chunked])
    buckets = ((x.intervals[0.9, 2], x.alarms, x.wealth) for x in (unchunked, chunked))
    for pair in zip(*buckets, strict=True):
        assert_frame_equal(*(each.frame.sort("symbol", "time") for each in pair))
    assert_frame_equal(unchunked.weights.sums, chunked.weights.sums, check_row_order=False)
    assert_frame_equal(unchunked.weights.starts, chunked.weights.starts)


def test_downsampling_keeps_the_extremes(small_point_budgets):
    result, sampled = Engine().run(TICKS), PlotDownsampler()
    summary = summarise([result], [sampled])
    for symbol, worst in summary.symbols["symbol", "worst_100"].iter_rows():
        rows = result.intervals.filter(symbol=symbol).drop_nulls("realised")
        points = sampled.intervals[0.9, 1].frame.filter(symbol=symbol)
        assert 10 <= len(points) <= 20
        lowest_miss = rows.filter(pl.col("realised") < pl.col("lower"))["realised"].min()
        lows = [rows[name].min() for name in ("realised", "lower", "alpha")]
        actual = points["low", "lower", "alpha_low", "miss_low", "coverage_low"].min().row(0)
        assert actual == pytest.approx([*lows, lowest_miss, worst])
        highs = rows["realised", "upper", "alpha"].max().row(0)
        assert points["high", "upper", "alpha_high"].max().row(0) == pytest.approx(highs)
    max_drawdown = 1 - sampled.wealth.frame.filter(symbol=0)["drawdown_low"].exp().min()
    assert max_drawdown == pytest.approx(summary.portfolio["drawdown"][0])
