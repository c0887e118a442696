"""The versions of each sentence that the judges hear."""

from dataclasses import dataclass

import torch

from valle.audio.clip import Audio, resample
from valle.bundle import Bundle
from valle.corpus.manifest import read_recording
from valle.evaluate.trials import Trial
from valle.infer.decoding import Decoded, Request, decode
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


def speak(bundle: Bundle, trial: Trial, temperature: float) -> Spoken:
    codec, real = bundle.codec, read_recording(trial.target)
    prompt = prompt_of(trial, bundle.description.max_prompt_seconds)
    decoded = generate(bundle, trial, prompt, temperature)
    (real_codes,) = codec.encode([resample(real, codec.sample_rate)])
    versions = {"codec": real_codes, "ar": decoded.codes[:, :1], "generated": decoded.codes}
    clips = {
        name: Audio(codec.decode(codes), codec.sample_rate) for name, codes in versions.items()
    }
    return Spoken(trial, prompt, {"real": real, **clips}, decoded.fault)


def prompt_of(trial: Trial, seconds: float) -> Audio:
    recording = read_recording(trial.prompt)
    if trial.prompt == trial.target:
        seconds = min(seconds, max(recording.duration / 3, SHORTEST_SECONDS))
    return fit_prompt(recording, seconds, trial.prompt.audio)[0]


def generate(bundle: Bundle, trial: Trial, prompt: Audio, temperature: float) -> Decoded:
    (prompt_codes,) = bundle.codec.encode([resample(prompt, bundle.codec.sample_rate)])
    symbols, target = SymbolTable(bundle.description.symbols), trial.target
    request = Request(symbols.encode(target.phonemes.split(), target.language), prompt_codes, None)
    return decode(bundle.model, request, temperature, torch.Generator().manual_seed(trial.seed))
