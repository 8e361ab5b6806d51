"""Coverage across nights, lunch breaks, weekends and daylight saving changes."""

import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, Ewma, Replay, synthetic_ticks
from tests.reference.engine import Engine as Reference
from tests.support.factories import DAY, START
from tests.support.reference_comparison import assert_matches_reference
from tests.support.sessions import LUNCH_SESSION, add_gap_minutes, generate_session_ticks

GAP, DAY_INDEX = pl.col("gap"), (pl.col("time").to_physical() - START) // DAY
WIDTH = pl.col("upper") - pl.col("lower")


def compute_interval_table(ticks, **settings):
    return add_gap_minutes(Engine(selector=None, **settings).run(ticks).intervals)


@pytest.mark.parametrize("jitter", [0, 0.9, 20])
def test_session_break_coverage_is_nominal_overnight_despite_jitter(jitter):
    intervals = compute_interval_table(generate_session_ticks(140, 10, jitter=jitter))
    assert 0.87 <= intervals.filter(GAP > 600)["covered"].mean() <= 0.93


def test_session_breaks_that_alternate_have_their_own_factors():
    intervals = compute_interval_table(generate_session_ticks(140, 10, LUNCH_SESSION))
    bars, lunch, night = (
        intervals.filter(GAP.is_between(*bounds)) for bounds in ((0, 14), (15, 600), (601, 9999))
    )
    for rows, volatility in ((lunch, 3), (night, 8)):
        assert 0.87 <= rows["covered"].mean() <= 0.93
        ratio = rows.select(WIDTH.mean()).item() / bars.select(WIDTH.mean()).item()
        assert ratio == pytest.approx(volatility, rel=0.15)


@pytest.mark.parametrize("hours", [-1, 1])
def test_session_break_follows_daylight_saving_from_the_first_night(hours):
    intervals = compute_interval_table(generate_session_ticks(33, 40, shift=(28, hours)))
    shifted = intervals.filter(DAY_INDEX >= 28, GAP.is_not_null())
    is_wide = 3 * WIDTH.median().over("symbol") < WIDTH
    assert shifted.filter(GAP > 600).height == 160
    assert shifted.select((is_wide != (GAP > 600)).sum()).item() <= 2


def test_session_break_at_weekends_widens_no_other_day():
    ticks = generate_session_ticks(280, 20, np.arange(0, 1440, 60))
    intervals = compute_interval_table(ticks)
    assert 0.87 <= intervals.filter(GAP > 600)["covered"].mean() <= 0.93
    weekdays = intervals.filter(GAP == 60)
    last_bars = weekdays.filter(pl.col("time").dt.hour() == 23)
    assert last_bars.select(WIDTH.mean()).item() < 1.1 * weekdays.select(WIDTH.mean()).item()


def test_session_break_of_one_outage_is_soon_forgotten():
    ticks = generate_session_ticks(28, 1)
    is_lost = (DAY_INDEX == 8) & pl.col("time").dt.hour().is_between(16, 18)
    widths = compute_interval_table(ticks.filter(~is_lost)).filter(DAY_INDEX > 9, GAP == 5)
    assert widths.select(WIDTH.max() / WIDTH.median()).item() < 2


@pytest.mark.parametrize("settings", [{}, {"scale": Ewma()}, {"horizon": [3, 1]}], ids=str)
def test_session_break_column_marks_the_outcomes_that_span_one(settings):
    intervals = Engine(**settings).run(generate_session_ticks(10, 2, LUNCH_SESSION)).intervals
    for (horizon,), rows in intervals.group_by("horizon"):
        expected = (GAP > 14).cast(int).rolling_max(horizon).shift(1 - horizon).over("symbol") == 1
        rows = add_gap_minutes(rows)
        assert rows["session_break"].to_list() == rows.select(expected).to_series().to_list()


def test_session_break_column_continues_in_the_next_run():
    ticks, engine = generate_session_ticks(3, 1), Engine()
    engine.run(ticks[:156])
    assert engine.run(ticks[156:]).earlier_outcomes["session_break"].to_list() == [True]


def test_session_break_column_is_false_on_daily_bars():
    ticks = synthetic_ticks(300, spacing="1d").filter(pl.col("time").dt.weekday() < 6)
    assert not Engine().run(ticks).intervals["session_break"].any()


@pytest.mark.slow
@pytest.mark.parametrize(("hours", "lost_fraction"), [(1, 0), (-1, 0.01), (1, 0.2)])
def test_session_breaks_match_the_reference(hours, lost_fraction):
    ticks = generate_session_ticks(70, 1, LUNCH_SESSION[::3] + 60, jitter=5, shift=(35, hours))
    is_kept = np.random.default_rng(0).random(len(ticks)) >= lost_fraction
    ticks = Replay(ticks.filter(is_kept).filter(~DAY_INDEX.is_in([16, 25])))
    assert "interval" in assert_matches_reference(Engine(selector=None), Reference(), ticks)
