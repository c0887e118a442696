"""Transcripts that give times: subtitles, labels, TextGrids and recognisers' JSON."""

import json
import shutil
import tracemalloc
from pathlib import Path

import av
import numpy as np
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.corpus.helpers import listed, prepared, write
from tests.samples import record
from valle import ValleError
from valle.corpus.listing import CorpusListing

CUES = [(0.5, 2.0, 'Say "yes", Ann.', "ann"), (2.5, 4.25, "No, not now.", "bob")]
WORDS = [(0.5, 1, "One"), (1, 2, "two"), (2.5, 3, "Three"), (3, 4.25, "four")]
in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def read(name, content):
    shutil.rmtree("c", ignore_errors=True)
    write("c/talk.wav"), write(f"c/talk.{name}", content)
    rows, reasons = listed()
    return [(r.source.start, r.source.end, r.text, r.speaker) for r in rows], reasons


def clock(seconds):
    return f"{int(seconds // 3600):02d}:{int(seconds // 60 % 60):02d}:{seconds % 60:06.3f}"


def srt(cues, form="[{speaker}]: {text}"):
    return "".join(
        f"{n}\n{clock(a)} --> {clock(b)}\n{form.format(speaker=speaker, text=text)}\n\n"
        for n, (a, b, text, speaker) in enumerate(cues, start=1)
    )


def labels(cues):
    return "".join(f"{a:f}\t{b:f}\t{speaker}\t{text}\n" for a, b, text, speaker in cues)


def whisper_tsv(cues):
    rows = (f"{a * 1000:.0f}\t{b * 1000:.0f}\t{who}\t{text}\n" for a, b, text, who in cues)
    return "start\tend\tspeaker\ttext\n" + "".join(rows)


def whisperx(cues):
    words = [{"word": "x", "score": float("nan")}]
    rows = [{"start": a, "end": b, "text": t, "speaker": s, "words": words} for a, b, t, s in cues]
    return json.dumps({"text": "All of it.", "segments": rows, "language": "en"})


def textgrid(cues, short=False):
    tiers = {name: [c for c in cues if c[3] == name] for name in {c[3]: 0 for c in cues}}
    fields = [("xmin", 0), ("xmax", 9), ("tiers? <exists>\nsize", len(tiers) + 1)]
    fields += [("class", '"TextTier"'), ("name", '"bell"'), ("xmin", 0), ("xmax", 9)]
    fields += [("points: size", 1), ("points [1]:\nnumber", "1e-05"), ("mark", '"ding"')]
    for name, own in tiers.items():
        fields += [("item [2]:\nclass", '"IntervalTier"'), ("name", f'"{name}"')]
        fields += [("xmin", 0), ("xmax", 9), ("intervals: size", len(own))]
        for a, b, text, _ in own:
            quoted = '"' + text.replace('"', '""') + '"'
            fields += [("intervals [1]:\nxmin", a), ("xmax", b), ("text", quoted)]
    lines = (f"{value}\n" if short else f"  {name} = {value} \n" for name, value in fields)
    return 'File type = "ooTextFile"\nObject class = "TextGrid"\n\n' + "".join(lines)


WRITERS = [
    ("srt", srt),
    ("txt", labels),
    ("tsv", whisper_tsv),
    ("json", whisperx),
    ("TextGrid", textgrid),
    ("textgrid", lambda cues: textgrid(cues, short=True)),
]
TEXTS = st.text("ab é漢\"'!=,1", max_size=8).map(lambda text: " ".join(f"so {text} on".split()))


@pytest.mark.parametrize(("name", "writer"), WRITERS)
@settings(in_one_folder, max_examples=15)
@given(
    st.lists(st.tuples(TEXTS, st.sampled_from(["ann", "SPEAKER_01"])), min_size=1, max_size=4),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.sampled_from(["\n", "\r\n"]),
)
def test_what_a_tool_writes_is_read_back(name, writer, said, encoding, newline):
    cues = [(2.5 * n, 2.5 * n + 2.25, text, who) for n, (text, who) in enumerate(said)]
    assert read(name, writer(cues).replace("\n", newline).encode(encoding)) == (cues, [])


