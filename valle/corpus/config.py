"""The `corpus` and `metadata` sections of params.yaml."""

from pathlib import PurePath
from typing import Literal, Self

from pydantic import Field, model_validator

from valle.config import Config
from valle.corpus.choices import Layout, Role

AUTO = "auto"
Scope = Literal["raw", "all", "none"]


class OneCorpus(Config):
    path: str = Field(default="data/corpus", min_length=1)
    """A folder of recordings, or its table: a path or an `s3://` URL."""
    layout: Layout = "auto"
    """How to read it, where the detected layout is wrong. docs/corpus.md lists them."""
    language: str = AUTO
    """An eSpeak NG code or an English name, for rows that give none. `auto` detects it."""
    weight: float = Field(default=1.0, gt=0, le=1000)
    """How often an epoch draws each of its utterances."""
    own_splits: bool = True
    """Keep the corpus's own dev and test parts out of training. `false`: split it all anew."""
    synthetic: bool = False
    """Accept audio that valle generated, which is otherwise rejected by its tag."""


class OtherCorpus(OneCorpus):
    path: str = Field(min_length=1)
    role: Role = "train"
    name: str | None = Field(default=None, pattern=r"^[^/]+$")

    @property
    def prefix(self) -> str:
        """Of its ids and speakers, which another corpus may use too."""
        return self.name or PurePath(self.path).name


class CorpusConfig(OneCorpus):
    others: tuple[OtherCorpus, ...] = ()
    """Further corpora, such as `[{path: data/vctk, weight: 2}]`. Each takes the six params above,
    a `role` (`train`, `validation` or `noise`) and a `name`, by default its folder's."""

    def each(self) -> list[OneCorpus]:
        return [self, *self.others]

    def at(self, paths: list[str]) -> Self:
        """The same corpora, read from other places."""
        others = tuple(
            other.model_copy(update={"path": path, "name": other.prefix})
            for other, path in zip(self.others, paths[1:], strict=True)
        )
        return self.model_copy(update={"path": paths[0], "others": others})

    @model_validator(mode="after")
    def _names_differ(self) -> Self:
        names = [other.prefix for other in self.others]
        if twice := [name for name in names if names.count(name) > 1]:
            raise ValueError(f"two of the others are called {twice[0]!r}; give one a `name`")
        if any(other.role != "train" and other.weight != 1 for other in self.others):
            raise ValueError("only a corpus whose role is train can have a weight")
        return self


class MetadataConfig(Config):
    min_duration: float = Field(default=0.5, ge=0.3)
    """Shorter recordings are left out (seconds)."""
    max_duration: float = Field(default=30.0, gt=0, le=600)
    """Longer recordings are left out, or cut if Whisper transcribes them (seconds)."""
    max_source_duration: float = Field(default=30.0, gt=0, le=600)
    """In a corpus of translations, pairs whose source is longer are left out (seconds)."""
    min_utterances_per_speaker: int = Field(default=1, ge=1)
    """Speakers with fewer are left out."""
    max_utterances_per_speaker: int | None = Field(default=None, ge=1)
    """Keep at most this many of each speaker."""
    max_faulty_share: float = Field(default=0.2, ge=0, le=1)
    """Stop when more than this share is faulty. Filtered and unlisted files do not count."""
    transcribe: Literal["auto", "always", "never"] = "auto"
    """`auto`: a corpus that has no transcripts. `always`: also each recording that lacks its text,
    or is too long to use whole."""
    recogniser: str = "openai/whisper-base"
    """The Whisper that writes and checks transcripts: a name or a folder; or `plugin:NAME`."""
    piece_seconds: float = Field(default=12.0, ge=1)
    """A long recording is cut at its longest pauses until no piece is longer, or has a pause."""
    split_speakers: bool = True
    """Split a recording that Whisper transcribes by speaker, if it has several voices."""
    max_word_error: float | None = Field(default=None, ge=0)
    """Reject a transcript that differs by more from what the recogniser hears, such as 0.5."""
    trim: Scope = "raw"
    """Whose leading and trailing silence goes: `raw` (cut or transcribed here), `all`, `none`."""
    level: Scope = "raw"
    """Whose loudness is levelled: `raw`, `all` or `none`."""
    loudness: float = Field(default=-23.0, ge=-50, le=-5)
    """The level to aim at (LUFS)."""
    validation_share: float = Field(default=0.02, gt=0, le=0.3)
    """The share of texts held out for the validation loss, unless a corpus has that role."""
    test_share: float = Field(default=0.03, gt=0, le=0.3)
    """The share of texts held out for evaluation."""
    unseen_speaker_share: float = Field(default=0.05, ge=0, le=0.3)
    """The share of speakers held out whole, in a corpus of 20 speakers or more."""

    @model_validator(mode="after")
    def _range_is_open(self) -> Self:
        if self.min_duration >= self.max_duration:
            raise ValueError("min_duration must be less than max_duration")
        return self
