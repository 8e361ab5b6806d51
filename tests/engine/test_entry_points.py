"""`update`, `run`, `stream` and a resumed engine are one code path."""

import copy
import pickle
import subprocess
import sys
from itertools import pairwise

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace
from polars.testing import assert_frame_equal
from river import linear_model, preprocessing

import stream_cpps as cpps
from stream_cpps import Engine, Interval, Replay, Selection, Tick
from stream_cpps.events import to_json_lines
from tests.support.factories import (
    SECOND,
    build_tick_table,
    feed_ticks,
    filter_events,
    generate_daily_ticks,
    generate_irregular_ticks,
    run_batch,
)

TICKS = generate_irregular_ticks(3000)
SETTINGS = {
    "default": {},
    "bars": {"every": "1m", "horizon": 3, "tails": cpps.TwoTails()},
    "dtaci": {"calibrator": cpps.DtACI(window=60), "scale": cpps.Ewma(), "selector": cpps.TopK(2)},
    "pid": {"calibrator": cpps.PID(), "tails": cpps.LowerTail(), "book": cpps.Book(delay=2)},
    "split": {"calibrator": cpps.Split(), "selector": cpps.MaxForecast()},
    "mixes": {"selector": cpps.HighReturnLowRisk(candidates=cpps.RandomMixes(5, 2)), "warmup": 20},
    "river": {
        "forecaster": preprocessing.StandardScaler() | linear_model.LinearRegression(),
        "every": "30s",
        "horizon": 2,
    },
}
parametrize_settings = pytest.mark.parametrize("options", SETTINGS.values(), ids=SETTINGS)


async def iterate_async(ticks):
    for tick in ticks:
        yield tick


async def run_entry_point(entry_point, engine, ticks):
    if entry_point in ("update", "run"):
        return (feed_ticks if entry_point == "update" else run_batch)(engine, ticks)
    ticks = Replay(build_tick_table(ticks)) if entry_point == "replay" else iterate_async(ticks)
    return [event async for event in engine.stream(ticks)]


@pytest.mark.slow
@parametrize_settings
async def test_entry_points_give_identical_events_for_any_chunking(options):
    expected_events = feed_ticks(Engine(**options), TICKS)
    assert filter_events(Selection, expected_events)
    assert [event.seq for event in expected_events] == list(range(len(expected_events)))
    assert run_batch(Engine(**options), TICKS) == expected_events

    random, engine, events = np.random.default_rng(0), Engine(**options), []
    boundaries = sorted([0, 0, 1, 2, *random.integers(0, len(TICKS), 30), len(TICKS)])
    for start, end in pairwise(boundaries):
        entry_point = random.choice(["update", "run", "replay", "source"])
        events += await run_entry_point(entry_point, engine, TICKS[start:end])
        engine = Engine.from_bytes(engine.to_bytes(), allow_pickle=True)
    assert events == expected_events


async def test_custom_selector_runs_every_round_in_every_entry_point():
    def select_weights(view):
        return {max(view.outlooks, key=lambda symbol: view.outlooks[symbol].lower): 1.0}

    paper = Engine(selector=cpps.MaxLowerBound(), book=cpps.Book(hurdle=0))
    expected = feed_ticks(paper, generate_daily_ticks(200))
    for entry_point in ("update", "run", "replay"):
        assert (
            await run_entry_point(
                entry_point, Engine(selector=select_weights), generate_daily_ticks(200)
            )
            == expected
        )


@pytest.mark.slow
@settings(max_examples=60)
@given(
    rows=st.lists(
        st.tuples(st.integers(0, 3), st.integers(0, 7), st.floats() | st.sampled_from([1.0, 2.0])),
        min_size=30,
        max_size=120,
    ),
    split_index=st.integers(0, 120),
    every=st.sampled_from([None, "2s"]),
    horizon=st.integers(1, 2),
    calibrator=st.sampled_from([cpps.ACI(1.0, 2), cpps.DtACI(3), cpps.PID(window=2)]),
    tails=st.sampled_from([cpps.Symmetric(), cpps.TwoTails()]),
)
def test_entry_points_agree_and_intervals_are_finite_for_any_floats(rows, split_index, **options):
    times = np.cumsum([gap for gap, _, _ in rows]).tolist()
    ticks = [
        Tick(10**18 + t * SECOND, f"S{s}", p) for t, (_, s, p) in zip(times, rows, strict=True)
    ]
    expected_events = feed_ticks(Engine(warmup=2, **options), ticks)
    engine = Engine(warmup=2, **options)
    assert (
        run_batch(engine, ticks[:split_index]) + feed_ticks(copy.copy(engine), ticks[split_index:])
        == expected_events
    )
    for event in filter_events(Interval | Selection, expected_events):
        assert -np.inf < event.lower <= event.upper < np.inf


@pytest.mark.slow
def test_checkpoint_resumes_in_another_process(tmp_path):
    expected = b""
    for name, options in SETTINGS.items():
        engine = Engine(**options)
        feed_ticks(engine, TICKS[:1777])
        engine.save(tmp_path / name)
        expected += to_json_lines(feed_ticks(engine, TICKS[1777:]))
    (tmp_path / "rest").write_bytes(pickle.dumps(TICKS[1777:]))
    script = """
import pickle, sys
from stream_cpps import Engine, to_json
from tests.support.factories import feed_ticks
for name in sys.argv[1:]:
    engine = Engine.load(name, allow_pickle=True)
    for event in feed_ticks(engine, pickle.load(open("rest", "rb"))):
        sys.stdout.buffer.write(to_json(event) + b"\\n")
"""
    assert (
        subprocess.check_output([sys.executable, "-c", script, *SETTINGS], cwd=tmp_path) == expected
    )


