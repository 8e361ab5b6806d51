import io

import pytest

from stream_cpps import Book, Engine, EqualWeight, LowerTail, Proportional, Signals
from stream_cpps.events import to_json_lines
from stream_cpps.reporting.json_lines import EventWriter
from tests.support.factories import build_tick_table, generate_irregular_ticks


@pytest.mark.parametrize(
    ("tick_count", "settings"),
    [
        (50, {}),
        (70_000, {}),  # several batches
        (3000, {"selector": EqualWeight(), "book": Book(delay=1), "horizon": 3}),
        (3000, {"selector": Proportional(), "tails": LowerTail()}),  # no weights; infinite bounds
        (3000, {"signals": Signals(), "warmup": 10}),
        (6000, {"every": "1m", "warmup": 10}),
    ],
    ids=str,
)
@pytest.mark.slow
def test_event_frames_give_the_bytes_of_event_objects(tick_count, settings):
    ticks, events, file = build_tick_table(generate_irregular_ticks(tick_count)), [], io.BytesIO()
    Engine(**settings).run(ticks, on_events=events.extend)
    with EventWriter(file) as writer:
        Engine(**settings).run(ticks, on_events=writer)
    assert file.getvalue().splitlines() == to_json_lines(events).splitlines()
    assert events or tick_count == 50
