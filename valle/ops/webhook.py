"""Notifying `VALLE_WEBHOOK_URL` of a failure or a promotion."""

import html
import http.client
import json
import logging
import os
import re
import urllib.request
from typing import Any

from tenacity import retry, stop_after_attempt, wait_exponential

from valle.redaction import redact

log = logging.getLogger(__name__)

_URL = "VALLE_WEBHOOK_URL"
# Either may hold any secret, and a chat has more readers than Prefect's log.
_STAGE_COMMAND = re.compile(r"(?s)failed to run: .*?(?=exited with -?\d+\W*$|$)")
_FOREIGN_MESSAGE = re.compile(r"(?s)(exception: (?!(?:Valle|Stopped)Error:)[\w.]+): .*")


def notify(event: str, text: str, **details: Any) -> None:
    """A chat service shows `text`, and would read a `<` in it as markup. It never raises."""
    if not (url := os.environ.get(_URL)):
        return
    if not url.startswith(("http://", "https://")):
        return log.warning("%s is not an http or https URL, so no message was sent.", _URL)
    text = _STAGE_COMMAND.sub("its command ", text)
    text = _FOREIGN_MESSAGE.sub(r"\1. The run's log has the cause.", text)
    body = {"event": event, "text": html.escape(redact(text), quote=False), **details}
    try:
        _post(url, body)
    except (OSError, ValueError, http.client.HTTPException) as error:
        cause = getattr(error, "code", type(error).__name__)  # its message may hold the URL
        log.warning("%s did not accept the message (%s).", _URL, cause)


@retry(stop=stop_after_attempt(3), wait=wait_exponential(), reraise=True)
def _post(url: str, body: dict[str, Any]) -> None:
    headers = {"Content-Type": "application/json"}
    request = urllib.request.Request(url, json.dumps(body).encode(), headers)
    urllib.request.urlopen(request, timeout=10).close()
