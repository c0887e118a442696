import csv
import gzip
import io
import json
import time
import unicodedata
from contextlib import suppress
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.corpus.helpers import listed, write
from valle import ValleError

CLEAN = 'file_name,text,speaker\nann/1.wav,"One, two",ann\nbob/1.wav,Three four,bob\n'
ROWS = [("ann/1", "c/ann/1.wav", "One, two", "ann"), ("bob/1", "c/bob/1.wav", "Three four", "bob")]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def from_table(content, name="metadata.csv"):
    write("c/ann/1.wav"), write("c/bob/1.wav"), write(f"c/{name}", content)
    utterances, reasons = listed()
    rows = [
        (c.id, c.source.path, c.text and " ".join(c.text.split()), c.speaker) for c in utterances
    ]
    return sorted(rows), reasons


def gzipped(text):
    """Without the time, which would give a test another id in each of pytest's workers."""
    return gzip.compress(text.encode(), mtime=0)


def json_lines(*rows):
    return "\n".join(map(json.dumps, rows))


@pytest.mark.parametrize(
    "table",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.encode("utf-16"),
        CLEAN.replace(".wav", ""),
        CLEAN.replace(".wav", ".flac"),
        CLEAN.replace("/", "\\"),
        CLEAN.replace("ann/", "D:\\Voices\\ann\\").replace("bob/", "/mnt/old/bob/"),
        CLEAN.replace("ann/", "c/ann/").replace("bob/", "Bob/"),
        CLEAN.replace("ann/", "").replace("bob/", ""),
        "sep=,\n" + CLEAN.replace("\nbob", "\nfile_name,text,speaker\nbob"),
        'file_name,text\nann/1.wav,"One, two"\nbob/1.wav,Three four',
        "Speaker;File Name;Text\nbob;bob/1.wav;Three four\n\n;;\nann;./ann/1.wav; One, two \n",
        "My corpus\n\nPATH\tSENTENCE\nann/1.wav\tOne, two\nbob/1.wav\tThree four\n",
        '"file_name","text"\n"ann/1.wav","One,\ntwo"\n"bob/1.wav","Three four"\n',
        'text,audio\n"One,\ntwo",ann/1.wav\nThree four,bob/1.wav\n',
        ',id,path,transcription,duration,,\n0,a,ann/1.wav,"One, two",9,,\n1,b,bob/1,Three four,9,,',
        "ann/1|One, two\nbob/1|Three four\n",
        "My corpus\nann/1|One, 2|One, two\nbob/1|Three four|Three four\n",
        "ann/1.wav|ann|One, two\nbob/1.wav|bob|Three four\n",
        "ann/1.wav|One, two|ann\nbob/1.wav|Three four|bob\n",
        "ann/1.wav\tOne, two\nbob/1.wav\tThree four\n",
        'ann/1,"One, two"\nbob/1,Three four\n',
        "ann/1.wav|ann|EN|One, two\nbob/1.wav|bob|JP|Three four\n",
        "ann/1.wav|One, two|ann|en\nbob/1.wav|Three four|bob|en\n",
        "ann/1.wav\t46797\tOne, two\nbob/1.wav\t36000\tThree four\n",
        "ann/1.wav|2.5|One, two\nbob/1.wav|2.5|Three four\n",
        "audio_file|text|transcription\nann/1|One, 2|One, two\nbob/1|Three four|three for\n",
    ],
)
def test_a_table_reads_alike_however_it_was_saved(table):
    assert from_table(table) == (ROWS, [])


