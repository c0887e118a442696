"""Each variant as a DVC experiment on digits, at equal training time, beside the default.

A training is a whole run with its own anneal. So its steps follow from the time of a step, which
is taken in turns beforehand.
"""

import json
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.projects import inside, make_project, run_module
from benchmarks.recordings import digit_cases, speech_folder, utterances_of
from benchmarks.results import FOLDER, Result, at_most
from benchmarks.speed.timing import in_turns
from benchmarks.training import BareRun, step_seconds
from valle.allocator import keep_freed_memory
from valle.bundle import Bundle, load_bundle
from valle.codec.base import decode_audio
from valle.corpus.recordings import read_recording
from valle.evaluate.cases import EvalCase, choose_enrolment
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.predictions import judge
from valle.evaluate.scores import score
from valle.evaluate.synthesis import SynthesisedCase, generate, prompts_of, request_of
from valle.hardware import best_device
from valle.infer.config import Sampling
from valle.infer.request import Request
from valle.params import PARAMS_FILE, parse_params, read_document
from valle.pipeline import paths
from valle.pipeline.overrides import apply_overrides
from valle.pipeline.presets import Preset
from valle.storage.cache import Cache
from valle.storage.state import state_folder
from valle.tracking.run import Run
from valle.tracking.tags import MODEL_TAG

DEFAULT = "default"
VARIANTS: dict[str, dict[str, object]] = {
    DEFAULT: {},
    "masked": {"model.generation": "masked"},
    "delayed": {"model.generation": "delayed"},
    "interleaved": {"model.generation": "interleaved"},
    "experts": {"model.experts.count": 8},
    "retention": {"model.mixer": "retention"},
    "layer_skip": {"model.layer_skip.dropout": 0.1, "model.layer_skip.exit_loss": 1.0},
    "ternary": {"model.linear": "ternary"},
}
_SCORES = ("wer", "similarity", "speaker_accuracy")


@dataclass(frozen=True)
class Plan:
    variants: Sequence[str] = tuple(VARIANTS)
    minutes: float = 5  # of each training
    changes: Mapping[str, object] = field(default_factory=lambda: {"monitor.samples": 0})
    judges: EvaluateConfig = field(default_factory=lambda: EvaluateConfig(sentences=100))
    timed: int = 12  # steps of training, and sentences of generation
    rounds: int = 3


def run(plan: Plan | None = None, folder: Path = FOLDER / "variants") -> list[Result]:
    plan, speech, folder = plan or Plan(), speech_folder(), folder.resolve()
    shutil.rmtree(folder, ignore_errors=True)
    make_project(folder / "project", Preset.DEMO, speech / "digits", plan.changes)
    keep_freed_memory()
    with inside(folder / "project"):
        run_module("dvc", "repro", "augment")
        rows, cases = _training_speeds(plan), digit_cases(speech, plan.judges)
        real = [
            SynthesisedCase(
                t, read_recording(t.prompt), {"generated": read_recording(t.target)}, None
            )
            for t in cases
        ]
        results = [Result("threads", torch.get_num_threads())]
        results += [Result(f"real_{k}", v) for k, v in scores_of(real, speech, plan.judges).items()]
        bundles = {}
        for name, row in rows.items():
            bundles[name] = _experiment(name, int(row["steps"]), folder / name)
            row["minutes_trained"] = _minutes_of_the_last_training()
            row |= scores_of(spoken(bundles[name], cases, plan.judges), speech, plan.judges)
            print(name, json.dumps(row), flush=True)
        for name, measure, value in _generation_speeds(bundles, cases[: plan.timed], plan.rounds):
            rows[name][measure] = value
        for name, row in rows.items():
            with Run(MODEL_TAG, bundles[name].fingerprint, reuse=True) as tracked:
                tracked.set_tags({"variant": name})
                measured = {f"digits_test.{k}": v for k, v in row.items() if v is not None}
                tracked.log_metrics(measured, int(row["steps"]))
    results += [Result(f"{name}_{k}", v) for name, row in rows.items() for k, v in row.items()]
    usual = rows.pop(DEFAULT)["wer"]
    gaps = {name: None if usual is None else row["wer"] - usual for name, row in rows.items()}
    return results + [at_most(f"{name}_wer_over_default", gap, 0.2) for name, gap in gaps.items()]


