"""The digits model in a product: long texts, its length faults, first audio, and under load."""

import itertools
import random
import statistics
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.clients import under_load
from benchmarks.quality import digits_model
from benchmarks.recordings import digit_cases, speech_folder, utterances_of
from benchmarks.results import Result, at_most, exactly
from valle.allocator import keep_freed_memory
from valle.audio.clip import Audio
from valle.bundle import Bundle, load_bundle
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.synthesis import generate, prompts_of
from valle.hardware import best_device
from valle.infer.config import Sampling
from valle.infer.voice import Voice
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.storage.cache import Cache

_DIGITS = ("zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_BESIDE_ONE = 10  # sentences in the text whose first audio is timed


@dataclass(frozen=True)
class Sizes:
    sentences: int = 50
    voices: int = 3
    generations: int = 500
    clients: int = 32
    load_seconds: float = 300
    recogniser: str = "openai/whisper-base"


def run(sizes: Sizes | None = None, model: Path | None = None) -> list[Result]:
    keep_freed_memory()
    sizes, speech = sizes or Sizes(), speech_folder()
    bundle = load_bundle(model := (model or digits_model()).resolve(), best_device())
    cases = digit_cases(speech, EvaluateConfig(sentences=sizes.generations))
    prompts = list({case.prompt.speaker: case.prompt.audio for case in cases}.values())
    voice, sentences = Voice(bundle), _new_sentences(speech, sizes.sentences)
    results = [
        *_long_text(voice, sentences, prompts[: sizes.voices], sizes.recogniser),
        *_length_faults(bundle, cases, sizes.generations),
        *_first_audio(voice, " ".join(sentences[:_BESIDE_ONE]), prompts[0]),
    ]
    with tempfile.TemporaryDirectory() as folder:
        load = (sizes.clients, sizes.load_seconds)
        return results + under_load(model, Path(folder), sentences, prompts[0], *load)


def _new_sentences(speech: Path, count: int) -> list[str]:
    """Of four digits, none of them trained on."""
    trained = {u.text.lower().strip(".") for u in utterances_of(speech / "digits")}
    texts = [" ".join(words) for words in itertools.product(_DIGITS, repeat=4)]
    fresh = random.Random(0).sample([text for text in texts if text not in trained], count)
    return [f"{text.capitalize()}." for text in fresh]


def _long_text(
    voice: Voice, sentences: list[str], prompts: list[str], recogniser: str
) -> Iterator[Result]:
    """In each voice. Whisper loops on long strings of digits, so it hears a sentence at a time."""
    asr, text, seeds = load_recogniser(recogniser), " ".join(sentences), itertools.count()

    def word_error(clips: Sequence[Audio]) -> float:
        with Cache("transcripts") as cache:
            heard = zip(itertools.cycle(sentences), asr.transcribe(clips, "en-us", cache))
            errors, words = np.sum([word_errors(*pair, "en-us") for pair in heard], axis=0)
        return round(float(errors / words), 4)

    single = [
        voice.synthesize(s, prompt, seed=next(seeds)) for prompt in prompts for s in sentences
    ]
    yield Result("wer_single_sentences", alone := word_error(single))
    for name, context in (("long_text", False), ("long_text_with_context", True)):
        wholes = [voice.synthesize(text, p, seed=next(seeds), context=context) for p in prompts]
        rate = word_error([clip for x in wholes for clip in _between_pauses(x, len(sentences))])
        yield Result(f"wer_{name}", rate)
        yield at_most(f"wer_{name}_minus_single", round(rate - alone, 4), 0.05)


def _between_pauses(audio: Audio, count: int) -> list[Audio]:
    sounding = np.flatnonzero(audio.samples)
    ends = sounding[:-1][np.diff(sounding) > 0.1 * audio.sample_rate]
    if len(ends) + 1 != count:
        raise ValleError(f"{count} sentences came out as {len(ends) + 1} runs of sound.")
    parts = np.split(audio.samples, ends + 1)
    return [Audio(np.trim_zeros(part), audio.sample_rate) for part in parts]


def _length_faults(bundle: Bundle, cases: list[EvalCase], count: int) -> Iterator[Result]:
    """Where the texts run out, they come again with other seeds."""
    pairs = zip(range(count), itertools.cycle(cases))
    cases = [EvalCase(case.target, case.prompt, True, seed) for seed, case in pairs]
    prompts = prompts_of(bundle, cases)
    together = generate(bundle, cases, prompts, Sampling())
    alone = [generate(bundle, [t], [p], Sampling())[0] for t, p in zip(cases, prompts, strict=True)]
    faulty = sum(said.fault is not None for said in together) / count
    yield Result("runaway_or_cut_off", faulty, "< 0.01", faulty < 0.01)
    yield Result("runaway_or_cut_off_at_first_try", sum(x.tries > 1 for x in together) / count)
    same = (np.array_equal(a.codes, b.codes) for a, b in zip(alone, together, strict=True))
    yield exactly("same_codes_alone_as_in_a_batch", sum(same), count)


def _first_audio(voice: Voice, text: str, prompt: str) -> Iterator[Result]:
    """Beside `synthesize`, which is the faster way to the whole."""
    firsts, wholes = [], []
    for seed in range(9):
        began = time.perf_counter()
        next(voice.stream(text, prompt, seed=seed))
        firsts.append((middle := time.perf_counter()) - began)
        voice.synthesize(text, prompt, seed=seed)
        wholes.append(time.perf_counter() - middle)
    first, whole = statistics.median(firsts), statistics.median(wholes)
    yield Result("first_audio_seconds", round(first, 3))
    yield at_most("first_audio_share", round(first / whole, 3), 0.25)
