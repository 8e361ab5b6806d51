"""Checkpoints written by a release load completely. The fixtures are never rewritten."""

import pickle
from pathlib import Path

import msgspec
import numpy as np
import pytest

from stream_cpps import Engine, Interval, MaxLowerBound, Selection, synthetic_ticks
from stream_cpps.engine.checkpoint import get_columns, pickle_models

FORMAT_1 = Path(__file__).with_name("format_1")
# These repeated the settings, from which they are derived now.
DERIVED = "rule slots shortlist one_pick floor span loss leverage invested short margin delay"
DERIVED += " hold_rounds hold_time rebalance_rounds rebalance_time risk"
DERIVED += " tracks.slot quotes.cap quotes.listed steps.signalled clock.leaper"
# These become a row of `session_breaks`, which has a test of its own.
DERIVED += " seasons.paused seasons.pause_time seasons.closes_daily seasons.closing_excess"
DERIVED += " seasons.closings"
RESHAPED = {"signals.moments", "signals.issued"}


def select_half(view):
    return {"SYN0": 0.5}


def load_fixture(name):
    if name.endswith("pickle"):
        return pickle.loads((FORMAT_1 / name).read_bytes())
    selector = select_half if name == "held_events.ckpt" else None
    return Engine.load(FORMAT_1 / name, selector=selector, allow_pickle=True)


@pytest.mark.parametrize(
    "name", ["engine.ckpt", "river.ckpt", "candidates.ckpt", "held_events.ckpt"]
)
def test_format_1_keeps_every_array_and_saves_as_format_2(name):
    stored = msgspec.msgpack.decode((FORMAT_1 / name).read_bytes().partition(b"\n")[2][32:])
    engine = load_fixture(name)
    columns = [column.astype(float).tobytes() for column in get_columns(engine._pipeline).values()]
    for key, (dtype, shape, data) in stored["arrays"].items():
        if key.removeprefix("account.") not in DERIVED.split():
            array = np.frombuffer(data, dtype).reshape(shape).astype(float)
            if key.startswith(("calibrators.", "arrived_scores")):
                array = array[2:]  # the selections' scores were in other units
            if key == "arrived_scores":
                array = array[:, : engine.settings.calibrator.window]
            for part in np.moveaxis(array, -1, 0) if key in RESHAPED else [array]:
                assert any(part.tobytes() in column for column in columns), key
    data = engine.to_bytes()
    assert data.startswith(b"stream-cpps checkpoint 2\n")
    selector = select_half if name == "held_events.ckpt" else None
    resumed = Engine.from_bytes(data, selector=selector, allow_pickle=True)
    assert resumed.advance(2 * 10**18) == engine.advance(2 * 10**18)


def test_format_1_keeps_its_rule_and_warmup():
    settings = load_fixture("engine.pickle").settings
    assert (settings.selector, settings.book.hurdle, settings.warmup) == (MaxLowerBound(), 0, 20)


def test_format_1_closes_its_open_bars():
    kinds = [type(event).__name__ for event in load_fixture("engine.ckpt").advance(2 * 10**18)]
    assert kinds == ["Interval", "Signal", "Interval", "Signal", "Selection"]


def test_format_1_river_models_predict_what_the_release_did():
    interval, signal, *_ = load_fixture("river.ckpt").advance(2 * 10**18)
    assert (interval.forecast, signal.probability) == pytest.approx(
        (-0.013589933742534107, 0.3266074585107247), rel=1e-12
    )


def test_format_2_pickles_no_class_of_the_package():
    assert b"stream_cpps" not in pickle_models(load_fixture("river.ckpt")._pipeline)


def test_format_1_delivers_events_that_an_error_held_back():
    interval, signal, selection = load_fixture("held_events.ckpt").advance(0)
    assert (interval.seq, interval.symbol, interval.lower) == (647, "SYN1", -0.011482647178815258)
    assert (signal.seq, signal.p_down) == (648, 0.7058823529411765)
    assert (selection.seq, selection.weights) == (649, {"SYN0": 0.5044616272618726})


@pytest.mark.parametrize("name", ["candidates.ckpt", "engine.pickle"])
def test_format_1_continues_without_a_new_warmup(name):
    engine = load_fixture(name)
    time = synthetic_ticks(151, 2)["time"][-1]
    events = [*engine.update(time, "SYN0", 80.0), *engine.update(time, "SYN1", 92.0)]
    assert [type(event) for event in events] == [Interval, Interval, Selection]
    assert events[0].matured_return == pytest.approx(80 / 79.674972 - 1, abs=1e-7)


def test_format_1_keeps_the_factor_of_its_session_close():
    engine, close_time = load_fixture("sessions.ckpt"), 1_705_609_800 * 10**9
    intervals = [engine.update(close_time - x, "A", 98.6547)[0] for x in (900 * 10**9, 0)]
    released_widths = [0.002642, 0.013819 * (1 + 2 / 12.5)]  # 12 breaks now carry a margin
    assert [x.upper - x.lower for x in intervals] == pytest.approx(released_widths, rel=0.1)
