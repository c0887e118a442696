"""Users' text cannot pass for an entry of the log."""

import logging
import sys

import pytest

from valle.cli import main
from valle.errors import ValleError


@pytest.fixture
def run(monkeypatch):
    """Runs a function as a command, under the command line's own logging."""
    for name in ("valle", "uvicorn", "python_multipart"):
        for setting in ("handlers", "propagate", "level"):
            own = logging.getLogger(name)
            monkeypatch.setattr(own, setting, getattr(own, setting))
    monkeypatch.setattr(main, "collect_garbage_rarely", lambda: None)

    def ran(command):
        monkeypatch.setattr(main, "app", lambda **_: command())
        monkeypatch.setattr(sys, "stdout", None)
        main.main()

    return ran


@pytest.mark.parametrize("name", ["valle.text.chunks", "uvicorn.error", "python_multipart.x"])
@pytest.mark.parametrize("control", ["\n", "\r", "\x0b", "\x1b", "\x85", "\u2028", "\u202e"])
def test_a_name_stays_on_its_line(run, capsys, name, control):
    run(lambda: logging.getLogger(name).warning("%s is left out.", f"a{control}error: b"))
    assert capsys.readouterr().err == f"warning: a{ascii(control)[1:-1]}error: b is left out.\n"


def test_further_lines_are_indented_and_a_table_stays_aligned(run, capsys):
    log = logging.getLogger("valle.pipeline.stages")
    run(lambda: log.warning("%d left out:\n%s", 2, "a\nerror: b"))
    run(lambda: log.info("%s", "    wer\nown 0.1"))
    run(lambda: log.warning("%s", "c:\n  indented already"))
    lines = ["warning: 2 left out:", "  a", "  error: b", "      wer", "  own 0.1"]
    lines += ["warning: c:", "  indented already"]
    assert capsys.readouterr().err.splitlines() == lines


def test_no_error_or_traceback_can_begin_a_line(run, capsys):
    error = ValleError("a\nerror: b")
    run(lambda: logging.getLogger("uvicorn.error").error("It failed\n", exc_info=error))
    lines = ["error: It failed", "  valle.errors.ValleError: a", "  error: b"]
    assert capsys.readouterr().err.splitlines() == lines

    def fail():
        raise error

    with pytest.raises(SystemExit, match=r"^error: a\n  error: b$"):
        run(fail)
