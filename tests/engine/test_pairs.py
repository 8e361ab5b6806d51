"""Several levels and horizons in one engine, and an engine with no selector."""

import copy

import numpy as np
import pytest
from msgspec.structs import replace

import stream_cpps as cpps
from stream_cpps import Engine, Interval, Selection, SettingsError, Signal
from tests.support.factories import (
    build_tick_table,
    feed_ticks,
    filter_events,
    generate_irregular_ticks,
    run_batch,
)
from tests.support.panels import convert_panel, generate_panel

TICKS = generate_irregular_ticks(4000)
PAIRS = {"alpha": [0.05, 0.1, 0.049], "horizon": [1, 10], "warmup": 20}


@pytest.mark.parametrize("tails", [cpps.Symmetric(), cpps.TwoTails(), cpps.LowerTail()], ids=repr)
def test_levels_never_cross_and_each_obeys_its_bound_on_misses(tails):
    result = Engine(**PAIRS, tails=tails).run(build_tick_table(TICKS))
    assert result.intervals.select("confidence", "horizon")[:6].rows() == [
        (confidence, horizon) for confidence in (0.95, 0.9, 0.951) for horizon in (1, 10)
    ]
    for _, rows in result.intervals.group_by("symbol", "horizon"):
        levels = [rows.filter(confidence=confidence) for confidence in (0.9, 0.95, 0.951)]
        lowers, uppers = (
            np.array([level[name] for level in levels]) for name in ("lower", "upper")
        )
        assert (lowers[1:] <= lowers[:-1]).all() and (uppers[1:] >= uppers[:-1]).all()
        for level in levels:
            alpha, horizon = 1 - level["confidence"][0], level["horizon"][0]
            gamma = 0.1 * alpha / np.sqrt(horizon) / (2 if tails == cpps.TwoTails() else 1)
            misses = ~level["covered"].drop_nulls()
            assert misses.sum() <= alpha * len(misses) + (alpha - level["alpha"][-1]) / gamma + 1e-6


@pytest.mark.parametrize("every", [None, "1m"])
@pytest.mark.parametrize(
    "selector", [cpps.TopK(2), cpps.HighReturnLowRisk(2, cpps.RandomMixes(3, 2))], ids=repr
)
def test_pairs_agree_in_every_entry_point_and_in_the_frames(every, selector):
    settings = PAIRS | {"every": every, "signals": cpps.Signals(), "selector": selector}
    events, engine = feed_ticks(Engine(**settings), TICKS), Engine(**settings)
    assert run_batch(engine, TICKS[:1999]) + feed_ticks(copy.copy(engine), TICKS[1999:]) == events
    result, intervals = (
        Engine(**settings).run(build_tick_table(TICKS)),
        filter_events(Interval, events),
    )
    assert result.intervals["lower"].to_list() == [x.lower for x in intervals]
    assert len(result.signals) == len(filter_events(Signal, events)) == len(intervals) // 6
    outcomes = [
        x.matured_return
        for x in intervals
        if (x.symbol, x.confidence, x.horizon) == ("WILD", 0.9, 10)
    ]
    assert (
        result.intervals.filter(symbol="WILD", confidence=0.9, horizon=10)["realised"][
            :-10
        ].to_list()
        == outcomes[10:]
    )


def test_first_pair_drives_selection_as_it_would_alone():
    ticks = convert_panel(generate_panel(500, 3))
    alone, together = (
        [replace(x, seq=0) for x in filter_events(Selection, run_batch(Engine(**settings), ticks))]
        for settings in ({}, {"alpha": [0.1, 0.01], "horizon": [1, 10]})
    )
    assert together == alone != []


def test_selector_none_gives_the_same_intervals_and_no_selections():
    events, expected = run_batch(Engine(selector=None), TICKS), run_batch(Engine(), TICKS)
    assert events == feed_ticks(Engine(selector=None), TICKS)
    assert filter_events(Selection, events) == []
    assert [replace(x, seq=0) for x in filter_events(Interval, events)] == [
        replace(x, seq=0) for x in filter_events(Interval, expected)
    ]


@pytest.mark.parametrize("selector", [None, cpps.EqualWeight()])
def test_get_interval_returns_the_latest_of_the_first_pair(selector):
    engine = Engine(**PAIRS, selector=selector)
    assert engine.get_interval("WILD") is None
    events = run_batch(engine, TICKS)
    first = {
        x.symbol: x
        for x in filter_events(Interval, events)
        if (x.confidence, x.horizon) == (0.95, 1)
    }
    assert {symbol: copy.copy(engine).get_interval(symbol) for symbol in first} == first


@pytest.mark.parametrize(
    "settings",
    [{"alpha": [0.1, 0.1]}, {"alpha": []}, {"horizon": [1, 0]}, {"horizon": range(1, 10)}],
)
def test_invalid_list_is_named(settings):
    with pytest.raises(SettingsError, match=min(settings)):
        Engine(**settings)
