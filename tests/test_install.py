"""The wheel, installed in a read-only directory outside the checkout, with no extras.

Nothing is downloaded. The wheel's own requirements are linked in from this environment.
"""

import json
import os
import shutil
import socket
import subprocess
import sys
import venv
import zipfile
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from stream_cpps import synthetic_ticks
from tests.conftest import ROOT

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(os.name != "posix", reason="needs symlinks and file modes"),
]


def find_dependencies(distribution):
    """Yield the transitive dependencies of `distribution`, with duplicates."""
    for requirement in map(Requirement, distribution.requires or ()):
        if not requirement.marker or requirement.marker.evaluate({"extra": ""}):
            yield (dependency := metadata.distribution(requirement.name))
            yield from find_dependencies(dependency)


def set_writable(directory, writable):
    for parent, _, _ in os.walk(directory):
        os.chmod(parent, 0o755 if writable else 0o555)


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """Run the installed command with a temporary home directory."""
    # Root ignores file modes, unless it drops CAP_DAC_OVERRIDE.
    privilege_prefix = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []
    if privilege_prefix and not shutil.which("setpriv"):
        pytest.skip("as root, a read-only directory needs setpriv")
    home, prefix = tmp_path_factory.mktemp("home"), tmp_path_factory.mktemp("venv")
    build = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", home]
    subprocess.run(build, cwd=ROOT, check=True, capture_output=True)
    venv.create(prefix, symlinks=True)
    [site] = prefix.glob("lib/*/site-packages")
    with zipfile.ZipFile(*home.glob("*.whl")) as wheel:
        wheel.extractall(site)
    [distribution] = metadata.distributions(path=[str(site)])
    top_level_paths = {
        Path(dependency.locate_file(file.parts[0]))
        for dependency in {
            dependency.name: dependency for dependency in find_dependencies(distribution)
        }.values()
        for file in dependency.files
        if file.parts[0] not in ("..", "__pycache__")
    }
    for path in top_level_paths:
        (site / path.name).symlink_to(path)
    [script] = distribution.entry_points.select(group="console_scripts", name="stream-cpps")
    launcher = f"import {script.module}; {script.module}.{script.attr}()"
    ticks = synthetic_ticks(1500, spacing="1h")
    ticks.write_csv(home / "prices.csv")
    ticks.select("symbol", "price").write_excel(home / "prices.xlsx")

    def run_command(*arguments):
        return subprocess.run(
            [*privilege_prefix, prefix / "bin" / "python", "-c", launcher, *arguments],
            cwd=home, env={"HOME": str(home), "PATH": os.defpath},
            capture_output=True, text=True, timeout=300,
        )  # fmt: skip

    run_command.home, run_command.site = home, site
    set_writable(site, False)
    yield run_command
    set_writable(site, True)


def test_demo_compiles_once_and_writes_a_report(installed):
    first, second = installed("demo", "--json"), installed("demo", "--json", "--report", "r.html")
    assert first.returncode == second.returncode == 0, first.stderr + second.stderr
    assert "Compiling" in first.stderr
    assert "Compiling" not in second.stderr
    assert json.loads(first.stdout)["coverage"] == pytest.approx(0.9, abs=0.005)
    assert first.stdout == second.stdout
    assert "EURCHF" in (installed.home / "r.html").read_text("utf-8")
    assert not (installed.site / "stream_cpps" / "core" / "__pycache__").exists()


def test_check_and_streaming_signals_need_no_extra(installed):
    assert "Nothing looks wrong." in installed("check", "prices.csv").stdout
    assert installed("signals", "prices.csv").stdout.startswith("No edge shown.")


@pytest.mark.parametrize(
    ("arguments", "expected_extra"),
    [
        ("signals prices.csv --meta", "'.[learn]'"),
        ("signals prices.csv --export models", "'.[onnx]'"),
        ("signals prices.csv --booster catboost", "'.[learn]'"),
        ("demo --live", "'.[broker]'"),
        ("replay prices.csv --cluster tcp://{address}", "'.[dask]'"),
        ("sweep prices.csv --vary alpha=0.1,0.2 --cluster tcp://{address}", "'.[dask]'"),
        ("live mqtt://{address} --metrics {address}", "'.[metrics]'"),
        ("live binance://BTCUSDT?endpoint=ws://{address}", "'.[exchanges]'"),
        ("replay prices.xlsx", "'.[xlsx]'"),
    ],
)
def test_missing_extra_is_named(installed, arguments, expected_extra):
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        process = installed(*arguments.format(address=address).split())
    assert process.returncode == 2, process.stderr
    [message] = (line for line in process.stderr.splitlines() if line.startswith("error: "))
    assert f"pip install {expected_extra}" in message


def test_git_install_has_the_same_data_files_as_the_wheel(installed, tmp_path):
    if not (ROOT / ".git").exists() or not find_spec("pip"):
        pytest.skip("needs a git checkout, and pip")
    offline = ["--no-index", "--no-deps", "--no-build-isolation", "--no-compile", "--isolated"]
    install = [sys.executable, "-m", "pip", "install", *offline, "--target", tmp_path]
    subprocess.run([*install, f"git+{ROOT.as_uri()}"], check=True, capture_output=True)
    from_git, from_wheel = (
        {file.name for file in (site / "stream_cpps").rglob("*.*") if file.suffix != ".py"}
        for site in (tmp_path, installed.site)
    )
    assert from_git == from_wheel >= {"ecb_daily.csv", "report.html", "advisor.mq5", "py.typed"}
