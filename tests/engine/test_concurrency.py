"""Signals, threads and nested calls never corrupt an engine."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress

import pytest
from river import linear_model

from stream_cpps import Engine, InputError, Signals, synthetic_ticks
from tests.support.factories import START

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs interval timers")

TICKS = synthetic_ticks(20_000, 20, seed=2)


class InterruptError(BaseException):
    pass


@contextmanager
def send_signals(handler, seconds, interval=0.0):
    previous = signal.signal(signal.SIGPROF, handler)  # pytest-timeout owns SIGALRM
    signal.setitimer(signal.ITIMER_PROF, seconds, interval)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)
        signal.signal(signal.SIGPROF, previous)


def raise_interrupt(*_):
    raise InterruptError


def hold_equally(view):
    return dict.fromkeys(view.outlooks, 1 / len(view.outlooks))


def replay_fully(ticks, **settings):
    (engine := Engine(**settings)).run(ticks)
    return engine.to_bytes()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "row_count"),
    [
        ({}, 400_000),
        ({"every": "3m", "signals": Signals()}, 400_000),
        ({"selector": hold_equally}, 40_000),
        ({"forecaster": linear_model.LinearRegression()}, 30_000),
    ],
    ids=["default", "bars", "rule", "river"],
)
def test_interrupted_run_resumes_from_tick_count_bit_for_bit(settings, row_count):
    ticks, expected, events = TICKS[:row_count], [], []
    splits = ticks[[9_000, 25_000]].select("time", "symbol", ratio=1.02)
    Engine(**settings).run(ticks, adjustments=splits, on_events=expected.extend)
    engine, stops = Engine(**settings), set()
    while engine.tick_count < row_count:
        with suppress(InterruptError), send_signals(raise_interrupt, 0.01 + 0.003 * len(stops)):
            engine.run(ticks[engine.tick_count :], adjustments=splits, on_events=events.extend)
        stops.add(engine.tick_count)
    assert len(stops) > 2
    assert events == expected


@pytest.mark.slow
def test_save_from_a_signal_handler_is_consistent_or_raises():
    expected, engine, saved = replay_fully(TICKS), Engine(), []

    def save_engine(*_):
        with suppress(RuntimeError):
            saved.append(engine.to_bytes())

    with send_signals(save_engine, 0.02, 0.05):
        engine.run(TICKS, threads=2)
    assert engine.to_bytes() == expected
    resumed = Engine.from_bytes(saved[0])
    assert 0 < resumed.tick_count < len(TICKS)
    resumed.run(TICKS[resumed.tick_count :])
    assert resumed.to_bytes() == expected


@pytest.mark.slow
def test_other_threads_wait_for_a_run():
    engine, ticks = Engine(), TICKS[:200_000]
    with ThreadPoolExecutor(4) as pool:
        runs = [pool.submit(engine.run, ticks) for _ in range(2)]
        counts = pool.submit(
            lambda: {Engine.from_bytes(engine.to_bytes()).tick_count for _ in range(5)}
        )
        assert sorted(len(run.result().rejected) for run in runs) == [0, len(ticks) - 20]
        assert counts.result() <= {0, len(ticks), 2 * len(ticks)}
        run = pool.submit(engine.run, TICKS[200_000:])
        for _ in range(2000):
            engine.update(0, "SYN0", 1.0)
        assert len(run.result().intervals) == 200_000
    assert engine.tick_count == 2 * len(ticks) + 200_000 + 2000


@pytest.mark.parametrize("method", ["to_bytes", "update", "run", "advance"])
@pytest.mark.parametrize("entry_point", ["update", "run"])
def test_call_from_inside_a_rule_raises_runtime_error(method, entry_point):
    arguments = {"update": (START, "SYN0", 1.0), "run": (TICKS[:9],), "advance": (START,)}
    engine = Engine(
        warmup=2, selector=lambda _: getattr(engine, method)(*arguments.get(method, ()))
    )
    with pytest.raises(RuntimeError, match="from a rule"):
        engine.run(TICKS[:60]) if entry_point == "run" else [
            engine.update(*x) for x in TICKS[:60].rows()
        ]
    assert engine.tick_count == 60
    assert engine.advance(0)[-1].weights == {}


def test_on_events_may_save_and_query():
    engine, counts = Engine(), []
    engine.run(
        TICKS[:70_000],
        on_events=lambda _: counts.append(Engine.from_bytes(engine.to_bytes()).tick_count),
    )
    assert counts == [32_768, 65_536, 70_000]


@pytest.mark.parametrize(
    "settings", [{"signals": Signals(features=["x"])}, {"forecaster": linear_model.PARegressor()}]
)
@pytest.mark.parametrize(
    "fields", [{"price": "1.5"}, {"seq": 1.5}, {"symbol": "NEW", "high": []}, {"features": 5}]
)
def test_failed_update_changes_no_state(settings, fields):
    engine = Engine(**settings)
    engine.update(START, "A", 1.0, features={"x": 1})
    expected = engine.to_bytes()
    with pytest.raises(InputError):
        engine.update(**{"time": START, "symbol": "A", "price": 1.0, "features": {"x": 9}} | fields)
    assert engine.to_bytes() == expected


@pytest.mark.slow
@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
def test_truncated_cache_file_is_recompiled(suffix, tmp_path):
    script = "from stream_cpps.core.conformal.bank import query_p_value as f; f.call"
    command = [sys.executable, "-c", f"import logging; logging.basicConfig(level=20); {script}"]
    options = {
        "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)},
        "capture_output": True,
        "check": True,
    }
    subprocess.run(command, **options)
    (file,) = tmp_path.rglob(f"*{suffix}")
    file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert [b"Compiling" in subprocess.run(command, **options).stderr for _ in range(2)] == [
        True,
        False,
    ]
