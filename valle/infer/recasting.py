"""The tasks that make one recording of another."""

import logging
from collections.abc import Callable, Sequence

import numpy as np

from valle.audio.clip import Audio
from valle.codec.protocol import Codes
from valle.data import tasks
from valle.errors import ValleError
from valle.infer.decoding import decode
from valle.infer.named_voices import RANDOM
from valle.infer.narrator import Manner, Narrator, Prompt, seeded
from valle.infer.request import Request
from valle.infer.sampling import Sampling
from valle.infer.sources import recording_of
from valle.model.layout import Example

log = logging.getLogger(__name__)

_LIKELIEST = Sampling(temperature=0)  # where the source leaves one right answer


def denoise(narrator: Narrator, audio: Prompt) -> Audio:
    narrator.bundle.require_task("denoise")
    return _recast(narrator, audio, lambda noisy, new: tasks.denoise(noisy, new, 0))


def remove_speech(narrator: Narrator, audio: Prompt) -> Audio:
    narrator.bundle.require_task("remove_speech")
    return _recast(narrator, audio, lambda noisy, new: tasks.remove_speech(noisy, new, 0))


def extract(narrator: Narrator, audio: Prompt, prompt: Prompt | None, voice: str | None) -> Audio:
    narrator.bundle.require_task("extract")
    wanted = _voice(narrator, prompt, voice)
    return _recast(narrator, audio, lambda mixture, new: tasks.extract(wanted, mixture, new, 0))


def convert(
    narrator: Narrator, audio: Prompt, prompt: Prompt | None, voice: str | None, seed: int | None
) -> Audio:
    narrator.bundle.require_task("convert")
    wanted = _voice(narrator, prompt, voice)
    return _recast(
        narrator, audio, lambda old, new: tasks.convert(wanted, old, new, 0), Sampling(), seed
    )


def continuation(
    narrator: Narrator, audio: Prompt, text: str, language: str | None, seed: int | None
) -> Audio:
    (bundle := narrator.bundle).require_task("continuation")
    description, codec = bundle.description, bundle.codec
    ids = narrator.one_utterance(text, description.text.language_for(language))
    start = recording_of(audio, bundle, in_one_piece=True).codes
    most_prompt = round(description.max_prompt_seconds * codec.frame_rate)
    example = tasks.continuation(ids, start, len(start), most_prompt, 0)
    (said,) = decode(narrator.stepper, [Request.of_task(example, seeded(seed), Sampling())])
    if said.fault:
        log.warning("The model %s. Check that the text is whole, or try another seed.", said.fault)
    samples = codec.decode(said.codes)  # with the start, so that the decoder has its context
    rest = samples[round(len(start) * codec.sample_rate / codec.frame_rate) :]
    return Audio(rest, codec.sample_rate, synthetic=True)


def made_codes(
    narrator: Narrator, examples: Sequence[Example], sampling: Sampling, seed: int | None
) -> Codes:
    randoms = seeded(seed).spawn(len(examples))
    requests = [Request.of_task(*pair, sampling) for pair in zip(examples, randoms, strict=True)]
    return np.concatenate([said.codes for said in decode(narrator.stepper, requests)])


def _recast(
    narrator: Narrator,
    audio: Prompt,
    example: Callable[[Codes, Codes], Example],
    sampling: Sampling = _LIKELIEST,
    seed: int | None = 0,
) -> Audio:
    bundle, codec = narrator.bundle, narrator.bundle.codec
    source = recording_of(audio, bundle)
    pieces = source.pieces(bundle.description.longest_frames)
    codes = made_codes(narrator, [example(old, 0 * old) for old in pieces], sampling, seed)
    samples = codec.decode(codes)[: round(source.audio.duration * codec.sample_rate)]
    return Audio(samples, codec.sample_rate, synthetic=True)


def _voice(narrator: Narrator, prompt: Prompt | None, voice: str | None) -> Codes:
    if prompt is None and voice in (None, RANDOM):
        raise ValleError("Which voice is wanted? Give a prompt, or a named voice.")
    language = narrator.bundle.description.text.languages[0]
    return narrator.reference(Manner(prompt, voice=voice), language)[0]
