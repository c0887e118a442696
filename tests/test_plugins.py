"""A variant and a task from outside the package. Each is one file and one entry point."""

import json
import logging
import shutil
import sys
from contextlib import chdir, contextmanager
from importlib import invalidate_caches
from pathlib import Path

import pytest

import valle
from tests.projects import run_stages, set_params
from tests.training import training_with
from valle import ValleError, plugins
from valle.audio.io import read_audio
from valle.bundle import read_weights
from valle.model.sequence import IGNORE_INDEX
from valle.params import param_fields, read_params
from valle.pipeline import paths

EXAMPLES, MODULES = Path(__file__).with_name("plugins"), ("example_variant", "example_task")
VARIANT = "[valle.variants]\nmodel.layer_scale = example_variant:LayerScale\n"
TASK = "[valle.tasks]\nwiden = example_task:Widen\n"


@contextmanager
def installed(site, entry_points=VARIANT + TASK):
    """As an installer would leave them, and for this process only."""
    shutil.copytree(EXAMPLES, site)
    (info := site / "examples-1.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: examples\nVersion: 1\n")
    (info / "entry_points.txt").write_text(entry_points)
    with pytest.MonkeyPatch.context() as patch:
        patch.syspath_prepend(site)
        plugins.target_of.cache_clear()
        try:
            yield site
        finally:
            plugins.target_of.cache_clear()
            for module in MODULES:
                sys.modules.pop(module, None)


@pytest.fixture(scope="module")
def extended(trained, empty_state, tmp_path_factory):
    """A project that was trained with both."""
    folder, state = tmp_path_factory.mktemp("extended"), shutil.ignore_patterns(".valle")
    shutil.copytree(trained, folder, dirs_exist_ok=True, ignore=state)
    shutil.copytree(empty_state, folder / ".valle")
    with chdir(folder), installed(tmp_path_factory.mktemp("plugins") / "site"):
        set_params({"model.layer_scale": 0.5, "train.tasks.widen": 1})
        run_stages("augment", "train")
    return folder


@pytest.fixture
def site(extended, tmp_path, tmp_path_factory):
    """Both are installed, and the working folder holds a copy of that project."""
    shutil.copytree(extended, tmp_path, dirs_exist_ok=True)
    with installed(tmp_path_factory.mktemp("plugins") / "site") as folder:
        yield folder


@pytest.fixture
def recording(corpus):
    return corpus / "m1/0000.flac"


def test_the_variant_is_trained_saved_and_used_in_decoding(site, recording):
    scale = read_weights(paths.MODEL)["transformer.blocks.0.scale"]
    assert 0 < (scale - 0.5).abs().max() < 0.1
    voice = valle.load(paths.MODEL)
    before = voice.synthesize("we found", recording, seed=0).samples.tobytes()
    voice._synthesizer.bundle.model.transformer.blocks[0].scale.data *= -20
    assert voice.synthesize("we found", recording, seed=0).samples.tobytes() != before


def test_the_task_is_trained_with_the_sizes_that_it_states(site):
    loader = training_with(tasks={"widen": 1}).loader
    plan, sampled = loader.epochs.plan(0, 0, 0), loader.examples_at(0) + loader.examples_at(1)
    assert {each.task for each in sampled} == {"speak", "widen"}
    for i, each in enumerate(sampled):
        tokens = loader._recipe.tokenize(each.example)
        assert len(tokens) == plan.positions[i]
        assert (tokens.targets != IGNORE_INDEX).sum() == plan.target_counts[i]


def test_the_task_runs_on_a_model_that_was_trained_for_it(site, trained, recording):
    voice = valle.load(paths.MODEL)
    assert voice.tasks == ("speak", "widen")
    output = voice.run("widen", audio=recording)
    assert output.duration == pytest.approx(read_audio(recording).duration, abs=0.001)
    assert output.synthetic
    assert output.samples.any()
    with pytest.raises(ValleError, match=r"not trained for widen, .* Give train\.tasks\.widen"):
        valle.load(trained / paths.MODEL).run("widen", recording)


def test_the_evaluation_scores_the_task(site):
    set_params({"evaluate.recogniser": "plugin:tones", "evaluate.task_sentences": 2})
    run_stages("evaluate")
    scores = json.loads(paths.METRICS.read_text())["tasks"]["widen"]
    assert scores["sentences"] == 2
    assert 0 < scores["distance_input"] != scores["distance"] > 0
    assert "widen" in paths.REPORT.read_text()


def test_a_change_to_a_plugins_code_reruns_the_stages_that_use_it(site):
    def fingerprints():
        run_stages("fingerprint")
        return {file.stem: file.read_text() for file in paths.FINGERPRINT.glob("*.json")}

    def stages_changed_by(module, line):
        before = fingerprints()
        with (site / f"{module}.py").open("a") as file:
            print(line, file=file)
        return {stage for stage, after in fingerprints().items() if after != before[stage]}

    assert stages_changed_by("example_variant", "# a comment") == set()
    assert stages_changed_by("example_variant", "CHANGED = True") == {"train", "evaluate"}
    assert stages_changed_by("example_task", "CHANGED = True") == {"augment", "train", "evaluate"}


@pytest.mark.parametrize("module", MODULES)
def test_checkpoints_of_a_plugins_earlier_code_are_not_resumed(site, module, caplog):
    def checkpoint_after(line):
        with (site / f"{module}.py").open("a") as file:
            print(line, file=file)
        training = training_with(**{"model.layer_scale": 0.5, "tasks.widen": 1})
        training.announce(checkpoint := training.latest_checkpoint())
        return checkpoint

    caplog.set_level(logging.INFO, "valle")
    assert checkpoint_after("# a comment").state.step == 10
    assert checkpoint_after("CHANGED = True") is None
    assert f"the code of {module} changed since the last training. Set train.resume_" in caplog.text


def test_their_params_are_checked_and_exist_only_where_they_are_installed(extended, tmp_path):
    names, params = {"model.layer_scale", "train.tasks.widen"}, Path("params.yaml")
    shutil.copy(extended / params, params)
    with installed(tmp_path / "site"):
        assert all(dict(param_fields())[name].description for name in names)
        set_params({"model.layer_scale": -1})
        with pytest.raises(ValleError, match=r"line \d+: model\.layer_scale is -1"):
            read_params()
    assert not names & dict(param_fields()).keys()
    with pytest.raises(ValleError, match=r"unknown param model\.layer_scale"):
        read_params()


def test_a_bundle_without_its_variant_gets_one_message(extended):
    with pytest.raises(ValleError, match=r"^[^\n]*model\.layer_scale\. Install the plug-in[^\n]*$"):
        valle.load(extended / paths.MODEL)


def test_a_bundle_without_its_task_speaks_and_refuses_only_that(extended, tmp_path, recording):
    with installed(tmp_path / "site", VARIANT):
        voice = valle.load(extended / paths.MODEL)
        assert voice.synthesize("we", recording).duration
        with pytest.raises(ValleError, match=r"no task 'widen'\. Install its plug-in"):
            voice.run("widen", recording)


def test_an_entry_point_whose_file_is_gone_gets_one_message(extended, tmp_path):
    with installed(tmp_path / "site") as site:
        (site / "example_variant.py").unlink()
        invalidate_caches()
        with pytest.raises(ValleError, match=r"^The plug-in model\.layer_scale = .* Reinstall it"):
            valle.load(extended / paths.MODEL)
