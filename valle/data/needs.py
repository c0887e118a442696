"""What the tasks need of a corpus. Its listing shows most lacks, hours before its codes do."""

from collections.abc import Collection
from dataclasses import dataclass, field

from valle.corpus.config import OneCorpus, OtherCorpus
from valle.corpus.layouts.pairs import COLUMNS
from valle.corpus.records import Claim
from valle.data.tasks import View
from valle.errors import ValleError


@dataclass
class Stock:
    has_pairs: bool = False
    has_noise: bool = False
    speakers: set[object] = field(default_factory=set)

    def count(self, corpus: OneCorpus, claim: Claim) -> None:
        role, prefix = "train", ""
        if isinstance(corpus, OtherCorpus):
            role, prefix = corpus.role, corpus.prefix
        role = claim.role or role
        self.has_noise |= role == "noise" and claim.codec is None
        if role == "train":
            self.has_pairs |= claim.original is not None
            self.speakers.add((prefix, claim.speaker))

    def require(self, views: Collection[View]) -> None:
        if {"original", "spectrum"} & set(views) and not self.has_pairs:
            raise ValleError(
                f"train.tasks.translate needs pairs. Give a TSV of {', '.join(COLUMNS)}."
            )
        if "noisy" in views and not self.has_noise:
            raise ValleError(
                "train.tasks or train.prompt.noisy_share needs noise. Add recordings of noise to "
                "corpus.others, as in [{path: data/noise, role: noise}]."
            )
        if {"mixed", "disguised"} & set(views) and len(self.speakers) < 2:
            raise ValleError(
                "The corpus has one speaker. Set train.tasks.extract and train.tasks.convert to 0."
            )