@pytest.mark.parametrize(("name", "writer"), WRITERS)
@settings(in_one_folder, max_examples=15)
@given(st.data(), st.binary(max_size=3))
def test_a_damaged_file_never_leaves_its_recording_to_whisper(name, writer, data, damage):
    content = writer(CUES).encode()
    at = data.draw(st.integers(1, len(content)))
    rows, reasons = read(name, content[:at] + damage + content[at + 1 :])
    assert rows or reasons
    assert all(text for _, _, text, _ in rows)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("txt", "0,500000\t2,000000\tOne two\n\\\t100.0\t900.0\n2,500000\t4,250000\tThree four\n"),
        ("txt", "[00:00.500 --> 00:02.000]  One two\n[00:02.500 --> 00:04.250]  Three four\n"),
        ("txt", "[0.50s -> 2.00s] One two\n[2.50s -> 4.25s] Three four\n"),
        ("txt", "0:00.5 --> 0:02\nOne two\n\n0:02.5 --> 0:04.25\nThree four\n"),
        ("txt", '0.500,2.000,"One\ntwo"\n2.500,4.250,"Three four"\n'),
        ("lab", "0.5 2 One two\n2.5 4.25 Three four\n"),
        ("lab", "0.5 1 One\n1 2 two\n2.5 3 Three\n3.1 4.25 four\n"),
        ("wav.csv", 'start,end,text\n500,2000,"One two"\n2500,4250,"Three four"\n'),
        ("srt", "1\n\n0:00,5 -> 0:02\n\nOne two\n\n2\n\n0:02,5 -> 0:04,25\n\nThree four\n"),
        (
            "json",
            '{"chunks": [{"timestamp": [0.5, 2], "text": " One two"},'
            '{"timestamp": [2.5, 4.25], "text": "Three four"}]}',
        ),
        (
            "json",
            '[{"start": 0.5, "duration": 1.5, "text": "One two"},'
            '{"start": 2.5, "duration": 1.75, "text": "Three four"}]',
        ),
        (
            "TextGrid",
            textgrid(
                [
                    (0.5, 0.6, "w", "phones"),
                    (0, 0.5, "sil", "words"),
                    *((*word, "words") for word in WORDS),
                ]
            ),
        ),
    ],
    ids=lambda value: value[:12],
)
def test_other_tools_forms_give_the_same_rows(name, content):
    expected = [(0.5, 2, "One two", "speaker"), (2.5, 4.25, "Three four", "speaker")]
    assert read(name, content) == (expected, [])


@pytest.mark.parametrize(
    "form", ["{speaker}: {text}", "<v {speaker}>{text}", "- {speaker}: {text}"]
)
def test_labels_in_subtitles_become_speakers(form):
    cues = [(a, b, text, speaker.title()) for a, b, text, speaker in CUES]
    assert read("srt", srt(cues, form)) == (cues, [])


def test_a_label_holds_until_the_next_and_a_heading_is_no_label():
    texts = ["Speaker 0: Yes.", "Warning: x < y and z > w.", "Speaker\xa01: No.", "Paris: a city."]
    rows, _ = read("srt", srt([(n, n + 1, text, "") for n, text in enumerate(texts)], "{text}"))
    assert [row[2] for row in rows] == ["Yes.", texts[1], "No.", texts[3]]
    assert [row[3] for row in rows] == ["Speaker 0"] * 2 + ["Speaker 1"] * 2


def test_a_diarisers_labels_are_other_people_in_another_recording():
    for name in "ab":
        write(f"c/{name}.wav"), write(f"c/{name}.srt", srt([(0, 1, "Yes.", "SPEAKER_00")]))
    assert [row.speaker for row in listed()[0]] == ["a/SPEAKER_00", "b/SPEAKER_00"]


def test_rolling_captions_give_each_line_once():
    lines, cues, above = ["so we went", "no no", "no no", "and came back"], [], " "
    for n, line in enumerate(lines):
        timed = line.replace(" ", "<00:00:00.100><c> ", 1) + "</c>"
        cues += [(n, n + 0.99, f"{above}\n{timed}", ""), (n + 0.99, n + 1, f"{line}\n ", "")]
        above = line
    rows, reasons = read("en.vtt", "WEBVTT\nKind: captions\n\n" + srt(cues, "{text}"))
    assert ([(row[0], row[2]) for row in rows], reasons) == (list(enumerate(lines)), [])
    repeated = srt([(n, n + 1, "No.", "") for n in range(3)], "{text}")
    assert len(read("srt", repeated)[0]) == 3


