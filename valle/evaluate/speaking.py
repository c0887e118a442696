"""The versions of each sentence that the judges hear."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from valle.audio.clip import Audio, resample
from valle.bundle import Bundle
from valle.codec.protocol import Codec
from valle.corpus.layouts.encoded import require_family
from valle.corpus.manifest import read_codes, read_recording
from valle.corpus.records import Utterance
from valle.evaluate.trials import Trial
from valle.infer.decoding import Decoded, Request, decode, in_batches
from valle.infer.prompts import SHORTEST_SECONDS, fit_prompt
from valle.text.symbols import SymbolTable

# From the recording to the product, so that the first bad score names the part at fault.
CONDITIONS = {
    "real": "Real recording",
    "codec": "Codec round trip",
    "ar": "Generated, level 1 only",
    "generated": "Generated",
}


@dataclass(frozen=True)
class Spoken:
    trial: Trial
    prompt: Audio
    clips: dict[str, Audio]  # by condition
    fault: str | None


def speak(bundle: Bundle, trials: Sequence[Trial], temperature: float) -> Iterator[Spoken]:
    for some in in_batches(trials):
        prompts = [prompt_of(t, bundle.codec, bundle.description.max_prompt_seconds) for t in some]
        decoded = generate(bundle, some, prompts, temperature)
        yield from map(partial(_versions, bundle.codec), some, prompts, decoded)


def _versions(codec: Codec, trial: Trial, prompt: Audio, decoded: Decoded) -> Spoken:
    """An utterance that was imported as codes has no `real` version."""
    target = trial.target
    clips = {"real": read_recording(target)} if target.codec is None else {}
    if clips:
        (own_codes,) = codec.encode([resample(clips["real"], codec.sample_rate)])
    else:
        own_codes = read_codes(target)[:, : codec.levels]
    versions = {"codec": own_codes, "ar": decoded.codes[:, :1], "generated": decoded.codes}
    clips |= {name: Audio(codec.decode(c), codec.sample_rate) for name, c in versions.items()}
    return Spoken(trial, prompt, clips, decoded.fault)


def audio_of(utterance: Utterance, codec: Codec) -> Audio:
    if utterance.codec is None:
        return read_recording(utterance)
    require_family(utterance.codec, codec.name, codec.levels)
    return Audio(codec.decode(read_codes(utterance)[:, : codec.levels]), codec.sample_rate)


def prompt_of(trial: Trial, codec: Codec, seconds: float) -> Audio:
    recording = audio_of(trial.prompt, codec)
    if trial.prompt == trial.target:
        seconds = min(seconds, max(recording.duration / 3, SHORTEST_SECONDS))
    if trial.prompt.codec is not None:  # `generate` takes as many of its stored codes
        return Audio(recording.samples[: round(seconds * codec.sample_rate)], codec.sample_rate)
    return fit_prompt(recording, seconds, trial.prompt.audio)[0]


def generate(
    bundle: Bundle, trials: Sequence[Trial], prompts: Sequence[Audio], temperature: float
) -> list[Decoded]:
    requests = [request_of(bundle, *pair) for pair in zip(trials, prompts, strict=True)]
    return decode(bundle.stepper, requests, temperature)


def request_of(bundle: Bundle, trial: Trial, prompt: Audio) -> Request:
    codec, symbols = bundle.codec, SymbolTable(bundle.description.symbols)
    if trial.prompt.codec is None:
        (prompt_codes,) = codec.encode([resample(prompt, codec.sample_rate)])
    else:
        frames = round(prompt.duration * codec.frame_rate)
        prompt_codes = read_codes(trial.prompt)[:frames, : codec.levels]
    text = symbols.encode(trial.target.phonemes.split(), trial.target.language)
    return Request(text, prompt_codes, None, np.random.default_rng(trial.seed))
