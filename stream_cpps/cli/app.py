"""Register the commands, and turn a `UserError` into one message and exit code 2."""

import atexit
import gc
import logging
import pkgutil
import sys
from functools import partial
from importlib import import_module

import typer

from stream_cpps.cli import commands
from stream_cpps.cli.redaction import redact_passwords
from stream_cpps.common.escaping import escape_control_characters
from stream_cpps.errors import UserError


class _EscapingFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_control_characters(super().format(record))


def _is_first_occurrence(seen: set[str], record: logging.LogRecord) -> bool:
    is_new = record.msg not in seen
    seen.add(record.msg)
    return is_new


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Online conformal intervals, VaR and portfolio selection for market data.",
        no_args_is_help=True,
        add_completion=False,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name, short_help=command.__doc__)(command)  # not truncated
    return app


def main() -> None:
    # Imports create most objects, and they live to the end, so collections would find little.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    redact_passwords()
    handler = logging.StreamHandler()
    handler.setFormatter(_EscapingFormatter())
    log = logging.getLogger("stream_cpps")
    log.addHandler(handler)
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("stream_cpps.compile").addFilter(partial(_is_first_occurrence, set()))
    try:
        build_app()(prog_name="stream-cpps")
    except UserError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    else:
        return
    print("error:", "\n".join(map(escape_control_characters, message.split("\n"))), file=sys.stderr)
    sys.exit(2)
