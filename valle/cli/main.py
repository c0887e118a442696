"""The `valle` command. Commands import what is heavy only when they run."""

import io
import logging
import os
import sys
from typing import Annotated

import typer

from valle import __version__
from valle.cli import demo, init, inspect, say, stages
from valle.cli.terminal import printable
from valle.errors import ValleError

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (init.init, inspect.inspect, say.say, demo.demo):
    app.command()(command)
for name, summary in stages.SUMMARIES.items():
    app.command(name, help=f"DVC stage: {summary}")(stages.command_for(name))


def _show_version(asked: bool) -> None:
    if asked:
        print(f"valle {__version__}")
        raise typer.Exit


@app.callback()
def _options(
    _version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Turn a folder of recordings into a voice-cloning text-to-speech model."""


class _Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.getMessage())


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must still get the message
        sys.stdout.reconfigure(errors="backslashreplace")
    handler, log = logging.StreamHandler(), logging.getLogger("valle")
    handler.setFormatter(_Formatter())
    log.handlers, log.propagate = [handler], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="valle")
    except ValleError as error:
        sys.exit(f"error: {printable(str(error))}")
    except OSError as error:
        place = f"{error.filename}: " if error.filename else ""
        cause = f"{place}{error.strerror or error}"
        sys.exit(f"error: {printable(cause)}. Check the path, its permissions and the free space.")
