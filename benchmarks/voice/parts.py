"""`make bench B=voice`, or some of its parts, as in `B="voice pipeline flow"`."""

import os
import shutil
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property
from pathlib import Path
from unittest import mock

import valle
from benchmarks.metering import metered
from benchmarks.projects import make_project
from benchmarks.results import FOLDER, Result, at_least, at_most, below
from benchmarks.speed.timing import threads
from benchmarks.voice import components
from benchmarks.voice.scoring import HARD_TEXTS, Judges, Scores, prepared
from valle import Audio, ValleError
from valle.allocator import keep_freed_memory
from valle.codec.base import encode_audio
from valle.codec.store import load_codec
from valle.corpus.piper import Piper
from valle.corpus.recordings import read_recording
from valle.hardware import best_device, has_native_bf16
from valle.params import PARAMS_FILE
from valle.pipeline import paths
from valle.pipeline.overrides import change_params
from valle.pipeline.presets import Preset
from valle.progress import with_progress
from valle.storage.cache import Cache

_HOME = FOLDER / "voice"
_REFERENCES = 40
# base-en has heard Kathleen, so these start from scratch. One voice needs no larger model.
_FLOW = {
    "model": {"recipe": "flow", "width": 256, "layers": 6},
    **{"train.warm_start": {}, "train.epochs": 80},
    **{"train.learning_rate": 0.005, "train.warmup_steps": 30},
}
# VALL-E's recipe at a size that a core trains in minutes, on the voice preset's data.
_AR_NAR = _FLOW | {
    "codec.mimi.levels": 8,
    "model": {"width": 160, "heads": 4, "layers": 2},
    **{"train.epochs": None, "train.patience": None, "train.steps": 1500},
    **{"train.pack_tokens": 2400, "train.nar_share": 0.8, "train.dropout": 0.05},
    "train.level_weights": [4, 3, 2, 1.5, 1, 1, 1],
    "train.prompt": {"min_seconds": 0.3, "max_seconds": 0.5},
    **{"train.prompt_dropout": 0.5, "monitor.samples": 0},
}
_RECIPES = {"unaligned": {}, "aligned": {"model.aligned": True, "model.codec_vectors": True}}


