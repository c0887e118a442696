"""What the tasks need of a corpus. Its listing shows most lacks, hours before its codes do."""

from collections.abc import Collection
from dataclasses import dataclass, field

from valle.corpus.layouts.pairs import COLUMNS
from valle.corpus.records import Entry, RawUtterance, Reject
from valle.data.tasks import View
from valle.errors import ValleError


@dataclass
class Stock:
    has_pairs: bool = False
    has_noise: bool = False
    speakers: set[str] = field(default_factory=set)
    first_reject: Reject | None = None

    def count(self, entry: Entry) -> None:
        if isinstance(entry, Reject):
            self.first_reject = self.first_reject or entry
        if not isinstance(entry, RawUtterance):
            return
        role = entry.role or "train"
        self.has_noise |= role == "noise" and entry.codec is None
        if role == "train":
            self.has_pairs |= entry.original is not None
            self.speakers.add(entry.speaker)

    def require(self, views: Collection[View]) -> None:
        if (lack := self._lack(views)) is None:
            return
        if self.first_reject:  # it may be what is lacking
            row = self.first_reject.row()
            lack += f" Or mend what was left out, such as {row['path']} ({row['reason']})."
        raise ValleError(lack)

    def _lack(self, views: Collection[View]) -> str | None:
        if {"original", "spectrum"} & set(views) and not self.has_pairs:
            return f"train.tasks.translate needs pairs. Give a TSV of {', '.join(COLUMNS)}."
        if "noisy" in views and not self.has_noise:
            return (
                "train.tasks or train.prompt.noisy_share needs noise. Add recordings of noise to "
                "corpus.others, as in [{path: data/noise, role: noise}]."
            )
        if {"mixed", "disguised"} & set(views) and len(self.speakers) < 2:
            return (
                "The corpus has one speaker. Set train.tasks.extract and train.tasks.convert to 0."
            )
        return None
