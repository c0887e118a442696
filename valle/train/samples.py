"""Speaking validation sentences during training, since a falling loss can hide noise."""

import heapq
import logging
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import ModelDescription
from valle.codec.store import load_codec
from valle.corpus.manifest import manifest_rows
from valle.data.dataset import Dataset
from valle.infer.decoding import decode
from valle.infer.request import Request
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.model.decoders import decoder_for
from valle.pretrained import UnavailableModelError
from valle.recipe import SpeechModel
from valle.storage.cache import Cache
from valle.storage.hashing import hash_fraction
from valle.text.symbols import SymbolTable
from valle.train.config import MonitorConfig

log = logging.getLogger(__name__)


class _GivenUpError(Exception):
    pass


@dataclass(frozen=True)
class Sample:
    text: str
    language: str
    generated: Audio
    round_trip: Audio  # the real recording through the codec


@dataclass
class Samples:
    """The same sentences, prompts and seeds each time."""

    dataset: Dataset
    description: ModelDescription
    codec_folder: Path
    manifest: Path
    config: MonitorConfig
    _deaf: bool = False

    def speak(self, model: SpeechModel, give_up: Callable[[], bool]) -> list[Sample]:
        def interrupt(*_: object) -> None:
            if give_up():  # asked at every frame: one long sentence can outlast a stop's deadline
                raise _GivenUpError

        samples, codec = list[Sample](), load_codec(self.codec_folder, model.device)
        decoder = decoder_for(model, codec, self.description.can_be_guided)
        with decoder.model.embedding.register_forward_pre_hook(interrupt), suppress(_GivenUpError):
            requests = [self._request(index, seed) for seed, index in enumerate(self._sentences)]
            decoded = decode(decoder, requests)
            for (index, text), said in zip(self._sentences.items(), decoded, strict=True):
                interrupt()
                clips = (
                    said.audio(codec),
                    Audio(codec.decode(self.dataset.codes(index)), codec.sample_rate),
                )
                samples.append(Sample(text, self.dataset.label(index, "language"), *clips))
        return samples

    def score(self, samples: list[Sample], give_up: Callable[[], bool]) -> dict[str, float]:
        """Empty where the recogniser cannot be loaded."""
        if self._deaf or not samples or give_up():
            return {}
        counts = []
        try:
            listener = load_recogniser(self.config.recogniser)
            with Cache("transcripts") as memo:
                for sample in samples:
                    if give_up():
                        return {}
                    clips, language = [sample.generated, sample.round_trip], sample.language
                    heard = listener.transcribe(clips, language, memo)
                    counts.append(
                        [
                            word_errors(sample.text, text, language, listener.spellings)
                            for text in heard
                        ]
                    )
        except UnavailableModelError as error:
            log.warning("The samples get no word error: %s", error)
            self._deaf = True
            return {}
        totals = zip(("sample_wer", "sample_wer_codec"), np.sum(counts, axis=0), strict=True)
        return {name: float(errors / words) for name, (errors, words) in totals if words}

    @cached_property
    def _sentences(self) -> dict[int, str]:
        rows = enumerate(manifest_rows(self.manifest))  # the dataset has the same order
        held_out = ((index, u) for index, u in rows if u.split == "validation")
        chosen = heapq.nsmallest(
            self.config.samples, held_out, key=lambda row: hash_fraction("sample", row[1].id)
        )
        dataset = self.dataset
        return {i: u.text for i, u in chosen if i < len(dataset) and dataset.label(i, "id") == u.id}

    def _request(self, index: int, seed: int) -> Request:
        dataset, train = self.dataset, self.dataset.indices("train")
        others = train[dataset.speakers[train] == dataset.speakers[index]]
        prompt = dataset.codes(others[index % len(others)] if len(others) else train[0])
        frames = max(1, round(self.description.max_prompt_seconds * dataset.codec.frame_rate))
        frames *= self.description.takes_prompts
        symbols = SymbolTable(self.description.symbols)
        text = symbols.encode(dataset.phonemes(index), dataset.label(index, "language"))
        return Request(text, prompt[:frames], None, np.random.default_rng(seed))
