"""Aligning a corpus, and finding the utterances that do not fit their transcripts."""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise

import numpy as np

from valle.align.config import AlignConfig
from valle.align.hmm import STEPS_PER_SECOND, Features, Hmm, Integers, mfcc_features, min_steps
from valle.audio.clip import Audio
from valle.corpus.records import Reject, RejectReason, Utterance
from valle.environment import worker_count
from valle.errors import ValleError
from valle.storage.hashing import hash_fraction

LONGEST_SECONDS = 120  # an utterance's memory grows with the square of its length
_CHUNK = 256  # utterances
_MAX_SWAPS, _MIN_SWAPS = 200, 8
_MIN_CONTRAST = 1.35  # right transcripts give over 2, and shuffled ones under 1.25

Outcome = Integers | Reject


class Aligner:
    """Trains on a sample of the corpus, so that its memory does not grow with the corpus.

    How well a right transcript fits depends on the language and the recordings. So it also aligns
    the sample with swapped transcripts, and sets the limit between the two.
    """

    def __init__(
        self, corpus: Iterable[Utterance], read: Callable[[Utterance], Audio], config: AlignConfig
    ) -> None:
        self._read, self._max_misfit = read, config.max_misfit
        sample = _sample(filter(_can_fit, corpus), 60 * config.minutes)
        if not sample:
            raise ValleError(
                "No utterance can be aligned: each has too many symbols for its length, or lasts "
                f"over {LONGEST_SECONDS} s. Check the transcripts with `valle inspect`."
            )
        self._features: dict[str, Features] = {}
        self._features = dict(zip((u.id for u in sample), self._features_of(sample), strict=True))
        self._hmm = Hmm.fit(list(self._features.values()), [u.phonemes.split() for u in sample])
        by_language = defaultdict(list)
        for utterance in sample if config.max_misfit else ():
            by_language[utterance.language].append(utterance)
        self._scales = {name: self._calibrate(own) for name, own in by_language.items()}

    def align(self, corpus: Iterable[Utterance]) -> Iterator[tuple[Utterance, Outcome]]:
        """Yield each utterance with its durations, as in `Alignment`, or with its rejection."""
        utterances = iter(corpus)
        while chunk := list(islice(utterances, _CHUNK)):
            possible = list(filter(_can_fit, chunk))
            texts = [utterance.phonemes.split() for utterance in possible]
            alignments = iter(self._hmm.align(self._features_of(possible), texts))
            for utterance in chunk:
                if not _can_fit(utterance):
                    yield utterance, _impossible(utterance)
                    continue
                alignment = next(alignments)
                yield utterance, self._misfit(utterance, alignment.cost) or alignment.durations

    def _features_of(self, utterances: Sequence[Utterance]) -> list[Features]:
        def features(utterance: Utterance) -> Features:
            if utterance.id in self._features:
                return self._features[utterance.id]
            return mfcc_features(self._read(utterance))

        with ThreadPoolExecutor(worker_count()) as pool:
            return list(pool.map(features, utterances))

    def _calibrate(self, sample: Sequence[Utterance]) -> tuple[float, float] | None:
        """The median costs with right and with swapped transcripts, if there are enough texts."""
        by_text = list({utterance.spoken_form: utterance for utterance in sample}.values())
        by_length = sorted(by_text[:_MAX_SWAPS], key=lambda u: min_steps(u.phonemes.split()))
        if len(swaps := list(pairwise(by_length))) < _MIN_SWAPS:
            return None
        recordings = self._features_of([longer for _, longer in swaps])
        swapped, right = (
            float(np.median([each.cost for each in self._hmm.align(recordings, texts)]))
            for texts in ([pair[side].phonemes.split() for pair in swaps] for side in (0, 1))
        )
        if swapped < _MIN_CONTRAST * right:
            raise ValleError(
                f"The {sample[0].language} recordings fit their own transcripts hardly better "
                "than each other's. Check that the rows are not shifted, and that corpus.language "
                "is right. If both are, set align.max_misfit to null."
            )
        return right, swapped

    def _misfit(self, utterance: Utterance, cost: float) -> Reject | None:
        if not self._max_misfit or (scale := self._scales.get(utterance.language)) is None:
            return None
        right, swapped = scale
        if (misfit := (cost - right) / (swapped - right)) <= self._max_misfit:
            return None
        detail = (
            f"its misfit is {misfit:.2f}, where another sentence's transcript gives about 1 and "
            f"align.max_misfit is {self._max_misfit:g}; check that it says {utterance.text!r}"
        )
        return Reject(str(utterance.source), RejectReason.MISFIT, detail)


def _can_fit(utterance: Utterance) -> bool:
    steps = int(utterance.duration * STEPS_PER_SECOND) - 1  # the duration is rounded
    return utterance.duration <= LONGEST_SECONDS and steps >= min_steps(utterance.phonemes.split())


def _impossible(utterance: Utterance) -> Reject:
    if utterance.duration > LONGEST_SECONDS:
        detail = f"the aligner takes up to {LONGEST_SECONDS} s; cut it at a pause"
        return Reject(str(utterance.source), RejectReason.TOO_LONG, detail)
    detail = f"{utterance.duration:.1f} s is too short to say {utterance.text!r}"
    return Reject(str(utterance.source), RejectReason.MISFIT, detail)


def _sample(corpus: Iterable[Utterance], seconds: float) -> list[Utterance]:
    """Take `seconds` of each language, in an order that depends only on the ids."""
    heaps: dict[str, list[tuple[float, str, Utterance]]] = defaultdict(list)
    totals = defaultdict[str, float](float)
    for utterance in corpus:
        heap = heaps[language := utterance.language]
        heapq.heappush(heap, (-hash_fraction("align", utterance.id), utterance.id, utterance))
        totals[language] += utterance.duration
        while totals[language] - heap[0][2].duration >= seconds:
            totals[language] -= heapq.heappop(heap)[2].duration
    return [entry[2] for heap in heaps.values() for entry in sorted(heap, reverse=True)]
