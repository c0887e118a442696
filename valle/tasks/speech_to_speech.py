"""What the speech-to-speech tasks share."""

from collections.abc import Callable
from functools import partial

import numpy as np

from valle.audio.clip import Audio
from valle.errors import ValleError
from valle.infer.config import Sampling
from valle.infer.request import Generation, Request
from valle.infer.synthesizer import Prompt, SynthesisOptions, Synthesizer, seeded
from valle.infer.voices import RANDOM
from valle.model.sequence import Example, Ids, Segment, SegmentType
from valle.tasks.recording import Recording
from valle.tasks.transcribe import ctc_loss, words_of

_GREEDY = Sampling(temperature=0)
_CANDIDATES = 8


def example_of_same_length(context: tuple[Segment, ...], target: Ids, level: int) -> Example:
    """At inference, `target` is zeros, which only give the number of frames to make."""
    return Example((*context, Segment(SegmentType.AUDIO, target)), level, frames=len(target))


def candidates(
    synthesizer: Synthesizer, example: Example, random: np.random.Generator
) -> list[Generation]:
    """Several, if the model can transcribe, and so can tell which has the right words."""
    count = _CANDIDATES if "transcribe" in synthesizer.bundle.description.tasks else 1
    requests = [Request.of_task(example, own, Sampling()) for own in random.spawn(count)]
    return synthesizer.generator.generate(requests)


def regenerate(
    synthesizer: Synthesizer,
    source: Recording,
    example: Callable[[Ids, Ids], Example],
    keeps_words: bool = False,
    seed: int | None = 0,
    sampling: Sampling = _GREEDY,
) -> Audio:
    """`example` takes a piece of the source and as many empty frames.

    `sampling` applies where there is only one candidate.
    """
    bundle, codec, random = synthesizer.bundle, synthesizer.bundle.codec, seeded(seed)
    pieces = source.pieces(bundle.description.longest_frames)
    if keeps_words and "transcribe" in bundle.description.tasks:
        made = [
            min(
                (each.codes for each in candidates(synthesizer, example(old, 0 * old), random)),
                key=partial(ctc_loss, bundle, words=words_of(bundle, old)),
            )
            for old in pieces
        ]
    else:
        pairs = zip(pieces, random.spawn(len(pieces)), strict=True)
        requests = [Request.of_task(example(old, 0 * old), own, sampling) for old, own in pairs]
        made = [generation.codes for generation in synthesizer.generator.generate(requests)]
    samples = codec.decode(np.concatenate(made))[: round(source.audio.duration * codec.sample_rate)]
    return Audio(samples, codec.sample_rate, synthetic=True)


def voice_codes(synthesizer: Synthesizer, prompt: Prompt | None, voice: str | None) -> Ids:
    if prompt is None and voice in (None, RANDOM):
        raise ValleError("Which voice is wanted? Give a recording of it as the prompt (--prompt).")
    language = synthesizer.bundle.description.text.languages[0]
    return synthesizer.reference(SynthesisOptions(prompt, voice=voice), language)[0]


def needs_two_speakers(speakers: set[str]) -> str | None:
    if len(speakers) < 2:
        return "The corpus has one speaker. Set train.tasks.extract and train.tasks.convert to 0."
    return None
