"""What the package imports and exports, and what its wheel contains."""

import ast
import os
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

import stream_cpps

ROOT = Path(__file__).parents[1]
HEAVY_LIBRARIES = {
    "numpy",
    "numba",
    "polars",
    "pandas",
    "plotly",
    "rich",
    "river",
    "sklearn",
    "aiomqtt",
}
HEAVY_LIBRARIES |= {"dask", "jinja2", "websockets"}


def find_imports(file):
    """Yield the dotted name of every import in `file`, including those inside functions."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)


def run_python(*arguments, **options):
    process = subprocess.run(
        [sys.executable, *arguments], capture_output=True, text=True, **options
    )
    assert process.returncode == 0, process.stderr
    return process


def test_reference_engine_shares_no_code_with_the_package():
    names = {
        name for file in (ROOT / "tests/reference").glob("*.py") for name in find_imports(file)
    }
    assert "sortedcontainers.SortedList" in names
    assert not [name for name in names if name.startswith(("stream_cpps", "tests.engine"))]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("arguments", "allowed"),
    [
        (["-c", "import stream_cpps"], set()),
        (["-m", "stream_cpps", "--help"], set()),
        (["-m", "stream_cpps", "replay", "--help"], set()),
        (["-c", "import stream_cpps; stream_cpps.Engine().update(0, 'A', 1)"], {"numpy", "numba"}),
    ],
)
def test_heavy_libraries_load_only_when_used(arguments, allowed):
    lines = run_python("-X", "importtime", *arguments).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip().partition(".")[0] for line in lines}
    assert "stream_cpps" in loaded
    assert loaded & HEAVY_LIBRARIES == allowed


def test_public_names_exist():
    assert "Engine" in stream_cpps.__all__
    assert all(getattr(stream_cpps, name) for name in stream_cpps.__all__)


@pytest.mark.slow
def test_wheel_contains_the_package_and_the_sample_data(tmp_path):
    run_python("-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=ROOT)
    with zipfile.ZipFile(*tmp_path.glob("*.whl")) as wheel:
        wheel.extractall(tmp_path / "site")
        packed = set(wheel.namelist())
    files = (ROOT / "stream_cpps").rglob("*.*")
    assert f"stream_cpps-{stream_cpps.__version__}.dist-info/METADATA" in packed
    assert {f.relative_to(ROOT).as_posix() for f in files if "__pycache__" not in f.parts} <= packed

    script = "import stream_cpps; print(stream_cpps.sample_path())"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    sample = Path(run_python("-c", script, cwd=tmp_path, env=environment).stdout.strip())
    assert sample.is_relative_to(tmp_path)
    assert sample.read_bytes() == stream_cpps.sample_path().read_bytes()
