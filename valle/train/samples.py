"""Speaking validation sentences during training, since a falling loss can hide noise."""

import heapq
import logging
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import ModelDescription
from valle.codec.store import load_codec
from valle.corpus.manifest import manifest_rows
from valle.data.dataset import Dataset
from valle.infer.request import Request
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.pretrained import UnavailableModelError
from valle.recipe import SpeechModel, generator_for
from valle.storage.cache import Cache
from valle.storage.hashing import hash_fraction
from valle.text.symbols import SymbolTable
from valle.train.config import MonitorConfig

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Sample:
    text: str
    language: str
    generated: Audio
    round_trip: Audio  # the real recording through the codec


@dataclass
class SampleSet:
    """The same sentences, prompts and seeds each time."""

    dataset: Dataset
    description: ModelDescription
    codec_folder: Path
    manifest: Path
    config: MonitorConfig
    _lacks_recogniser: bool = False

    def synthesise(self, model: SpeechModel, should_stop: Callable[[], bool]) -> list[Sample]:
        """`should_stop` is asked at each frame, since a sentence can outlast a stop's deadline."""
        samples, codec = list[Sample](), load_codec(self.codec_folder, model.device)
        requests = [
            replace(self._request(index, seed), is_wanted=lambda: not should_stop())
            for seed, index in enumerate(self._sentences)
        ]
        generations = generator_for(model, codec, self.description.can_be_guided).generate(requests)
        for (index, text), generation in zip(self._sentences.items(), generations, strict=True):
            if should_stop():
                break
            round_trip = Audio(codec.decode(self.dataset.codes(index)), codec.sample_rate)
            language = self.dataset.label(index, "language")
            samples.append(Sample(text, language, generation.audio(codec), round_trip))
        return samples

    def score(self, samples: list[Sample], should_stop: Callable[[], bool]) -> dict[str, float]:
        """Empty where the recogniser cannot be loaded."""
        if self._lacks_recogniser or not samples or should_stop():
            return {}
        counts = []
        try:
            recogniser = load_recogniser(self.config.recogniser)
            with Cache("transcripts") as cache:
                for sample in samples:
                    if should_stop():
                        return {}
                    clips, language = [sample.generated, sample.round_trip], sample.language
                    transcripts = recogniser.transcribe(clips, language, cache)
                    counts.append(
                        [
                            word_errors(sample.text, text, language, recogniser.spellings)
                            for text in transcripts
                        ]
                    )
        except UnavailableModelError as error:
            log.warning("The samples get no word error: %s", error)
            self._lacks_recogniser = True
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
