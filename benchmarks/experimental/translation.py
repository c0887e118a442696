"""English digits into German and French, in one model. eSpeak says the targets."""

import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, cast

from benchmarks.experimental.templates import TemplateRecogniser
from benchmarks.projects import inside, make_project, run_module
from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least, at_most
from valle.audio.clip import Audio, file_content, resample
from valle.bundle import load_bundle
from valle.corpus.layouts.pairs import COLUMNS
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.scores import Ratios, summary
from valle.evaluate.tasks import TaskContext, TaskResult, score_tasks
from valle.experiments.translation import Translate, bleu, chrf
from valle.hardware import best_device
from valle.judge.wer import word_errors
from valle.pipeline import paths
from valle.pipeline.presets import Preset
from valle.progress import with_progress
from valle.storage.cache import Cache
from valle.storage.hashing import hash_fraction
from valle.text import espeak

_ENGLISH = "zero one two three four five six seven eight nine"
WORDS = {
    "de": "null eins zwei drei vier f\u00fcnf sechs sieben acht neun",
    "fr-fr": "z\u00e9ro un deux trois quatre cinq six sept huit neuf",
}
_RATE, _WORDS_PER_MINUTE = 16_000, 140


@dataclass(frozen=True)
class Plan:
    changes: Mapping[str, object] = field(default_factory=dict)
    judges: EvaluateConfig = field(default_factory=EvaluateConfig)
    trained: int | None = None  # recordings; by default all
    tested: int = 150
    heard: int = 30  # by Whisper too, each in both languages


def run(folder: Path, plan: Plan | None = None) -> list[Result]:
    plan, speech = plan or Plan(), speech_folder()
    for name, count in (("digits", plan.trained), ("digits_test", plan.tested)):
        write_pairs(folder / name, _shuffled(utterances_of(speech / name))[:count])
    make_project(folder / "project", Preset.TRANSLATION, folder / "digits", plan.changes)
    with inside(folder / "project"):
        minutes = run_module("dvc", "repro")
        return [Result("translation_minutes", round(minutes, 1)), *results_of(folder, plan)]


def _shuffled(utterances: Sequence[Utterance]) -> list[Utterance]:
    """A source's pairs stay together."""
    return sorted(utterances, key=lambda u: hash_fraction(u.id.partition(">")[0]))


def _said(text: str, language: str) -> Audio:
    """With commas, since French would join the words and change their sounds."""
    said = espeak.speak(text.replace(" ", ", "), language, "m3", _WORDS_PER_MINUTE, 45)
    return Audio(resample(said, _RATE), _RATE)


def write_pairs(folder: Path, sources: Sequence[Utterance]) -> None:
    folder.mkdir(parents=True)
    rows = [(*COLUMNS, "speaker")]
    with zipfile.ZipFile(folder / "targets.zip", "w") as archive:
        for language, words in WORDS.items():
            glossary = dict(zip(_ENGLISH.split(), words.split(), strict=True))
            for source in sources:
                text, name = (
                    " ".join(glossary[w] for w in source.text.split()),
                    f"{language}/{source.id}.flac",
                )
                archive.writestr(name, file_content(_said(text, language), "FLAC"))
                rows.append((source.audio, text, f"targets.zip/{name}", language, "espeak"))
    (folder / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")


def results_of(folder: Path, plan: Plan) -> list[Result]:
    bundle, pairs = load_bundle(paths.MODEL, best_device()), utterances_of(folder / "digits_test")
    cases = [EvalCase(pair, pair, True, seed) for seed, pair in enumerate(_shuffled(pairs))]
    bundle = replace(bundle, description=bundle.description.changed({"tasks": ("translate",)}))
    with Cache("transcripts") as cache:
        context = TaskContext(bundle, cases[: len(WORDS) * plan.heard], [], [], plan.judges, cache)
        outputs = [
            Translate().evaluate(context, case)
            for case in with_progress(cases, "translating", len(cases))
        ]
        groups = {
            "text": _text_scores(outputs),
            "templates": _template_scores(outputs),
            "whisper": score_tasks(context)[0]["translate"],
        }
    results = [
        Result(f"translation_{group}_{name}{end}", value)
        for group, scores in groups.items()
        for name in ("sentences", *scores["intervals"])
        for end, value in _with_interval(scores, name)
    ]
    text, heard = groups["text"], groups["templates"]
    return [
        *results,
        at_least("translation_words_right", round(1 - text["wer"], 4), 0.85),
        at_least("translation_in_the_tags_language", text["in_language"], 0.99),
        at_most("translation_round_trip_wer", heard["wer_codec"], 0.15),  # or the judge is deaf
        at_most("translation_wer_over_codec", round(heard["wer"] - heard["wer_codec"], 4), 0.15),
    ]


def _with_interval(scores: dict[str, Any], name: str) -> list[tuple[str, float | None]]:
    ends = (scores["intervals"].get(name) or {}).items()
    return [("", scores[name]), *((f"_{end}", value) for end, value in ends)]


def _compared(cases: Sequence[TaskResult], texts: Sequence[str]) -> dict[str, Ratios]:
    wanted, languages = [c.text for c in cases], [c.case.target.language for c in cases]
    vocabularies = [set(WORDS[language].split()) for language in languages]
    pairs = zip(texts, vocabularies, strict=True)
    return {
        "wer": list(map(word_errors, wanted, texts, languages)),
        "in_language": [(bool(text) and set(text.split()) <= own, 1) for text, own in pairs],
        "bleu": [(bleu(texts, wanted, languages), 1)],
        "chrf": [(chrf(texts, wanted), 1)],
    }


def _text_scores(cases: Sequence[TaskResult]) -> dict[str, Any]:
    return summary(_compared(cases, [case.written for case in cases]), len(cases), seed=0)


def _template_scores(cases: Sequence[TaskResult]) -> dict[str, Any]:
    """Each word has two templates, since a comma changes its tune."""
    words = [(word, language) for language, own in WORDS.items() for word in own.split()]
    hear = TemplateRecogniser(
        (w, _said(w + end, own)) for w, own in words for end in ("", ",")
    ).hear
    heard = [hear(cast(Audio, case.output)) for case in cases]
    controls = {
        "real": [hear(read_recording(case.case.target)) for case in cases],
        "codec": [hear(cast(Audio, case.reference)) for case in cases],
        "shuffled": heard[len(WORDS) :] + heard[: len(WORDS)],
    }
    ratios = {f"wer_{name}": _compared(cases, texts)["wer"] for name, texts in controls.items()}
    return summary(_compared(cases, heard) | ratios, len(cases), seed=0)
