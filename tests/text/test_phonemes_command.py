import json
import subprocess
import sys
from pathlib import Path

import pytest

from tests.projects import REPOSITORY, command_environment, error_of, output_of, run_module, valle
from valle import ValleError
from valle.cli.say import phonemes
from valle.text.frontend import TextFrontend

RELEASED = REPOSITORY / "tests/released/0.1.0/artifacts/model"


def test_it_prints_words_then_symbols_in_an_empty_folder_without_torch():
    command = [sys.executable, "-X", "importtime", "-m", "valle", "phonemes", "**2** [[kæts]]"]
    result = subprocess.run(command, env=command_environment(), capture_output=True, text=True)
    assert output_of(result).splitlines() == ["two [[kæts]]", "t ˈ uː _ k æ t s _"]
    assert "torch" not in result.stderr
    assert list(Path().iterdir()) == []


def test_an_argument_keeps_its_accents_under_an_ascii_locale():
    env = command_environment() | {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONIOENCODING": "utf-8"}
    printed = output_of(run_module("valle", "phonemes", "café naïve", env=env))
    assert printed.splitlines()[0] == "café naïve"


@pytest.mark.parametrize(
    "start",
    [
        "phonemes",
        "say -o out.wav",
        "say Hello -o out.wav --prompt-text",
        "voices add ana in.wav --text",
        "continue in.wav -o out.wav",
        "edit in.wav -o out.wav",
        "edit in.wav Hello -o out.wav --old-text",
        "demo --text",
    ],
)
def test_an_argument_in_an_unknown_encoding_is_refused(start):
    assert "is not UTF-8" in error_of(valle(*start.split(), "caf\udce9"))


def test_a_project_gives_its_settings_and_language(capsys):
    Path("params.yaml").write_text("text: {symbols: characters}\ncorpus: {language: de}\n")
    phonemes("Am 3. Mai")
    assert capsys.readouterr().out == "Am dritten Mai\na m _ d r i t t e n _ m a i _\n"


def test_a_released_model_gets_only_phonemes_that_it_knows(capsys):
    text = "# Henry VIII\nJudge $1.5T 😊"
    phonemes(text, model=str(RELEASED))
    *words, symbols = capsys.readouterr().out.splitlines()
    known = {*json.loads((RELEASED / "bundle.json").read_text())["text"]["trained"], *".ˈˌ_"}
    assert words == ["Henry the Eighth.", "Judge one point five trillion dollars"]
    assert set(symbols.split()) <= known
    assert not set(TextFrontend().symbols(text, "en-us")) <= known


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": "😊"}, "nothing to say"),
        ({"text": "a", "model": "nowhere"}, "no model there"),
        ({"text": "a", "model": str(RELEASED), "language": "de"}, "not trained on de"),
    ],
)
def test_bad_arguments_get_a_message(arguments, message):
    with pytest.raises(ValleError, match=message):
        phonemes(**arguments)
