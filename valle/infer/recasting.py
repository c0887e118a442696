"""The tasks that make one recording of another."""

import logging
from collections.abc import Callable
from functools import partial

import numpy as np

from valle.audio.clip import Audio
from valle.audio.effects import spectral_mask
from valle.codec.base import Codes
from valle.data import tasks
from valle.errors import ValleError
from valle.infer.config import Sampling
from valle.infer.decoding import decode
from valle.infer.request import Generation, Request
from valle.infer.sources import Recording, recording_of
from valle.infer.synthesizer import Prompt, SynthesisOptions, Synthesizer, seeded
from valle.infer.transcribing import misfit, words_of
from valle.infer.voices import RANDOM
from valle.model.sequence import Example
from valle.text.orthography import written_words

log = logging.getLogger(__name__)

_LIKELIEST = Sampling(temperature=0)
_TAKES = 8


def denoise(narrator: Synthesizer, audio: Prompt) -> Audio:
    narrator.bundle.require_task("denoise")
    source = recording_of(audio, narrator.bundle)
    return _recast(narrator, source, lambda noisy, new: tasks.denoise(noisy, new, 0), True)


def remove_speech(narrator: Synthesizer, audio: Prompt) -> Audio:
    narrator.bundle.require_task("remove_speech")
    source = recording_of(audio, narrator.bundle)
    noise = _recast(narrator, source, lambda noisy, new: tasks.remove_speech(noisy, new, 0))
    return spectral_mask(source.audio, noise)  # codes hold the colour of a noise, and not its grain


def extract(
    narrator: Synthesizer, audio: Prompt, prompt: Prompt | None, voice: str | None
) -> Audio:
    narrator.bundle.require_task("extract")
    wanted, source = _voice(narrator, prompt, voice), recording_of(audio, narrator.bundle)
    return _recast(narrator, source, lambda mixture, new: tasks.extract(wanted, mixture, new, 0))


def convert(
    narrator: Synthesizer, audio: Prompt, prompt: Prompt | None, voice: str | None, seed: int | None
) -> Audio:
    narrator.bundle.require_task("convert")
    wanted, source = _voice(narrator, prompt, voice), recording_of(audio, narrator.bundle)
    return _recast(
        narrator,
        source,
        lambda old, new: tasks.convert(wanted, old, new, 0),
        True,
        seed,
        Sampling(),
    )


def continuation(
    narrator: Synthesizer, audio: Prompt, text: str, language: str | None, seed: int | None
) -> Audio:
    (bundle := narrator.bundle).require_task("continuation")
    description, codec = bundle.description, bundle.codec
    ids = narrator.one_utterance(text, language := description.text.language_for(language))
    start = recording_of(audio, bundle, in_one_piece=True).codes
    most_prompt = round(description.max_prompt_seconds * codec.frame_rate)
    example = tasks.continuation(ids, start, len(start), most_prompt, 0)
    said, *others = takes_of(narrator, example, seeded(seed))
    if others:
        words = written_words(text, language)
        said = min(said, *others, key=lambda take: misfit(bundle, take.codes, words))
    if said.fault:
        log.warning(
            "The model %s. Check that the text begins as the recording does "
            "and goes on beyond it, or try another seed.",
            said.fault,
        )
    samples = codec.decode(said.codes)  # with the start, so that the decoder has its context
    rest = samples[round(len(start) * codec.sample_rate / codec.frame_rate) :]
    return Audio(rest, codec.sample_rate, synthetic=True)


def takes_of(
    narrator: Synthesizer, example: Example, random: np.random.Generator
) -> list[Generation]:
    """Several, if the model can hear which of them has the right words."""
    count = _TAKES if "transcribe" in narrator.bundle.description.tasks else 1
    requests = [Request.of_task(example, own, Sampling()) for own in random.spawn(count)]
    return decode(narrator.decoder, requests)


def _recast(
    narrator: Synthesizer,
    source: Recording,
    example: Callable[[Codes, Codes], Example],
    keeps_words: bool = False,
    seed: int | None = 0,
    alone: Sampling = _LIKELIEST,
) -> Audio:
    """`example` takes a piece of the source and as many empty frames. `alone` draws one take."""
    bundle, codec, random = narrator.bundle, narrator.bundle.codec, seeded(seed)
    pieces = source.pieces(bundle.description.longest_frames)
    if keeps_words and "transcribe" in bundle.description.tasks:
        made = [
            min(
                (take.codes for take in takes_of(narrator, example(old, 0 * old), random)),
                key=partial(misfit, bundle, words=words_of(bundle, old)),
            )
            for old in pieces
        ]
    else:
        each = zip(pieces, random.spawn(len(pieces)), strict=True)
        requests = [Request.of_task(example(old, 0 * old), own, alone) for old, own in each]
        made = [said.codes for said in decode(narrator.decoder, requests)]
    samples = codec.decode(np.concatenate(made))[: round(source.audio.duration * codec.sample_rate)]
    return Audio(samples, codec.sample_rate, synthetic=True)


def _voice(narrator: Synthesizer, prompt: Prompt | None, voice: str | None) -> Codes:
    if prompt is None and voice in (None, RANDOM):
        raise ValleError("Which voice is wanted? Give a recording of it as the prompt (--prompt).")
    language = narrator.bundle.description.text.languages[0]
    return narrator.reference(SynthesisOptions(prompt, voice=voice), language)[0]
