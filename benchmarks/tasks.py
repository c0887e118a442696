"""One model for every task, on digits and noise; then a new voice, tuned into that model."""

import csv
import json
import shutil
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.projects import inside, make_project, run_module
from benchmarks.recordings import digit_cases, speech_folder, utterances_of
from benchmarks.results import FOLDER, Result, at_least, at_most, below
from valle.adapter import adapted, read_adapter
from valle.allocator import keep_freed_memory
from valle.bundle import Bundle, load_bundle
from valle.corpus.manifest import manifest_rows
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase, choose_enrolment
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.tasks import TaskContext, score_tasks
from valle.hardware import best_device
from valle.pipeline import paths
from valle.pipeline.presets import Preset
from valle.storage.cache import Cache
from valle.task import SPEAK

RECIPE = {
    "augment.versions": 3,
    "train.steps": 4800,
    "train.nar_share": 0.3,
    "train.prompt.noisy_share": 0.1,
    "train.tasks": {
        **{"speak": 6, "continuation": 1, "denoise": 2, "remove_speech": 0.7, "extract": 2.5},
        **{"edit": 1.5, "edit_noisy": 1.5, "transcribe": 2, "convert": 2.5},
    },
    "monitor.samples": 0,
}
_TUNING_SECONDS = 120
_EDITS = ("edit", "edit_noisy")


@dataclass(frozen=True)
class Plan:
    changes: dict[str, object] = field(default_factory=lambda: RECIPE)
    judges: EvaluateConfig = field(default_factory=lambda: EvaluateConfig(task_sentences=50))
    new_voice_sentences: int = 50
    tuning: tuple[str, ...] = ()  # further options of `valle finetune`


def run(plan: Plan | None = None, folder: Path = FOLDER / "tasks") -> list[Result]:
    plan, speech, folder = plan or Plan(), speech_folder(), folder.resolve()
    shutil.rmtree(folder, ignore_errors=True)
    prepare(plan, speech, folder)
    with inside(folder / "project"):
        run_module("dvc", "repro", "train")
        return [*task_results(plan, speech), *tuning_results(plan, speech, folder / "new_voice")]


def prepare(plan: Plan, speech: Path, folder: Path) -> None:
    """The last speaker by name is left out of the model, and of its codec."""
    utterances = utterances_of(speech / "digits")
    new = max(utterance.speaker for utterance in utterances)
    own, seconds = [u for u in utterances if u.speaker == new], 0.0
    _copy_corpus(folder / "others", [u for u in utterances if u.speaker != new])
    _copy_corpus(
        folder / "new_voice",
        [u for u in own if (seconds := seconds + u.duration) <= _TUNING_SECONDS],
    )
    noise = {"corpus.others": [{"path": str(speech / "noise"), "role": "noise"}]}
    make_project(folder / "project", Preset.DEMO, folder / "others", noise | plan.changes)


def _copy_corpus(folder: Path, utterances: list[Utterance]) -> None:
    folder.mkdir(parents=True)
    with (folder / "metadata.csv").open("w", newline="") as file:
        table = csv.writer(file)
        table.writerow(["file_name", "text", "speaker", "language"])
        for u in utterances:
            shutil.copyfile(u.audio, folder / Path(u.audio).name)
            table.writerow([Path(u.audio).name, u.text, u.speaker, u.language])


def _cases(speech: Path) -> tuple[list[EvalCase], list[EvalCase], list[Utterance]]:
    """Those of the model's speakers, those of the new one, and what the speaker judge learns."""
    cases = digit_cases(speech, EvaluateConfig(sentences=10**6))
    new = max(case.target.speaker for case in cases)
    enrolment = choose_enrolment(utterances_of(speech / "digits"), cases, seed=0)
    others = [case for case in cases if case.target.speaker != new]
    return others, [case for case in cases if case.target.speaker == new], enrolment


