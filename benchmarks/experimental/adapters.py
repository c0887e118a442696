"""A model of many eSpeak voices, then its hypernetwork; scored on voices that neither heard."""

import json
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from benchmarks.projects import inside, make_project, run_module
from benchmarks.results import Result, at_least
from valle.corpus.demo import synthesise_corpus
from valle.corpus.manifest import read_manifest
from valle.pipeline import paths
from valle.pipeline.presets import Preset
from valle.storage.hashing import hash_fraction

# eSpeak's variants, without those that whisper, play a robot or are another's sibling.
_VARIANTS = (
    "Alex Alicia Andrea Andy Annie Denis Diogo Gene Henrique Hugo Jacky Lee Marco Mario Michael "
    "Mike Nguyen Reed Storm Tweaky adam anika announcer antonio aunty belinda benjamin boris "
    "caleb croak david ed edward f1 f2 f3 f4 f5 grandma grandpa gustave ian iven john "
    "kaukovalta klatt linda m1 m2 m3 m4 m5 m6 m7 m8 marcelo max michel miguel norbert pablo "
    "paul pedro quincy rob robert sandro shelby steph travis victor "
)
_SHARED = {
    "corpus.language": "en-us",
    "metadata.unseen_speaker_share": 0.2,
    "evaluate.sentences": 4,
}


@dataclass(frozen=True)
class Plan:
    sentences: int = 2400
    shared: Mapping[str, object] = field(default_factory=dict)  # changes to both projects
    base: Mapping[str, object] = field(default_factory=lambda: {"monitor.samples": 0})


def run(folder: Path, plan: Plan | None = None) -> list[Result]:
    plan, corpus = plan or Plan(), folder / "voices"
    pitches = {name: 30 + int(40 * hash_fraction("pitch", name)) for name in _VARIANTS.split()}
    synthesise_corpus(corpus, plan.sentences, pitches)
    make_project(folder / "base", Preset.DEMO, corpus, {**_SHARED, **plan.shared, **plan.base})
    with inside(folder / "base"):
        run_module("dvc", "repro", "train")
        heard = {u.speaker for u in read_manifest(paths.MANIFEST) if u.split != "test"}
    make_project(folder / "project", Preset.ADAPTERS, corpus, {**_SHARED, **plan.shared})
    shutil.copytree(folder / "base" / paths.MODEL, folder / "project" / "base")
    with inside(folder / "project"):
        run_module("dvc", "repro")
        heard |= {u.speaker for u in read_manifest(paths.MANIFEST) if u.split != "test"}
        scores = json.loads(paths.METRICS.read_bytes())["tasks"]["adapters"]
    print(json.dumps(scores), flush=True)
    results = [
        at_least("adapters_voices", len(pitches), 60),
        Result("adapters_voices_trained", len(heard)),
        Result("adapters_voices_scored", scores["speakers"]),
        at_least("adapters_voices_never_trained", len(pitches) - len(heard), scores["speakers"]),
    ]
    for name, interval in scores["intervals"].items():
        low, high = (Result(f"adapters_{name}_{end}", interval[end]) for end in ("low", "high"))
        if "_over_" in name:
            low = Result(low.name, low.value, "> 0", interval["low"] > 0)
        results += [Result(f"adapters_{name}", scores[name]), low, high]
    return results