NEMO = [{"audio_filepath": path[2:], "text": text, "duration": 9} for _, path, text, _ in ROWS]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("metadata.jsonl", json_lines(*NEMO)),
        ("train_manifest.json", "\ufeff" + json_lines(*NEMO) + "\n\n"),
        ("all.json", json.dumps(NEMO, indent=1)),
        ("all.jsonl.gz", gzipped(json_lines(*NEMO))),
        ("Transcripts.CSV", CLEAN),
        ("x/y/z/train.csv", CLEAN),
        ("etc/txt.done.data", '( ann/1 "One, two" )\n(bob/1 "Three four")\n'),
        ("a/b/c/x.list", "D:\\ann\\1.wav|ann|EN|One, two\nD:\\bob\\1.wav|bob|EN|Three four\n"),
        ("lists/train.txt", "ann/1.wav|One, two\nbob/1.wav|Three four\n"),
    ],
)
def test_a_table_is_found_under_any_name(name, content):
    assert from_table(content, name) == (ROWS, [])


def test_times_in_a_list_without_a_header_cut_the_recording():
    write("c/1.wav"), write("c/list.txt", "1.wav|0|1.5|ann|One two\n1.wav|2|3.5|ann|Three four\n")
    assert [(row.source.start, row.source.end, row.speaker, row.text) for row in listed()[0]] == [
        (0, 1.5, "ann", "One two"),
        (2, 3.5, "ann", "Three four"),
    ]


def test_each_festival_voice_takes_its_own_recordings_and_not_its_phone_labels():
    for voice in ("bdl", "slt"):
        write(f"c/{voice}/wav/a1.wav"), write(f"c/{voice}/lab/a1.lab", "#\n0.2 125 pau\n")
        write(f"c/{voice}/etc/txt.done.data", '( a1 "Say \\"no\\"." )\n')
    rows, reasons = listed()
    assert [(row.speaker, row.text) for row in rows] == [("bdl", 'Say "no".'), ("slt", 'Say "no".')]
    assert not reasons


def test_a_stray_text_file_does_not_hide_a_table():
    write("c/ann/1.txt", "Notes")
    assert from_table(CLEAN, "train.csv") == (ROWS, [])


@pytest.mark.parametrize("times", ["begin_time,end_time", "start_sec,end_sec", "Start,Stop"])
def test_times_have_several_names(times):
    write("c/1.wav"), write("c/metadata.csv", f"path,text,{times}\n1.wav,One,1E+01,12")
    assert [(utterance.source.start, utterance.source.end) for utterance in listed()[0]] == [
        (10, 12)
    ]


def test_a_path_from_another_machine_does_not_take_a_namesake():
    write("c/1.wav")
    rows, reasons = from_table("file_name,text\nC:\\data\\eve\\1.wav,One\n")
    assert (rows, reasons[0][:13]) == ([], "missing audio")


def test_accents_in_file_names_match_in_either_unicode_form():
    write(unicodedata.normalize("NFD", "c/zoë/café.wav"))
    write("c/metadata.csv", "file_name,text\nzoë/café.wav,Hello")
    utterances, reasons = listed()
    assert (Path(utterances[0].source.path).is_file(), reasons) == (True, [])


@pytest.mark.parametrize(
    "table",
    [
        'file_name,text\nann/1.wav,"One two\nbob/1.wav,Three"\n',
        'file_name,text\nann/1,"One two\nbob/1,Three"\n',
        'ann/1|"One two\nbob/1|Three"\n',
    ],
)
def test_a_stray_quote_does_not_swallow_the_next_row(table):
    assert [row[2] for row in from_table(table)[0]] == ['"One two', 'Three"']


@pytest.mark.parametrize(
    ("row", "reason"),
    [
        ("ann/1.wav,One, two,ann", "line 2: more cells than columns"),
        ("ann/1.wav,One", "line 2: speaker is empty"),
        ("ann/2.wav,One,ann", "missing audio: named in c/metadata.csv, line 2"),
        ("eve/1.wav,One,eve", "missing audio"),
        ("1.wav,One,eve", "could be ann/1.wav or bob/1.wav"),
        ("https://example.invalid/ann/1.wav,One,ann", "an address, not a file"),
        ("", "not in the table"),
    ],
)
def test_a_bad_row_is_rejected_with_its_reason(row, reason):
    rows, reasons = from_table(f"file_name,text,speaker\n{row}\nbob/1.wav,Three four,bob\n")
    assert rows == ROWS[1:]
    assert reason in reasons[0]


