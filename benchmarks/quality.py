"""Run the demo on recordings of digits, and score it on texts and recordings that it never saw."""

import shutil
from pathlib import Path
from typing import Any

from benchmarks.projects import inside, run_module
from benchmarks.recordings import digit_cases, speech_folder, utterances_of
from benchmarks.results import FOLDER, Result, at_least, at_most
from valle.allocator import keep_freed_memory
from valle.bundle import load_bundle
from valle.evaluate.cases import choose_enrolment
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.evaluation import Evaluation, evaluate_cases
from valle.evaluate.report import write_evaluation
from valle.hardware import best_device
from valle.pipeline import paths
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.storage.cache import Cache

JUDGES = EvaluateConfig(recogniser="openai/whisper-small", sentences=300)


def run() -> list[Result]:
    speech, folder = speech_folder(), FOLDER / "quality"
    minutes = run_demo(folder / "project", speech / "digits")
    evaluation = score_on_digits(folder / "project" / paths.MODEL, speech)
    write_evaluation(evaluation, folder / "evaluation", JUDGES.report_sentences)
    return [at_most("demo_minutes", round(minutes, 1), 25), *results_of(evaluation.metrics)]


def digits_model() -> Path:
    """The one that the last `run` left, or else a new one."""
    project = FOLDER / "quality" / "project"
    if not (project / paths.MODEL).is_dir():
        run_demo(project, speech_folder() / "digits")
    return project / paths.MODEL


def run_demo(project: Path, corpus: Path) -> float:
    """The minutes that `make demo CORPUS=...` takes, with no cache and no checkpoint."""
    shutil.rmtree(project, ignore_errors=True)
    create_project(project, Preset.DEMO, corpus)
    with inside(project):
        return run_module("valle", "demo", "--corpus", str(corpus))


def score_on_digits(model: Path, speech: Path, config: EvaluateConfig = JUDGES) -> Evaluation:
    """Texts and prompts come from digits_test; the speaker judge learns only from digits."""
    keep_freed_memory()
    cases = digit_cases(speech, config)
    enrolment = choose_enrolment(utterances_of(speech / "digits"), cases, config.seed)
    with Cache("transcripts") as cache:
        return evaluate_cases(load_bundle(model, best_device()), cases, enrolment, config, cache)


def results_of(metrics: dict[str, Any]) -> list[Result]:
    def gap(worse: str, better: str) -> float | None:
        return None if metrics[worse] is None else round(metrics[worse] - metrics[better], 4)

    reported = ("wer_real", "wer_codec", "wer_nar", "wer_ar", "wer", "wer_shuffled", "similarity")
    return [
        at_least("sentences", metrics["sentences"], JUDGES.sentences),
        *(Result(name, metrics[name]) for name in reported),
        at_most("wer_codec_minus_real", gap("wer_codec", "wer_real"), 0.05),
        at_most("wer_minus_codec", gap("wer", "wer_codec"), 0.10),
        at_most("wer_minus_without_nar", gap("wer", "wer_ar"), 0),
        at_least("speaker_accuracy_codec", metrics["speaker_accuracy_codec"], 0.95),
        at_least("speaker_accuracy", metrics["speaker_accuracy"], 0.90),
    ]
