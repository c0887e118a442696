import json
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.corpus.helpers import rows_of, write
from tests.samples import record, warble
from valle.audio.clip import Audio
from valle.audio.io import Source, read_upload, read_with_defects
from valle.audio.repair import Defect
from valle.cli.data import inspect
from valle.corpus.recordings import read_recording
from valle.infer.prompts import usable

CLEAN = warble(2).samples
HISS = np.random.default_rng(0).normal(0, 0.002, len(CLEAN))


@pytest.mark.parametrize(
    ("stored", "defect"),
    [
        (np.stack([CLEAN, HISS - CLEAN], axis=1), Defect.CANCELLING),
        (np.stack([-0.6 * CLEAN, CLEAN], axis=1), Defect.CANCELLING),
        (CLEAN * 2**15, Defect.OUT_OF_RANGE),
        (CLEAN * 2**23, Defect.OUT_OF_RANGE),
        (CLEAN * 2**31, Defect.OUT_OF_RANGE),
        (CLEAN + 0.3, Defect.DC_OFFSET),
        (CLEAN - 0.03, Defect.DC_OFFSET),
    ],
)
def test_a_defect_is_repaired_in_a_corpus_and_in_an_upload(stored, defect):
    soundfile.write(write("c/1.wav"), stored, 16000, "FLOAT"), write("c/1.txt", "good morning")
    assert read_with_defects(Source("c/1.wav"), 30)[1] == {defect}
    (row,) = rows_of()
    for audio in (read_recording(row), read_upload(Path("c/1.wav").read_bytes(), "prompt", 40)):
        np.testing.assert_allclose(audio.samples, CLEAN, atol=1e-3)


@pytest.mark.parametrize("second", [np.zeros(len(CLEAN)), warble(2, pitch=310).samples, CLEAN])
def test_channels_that_do_not_cancel_are_averaged(second):
    soundfile.write("a.wav", np.stack([CLEAN, second], axis=1), 16000, "FLOAT")
    audio, defects = read_with_defects(Source("a.wav"), 30)
    np.testing.assert_array_equal(audio.samples, (CLEAN + np.float32(second)) / 2)
    assert not defects


def test_a_prompt_in_memory_is_repaired_and_its_clipping_named(caplog):
    repaired = usable(Audio(CLEAN * 2**15 + 5000, 16000), "voice", "prompt")
    np.testing.assert_allclose(repaired.samples, CLEAN, atol=1e-3)
    assert not caplog.text
    usable(Audio(np.clip(5 * CLEAN, -1, 1), 16000), "voice", "prompt")
    assert "voice: the prompt is clipped" in caplog.text


def test_inspect_names_clipped_recordings(capsys):
    clipped = np.clip(5 * CLEAN, -1, 1)
    for name, samples in {
        "loud.wav": clipped,
        "lowered.wav": clipped / 3,
        "lossy.mp3": clipped,
    }.items():
        Audio(samples, 16000).save(f"c/{name}")
        Path("c", name).with_suffix(".txt").write_text("good morning")
    record("c/clean.wav", 2, "good morning")
    inspect("c", as_json=True, language="en-us")
    paths = ["c/lossy.mp3", "c/loud.wav", "c/lowered.wav"]
    assert json.loads(capsys.readouterr().out)["defects"] == {Defect.CLIPPED: paths}
    inspect("c", language="en-us")
    assert "clipped (used as it is)\n  c/lossy.mp3\n" in capsys.readouterr().out


def test_a_video_beside_its_extracted_sound_is_one_recording():
    content = record("c/1.wav", 1, "hello").read_bytes()
    write("c/1.mp4", content), write("c/2.mp4", content), write("c/2.txt", "hello")
    assert [row.audio for row in rows_of()] == ["c/1.wav", "c/2.mp4"]


def test_the_empty_channels_of_surround_sound_do_not_make_it_quieter():
    channels = np.zeros((len(CLEAN), 6), np.float32)
    channels[:, 2] = CLEAN
    soundfile.write("a.wav", channels, 16000, "FLOAT")
    np.testing.assert_allclose(read_with_defects(Source("a.wav"), 30)[0].samples, CLEAN, atol=1e-6)
