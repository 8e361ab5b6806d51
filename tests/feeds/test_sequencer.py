import random

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from stream_cpps import Tick
from stream_cpps.feeds import sequencer as module
from stream_cpps.feeds.counters import FeedCounters
from stream_cpps.feeds.sequencer import Sequencer, SequencerState

SECOND, DAY = 10**9, 86_400 * 10**9
NOW = 1_800_000_000 * SECOND
PAST = NOW - 3000 * DAY


def generate_ticks(start, count, step=SECOND, symbols="AB", first=0):
    return [
        Tick(start + i * step, symbol, 100.0 + i, seq=first + i)
        for i in range(count)
        for symbol in symbols
    ]


def run_sequencer(arrivals, reorder=0):
    """Pass (wall clock, ticks) through a sequencer that is saved and restored after each batch."""
    counters, passed, state = FeedCounters(), [], None
    for now, ticks in arrivals:
        sequencer = Sequencer(reorder, counters, state)
        passed += sequencer.process_ticks(sequencer.filter_duplicates(ticks), now)
        state = msgspec.msgpack.decode(
            msgspec.msgpack.encode(sequencer.get_state()), type=SequencerState
        )
    return passed, counters.counts


def replay_ticks(ticks, reorder=0):
    return run_sequencer([(NOW, [tick]) for tick in ticks] + [(NOW + 9 * SECOND, [])], reorder)


@pytest.mark.parametrize("ahead", [600 * SECOND, DAY, 1000 * DAY, 30_000 * DAY])
@pytest.mark.parametrize("index", [0, 1, 20])
def test_future_timestamp_in_a_replay_is_dropped(ahead, index):
    ticks = generate_ticks(PAST, 30)
    passed, counts = replay_ticks([*ticks[:index], Tick(PAST + ahead, "A", 1.0), *ticks[index:]])
    assert passed == ticks
    assert counts["future"] == 1


def test_future_timestamp_does_not_delay_other_ticks():
    ticks = generate_ticks(NOW, 10)
    arrivals = [(tick.time, [tick]) for tick in ticks]
    arrivals.insert(6, (arrivals[5][0], [Tick(NOW + 60 * SECOND, "C", 1.0)] * 2))
    for count in range(7, len(arrivals)):
        assert run_sequencer(arrivals[:count])[0] == ticks[: count - 1]


def test_future_timestamp_is_not_confirmed_by_its_redelivery():
    ticks = generate_ticks(PAST, 20, symbols="A")
    outlier = ticks[10] = Tick(PAST + 900 * DAY, "A", 1.0, seq=10)
    passed, _ = replay_ticks(ticks[:11] + ticks[5:14] + ticks[5:])
    assert passed == [tick for tick in ticks if tick != outlier]


@pytest.mark.parametrize("halt", [3 * DAY, 400 * DAY])
def test_halt_in_real_time_does_not_delay_the_next_tick(halt):
    ticks = [*generate_ticks(NOW, 10), Tick(NOW + halt, "A", 1.0, seq=10)]
    assert run_sequencer([(tick.time, [tick]) for tick in ticks])[0] == ticks


def test_weekend_gap_at_the_end_of_a_replay_passes():
    ticks = [*generate_ticks(PAST, 10), *generate_ticks(PAST + DAY, 10, first=10)]
    ticks.append(Tick(PAST + 4 * DAY, "A", 1.0))
    assert replay_ticks(ticks)[0] == ticks


def test_historical_ticks_sent_singly_pass_within_a_second():
    ticks, arrivals = generate_ticks(PAST, 40, DAY, "A"), []
    for count, tick in enumerate(ticks, 1):
        arrivals += [(NOW + 2 * count * SECOND, [tick]), (NOW + (2 * count + 1) * SECOND, [])]
        assert run_sequencer(arrivals)[0] == ticks[:count]


def test_idle_delayed_feed_does_not_confirm_a_future_timestamp():
    ticks, delay = generate_ticks(NOW, 20, 3 * SECOND), 900 * SECOND
    arrivals = [(tick.time + delay, [tick]) for tick in ticks]
    now = arrivals[19][0]
    arrivals[20:20] = [(now, [Tick(now, "A", 1.0)]), (now + 2 * SECOND, [])]
    passed, counts = run_sequencer(arrivals)
    assert (passed, counts["future"]) == (ticks, 1)


def test_delayed_and_real_time_symbols_both_pass():
    delayed, current = (
        generate_ticks(NOW - 900 * SECOND, 300, symbols="A"),
        generate_ticks(NOW, 300, symbols="B"),
    )
    pairs = zip(delayed, current, strict=True)
    passed, _ = run_sequencer(
        [(NOW, generate_ticks(NOW - 901 * SECOND, 1, symbols="CD"))]
        + [(b.time, [a, b]) for a, b in pairs]
    )
    assert [tick for tick in passed if tick.symbol == "A"] == delayed
    assert [tick for tick in passed if tick.symbol == "B"] == current


