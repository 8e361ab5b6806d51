import logging
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from stream_cpps.cli.console import show_progress
from stream_cpps.cli.output_paths import unwind_on_signals
from stream_cpps.cli.reader_options import Adjustments, read_splits, with_reader_options
from stream_cpps.cli.result_writer import (
    AsJson,
    Frames,
    OnEvents,
    Out,
    Outputs,
    Report,
    print_summary,
    write_results,
)
from stream_cpps.cli.settings_options import SIMULATION_SETTINGS, with_settings
from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError, SettingsError

if TYPE_CHECKING:
    from stream_cpps.engine.result import Result
    from stream_cpps.io.reader import TickChunks

log = logging.getLogger("stream_cpps")


def read_chunks(files: list[Path], settings: Settings, reading: dict[str, Any]) -> TickChunks:
    """Parse and validate the whole input, and log what it holds."""
    from stream_cpps.io.reader import TickChunks
    from stream_cpps.io.unit_checks import validate_input_units

    options = {**reading, "returns": settings.returns, "differences": settings.differences}
    with show_progress("Reading") as set_progress:
        chunks = TickChunks(files, settings.features, lambda _: set_progress(None), **options)
    log.info("%s", chunks.describe())
    validate_input_units(chunks)
    return chunks


def run_files(
    on_events: OnEvents,
    files: list[Path],
    settings: Settings,
    reading: dict[str, Any],
    adjustments: Path | None = None,
    threads: int | None = None,
) -> Iterator[Result]:
    """Yield the results of one engine, a chunk of ticks at a time."""
    from stream_cpps.engine.engine import Engine
    from stream_cpps.engine.selection import validate_universe

    engine, splits = Engine.from_settings(settings), read_splits(adjustments, reading)
    chunks = read_chunks(files, settings, reading)
    validate_universe(settings, set(chunks.symbols))
    tick_count = 0
    with show_progress("Replaying") as set_progress:
        for ticks in chunks:
            yield engine.run(
                ticks, adjustments=splits, threads=threads, on_events=on_events, more=True
            )
            tick_count += len(ticks)
            set_progress(tick_count / max(len(chunks), 1))


def _run_on_cluster(
    on_events: OnEvents,
    files: list[Path],
    settings: Settings,
    reading: dict[str, Any],
    adjustments: Path | None,
    cluster: str,
) -> Iterator[Result]:
    from stream_cpps.cluster.replay import replay_chunks

    with show_progress("Replaying") as update:
        yield from replay_chunks(files, cluster, settings, adjustments, reading, on_events, update)


def _replay_partitions(
    files: list[Path],
    settings: Settings,
    reading: dict[str, Any],
    adjustments: Path | None,
    cluster: str,
    outputs: Outputs,
) -> bool:
    """Let the workers write the frames. Return False if the input or `outputs` rule that out."""
    from stream_cpps.cluster.partitioned import NotPartitionedError, replay_partitions

    is_parquet = all(path.suffix.lower() in (".parquet", ".pq") for path in files)
    if not (outputs.frames and is_parquet and files[1:]) or outputs.out or outputs.report:
        return False
    unwind_on_signals()
    try:
        with show_progress("Replaying") as update:
            summary = replay_partitions(
                files, cluster, settings, adjustments, reading, outputs.frames, update,
                allows_one_shard=False,
            )  # fmt: skip
    except NotPartitionedError:
        return False
    print_summary(summary, outputs)
    return True


def _run_recording(
    on_events: OnEvents, directory: Path, overrides: dict[str, Any]
) -> Iterator[Result]:
    from stream_cpps.live.journal_replay import replay_recording

    yield from replay_recording(directory, overrides, on_events)


@partial(with_settings, only=SIMULATION_SETTINGS)
@with_reader_options
def command(
    context: typer.Context,
    files: Annotated[
        list[Path],
        typer.Argument(help="Price files, directories or patterns, or a live recording."),
    ],
    settings: Settings,
    given: dict[str, Any],
    reading: dict[str, Any],
    out: Out = None,
    report: Report = None,
    frames: Frames = None,
    as_json: AsJson = False,
    adjustments: Adjustments = None,
    threads: Annotated[
        int | None, typer.Option(min=1, help="Threads to use. It changes no result. [every core]")
    ] = None,
    cluster: Annotated[
        str | None, typer.Option(help="Shard the symbols across this Dask scheduler's workers.")
    ] = None,
) -> None:
    """Replay price files into intervals and selections."""
    from stream_cpps.evaluation.formatting import format_truncated_list
    from stream_cpps.io.formats.sources import find_files

    if threads and cluster is not None:
        raise SettingsError("--threads cannot be combined with --cluster: workers have their own.")
    if recording := next((path for path in files if (path / "live.json").is_file()), None):
        if len(files) > 1 or reading or adjustments or cluster is not None:
            raise InputError(
                f"{recording} is a recording, which is replayed in arrival order. Omit other "
                "files, --adjustments, --cluster and the flags for reading files."
            )
        overrides = {name: getattr(settings, name) for name in given}
        run, inputs = (
            partial(_run_recording, directory=recording, overrides=overrides),
            [*recording.iterdir()],
        )
    else:
        inputs = find_files(files)
        if cluster is not None and _replay_partitions(
            inputs, settings, reading, adjustments, cluster, Outputs(out, report, frames, as_json)
        ):
            return
        run_input: Callable[..., Iterator[Result]] = (
            partial(run_files, threads=threads)
            if cluster is None
            else partial(_run_on_cluster, cluster=cluster)
        )
        run = partial(
            run_input, files=inputs, settings=settings, reading=reading, adjustments=adjustments
        )
    other_inputs = [*(find_files(adjustments) if adjustments else ()), context.params["config"]]
    title = format_truncated_list([path.name for path in files])
    write_results(run, Outputs(out, report, frames, as_json), [*inputs, *other_inputs], title)
