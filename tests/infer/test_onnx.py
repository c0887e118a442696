"""`valle export --onnx`, and the example that it writes."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import valle
from tests.projects import output_of
from tests.projects import valle as command
from valle import ValleError
from valle.api import load_synthesizer
from valle.audio.io import read_audio
from valle.infer.onnx_export import export_onnx
from valle.infer.synthesizer import SynthesisOptions
from valle.pipeline import paths

WITHOUT_TORCH = (
    "import runpy, sys; sys.modules['torch'] = None; del sys.argv[0]; "
    "runpy.run_path(sys.argv[0], run_name='__main__')"
)


@pytest.mark.thorough
@pytest.mark.usefixtures("base")
@pytest.mark.parametrize("prompted", [False, True])
def test_the_example_says_without_torch_what_valle_says(prompted, speech, monkeypatch):
    prompt = speech / "excerpts/HS/HS-02.flac" if prompted else None
    monkeypatch.setenv("VALLE_PLAIN", "1")
    output_of(command("export", "--onnx", "graphs", *(["--prompt", str(prompt)] * prompted)))
    plain = valle.load("base-en")
    for text in ("No.", f"They {'counted 12 old boats, ' * 5}and then went home."):
        speak = ["graphs/speak.py", text, "out.wav", "--seed", "3"]
        subprocess.run([sys.executable, "-c", WITHOUT_TORCH, *speak], check=True)
        found, wanted = read_audio(Path("out.wav")), plain.synthesize(text, prompt, seed=3)
        # valle fades the first and last 5 ms.
        np.testing.assert_allclose(found.samples[120:-120], wanted.samples[120:-120], atol=2e-3)


@pytest.mark.usefixtures("base")
def test_another_model_and_a_folder_that_exists_are_refused(whistled):
    for model, problem in ((whistled / paths.MODEL, "flow model on Mimi"), ("base-en", "exists")):
        with pytest.raises(ValleError, match=problem):
            export_onnx(load_synthesizer(str(model), False), SynthesisOptions(), Path())