@pytest.mark.parametrize("options", [{}, {"every": "2m", "horizon": 2}])
def test_thread_count_changes_no_event(options):
    ticks = cpps.synthetic_ticks(6000, 7).sample(fraction=0.9, seed=0).sort("time", "symbol")
    expected = feed_ticks(Engine(**options), Replay(ticks))
    for threads in (1, 2, 16):
        assert run_batch(Engine(**options), ticks, threads=threads) == expected


@pytest.mark.slow
def test_threads_agree_when_a_candidate_names_an_unlisted_symbol():
    ticks = cpps.synthetic_ticks(1000, 200)
    select_weights = cpps.HighReturnLowRisk(1, candidates=[{"SYN0": 1.0}, {"LATE": 1.0}])
    single_threaded, *others = (
        Engine(selector=select_weights).run(ticks, threads=threads, more=True)
        for threads in (1, *[4] * 12)
    )
    for other in others:
        assert_frame_equal(other.intervals, single_threaded.intervals, check_exact=True)


@pytest.mark.parametrize(
    "duplicate", [copy.copy, copy.deepcopy, lambda e: pickle.loads(pickle.dumps(e))]
)
@pytest.mark.parametrize("name", ["default", "river"])
def test_copy_shares_no_state_with_the_original(duplicate, name):
    engine = Engine(**SETTINGS[name])
    feed_ticks(engine, TICKS[:800])
    clone = duplicate(engine)
    expected = feed_ticks(engine, TICKS[800:1200])
    del engine
    assert feed_ticks(clone, TICKS[800:1200]) == expected


@parametrize_settings
def test_look_ahead_is_absent(options):
    past = feed_ticks(Engine(**options), TICKS[:2000])
    future = [replace(t, price=t.price * (1 + i % 3)) for i, t in enumerate(TICKS[2000:])]
    future += [replace(future[-1], symbol="AAA")]  # sorts first, so `run` re-indexes symbols
    events = run_batch(Engine(**options), TICKS[:2000] + future)
    assert events[: len(past)] == past


def test_intervals_are_independent_of_other_symbols():
    together = Engine().run(build_tick_table(TICKS)).intervals.filter(symbol="HALTS")
    assert_frame_equal(
        together, Engine().run(build_tick_table(TICKS).filter(symbol="HALTS")).intervals
    )


@pytest.mark.parametrize("unit", [1e-9, 1e9])
def test_intervals_are_invariant_to_the_price_unit(unit):
    ticks = build_tick_table(TICKS)
    scaled = ticks.with_columns(pl.col("price", "high", "low") * unit)
    original, other = (Engine().run(each).intervals.drop("price") for each in (ticks, scaled))
    assert_frame_equal(original, other, rel_tol=1e-7, abs_tol=1e-12)


def test_run_accepts_long_wide_and_pandas_tables():
    long = build_tick_table(generate_daily_ticks(150)).select("time", "symbol", "price")
    long = long.filter(pl.int_range(pl.len()) % 17 != 16)
    wide = long.pivot("symbol", index="time")
    expected = run_batch(Engine(), long)
    for equivalent in (long.sort("symbol", "time"), wide, long.to_pandas(), wide.to_pandas()):
        assert run_batch(Engine(), equivalent) == expected


def test_result_frames_match_events_and_align_outcomes():
    events = []
    result = Engine().run(build_tick_table(TICKS), on_events=events.extend)
    kinds = {"intervals": Interval, "selections": Selection, "alarms": cpps.Alarm}
    for name, kind in (kinds | {"rejected": cpps.Rejected}).items():
        frame = getattr(result, name)
        assert frame["time"].dtype == pl.Datetime("ns", "UTC")
        for field in set(frame.columns) & set(kind.__struct_fields__):
            assert frame[field].to_physical().to_list() == [
                getattr(event, field) for event in filter_events(kind, events)
            ]
    later = filter_events(Selection, events)[1:]
    assert result.selections.select("gross", "net", "covered").rows() == [
        *((each.matured_gross, each.matured_net, each.matured_covered) for each in later),
        (None, None, None),
    ]


@pytest.mark.parametrize("invalid_rows", [[], [0], [700], [899], [310, 311, 898]])
def test_interval_rows_stay_aligned_around_rejected_ticks(invalid_rows):
    ticks = cpps.synthetic_ticks(300, 3)
    ticks, events = ticks.with_columns(ticks["price"].clone().scatter(invalid_rows, -1.0)), []
    engine = Engine()
    results = [engine.run(chunk, on_events=events.extend) for chunk in (ticks[:50], ticks[50:])]
    rows = pl.concat(result.intervals for result in results)
    assert rows.select(pl.col("time").to_physical(), "symbol", "price", "lower").rows() == [
        (e.time, e.symbol, e.price, e.lower) for e in events if isinstance(e, Interval)
    ]


def test_result_is_unchanged_by_later_edits_of_a_pandas_input():
    table = cpps.synthetic_ticks(50, seed=1).to_pandas().copy()
    result = Engine().run(table)
    expected = result.intervals.rows()
    table.loc[49, ["time", "price"]] = table.loc[0, "time"], 1.0
    assert result.intervals.rows() == expected
