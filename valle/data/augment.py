"""Making the views of each training utterance. Waveforms are mixed, and only then encoded."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio, resample
from valle.corpus.manifest import manifest_rows
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.data.augmented import CorpusContents, View, write_augmented
from valle.data.config import AugmentConfig
from valle.data.dataset import Dataset
from valle.data.encoding import CodecPool
from valle.model.sequence import Ids
from valle.progress import Progress
from valle.storage.hashing import hash_values

_CHUNK_SIZE = 256


@dataclass(frozen=True)
class AugmentContext:
    manifest: Path
    dataset: Dataset
    codecs: CodecPool
    config: AugmentConfig

    def training_rows(self) -> Iterator[tuple[int, Utterance]]:
        """Each with its index in the dataset."""
        rows = enumerate(manifest_rows(self.manifest))
        return ((index, utterance) for index, utterance in rows if utterance.split == "train")

    @cached_property
    def noises(self) -> NoiseSampler:
        return NoiseSampler(manifest_rows(self.manifest))

    def encode(self, clips: Sequence[Audio]) -> list[Ids]:
        return self.codecs.encode([resample(clip, self.codecs.sample_rate) for clip in clips])


class AudioView(View):
    """The codes of a changed recording."""

    @abstractmethod
    def transform(
        self, utterance: Utterance, speech: Audio, random: np.random.Generator
    ) -> Audio: ...

    @property
    def seed_name(self) -> str:
        return self.name

    def make(self, index: int, utterance: Utterance) -> list[Ids]:
        config, speech = self.context.config, read_recording(utterance)
        versions = range(config.versions if self.is_varied else 1)
        seeds = (hash_values(config.seed, utterance.id, self.seed_name, n) for n in versions)
        randoms = (np.random.default_rng(int(seed, 16)) for seed in seeds)
        return self.context.encode([self.transform(utterance, speech, own) for own in randoms])


class Noisy(AudioView):
    name = "noisy"

    @classmethod
    def lack(cls, corpus: CorpusContents) -> str | None:
        if corpus.has_noise:
            return None
        return (
            "train.tasks or train.prompt.noisy_share needs noise. Add recordings of noise to "
            "corpus.others, as in [{path: data/noise, role: noise}]."
        )

    def transform(self, utterance: Utterance, speech: Audio, random: np.random.Generator) -> Audio:
        return self.mix(speech, random)[0]

    def mix(self, speech: Audio, random: np.random.Generator) -> tuple[Audio, Audio]:
        """The noisy speech, and the noise in it."""
        snr = random.uniform(self.context.config.min_snr_db, self.context.config.max_snr_db)
        return self.context.noises.added_to(speech, snr, random)


def augment(context: AugmentContext, kinds: Sequence[type[View]], folder: Path) -> None:
    contents = CorpusContents(has_noise=bool(context.noises))
    for _, utterance in context.training_rows():
        contents.has_pairs |= utterance.original is not None
        contents.speakers.add(utterance.speaker)
    contents.require(kinds)
    views, versions = [kind(context) for kind in kinds], context.config.versions

    def make(
        row: tuple[int, Utterance], threaded: bool = True
    ) -> dict[View, Sequence[NDArray[Any]]]:
        own = (view for view in views if view.is_threaded == threaded)
        if row[1].split == "train":
            return {view: view.make(*row) for view in own}
        return {view: [np.zeros(0)] * (versions if view.is_varied else 1) for view in own}

    header: dict[str, Any] = {"dataset": context.dataset.fingerprint, "versions": versions}
    header |= {"views": [view.name for view in views], "alphabet": ""}
    rows, count = enumerate(manifest_rows(context.manifest)), len(context.dataset)
    with write_augmented(folder, header) as writer, Progress("augmenting", count) as progress:
        while chunk := list(islice(rows, _CHUNK_SIZE)):
            for row, made in zip(chunk, context.codecs.map(make, chunk), strict=True):
                writer.add(made | make(row, threaded=False))
                progress.advance()
        for view in views:
            view.finish(header)
