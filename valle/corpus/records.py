"""The records of a corpus: a raw utterance is validated into an utterance or a reject."""

from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import Any, Literal, Self

from valle.audio.io import Source
from valle.storage.hashing import hash_values
from valle.text.phonemes import sound_symbols

LONGEST_TEXT = 10_000  # characters

Split = Literal["train", "validation", "test", "noise"]


@dataclass(frozen=True, slots=True)
class TranslationSource:
    """The speech in another language of which an utterance is the translation."""

    source: Source
    sha256: str = ""  # once it is checked

    def row(self) -> dict[str, Any]:
        place = {name: value for name, value in asdict(self.source).items() if value}
        return place | {"sha256": self.sha256}

    @classmethod
    def of_row(cls, row: dict[str, Any]) -> Self:
        place = {name: tuple(v) if isinstance(v, list) else v for name, v in row.items()}
        sha256: Any = place.pop("sha256")
        return cls(Source(**place), sha256)  # type: ignore[arg-type]


@dataclass(frozen=True, slots=True)
class RawUtterance:
    """What a layout says of one utterance, before anything is checked."""

    id: str
    source: Source
    text: str | None
    speaker: str
    language: str | None = None
    place: str = ""  # where the text is, or should be
    role: Split | None = None  # where it is not that of the whole corpus
    codec: str | None = None  # where the source holds codes, and not audio
    duration: float | None = None  # of those codes
    raw: bool = False  # cut from a long recording, or without a text of its own
    tone: str | None = None
    original: TranslationSource | None = None
    listing: str = ""  # the table or manifest that lists it, as named in the file tree
    part: str = ""  # the part of its corpus, such as dev-clean
    may_be_synthetic: bool = False

    @property
    def is_held_out(self) -> bool:
        """Whether its corpus's own splits keep it out of training."""
        return bool(self.part) and self.role in ("validation", "test")

    @property
    def sources(self) -> list[Source]:
        return [self.source, *([self.original.source] if self.original else [])]


@dataclass(frozen=True, slots=True)
class Utterance:
    """A row of the manifest."""

    id: str
    audio: str
    text: str
    speaker: str
    language: str
    duration: float
    phonemes: str  # the model's symbols, separated by spaces
    sha256: str
    split: Split = "train"
    machine_transcript: bool = False
    start: float = 0.0
    end: float | None = None
    channel: int | None = None
    archive_offset: int | None = None
    archive_length: int | None = None
    gain: float = 1.0
    weight: float = 1.0
    codec: str | None = None
    tone: str | None = None
    original: dict[str, Any] | None = field(default=None, hash=False)  # see TranslationSource.row

    @property
    def source(self) -> Source:
        offset, length = self.archive_offset, self.archive_length
        byte_range = None if offset is None or length is None else (offset, length)
        return Source(self.audio, self.start, self.end, self.channel, byte_range)

    @property
    def content(self) -> str:
        """The same for two rows that hold the same sound, whatever their files are called."""
        if self.end is None and not self.start and self.channel is None:
            return self.sha256
        return hash_values(self.sha256, self.start, self.end, self.channel)

    @property
    def spoken_form(self) -> str:
        """The same for two texts that differ only in spelling or punctuation."""
        return " ".join(sound_symbols(self.phonemes.split()))


class RejectReason(StrEnum):
    BAD_ROW = "bad row"
    NO_TEXT = "no transcript"
    UNREADABLE_TEXT = "unreadable transcript"
    NO_AUDIO = "missing audio"
    CORRUPT = "corrupt audio"
    SILENT = "silent audio"
    NO_SPEECH = "no speech"
    MISFIT = "transcript does not fit the audio"
    REPEATED = "listed twice"
    UNLISTED = "not in the table"
    HELD_OUT = "in the validation corpus too"
    IN_OWN_PART = "in a dev or test part too"
    SYNTHETIC = "synthetic audio"
    MISHEARD = "transcript disagrees with the audio"
    TOO_SHORT = "too short"
    TOO_LONG = "too long"
    LONG_SOURCE = "source too long"
    FEW_OF_SPEAKER = "speaker has too few utterances"
    MANY_OF_SPEAKER = "speaker has too many utterances"


# Rejects that the user asked for, with the param that asks.
FILTERS = {
    RejectReason.HELD_OUT: "corpus.others",
    RejectReason.IN_OWN_PART: "corpus.own_splits",
    RejectReason.MISHEARD: "metadata.max_word_error",
    RejectReason.TOO_SHORT: "metadata.min_duration",
    RejectReason.TOO_LONG: "metadata.max_duration",
    RejectReason.LONG_SOURCE: "metadata.max_source_duration",
    RejectReason.FEW_OF_SPEAKER: "metadata.min_utterances_per_speaker",
    RejectReason.MANY_OF_SPEAKER: "metadata.max_utterances_per_speaker",
}


@dataclass(frozen=True, slots=True)
class Reject:
    path: str
    fault: RejectReason
    detail: str

    def row(self) -> dict[str, str]:
        row = {"path": self.path, "reason": f"{self.fault}: {self.detail}", "kind": self.fault}
        # A file name need not be UTF-8.
        return {key: text.encode(errors="backslashreplace").decode() for key, text in row.items()}


@dataclass(frozen=True, slots=True)
class UnusedFile:
    """A file that its layout has no use for. Such files are counted, and are no fault."""

    path: str
    kind: str


Entry = RawUtterance | Reject | UnusedFile


class RowError(Exception):
    """What is wrong with one entry of a listing."""

    def __init__(
        self, detail: str, reason: RejectReason = RejectReason.BAD_ROW, path: str = ""
    ) -> None:
        self._detail, self.reason, self._path = detail, reason, path

    def reject(self, listing: str, place: str) -> Reject:
        detail = f"{place}: {self._detail}" if self._detail else f"named in {place}"
        return Reject(self._path or listing, self.reason, detail)
