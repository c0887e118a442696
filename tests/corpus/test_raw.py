"""Recordings that come without text, or too long to train on."""

import re
import tracemalloc
from itertools import pairwise

import av
import numpy as np
import pyloudnorm
import pytest
import soundfile

from tests.corpus.helpers import listed, prepared, rows_of, write
from tests.projects import run_stages, write_params
from tests.samples import record, warble
from valle import ValleError
from valle.audio.clip import Audio
from valle.audio.io import Source, read_audio
from valle.audio.vad import merge_spans
from valle.corpus.manifest import read_manifest
from valle.corpus.recordings import read_recording
from valle.corpus.records import RejectReason
from valle.data.dataset import Dataset
from valle.judge.wer import word_errors
from valle.pipeline import paths

SRT = (
    "1\n00:00:00,500 --> 00:00:02,000\n<i>Tom &amp;</i>\nJerry\n\n"
    "2\n0:00:02,0 --> 0:00:03,5\nRun!\n"
)
VTT = (
    "WEBVTT\n\nNOTE hi\n\nfirst\n00:00.500 --> 00:02.000 align:start\nTom &amp; [laughs] Jerry\n\n"
    "00:02.000 --> 00:03.500\n<v talk>Run!</v>\n"
)


def test_an_audiobook_alone_becomes_a_dataset(speech, whisper):
    book = speech / "layouts/long_recording"
    settings = {"corpus.language": "auto", "metadata.recogniser": whisper, "train.steps": 2}
    write_params({"corpus.path": str(book / "audio"), **settings})
    run_stages("metadata", "codec", "hdf5")
    rows = read_manifest(paths.MANIFEST)
    assert len(Dataset(paths.DATASET)) == len(rows) >= 8
    assert all(u.machine_transcript and u.language == "en-us" for u in rows)
    assert all(a.end <= b.start for a, b in pairwise(rows) if a.audio == b.audio)
    assert max(u.duration for u in rows if u.audio.endswith("1.mp3")) < 15
    assert sum(u.duration for u in rows) > 80
    page = (book / "mobydick.xhtml").read_text()
    printed = re.sub(r"<[^>]*>", " ", page[page.index("Call me") :])
    heard = " ".join(u.text for u in rows if u.start > 29 or u.audio.endswith("2.mp3"))
    errors, words = word_errors(printed, heard, "en-us")
    assert errors / words < 0.25


def test_a_transcript_that_disagrees_is_rejected_and_a_missing_one_written(speech, whisper):
    lj = speech / "layouts/ljspeech/wavs"
    write("c/right.wav", (lj / "LJ001-0002.wav").read_bytes())
    write("c/right.txt", "in being comparatively modern.")
    (
        write("c/wrong.wav", (lj / "LJ001-0008.wav").read_bytes()),
        write("c/wrong.txt", "Pass the salt."),
    )
    write("c/untranscribed.wav", (lj / "LJ001-0002.wav").read_bytes()), record("c/tone.wav", 2)
    assert [u.id for u in rows_of()] == ["right", "wrong"]
    found = prepared(recogniser=whisper, max_word_error=0.5, transcribe="always")
    right, untranscribed = found.utterances
    assert (right.machine_transcript, untranscribed.machine_transcript) == (False, True)
    assert "comparatively modern" in untranscribed.text
    assert [reject.fault for reject in found.rejects] == [
        RejectReason.NO_SPEECH,
        RejectReason.MISHEARD,
    ]


def test_without_a_recogniser_raw_audio_is_an_error_that_names_the_param(corpus):
    write("c/1.flac", (corpus / "m1/0000.flac").read_bytes())
    with pytest.raises(ValleError, match=r"cannot be loaded.*metadata\.recogniser"):
        prepared(recogniser="./no/such/whisper")
    assert prepared(transcribe="never").rejects[0].fault is RejectReason.NO_TEXT


def test_segments_end_at_the_longest_pauses():
    spans = [(0, 4), (4.2, 8), (8.9, 12), (12.3, 15), (18, 19), (19.2, 40)]
    assert merge_spans(spans, 10) == [(0, 8), (8.9, 15), (18, 19), (19.2, 40)]


