import json
import shutil
from pathlib import Path

import pytest
import torch

from tests.projects import run_stages, set_params
from tests.training import train, training_with
from valle import ValleError, load
from valle.bundle import open_bundle, read_weights
from valle.pipeline import paths

BARELY = {"steps": 1, "learning_rate": 1e-9}


@pytest.fixture
def parent(project):
    return Path(shutil.copytree(paths.MODEL, "parent"))


def taken(parent, **settings):
    weights, old = train(**BARELY, **settings).weights, read_weights(parent)
    alike = (n for n in old if n in weights and torch.allclose(weights[n], old[n], atol=1e-6))
    return set(alike)


def test_a_bundle_gives_all_its_weights_or_the_chosen_blocks(parent):
    everything, source = set(read_weights(parent)), {"warm_start.from": "parent"}
    assert taken(parent) == set()
    assert taken(parent, **source, **{"model.layers": 2}) == everything
    chosen = taken(parent, **source, **{"warm_start.blocks": ["transformer.blocks.0", "heads.1"]})
    assert chosen == {name for name in everything if name.startswith(("transformer.b", "heads.1"))}


def test_fine_tuning_adds_symbols_and_a_language_and_old_ids_keep_their_meaning(parent, corpus):
    set_params({"corpus.language": "de", "codec.from": "parent", "train.warm_start.from": "parent"})
    set_params({f"train.{name}": value for name, value in BARELY.items()})
    run_stages("metadata", "codec", "hdf5", "train")
    (old, _), (new, _) = open_bundle(parent), open_bundle(paths.MODEL)
    added = new.symbols[len(old.symbols) :]
    assert new.symbols[: len(old.symbols)] == old.symbols
    assert "<de>" in added
    assert len(added) > 2
    assert new.text.languages == ("de", "en-us")
    assert set(new.text.trained) > set(old.text.trained)
    assert new.vocabulary.frames_per_symbol == old.vocabulary.frames_per_symbol

    before, after = (read_weights(folder)["embedding.weight"] for folder in (parent, paths.MODEL))
    assert len(after) == len(before) + len(added)
    torch.testing.assert_close(after[: len(before)], before)
    assert after[len(before) :].std() > 0.05
    assert load(paths.MODEL).synthesize("finden", corpus / "m1/0000.flac", seed=0).duration > 0


def test_dvc_and_the_key_see_the_bundles_content_and_not_its_place(parent):
    def seen(name):
        set_params({"train.warm_start.from": name})
        run_stages("fingerprint")
        stamp = json.loads((paths.FINGERPRINT / "train.json").read_text())
        return stamp, training_with(**{"warm_start.from": name}).key

    set_params({"train.steps": 2})
    run_stages("train")
    shutil.copytree(parent, "copy"), shutil.copytree(paths.MODEL, "other")
    assert seen("parent") == seen("copy")
    assert all(a != b for a, b in zip(seen("parent"), seen("other"), strict=True))
    with pytest.raises(ValleError, match="Pin a copy"):
        seen("artifacts/model")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"model.width": 64}, "weight does not fit"),
        ({"model.heads": 4}, "set model.heads to 2"),
        ({"warm_start.blocks": ["transformer.blocks.7"]}, "no parameter matches"),
        ({"warm_start.from": "nowhere"}, "nowhere: no model there"),
    ],
)
def test_a_bundle_that_does_not_fit_is_refused(parent, settings, message):
    with pytest.raises(ValleError, match=message):
        train(**{"warm_start.from": "parent"} | settings)


def test_after_a_change_of_codec_only_the_transformer_can_be_taken(parent):
    set_params({"codec.embedded.seed": 1})
    run_stages("codec", "hdf5")
    with pytest.raises(ValleError, match=r"another codec\. Set codec\.from"):
        train(**{"warm_start.from": "parent"})
    chosen = taken(parent, **{"warm_start.from": "parent", "warm_start.blocks": ["transformer"]})
    assert chosen == {name for name in read_weights(parent) if name.startswith("transformer.")}
