import sys

from valle import progress
from valle.progress import Progress


def test_without_a_terminal_progress_is_plain_lines_with_an_eta(monkeypatch, caplog):
    caplog.set_level("INFO", "valle")
    clock = iter([0, 5, 30])
    monkeypatch.setattr(progress, "time", type("Clock", (), {"monotonic": lambda: next(clock)}))
    with Progress("training", total=10, done=4) as shown:
        shown.advance()
        shown.advance(note="loss 1.00")
    assert caplog.messages == ["training 6/10 ETA 0:01:00 loss 1.00"]
    assert progress.LINE.match(caplog.messages[0]).groups() == ("training", "6", "10")


def test_a_terminal_gets_a_bar(monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    with Progress("training", total=2) as shown:
        shown.advance(2)
    assert "━" in capsys.readouterr().err