@pytest.mark.parametrize(
    ("name", "table", "message"),
    [
        ("metadata.csv", "a,b\n1,2\n", "line 1: no header"),
        ("metadata.csv", "file_name,words\nann/1.wav,One\n", "no text column among"),
        ("metadata.csv", "file_name|speaker\nann/1.wav|ann\n", "no text column among"),
        ("metadata.csv", "path,text,sentence\nann/1.wav,a,b\n", "two text columns"),
        ("metadata.csv", "ann/1|a b|c d\nbob/1|e f|g h\n", "no header to say which is the text"),
        ("metadata.csv", CLEAN.replace("Three", "Thré").encode("cp1252"), "line 3: not UTF-8"),
        ("metadata.csv", CLEAN.encode("utf-16-le"), "line 1: not UTF-8"),
        ("metadata.csv", "text,speaker\nOne,ann\n", r"header \(text, speaker\) has no column of f"),
        ("metadata.csv", "take;text\nann/1.wav;One\n", "has no column of files"),
        ("metadata.csv", "text\nOne, two\n", "has no column of files"),
        ("all.jsonl", '{"path": "ann/1.wav", "words": "One two"}', "no text among path, words"),
        ("metadata.csv", "", "the table is empty"),
        ("metadata.csv", "ann/1,Yes, I do\nbob/1,No, I do not\n", "no header to say"),
        ("metadata.csv", "ann/1|a b|en\nbob/1|e f|en\n", "no header to say"),
        ("metadata.csv", "path,text,start_ms,end_ms\nann/1,a,0,9\n", "start_ms looks like a time"),
        ("list.txt", "ann/1.wav|Café au lait".encode("cp1252"), "line 1: not UTF-8"),
        ("a.list", "D:\\ann\\1.wav|ann|EN|One two|x", "no header to say"),
        ("list.txt", "file_name|words\nann/1.wav|One", "no text column among"),
        ("texts.json", '{"ann/1.wav": "One"}', "no key names a recording"),
        ("metadata.xlsx", "PK", "Export it as metadata.csv"),
        ("words.csv", "a,b\n1,2\n", "use the layout `raw`"),
        ("metadata.jsonl", "{'file_name': 1}", "line 1: invalid JSON"),
        ("metadata.csv", "x" * 3_000_000, "line 1: over 1,048,576 characters"),
        ("metadata.jsonl", "[" * 500_000, "nested too deeply"),
        ("all.tsv.gz", gzipped(CLEAN)[:-9], "damaged"),
        ("all.tsv.gz", gzipped((" " * 10**6 + "\n") * 40), "expands over 200 times"),
    ],
    ids=lambda value: str(value)[:24],
)
def test_an_unreadable_table_is_refused_quickly_with_its_cause(name, table, message):
    started = time.process_time()
    with pytest.raises(ValleError, match=message):
        from_table(table, name)
    assert time.process_time() - started < 5


def test_the_layout_can_be_told():
    write("c/wavs/1.wav"), write("c/metadata.csv", "1|7|seven")
    with pytest.raises(ValleError, match="no header to say"):
        listed()
    assert listed(layout="ljspeech")[0][0].text == "seven"
    with pytest.raises(ValleError, match=r"the kaldi layout needs a wav\.scp"):
        listed(layout="kaldi")


TEXTS = st.text("ab é漢\"',;|\t\n\\{", min_size=1, max_size=12).map(str.strip).filter(bool)


