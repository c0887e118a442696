"""How soon the demo's recipe reaches the word error at which plain AdamW ends, on digits.

Each training is a whole run with its own anneal, on one thread. Its time is its steps times the
time of a step, which is taken in turns beforehand, so the seeds can share the cores.
"""

import multiprocessing
import os
import statistics
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import chdir
from functools import partial
from pathlib import Path

import torch

from benchmarks.recordings import digit_cases, speech_folder
from benchmarks.results import Result, at_least, at_most
from benchmarks.speed.plan import Plan
from benchmarks.training import BareRun, step_seconds
from valle.allocator import keep_freed_memory
from valle.bundle import Bundle
from valle.codec.base import decode_audio
from valle.codec.store import load_codec
from valle.corpus.recordings import read_recording
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.synthesis import generate, prompts_of
from valle.hardware import best_device
from valle.judge.asr import load_recogniser
from valle.judge.wer import word_errors
from valle.params import PARAMS_FILE, read_params
from valle.pipeline import paths
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset, params_text
from valle.pipeline.runner import run_stage
from valle.storage.cache import Cache

_RECIPES = {"valle": {}, "plain": {"train.optimizer": "adamw", "train.learning_rate": 0.002}}
_TIMED_STEPS = 20


def run(plan: Plan, folder: Path) -> Iterator[Result]:
    speech = speech_folder()
    with chdir(folder):
        _prepare(speech / "digits", plan)
        yield from _waiting()
        per_step = _step_seconds(plan.rounds)
        spawning = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(len(plan.seeds), spawning, _on_one_thread) as pool:

            def scored(recipe: str, share: float) -> tuple[float, list[Result]]:
                steps = max(round(60 * plan.baseline_minutes * share / per_step[recipe]), 1)
                of_seed = partial(_word_error, plan, speech, recipe, steps)
                rates = list(pool.map(of_seed, plan.seeds))
                name = f"learn_{recipe}_{share * plan.baseline_minutes:.3g}_min"
                results = [Result(f"{name}_wer_seed_{n}", x) for n, x in enumerate(rates)]
                mean = round(statistics.mean(rates), 4)
                return mean, [Result(f"{name}_steps", steps), *results]

            real = pool.submit(_word_error, plan, speech, None, 0, 0)
            goal, results = scored("plain", 1)
            yield from [Result("learn_wer_real", real.result()), *results]
            for share in plan.shares:
                reached, results = scored("valle", share)
                yield from results
                if reached <= goal:
                    break
            yield at_least("learn_times_sooner", 1 / share if reached <= goal else None, 2)


def _prepare(corpus: Path, plan: Plan) -> None:
    PARAMS_FILE.write_text(params_text(Preset.DEMO, str(corpus)))
    change_params(PARAMS_FILE, plan.demo_changes)
    for stage in ("metadata", "codec", "hdf5"):
        run_stage(stage)


def _run(recipe: str, steps: int, seed: int = 0) -> BareRun:
    changes = _RECIPES[recipe] | {"train.steps": steps, "train.seed": seed}
    return BareRun(read_params().changed(changes))


def _waiting() -> Iterator[Result]:
    """The demo's steps are the shortest, and so the hardest to supply with data."""
    yield at_most("data_wait_share", round(_run("valle", 100).train(), 4), 0.02)


def _step_seconds(rounds: int) -> dict[str, float]:
    threads, runs = torch.get_num_threads(), {r: _run(r, _TIMED_STEPS) for r in _RECIPES}
    torch.set_num_threads(1)
    seconds = step_seconds(runs, rounds)
    torch.set_num_threads(threads)
    return seconds


def _on_one_thread() -> None:
    os.environ["VALLE_WORKERS"] = "1"
    torch.set_num_threads(1)
    keep_freed_memory()


def _word_error(plan: Plan, speech: Path, recipe: str | None, steps: int, seed: int) -> float:
    """Without a recipe, that of the real recordings."""
    config = EvaluateConfig(sentences=plan.sentences)
    cases = digit_cases(speech, config)
    if recipe is None:
        clips = [read_recording(case.target) for case in cases]
    else:
        (run := _run(recipe, steps, seed)).train()
        codec, description = load_codec(paths.CODEC, best_device()), run.training.description
        bundle = Bundle(description, run.trainer.eval_model(), codec, fingerprint="")
        prompts = prompts_of(bundle, cases)
        decoded = generate(bundle, cases, prompts, config)
        clips = [decode_audio(codec, said.codes) for said in decoded]
    with Cache(None) as cache:
        heard = zip(
            cases, load_recogniser(plan.recogniser).transcribe(clips, "en-us", cache), strict=True
        )
        counts = [word_errors(case.target.text, text, "en-us") for case, text in heard]
    rate = round(sum(errors for errors, _ in counts) / sum(words for _, words in counts), 4)
    print(f"{recipe or 'real'}, {steps} steps, seed {seed}: word error {rate:.1%}", flush=True)
    return rate
