"""Request bodies and error responses, as in OpenAI's API. No field is opened as a path or URL."""

import base64
import binascii
import difflib
import json
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from fastapi.exceptions import RequestValidationError
from pydantic import Field
from starlette.exceptions import HTTPException
from starlette.responses import Response

from valle.config import Config
from valle.errors import ValleError
from valle.infer.config import Output, Pauses, Sampling
from valle.infer.prompts import uploaded_prompt
from valle.infer.subtitles import SubtitleFormat
from valle.infer.synthesizer import SynthesisOptions
from valle.infer.voices import LONGEST_NAME, NoSuchVoiceError, VoiceExistsError, has_voice
from valle.storage.formats import DamagedError

MAX_PROMPT_TEXT = 1000

NO_JSON = "The body is not a JSON object. Send one, with Content-Type: application/json."

_TYPES = {401: "authentication_error", 404: "not_found_error", 429: "rate_limit_error"}
_STATUSES: dict[type, int] = {NoSuchVoiceError: 404, VoiceExistsError: 409}
_DATA_URL = re.compile(r"\Adata:[^\n]{0,200}?;base64,", re.IGNORECASE)
_OPENAI_VOICES = (
    *("alloy", "ash", "ballad", "cedar", "coral", "echo", "fable"),
    *("marin", "nova", "onyx", "sage", "shimmer", "verse", "default", ""),
)
_LONGEST_MESSAGE = 500
_FAILED = "The server failed. Its log has the cause."


class VoiceId(Config):
    id: str = Field(max_length=LONGEST_NAME)


class SpeechRequest(Output, Sampling):
    input: str = Field(min_length=1, examples=["Four two seven."])
    """What to say: plain text, Markdown or SSML."""
    model: str = Field(default="valle", max_length=200)
    """A version from /v1/models, such as v3. Any other name means the served model."""
    voice: str | VoiceId | None = Field(default=None, examples=["random"])
    """One of /v1/audio/voices; or random, or one of OpenAI's names, for the model's own."""
    response_format: Literal["mp3", "opus", "aac", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio", "sse"] = "audio"
    """With sse, the audio comes in server-sent events."""
    stream: bool | None = None
    """Whether the audio is sent as it is made. Unset: yes, except in FLAC."""
    instructions: str | None = Field(default=None, max_length=0)
    """The model takes none."""
    prompt: str | None = None
    """A recording of the voice, in base64 or as a data URL. It overrides `voice`."""
    prompt_text: str | None = Field(default=None, max_length=MAX_PROMPT_TEXT)
    language: str | None = Field(default=None, max_length=40)
    tone: str | None = Field(default=None, max_length=100)
    """One of the corpus's tone labels."""
    adapter: str | None = Field(default=None, max_length=200)
    """One of /v1/adapters."""
    seed: int | None = None
    context: bool = False
    """Let the end of each sentence prompt the next."""
    lexicon: dict[str, str] = Field(default={})
    """The IPA of words, such as {"Siobhan": "ʃəvɔn"}."""
    pauses: Pauses = Pauses()
    words: bool = False
    """Also give the times of the words. The reply is then JSON, unless it is in events."""
    subtitles: SubtitleFormat | None = None
    """The same, with subtitles too."""

    @property
    def wants_words(self) -> bool:
        return self.words or self.subtitles is not None

    @property
    def is_streamed(self) -> bool:
        """libsndfile cannot read a FLAC whose header lacks the length."""
        if self.wants_words and self.stream_format == "audio":
            if self.stream:
                raise ValleError(
                    "stream: to stream audio with its words, set stream_format to sse."
                )
            return False
        return self.response_format != "flac" if self.stream is None else self.stream

    def synthesis_options(self, lexicon: Path | None) -> SynthesisOptions:
        sampling = Sampling(**self.model_dump(include=set(Sampling.model_fields)))
        voice = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        if voice in _OPENAI_VOICES and not has_voice(str(voice)):
            voice = None
        prompt = None if self.prompt is None else uploaded_prompt(_decoded(self.prompt))
        speaker = (prompt, self.prompt_text, None if prompt else voice)  # clients must send a voice
        return SynthesisOptions(
            *speaker,
            *(self.language, self.seed, self.context),
            sampling=sampling,
            tone=self.tone,
            lexicons=tuple(each for each in (lexicon, self.lexicon) if each),
            pauses=self.pauses,
            output=Output(loudness=self.loudness, sample_rate=self.sample_rate),
        )


class Vote(Config):
    one: str = Field(max_length=20, examples=["v1"])
    other: str = Field(max_length=20, examples=["v2"])
    winner: str | None = Field(default=None, max_length=20)
    """One of the two, or null for a tie."""


def _decoded(text: str) -> bytes:
    text = _DATA_URL.sub("", text, count=1)
    try:
        return base64.b64decode(text.encode().translate(None, b" \t\n\r\v\f"), validate=True)
    except (binascii.Error, ValueError) as error:
        raise ValleError("prompt: not base64. Send the recording itself, not its name.") from error


def _json_error(status: int, message: str, headers: Mapping[str, str] | None = None) -> Response:
    kind = _TYPES.get(status, "server_error" if status >= 500 else "invalid_request_error")
    if len(message) > _LONGEST_MESSAGE:  # it quotes the request; the remedy comes last
        message = f"{message[: _LONGEST_MESSAGE // 2]} ... {message[-_LONGEST_MESSAGE // 2 :]}"
    error = {"message": message, "type": kind, "param": None, "code": None}
    return Response(json.dumps({"error": error}), status, headers, "application/json")


def too_many_requests(cause: str) -> HTTPException:
    return HTTPException(429, f"{cause} Try again shortly.", {"Retry-After": "1"})


def is_client_error(error: Exception) -> bool:
    """Any other error may name the server's files, so its message is only logged."""
    kinds = (HTTPException, RequestValidationError, ValleError)
    return isinstance(error, kinds) and not isinstance(error, DamagedError)


def error_response(error: Exception) -> Response:
    if not is_client_error(error):
        return _json_error(500, _FAILED)
    if isinstance(error, HTTPException):
        return _json_error(error.status_code, error.detail, error.headers)
    if isinstance(error, RequestValidationError):
        return _json_error(400, _validation_message(error.errors()[0]))
    return _json_error(_STATUSES.get(type(error), 400), str(error))


def _validation_message(problem: Mapping[str, Any]) -> str:
    kind, place = problem["type"], ".".join(map(str, problem["loc"][1:]))
    if kind == "json_invalid" or (not place and kind != "value_error"):
        return NO_JSON
    if kind == "extra_forbidden" or place == "instructions":
        near = difflib.get_close_matches(
            place[:100], SpeechRequest.model_fields.keys() - {place}, n=1
        )
        remedy = f"Did you mean {near[0]}?" if near else "Leave it out."
        return f"{place}: the server does not take this field. {remedy}"
    return f"{place or 'The body'}: {problem['msg']}."
