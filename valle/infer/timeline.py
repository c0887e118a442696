"""Laying generated chunks end to end: exact pauses, fades, word times and the output's format.

A pause lasts from one word's last sound to the next one's first. An aligned model says how much of
that silence it has made itself, and the rest is inserted.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import soxr

from valle.audio.clip import Audio, Samples, Word
from valle.audio.levels import at_loudness
from valle.codec.base import Codec
from valle.infer.chunking import TextChunk
from valle.infer.config import Output
from valle.model.alignment import Pacing
from valle.model.sequence import Ids

_FADE_SECONDS = 0.005
# The most silence that an aligned model makes itself: before a chunk, after one, and in a break.
LONGEST_LEAD, LONGEST_TAIL, _LONGEST_GAP = 0.1, 0.2, 0.24
# The aligner starts a sound with its first trace, and it is heard about this much later.
_ONSET = 0.03
_USUAL_TAIL = 0.25  # what another model is taken to leave between two chunks


@dataclass(frozen=True)
class Take:
    """One recording of a chunk."""

    pieces: Iterable[Samples]  # which may be decoded only as they are read
    length: int  # samples, in all
    codes: Ids
    durations: Ids | None  # of the chunk's ids, from an aligned model
    fault: str | None = None


def pacing_of(chunk: TextChunk, pause_before: float, codec: Codec, steps_per_frame: int) -> Pacing:
    """It keeps the model's own silences within the pauses."""
    least, most = np.zeros(len(chunk.ids)), np.full(len(chunk.ids), np.inf)
    filling = 1 / codec.frame_rate  # the last symbol also fills up its frame
    most[0] = min(LONGEST_LEAD, pause_before / 4)
    most[-1] = np.clip(0.75 * chunk.pause_after - filling, 0, LONGEST_TAIL)
    for place, seconds in chunk.breaks.items():
        least[place] = most[place] = np.clip(seconds - _ONSET, 0, _LONGEST_GAP)
    steps_per_second = codec.frame_rate * steps_per_frame
    return Pacing(chunk.rates, least * steps_per_second, most * steps_per_second)


