import json
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.projects import REPOSITORY, error_of, output_of, set_params, valle, write_params
from tests.samples import record
from valle import ValleError, load
from valle.audio.io import read_audio
from valle.cli.main import app
from valle.corpus.manifest import read_manifest
from valle.params import read_params
from valle.pipeline import paths
from valle.pipeline.demo import run_demo
from valle.pipeline.presets import Preset, params_text
from valle.pipeline.scaffold import DEMO_CORPUS, NARRATOR_CORPUS
from valle.pipeline.shell import run_command


@pytest.fixture
def demo(monkeypatch):
    """It runs no stage, and returns the params that it would have run."""
    monkeypatch.setattr("valle.pipeline.demo.dvc_repro", lambda _: None)
    monkeypatch.setattr("valle.pipeline.demo._say_a_sentence", lambda _: read_params())
    for folder in (DEMO_CORPUS, NARRATOR_CORPUS):
        Path(folder).mkdir(parents=True)
    return run_demo


@pytest.mark.parametrize(
    ("edit", "recipes"), [("", ["flow", "flow", "ar+nar", "flow"]), ("# Mine\n", ["flow"] * 4)]
)
def test_the_demo_takes_the_preset_that_suits_the_corpus_unless_params_were_edited(
    edit, recipes, corpus, demo
):
    committed = run_command(REPOSITORY, "git", "show", ":params.yaml")  # `make demo` changes it
    Path("params.yaml").write_text(f"{edit}{committed}\n")
    corpora = (None, str(corpus), DEMO_CORPUS, str(corpus))
    assert [demo(given).model.recipe for given in corpora] == recipes
    assert Path("params.yaml").read_text().startswith(edit)


def test_the_demos_preset_can_be_chosen_where_nothing_is_lost(demo):
    Path("params.yaml").write_text(params_text(Preset.VOICE, NARRATOR_CORPUS))
    paths.MODEL.mkdir(parents=True)
    params = demo(None, Preset.DEMO)
    assert (params.model.recipe, params.corpus.path) == ("ar+nar", DEMO_CORPUS)
    assert demo(None) == params
    Path("params.yaml").write_text(params_text(Preset.VOICE, "recordings"))
    with pytest.raises(ValleError, match="would replace"):
        demo(None, Preset.DEMO)


@pytest.mark.parametrize("path", ["recordings", "/mnt/away", "data/corpus"])
def test_the_bare_demo_leaves_a_projects_corpus_alone(path, demo):
    Path("params.yaml").write_text(before := params_text(Preset.VOICE, path))
    for folder in ("recordings", paths.MODEL):
        Path(folder).mkdir(parents=True)
    demo(None)
    assert Path("params.yaml").read_text() == before
    paths.MODEL.rmdir()  # a new project has nothing to lose
    assert demo(None).corpus.path == (NARRATOR_CORPUS if path == "data/corpus" else path)


@pytest.mark.parametrize(
    ("arguments", "file"),
    [
        (["say", "we found", "-o", "mine.wav"], "mine.wav"),
        (["continue", "in.wav", "we found", "-o", "mine.wav"], "mine.wav"),
        (["denoise", "in.wav", "-o", "mine.wav"], "mine.wav"),
        (["remove-speech", "in.wav", "-o", "mine.wav"], "mine.wav"),
        (["extract", "in.wav", "-o", "mine.wav"], "mine.wav"),
        (["convert", "in.wav", "-o", "mine.wav"], "mine.wav"),
        (["edit", "in.wav", "we", "-o", "mine.wav"], "mine.wav"),
        (["codec", "--try", "in.wav", "-o", "mine.wav"], "mine.wav"),
        (["sample", "-o", "."], "000-target.wav"),
        (["sample", "--count", 1, "-o", "."], "900-prompt.wav"),
        (["sample", "-o", "."], "examples.jsonl"),
    ],
    ids=str,
)
def test_no_command_replaces_a_file_that_valle_did_not_generate(project, arguments, file):
    Path(file).write_bytes(content := Path(record("in.wav", 1.5)).read_bytes())
    with pytest.raises(ValleError, match=f"{file} exists"):
        in_process(*arguments)
    assert Path(file).read_bytes() == content


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.ogg", "a.mp3"])
def test_a_command_replaces_what_valle_generated(project, name):
    in_process("codec", "--try", record("in.wav", 1.5), "-o", name)
    before = Path(name).read_bytes()
    in_process("say", "we", "-o", name)
    assert Path(name).read_bytes() != before


def test_help_loads_nothing_heavy():
    result = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "valle", "--help"],
        capture_output=True,
        text=True,
    )
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "say" in output_of(result)
    assert "typer" in imported
    assert not imported & {"torch", "numpy", "pydantic", "mlflow", "dvc", "transformers"}


def test_inspect_gives_a_summary_json_or_rows_and_writes_nothing(corpus):
    shutil.copytree(corpus, "c")
    Path("c/m1/0000.flac").write_text("garbage")
    summary = json.loads(output_of(valle("inspect", "c", "--json")))
    rows = [json.loads(line) for line in output_of(valle("inspect", "c", "--rows")).splitlines()]
    assert (summary["utterances"], summary["speakers"], len(rows)) == (39, 5, 39)
    assert summary["hours"] == pytest.approx(sum(row["duration"] for row in rows) / 3600)
    assert {"id", "audio", "text", "speaker", "language", "duration"} <= set(rows[0])
    (reject,) = summary["rejected"]
    assert (reject["path"], reject["reason"].split(":")[0]) == ("c/m1/0000.flac", "corrupt audio")
    assert "c/m1/0000.flac: corrupt audio" in output_of(valle("inspect", "c"))
    assert [path.name for path in Path().iterdir()] == ["c"]