class _Benchmark:
    def __init__(self, speech: Path, cache: Cache) -> None:
        self._speech, self._cache, self._corpus = speech, cache, speech / "kathleen"
        self._training, self._test = prepared(self._corpus), prepared(speech / "kathleen_test")
        self._texts = [utterance.text for utterance in self._test]
        self._longer_texts = [utterance.text for utterance in prepared(speech / "unseen_speakers")]

    @cached_property
    def _judges(self) -> Judges:
        return Judges(self._training[:: len(self._training) // _REFERENCES], self._cache)

    def pipeline(self) -> list[Result]:
        """From recordings to report, with no cache but the downloads."""
        shutil.rmtree(project := (_HOME / "flow").resolve(), ignore_errors=True)
        project.mkdir(parents=True)
        init = metered(project, "-m", "valle", "init", ".", "--corpus", str(self._corpus))
        change_params(project / PARAMS_FILE, _FLOW)
        repro = metered(project, "-m", "dvc", "repro")
        (project / "repro.log").write_text(repro.output)
        minutes = round((init.seconds + repro.seconds) / 60, 1)
        return [
            at_most("minutes", minutes, 25)
            if has_native_bf16(best_device())
            else Result("minutes_without_bf16", minutes),
            at_most("gigabytes", round(repro.gigabytes, 2), 6),
        ]

    def flow(self) -> list[Result]:
        """The model that `pipeline` left."""
        project = _HOME / "flow"
        real = self._judges.score(self._texts, list(map(read_recording, self._test)))
        codec, say = self._round_trip(project), _speaker(project)
        own = self._judges.score(self._texts, _spoken(say, self._texts))
        longer = self._judges.words(self._longer_texts, _spoken(say, self._longer_texts))
        assert own.similarity is not None
        assert codec.similarity is not None
        return [
            *real.results("recordings"),
            *codec.results("round_trip_32_levels"),
            *own.results("flow"),
            *longer.results("flow_longer_texts"),
            at_most("flow_wer_minus_recordings", own.wer - real.wer, 0.02),
            at_least("flow_listening_score", own.mos, 4.15),
            at_most("round_trip_similarity_minus_flow", codec.similarity - own.similarity, 0.04),
            below("flow_wer_on_longer_texts", longer.wer, 0.07),
            at_most("flow_hard_texts_with_a_slip", self._slips(say), 1),
        ]

    def recipes(self) -> list[Result]:
        """Side by side, with a core each. They reuse any codes that `pipeline` made."""
        projects = {name: (_HOME / name).resolve() for name in _RECIPES}
        for name, project in projects.items():
            shutil.rmtree(project, ignore_errors=True)
            make_project(project, Preset.VOICE, self._corpus, _AR_NAR | _RECIPES[name])
            if (cache := _HOME / "flow" / ".valle" / "memo").is_dir():
                shutil.copytree(cache, project / ".valle" / "memo")
        one_core = {"VALLE_WORKERS": "1", "OMP_NUM_THREADS": "1"}
        with mock.patch.dict(os.environ, one_core), ThreadPoolExecutor(len(projects)) as pool:
            runs = pool.map(lambda p: metered(p, "-m", "dvc", "repro", "train"), projects.values())
            minutes = [round(run.seconds / 60, 1) for run in runs]
        codec, scores = self._round_trip(projects["aligned"]), dict[str, Scores]()
        results = codec.results("round_trip_8_levels")
        for (name, project), taken in zip(projects.items(), minutes, strict=True):
            scores[name] = self._judges.score(self._texts, _spoken(_speaker(project), self._texts))
            results += [Result(f"{name}_minutes", taken), *scores[name].results(name)]
        gap = scores["aligned"].wer - codec.wer
        return [*results, at_most("aligned_wer_minus_round_trip", gap, 0.06)]

    def piper(self) -> list[Result]:
        say = Piper().say
        own = self._judges.score(self._texts, _spoken(say, self._texts))
        longer = self._judges.words(self._longer_texts, _spoken(say, self._longer_texts))
        slips = Result("piper_hard_texts_with_a_slip", self._slips(say))
        return [*own.results("piper"), *longer.results("piper_longer_texts"), slips]

    def align(self) -> list[Result]:
        with threads(1):
            whole = components.aligning(self._training, "whole")
            return whole + components.aligning(self._training[::15], "5_minutes")

    def _round_trip(self, project: Path) -> Scores:
        codec = load_codec(project / paths.CODEC, best_device())
        codes = (encode_audio(codec, read_recording(utterance)) for utterance in self._test)
        clips = [Audio(codec.decode(each), codec.sample_rate) for each in codes]
        return self._judges.score(self._texts, clips)

    def _slips(self, say: Callable[[str], Audio]) -> int:
        return self._judges.slips(HARD_TEXTS, _spoken(say, HARD_TEXTS))


def _speaker(project: Path) -> Callable[[str], Audio]:
    voice, seeds = valle.load(project / paths.MODEL), iter(range(10**6))
    return lambda text: voice.synthesize(text, seed=next(seeds))


def _spoken(say: Callable[[str], Audio], texts: Sequence[str]) -> list[Audio]:
    return [say(text) for text in with_progress(texts, "speaking", len(texts))]


PARTS = ("pipeline", "flow", "recipes", "piper", "align")


def run(parts: Sequence[str] = PARTS) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"The benchmark has no part {unknown[0]!r}. Use {', '.join(PARTS)}.")
    speech = Path(os.environ.get("VALLE_SPEECH_DIR", "")).resolve()
    if not (speech / "kathleen").is_dir():
        raise ValleError("Set VALLE_SPEECH_DIR to the recordings that docs/quality.md describes.")
    keep_freed_memory()
    with Cache("transcripts") as cache:
        benchmark = _Benchmark(speech, cache)
        return [result for part in parts for result in getattr(benchmark, part)()]
