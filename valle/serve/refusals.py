"""Errors in the shape that OpenAI's clients read."""

import difflib
import json
from collections.abc import Mapping
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from valle.errors import ValleError
from valle.infer.named_voices import NoSuchVoiceError, VoiceExistsError
from valle.serve.schemas import Speech
from valle.storage.formats import DamagedError

NO_JSON = "The body is no JSON object. Send one, with Content-Type: application/json."

_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
_STATUSES: dict[type, int] = {NoSuchVoiceError: 404, VoiceExistsError: 409}
_LONGEST_MESSAGE = 500
_FAILED = "The server failed. Its log has the cause."


def refusal(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    if len(message) > _LONGEST_MESSAGE:  # it quotes the request; the remedy comes last
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    error = {"message": message, "type": kind, "param": None, "code": None}
    return Response(json.dumps({"error": error}), status, headers, "application/json")


def busy(cause: str) -> HTTPException:
    return HTTPException(429, f"{cause} Try again shortly.", {"Retry-After": "1"})


def is_the_clients(error: Exception) -> bool:
    """Any other error may name the server's files, so only the log gets its words."""
    kinds = (HTTPException, RequestValidationError, ValleError)
    return isinstance(error, kinds) and not isinstance(error, DamagedError)


def refusal_of(error: Exception) -> Response:
    if not is_the_clients(error):
        return refusal(500, _FAILED)
    if isinstance(error, HTTPException):
        return refusal(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return refusal(400, _in_words(error.errors()[0]))
    return refusal(_STATUSES.get(type(error), 400), str(error))


def _in_words(problem: Mapping[str, Any]) -> str:
    kind, place = problem["type"], ".".join(map(str, problem["loc"][1:]))
    if kind == "json_invalid" or (not place and kind != "value_error"):
        return NO_JSON
    if kind == "extra_forbidden" or place == "instructions":
        near = difflib.get_close_matches(place[:100], Speech.model_fields.keys() - {place}, n=1)
        remedy = f"Did you mean {near[0]}?" if near else "Leave it out."
        return f"{place}: the server does not take this field. {remedy}"
    return f"{place or 'The body'}: {problem['msg']}."
