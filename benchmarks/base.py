"""`make bench B=base`, or some of its parts, as in `B="base cloning finetune"`."""

import csv
import json
import os
import shutil
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

import valle
from benchmarks.metering import metered
from benchmarks.projects import make_project
from benchmarks.recordings import speech_folder
from benchmarks.results import FOLDER, Result, at_least, at_most, below
from benchmarks.voice.scoring import Judges, Scores, prepared
from valle import Audio, ValleError, Voice
from valle.allocator import keep_freed_memory
from valle.base_model import BASE_FOLDER, BASE_MODEL
from valle.corpus.demo import NARRATED
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.hardware import best_device, has_native_bf16
from valle.infer.prompts import fit_prompt
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.presets import Preset, params_file
from valle.pipeline.scaffold import NARRATOR_CORPUS, create_project
from valle.pipeline.shell import run_command
from valle.progress import with_progress
from valle.storage.cache import Cache
from valle.storage.hashing import hash_fraction

PARTS = ("cloning", "finetune", "from_base", "from_scratch", "demo", "installed")
MINUTES = (1, 5, 20, 77)

_HOME, _REPOSITORY = (FOLDER / "base").resolve(), Path(__file__).resolve().parent.parent
_PROMPT_SECONDS, _REFERENCES = 3, 40


