"""What a transcript holds besides words is never spoken, and what only looks like it is."""

import json
import time

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.corpus.helpers import listed, rows_of, write
from tests.samples import record
from valle import ValleError

in_one_folder = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def from_table(*texts, **cells):
    rows = [{"path": write(f"c/{n}.wav").name, "text": t, **cells} for n, t in enumerate(texts)]
    write("c/metadata.jsonl", "\n".join(map(json.dumps, rows)))
    return listed()


def from_text_file(text):
    write("d/1.wav"), write("d/1.txt", text)
    return listed("d")


@pytest.mark.parametrize(
    "text",
    [
        "<laugh> Come in, Ann.",
        "[breath] Come in, Ann. [door slams]",
        "Come in [NOISE], Ann.",
        "Come (laughs) in, *sighs* Ann.",
        "(soft music) Come {BR} in, [uv_break] Ann. ♪",
        "Come in <COMMA> Ann <PERIOD>",
        "\x1b[1;32mCome in, Ann.\x1b[0m",
        "[00:01:02] Come in, Ann.",
        "00:00:05 Come in, Ann.",
        "0:00\nCome in,\n0:04\nAnn.",
        "<|0.00|> Come in, Ann.<|2.40|><|endoftext|>",
        "0 46797 Come in, Ann.",
        "[EN]Come in, Ann.[EN]",
        "Speaker 2 (00:05): Come in, Ann.",
        "Bob Lee  0:05\nCome in, Ann.",
        "[0:00:01] Bob: Come in,\n[0:00:05] Bob: Ann.",
        "0.52 2.75 Come in, Ann.",
        "Come [background noise] in, Ann.（笑）",
        "Speaker 2: Come in, Ann.",
        "SPEAKER 1 Come in, Ann.",
        "Speaker 1\nCome in, Ann.",
        "Speaker B - Come in, Ann.",
        "**Speaker 1:** Come in, Ann.",
        "[[SPEAKER_00]]Come in, Ann.",
        "DR. LEE: Come in, Ann.",
        "Interviewer: Come in, Ann.",
        ">> Come in, Ann.",
        "00:07 Come in, Ann.",
    ],
)
def test_annotations_are_not_spoken(text):
    for rows, reasons in (from_table(text), from_text_file(text)):
        assert ([" ".join(row.text.split()) for row in rows], reasons) == (["Come in, Ann."], [])


@pytest.mark.parametrize(
    "text",
    [
        "Note: it opens at 10:30 [sic], not (as he said) at 11:00.",
        "10:30 - 11:30 is lunch.",
        "1914-1918 was the war.",
        "12 25000 dollars each.",
        "1.5 2.5 and so on.",
        "The speaker said: no.",
        "Speaker 2 is too loud.",
        "WARNING: Do not open it.",
        "BBC: The vote is off.",
        "[He] went, and [it] was the [IT] desk.",
        "If x < y and z > w, press <Enter> twice.",
        "The arts (music) did *not* make him *laugh* at all.",
        "[it] was [the music] he meant.",
        "John 3:16 (1:2) says so.",
        "Ask [[ʃɪˈvɔːn]] first.",
        "mən səni sevirəm, ɛ ɔ ŋ",
    ],
)
def test_text_that_looks_like_an_annotation_is_kept(text):
    for rows, reasons in (from_table(text), from_text_file(text)):
        assert ([(row.text, row.speaker) for row in rows], reasons) == ([(text, "speaker")], [])


def test_labels_become_speakers_and_tags_languages():
    rows, _ = from_table("[SPEAKER_01]: Yes.", "[S2] [x]", "[JP]はい[JP][EN]ok[EN]", "<|de|>Ja.")
    assert [(row.speaker, row.language) for row in rows] == [
        ("SPEAKER_01", None),
        ("S2", None),
        ("speaker", "ja"),
        ("speaker", "de"),
    ]


