import io
from collections import defaultdict

import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from stream_cpps import Alarm, Engine, Interval, Selection, Signals, TopK
from stream_cpps.events import to_json_lines
from stream_cpps.reporting.json_lines import EventWriter, encode_event_frames
from tests.support.results import generate_volatile_ticks

PAIRS = pl.List(pl.Struct({"key": pl.String, "value": pl.Float64}))


def build_column(name, values):
    if any(isinstance(value, dict) for value in values):
        pairs = [[{"key": k, "value": v} for k, v in value.items()] for value in values]
        return pl.Series(name, pairs, PAIRS)
    return pl.Series(name, [list(v) if isinstance(v, tuple) else v for v in values])


def convert_to_frames(events, object_types=()):
    groups = defaultdict(list)
    for event in events:
        groups[type(event)].append(event)
    return {
        kind: rows
        if kind in object_types
        else pl.DataFrame(
            [build_column(n, [getattr(row, n) for row in rows]) for n in kind.__struct_fields__]
        )
        for kind, rows in groups.items()
    }


@pytest.fixture(scope="module")
def events():
    events = []
    engine = Engine(selector=TopK(2), signals=Signals())
    engine.run(generate_volatile_ticks(300), on_events=events.extend)
    return events


@pytest.mark.parametrize("object_types", [(), (Alarm, Selection)])
def test_json_lines_from_columns_match_those_from_events(events, object_types):
    assert len({type(event) for event in events}) >= 5
    assert encode_event_frames(convert_to_frames(events, object_types)) == to_json_lines(events)


TIMES = st.integers(-(2**63) + 1, 2**63 - 1) | st.integers(-(10**9), 10**9).map(lambda s: s * 10**9)
TEXTS = st.text() | st.sampled_from(["1e+16", '\\"e+', "e+\\", "a,\n\r"])


@settings(max_examples=60)
@given(st.lists(st.tuples(TIMES, TEXTS, st.floats()), min_size=1, max_size=5))
def test_json_lines_match_for_any_time_text_and_float(events, rows):
    interval, selection = (
        next(e for e in events if type(e) is kind) for kind in (Interval, Selection)
    )
    replace, batch = msgspec.structs.replace, []
    for time, text, number in rows:
        batch.append(replace(interval, seq=len(batch), time=time, symbol=text, lower=number))
        batch.append(replace(selection, seq=len(batch), time=time, weights={text: number}))
    assert encode_event_frames(convert_to_frames(batch)) == to_json_lines(batch)


def test_event_writer_keeps_the_order_of_batches(events):
    file = io.BytesIO()
    with EventWriter(file) as writer:
        writer.write_frames({})
        writer(events[:100])
        for start in range(100, len(events), 100):
            writer.write_frames(convert_to_frames(events[start : start + 100]))
    assert file.getvalue() == to_json_lines(events)


def test_event_writer_raises_a_write_error(events):
    file = io.BytesIO()
    file.close()
    with pytest.raises(ValueError, match="closed file"), EventWriter(file) as writer:
        writer.write_frames(convert_to_frames(events[:10]))
        writer.write_frames(convert_to_frames(events[10:20]))