class Timeline:
    def __init__(self, sample_rate: int, output: Output) -> None:
        self._rate, self._output = sample_rate, output
        self._owed: float | None = None  # of the last pause, the seconds that are not yet there
        self._silent = 0.0  # the seconds that are
        self.length: int | None = None  # the samples of the chunk that is being placed, if known

    def restart(self) -> None:
        """The next chunk begins a file."""
        self._owed, self._silent = None, 0.0

    def place(self, chunk: TextChunk, take: Take) -> Iterator[tuple[Audio, bool]]:
        """The chunk's audio after the pause before it, piece by piece, and whether each is last."""
        seconds, lead, tail = take.length / self._rate, 0.0, _USUAL_TAIL
        insertions, words = list[tuple[float, float]](), None  # where, and how much silence
        if take.durations is not None:
            times = np.append(0, take.durations.cumsum()) * seconds / take.durations.sum()
            lead, tail = times[1] + _ONSET, seconds - times[-2]
            for place, pause in sorted(chunk.breaks.items()):
                start, end = times[place : place + 2]
                if pause - _ONSET > _LONGEST_GAP:
                    insertions.append(((start + end) / 2, pause - _ONSET - (end - start)))
        insertions.insert(0, (0, self._silence_before(chunk, lead)))
        insertions.append((seconds, max(chunk.pause_after - tail, 0) * chunk.ends_in_pause))
        self._silent = tail + insertions[-1][1]
        self._owed = chunk.pause_after - self._silent
        if take.durations is not None:

            def moved(time: float) -> float:
                return float(time + sum(added for at, added in insertions[:-1] if at <= time))

            spans = ((w.text, moved(times[w.first]), moved(times[w.last + 1])) for w in chunk.words)
            words = [Word(text, min(at + _ONSET, (at + end) / 2), end) for text, at, end in spans]
        cuts = [(round(at * self._rate), round(added * self._rate)) for at, added in insertions]
        is_resampled = self._output.sample_rate not in (None, self._rate)
        self.length = None if is_resampled else take.length + sum(zeros for _, zeros in cuts)
        return self.formatted(_spliced(take, cuts, round(_FADE_SECONDS * self._rate)), words)

    def place_unknown(
        self, chunk: TextChunk, pieces: Iterable[tuple[Samples, bool]]
    ) -> Iterator[tuple[Audio, bool]]:
        """The same for pieces that come before the chunk's length is known."""
        before = self._silence_before(chunk, lead=0)
        after = max(chunk.pause_after - _USUAL_TAIL, 0) * chunk.ends_in_pause
        self._silent = _USUAL_TAIL + after
        self._owed = chunk.pause_after - self._silent

        def padded() -> Iterator[tuple[Samples, bool]]:
            for number, (samples, is_last) in enumerate(pieces):
                clip = faded(Audio(samples, self._rate), starts=not number, ends=is_last)
                silences = (before * (not number), after * is_last)
                yield np.pad(clip.samples, [round(s * self._rate) for s in silences]), is_last

        return self.formatted(padded(), None)

    def _silence_before(self, chunk: TextChunk, lead: float) -> float:
        return max(max(self._owed or 0, chunk.pause_before - self._silent) - lead, 0)

    def formatted(
        self, pieces: Iterable[tuple[Samples, bool]], words: Sequence[Word] | None
    ) -> Iterator[tuple[Audio, bool]]:
        """At the output's rate and loudness. Each piece gets the words that start in it."""
        rate, loudness, start = self._output.sample_rate or self._rate, self._output.loudness, 0.0
        if loudness is not None:  # which only the whole chunk shows
            pieces = [(np.concatenate([samples for samples, _ in pieces]), True)]
        resampler = soxr.ResampleStream(self._rate, rate, 1) if rate != self._rate else None
        for samples, is_last in pieces:
            clip = Audio(
                resampler.resample_chunk(samples, is_last) if resampler else samples, rate, True
            )
            clip = clip if loudness is None else at_loudness(clip, loudness)
            if words is not None:
                end = np.inf if is_last else start + clip.duration
                own = (word.shifted(-start) for word in words if start <= word.start < end)
                clip = replace(clip, timings=tuple(own))
            start += clip.duration
            yield clip, is_last


def _spliced(
    take: Take, cuts: Sequence[tuple[int, int]], fade: int
) -> Iterator[tuple[Samples, bool]]:
    """Each cut is a place and the zeros to put there. The sound fades around it, or would click."""
    start = 0
    for piece in take.pieces:
        end = start + len(piece)
        places, gains = np.arange(start, end) + 0.5, np.ones(len(piece), np.float32)
        for at, _ in cuts:
            if start - fade <= at <= end + fade:
                gains *= np.minimum((np.abs(places - at) - 0.5) / (fade - 1), 1).astype(np.float32)
        own = [
            (at - start, zeros) for at, zeros in cuts if start <= at < end + (end == take.length)
        ]
        inserted = np.repeat([at for at, _ in own], [zeros for _, zeros in own]).astype(np.int64)
        yield np.insert(piece * gains, inserted, 0), end == take.length
        start = end


def faded(clip: Audio, starts: bool = True, ends: bool = True) -> Audio:
    samples = clip.samples
    fade = np.linspace(0, 1, round(_FADE_SECONDS * clip.sample_rate), dtype=np.float32)
    samples[: len(fade)] *= fade if starts else 1
    samples[-len(fade) :] *= fade[::-1] if ends else 1
    return Audio(samples, clip.sample_rate, synthetic=True)


def joined(clips: Sequence[Audio]) -> Audio:
    starts = np.cumsum([0, *(clip.duration for clip in clips)])
    timings = None
    if all(clip.timings is not None for clip in clips):
        pairs = zip(clips, starts.tolist(), strict=False)
        timings = tuple(word.shifted(start) for clip, start in pairs for word in clip.words)
    samples = np.concatenate([clip.samples for clip in clips])
    return replace(clips[0], samples=samples, timings=timings)
