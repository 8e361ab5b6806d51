"""The examples of docs/extending.md apply to the package, and work."""

import os
import re
import shutil
import subprocess
import sys

import pytest

from tests.conftest import ROOT

SCRIPT = """
from stream_cpps import Engine, InverseWidthPower, synthetic_ticks
result = Engine(selector=InverseWidthPower(3), warmup=20).run(synthetic_ticks(60, 2))
sizes = result.intervals["half_width"][-2:] ** -3
assert (result.weights["weight"][-2:] - sizes / sizes.sum()).abs().max() < 1e-12
print(Engine.from_bytes(Engine(selector=InverseWidthPower(3)).to_bytes()).settings.selector)
"""


def select_lines(lines, markers):
    return "".join(line[1:] for line in lines if line[0] in markers)


@pytest.mark.slow
def test_documented_rule_and_event_field_work_in_a_copy_of_the_package(tmp_path):
    ignore = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "stream_cpps", tmp_path / "stream_cpps", ignore=ignore)
    page = (ROOT / "docs" / "extending.md").read_text("utf-8")
    for name, hunk in re.findall(r"^--- a/(\S+)\n(.*?)(?=^---|^```)", page, re.S | re.M):
        lines, source = hunk.splitlines(keepends=True), (tmp_path / name).read_text("utf-8")
        old, new = select_lines(lines, " -"), select_lines(lines, " +")
        assert source.count(old) == 1, old
        (tmp_path / name).write_text(source.replace(old, new), "utf-8")
    environment = os.environ | {"PYTHONPATH": str(tmp_path), "NUMBA_DISABLE_JIT": "1"}
    output = subprocess.check_output([sys.executable, "-c", SCRIPT], cwd=tmp_path, env=environment)
    assert output.strip() == b"InverseWidthPower(power=3.0)"
