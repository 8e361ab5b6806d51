"""Changing settings and symbols keeps what was learnt."""

import copy

import pytest
from msgspec.structs import replace
from river import linear_model

import stream_cpps as cpps
from stream_cpps import Book, Engine, InputError, Interval, Selection, SettingsError
from tests.support.factories import feed_ticks, filter_events, run_batch
from tests.support.panels import convert_panel, generate_panel

TICKS = convert_panel(generate_panel(200, 4))
MIXES = cpps.HighReturnLowRisk(2, cpps.RandomMixes(3, 2))
SETTINGS = {"warmup": 20, "signals": cpps.Signals(), "forecaster": linear_model.PARegressor()}


def get_intervals(events):
    return [replace(x, seq=0) for x in filter_events(Interval, events)]


@pytest.mark.parametrize(
    ("before", "changes"),
    [
        ({}, {"cost": 0.01, "selector": cpps.TopK(2)}),
        ({}, {"selector": MIXES}),
        (
            {"selector": MIXES},
            {"selector": cpps.HighReturnLowRisk(1, [{"S0": 0.5, "S9": 0.5}, {"S1": 1}])},
        ),
        (
            {"selector": MIXES, "book": Book(delay=2)},
            {"selector": cpps.RiskParity(), "book": Book(cap=0.2)},
        ),
        ({"selector": None}, {"selector": cpps.EqualWeight(), "alarms": cpps.Alarms(jump=9)}),
    ],
)
def test_changed_settings_keep_the_intervals_and_apply_from_now_on(before, changes):
    engine, unchanged = (Engine(**SETTINGS, **before) for _ in range(2))
    feed_ticks(engine, TICKS[:402])
    loaded = Engine.from_bytes(engine.to_bytes(), allow_pickle=True, **changes)
    engine.update_settings(**changes)
    assert all(getattr(engine.settings, name) == value for name, value in changes.items())
    events = feed_ticks(engine, TICKS[402:])
    assert events == run_batch(copy.copy(loaded), TICKS[402:], more=True)
    assert get_intervals(events) == get_intervals(feed_ticks(unchanged, TICKS))[-398:]
    previous, last = filter_events(Selection, events)[-2:]
    assert last.matured_gross - last.matured_net == pytest.approx(
        engine.settings.cost * previous.turnover
    )
    assert 0 < max(last.weights.values()) <= (engine.settings.book.cap or 1) + 1e-12


def test_setting_that_the_models_depend_on_cannot_change():
    with pytest.raises(SettingsError, match="alpha cannot change"):
        Engine.from_bytes(Engine().to_bytes(), alpha=0.2)


def test_imported_symbol_continues_as_in_the_engine_that_replayed_its_history():
    engine = Engine(**SETTINGS, selector=cpps.EqualWeight())
    other = Engine(**SETTINGS, selector=None)
    feed_ticks(engine, [tick for tick in TICKS[:400] if tick.symbol != "S3"])
    feed_ticks(other, TICKS[:400])
    engine.import_symbols(other, ["S3"])
    events = feed_ticks(copy.copy(engine), TICKS[400:])
    assert get_intervals(events) == get_intervals(feed_ticks(other, TICKS[400:]))
    assert "S3" in filter_events(Selection, events)[-1].weights
    with pytest.raises(InputError, match="already"):
        engine.import_symbols(other, ["S3"])
    with pytest.raises(SettingsError, match="alpha"):
        Engine(alpha=0.2, **SETTINGS).import_symbols(other, ["S3"])
