"""The `valle` command. Commands import what is heavy only when they run."""

import io
import logging
import os
import sys
import traceback
from contextlib import suppress
from typing import Annotated

import typer

from valle import __version__, plugins
from valle.allocator import collect_garbage_rarely, let_idle_threads_sleep
from valle.cli import data, model, project, registry, say, services, stages, tasks
from valle.errors import StoppedError, ValleError, explain
from valle.redaction import log_entry, redact

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)
for command in (
    project.init,
    data.inspect,
    data.download,
    data.sample,
    say.say,
    say.phonemes,
    services.serve,
    model.finetune,
    model.merge,
    model.export,
    project.demo,
    project.plan,
    project.doctor,
    project.gc,
    stages.signal,
    services.up,
    services.down,
    services.deploy,
    registry.reproduce,
):
    app.command()(command)
for name, task in tasks.COMMANDS.items():
    app.command(name)(task)
for name in plugins.built_in("commands"):
    app.command(name)(plugins.load("commands", name))
app.command("import")(project.import_project)
app.add_typer(registry.app, name="registry")
app.add_typer(say.app, name="voices")
for name, summary in stages.SUMMARIES.items():
    app.command(name, help=f"DVC stage: {summary}")(stages.command_for(name))
app.command()(stages.codec)
app.command()(stages.evaluate)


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
    local_rank: Annotated[int | None, typer.Option("--local_rank", hidden=True)] = None,
) -> None:
    """Turn a folder of recordings into a voice-cloning text-to-speech model."""
    if local_rank is not None:  # DeepSpeed's launcher passes it
        os.environ["LOCAL_RANK"] = str(local_rank)


class _Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        message, template = redact(record.getMessage()), str(record.msg)
        if template != "%s" and "\n" not in template:  # then a newline came with a name or a text
            message = message.replace("\n", "\\n")
        if record.exc_info and (error := record.exc_info[1]):
            trace = redact("".join(traceback.format_exception(error)))
            message = f"{message.rstrip()}\n{trace.rstrip()}"
        # A progress bar replaces sys.stderr while it is shown, and DVC's death may close it.
        with suppress(OSError):
            sys.stderr.write(f"{log_entry(prefix, message)}\n")
            sys.stderr.flush()


def main() -> None:
    collect_garbage_rarely()
    let_idle_threads_sleep()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    if isinstance(sys.stdout, io.TextIOWrapper):  # an ASCII terminal must still get the message
        sys.stdout.reconfigure(errors="backslashreplace")
    log = logging.getLogger("valle")
    for own in (log, *map(logging.getLogger, ("uvicorn", "python_multipart"))):
        own.handlers, own.propagate = [_Handler()], False
    log.setLevel(logging.INFO)
    try:
        app(prog_name="valle")
    except StoppedError as stop:
        log.info("%s", stop)
        sys.exit(stop.exit_code)
    except (ValleError, OSError) as error:
        sys.exit(log_entry("error: ", redact(explain(error))))