def test_file_names_cannot_steer_the_terminal():
    record("c/good.wav", text="hello"), record("c/\x1b[2Jbad.wav")
    assert "\\x1b[2Jbad" in output_of(valle("inspect", "c"))


@pytest.mark.parametrize("command", [["inspect", "c"], ["fingerprint"], ["metadata"]])
def test_a_missing_or_empty_corpus(command):
    write_params({"corpus.path": "c"})
    assert "c: no such corpus" in error_of(valle(*command))
    Path("c").mkdir()
    assert "c: the corpus is empty" in error_of(valle(*command))


def test_a_corrupt_file_is_listed_and_the_run_goes_on(corpus):
    shutil.copytree(corpus, "c")
    Path("c/m1/0000.flac").write_text("garbage")
    write_params({"corpus.path": "c"})
    result = valle("metadata")
    assert result.returncode == 0
    assert "1 corrupt audio (c/m1/0000.flac: cannot be decoded" in result.stderr
    assert json.loads(paths.REJECTED.read_text())["path"] == "c/m1/0000.flac"


def test_an_unknown_param():
    write_params({"train.step": 5})
    assert "Did you mean train.steps?" in error_of(valle("fingerprint"))


def test_a_stage_outside_a_project():
    assert "valle init" in error_of(valle("train"))


def test_say_gives_what_python_gives_and_refuses_a_damaged_bundle(project, corpus):
    prompt = corpus / "m1/0000.flac"
    command = [
        "say",
        "we found",
        "--prompt",
        prompt,
        "--prompt-text",
        "we",
        "--seed",
        3,
        "-o",
        "out.wav",
    ]
    output_of(valle(*command))
    expected = load(paths.MODEL).synthesize("we found", prompt, prompt_text="we", seed=3)
    assert read_audio(Path("out.wav")).samples == pytest.approx(expected.samples, abs=1e-4)
    (paths.MODEL / "model.safetensors").write_bytes(b"")
    assert "model.safetensors: the bundle is damaged" in error_of(valle(*command))


def test_init_neither_overwrites_nor_accepts_a_missing_corpus():
    assert "no such corpus" in error_of(valle("init", "p", "--corpus", "absent"))
    assert "holds the project itself" in error_of(valle("init", "p", "--corpus", "."))
    assert not Path("p").exists()
    set_params({"train.steps": 1})
    assert "params.yaml exists" in error_of(valle("init", "."))


def test_init_inside_a_repository_makes_no_commit_there():
    subprocess.run(["git", "init", "-q"], check=True)
    assert "Put the recordings in" in output_of(valle("init", "p", "--preset", "half"))
    assert Path("p/.dvc").is_dir()
    assert not Path("p/.git").exists()
    assert subprocess.run(["git", "rev-parse", "HEAD"], capture_output=True).returncode != 0


@pytest.mark.parametrize("output", ["artifacts/model", "artifacts/codec"])
def test_a_codec_cannot_be_pinned_where_dvc_will_delete_it(project, output):
    set_params({"codec.from": output})
    assert "Pin a copy" in error_of(valle("fingerprint"))


def in_process(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False).stdout


def test_inspect_shows_the_projects_corpora_or_one_with_a_role():
    record("c/ann/1.wav", 1, "hello"), record("c/ann/2.wav", 1, "hello"), record("hum/1.wav", 36)
    write_params({"corpus.path": "c", "corpus.others": [{"path": "hum", "role": "noise"}]})
    shown = in_process("inspect")
    lines = ["c: folders layout", "hours of noise: 0.010", "1 to   2 s", "2 times: ann/1, ann/2"]
    assert [line for line in lines if line not in shown] == []
    rows = in_process("inspect", "hum", "--role", "noise", "--rows").splitlines()
    assert [json.loads(row)["split"] for row in rows] == ["noise"] * 2


def test_sample_writes_what_the_first_step_is_fed(project):
    in_process("sample", "--count", 3, "-o", "fed")
    in_process("sample", "--count", 2, "-o", "fed")
    assert len(list(Path("fed").glob("*.wav"))) == 4
    rows = [json.loads(line) for line in Path("fed/examples.jsonl").read_text().splitlines()]
    manifest = {utterance.id: utterance for utterance in read_manifest(paths.MANIFEST)}
    assert len(rows) == 2
    for row in rows:
        target, prompt = (manifest[row[f"{part}_ids"][0]] for part in ("target", "prompt"))
        assert (row["text"], row["symbols"]) == (target.text, target.phonemes)
        assert (prompt.speaker, target.split) == (target.speaker, "train")
        clips = read_audio(Path("fed", row["target"])), read_audio(Path("fed", row["prompt"]))
        assert clips[0].duration == pytest.approx(target.duration, abs=0.05)
        assert clips[1].duration < prompt.duration + 0.05


def test_a_codec_can_be_tried_on_any_recording(project):
    assert "through embedded" in in_process("codec", "--try", record("a.wav", 1.5), "-o", "b.wav")
    assert read_audio(Path("b.wav")).duration == 1.5
    shutil.rmtree(paths.CODEC)
    with pytest.raises(ValleError, match="Run `dvc repro codec` first"):
        in_process("codec", "--try", "a.wav")
