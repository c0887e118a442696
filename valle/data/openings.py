"""Cutting an aligned utterance between two words, so that its opening prompts the rest."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from valle.model.layout import Example, speech_example
from valle.text.phonemes import GAP, PUNCTUATION
from valle.text.symbols import tone_of

_FEWEST_FRAMES = 2  # their positions make room for a second language symbol and tone


def cut_after_opening(
    example: Example, symbols: Sequence[str], steps_per_frame: int, with_transcript: bool
) -> Example:
    """`example` is prompted by its own given frames, and `symbols` follow its language.

    The cut is at the last end of a word in those frames; without one, nothing changes. It has the
    same targets as before, and no more positions, so the plan still holds.
    """
    (prompt, text, audio), durations = example.segments, example.durations
    assert durations is not None
    ends = durations.cumsum()
    cuts = [
        count
        for count, symbol in enumerate(symbols[:-1], start=2)
        if (symbol == GAP or symbol in PUNCTUATION)
        and _FEWEST_FRAMES <= ends[count - 1] // steps_per_frame <= audio.given_frames
    ]
    if not cuts:
        return example
    cut, labels = cuts[-1], 1 + bool(tone_of(symbols[0]))
    frames, leading = divmod(int(ends[cut - 1]), steps_per_frame)
    rest = speech_example(
        np.append(text.values[:labels], text.values[cut:]),
        prompt.values[:frames],
        text.values[:cut] if with_transcript else None,
        audio.values[frames:],
        example.level,
        audio.given_frames - frames,
    )
    return replace(rest, durations=np.concatenate([[leading, 0][:labels], durations[cut:]]))
