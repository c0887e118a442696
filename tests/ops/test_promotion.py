"""The gate on registered models that really speak, without a scheduler."""

import json
import shutil
from contextlib import chdir
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.projects import NO_RECOGNISER, run_stages, set_params, write_params
from tests.whistling import RECIPE, recordings
from valle import ValleError
from valle.addresses import fetch
from valle.corpus.manifest import read_manifest
from valle.ops import inputs
from valle.ops.promotion import apply_gate_result, load_version, run_gate
from valle.ops.registration import register
from valle.params import read_params
from valle.pipeline import paths
from valle.storage.files import write_bytes
from valle.tracking.registry import Registry
from valle.tracking.store import connect

REGISTRY = Registry("valle")


def train_and_register(changes):
    set_params(changes)
    run_stages("metadata", "hdf5", "train")
    params = read_params()
    state = {"commit": "c", "inputs": "i", "shapes": inputs.compatibility_tags(params)}
    return register(
        SimpleNamespace(params=params, get_state=state.get, branch="b", root=Path.cwd())
    )


@pytest.fixture(scope="module")
def registered(tmp_path_factory, empty_state):
    """Version 1 trained on more texts than the later manifest does, and 2 began from it."""
    with chdir(folder := tmp_path_factory.mktemp("registered")):
        shutil.copytree(empty_state, ".valle")
        for name, content in recordings(range(100)):
            write_bytes(Path("corpus", name), content)
        write_params(RECIPE | {"corpus.path": "corpus", "codec.embedded.steps": 60})
        set_params({"registry.sentences": 4, "registry.min_sentences": 4})
        run_stages("metadata", "codec")
        train_and_register({"metadata.test_share": 0.1})
        new_to_all = {u.id for u in read_manifest(paths.MANIFEST) if u.split == "test"}
        train_and_register({"metadata.test_share": 0.3, "train.warm_start.from": "models:/valle/1"})
    return folder, new_to_all


@pytest.fixture(autouse=True)
def new_to_all(registered, tmp_path):
    shutil.copytree(registered[0], tmp_path, dirs_exist_ok=True)
    from mlflow.tracking._tracking_service.utils import _artifact_repos_cache

    _artifact_repos_cache.clear()  # in this process, MLflow would still write to the original
    return registered[1]


def judged(number, changes=None):
    set_params(changes or {})
    verdict = run_gate(REGISTRY.get(str(number)), read_params())
    apply_gate_result(verdict, "these inputs")
    return REGISTRY.get(str(number))


def test_no_sentence_is_scored_that_a_model_or_its_parent_has_seen(new_to_all):
    version = judged(2, {"registry.sentences": 200})
    record = Path(connect()[0].download_artifacts(version.run_id, "gate/2.json", "."))
    assert {row["id"] for row in json.loads(record.read_text())["sentences"]} == new_to_all
    assert sum(u.split == "test" for u in read_manifest(paths.MANIFEST)) > len(new_to_all) + 5
    assert version.aliases == ("champion",)


def test_nor_one_that_an_unregistered_parent_was_trained_on():
    parent = load_version(REGISTRY.get("1"))
    folder = shutil.copytree(fetch(REGISTRY.get("1").pinned), "parent")
    child = train_and_register(
        {"train.warm_start.from": folder, "train.steps": 3, "registry.name": "other"}
    )
    set_params({"registry.sentences": 200})
    run_gate(child, read_params())
    record = Path(connect()[0].download_artifacts(child.run_id, "gate/1.json", "."))
    scored = {row["id"] for row in json.loads(record.read_text())["sentences"]}
    tests = [u for u in read_manifest(paths.MANIFEST) if u.split == "test"]
    trained = {u.id for u in tests if parent.trained_on.has("text", u.text)}
    assert trained
    assert scored == {u.id for u in tests} - trained


@pytest.mark.parametrize(
    ("changes", "verdict", "words"),
    [
        ({"registry.first_max_wer": 0.01}, "refused", "above the limit of 1%"),
        ({"evaluate.recogniser": NO_RECOGNISER}, "unscored", "No word error was measured."),
        ({"evaluate.recogniser": "plugin:os"}, "unscored", "plugin:os cannot be loaded"),
        ({"registry.sentences": 50, "registry.min_sentences": 50}, "unscored", "Add recordings"),
    ],
)
def test_a_refusal_is_recorded_and_only_a_scored_one_counts_as_judged(changes, verdict, words):
    version = judged(1, changes)
    assert (version.aliases, version.tags["valle.verdict"]) == (("challenger",), verdict)
    assert words in version.tags["valle.reason"]
    assert (REGISTRY.last_judged() == "these inputs") == (verdict == "refused")


def test_the_gate_gives_way_to_what_a_person_has_decided():
    verdict = run_gate(REGISTRY.get("2"), read_params())
    REGISTRY.promote(REGISTRY.get("1"), "By hand, meanwhile.")
    with pytest.raises(ValleError, match="The champion changed"):
        apply_gate_result(verdict, "inputs")
    REGISTRY.promote(REGISTRY.get("2"), "")
    REGISTRY.roll_back()
    assert judged(2).tags["valle.verdict"] == "rolled back"
    assert REGISTRY.get("champion").number == 1


@pytest.mark.parametrize(
    ("changes", "taken"),
    [
        ({}, {"codec.from", "train.warm_start.from"}),
        ({"model.layers": 2}, {"codec.from"}),
        ({"codec.embedded.levels": 3}, set()),
    ],
)
def test_the_champion_gives_only_what_the_params_still_ask_for(changes, taken):
    REGISTRY.promote(champion := REGISTRY.get("1"), "")
    set_params(changes | {"train.warm_start.from": None})
    params, written = read_params(), {}
    state = {"shapes": inputs.compatibility_tags(params)}
    work = SimpleNamespace(
        params=params, get_state=state.get, set_state=state.update, change_params=written.update
    )
    inputs.pin_models_once(work, codec=True, weights=True)
    assert written == dict.fromkeys(taken, f"models:/valle/1#{champion.fingerprint}")