@pytest.mark.parametrize(("name", "content"), [("1.srt", SRT), ("1.en.vtt", VTT)])
def test_subtitles_cut_a_recording(name, content):
    record("c/talk/1.wav", 40), write(f"c/talk/{name}", content.replace("\n", "\r\n"))
    assert [(u.start, u.end, u.text, u.speaker, u.machine_transcript) for u in rows_of()] == [
        (0.5, 2, "Tom & Jerry", "talk", False),
        (2, 3.5, "Run!", "talk", False),
    ]


def test_a_cue_that_cannot_be_used_is_named():
    cues = [
        "0:01 --> 0:05\nFine",
        "0:02 --> 0:03\nOver",
        "0:07 --> soon\nHm",
        "0:08 --> 0:09\n[Music]",
        "0:04 --> 0:05\nOver too",
    ]
    write("c/1.wav"), write("c/1.srt", "\n\n".join(cues))
    rows, reasons = listed()
    assert len(rows) == 1
    causes = ["line 4: it overlaps", "line 7: the end is 'soon'", "line 10: the cue holds no words"]
    assert all(c in r for c, r in zip([*causes, "line 13: it overlaps"], reasons, strict=True))


def test_subtitles_in_two_languages_are_not_chosen_between():
    write("c/1.wav"), write("c/1.de.vtt", VTT), write("c/1.en.vtt", VTT)
    with pytest.raises(ValleError, match="Keep those in the language that is spoken"):
        listed()


def test_silence_is_trimmed_and_loudness_levelled_where_asked():
    quiet = np.pad(warble(2).samples / 40, 16000)
    Audio(quiet, 16000).save(write("c/1.wav")), write("c/1.txt", "good morning")
    assert [(u.duration, u.gain) for u in rows_of()] == [(4, 1)]
    (row,) = rows_of(trim="all", level="all", loudness=-20)
    audio = read_recording(row)
    assert (row.start, row.duration, audio.duration) == (0.9, 2.2, 2.2)
    loudness = pyloudnorm.Meter(16000).integrated_loudness(audio.samples)
    assert loudness == pytest.approx(-20, abs=0.1)
    assert np.abs(read_recording(rows_of(level="all", loudness=-5)[0]).samples).max() < 1


def save_m4a(path, audio):
    with av.open(path, "w") as container:
        stream = container.add_stream("aac", audio.sample_rate, layout="mono")
        frame = av.AudioFrame.from_ndarray(audio.samples[None], "fltp", "mono")
        frame.sample_rate, frame.pts = audio.sample_rate, 0
        container.mux(stream.encode(frame) + stream.encode(None))


@pytest.mark.parametrize("name", ["a.wav", "a.flac", "a.mp3", "a.ogg", "a.opus", "a.m4a"])
def test_a_segment_is_the_same_sound_in_every_format(name, tmp_path):
    audio = warble(6, 48000)
    if name.endswith("m4a"):
        save_m4a(name, audio)
    else:
        options = {"format": "OGG", "subtype": "OPUS"} if name.endswith("opus") else {}
        soundfile.write(name, audio.samples, 48000, **options)
    assert read_audio(tmp_path / name).duration == pytest.approx(6, abs=0.03)
    piece, expected = read_audio(Source(name, 3.25, 4.5)).samples, audio.samples[156000:216000]
    assert len(piece) == len(expected)
    assert np.corrcoef(piece, expected)[0, 1] > 0.98


def test_a_playlist_that_poses_as_m4a_is_not_followed(tmp_path):
    record("real.wav"), write("list.m4a", "ffconcat version 1.0\nfile real.wav\n")
    with pytest.raises(ValleError, match="cannot be decoded"):
        read_audio(tmp_path / "list.m4a")


def test_a_very_long_file_takes_little_memory(monkeypatch):
    with soundfile.SoundFile(write("c/1.wav"), "w", 16000, 1) as file:
        for _ in range(60):
            file.write(warble(20).samples)
    write("c/1.txt", "hello"), record("d/1.wav", text="hello")
    tracemalloc.start()
    faults = [reject.fault for reject in prepared().rejects]
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert (faults, peak < 20e6) == ([RejectReason.TOO_LONG], True)  # whole, it would take 77 MB
    monkeypatch.setattr("valle.corpus.segmentation.LONGEST_HOURS", 0.1)
    with pytest.raises(ValleError, match=r"lasts over 0\.1 hours"):
        prepared("d", others=[{"path": "c", "role": "noise"}])
