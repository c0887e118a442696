"""Pauses, rates, pronunciations and word times, with the base model."""

from itertools import pairwise

import numpy as np
import pytest

import valle
from valle.audio.clip import Word
from valle.audio.io import read_audio
from valle.audio.levels import loudness_of, window_levels
from valle.infer.subtitles import subtitles
from valle.infer.timeline import joined
from valle.infer.voices import add_voice


def gaps(audio):
    return {one.text: other.start - one.end for one, other in pairwise(audio.words)}


def test_each_kind_of_boundary_has_its_pause_and_can_be_set(base):
    text = "Rain fell.\n\n# Noon\n\nWe sat in a barn. Then we ran.\n\nIt hurt.\n\n***\n\nSo."
    found = gaps(base.synthesize(text, seed=0, pauses={"paragraph": 0.7}))
    wanted = {"fell.": 1.3, "Noon": 1.3, "barn.": 0.4, "ran.": 0.7, "hurt.": 2.2}
    assert {word: found[word] for word in wanted} == pytest.approx(wanted, abs=0.01)
    text = (
        "It hurt a great deal.\n\n# Noon at last\n\nWe sat in a barn.\n\n***\n\nThen we ran home."
    )
    found = gaps(joined(list(base.stream(iter(text)))))
    assert [found[word] for word in ("deal.", "last", "barn.")] == pytest.approx(
        [1.3, 1.3, 2.2], abs=0.01
    )
    with pytest.raises(valle.ValleError, match="Did you mean paragraph"):
        base.synthesize("So.", pauses={"paragraf": 1})


def test_a_break_is_silent_for_its_time_wherever_it_stands(base):
    audio = base.synthesize(
        '<break time="1s"/>Wait <break time="2s"/> for me <break time="100ms"/> by the gate. '
        '<break time="0.2s"/> I will be there soon.<break time="1.5s"/>',
        seed=0,
    )
    found, (wait, following, *_, last) = gaps(audio), audio.words
    assert [found["Wait"], found["me"], found["gate."]] == pytest.approx([2, 0.1, 0.2], abs=0.02)
    assert [wait.start, audio.duration - last.end] == pytest.approx([1, 1.5], abs=0.02)
    levels = window_levels(audio)
    pause = levels[round(50 * wait.end) + 4 : round(50 * following.start) - 3]
    assert pause.max() < 0.1 * levels[round(50 * wait.start) : round(50 * wait.end)].max()


def test_words_are_as_written_and_in_order(base):
    text = '**Dr. Li** paid $1.5M — in 1984—for <sub alias="the web">WWW</sub>, of the best.'
    words = (audio := base.synthesize(text, seed=0)).words
    assert [word.text for word in words] == [
        *("Dr.", "Li", "paid", "$1.5M —", "in", "1984—", "for", "WWW,", "of", "the", "best.")
    ]
    times = [0, *(time for word in words for time in (word.start, word.end)), audio.duration]
    assert times == sorted(times)
    lengths = {word.text: word.end - word.start for word in words}
    assert min(lengths["$1.5M —"], lengths["1984—"]) > 0.6 > 2 * lengths["the"]


def test_prosody_changes_the_rate_of_its_words_alone(base):
    plain, slow = (
        [word.end - word.start for word in base.synthesize(text, seed=0).words]
        for text in (
            "We found some flowers.",
            'We <prosody rate="50%">found</prosody> some flowers.',
        )
    )
    assert np.divide(slow, plain) == pytest.approx([1, 2, 1, 1], rel=0.15)


def test_a_lexicon_is_a_file_or_a_dict(base, tmp_path):
    (tmp_path / "names.txt").write_text("Siobhan\tkˈæt\n")
    wanted = base.synthesize("Meet [[kˈæt]].", seed=0).samples
    for lexicon in ("names.txt", {"Siobhan": "kˈæt"}):
        audio = base.synthesize("Meet Siobhan.", seed=0, lexicon=lexicon)
        assert (np.array_equal(audio.samples, wanted), audio.words[1].text) == (True, "Siobhan.")
    with pytest.raises(valle.ValleError, match="no IPA for 'siobhan'"):
        base.synthesize("Meet Siobhan.", lexicon={"Siobhan": "SHIV-on"})


def test_a_voice_tag_speaks_as_that_voice_does(base, prompt):
    add_voice("ann", read_audio(prompt), None, "ann", replace=False)
    text = '<speak>\n<voice name="ann">Well, I never . . .\n</voice>\n</speak>'
    tagged = joined(list(base.stream(iter(text), seed=0))).samples
    plain = base.synthesize("Well, I never . . .", voice="ann", seed=0).samples
    assert np.array_equal(tagged, plain)
    with pytest.raises(valle.ValleError, match="no voice 'bob'"):
        base.synthesize('<voice name="bob">Hello.</voice>')


@pytest.mark.parametrize("rate", [None, 16_000])
def test_a_stream_begins_within_a_sentence_and_equals_the_whole(base, rate):
    text = "We found some yellow flowers behind the old barn by the river.\n\nThen we ran home."
    whole = base.synthesize(text, seed=0, sample_rate=rate)
    for given in (text, iter(text)):
        pieces = list(base.stream(given, seed=0, sample_rate=rate))
        assert pieces[0].duration < 2 < whole.words[-5].start
        np.testing.assert_allclose(joined(pieces).samples, whole.samples, atol=1e-6 if rate else 0)
        starts = [word.start for word in joined(pieces).words]
        assert starts == pytest.approx([word.start for word in whole.words])


def test_loudness_and_sample_rate(base):
    audio = base.synthesize(
        "We found flowers. Then we ran.", loudness=-16, sample_rate=44_100, seed=0
    )
    assert (audio.sample_rate, np.abs(audio.samples).max() < 0.9) == (44_100, True)
    assert loudness_of(audio) == pytest.approx(-16, abs=0.5)


def test_a_model_without_alignment_pauses_and_says_that_it_has_no_times(voice, prompt):
    short, long = (
        voice.synthesize(f'We found <break time="{n}s"/> flowers.', prompt, seed=0) for n in (1, 3)
    )
    assert long.duration - short.duration == pytest.approx(2)
    with pytest.raises(valle.ValleError, match="no word times"):
        _ = long.words


def test_subtitles_break_at_sentences_and_keep_text_as_text():
    words = [Word("Dr.", 0, 0.5), Word("<b>Li.", 0.5, 1), Word("a-->b&", 3661, 3661.25)]
    assert subtitles(words, "vtt") == (
        "WEBVTT\n\n1\n00:00:00.000 --> 00:00:01.000\nDr. &lt;b&gt;Li.\n\n"
        "2\n01:01:01.000 --> 01:01:01.250\na--&gt;b&amp;\n"
    )
    srt = subtitles(words, "srt")
    assert (srt.count("-->"), "<b>" in srt, "01:01:01,250" in srt) == (2, False, True)
    long = subtitles([Word("wonderful", n / 2, n / 2 + 0.5) for n in range(20)], "srt")
    assert max(map(len, long.splitlines())) <= 42
    assert long.count("wonderful") == 20
