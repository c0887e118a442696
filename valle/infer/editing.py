"""Replacing one span of a recording, so that it says a changed text."""

from dataclasses import dataclass
from itertools import takewhile
from math import ceil, floor
from numbers import Real

import numpy as np

from valle.audio.clip import Audio, Samples, resample
from valle.audio.effects import rms
from valle.data import tasks
from valle.errors import ValleError
from valle.infer.recasting import takes_of
from valle.infer.sources import Recording, recording_of
from valle.infer.synthesizer import Prompt, Synthesizer, seeded
from valle.infer.transcribing import misfit, word_edges, words_in
from valle.text.orthography import written_words

FADE_SECONDS = 0.01
_SHORTEST_SECONDS = 0.2  # of new words


class UnplacedError(ValleError):
    """What the model heard leaves no span to replace."""


@dataclass(frozen=True)
class Edit:
    audio: Audio
    start: int  # the samples that were replaced, without the fades around them
    end: int


def edit(
    narrator: Synthesizer,
    audio: Prompt,
    text: str,
    old_text: str | None = None,
    span: tuple[float, float] | None = None,
    language: str | None = None,
    seed: int | None = None,
) -> Edit:
    (bundle := narrator.bundle).require_task("edit", "edit_noisy")
    language = bundle.description.text.language_for(language)
    ids, source = (
        narrator.one_utterance(text, language),
        recording_of(audio, bundle, in_one_piece=True),
    )
    if not isinstance(old_text, str | None):
        raise ValleError("Give the old text as a string.")
    old = words_in(bundle, source) if old_text is None else written_words(old_text, language)
    new = written_words(text, language)
    if not old:
        raise UnplacedError(f"{source.name}: no words are known in it. Give its old text.")
    if span is None:
        first, last, is_deletion = _change(old, new)
        edges = word_edges(bundle, source, old)
        start, end = edges[first], edges[last]
        span = (start / source.frame_rate, end / source.frame_rate)
    else:
        (start, end), is_deletion = _frames_of(span, source), False

    # The speaker keeps their pace, so the recording grows as its text does.
    before, after = (len(bundle.reader.symbols(t, language)) for t in (" ".join(old), text))
    length = end - start + round(len(source.codes) * (after / max(before, 1) - 1))
    length = 0 if is_deletion else max(length, round(_SHORTEST_SECONDS * source.frame_rate))
    gap = np.zeros((length, bundle.codec.levels), np.int64)
    codes = np.concatenate([source.codes[:start], gap, source.codes[end:]])
    if length:
        example = tasks.edit(ids, codes, start, start + length, 0)
        takes = (
            np.concatenate([take.codes, source.codes[end:]])
            for take in takes_of(narrator, example, seeded(seed))
        )
        codes = min(takes, key=lambda take: misfit(bundle, take, new))

    rate, total = source.audio.sample_rate, len(source.audio.samples)
    remade = resample(Audio(bundle.codec.decode(codes), bundle.codec.sample_rate), rate)
    head, tail = (min(round(seconds * rate), total) for seconds in span)
    grown = round((length - end + start) * rate / source.frame_rate)
    samples = spliced(source.audio.samples, remade, head, tail, max(tail + grown, head), rate)
    return Edit(Audio(samples, rate, synthetic=True), head, tail)


def spliced(old: Samples, new: Samples, start: int, end: int, new_end: int, rate: int) -> Samples:
    """`old[start:end]` gives way to `new[start:new_end]`. Around that, `new` is a copy of `old`."""
    length = new_end + len(old) - end
    new = np.pad(new[:length], (0, max(length - len(new), 0)))
    kept = np.concatenate([old[:start], np.zeros(new_end - start, np.float32), old[end:]])
    places = np.arange(length)
    away = np.maximum(start - places, places - new_end + 1).clip(0)
    # A codec may level what it encodes. Where little is kept, all that was said sets the level.
    is_enough = rms(kept) > rms(old) / 3
    gain = rms(kept) / rms(new * (away > 0)) if is_enough else rms(old) / rms(new)
    share = (1 - away / (FADE_SECONDS * rate)).clip(0)
    return np.where(share > 0, kept * (1 - share) + (gain * new).clip(-1, 1) * share, kept).astype(
        np.float32
    )


def _change(old: list[str], new: list[str]) -> tuple[int, int, bool]:
    """The old words from the first that differs to the last, and whether none replaces them."""

    def common(ours: list[str], theirs: list[str]) -> int:
        return len(
            list(takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False)))
        )

    if old == new:
        raise UnplacedError(
            f"The recording says {' '.join(old)!r} already. Change the text; or give its old "
            "text, or the start and end of a span to say again."
        )
    before = common(old, new)
    after = common(old[before:][::-1], new[before:][::-1])
    return before, len(old) - after, before + after == len(new)


def _frames_of(span: tuple[float, float], source: Recording) -> tuple[int, int]:
    is_pair = isinstance(span, tuple | list) and [isinstance(x, Real) for x in span] == [True] * 2
    if not (is_pair and 0 <= span[0] <= span[1] <= source.audio.duration + FADE_SECONDS):
        raise ValleError(
            f"The span is {span!r}. Give a start and an end in seconds, in that order, from 0 to "
            f"{source.audio.duration:.2f}."
        )
    end = min(ceil(span[1] * source.frame_rate), len(source.codes))
    return min(floor(span[0] * source.frame_rate), end), end
