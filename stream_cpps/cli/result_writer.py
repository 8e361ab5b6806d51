"""Write a replay's summary and the requested output files."""

import logging
from collections.abc import Callable, Iterable
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated

import typer

from stream_cpps.cli.console import print_json, print_renderables
from stream_cpps.cli.output_paths import check_outputs, create_output_directory, unwind_on_signals
from stream_cpps.common.atomic_write import write_atomically
from stream_cpps.events import Event

if TYPE_CHECKING:
    from stream_cpps.engine.result import Result
    from stream_cpps.evaluation.accumulator import Observer
    from stream_cpps.reporting.summary import Summary

log = logging.getLogger("stream_cpps")

OnEvents = Callable[[list[Event]], object] | None

Out = Annotated[Path | None, typer.Option(help="Write every event to this file, as JSON Lines.")]
Report = Annotated[Path | None, typer.Option(help="Write a report to this HTML file.")]
Frames = Annotated[Path | None, typer.Option(help="Write Parquet frames to this directory.")]
AsJson = Annotated[bool, typer.Option("--json", help="Print only the summary, as JSON.")]


@dataclass(frozen=True)
class Outputs:
    out: Path | None
    report: Path | None
    frames: Path | None
    as_json: bool


def write_results(
    run: Callable[[OnEvents], Iterable[Result]],
    outputs: Outputs,
    inputs: Iterable[str | Path | None],
    title: str,
) -> None:
    """Open the outputs, call `run` with an event callback, and consume its results lazily.

    No file appears until all are written, and none overwrites one of `inputs`.
    """
    from stream_cpps.evaluation.frames import FRAMES
    from stream_cpps.reporting.html.downsampling import PlotDownsampler
    from stream_cpps.reporting.json_lines import EventWriter
    from stream_cpps.reporting.parquet import FrameWriter
    from stream_cpps.reporting.summary import summarise

    directory = outputs.frames
    frame_paths = {name: directory / f"{name}.parquet" for name in FRAMES} if directory else {}
    flags = [("--out", outputs.out), ("--report", outputs.report)]
    check_outputs([*flags, *(("--frames", path) for path in frame_paths.values())], inputs)
    unwind_on_signals()
    with ExitStack() as stack:
        observers: list[Observer] = []
        if directory:
            stack.enter_context(create_output_directory(directory))
            temporary = stack.enter_context(TemporaryDirectory(".part", ".", directory))
            observers.append(writer := FrameWriter(Path(temporary)))
        event_file = stack.enter_context(write_atomically(outputs.out)) if outputs.out else None
        if outputs.report:
            report_file = stack.enter_context(write_atomically(outputs.report))
            observers.append(downsampler := PlotDownsampler())
        with EventWriter(event_file) if event_file else nullcontext() as on_events:
            summary = summarise(run(on_events), observers)
        for name in writer.chunk_paths if directory else ():
            writer.write_frame(name, stack.enter_context(write_atomically(frame_paths[name])))
        if outputs.report:
            from stream_cpps.reporting.html.report import render_report

            report_file.write(render_report(summary, downsampler, title))
    print_summary(summary, outputs)


def print_summary(summary: Summary, outputs: Outputs) -> None:
    if outputs.as_json:
        print_json(summary.to_json())
    else:
        print_renderables(summary)
    log_written_paths(outputs.out, outputs.report, outputs.frames)


def log_written_paths(*paths: Path | None) -> None:
    if written := [str(path) for path in paths if path]:
        log.info("Wrote %s", ", ".join(written))
