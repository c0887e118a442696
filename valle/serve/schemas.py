"""The bodies of requests. None has a field that is opened as a path or a URL."""

import base64
import binascii
from typing import Literal

from pydantic import Field

from valle.config import Config
from valle.errors import ValleError
from valle.infer.named_voices import LONGEST_NAME
from valle.infer.narrator import Manner
from valle.infer.prompts import uploaded_prompt
from valle.infer.sampling import Sampling

LONGEST_PROMPT_TEXT = 1000


class VoiceId(Config):
    id: str = Field(max_length=LONGEST_NAME)


class Speech(Sampling):
    input: str = Field(min_length=1, examples=["Four two seven."])
    """What to say."""
    model: str = Field(default="valle", pattern=r"^[A-Za-z0-9][A-Za-z0-9_.-]{0,63}$")
    """A version from /v1/models, such as v3. Any other name means the served model."""
    voice: str | VoiceId | None = Field(default=None, examples=["random"])
    """One of /v1/audio/voices; or random, which the model picks from the seed."""
    response_format: Literal["mp3", "opus", "flac", "wav", "pcm"] = "mp3"
    stream_format: Literal["audio"] = "audio"
    stream: bool | None = None
    """Whether each sentence is sent as it is made. Unset: yes, except in FLAC."""
    instructions: str | None = Field(default=None, max_length=0)
    """The model takes none."""
    prompt: str | None = None
    """A recording of the voice, in base64: WAV, FLAC, MP3 or Ogg. It overrides `voice`."""
    prompt_text: str | None = Field(default=None, max_length=LONGEST_PROMPT_TEXT)
    language: str | None = Field(default=None, max_length=40)
    tone: str | None = Field(default=None, max_length=100)
    """One of the corpus's tone labels."""
    adapter: str | None = Field(default=None, max_length=200)
    """One of /v1/adapters."""
    seed: int | None = None
    context: bool = False
    """Let the end of each sentence prompt the next."""

    @property
    def is_streamed(self) -> bool:
        """libsndfile cannot read a FLAC whose header lacks the length."""
        return self.response_format != "flac" if self.stream is None else self.stream

    def manner(self) -> Manner:
        sampling = Sampling(**self.model_dump(include=set(Sampling.model_fields)))
        voice = self.voice.id if isinstance(self.voice, VoiceId) else self.voice
        prompt = None if self.prompt is None else uploaded_prompt(_decoded(self.prompt))
        who = (prompt, self.prompt_text, None if prompt else voice)  # clients must send a voice
        return Manner(
            *who, self.language, self.seed, self.context, sampling=sampling, tone=self.tone
        )


def _decoded(text: str) -> bytes:
    try:
        return base64.b64decode(text.encode().translate(None, b" \t\n\r\v\f"), validate=True)
    except (binascii.Error, ValueError) as error:
        raise ValleError("prompt: not base64. Send the recording itself, not its name.") from error
