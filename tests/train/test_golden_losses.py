"""Checkpoints resume across upgrades, so a training version must keep its losses.

If a change is meant to alter them, raise TRAINING_VERSION, and write the file again with
`python -m tests.train.test_golden_losses`. Adding a case needs no new version.
"""

import json
import shutil
import tempfile
from contextlib import chdir
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch

from tests.projects import ALIGNED, FLOW, run_stages, set_params
from tests.training import train
from tests.variants.test_every_variant import ROUGH, VARIANTS
from valle.align.store import write_alignment
from valle.corpus.manifest import read_manifest
from valle.stages import places
from valle.train.key import TRAINING_VERSION

GOLDEN = Path(__file__).with_name("golden_losses.json")
RELEASE = Path(__file__).parent.parent / "released/0.1.0"  # stored, so no processor changes it
SHORT = {"model.width": 16, "model.layers": 2, "steps": 4, "learning_rate": 0.02}
TASKS = dict.fromkeys(["speak", "continuation", "extract", "edit", "transcribe", "convert"], 1)
TUNED = {"model.layers": 1, "warm_start.from": str(places.MODEL)}
CASES = {
    "default": {},
    "muon": {"optimizer": "muon", "dropout": 0.1, "label_smoothing": 0.1, "packs_per_step": 2},
    "joined": {"join.share": 0.5, "prompt.pieces": 2, "loss_weights": {"text": 1, "prompt": 1}},
    "aligned": ALIGNED,
    "flow": FLOW | {"model.flow.components": 4, "optimizer": "muon"},
    "tasks": {"tasks": TASKS, "packs_per_step": 3},
    "lora": TUNED | {"model.lora.rank": 2},
    "hypernet": TUNED | {"model.hypernet.rank": 2, "prompt_dropout": 0},
    **{name: settings for name, settings in VARIANTS.items() if name not in ROUGH},
}


def make_project(folder):
    shutil.copytree(RELEASE, folder, dirs_exist_ok=True)
    with chdir(folder):
        rows = read_manifest(places.MANIFEST)
        counts = [1 + len(row.phonemes.split()) for row in rows]
        even = (np.full(n, int(100 * r.duration / n)) for r, n in zip(rows, counts, strict=True))
        write_alignment(places.ALIGNMENT, places.MANIFEST, zip(rows, even, strict=True))
        set_params({"train.tasks": TASKS})
        run_stages("hdf5", "augment")
    return folder


def signed_eigh(matrix, eigh=torch.linalg.eigh):
    """The signs of eigenvectors differ between processors."""
    values, vectors = eigh(matrix)
    return values, vectors * vectors.gather(0, vectors.abs().argmax(0, keepdim=True)).sign()


def losses(settings):
    with mock.patch("torch.linalg.eigh", signed_eigh):
        record = train(**SHORT | settings)
    assert record.first_step == 0
    return {name: record.curve(name) for name in ("train_loss", "gradient_norm", "validation_loss")}


@pytest.fixture(scope="module")
def golden_project(tmp_path_factory):
    return make_project(tmp_path_factory.mktemp("golden"))


@pytest.mark.parametrize("name", CASES)
def test_the_losses_are_those_of_this_training_version(name, golden_project, monkeypatch):
    monkeypatch.chdir(golden_project)
    golden = json.loads(GOLDEN.read_text())
    assert golden["training_version"] == TRAINING_VERSION
    for curve, values in losses(CASES[name]).items():
        assert values == pytest.approx(golden[name][curve], rel=5e-4), __doc__


def test_version_1_trains_as_the_first_release_did(empty_state):
    shutil.copytree(RELEASE, ".", dirs_exist_ok=True)
    shutil.copytree(empty_state, ".valle")
    run_stages("train")
    before = json.loads(Path("checkpoint/checkpoint.json").read_text())["state"]["history"]
    wanted = [row["validation_loss"] for row in before if "validation_loss" in row]
    found = [row["validation_loss"] for row in json.loads(places.CURVES.read_text())]
    assert found == pytest.approx(wanted, rel=5e-4)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, chdir(make_project(scratch)):
        cases = {"training_version": TRAINING_VERSION} | {n: losses(c) for n, c in CASES.items()}
    lines = (f"  {json.dumps(name)}: {json.dumps(case)}" for name, case in cases.items())
    GOLDEN.write_text("{\n" + ",\n".join(lines) + "\n}\n")
