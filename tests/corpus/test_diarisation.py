from types import SimpleNamespace

import numpy as np
import pytest

from tests.corpus.helpers import rows_of, write
from valle import ValleError
from valle.audio.clip import Audio, resample
from valle.audio.io import read_audio
from valle.corpus.diarisation import SpeakerLinker, diarise
from valle.judge.weights import PackagedWeights
from valle.pretrained import UnavailableModelError

VOICES = np.abs(np.random.default_rng(0).normal(size=(3, 256))) ** 2


def windows(*speakers):
    noisy = VOICES[list(speakers)] + np.random.default_rng(speakers).normal(
        0, 0.5, (len(speakers), 256)
    )
    return (noisy / np.linalg.norm(noisy, axis=1, keepdims=True)).astype(np.float32)


def test_speakers_change_at_pauses_and_within_speech():
    spans = [(0, 4), (4.5, 14.1), (15, 19)]
    turns, voices = diarise(
        spans, [windows(*[0] * 7), windows(*[1] * 11, *[2] * 10), windows(*[0] * 7)]
    )
    assert [turn.voice for turn in turns] == [0, 1, 2, 0]
    found = [span for turn in turns for span in turn.spans]
    np.testing.assert_allclose(found, [(0, 4), (4.5, 9.3), (9.7, 14.1), (15, 19)])
    assert len(voices) == 3


def test_a_very_long_recording_is_clustered_from_a_sample():
    speakers = [number // 5 % 3 for number in range(3000)]
    spans = [(4 * n, 4 * n + 2.8) for n in range(3000)]
    turns, voices = diarise(spans, [windows(*[speaker] * 4) for speaker in speakers])
    assert [turn.voice for turn in turns] == speakers[::5]
    assert [voice.seconds for voice in voices] == pytest.approx([2800] * 3, rel=0.05)


def test_only_a_folder_with_a_conversation_is_renamed():
    one, two, three = (diarise([(0, 4)], [windows(*[n] * 7)])[1][0] for n in range(3))
    linker = SpeakerLinker()
    linker.add("ann", [(one, ["a"])]), linker.add("ann", [(two, ["b"])])
    linker.add("talks", [(two, ["c"])]), linker.add("talks", [(one, ["d"]), (two, ["e"])])
    linker.add("talks", [(three, ["f"])])
    linker.add("ann", [(one, ["g"]), (one, ["h"])])  # one voice that was taken for two
    assert linker.speakers() == {"c": "talks#1", "d": "talks#2", "e": "talks#1", "f": "talks#3"}


@pytest.fixture
def without_whisper(monkeypatch):
    """Transcription is tested elsewhere, and would take most of the time."""
    recogniser = SimpleNamespace(
        transcribe=lambda clips, *_: ["la " * int(2 + c.duration) for c in clips]
    )
    monkeypatch.setattr("valle.corpus.validator.load_recogniser", lambda _, **__: recogniser)


@pytest.mark.usefixtures("without_whisper")
def test_real_voices_are_split_within_recordings_and_linked_across_them(speech):
    clips = {
        reader: iter(
            sorted(p for p in (speech / "excerpts" / reader).iterdir() if p.suffix != ".txt")
        )
        for reader in ("HS", "LJ", "WS")
    }
    recordings = {"talks/1": "HS LJ HS", "talks/2": "WS HS", "talks/3": "LJ", "solo/1": "WS WS"}
    truth = {}
    for name, readers in recordings.items():
        parts = [resample(read_audio(next(clips[reader])), 16000) for reader in readers.split()]
        Audio(np.concatenate(parts), 16000).save(f"c/{name}.flac")
        truth[f"c/{name}.flac"] = readers.split(), np.cumsum([len(p) / 16000 for p in parts])
    pairs = set()
    for row in rows_of():
        readers, ends = truth[row.audio]
        for time in (row.start + 0.4, row.start + row.duration - 0.4):
            pairs.add((readers[np.searchsorted(ends, time)], row.speaker))
    assert pairs == {("HS", "talks#1"), ("LJ", "talks#2"), ("WS", "talks#3"), ("WS", "solo")}


@pytest.mark.usefixtures("without_whisper")
def test_without_the_speaker_encoder_the_error_names_the_param(corpus, monkeypatch):
    def offline(_):
        raise UnavailableModelError("It cannot be loaded.")

    monkeypatch.setattr(PackagedWeights, "load", offline)
    write("c/1.flac", (corpus / "m1/0000.flac").read_bytes())
    with pytest.raises(ValleError, match=r"metadata\.split_speakers"):
        rows_of()
    assert [row.speaker for row in rows_of(split_speakers=False)] == ["speaker"]
