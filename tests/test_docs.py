"""Every example, and every snippet in the manual, runs."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest
from typer.main import get_command

import stream_cpps
from stream_cpps import sample_path
from stream_cpps.cli.app import build_app
from tests.conftest import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
COMMANDS = ROOT / "docs" / "commands.md"
BROKER_EXAMPLES = {"paper_trade.py"}  # run in tests/live
EXAMPLES = sorted(
    path for path in (ROOT / "examples").glob("*.py") if path.name not in BROKER_EXAMPLES
)


def extract_snippets(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


def run_python(script, directory):
    shutil.copy(sample_path(), directory / "prices.csv")
    process = subprocess.run(
        [sys.executable, script], cwd=directory, capture_output=True, text=True, timeout=300
    )
    assert process.returncode == 0, process.stderr
    return process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda path: path.name)
def test_example_prints_output_or_saves_a_figure(example, tmp_path):
    assert run_python(example, tmp_path) or list(tmp_path.glob("*.png"))


@pytest.mark.slow
@pytest.mark.parametrize(
    "page", [p for p in PAGES if extract_snippets(p, "python")], ids=lambda path: path.name
)
def test_page_snippets_run_in_order(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(extract_snippets(page, "python")), "utf-8")
    run_python(script, tmp_path)


def test_readme_commands_run(cli, tmp_path):
    shutil.copy(sample_path(), tmp_path / "prices.csv")
    lines = "".join(extract_snippets(PAGES[0], "sh")).splitlines()
    commands = [
        line.partition("#")[0].split()[1:] for line in lines if line.startswith("stream-cpps ")
    ]
    assert commands
    for arguments in commands:
        process = cli(*arguments)
        assert process.returncode == 0, process.stderr


def test_docs_list_every_command_and_flag():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    for name, command in get_command(build_app()).commands.items():
        assert f"| `{name}" in COMMANDS.read_text("utf-8")
        flags = {flag for option in command.params for flag in option.opts if flag[:2] == "--"}
        assert [flag for flag in flags if not re.search(rf"{flag}(?![\w-])", manual)] == []


def test_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert [name for name in stream_cpps.__all__ if f"`{name}`" not in page] == []
    assert [name for name in stream_cpps.__all__ if not getattr(stream_cpps, name).__doc__] == []


def test_documented_flags_and_toml_are_equivalent(cli, tmp_path):
    shutil.copy(sample_path(), tmp_path / "prices.csv")
    (tmp_path / "own.toml").write_text(*extract_snippets(COMMANDS, "toml"))
    flags = cli(*shlex.split(extract_snippets(COMMANDS, "sh")[-1])[1:], "--json")
    assert '"TopK"' in flags.stdout, flags.stderr
    assert cli("replay", "prices.csv", "--config", "own.toml", "--json").stdout == flags.stdout


def test_ci_runs_the_readme_test_command():
    (command,) = (
        line for line in extract_snippets(PAGES[0], "sh")[0].splitlines() if "/pytest" in line
    )
    assert command in (ROOT / ".ci" / "run").read_text()


@pytest.mark.parametrize(
    "page", [*PAGES, ROOT / "CONTRIBUTING.md", ROOT / "CHANGELOG.md"], ids=lambda path: path.name
)
def test_links_resolve(page):
    for name, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
        target = page.parent / (name or page.name)
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text("utf-8").lower(), re.M)
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]