def test_watermark_rewinds_after_an_outlier_first_timestamp():
    first, second = (Tick(PAST + days * DAY, "A", 1.0) for days in (1000, 500))
    old, new = generate_ticks(PAST, 10), generate_ticks(PAST + 10 * SECOND, 5)  # `seq` starts again
    later = [(NOW + 2 * SECOND, [tick]) for tick in (*old[:6], second, *old[6:], *new)]
    passed, counts = run_sequencer([(NOW, [first]), (NOW + SECOND, []), *later])
    assert (passed, counts["future"]) == ([first, *old, *new], 1)


def test_clock_skew_of_hours_drops_nothing():
    ticks = generate_ticks(NOW + 8 * 3600 * SECOND, 30)
    assert run_sequencer([(tick.time - 8 * 3600 * SECOND, [tick]) for tick in ticks])[0] == ticks


@given(st.lists(st.tuples(st.sampled_from([0, 1, 60, 10**5, 10**6]), st.sampled_from("ABC"))))
def test_ordered_ticks_pass_unchanged(steps):
    time, ticks = PAST, []
    for index, (gap, symbol) in enumerate([*steps, (0, "A")]):
        time += gap * SECOND
        ticks.append(Tick(time, symbol, 1.0 + index))
    assert replay_ticks(ticks)[0] == ticks


def test_duplicates_are_dropped_and_a_seq_reset_is_not():
    old, new = generate_ticks(PAST, 10), generate_ticks(PAST + 10 * SECOND, 5)
    passed, counts = replay_ticks(old + old[8:] + new[:4] + old[14:] + new)
    assert passed == old + new
    assert (counts["repeated"], counts["missed"]) == (12 + 6 + 4, 0)


def test_sequence_gaps_are_counted():
    ticks = generate_ticks(PAST, 10, symbols="A", first=500)
    assert replay_ticks(ticks[:3] + ticks[7:])[1]["missed"] == 4


@pytest.mark.parametrize("step", [0, SECOND // 10, 60 * SECOND])
def test_reorder_window_restores_time_order(step):
    ticks, rng = generate_ticks(PAST, 200, step, "A"), random.Random(1)
    shuffled = sorted(ticks, key=lambda tick: tick.seq + rng.uniform(0, 15))
    passed, counts = run_sequencer(
        [*((NOW, [t]) for t in shuffled), (NOW + DAY, [])], 15 * step + 1
    )
    assert passed == ticks
    assert not +counts


def test_reorder_buffer_is_bounded(monkeypatch):
    monkeypatch.setattr(module, "MAX_REORDER_BUFFER", 10)
    ticks = generate_ticks(NOW, 20, 1, "A")
    assert run_sequencer([(NOW, ticks)], reorder=DAY)[0] == ticks[:10]


def test_new_symbols_pass_and_evict_the_oldest_offsets(monkeypatch):
    monkeypatch.setattr(module, "MAX_OFFSETS", 20_000)
    ticks = [Tick(PAST + index, f"S{index}", 1.0, seq=0) for index in range(25_000)]
    sequencer = Sequencer(0, FeedCounters())
    assert sequencer.process_ticks(ticks, NOW) == ticks
    assert list(sequencer.get_state().offsets) == [tick.symbol for tick in ticks[10_000:]]


@pytest.mark.parametrize("burst_length", [21, 99])
@pytest.mark.parametrize("symbols", ["A", "AB"])
def test_burst_a_year_ahead_does_not_confirm_itself(burst_length, symbols):
    ticks = generate_ticks(NOW, 30, symbols=symbols)
    burst = [Tick(NOW + 365 * DAY + i * SECOND, "A", 1.0) for i in range(burst_length)]
    arrivals = [(tick.time, [tick]) for tick in ticks]
    arrivals.insert(10, (arrivals[9][0], burst))
    passed, counts = run_sequencer(arrivals)
    assert (passed, counts["future"]) == (ticks, burst_length)


@pytest.mark.parametrize("lead", [3600 * SECOND, 365 * DAY])
def test_watermark_rewinds_after_a_confirmed_burst(lead):
    sequencer, ticks = Sequencer(0, FeedCounters()), generate_ticks(NOW, 30)
    burst = generate_ticks(NOW + lead, 150, symbols="C")
    assert sequencer.process_ticks(ticks[:2] + burst, NOW) == ticks[:2] + burst
    for tick in ticks[2:]:
        assert sequencer.process_ticks([tick], tick.time) == [tick]
    assert sequencer.timestamp_filter.watermark == ticks[-1].time
