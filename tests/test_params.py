import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import REPOSITORY, output_of
from valle import ValleError
from valle.params import Params, param_fields, read_document, read_params
from valle.pipeline.presets import Preset, params_text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            "train:\n  seed: 1\n  stepz: 5\n",
            "line 3: unknown param train.stepz. Did you mean train.steps?",
        ),
        ("model:\n  learning_rate: 1\n", "or train.learning_rate?"),
        ("trian:\n  steps: 5\n", "line 1: unknown param trian. Did you mean train?"),
        ("model:\n  zzz: 1\n", "use one of: aligned, "),
        ("model:\n  variants: [retention]\n", "in model, variants is no param"),
        ("train:\n  steps: many\n", "line 2: train.steps is 'many'. It should be a valid integer"),
        ("train:\n  steps: 0\n", "greater than or equal to 1"),
        ("train:\n  learning_rate: .nan\n", "finite"),
        (
            "train:\n  processes: all\n",
            "line 2: train.processes is 'all'. It should be a valid int",
        ),
        ("train:\n  freeze: embedding\n", "line 2: train.freeze must be a list"),
        ("train:\n  phases:\n  - nar_share: 1\n", "line 3: train.phases.0.from_step is missing"),
        (
            "train:\n  phases:\n  - from_step: 1\n    seed: 1\n",
            "line 4: unknown param train.phases.0.seed. A phase",
        ),
        ("train:\n", "train must hold indented"),
        ("model:\n  heads: 5\n", "in model, width must be a multiple of twice the heads"),
        ("train:\n  steps: 1\n  steps: 2\n", "line 3: invalid YAML"),
        ("train: [\n", "invalid YAML"),
        ("", "holds no params"),
        ("corpus:\n  path: 2020-13-45\n", "invalid YAML"),
        (
            "corpus:\n  others: [{path: a, rol: noise}]\n",
            "line 2: unknown param corpus.others.0.rol",
        ),
        ("corpus:\n  others: [{path: a/x}, {path: b/x}]\n", "give one a `name`"),
        ("text:\n  tokenizer: a.model\n", "give both"),
        ("text:\n  tokenizer: a.model\n  pieces: 400\n", "Remove one of them"),
        ("model:\n  recipe: flow\n  heads: 2\n", "heads does nothing under recipe: flow"),
        ("model:\n  flow: {components: 8}\n", "flow does nothing without recipe: flow"),
        ("model:\n  phonemes: {layers: 1}\n", "phonemes does nothing without aligned"),
        ("model: {recipe: flow}\ntrain: {nar_share: 0.5}\n", "train.nar_share does nothing"),
        ("model: {recipe: flow}\ntrain: {prompt: {own_share: 1}}\n", "own_share does nothing"),
        ("model: {recipe: flow}\nevaluate: {top_k: 5}\n", "top_k does nothing"),
        ("codec: {name: dac}\nmodel: {recipe: flow}\n", "Set codec.name to mimi or embedded"),
        ("codec: {name: mimi}\ntrain: {tasks: {transcribe: 1}}\n", "a frame for each letter"),
        ("a: " + "[" * 100_000, "line 1: nested over 32 deep"),
        ("a: &a [*a]", "too many values"),
        (
            "0: &0 [x]\n" + "".join(f"{n + 1}: &{n + 1} [*{n}, *{n}]\n" for n in range(60)),
            "too many",
        ),
        ("#" * 2_000_000, "over 1 MiB"),
    ],
    ids=lambda value: value[:24],
)
def test_a_mistake_is_named_with_its_line(text, message):
    Path("params.yaml").write_text(text)
    with pytest.raises(ValleError) as caught:
        read_params()
    assert message in str(caught.value)


def test_numbers_read_as_dvc_reads_them():
    Path("params.yaml").write_text(
        "\ufeffcorpus:\r\n  language: no\r\ntrain:\r\n  learning_rate: 1e-4\r\n"
    )
    params = read_params()
    assert (params.corpus.language, params.train.learning_rate) == ("no", 1e-4)


@pytest.mark.parametrize(
    ("preset", "size"),
    [
        ("quarter", (256, 4, 12)),
        ("half", (512, 8, 12)),
        ("full", (1024, 16, 12)),
        ("double", (1024, 16, 24)),
    ],
)
def test_the_gpu_presets(preset, size):
    Path("params.yaml").write_text(params_text(Preset(preset), "a: #b"))
    params = read_params()
    assert (params.model.width, params.model.heads, params.model.layers) == size
    assert (params.codec.name, params.corpus.path) == ("mimi", "a: #b")
    assert (params.train.engine, params.train.packs_per_step % 8) == ("deepspeed", 0)
    assert not list(params.train.warnings())
    assert params.train.epochs <= 60
    assert params.train.patience
    assert params.train.prompt.own_share > 0 < params.train.tasks.trained()["continuation"]
    assert "wavlm" in params.evaluate.speaker_judge
    assert set(read_document(Path("params.yaml"))) == set(Params.model_fields)


@pytest.mark.parametrize("preset", ["voice", "demo"])
def test_the_presets_for_a_cpu(preset):
    Path("params.yaml").write_text(params_text(Preset(preset), "corpus"))
    assert not list(read_params().train.warnings())
    assert set(read_document(Path("params.yaml"))) == set(Params.model_fields)


def test_dvc_watches_every_section_that_changes_an_output():
    stages = read_document(REPOSITORY / "dvc.yaml")["stages"].values()
    assert {name for stage in stages for name in stage.get("params", [])} == set(
        Params.model_fields
    ) - {"monitor", "registry"}


def test_every_param_is_explained():
    assert all(field.description for _, field in param_fields())


def test_default_params_load_no_experiment_and_no_task(project, corpus):
    """The two packages themselves hold only the tables of names."""
    script = f"""
import sys
import valle
from valle.params import Params
from valle.pipeline.runner import run_stage
Params()
run_stage("train")
valle.load("artifacts/model").synthesize("Hello", {str(corpus / "m1/0000.flac")!r}, seed=0)
print(*sys.modules)
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    loaded = output_of(result).split()
    assert "valle.recipes.ar_nar" in loaded
    assert [n for n in loaded if n.startswith(("valle.experiments.", "valle.tasks."))] == []
