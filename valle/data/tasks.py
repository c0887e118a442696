"""What a model can be trained to do. A task is a function, a line in `TASKS` and a weight.

Training and inference call the same functions. At inference, the frames that are yet to be made
are zeros, which only give their number. Each also has a trial and scores in `evaluate`.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from valle.data.config import BatchConfig
from valle.model.sequence import Example, Ids, Segment, SegmentType, speech_example

Codes = Ids  # (frames, levels)
# What the augment stage makes of an utterance.
View = Literal["noisy", "noise", "mixed", "disguised", "letters", "original", "spectrum"]
SPEAK = "speak"
HEARING_LEVEL = 1  # any above 0 makes attention see both ways
SPECTRUM_RATE, SPECTRUM_SIZE = 25, 320  # four mel frames in one


def continuation(text: Ids, speech: Codes, given: int, most_prompt: int, level: int) -> Example:
    """The first `given` frames are the prompt too."""
    return speech_example(text, speech[: min(given, most_prompt)], None, speech, level, given)


def denoise(noisy: Codes, speech: Codes, level: int) -> Example:
    return _recast((Segment(SegmentType.NOISY, noisy),), speech, level)


def remove_speech(noisy: Codes, noise: Codes, level: int) -> Example:
    return _recast((Segment(SegmentType.SPOKEN_OVER, noisy),), noise, level)


def extract(prompt: Codes, mixture: Codes, speech: Codes, level: int) -> Example:
    return _recast(
        (Segment(SegmentType.PROMPT, prompt), Segment(SegmentType.MIXTURE, mixture)), speech, level
    )


def convert(prompt: Codes, other: Codes, speech: Codes, level: int) -> Example:
    """Of the `other` voice it sees level 1 alone, which has the words and least of the voice."""
    places = np.arange(len(other)) * len(speech) / len(other)
    source = Segment(SegmentType.OTHER_VOICE, other[:, :1], places=places)
    return _recast((Segment(SegmentType.PROMPT, prompt), source), speech, level)


def edit(text: Ids, speech: Codes, start: int, end: int, level: int) -> Example:
    """The frames from `start` to `end` are hidden, and are all that is predicted."""
    outside = np.r_[:start, end : len(speech)]
    around = Segment(SegmentType.SURROUNDINGS, speech[outside], places=outside.astype(np.float64))
    segments = (
        around,
        Segment(SegmentType.TEXT, text),
        Segment(SegmentType.AUDIO, speech[:end], start),
    )
    return Example(segments, level, frames=len(speech))


def transcribe(speech: Codes, letters: Ids) -> Example:
    return Example((Segment(SegmentType.HEARD, speech),), HEARING_LEVEL, letters=letters)


def translate(
    source: NDArray[Any], text: Ids, speech: Codes, level: int, frame_rate: float
) -> Example:
    """`source` is codes or a `spectrum_of`. `text` has its end. `frame_rate` is the codec's."""
    spacing = frame_rate / SPECTRUM_RATE if source.dtype.kind == "f" else 1.0
    heard = Segment(
        SegmentType.FOREIGN, source, places=np.arange(len(source), dtype=np.float64) * spacing
    )
    return Example(
        (heard, Segment(SegmentType.TEXT, text), Segment(SegmentType.AUDIO, speech)), level
    )


def _recast(context: tuple[Segment, ...], target: Codes, level: int) -> Example:
    return Example((*context, Segment(SegmentType.AUDIO, target)), level, frames=len(target))


@dataclass(frozen=True)
class Material:
    """One utterance, with all that was drawn for it."""

    speech: Codes
    text: Ids
    prompt: Codes  # from another utterance of its speaker
    start: int  # of the span
    end: int
    level: int
    view: Callable[[View], Ids]
    heard: Codes  # the speech, now and then with noise
    ending: Ids  # the symbol that ends a written text, if the model writes any
    frame_rate: float


@dataclass(frozen=True)
class Sizes:
    """The lengths in many `Material`s. A plan needs them without reading any codes."""

    frames: Ids
    text: Ids
    prompt: Ids
    start: Ids
    end: Ids
    is_ar: Ids  # 1 where there is a position for the pace
    view: Callable[[View], Ids]


@dataclass(frozen=True)
class Task:
    example: Callable[[Material], Example]
    size: Callable[[Sizes], tuple[Ids, Ids]]  # its positions, and its targets
    views: tuple[View, ...] = ()
    continues: bool = False  # its span runs to the end


_EDIT = Task(
    lambda m: edit(m.text, m.speech, m.start, m.end, m.level),
    lambda s: (s.frames + s.start + s.text + s.is_ar, s.end - s.start),
)
# All but plain synthesis, which is planned with its prompts and joins.
TASKS = {
    "continuation": Task(
        lambda m: continuation(m.text, m.speech, m.start, m.start, m.level),
        lambda s: (s.start + s.text + s.frames + s.is_ar, s.frames - s.start + 2 * s.is_ar),
        continues=True,
    ),
    "denoise": Task(
        lambda m: denoise(m.view("noisy"), m.speech, m.level),
        lambda s: (2 * s.frames + s.is_ar, s.frames),
        ("noisy",),
    ),
    "remove_speech": Task(
        lambda m: remove_speech(m.view("noisy"), m.view("noise"), m.level),
        lambda s: (2 * s.frames + s.is_ar, s.frames),
        ("noisy", "noise"),
    ),
    "extract": Task(
        lambda m: extract(m.prompt, m.view("mixed"), m.speech, m.level),
        lambda s: (s.prompt + 2 * s.frames + s.is_ar, s.frames),
        ("mixed",),
    ),
    "edit": _EDIT,
    "edit_noisy": replace(
        _EDIT,
        example=lambda m: edit(m.text, m.view("noisy"), m.start, m.end, m.level),
        views=("noisy",),
    ),
    "transcribe": Task(
        lambda m: transcribe(m.heard, m.view("letters")),
        lambda s: (s.frames, s.view("letters")),
        ("letters",),
    ),
    "convert": Task(
        lambda m: convert(m.prompt, m.view("disguised"), m.speech, m.level),
        lambda s: (s.prompt + s.view("disguised") + s.frames + s.is_ar, s.frames),
        ("disguised",),
    ),
    "translate": Task(
        lambda m: translate(
            m.view("original"), np.append(m.text, m.ending), m.speech, m.level, m.frame_rate
        ),
        lambda s: (
            s.is_ar * (s.view("original") + 1) + s.text + 1 + s.frames,
            s.frames + 2 * s.is_ar,
        ),
        ("original",),
    ),
}


def needed_views(config: BatchConfig) -> list[View]:
    views = {view for name in config.tasks.trained().keys() - {SPEAK} for view in TASKS[name].views}
    if "original" in views and config.translate_from == "mel":
        views ^= {"original", "spectrum"}
    return sorted(views | {"noisy"} if config.prompt.noisy_share else views)
