import logging
from functools import partial
from typing import Annotated

import typer

from stream_cpps.cli.commands.replay import run_files
from stream_cpps.cli.result_writer import AsJson, Frames, Out, Outputs, Report, write_results
from stream_cpps.cli.settings_options import SIMULATION_SETTINGS, with_settings
from stream_cpps.config.settings import Settings
from stream_cpps.datasets.ecb import sample_path
from stream_cpps.errors import SettingsError

log = logging.getLogger("stream_cpps")

TITLE = "Daily euro reference rates. Source: European Central Bank"


@partial(with_settings, only=SIMULATION_SETTINGS)
def command(
    context: typer.Context,
    settings: Settings,
    out: Out = None,
    report: Report = None,
    frames: Frames = None,
    as_json: AsJson = False,
    live: Annotated[
        bool, typer.Option("--live", help="Play the rates through a local broker and the service.")
    ] = False,
    http: Annotated[
        str | None, typer.Option(help="With --live, serve the dashboard on [HOST:]PORT.")
    ] = None,
) -> None:
    """Replay the European Central Bank's daily rates for twelve currencies."""
    if http is not None and not live:
        raise SettingsError("--http serves the live service's dashboard. Add --live.")
    if live:
        from stream_cpps.cli.live_demo import run_live_demo

        if out or report or frames or as_json:
            raise SettingsError("--live only prints. Omit --out, --report, --frames and --json.")
        run_live_demo(settings, http)
        return
    log.info("%s.", TITLE)
    write_results(
        partial(run_files, files=[sample_path()], settings=settings, reading={}),
        Outputs(out, report, frames, as_json),
        inputs=[sample_path(), context.params["config"]],
        title=TITLE,
    )