class _Benchmark:
    def __init__(self, speech: Path, cache: Cache) -> None:
        self._speech, self._cache = speech, cache

    def cloning(self) -> list[Result]:
        """Similarity is to the whole recording that the prompt was cut from."""
        targets = prepared(self._speech / "unseen_speakers")
        by_speaker = defaultdict(list)
        for utterance in targets:
            by_speaker[utterance.speaker].append(utterance)
        groups = (by_speaker[u.speaker] for u in targets)
        others = [own[own.index(u) - 1] for u, own in zip(targets, groups, strict=True)]
        judges, texts = Judges(others, self._cache, paired=True), [u.text for u in targets]
        recordings = list(map(read_recording, targets))
        real = judges.score(texts, recordings)
        own = judges.score(
            texts, _spoken(valle.load(BASE_MODEL), texts, list(map(_prompt, others)))
        )
        speakers = list(by_speaker)
        before = (by_speaker[speakers[speakers.index(u.speaker) - 1]] for u in targets)
        strangers = [read_recording(own[n % len(own)]) for n, own in enumerate(before)]
        return [
            *real.results("unseen_recordings"),
            *own.results("cloned"),
            Result("another_speaker_similarity", round(judges.similarity(strangers), 4)),
            at_most("cloned_wer_minus_recordings", own.wer - real.wer, 0.015),
            at_least("cloned_listening_score", own.mos, 3.9),
            at_least("cloned_similarity", own.similarity, 0.75),
        ]

    def finetune(self) -> list[Result]:
        """From an empty folder and no cache but the downloads, without its own evaluation."""
        corpus, home = self._speech / "slt", _emptied("finetune")
        training, test = prepared(corpus), prepared(self._speech / "slt_test")
        run = metered(home, "-m", "valle", "finetune", "--corpus", str(corpus), "--no-evaluate")
        tuned = valle.load(BASE_MODEL, adapter=home / paths.FINETUNED / "slt" / paths.ADAPTER)
        judges, texts = Judges(training[:_REFERENCES], self._cache), [u.text for u in test]
        real = judges.score(texts, list(map(read_recording, test)))
        prompts = [_prompt(utterance) for utterance in training[-len(texts) :]]
        prompted = judges.score(texts, _spoken(valle.load(BASE_MODEL), texts, prompts))
        own = judges.score(texts, _spoken(tuned, texts))
        return [
            *real.results("slt_recordings"),
            *prompted.results("slt_prompted"),
            *own.results("slt_tuned"),
            at_most("finetune_minutes", round(run.seconds / 60, 1), 4),
            at_most("tuned_wer_minus_recordings", own.wer - real.wer, 0.02),
            at_least("tuned_listening_score_minus_prompted", _gap(own.mos, prompted.mos), 0),
            at_most(
                "recordings_similarity_minus_tuned", _gap(real.similarity, own.similarity), 0.06
            ),
        ]

    def from_base(self) -> list[Result]:
        """base-en has heard Kathleen, so this starts from its first training, which has not."""
        base = Path(
            os.environ.get("VALLE_FIRST_TRAINING") or _REPOSITORY / "models/base-en" / paths.MODEL
        )
        if not base.is_dir():
            raise ValleError(f"{base}: no model. Run `dvc repro train` in models/base-en first.")
        real = self._kathleen_judges.score(
            self._kathleen_texts, list(map(read_recording, self._kathleen_test))
        )
        shipped = self._score_kathleen(valle.load(BASE_MODEL))
        amounts = self._amounts("from_base", {"train.warm_start.from": str(base.resolve())})
        return [*real.results("kathleen_recordings"), *shipped.results("default_voice"), *amounts]

    def from_scratch(self) -> list[Result]:
        start = read_params(params_file(Preset.VOICE)).train.warm_start
        assert start.otherwise is not None
        own = start.otherwise.model_dump(exclude_none=True)
        return self._amounts(
            "from_scratch", {"train.warm_start": {}} | {f"train.{n}": x for n, x in own.items()}
        )

    def demo(self) -> list[Result]:
        """Scored on sentences with a word that its corpus lacks."""
        create_project(home := _emptied("demo"), Preset.VOICE, None, own_repository=True)
        minutes = round(metered(home, "-m", "valle", "demo").seconds / 60, 1)
        known = set(_words(NARRATED.read_text()))
        texts = [text for text in self._kathleen_texts if set(_words(text)) - known]
        judges = Judges(prepared(home / NARRATOR_CORPUS)[:_REFERENCES], self._cache)
        own = judges.score(texts, _spoken(valle.load(home / paths.MODEL), texts))
        return [
            at_most("demo_minutes", minutes, 6)
            if has_native_bf16(best_device())
            else Result("demo_minutes_without_bf16", minutes),
            Result("demo_sentences", len(texts)),
            *own.results("demo"),
            below("demo_wer_on_new_words", own.wer, 0.1),
        ]

    def installed(self) -> list[Result]:
        """Only valle is installed anew. Its dependencies are this environment's."""
        results = []
        with tempfile.TemporaryDirectory() as scratch:
            home = Path(scratch)
            pip = (sys.executable, "-m", "pip")
            run_command(home, *pip, "wheel", "--quiet", "--no-deps", str(_REPOSITORY))
            sources = {"wheel": str(next(home.glob("*.whl"))), "git": f"git+{_REPOSITORY.as_uri()}"}
            for name, source in sources.items():
                run_command(home, *pip, "install", "--quiet", "--no-deps", "--target", name, source)
                (empty := home / f"{name}-user").mkdir()
                began, say = time.monotonic(), ("valle", "say", "Any sentence.", "-o", "out.wav")
                run_command(empty, "env", f"PYTHONPATH={home / name}", sys.executable, "-m", *say)
                results.append(below(f"say_seconds_from_{name}", time.monotonic() - began, 10))
        size = sum(file.stat().st_size for file in BASE_FOLDER.rglob("*") if file.is_file())
        return [*results, at_most("megabytes", size / 1e6, 20)]

    def _amounts(self, name: str, changes: dict[str, object]) -> list[Result]:
        """The voice preset on parts of Kathleen's corpus. Each holds the smaller ones."""
        results = []
        for minutes in MINUTES:
            home = _emptied(f"{name}-{minutes}")
            make_project(home, Preset.VOICE, self._part(minutes), changes | {"monitor.samples": 0})
            (home / ".valle").mkdir()
            (home / ".valle/memo").symlink_to(_made(_HOME / "memo"))  # so each is encoded once
            metered(home, "-m", "dvc", "repro", "augment")
            run = metered(home, "-m", "valle", "train")
            steps = json.loads((home / paths.MODEL / "bundle.json").read_bytes())["provenance"][
                "step"
            ]
            own = self._score_kathleen(valle.load(home / paths.MODEL)).results(
                f"{name}_{minutes}_minutes"
            )
            own += [
                Result(f"{name}_{minutes}_minutes_{n}", x)
                for n, x in (("steps", steps), ("training_seconds", round(run.seconds)))
            ]
            print(*own, sep="\n", flush=True)  # the next may take long
            results += own
        return results

    def _part(self, minutes: int) -> Path:
        if minutes == MINUTES[-1]:
            return self._speech / "kathleen"
        ordered = sorted(self._kathleen, key=lambda u: hash_fraction("amount", u.id))
        count = int(np.searchsorted(np.cumsum([u.duration for u in ordered]), 60 * minutes))
        with (table := _made(_HOME / f"kathleen-{minutes}") / "metadata.csv").open("w") as file:
            csv.writer(file).writerows(
                [
                    ("file_name", "text", "speaker"),
                    *((Path(u.audio).name, u.text, u.speaker) for u in ordered[:count]),
                ]
            )
        for utterance in ordered[:count]:
            shutil.copyfile(utterance.audio, table.with_name(Path(utterance.audio).name))
        return table.parent

    def _score_kathleen(self, voice: Voice) -> Scores:
        return self._kathleen_judges.score(
            self._kathleen_texts, _spoken(voice, self._kathleen_texts)
        )

    @cached_property
    def _kathleen(self) -> list[Utterance]:
        return prepared(self._speech / "kathleen")

    @cached_property
    def _kathleen_test(self) -> list[Utterance]:
        return prepared(self._speech / "kathleen_test")

    @cached_property
    def _kathleen_texts(self) -> list[str]:
        return [utterance.text for utterance in self._kathleen_test]

    @cached_property
    def _kathleen_judges(self) -> Judges:
        return Judges(self._kathleen[:: len(self._kathleen) // _REFERENCES], self._cache)


def _prompt(utterance: Utterance) -> Audio:
    return fit_prompt(read_recording(utterance), _PROMPT_SECONDS, utterance.id)[0]


def _spoken(voice: Voice, texts: Sequence[str], prompts: Sequence[Audio] = ()) -> list[Audio]:
    return [
        voice.synthesize(text, prompts[number] if prompts else None, seed=number)
        for number, text in with_progress(enumerate(texts), "speaking", len(texts))
    ]


def _gap(one: float | None, other: float | None) -> float | None:
    return None if one is None or other is None else one - other


def _words(text: str) -> list[str]:
    return "".join(c if c.isalpha() else " " for c in text.lower()).split()


def _made(folder: Path) -> Path:
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def _emptied(name: str) -> Path:
    shutil.rmtree(_HOME / name, ignore_errors=True)
    return _made(_HOME / name)


def run(parts: Sequence[str] = PARTS) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"The benchmark has no part {unknown[0]!r}. Use {', '.join(PARTS)}.")
    keep_freed_memory()
    with Cache("transcripts") as cache:
        benchmark = _Benchmark(speech_folder(), cache)
        return [result for part in parts for result in getattr(benchmark, part)()]
