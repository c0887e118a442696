"""The pipeline's other costs: encoding, judging, and training beside a busy process."""

import subprocess
import sys
import time
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.metering import metered
from benchmarks.projects import inside, make_project
from benchmarks.recordings import speech_folder
from benchmarks.results import Result, at_least, at_most
from benchmarks.speed.plan import Plan
from benchmarks.speed.timing import seconds_of, threads
from benchmarks.voice.scoring import Judges, prepared
from valle.audio.clip import resample
from valle.codec.config import MimiConfig
from valle.codec.mimi import Mimi
from valle.corpus.recordings import read_recording
from valle.environment import override_environment
from valle.params import PARAMS_FILE
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset
from valle.pretrained import load_pretrained_model
from valle.storage.cache import Cache
from valle.storage.checkpoint_store import stored_headers

_ENCODED_CLIPS, _JUDGED_CLIPS, _SHARED_STEPS = 24, 32, 100


@torch.inference_mode()
def encoding(plan: Plan, folder: Path) -> Iterator[Result]:
    """On one thread, in turns, since the pipeline gives each core its own clips."""
    ours = Mimi.from_pretrained(MimiConfig(), torch.device("cpu"))
    plain = load_pretrained_model("MimiModel", MimiConfig().model)
    corpus = prepared(speech_folder() / "slt")[: _ENCODED_CLIPS + 1]
    clips = [resample(read_recording(u), ours.sample_rate) for u in corpus]
    with threads(1):
        seconds = [
            (
                seconds_of(partial(ours.encode, [x])),
                seconds_of(partial(plain.encode, torch.tensor(x)[None, None])),
            )
            for x in clips
        ]
    own, theirs = np.sum(seconds[1:], axis=0)  # the first arranges the weights
    yield Result("encode_times_real_time", sum(map(len, clips[1:])) / ours.sample_rate / own)
    yield at_least("encode_over_transformers", theirs / own, 4)


def judging(plan: Plan, folder: Path) -> Iterator[Result]:
    """Word error, listening score and similarity of real recordings, without a cache."""
    corpus, seconds = prepared(speech_folder() / "slt")[:_JUDGED_CLIPS], {}
    texts, clips = [u.text for u in corpus], list(map(read_recording, corpus))
    for name, is_plain in (("plain", "1"), ("fast", "0")):
        with override_environment({"VALLE_PLAIN": is_plain}), Cache(None) as cache:
            judges, began = Judges(corpus[:10], cache), time.perf_counter()
            yield from judges.score(texts, clips).results(f"judged_{name}")
            seconds[name] = time.perf_counter() - began
    yield Result("judging_seconds_a_clip", seconds["fast"] / len(clips))
    yield at_most("judging_time_over_plain", seconds["fast"] / seconds["plain"], 0.5)


def sharing(plan: Plan, folder: Path) -> Iterator[Result]:
    """The voice preset's steps. Each run has another seed, so that it resumes no other."""
    changes = {"train.steps": _SHARED_STEPS, "train.epochs": None, "monitor.samples": 0}
    make_project(home := folder / "project", Preset.VOICE, speech_folder() / "slt", changes)
    metered(home, "-m", "dvc", "repro", "augment")
    alone = _steps_a_second(home, 1)
    with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as busy:
        try:
            shared = _steps_a_second(home, 2)
            with override_environment({"GOMP_SPINCOUNT": "300000"}):  # OpenMP's own default
                yield Result("steps_a_second_shared_spinning", _steps_a_second(home, 3))
        finally:
            busy.kill()
    yield from (Result("steps_a_second_alone", alone), Result("steps_a_second_shared", shared))
    yield at_least("share_of_speed_kept", shared / alone, 0.4)


def _steps_a_second(home: Path, seed: int) -> float:
    change_params(home / PARAMS_FILE, {"train.seed": seed})
    metered(home, "-m", "valle", "train")
    with inside(home):
        headers = (header for _, header in stored_headers())
        (state,) = (
            h["state"]
            for h in headers
            if h["ingredients"]["train.seed"] == seed and h["step"] == _SHARED_STEPS
        )
    return float(_SHARED_STEPS / state["seconds"])