def test_milliseconds_are_read_in_a_recording_of_many_hours():
    cues = [(80_000, 80_002.5, "One two", "ann")]
    assert read("tsv", whisper_tsv(cues)) == (cues, [])


def test_of_a_recognisers_outputs_the_timed_one_is_read():
    write("c/talk.wav"), write("c/talk.json", whisperx(CUES)), write("c/talk.txt", "One.\nTwo.")
    assert [row.speaker for row in listed()[0]] == ["ann", "bob"]


def test_noise_needs_no_readable_transcript():
    record("c/1.wav", text="Hello."), record("n/1.wav"), write("n/1.json", '{"tags": "rain"}')
    record("n/2.wav", text="[rain sounds]")
    found = prepared(others=[{"path": "n", "role": "noise"}])
    assert ([u.split for u in found.utterances], found.rejects) == (["train", *["noise"] * 2], [])


def test_sample_numbers_are_told_by_the_recordings_length():
    record("c/1.wav", text="800 15500 She had it."), record("c/2.wav", text="800 2019 was a year.")
    assert [row.text for row in listed()[0]] == ["She had it.", "800 2019 was a year."]


@pytest.mark.parametrize(
    ("name", "content", "reason"),
    [
        ("TextGrid", textgrid(CUES)[:-30], "cut off"),
        ("TextGrid", textgrid([(0, 1, "a", "phones")]), "no tier holds words"),
        ("TextGrid", textgrid([(0, 1, "a b", f"s{n}") for n in range(40)]), "over 32 tiers"),
        ("json", '{"results": {"words": []}, "job": 7}', "no text among job"),
        ("json", "[" * 100_000, "nested over 32"),
        ("json", whisperx(CUES)[:-40], "invalid JSON"),
        ("lab", "0 2500000 sil\n2500000 4000000 a\n", "timed labels"),
        ("lab", "0.00 0.05 h\n0.05 0.12 a\n", "labels of phones"),
        ("txt", "ann\t0.5\t2.0\tOne two\n", "timed labels"),
        ("txt", "1.000000\t1.000000\tA point\n", "it ends at 1 s"),
        ("srt", "words\n" * 5000, "over 1,000 lines"),
    ],
    ids=lambda value: value[:12],
)
def test_a_transcript_that_cannot_be_read_is_rejected_with_its_cause(name, content, reason):
    rows, reasons = read(name, content)
    assert (rows, reason in reasons[0]) == ([], True)


@pytest.mark.parametrize(("name", "writer"), WRITERS[:5])
def test_memory_does_not_grow_with_the_transcript(name, writer, monkeypatch):
    monkeypatch.setattr("valle.corpus.layouts.cues.CUES_SAMPLED", 20)
    peaks = []
    for count in (300, 3000):
        cues = [(2 * n, 2 * n + 1.5, "one two " * 20, "ann") for n in range(count)]
        write("c/talk.wav"), write(f"c/talk.{name}", writer(cues))
        tracemalloc.start()
        assert sum(1 for _ in CorpusListing(Path("c")).entries()) == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.5 * peaks[0]


@pytest.mark.parametrize("name", ["1.eaf", "1.ass", "script.docx", "a/b/c/d/prompts", "lines.txt"])
def test_whisper_does_not_run_while_a_file_may_hold_transcripts(name):
    record("c/1.wav"), write(f"c/{name}", "Some words.")
    with pytest.raises(ValleError, match=f"{name} may hold transcripts.*layout `raw`"):
        prepared()
    record("c/2.wav", text="Hello.")
    with pytest.raises(ValleError, match=f"{name} may hold transcripts"):
        prepared(transcribe="always")
    CorpusListing(Path("c"), "raw").require_all_transcripts_read()


