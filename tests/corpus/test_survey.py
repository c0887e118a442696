import os
from pathlib import Path

import numpy as np
import pytest
import soundfile

from tests.samples import record
from valle import ValleError
from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.records import Fault
from valle.corpus.survey import require_usable, survey
from valle.storage.state import Memo

CLEAN = 'file_name,text,speaker\nann/1.wav,"One, two",ann\nbob/1.wav,Three,bob\n'


def surveyed(path="c", **settings):
    with Memo("probes") as memo:
        return survey(CorpusConfig(path=str(path)), MetadataConfig(**settings), memo)


def from_table(content):
    record("c/ann/1.wav"), record("c/bob/1.wav")
    Path("c/metadata.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
    return surveyed()


def faults(found):
    return {Path(reject.path).stem: reject.fault for reject in found.rejects}


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(".wav", ""),
        CLEAN.replace("/", "\\"),
        'file_name,text\nann/1.wav,"One, two"\nbob/1.wav,Three',
        "Speaker;File Name;Text\nbob;bob/1.wav;Three\n\n;;\nann;./ann/1.wav; One, two \n",
        "My corpus\n\nfile_name\ttext\tspeaker\nann/1.wav\tOne, two\tann\nbob/1.wav\tThree\tbob\n",
        '"file_name","text","speaker"\n"ann/1.wav","One,\ntwo","ann"\n"bob/1.wav","Three","bob"\n',
    ],
)
def test_a_table_reads_alike_however_it_was_saved(table):
    found = from_table(table)
    assert [(u.id, u.audio, u.text, u.speaker) for u in found.utterances] == [
        ("ann/1", "c/ann/1.wav", "One, two", "ann"),
        ("bob/1", "c/bob/1.wav", "Three", "bob"),
    ]
    assert not found.rejects


def test_a_stray_quote_does_not_swallow_the_next_row():
    found = from_table('file_name,text\nann/1.wav,"One two\nbob/1.wav,Three"\n')
    assert [u.text for u in found.utterances] == ['"One two', 'Three"']


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("ann/1.wav,One, two,ann", "line 2: more cells than columns"),
        ("ann/1.wav,,ann", "line 2: text is empty"),
        ("ann/1.wav,One", "line 2: speaker is empty"),
        ("ann/2.wav,One,ann", "missing audio: named in c/metadata.csv, line 2"),
        ("bob/1.wav,Four,bob", "listed twice"),
        ("", "not in the table"),
    ],
)
def test_a_bad_row_is_rejected_with_its_reason(row, reason):
    found = from_table(f"file_name,text,speaker\n{row}\nbob/1.wav,Three,bob\n")
    assert [u.id for u in found.utterances] == ["bob/1"]
    assert any(reason in reject.row()["reason"] for reject in found.rejects)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("a,b\n1,2\n", "line 1: no header"),
        (CLEAN.replace("Three", "Thré").encode("cp1252"), "line 3: not UTF-8"),
    ],
)
def test_an_unreadable_table_names_the_line(table, message):
    with pytest.raises(ValleError, match=message):
        from_table(table)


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
        **dict.fromkeys(["empty", "garbage", "nan"], Fault.CORRUPT),
        **dict.fromkeys(["untold", "wordless"], Fault.NO_TEXT),
        **dict.fromkeys(["wordy", "terse"], Fault.MISFIT),
        "silent": Fault.SILENT,
        "kanji": Fault.UNREADABLE_TEXT,
        "short": Fault.TOO_SHORT,
        "long": Fault.TOO_LONG,
        "orphan": Fault.NO_AUDIO,
    }
    with pytest.raises(ValleError, match=r"10 of 13 .* metadata\.max_faulty_share"):
        require_usable(found, CorpusConfig(), MetadataConfig())


def test_speakers_are_filtered_by_their_number_of_utterances():
    for name in ("a/1", "a/2", "a/3", "b/1"):
        record(f"c/{name}.wav", text="hello")
    found = surveyed(min_utterances_per_speaker=2, max_utterances_per_speaker=2)
    assert [u.speaker for u in found.utterances] == ["a", "a"]
    assert [r.fault for r in found.rejects] == [Fault.MANY_OF_SPEAKER, Fault.FEW_OF_SPEAKER]


def test_filters_that_remove_everything_name_the_param():
    record("c/1.wav", text="hello"), record("c/2.wav", text="hello")
    with pytest.raises(ValleError, match=r"2 too short \(change metadata.min_duration\)"):
        require_usable(surveyed(min_duration=5), CorpusConfig(), MetadataConfig())


def test_a_replaced_recording_is_probed_again():
    record("c/1.wav", 1, "hello")
    assert surveyed().utterances[0].duration == 1
    record("c/1.wav", 2)
    assert surveyed().utterances[0].duration == 2


@pytest.mark.parametrize(
    ("name", "utterances", "speakers"), [("excerpts", 60, 3), ("digits_test", 300, 6)]
)
def test_real_corpora_are_read_whole(speech, name, utterances, speakers):
    found = surveyed(speech / name)
    assert (len(found.utterances), found.rejects) == (utterances, [])
    assert len({u.speaker for u in found.utterances}) == speakers


def test_odd_files_are_rejects_that_can_be_written():
    record("c/good.wav"), record("c/a.wav").rename(os.fsdecode(b"c/caf\xe9.wav"))
    record("c/a.wav").rename("c/headless.raw")
    dither = np.random.default_rng(0).normal(size=16000).round().astype(np.int16)
    soundfile.write("c/dither.wav", dither, 16000)
    Path("c/metadata.csv").write_text("file_name,text\ngood,hi\nheadless.raw,hi\ndither,hi\n")
    rows = [reject.row() for reject in surveyed().rejects]
    assert [(row["path"].encode(), row["kind"]) for row in rows] == [
        (rb"c/caf\udce9.wav", Fault.UNLISTED),
        (b"c/dither.wav", Fault.SILENT),
        (b"c/headless.raw", Fault.CORRUPT),
    ]
