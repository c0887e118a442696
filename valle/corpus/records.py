"""A recording on its way through the checks: a claim, then an utterance or a reject."""

from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Literal

from valle.text.phonemes import bare_sounds

Split = Literal["train", "validation", "test"]


@dataclass(frozen=True)
class Claim:
    """What a layout says of one recording, before anything is checked."""

    audio: Path
    text: str
    speaker: str


@dataclass(frozen=True)
class Utterance:
    """A row of the manifest."""

    id: str
    audio: str
    text: str
    speaker: str
    language: str
    duration: float
    phonemes: str  # separated by spaces
    sha256: str
    split: Split = "train"

    @property
    def spoken_form(self) -> str:
        """The same for two texts that differ only in spelling or punctuation."""
        return " ".join(bare_sounds(self.phonemes.split()))


class Fault(StrEnum):
    BAD_ROW = "bad row"
    NO_TEXT = "no transcript"
    UNREADABLE_TEXT = "unreadable transcript"
    NO_AUDIO = "missing audio"
    CORRUPT = "corrupt audio"
    SILENT = "silent audio"
    MISFIT = "transcript does not fit the audio"
    REPEATED = "listed twice"
    UNLISTED = "not in the table"
    TOO_SHORT = "too short"
    TOO_LONG = "too long"
    FEW_OF_SPEAKER = "speaker has too few utterances"
    MANY_OF_SPEAKER = "speaker has too many utterances"


# Rejects that the user asked for, with the param that asks.
FILTERS = {
    Fault.TOO_SHORT: "metadata.min_duration",
    Fault.TOO_LONG: "metadata.max_duration",
    Fault.FEW_OF_SPEAKER: "metadata.min_utterances_per_speaker",
    Fault.MANY_OF_SPEAKER: "metadata.max_utterances_per_speaker",
}


@dataclass(frozen=True)
class Reject:
    path: str
    fault: Fault
    detail: str

    def row(self) -> dict[str, str]:
        row = {"path": self.path, "reason": f"{self.fault}: {self.detail}", "kind": self.fault}
        # A file name need not be UTF-8.
        return {key: text.encode(errors="backslashreplace").decode() for key, text in row.items()}
