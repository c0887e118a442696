"""Text to waveform with base-en beside Piper, and what its fast paths cost in quality."""

import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path
from unittest import mock

import torch

import valle
from benchmarks.metering import metered
from benchmarks.recordings import speech_folder
from benchmarks.results import Result, at_least, at_most
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import threads
from benchmarks.voice.scoring import Judges, prepared
from valle import Audio, Voice
from valle.base_model import BASE_MODEL
from valle.corpus.piper import Piper
from valle.corpus.records import Utterance
from valle.environment import override_environment
from valle.hardware import has_native_bf16
from valle.storage.cache import Cache

_TIMED_TEXTS, _PLAIN_PASSES = 16, 16
_FIRST_AUDIO = """
import time
began = time.perf_counter()
import valle
next(valle.load("base-en", device="cpu").stream("The old keeper lit the great lamp again."))
print(time.perf_counter() - began)
"""


def run(plan: Plan, folder: Path) -> Iterator[Result]:
    corpus = prepared(speech_folder() / "kathleen_test")
    texts = [u.text for u in corpus]
    voices = {"bf16": _loaded()} if has_native_bf16(torch.device("cpu")) else {}
    with mock.patch("valle.hardware.has_native_bf16", return_value=False):
        voices["no_bf16"] = _loaded()
    for count in (1, 2):
        with threads(count):
            speeds = _times_real_time(voices, Piper(count), texts[:_TIMED_TEXTS])
        yield from (Result(f"{n}_{count}_threads_times_real_time", x) for n, x in speeds.items())
        for name in voices:
            yield at_least(
                f"{name}_{count}_threads_over_piper", speeds[name] / speeds["piper"], 1.5
            )
    starts = (metered(folder, "-c", _FIRST_AUDIO).output.split()[-1] for _ in range(plan.rounds))
    yield Result("import_to_first_audio_seconds", statistics.median(map(float, starts)))
    yield from _quality(voices, corpus)


def _loaded() -> Voice:
    """Its first sentence chooses the decoder's precision, and packs the weights."""
    (voice := valle.load(BASE_MODEL, device="cpu")).synthesize("Ready to speak.")
    return voice


def _times_real_time(
    voices: dict[str, Voice], piper: Piper, texts: Sequence[str]
) -> dict[str, float]:
    """In turns, and each text once, as a user has it."""
    rivals: dict[str, Callable[[str], Audio]] = {"piper": piper.say}
    rivals |= {name: partial(voice.synthesize, seed=0) for name, voice in voices.items()}
    speech, work = (dict.fromkeys(rivals, 0.0) for _ in range(2))
    piper.say("Ready to speak.")
    for text in texts:
        for name, say in rivals.items():
            time.sleep(0.1)  # until the other's threads have stopped spinning
            began = time.perf_counter()
            speech[name] += say(text).duration
            work[name] += time.perf_counter() - began
    return {name: speech[name] / work[name] for name in rivals}


def _quality(voices: dict[str, Voice], corpus: Sequence[Utterance]) -> Iterator[Result]:
    texts = [utterance.text for utterance in corpus]

    def spoken(voice: Voice, passes: int | None = None) -> list[Audio]:
        return [voice.synthesize(text, seed=n, passes=passes) for n, text in enumerate(texts)]

    with override_environment({"VALLE_PLAIN": "1"}):
        clips = spoken(_loaded(), _PLAIN_PASSES)
    with Cache("transcripts") as cache:
        judges = Judges(corpus[:10], cache)
        plain = judges.score(texts, clips)
        yield from plain.results("plain")
        for name, voice in voices.items():
            yield from (own := judges.score(texts, spoken(voice))).results(name)
            yield at_most(f"{name}_listening_score_lost", (plain.mos or 0) - (own.mos or 0), 0.05)
            yield Result(f"{name}_wer_minus_plain", own.wer - plain.wer)