@in_one_folder
@given(
    st.lists(TEXTS, min_size=2, max_size=2),
    st.sampled_from(",;|\t"),
    st.permutations(["file_name", "text", "speaker"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_whatever_the_csv_module_writes_is_read_back(texts, delimiter, order, encoding, quoting):
    table = io.StringIO()
    writer = csv.DictWriter(table, order, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    for name, text in zip(("ann", "bob"), texts, strict=True):
        writer.writerow({"file_name": f"{name}/1.wav", "text": text, "speaker": name})
    rows, reasons = from_table(table.getvalue().encode(encoding))
    assert ([row[2] for row in rows], reasons) == ([" ".join(t.split()) for t in texts], [])


@in_one_folder
@given(st.lists(st.text("ab é\"',;", min_size=1, max_size=9), min_size=2, max_size=2))
def test_unquoted_text_between_bars_loses_no_letter(texts):
    rows, reasons = from_table(f"ann/1|x y{texts[0]}\nbob/1|{texts[1]}x\n")
    letters = [[c for c in text if c.isalpha()] for text in (f"x y{texts[0]}", f"{texts[1]}x")]
    assert ([[c for c in row[2] if c.isalpha()] for row in rows], reasons) == (letters, [])


VALUES = st.recursive(
    st.none() | st.booleans() | st.floats() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.just("path"), inner),
    max_leaves=3,
)


@in_one_folder
@given(st.dictionaries(st.sampled_from([*NEMO[0], "offset", "end", "speaker", "lang"]), VALUES))
def test_any_json_row_is_an_utterance_or_a_reject(changes):
    rows, reasons = from_table(json_lines(NEMO[0] | changes, NEMO[1]), "metadata.jsonl")
    assert ROWS[1] in rows
    assert len(rows) + sum("line 1" in reason for reason in reasons) == 2


@in_one_folder
@given(st.integers(0, len(CLEAN)), st.binary(min_size=1, max_size=4))
def test_damage_to_a_table_loses_no_recording_in_silence(at, damage):
    with suppress(ValleError):
        rows, reasons = from_table(CLEAN.encode()[:at] + damage + CLEAN.encode()[at:])
        second = CLEAN.index("\nbob")
        untouched = ROWS[1:] if at < second else ROWS[:1]
        assert untouched[0] in rows or reasons


@pytest.mark.parametrize(
    "cells",
    [
        "p225 p226 p227",
        "ann ann bob",
        "67385 78233 88641",
        "ann bob cy",
        "Ann O'Neil p7",
        "张三 李四",
    ],
)
def test_a_list_of_speakers_or_lengths_is_not_taken_for_transcripts(cells):
    def listing(cells):
        rows = (f"{write(f'c/{n}.wav').name}|{cell}\n" for n, cell in enumerate(cells.split()))
        write("c/metadata.csv", "".join(rows))
        return listed()[0]

    with pytest.raises(ValleError, match="no header to say which is the text"):
        listing(cells)
    assert [row.text for row in listing("yes no 7")] == ["yes", "no", "7"]


def test_a_readers_id_is_the_speaker():
    write("c/1.wav"), write("c/metadata.csv", "path,text,reader_id\n1.wav,Yes,7")
    assert listed()[0][0].speaker == "7"


@pytest.mark.parametrize("folder", ["p1", "wav22/p1", "wavs"])
def test_vits_lists_are_read_without_their_link(folder):
    write(f"c/{folder}/p1_001.wav"), write(f"c/{folder}/2.wav")
    write("c/filelists/all.txt", "DUMMY2/p1/p1_001.wav|4|One two\nDUMMY2/p9/2.wav|4|Three four\n")
    rows, reasons = listed()
    assert [(row.source.path, row.text) for row in rows] == [(f"c/{folder}/p1_001.wav", "One two")]
    assert reasons[0].startswith("missing audio")


def test_a_line_break_in_an_mls_text_never_leaves_half_of_it():
    texts = ['"one ""two""\nthree"', "four\nfive", '"six', 'seven"']
    lines = (f"{write(f'c/audio/1/2/1_2_{n}.flac').stem}\t{t}\n" for n, t in enumerate(texts))
    write("c/transcripts.txt", "".join(lines))
    rows, (reason,) = listed()
    assert [row.text for row in rows] == ['one "two" three', '"six', 'seven"']
    assert "line 3: the line below it has no id" in reason
