"""The tags that corpora for speech recognition put among their words."""

import re

from valle.corpus.records import Fault, RowError

_TAG = re.compile(r"(?<!\S)(?:<([\w-]+)>|\[([\w-]+)\])(?!\S)")
_MARKS = {"comma": ",", "period": ".", "questionmark": "?", "exclamationpoint": "!"}  # GigaSpeech


def without_tags(text: str | None) -> str | None:
    """A noise is dropped. A word that is spoken, and not written, spoils the row."""

    def reading(tag: re.Match[str]) -> str:
        if (name := (tag[1] or tag[2]).lower()) in ("unk", "unintelligible", "inaudible"):
            raise RowError(f"{tag[0]} stands for speech that it lacks", Fault.UNREADABLE_TEXT)
        return _MARKS.get(name, "")

    return re.sub(r" (?=[,.?!])", "", " ".join(_TAG.sub(reading, text or "").split())) or None
