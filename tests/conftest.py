import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import settings

ROOT = Path(__file__).parents[1]

# The first example of a property test may wait for the compiler.
settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")
os.environ["PYTHONPATH"] = str(ROOT)  # child processes run this checkout too

PRECOMPILE_SCRIPT = """
from stream_cpps import Engine, synthetic_ticks
Engine().update(0, "A", 1.0)
Engine().run(synthetic_ticks(300, 2))
"""


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Fill the JIT cache before xdist starts its workers, which would each compile the kernels."""
    if session.config.getoption("numprocesses", None):
        # A failure here is reported by the tests themselves.
        subprocess.run([sys.executable, "-c", PRECOMPILE_SCRIPT], capture_output=True, timeout=300)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Mark as slow every test that starts the command or reads the real data."""
    for item in items:
        if {"cli", "real_data"}.intersection(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.slow)


@pytest.fixture(scope="session")
def real_data():
    """The directory with `series/` and `formats/`, which cannot be shipped."""
    if not os.environ.get("STREAM_CPPS_DATA"):
        pytest.skip("STREAM_CPPS_DATA does not name a directory of real prices")
    return Path(os.environ["STREAM_CPPS_DATA"])


@pytest.fixture
def cli(tmp_path):
    """Run the command in a process of its own, in `tmp_path`."""

    def run_command(*arguments, **options):
        command = [sys.executable, "-m", "stream_cpps", *map(str, arguments)]
        defaults = {"capture_output": True, "text": True, "cwd": tmp_path, "timeout": 300}
        return subprocess.run(command, **defaults | options)

    return run_command
