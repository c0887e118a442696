import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.corpus.surveys import rows_of, surveyed
from tests.samples import record
from valle import ValleError
from valle.corpus.config import MetadataConfig
from valle.corpus.overview import overview
from valle.corpus.records import RejectReason


def faults(found):
    return {Path(reject.path).stem: reject.fault for reject in found.rejects}


def test_every_faulty_file_gets_its_reason_and_the_rest_go_on():
    for name in ("good", "empty", "garbage", "silent", "nan"):
        record(f"c/{name}.wav", text="hello there")
    Path("c/empty.wav").write_bytes(b"")
    Path("c/garbage.wav").write_bytes(b"not audio" * 99)
    soundfile.write("c/silent.wav", np.zeros(16000), 16000)
    soundfile.write("c/nan.wav", np.full(16000, np.nan), 16000, "FLOAT")
    record("c/untold.wav"), record("c/wordless.wav", text="..."), record("c/kanji.wav", text="漢字")
    record("c/wordy.wav", text="far too many words " * 9), record("c/terse.wav", 15, "a")
    record("c/short.wav", 0.2, "a"), record("c/long.wav", 40, "hello " * 80)
    Path("c/orphan.txt").write_text("no audio")
    found = surveyed()
    assert [u.id for u in found.utterances] == ["good"]
    assert faults(found) == {
        **dict.fromkeys(["empty", "garbage", "nan"], RejectReason.CORRUPT),
        **dict.fromkeys(["untold", "wordless"], RejectReason.NO_TEXT),
        **dict.fromkeys(["wordy", "terse"], RejectReason.MISFIT),
        "silent": RejectReason.SILENT,
        "kanji": RejectReason.UNREADABLE_TEXT,
        "short": RejectReason.TOO_SHORT,
        "long": RejectReason.TOO_LONG,
        "orphan": RejectReason.NO_AUDIO,
    }
    with pytest.raises(ValleError, match=r"10 of 13 .* metadata\.max_faulty_share"):
        found.require_usable(MetadataConfig())


def test_speakers_are_filtered_by_their_number_of_utterances():
    for name in ("a/1", "a/2", "a/3", "b/1"):
        record(f"c/{name}.wav", text="hello")
    found = surveyed(min_utterances_per_speaker=2, max_utterances_per_speaker=2)
    assert [u.speaker for u in found.utterances] == ["a", "a"]
    assert [r.fault for r in found.rejects] == [
        RejectReason.MANY_OF_SPEAKER,
        RejectReason.FEW_OF_SPEAKER,
    ]


def test_filters_that_remove_everything_name_the_param():
    record("c/1.wav", text="hello"), record("c/2.wav", text="hello")
    with pytest.raises(ValleError, match=r"2 too short \(change metadata.min_duration\)"):
        surveyed(min_duration=5).require_usable(MetadataConfig())


def test_a_replaced_recording_is_probed_again():
    record("c/1.wav", 1, "hello")
    assert rows_of()[0].duration == 1
    record("c/1.wav", 2)
    assert rows_of()[0].duration == 2


def test_odd_files_are_rejects_that_can_be_written():
    record("c/good.wav"), record("c/a.wav").rename(os.fsdecode(b"c/caf\xe9.wav"))
    Path("c/headless.raw").write_bytes(record("a.wav").read_bytes()[44:])
    dither = np.random.default_rng(0).normal(size=16000).round().astype(np.int16)
    soundfile.write("c/dither.wav", dither, 16000)
    Path("c/metadata.csv").write_text("file_name,text\ngood,hi\nheadless.raw,hi\ndither,hi\n")
    rows = [reject.row() for reject in surveyed().rejects]
    assert [(row["path"].encode(), row["kind"]) for row in rows] == [
        (rb"c/caf\udce9.wav", RejectReason.UNLISTED),
        (b"c/dither.wav", RejectReason.SILENT),
        (b"c/headless.raw", RejectReason.CORRUPT),
    ]


def test_a_recording_of_the_validation_corpus_is_not_trained_on():
    record("c/a/1.wav", 1, "hello"), record("c/held/1.wav", 2, "good morning")
    found = surveyed(others=[{"path": "c/held", "role": "validation", "name": "v"}])
    assert [(u.id, u.split) for u in found.utterances] == [("a/1", "train"), ("v/1", "validation")]
    assert faults(found) == {"1": RejectReason.HELD_OUT}


def test_one_corpus_cannot_hide_that_another_is_unusable():
    record("c/1.wav", 1, "hello"), record("d/1.wav", 0.1, "hello")
    with pytest.raises(ValleError, match=r"d: no utterance is usable.\n  1 too short"):
        surveyed(others=[{"path": "d"}])


def test_the_overview_has_hours_durations_rare_symbols_and_duplicates():
    for number in range(5):
        record(f"c/ann/{number}.wav", 1 + number / 10, "two" + " two" * number)
    record("c/bob/0.wav", 1, "shoe"), record("c/bob/1.wav", 3.2, "Shoe!")
    found = overview(surveyed().utterances)
    assert found["hours_by_speaker"] == pytest.approx({"ann": 6 / 3600, "bob": 4.2 / 3600})
    assert found["hours_by_language"] == pytest.approx({"en-us": 10.2 / 3600})
    assert [(row["from"], row["utterances"]) for row in found["durations"]] == [
        (1, 6),
        (2, 0),
        (3, 1),
    ]
    assert found["rare_symbols"] == [{"symbol": "ʃ", "utterances": 2, "example": "bob/0"}]
    assert found["duplicates"] == {"audio": [["ann/0", "bob/0"]], "text": [["bob/0", "bob/1"]]}
