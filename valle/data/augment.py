"""Making the views of each training utterance. Waveforms are mixed, and only then encoded."""

import heapq
import logging
from collections import defaultdict
from collections.abc import Sequence
from itertools import islice, pairwise
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio, resample
from valle.audio.effects import mix_at_snr, perturb_voice, random_excerpt
from valle.corpus.manifest import manifest_rows
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import read_recording, read_translation_source
from valle.corpus.records import Utterance
from valle.data.augmented import UNVARIED, writing
from valle.data.config import AugmentConfig
from valle.data.dataset import Dataset
from valle.data.encoding import CodecPool, is_constant
from valle.data.needs import Stock
from valle.data.spectrum import spectrum_of
from valle.data.tasks import View
from valle.errors import ValleError
from valle.model.sequence import Ids
from valle.progress import Progress
from valle.storage.hashing import hash_fraction, hash_values
from valle.text.languages import UnreadableTextError
from valle.text.orthography import written_words

log = logging.getLogger(__name__)

_RIVALS = 5000  # utterances that other speakers are mixed with
_AT_ONCE = 256
_NOTHING = np.zeros(0, np.int64)


def augment(
    manifest: Path,
    dataset: Dataset,
    codecs: CodecPool,
    views: Sequence[View],
    config: AugmentConfig,
    folder: Path,
) -> None:
    maker, alphabet = _Maker(manifest, dataset, codecs, views, config), dict[str, int]()
    header: dict[str, Any] = {"dataset": dataset.fingerprint, "views": views}
    header["versions"], rows, unspelt = config.versions, enumerate(manifest_rows(manifest)), 0
    with writing(folder, header) as writer, Progress("augmenting", len(dataset)) as progress:
        while chunk := list(islice(rows, _AT_ONCE)):
            for (index, utterance), made in zip(chunk, codecs.map(maker.make, chunk), strict=True):
                if "letters" in views and utterance.split == "train":
                    letters = _letters(utterance, dataset.frames[index])
                    ids = [alphabet.setdefault(letter, len(alphabet)) for letter in letters]
                    made["letters"], unspelt = [np.array(ids, np.int64)], unspelt + (not letters)
                made.setdefault("letters", [_NOTHING])
                writer.add(made)
                progress.advance()
        header["alphabet"] = "".join(alphabet)
        if "letters" in views and not alphabet:
            raise ValleError("No transcript fits its frames. Set train.tasks.transcribe to 0.")
    if unspelt:
        log.warning(
            "%d utterances will not be transcribed: they have more letters than frames, or "
            "inline phonemes.",
            unspelt,
        )


def _letters(utterance: Utterance, frames: int) -> str:
    """Empty where CTC could not align them. A doubled letter needs a blank frame between."""
    try:
        letters = " ".join(written_words(utterance.text, utterance.language))
    except UnreadableTextError:
        return ""
    return letters if len(letters) + sum(a == b for a, b in pairwise(letters)) <= frames else ""


class _Maker:
    def __init__(
        self,
        manifest: Path,
        dataset: Dataset,
        codecs: CodecPool,
        views: Sequence[View],
        config: AugmentConfig,
    ) -> None:
        self._dataset, self._codecs, self._config = dataset, codecs, config
        self._views: list[View] = [view for view in views if view not in UNVARIED]
        self._original = next((view for view in views if view in ("original", "spectrum")), None)
        self._noises = NoiseSampler(manifest_rows(manifest))
        trained = (u for u in manifest_rows(manifest) if u.split == "train")
        self._rivals = heapq.nsmallest(_RIVALS, trained, key=lambda u: hash_fraction("rival", u.id))
        has_pairs = bool(self._original) and any(
            u.original for u in manifest_rows(manifest) if u.split == "train"
        )
        Stock(has_pairs, bool(self._noises), {u.speaker for u in self._rivals}).require(views)
        self._readers = defaultdict[int, list[int]](list)  # by the hash of a text
        for index, utterance in enumerate(manifest_rows(manifest) if "disguised" in views else ()):
            if utterance.split == "train":
                self._readers[hash(utterance.spoken_form)].append(index)

    def make(self, row: tuple[int, Utterance]) -> dict[View, list[Any]]:
        made: dict[View, list[Any]] = self._versions(*row)
        return made | ({self._original: [self._heard(row[1])]} if self._original else {})

    def _heard(self, utterance: Utterance) -> NDArray[Any]:
        if utterance.split != "train" or utterance.original is None:
            return _NOTHING
        audio = read_translation_source(utterance)
        if self._original == "spectrum":
            return spectrum_of(audio)
        return self._codecs.encode([resample(audio, self._codecs.sample_rate)])[0]

    def _versions(self, index: int, utterance: Utterance) -> dict[View, list[Ids]]:
        versions = range(self._config.versions)
        if utterance.split != "train" or not self._views:
            return {view: [_NOTHING for _ in versions] for view in self._views}
        speech = read_recording(utterance)
        made = {
            view: [self._clip(view, utterance, speech, n) for n in versions] for view in self._views
        }
        rate = self._codecs.sample_rate
        codes = {v: self._codecs.encode([resample(c, rate) for c in made[v]]) for v in self._views}
        # Another speaker's reading is a better disguise than any, so it takes every other version.
        readers, speakers = (
            self._readers.get(hash(utterance.spoken_form), []),
            self._dataset.speakers,
        )
        others = (reader for reader in readers if speakers[reader] != speakers[index])
        readings = (each for each in map(self._dataset.codes, others) if not is_constant(each))
        for version, reading in zip(versions[1::2], readings, strict=False):
            codes["disguised"][version] = reading
        return codes

    def _clip(self, view: View, utterance: Utterance, speech: Audio, version: int) -> Audio:
        config, drawn = (
            self._config,
            "noisy" if view == "noise" else view,
        )  # those two belong together
        random = np.random.default_rng(
            int(hash_values(config.seed, utterance.id, drawn, version), 16)
        )
        if view == "disguised":
            return perturb_voice(speech, random)
        if view == "mixed":
            while (
                rival := self._rivals[random.integers(len(self._rivals))]
            ).speaker == utterance.speaker:
                pass
            voice = resample(read_recording(rival), speech.sample_rate)
            ratio = random.uniform(-config.voices_db, config.voices_db)
            return mix_at_snr(speech, random_excerpt(voice, len(speech.samples), random), ratio)[0]
        ratio = random.uniform(config.min_snr_db, config.max_snr_db)
        return self._noises.added_to(speech, ratio, random)[view == "noise"]
