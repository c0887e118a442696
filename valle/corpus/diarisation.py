"""Speaker diarisation: who speaks when in a recording, and which voices recur across recordings.

Speaker embeddings of short windows are clustered bottom-up, and a Viterbi pass then gives each
window its speaker.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from valle.audio.vad import Span

Vectors = NDArray[np.float32]

WINDOW_SECONDS, HOP_SECONDS = 1.6, 0.4
_SAME_SPEAKER = 0.82  # the similarity from which two clusters are merged
# A few odd seconds of one speaker, such as a line read in character, are less alike than that.
_MINOR_SHARE, _SAME_IF_MINOR = 0.1, 0.76
# Two embeddings of one voice, each from s seconds, have a cosine near s / (s + this).
_NOISE_SECONDS = 0.45
_WINDOWS_PER_UNIT, _SHORTEST_UNIT, _MOST_UNITS = 4, 1.0, 600
# A speaker needs this share of a recording's speech, kept within these bounds in seconds.
_SPEAKER_SHARE, _SPEAKER_SECONDS = 0.02, (2.0, 8.0)
_CHANGE_AT_PAUSE, _CHANGE_IN_SPEECH = 0.05, 0.35  # costs, in cosines summed over windows
_DROPPED_AT_CHANGE = 0.2  # seconds on each side of a change of speaker that has no pause


class Voice(NamedTuple):
    embedding: Vectors  # of length one
    seconds: float


class Turn(NamedTuple):
    voice: int
    spans: list[Span]


def diarise(spans: Sequence[Span], windows: Sequence[Vectors]) -> tuple[list[Turn], list[Voice]]:
    """`windows` has the embeddings of each span of speech, one every `HOP_SECONDS`."""
    total = sum(end - start for start, end in spans)
    least = np.clip(_SPEAKER_SHARE * total, *_SPEAKER_SECONDS)
    clusters = [
        voice for voice in _cluster(_units(spans, windows), total) if voice.seconds >= least
    ]
    voices = [
        voice
        for voice in clusters
        if not any(_is_same(voice, other) for other in clusters if other.seconds > voice.seconds)
    ]
    if len(voices) < 2:
        return [Turn(0, list(spans))], [_pooled(list(_units(spans, windows, shortest=0)))]
    labels = _viterbi(spans, windows, np.stack([voice.embedding for voice in voices]))
    labelled = [part for each in zip(spans, labels, strict=True) for part in _split(*each)]
    numbers = {label: n for n, label in enumerate(dict.fromkeys(label for label, _ in labelled))}
    turns = [
        Turn(numbers[label], [span for _, span in parts])
        for label, parts in itertools.groupby(labelled, key=lambda part: part[0])
    ]
    return turns, [voices[label] for label in numbers]


def _units(
    spans: Sequence[Span], windows: Sequence[Vectors], shortest: float = _SHORTEST_UNIT
) -> Iterator[Voice]:
    """Stretches of two or three seconds: most have one speaker, and enough of them to tell."""
    for (start, end), own in zip(spans, windows, strict=True):
        if end - start >= shortest:
            for some in np.array_split(own, -(-len(own) // _WINDOWS_PER_UNIT)):
                yield Voice(_normalised(some.sum(0)), (end - start) * len(some) / len(own))


def _cluster(units: Iterator[Voice], total: float) -> list[Voice]:
    """Merge the two most similar clusters until none are alike. Long recordings are sampled."""
    if not (every := list(units)):
        return []
    sample = every[:: -(-len(every) // _MOST_UNITS)]
    seconds = np.array([unit.seconds for unit in sample])
    sums = np.stack([unit.embedding * unit.seconds for unit in sample])
    scaled = _denoised(sums, seconds)
    similarity = scaled @ scaled.T
    np.fill_diagonal(similarity, -1)
    while similarity.flat[best := similarity.argmax()] >= _SAME_SPEAKER:
        kept, merged = divmod(int(best), len(sample))
        sums[kept] += sums[merged]
        seconds[kept], seconds[merged] = seconds[kept] + seconds[merged], 0
        scaled[kept], scaled[merged] = _denoised(sums[kept], seconds[kept]), 0
        similarity[kept] = similarity[:, kept] = scaled @ scaled[kept]
        similarity[merged] = similarity[:, merged] = similarity[kept, kept] = -1
    scale = total / seconds.sum() if len(sample) < len(every) else 1
    return [Voice(_normalised(sums[n]), float(seconds[n] * scale)) for n in np.flatnonzero(seconds)]


def _denoised(embeddings: Vectors, seconds: NDArray[np.float64] | float) -> Vectors:
    """Scaled so that dot products estimate the cosine that unlimited speech would give."""
    gain = np.sqrt(1 + _NOISE_SECONDS / np.asarray(seconds))
    return np.asarray(_normalised(embeddings) * gain[..., None], np.float32)


def _is_same(voice: Voice, longer: Voice) -> bool:
    is_minor = voice.seconds < _MINOR_SHARE * longer.seconds
    similarity = float(_denoised(*voice) @ _denoised(*longer))
    return similarity >= (_SAME_IF_MINOR if is_minor else _SAME_SPEAKER)


def _normalised(vectors: Vectors) -> Vectors:
    return np.asarray(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(min=1e-12))


def _pooled(voices: Sequence[Voice]) -> Voice:
    summed = np.sum([voice.embedding * voice.seconds for voice in voices], axis=0)
    return Voice(_normalised(summed), sum(voice.seconds for voice in voices))


def _viterbi(
    spans: Sequence[Span], windows: Sequence[Vectors], centroids: Vectors
) -> list[NDArray[np.int64]]:
    """The speaker of each window of each span. A change costs less at a pause than in speech."""
    totals, steps, own_labels = np.zeros(len(centroids)), [], np.arange(len(centroids))
    for (start, end), own in zip(spans, windows, strict=True):
        for number, scores in enumerate(own @ centroids.T * min((end - start) / WINDOW_SECONDS, 1)):
            changed = totals.max() - (_CHANGE_IN_SPEECH if number else _CHANGE_AT_PAUSE)
            steps.append(np.where(totals >= changed, own_labels, totals.argmax()))
            totals = np.maximum(totals, changed) + scores
    path = [int(totals.argmax())]
    for previous in reversed(steps[1:]):
        path.append(previous[path[-1]])
    return np.split(np.array(path[::-1]), np.cumsum([len(own) for own in windows])[:-1])


def _split(span: Span, labels: NDArray[np.int64]) -> Iterator[tuple[int, Span]]:
    start, end = span
    for number in np.flatnonzero(np.diff(labels)):
        change = span[0] + float(number + 0.5) * HOP_SECONDS + WINDOW_SECONDS / 2
        if start < change - _DROPPED_AT_CHANGE:
            yield int(labels[number]), (start, change - _DROPPED_AT_CHANGE)
        start = change + _DROPPED_AT_CHANGE
    yield int(labels[-1]), (start, end)


class SpeakerLinker:
    """Names the voices of a folder's recordings alike, if any of those recordings has several."""

    def __init__(self) -> None:
        self._voices = defaultdict[str, list[tuple[Voice, list[str]]]](list)
        self._mixed: set[str] = set()

    def add(self, speaker: str, voices: Sequence[tuple[Voice, list[str]]]) -> None:
        """The voices of one recording, each with its utterances' ids. `speaker` is its folder's."""
        self._voices[speaker] += voices
        if len(voices) > 1:
            self._mixed.add(speaker)

    def speakers(self) -> dict[str, str]:
        """By utterance id, the names that replace a folder's: `talks#1`, `talks#2` and so on."""
        names = {}
        for folder in sorted(self._mixed):
            labels = _link([voice for voice, _ in self._voices[folder]])
            numbers = {label: n for n, label in enumerate(dict.fromkeys(labels), start=1)}
            for label, (_, ids) in zip(labels, self._voices[folder], strict=True):
                names |= dict.fromkeys(
                    ids, f"{folder}#{numbers[label]}" if len(numbers) > 1 else folder
                )
        return names


def _link(voices: Sequence[Voice]) -> list[int]:
    """Each voice, the longest first, joins the most similar speaker so far or becomes a new one."""
    speakers, labels = list[Voice](), [0] * len(voices)
    scaled = np.zeros((len(voices), len(voices[0].embedding)), np.float32)
    for number in sorted(range(len(voices)), key=lambda n: -voices[n].seconds):
        voice = voices[number]
        label = int((scaled[: max(len(speakers), 1)] @ voice.embedding).argmax())
        if speakers and (voice.seconds < _SPEAKER_SECONDS[0] or _is_same(voice, speakers[label])):
            speakers[label] = _pooled([speakers[label], voice])
        else:
            label = len(speakers)
            speakers.append(voice)
        labels[number], scaled[label] = label, _denoised(*speakers[label])
    return labels
