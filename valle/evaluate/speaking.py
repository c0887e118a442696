"""The versions of each sentence that the judges hear."""

from dataclasses import dataclass

import torch

from valle.audio.clip import Audio, resample
from valle.bundle import Bundle
from valle.corpus.manifest import read_recording
from valle.evaluate.trials import Trial
from valle.infer.decoding import Request, decode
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
    codec, description, target = bundle.codec, bundle.description, trial.target
    real, seconds = read_recording(target), description.max_prompt_seconds
    if trial.prompt == target:
        seconds = min(seconds, max(real.duration / 3, SHORTEST_SECONDS))
    prompt, _ = fit_prompt(read_recording(trial.prompt), seconds, trial.prompt.audio)
    real_codes, prompt_codes = codec.encode(
        [resample(x, codec.sample_rate) for x in (real, prompt)]
    )

    text = SymbolTable(description.symbols).encode(target.phonemes.split(), target.language)
    generator = torch.Generator().manual_seed(trial.seed)
    decoded = decode(bundle.model, Request(text, prompt_codes, None), temperature, generator)
    versions = {"codec": real_codes, "ar": decoded.codes[:, :1], "generated": decoded.codes}
    clips = {
        name: Audio(codec.decode(codes), codec.sample_rate) for name, codes in versions.items()
    }
    return Spoken(trial, prompt, {"real": real, **clips}, decoded.fault)
