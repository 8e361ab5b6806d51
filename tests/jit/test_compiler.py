"""The cache of machine code, and the interpreted mode."""

import os
import subprocess
import sys

import pytest

from stream_cpps.jit.compiler import KERNEL_SOURCES
from tests.conftest import ROOT

SCRIPT = """
from stream_cpps import Engine, Signals, synthetic_ticks
engine, ticks, events = Engine(warmup=5, signals=Signals()), synthetic_ticks(60, 3), []
engine.run(ticks[:90], on_events=events.extend)
for row in ticks[90:].iter_rows():
    events += engine.update(*row)
print(events)
"""


def test_cache_key_covers_every_nested_kernel_module():
    package = ROOT / "stream_cpps"
    hashed = {path for pattern in KERNEL_SOURCES for path in package.glob(pattern)}
    assert hashed >= {*(package / "core").rglob("*.py"), *(package / "jit").rglob("*.py")}


@pytest.mark.slow
def test_interpreted_mode_gives_the_same_events():
    compiled, interpreted = (
        subprocess.check_output([sys.executable, "-c", SCRIPT], env=os.environ | variables)
        for variables in ({}, {"NUMBA_DISABLE_JIT": "1"})
    )
    assert b"Selection" in compiled
    assert interpreted == compiled
