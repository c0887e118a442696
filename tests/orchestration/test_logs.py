import logging

from valle.orchestration.lifecycle import _redact_record


def test_a_foreign_traceback_is_shown_but_masked(monkeypatch, caplog):
    monkeypatch.setenv("HF_TOKEN", "planted-secret")
    (log := logging.Logger("flow")).addFilter(_redact_record)
    log.addHandler(caplog.handler)
    log.error("It failed at %d%%", 5, exc_info=KeyError("planted-secret"))
    assert "It failed at 5%\nKeyError: '***'" in caplog.text
    assert "planted" not in caplog.text
