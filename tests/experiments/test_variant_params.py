"""The params that the experiments add, and what they mean for a checkpoint."""

import runpy
from pathlib import Path

import pytest

from tests.projects import REPOSITORY
from tests.train.test_resuming import assert_is_another_run
from valle import ValleError
from valle.params import Params, read_document, read_params
from valle.pipeline.presets import Preset, params_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("model:\n  zzz: 1\n", "use one of: aligned, audio_embedding, codec_vectors, experts"),
        ("model: {aligned: true, generation: masked}\n", "cannot be combined with generation"),
    ],
)
def test_a_mistake_is_named(text, message):
    Path("params.yaml").write_text(text)
    with pytest.raises(ValleError, match=message):
        read_params()


@pytest.mark.parametrize("preset", ["translation", "adapters"])
def test_the_presets(preset):
    Path("params.yaml").write_text(params_text(Preset(preset), "corpus"))
    assert not list(read_params().train.warnings())
    assert set(read_document(Path("params.yaml"))) == set(Params.model_fields)


def test_the_reference_is_current():
    reference = runpy.run_path(str(REPOSITORY / "docs/params_reference.py"))["reference"]
    assert (REPOSITORY / "docs/params.md").read_text() == reference() + "\n", "run `make docs`"


@pytest.mark.parametrize(
    ("name", "value"),
    [("model.generation", "masked"), ("model.layer_skip.dropout", 0.1)],
)
def test_switching_a_variant_on_or_off_starts_afresh(project, caplog, name, value):
    assert_is_another_run(name, value, caplog, **{"model.layers": 2})
