import pytest

from tests.projects import nested
from tests.training import training_with
from valle import ValleError
from valle.ops.inputs import compatibility_tags
from valle.params import Params, parse_params
from valle.pipeline import paths
from valle.storage.hashing import hash_values
from valle.tracking import tags

MASKED, DELAYED = {"model.generation": "masked"}, {"model.generation": "delayed"}
SKIPPING = {"model.layer_skip.exit_loss": 1}


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (DELAYED | {"model.separate_nar": True}, "has no NAR levels"),
        (DELAYED | {"model.audio_embedding": "single"}, "sums the levels"),
        (DELAYED | {"model.lora": {"rank": 2, "levels": [1]}}, "Remove lora.levels"),
        (DELAYED | {"train.tasks.denoise": 1}, "can only speak"),
        (DELAYED | {"train.level_weights": [1, 2]}, "Remove train.level_weights"),
        (DELAYED | {"evaluate.beams": 2}, "beams does nothing"),
        (MASKED | {"train.text_dropout": 0}, "Raise train.text_dropout"),
        (MASKED | {"train.loss_weights.text": 1}, "sees its whole text"),
        (MASKED | {"evaluate.dry": 1}, "dry does nothing"),
        (SKIPPING | {"model.layers": 1}, "at least 2 layers"),
        (SKIPPING | {"model.separate_nar": True}, "needs one transformer"),
        ({"model.mixer": "retention", "evaluate.draft_layers": 1}, "no frame back"),
        ({"train.mask_share": 0.5}, "mask_share does nothing"),
        ({"model.linear": "ternary", "model.lora.rank": 2}, "Tune all weights"),
        ({"model.positions": "running", "train.tasks": {"edit": 1, "transcribe": 1}}, "the clock"),
        ({"model.experts.count": 2}, "must exceed active"),
        ({"model.experts.balance": 1}, "without a count"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_work_is_refused_as_params_are_read(changes, message):
    with pytest.raises(ValleError, match=rf"params.yaml, line 1: in .*{message}"):
        parse_params(nested(changes), "params.yaml")


def test_a_registered_model_keeps_its_tag_until_a_variant_is_on():
    def tag(changes):
        return compatibility_tags(Params.model_validate(nested(changes)))[tags.MODEL_PARAMS]

    assert tag({}) == hash_values({"width": 128, "heads": 4, "kv_heads": None, "layers": 4})
    assert tag(MASKED) != tag({})


def test_a_teacher_must_tokenize_as_its_student_does(project):
    with pytest.raises(ValleError, match=r"Set model\.positions to clock"):
        training_with(**{"distil.teacher": str(paths.MODEL), "model.positions": "running"})
