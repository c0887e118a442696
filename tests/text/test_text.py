import pytest
from hypothesis import given
from hypothesis import strategies as st

from valle import ValleError
from valle.text.chunks import (
    SHORTEST_CHUNK,
    known_symbols,
    replace_unseen_punctuation,
    split_chunks,
)
from valle.text.config import FrontendSpec
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError, canonical_language
from valle.text.nearest import nearest_letters, nearest_symbols
from valle.text.phonemes import sound_symbols
from valle.text.symbols import SymbolTable, build_inventory

phonemise = TextFrontend().symbols


def spoken(text, language="en-us"):
    return " ".join(phonemise(text, language))


def inventory_of(*texts):
    return build_inventory([(phonemise(t, "en-us"), "en-us", True) for t in texts], FrontendSpec())


def test_words_end_in_a_gap_or_their_punctuation():
    assert spoken("Two cats, one dog!") == "t ˈ uː _ k ˈ æ t s , w ˈ ʌ n _ d ˈ ɑː ɡ !"


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("“It’s  here.”", "It's here."),
        ("Dr. Smith", "Doctor Smith"),
        ("a\0cat\n", "a cat"),
        ("7", "seven"),
    ],
)
def test_spellings_that_sound_alike(written, plain):
    assert spoken(written) == spoken(plain)


@pytest.mark.parametrize("written", ["en", "en-US", "en_us", "English"])
def test_one_language_however_it_is_written(written):
    assert canonical_language(written) == "en-us"


def test_an_unknown_language_suggests_the_nearest():
    with pytest.raises(ValleError, match="Did you mean 'german'"):
        canonical_language("Germn")


def test_language_switch_marks_never_become_symbols():
    assert spoken("Das Baby", "de") == "d a s _ b ˈ eɪ b i _"


@pytest.mark.parametrize(
    ("text", "language"), [("漢字", "en-us"), ("漢字", "ko"), ("привет", "en-us"), ("かな", "de")]
)
def test_a_script_that_the_language_cannot_read_is_an_error(text, language):
    with pytest.raises(UnreadableTextError, match=text[0]):
        phonemise(text, language)


def test_an_untrained_phoneme_is_replaced_with_a_warning_that_names_its_word(caplog):
    known = inventory_of("two one sue")
    found = known_symbols("two shoe shoe", "en-us", TextFrontend(), known)
    assert found == TextFrontend().symbols("two sue sue", "en-us")
    assert caplog.text.count("'shoe' needs the symbol 'ʃ'") == 1
    assert known_symbols("t[[ʭ]]", "en-us", TextFrontend(), inventory_of("tea"))[-3:] == [
        "iː",
        "_",
        "_",
    ]
    assert "It leaves it out" in caplog.text
    assert nearest_letters("Çß€", "cs") == ["c", "s", "s"]
    with pytest.raises(ValleError, match="knows none like it"):
        known_symbols("[[ʭ]]", "en-us", TextFrontend(), known)


@pytest.mark.parametrize(
    ("symbol", "nearest"),
    [
        *[("x", "k"), ("ɬ", "s"), ("r", "ɹ"), ("ɲ", "ŋ"), ("ʒ", "z")],
        *[("ɑ̃", "ɑː"), ("y", "iː"), ("é", "e"), ("ts", "t s"), ("ɔi", "ɑː iː"), ("漢", "")],
    ],
)
def test_the_nearest_phonemes(symbol, nearest):
    known = {"k", "t", "s", "z", "ɹ", "l", "n", "ŋ", "ɑː", "iː", "uː", "e"}
    assert nearest_symbols(symbol, known) == nearest.split()


def test_untrained_punctuation_is_replaced():
    plain, stopped = inventory_of("two one"), inventory_of("two one.")
    assert (
        replace_unseen_punctuation(["t", "uː", ",", "t", "uː", "!"], plain) == ["t", "uː", "_"] * 2
    )
    assert replace_unseen_punctuation(["t", "ˌ", "uː", "_"], inventory_of("two")) == phonemise(
        "two", "en-us"
    )
    assert replace_unseen_punctuation(phonemise("one two", "en-us"), stopped) == phonemise(
        "one two.", "en-us"
    )


@given(st.lists(st.sampled_from("aaab_,."), min_size=1, max_size=80), st.integers(1, 30))
def test_chunks_fit_and_lose_nothing(symbols, longest):
    chunks = split_chunks(symbols, longest)
    assert [symbol for chunk in chunks for symbol in chunk] == symbols
    least = max(min(SHORTEST_CHUNK, longest // 3, len(symbols)), 1)
    assert all(least <= len(chunk) <= longest for chunk in chunks)


@pytest.mark.parametrize(
    "chunks",
    [
        ["Oh! We found flowers.", "My sister found pictures."],
        ["We found flowers.", "No. Oh! My sister found pictures. Good."],
        ["Oh, my sister found pictures and", "we found flowers in the garden"],
        ["Oh!"],
    ],
)
def test_a_chunk_is_a_sentence_unless_that_is_very_short_or_long(chunks):
    found = split_chunks(phonemise(" ".join(chunks), "en-us"), longest=45)
    assert list(map(sound_symbols, found)) == [sound_symbols(phonemise(p, "en-us")) for p in chunks]


def test_old_ids_keep_their_meaning_when_the_table_grows():
    table = SymbolTable().extended(["<de>", "z", "m"])
    grown = table.extended(["a", "z"])
    assert grown.encode(["z", "m"], "de").tolist() == table.encode(["z", "m"], "de").tolist()
    assert len(grown) == 4