def test_files_that_cannot_be_transcripts_do_not_stop_whisper():
    write("c/1.flac"), write("c/empty.log")
    for name in ("README.md", "cover.jpg", "1.info.json", "1.flac.asd"):
        write(f"c/{name}", "{}")
    assert [reject.row()["kind"] for reject in prepared().rejects] == ["corrupt audio"]


@pytest.mark.parametrize(
    ("form", "names"),
    [
        ("{speaker}: {text}", ["Lee, Ann", "bob lee", "Cy's iPad"]),
        ("{speaker} (she/her): {text}", ["ann", "bea", "cy"]),
        ("- [{speaker}] {text}", ["Ann", "Bob Lee", "Cy"]),
        ("{speaker}\n{text}", ["Speaker 1", "Speaker 2", "Speaker 1"]),
    ],
)
def test_a_label_on_every_cue_is_a_speaker_in_any_spelling(form, names):
    cues = [(2 * n, 2 * n + 1.5, f"It is {n}.", name) for n, name in enumerate(names)]
    assert read("srt", srt(cues, form)) == (cues, [])


def test_a_cue_that_is_repeated_to_highlight_each_word_is_read_once():
    texts = ["<u>One</u> two", "One <u>two</u>", "<u>Three</u> four", "Three <u>four</u>"]
    cues = [(start, end, text, "") for (start, end, _), text in zip(WORDS, texts, strict=True)]
    rows, reasons = read("srt", srt(cues, "{text}"))
    assert ([row[:3] for row in rows], reasons) == (
        [(0.5, 2, "One two"), (2.5, 4.25, "Three four")],
        [],
    )


def test_a_label_in_one_file_shows_a_lone_name_in_another_to_be_one():
    write("c/a.wav"), write("c/a.srt", srt([(0, 1, "Yes.", "Ann")], "{speaker}: {text}"))
    write("c/b.wav"), write("c/b.srt", srt([(0, 1, "No.", "Ann")]))
    assert [(row.speaker, row.text) for row in listed()[0]] == [("Ann", "Yes."), ("Ann", "No.")]


def test_a_sound_in_capitals_before_a_caption_is_no_speaker():
    cues = [(0, 1, "[Door Opens] come in.", ""), (1, 2, "Thanks.", "")]
    assert [row[2:] for row in read("srt", srt(cues, "{text}"))[0]] == [
        ("come in.", "speaker"),
        ("Thanks.", "speaker"),
    ]


@pytest.mark.parametrize("name", ["sbv", "en.sbv", "txt"])
def test_sbv_captions_are_read(name):
    content = "0:00:00.500,0:00:02.000\nOne[br]two\n\n0:00:02.500,0:00:04.250\nRoom\n42\n"
    expected = [(0.5, 2, "One two", "speaker"), (2.5, 4.25, "Room 42", "speaker")]
    assert read(name, content) == (expected, [])


@pytest.mark.parametrize(("length", "tier"), [(0.0625, "words"), (0.25, "words"), (0.0625, "text")])
def test_a_tier_named_segments_is_skipped_only_if_it_holds_phones(length, tier):
    phones = [(n * length, (n + 1) * length, p, "segments") for n, p in enumerate("gOnW")]
    words = [(0, 2 * length, "go", tier), (2 * length, 4 * length, "now", tier)]
    expected = ([(0, 4 * length, "go now", "speaker")], [])
    assert read("TextGrid", textgrid(phones + words)) == expected
    assert read("TextGrid", textgrid([(0, 4 * length, "go now", "segments")])) == expected


def test_samples_are_counted_in_any_format_that_valle_decodes():
    with av.open(str(write("c/1.m4a")), "w") as file:
        stream = file.add_stream("alac", 16000, layout="mono")
        frame = av.AudioFrame.from_ndarray(np.zeros((1, 16000), np.int16), "s16p", "mono")
        frame.sample_rate = 16000
        file.mux([*stream.encode(frame), *stream.encode(None)])
    write("c/1.txt", "800 15500 She had it.")
    assert [row.text for row in listed()[0]] == ["She had it."]
    write("c/metadata.tsv", "audio\ttext\n1.m4a:4000:8000\tShe had it.\n")
    assert [(row.source.start, row.source.end) for row in listed()[0]] == [(0.25, 0.75)]
