"""The `check` command."""

from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

import msgspec
import typer

from stream_cpps.cli.reader_options import with_reader_options
from stream_cpps.common.escaping import escape_control_characters

MAX_DISPLAYED = 20  # files and symbols; --json gives all


def collect_findings(files: list[Path], reading: dict[str, Any]) -> dict[str, Any]:
    from stream_cpps.io.bar_frequency import format_duration
    from stream_cpps.io.quality_checks import find_quality_issues
    from stream_cpps.io.reader import TickChunks

    chunks = TickChunks(files, **reading)
    spacing, issues = find_quality_issues(chunks)
    return {
        "files": [
            {
                "name": r.name,
                **{topic: text for topic, text in r.details.items() if text},
                "ticks": r.ticks,
            }
            for r in chunks.reports
        ],
        "empty": list(map(str, chunks.empty_files)),
        "summary": chunks.describe(),
        "ticks": len(chunks),
        "symbols": chunks.symbols,
        "spacing": spacing and format_duration(spacing),
        "skipped": dict(chunks.skipped),
        "doubts": issues,
    }


def format_findings(findings: dict[str, Any]) -> Iterator[str]:
    for file in findings["files"][:MAX_DISPLAYED]:
        yield file["name"]
        yield from (f"  {topic:<8}{fact}" for topic, fact in file.items() if topic != "name")
    if findings["files"][MAX_DISPLAYED:]:
        yield f"... and {len(findings['files']) - MAX_DISPLAYED:,} more files, which --json lists."
    yield from findings["empty"][:MAX_DISPLAYED]
    more = ", ..." if findings["symbols"][MAX_DISPLAYED:] else ""
    yield from ("", findings["summary"])
    yield f"Symbols: {', '.join(findings['symbols'][:MAX_DISPLAYED])}{more}"
    if findings["spacing"]:
        yield f"Median spacing: {findings['spacing']}"
    yield from ("", "What looks wrong:" if findings["doubts"] else "Nothing looks wrong.")
    for issue in findings["doubts"]:
        yield f"  {issue.meaning[0].upper()}{issue.meaning[1:]}. Found: {issue.count:,}"
        yield from (f"    {example}" for example in issue.examples)


@with_reader_options
def command(
    files: Annotated[list[Path], typer.Argument(help="Price files, directories, globs, or -.")],
    reading: dict[str, Any],
    returns: Annotated[bool, typer.Option("--returns", help="The input has returns.")] = False,
    differences: Annotated[
        bool, typer.Option("--differences", help="Prices may be zero or negative.")
    ] = False,
    as_json: Annotated[bool, typer.Option("--json", help="Print the findings as JSON.")] = False,
) -> None:
    """Show how price files are parsed, and list data quality issues."""
    findings = collect_findings(files, {**reading, "returns": returns, "differences": differences})
    if as_json:
        print(msgspec.json.encode(findings).decode())
    else:
        print("\n".join(map(escape_control_characters, format_findings(findings))))
