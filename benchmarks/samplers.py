"""The word error of each sampler on digits, by which the defaults are chosen."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.quality import digits_model
from benchmarks.recordings import digit_cases, speech_folder
from benchmarks.results import Result
from valle.allocator import keep_freed_memory
from valle.bundle import load_bundle
from valle.codec.base import decode_audio
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.scores import bootstrap_ratio
from valle.evaluate.synthesis import generate, prompts_of
from valle.hardware import best_device
from valle.infer.config import sampling_of
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.storage.cache import Cache

# Each is a change to the defaults, which come first.
CHANGES: list[dict[str, float]] = [
    {},
    {"temperature": 0},
    {"temperature": 0.3},
    {"temperature": 1},
    {"temperature": 1, "min_temperature": 0.2},
    {"repeat_window": 0},
    {"repeat_window": 10},
    {"top_p": 1, "top_k": 5},
    {"top_p": 1, "min_p": 0.1},
    {"top_p": 1, "entropy_cutoff": 0.02},
    {"top_p": 1, "mirostat": 2},
    {"repetition_penalty": 1.3, "repetition_decay": 0.1},
    {"dry": 0.8},
    {"length_penalty": -2},
    {"beams": 4},
    {"guidance": 2},
    {"guidance": 3},
]
JUDGE = EvaluateConfig(sentences=80)


def run(config: EvaluateConfig = JUDGE, model: Path | None = None) -> list[Result]:
    keep_freed_memory()
    with Cache("transcripts") as cache:
        return list(_results(model or digits_model(), config, cache))


def _results(model: Path, config: EvaluateConfig, cache: Cache) -> Iterator[Result]:
    """All have the same texts, prompts and seeds, so the intervals are of paired differences."""
    bundle, asr = load_bundle(model, best_device()), load_recogniser(config.recogniser)
    cases, codec, usual = digit_cases(speech_folder(), config), bundle.codec, None
    prompts = prompts_of(bundle, cases)
    for change in CHANGES:
        decoded = generate(bundle, cases, prompts, sampling_of(change))
        clips = [decode_audio(codec, said.codes) for said in decoded]
        heard = zip(cases, asr.transcribe(clips, "en-us", cache), strict=True)
        errors, words = np.array([word_errors(t.target.text, x, "en-us") for t, x in heard]).T
        name = ",".join(f"{key}={value}" for key, value in change.items()) or "defaults"
        usual = errors if usual is None else usual
        _, interval = bootstrap_ratio(list(zip(errors - usual, words, strict=True)), config.seed)
        print(f"{name}: {errors.sum() / words.sum():.1%} {interval}", flush=True)
        yield Result(f"wer_{name}", round(float(errors.sum() / words.sum()), 4))
        for end, value in (interval or {}).items() if change else ():
            yield Result(f"wer_{name}_change_{end}", value)
