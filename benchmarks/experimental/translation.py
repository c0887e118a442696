"""English digits into German and French, in one model. eSpeak says the targets."""

import json
import zipfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from benchmarks.projects import inside, make_project, run_module
from benchmarks.recordings import speech_folder, utterances_of
from benchmarks.results import Result, at_least, at_most
from valle.audio.clip import Audio, file_content, resample
from valle.bundle import load_bundle
from valle.corpus.layouts.pairs import COLUMNS
from valle.corpus.manifest import read_original
from valle.corpus.noises import Noises
from valle.corpus.records import Utterance
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.scores import Ratios, summary
from valle.evaluate.task_scores import score_tasks
from valle.evaluate.task_trials import Panel
from valle.evaluate.trials import Trial
from valle.hardware import best_device
from valle.infer.translating import translated_text
from valle.judge import translations
from valle.judge.words import word_errors
from valle.project.presets import Preset
from valle.stages import places
from valle.storage.hashing import hash_fraction
from valle.storage.state import Memo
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
    written: int | None = None
    heard: int = 30  # of those, each in both languages


def run(folder: Path, plan: Plan | None = None) -> list[Result]:
    plan, speech = plan or Plan(), speech_folder()
    for name, count in (("digits", plan.trained), ("digits_test", plan.written)):
        write_pairs(folder / name, _shuffled(utterances_of(speech / name))[:count])
    make_project(folder / "project", Preset.TRANSLATION, folder / "digits", plan.changes)
    with inside(folder / "project"):
        minutes = run_module("dvc", "repro")
        return [Result("translation_minutes", round(minutes, 1)), *results_of(folder, plan)]


def _shuffled(utterances: Sequence[Utterance]) -> list[Utterance]:
    """A source's pairs stay together."""
    return sorted(utterances, key=lambda u: hash_fraction(u.id.partition(">")[0]))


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
                # With commas, since French would join the words and change their sounds.
                said = espeak.speak(text.replace(" ", ", "), language, "m3", _WORDS_PER_MINUTE, 45)
                archive.writestr(name, file_content(Audio(resample(said, _RATE), _RATE), "FLAC"))
                rows.append((source.audio, text, f"targets.zip/{name}", language, "espeak"))
    (folder / "pairs.tsv").write_text("".join("\t".join(row) + "\n" for row in rows), "utf-8")


def results_of(folder: Path, plan: Plan) -> list[Result]:
    bundle, pairs = load_bundle(places.MODEL, best_device()), utterances_of(folder / "digits_test")
    trials = [Trial(pair, pair, True, seed) for seed, pair in enumerate(_shuffled(pairs))]
    bundle = replace(bundle, description=bundle.description.changed({"tasks": ("translate",)}))
    with Memo("transcripts") as memo:
        panel = Panel(bundle, trials[: len(WORDS) * plan.heard], Noises([]), [], plan.judges, memo)
        texts = [
            translated_text(panel.narrator, read_original(pair), pair.language) for pair in pairs
        ]
        text, speech = _text_scores(pairs, texts), score_tasks(panel)[0]["translate"]
    print(json.dumps({"text": text, "speech": speech}), flush=True)  # with the intervals
    gap = None if speech["wer"] is None else round(speech["wer"] - speech["wer_codec"], 4)
    of_speech = ("sentences", "wer", "wer_codec", "speech_bleu", "speech_chrf")
    return [
        *(Result(f"translation_text_{name}", text[name]) for name in ("sentences", "bleu", "chrf")),
        at_least("translation_text_words_right", round(1 - text["wer"], 4), 0.85),
        at_least("translation_in_the_tags_language", text["in_language"], 0.99),
        *(Result(f"translation_speech_{n.removeprefix('speech_')}", speech[n]) for n in of_speech),
        at_most("translation_speech_wer_over_codec", gap, 0.15),
    ]


def _text_scores(pairs: Sequence[Utterance], texts: Sequence[str]) -> dict[str, Any]:
    wanted, languages = [pair.text for pair in pairs], [pair.language for pair in pairs]
    vocabularies = [set(WORDS[language].split()) for language in languages]
    ratios: dict[str, Ratios] = {
        "wer": list(map(word_errors, wanted, texts, languages)),
        "in_language": [
            (set(t.split()) <= own, 1) for t, own in zip(texts, vocabularies, strict=True)
        ],
        "bleu": [(translations.bleu(texts, wanted, languages), 1)],
        "chrf": [(translations.chrf(texts, wanted), 1)],
    }
    return summary(ratios, len(pairs), seed=0)
