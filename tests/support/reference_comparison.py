"""Compares the compiled engine's events with the reference engine's."""

import math

import msgspec

from tests.support.factories import update_engine


def is_close(actual, expected):
    if isinstance(actual, dict) and expected is not None:
        return actual.keys() == expected.keys() and all(
            is_close(actual[key], expected[key]) for key in actual
        )
    if isinstance(actual, float) and expected is not None:
        return math.isclose(actual, expected, rel_tol=1e-7, abs_tol=1e-12)
    return actual == expected


def assert_matches_reference(engine, reference, ticks):
    """Return the kinds of event that were compared."""
    kinds = set()
    for index, tick in enumerate(ticks):
        actual_events = msgspec.to_builtins(update_engine(engine, tick))
        expected_events = reference.update(*msgspec.structs.astuple(tick)[:6])
        actual_kinds, expected_kinds = (
            [event.get("kind", event["type"]) for event in events]
            for events in (actual_events, expected_events)
        )
        assert actual_kinds == expected_kinds, f"tick {index}: {actual_kinds} {expected_kinds}"
        for actual, expected in zip(actual_events, expected_events, strict=True):
            actual.pop("detail", None)
            assert is_close(actual, expected), f"tick {index}:\n{actual}\n{expected}"
        kinds.update(actual_kinds)
    return kinds
