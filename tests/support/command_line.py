"""Parse command-line flags in this process."""

import typer
from typer.testing import CliRunner

from stream_cpps import Settings
from stream_cpps.cli.settings_options import with_settings


def parse_arguments(*arguments):
    """Return the settings that a command is given."""
    app, received = typer.Typer(), []

    @app.command()
    @with_settings
    def record_settings(settings: Settings):
        received.append(settings)

    CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    return received[0]