def _scores(
    bundle: Bundle, cases: list[EvalCase], enrolment: list[Utterance], config: EvaluateConfig
) -> dict[str, Any]:
    keep_freed_memory()
    with Cache("transcripts") as cache:
        rows = list(manifest_rows(paths.MANIFEST))
        context = TaskContext(
            bundle, cases[: config.task_sentences], rows, enrolment, config, cache
        )
        scores = score_tasks(context)[0]
    print(json.dumps(scores), flush=True)  # with the intervals
    return scores


def _only_speaking(bundle: Bundle) -> Bundle:
    return replace(bundle, description=bundle.description.model_copy(update={"tasks": (SPEAK,)}))


def task_results(plan: Plan, speech: Path) -> list[Result]:
    cases, _, enrolment = _cases(speech)
    scores = _scores(load_bundle(paths.MODEL, best_device()), cases, enrolment, plan.judges)
    flat = {
        f"{task}_{name}": value
        for task, own in scores.items()
        for name, value in own.items()
        if name != "intervals"
    }

    if flat["continuation_wer"] is not None:  # as if the given third had none of the errors
        flat["continuation_wer_of_rest"] = round(flat["continuation_wer"] * 3 / 2, 4)

    def versus(name: str, other: str, ratio: bool = False) -> float | None:
        if flat.get(name) is None or flat.get(other) is None:
            return None
        return float(round(flat[name] / flat[other] if ratio else flat[name] - flat[other], 4))

    return [
        *(Result(name, value) for name, value in flat.items()),
        at_most(
            "continuation_wer_over_speak", versus("continuation_wer_of_rest", "speak_wer"), 0.10
        ),
        at_most(
            "denoise_distance_ratio",
            versus("denoise_distance", "denoise_distance_input", True),
            2 / 3,
        ),
        below(
            "remove_speech_distance_ratio",
            versus("remove_speech_distance", "remove_speech_distance_input", True),
            1,
        ),
        below("extract_wer_over_mixture", versus("extract_wer", "extract_wer_input"), 0),
        *(at_least(f"{task}_heard", flat.get(f"{task}_new_word_heard"), 0.8) for task in _EDITS),
        *(at_least(f"{task}_rest_kept", flat.get(f"{task}_untouched"), 1) for task in _EDITS),
        *(at_least(f"{task}_most_kept", flat.get(f"{task}_kept_share"), 0.5) for task in _EDITS),
        below("transcribe_word_error", flat.get("transcribe_wer"), 0.10),
        at_most("convert_wer_over_speak", versus("convert_wer", "speak_wer"), 0.10),
        at_least("convert_nearer_the_prompt", flat.get("convert_nearer_prompt"), 0.8),
    ]


def tuning_results(plan: Plan, speech: Path, corpus: Path) -> list[Result]:
    options = ("--model", str(paths.MODEL), "--corpus", str(corpus), "--no-evaluate", *plan.tuning)
    minutes = run_module("valle", "finetune", *options)
    file, (others, own, enrolment) = (
        paths.FINETUNED / corpus.name / paths.ADAPTER,
        _cases(speech),
    )
    base = load_bundle(paths.MODEL, best_device())
    tuned = adapted(base, read_adapter(file), str(file))
    fewer = plan.judges.model_copy(update={"task_sentences": plan.new_voice_sentences})
    usual = _scores(_only_speaking(base), others, enrolment, plan.judges)[SPEAK]
    decoder_alone = replace(base, codec=tuned.codec)
    before, halfway, after = (
        _scores(_only_speaking(b), own, enrolment, fewer)[SPEAK]
        for b in (base, decoder_alone, tuned)
    )
    gap = None if after["wer"] is None else round(after["wer"] - usual["wer"], 4)
    return [
        below("tuning_minutes", round(minutes, 2), 3),
        Result("adapter_kilobytes", file.stat().st_size // 1000),
        *(Result(f"new_voice_{name}_before", before[name]) for name in ("wer", "right_speaker")),
        *(Result(f"new_voice_{n}_decoder_alone", halfway[n]) for n in ("wer", "right_speaker")),
        Result("new_voice_wer", after["wer"]),
        at_least("new_voice_right_speaker", after["right_speaker"], 0.8),
        at_most("new_voice_wer_over_others", gap, 0.10),
    ]
