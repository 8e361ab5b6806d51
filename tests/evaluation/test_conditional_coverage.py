"""Coverage across session breaks, and on flagged steps."""

import io

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from stream_cpps import Engine, VolatilityMix, summarise, synthetic_ticks
from stream_cpps.reporting.parquet import FrameWriter
from tests.support.results import run_in_chunks

TICKS = (
    synthetic_ticks(2400, 2, spacing="30m")
    .filter(pl.col("time").dt.hour().is_between(9, 16))
    .with_columns(news=(pl.int_range(pl.len()) % 37 == 0).cast(float))
)
SETTINGS = {"scale": VolatilityMix(features=["news"]), "horizon": [1, 3]}


@pytest.mark.parametrize("condition", ["session_break", "flagged"])
def test_conditional_coverage_matches_a_recount(condition):
    result = Engine(**SETTINGS).run(TICKS)
    summary = result.summary()
    for row in summary.pairs.iter_rows(named=True):
        covered = result.intervals.filter(condition, horizon=row["horizon"])["covered"]
        assert row[f"{condition}_outcomes"] == covered.count() > 30
        assert row[f"{condition}_coverage"] == pytest.approx(covered.mean())
    assert f"{summary.pairs[f'{condition}_coverage'][0]:.1%}" in str(summary)


def test_conditional_coverage_does_not_depend_on_chunk_boundaries(tmp_path):
    unchunked, writer = Engine(**SETTINGS).run(TICKS), FrameWriter(tmp_path)
    results = run_in_chunks(TICKS, [640, 672, 741], **SETTINGS)  # two closes, and a flag
    assert summarise(results, [writer]) == unchunked.summary()
    writer.write_frame("intervals", file := io.BytesIO())
    assert_frame_equal(pl.read_parquet(file.getvalue()), unchunked.intervals)


@pytest.mark.parametrize("has_steps", [True, False])
def test_conditional_coverage_is_shown_only_where_there_are_such_steps(has_steps, tmp_path):
    ticks = TICKS if has_steps else synthetic_ticks(200, spacing="1d").with_columns(news=0.0)
    result = Engine(**SETTINGS).run(ticks)
    result.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    for text in ("across session breaks", "on flagged steps"):
        assert (text in " ".join(str(result.summary()).split())) == (text in page) == has_steps
    assert (">Session breaks<" in page) == has_steps