def _training_speeds(plan: Plan) -> dict[str, dict[str, Any]]:
    """An interleaved utterance takes more positions, so speed is counted in utterances."""
    document, steps = read_document(PARAMS_FILE), {"train.steps": plan.timed}
    changed = {name: apply_overrides(document, VARIANTS[name] | steps) for name in plan.variants}
    runs = {name: BareRun(parse_params(own, PARAMS_FILE)) for name, own in changed.items()}
    rows = {}
    for name, seconds in step_seconds(runs, plan.rounds).items():
        packs, weights = runs[name].training.loader, runs[name].trainer.engine.weights().values()
        utterances = np.mean([len(packs.examples_at(step)) for step in range(plan.timed)])
        rows[name] = {
            "weights": sum(weight.numel() for weight in weights),
            "steps": max(round(60 * plan.minutes / seconds), 1),
            "utterances_per_second": round(float(utterances) / seconds, 1),
        }
    return rows


def _experiment(name: str, steps: int, kept: Path) -> Bundle:
    """`dvc exp run` leaves its params in the workspace, so they are put back."""
    before, changes = Path("params.yaml").read_text(), VARIANTS[name] | {"train.steps": steps}
    settings = (word for key, value in changes.items() for word in ("-S", f"++{key}={value}"))
    run_module("dvc", "exp", "run", "--name", name, *settings, "train")
    Path("params.yaml").write_text(before)
    return load_bundle(Path(shutil.copytree(paths.MODEL, kept)), best_device())


def _minutes_of_the_last_training() -> float:
    """Its validations and checkpoints included."""
    headers = state_folder().glob("checkpoints/*/*/checkpoint.json")
    newest = json.loads(max(headers, key=lambda file: file.stat().st_mtime).read_bytes())
    return float(round(newest["state"]["seconds"] / 60, 2))


def spoken(bundle: Bundle, cases: Sequence[EvalCase], sampling: Sampling) -> list[SynthesisedCase]:
    prompts = prompts_of(bundle, cases)
    decoded = generate(bundle, cases, prompts, sampling)
    return [
        SynthesisedCase(
            case, prompt, {"generated": decode_audio(bundle.codec, said.codes)}, said.fault
        )
        for case, prompt, said in zip(cases, prompts, decoded, strict=True)
    ]


def scores_of(
    said: Sequence[SynthesisedCase], speech: Path, config: EvaluateConfig
) -> dict[str, Any]:
    cases = [each.case for each in said]
    enrolment = choose_enrolment(utterances_of(speech / "digits"), cases, config.seed)
    with Cache("transcripts") as cache:
        predictions = judge(said, enrolment, config, cache)
    metrics = score(cases, predictions, [each.fault for each in said], config.seed)
    ends = {f"wer_{end}": x for end, x in (metrics["intervals"]["wer"] or {}).items()}
    return {name: metrics[name] for name in _SCORES} | ends


def _generation_speeds(
    bundles: Mapping[str, Bundle], cases: Sequence[EvalCase], rounds: int
) -> Iterator[tuple[str, str, float]]:
    """Seconds of speech a second, as codes of all levels, one sentence at a time."""
    ways = {(name, "speech_per_second"): Sampling() for name in bundles}
    if (skipping := bundles.get("layer_skip")) is not None:
        drafting = Sampling(draft_layers=skipping.model.config.layers // 2)
        ways["layer_skip", "speech_per_second_drafting"] = drafting
    speech, work = {}, {}

    def say(key: str, bundle: Bundle, requests: list[Request]) -> None:
        seeded = (replace(r, random=np.random.default_rng(n)) for n, r in enumerate(requests))
        frames = sum(len(bundle.generator.generate([request])[0].codes) for request in seeded)
        speech[key] = frames / bundle.codec.frame_rate

    for (name, measure), sampling in ways.items():
        pairs = zip(cases, prompts_of(bundle := bundles[name], cases), strict=True)
        requests = [request_of(bundle, case, prompt, sampling) for case, prompt in pairs]
        key = f"{name} {measure}"
        work[key] = partial(say, key, bundle, requests)
    for key, seconds in in_turns(work, rounds).items():
        name, measure = key.split()
        yield name, measure, round(speech[key] / seconds, 1)