def test_a_name_is_a_label_where_the_corpus_shows_it():
    def read(*texts, **cells):
        return [(row.speaker, row.text) for row in from_table(*texts, **cells)[0]][:2]

    assert read("Ann: Yes.", "Dr. Lee: No.") == [("Ann", "Yes."), ("Dr. Lee", "No.")]
    assert read("Ann: Yes.", "Paris: a city.", "A", "B", speaker="ann") == [
        ("ann", "Yes."),
        ("ann", "Paris: a city."),
    ]
    assert read("**Ann:** Yes.", "**Bob**: No.") == [("Ann", "Yes."), ("Bob", "No.")]
    assert read("Step 1: Go.", "Step 2: Stop.")[1] == ("speaker", "Step 2: Stop.")


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("Speaker 1: Yes. Speaker 2: No.", "two speakers"),
        ("He [inaudible] it.", "stands for speech"),
        ("[laughter]", "only tags"),
        ("Yes\0", "NUL character"),
    ],
)
def test_a_text_that_cannot_be_cleaned_is_rejected(text, reason):
    rows, (found,) = from_table(text)
    assert (rows, reason in found) == ([], True)


@pytest.mark.parametrize("piece", ["1", "[EN]", "1 ", "*a"])
def test_a_huge_text_is_passed_on_quickly(piece):
    started = time.process_time()
    assert len(from_text_file(piece * 200_000)[0]) == 1
    assert time.process_time() - started < 5


def test_a_nul_in_a_table_is_named():
    write("c/1.wav"), write("c/metadata.csv", "path,text\n1.wav,Yes\0")
    with pytest.raises(ValleError, match=r"line 2: .* NUL character"):
        listed()


def test_a_list_in_ipa_is_taken_as_phonemes():
    texts = ["ðə kˈæt sˈæt, ðˈɛn ɹˈæn ɐwˈeɪ tə ðə ɡˈɑːɹdən?", "hiː sˈɛd nˈoʊ .", "ænd ðə"]
    write(
        "c/list.txt",
        "".join(f"{record(f'c/{n}.wav', 2).name}|{t}|0\n" for n, t in enumerate(texts)),
    )
    rows = rows_of(language="auto")
    assert {(row.language, row.speaker) for row in rows} == {("en-us", "0")}
    assert [row.phonemes.translate({32: None, 95: None}) for row in rows] == [
        text.replace(" ", "") for text in texts
    ]


WORDS = st.lists(st.sampled_from(["we", "saw", "Ann", "at", "10:30", "(twice)", "é"]), min_size=1)
TAGS = st.sampled_from(["", "[laughs]", "<noise>", "(coughs)", "[00:01.5]", "\x1b[0m", "<|1.20|>"])


@in_one_folder
@given(WORDS, st.data())
def test_tags_between_any_words_leave_the_words(words, data):
    rows, _ = from_table(" ".join(f"{data.draw(TAGS)} {word}" for word in words))
    assert rows[0].text.split() == words


@pytest.mark.parametrize("label", ["NASA:", "Ann:", "**Ann:**", "ANN LEE:"])
def test_a_lone_name_is_neither_dropped_nor_spoken(label):
    text = f"{label} The rocket flew."
    write("e/1.wav"), write("e/1.srt", f"0:00 --> 0:02\n{text}")
    for rows, (reason,) in (from_table(text), from_text_file(text), listed("e")):
        assert (rows, "may be a speaker's label, or be spoken" in reason) == ([], True)


def test_a_name_that_recurs_is_a_label_however_late_it_comes():
    texts = [*["So."] * 210, "Ann: Yes.", *["So."] * 210, "**Ann:** No."]
    rows, reasons = from_table(*texts)
    assert [row.text for row in rows] == [*["So."] * 210, "Yes.", *["So."] * 210, "No."]
    assert (rows[210].speaker, rows[-1].speaker, reasons) == ("Ann", "Ann", [])


def test_a_name_that_recurs_does_not_outweigh_the_rows_speaker():
    rows, reasons = from_table("NASA: It flew.", "NASA: It fell.", "So.", "Well.", speaker="ann")
    assert ([row.text for row in rows], len(reasons)) == (["So.", "Well."], 2)


@pytest.mark.parametrize(
    "texts",
    [
        [f"{word}: a fruit." for word in ("Fig", "Lime", "Pear", "Plum", "Kiwi", "Sloe")],
        ["他说\uff1a好"] * 2,
    ],
)
def test_words_before_a_colon_in_every_text_are_kept(texts):
    assert [row.text for row in from_table(*texts)[0]] == texts
