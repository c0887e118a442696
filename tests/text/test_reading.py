import io
from contextlib import suppress
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from tests.projects import run_stages, set_params
from valle import ValleError, load
from valle.pipeline import paths
from valle.text import espeak
from valle.text.config import FrontendSpec, TextConfig
from valle.text.frontend import TextFrontend, load_frontend_spec
from valle.text.languages import UnreadableTextError
from valle.text.normalise import normalise, spell_numbers


def spoken(text, language="en-us", **settings):
    return " ".join(
        TextFrontend(load_frontend_spec(TextConfig(**settings))).symbols(text, language)
    )


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("$12.50", "twelve dollars and fifty cents"),
        ("$1, £0.05 or 3€", "one dollar, five pence or three euros"),
        ("$3.5 million", "three point five million dollars"),
        ("Ask Dr. Lee of Elm Dr. today.", "Ask Doctor Lee of Elm Drive today."),
        ("On Baker St. He met St. Paul.", "On Baker Street. He met Saint Paul."),
        ("the 1990s and '80s", "the nineteen nineties and eighties"),
        ("3/4, 1½ or 24/7", "three quarters, one and a half or twenty-four seven"),
        ("Jan. 5, 2020", "January fifth, twenty twenty"),
        ("5 March 1999", "the fifth of March nineteen ninety-nine"),
        ("2005-01-02", "January second, two thousand five"),
        ("3/4/2021", "March fourth, twenty twenty-one"),
        ("at 3:05 p.m. or 9:00", "at three oh five PM or nine o'clock"),
        ("in 1455 was", "in fourteen fifty-five was"),
        ("1234 items", "one thousand two hundred thirty-four items"),
        ("380,284.07", "three hundred eighty thousand two hundred eighty-four point zero seven"),
        ("007, 21st, 10-20%", "zero zero seven, twenty-first, ten to twenty percent"),
        ("-5°C, 1 km", "minus five degrees Celsius, one kilometer"),
        ("J. R. Hart, i.e. No. 5, etc.", "J R Hart, that is number five, et cetera."),
        ("“It’s”", '"It\'s"'),
        ("TELL US", "tell us"),
        ("DR. SMITH PAID", "Doctor Smith paid"),
        ("at Mount St. Helens", "at Mount Saint Helens"),
        ("the 1,000th", "the one thousandth"),
        ("10² or 2⅜", "ten squared or two and three eighths"),
    ],
)
def test_english_is_read_as_a_person_would(written, said):
    assert normalise(written, "en-us") == said


@pytest.mark.parametrize(
    ("language", "written", "said"),
    [
        ("en-gb", "3/4/2021, 105", "April third, twenty twenty-one, one hundred and five"),
        (
            "de",
            "am 3. Mai z. B. 12,50 €",
            "am dritten Mai zum Beispiel zwölf Euro und fünfzig Cent",
        ),
        ("fr-fr", "M. Roy a $3", "Monsieur Roy a 3 $"),
    ],
)
def test_other_languages_have_their_own_readings(language, written, said):
    assert normalise(written, language) == said


@pytest.mark.parametrize(
    ("language", "written", "alike"),
    [
        ("ko", "1,000", "1000"),
        ("de", "1.000", "1000"),
        ("te", "919876543210", " ".join("919876543210")),
    ],
)
def test_numbers_are_spelt_by_the_conventions_of_their_language(language, written, alike):
    assert spell_numbers(written, language).split() == spell_numbers(alike, language).split()
    assert spell_numbers("1234567", "am") == "1234567"


@given(
    st.lists(
        st.sampled_from([*"0129$€.,/:-% 's", "Dr.", "May ", "pm", "[[a]]", "9" * 20, "\ue000"])
    ),
    st.sampled_from(["en-us", "de"]),
)
def test_any_text_has_symbols_or_a_message(pieces, language):
    for spelling in (FrontendSpec(), FrontendSpec(symbols="characters")):
        with suppress(UnreadableTextError):
            symbols = TextFrontend(spelling).symbols("".join(pieces), language)
            assert all(symbol and " " not in symbol for symbol in symbols)
            assert language == "de" or not any(map(str.isdigit, "".join(symbols)))


def test_every_espeak_language_reads():
    reader = TextFrontend()
    assert [code for code in espeak.voices() if not reader.symbols("ma 12.", code)] == []


def test_japanese_reads_kanji_and_mandarin_has_tones():
    assert spoken("東京へ、行きます。", "ja") == "t o o kʲ o o e , i k i m a s ɯ ."
    assert spoken("妈麻马骂吗？", "cmn") == "m a 1 _ m a 2 _ m a 3 _ m a 4 _ m a 5 ?"
    assert spoken("银行3", "cmn") == "in 2 _ h ang 2 _ s an 1 _"


def test_inline_phonemes_are_the_symbols_that_espeak_gives():
    assert spoken("[[həˈloʊ]], [[ˈteɪbəl]] 2!") == spoken("hello, table two!")
    with pytest.raises(UnreadableTextError, match="is not IPA"):
        spoken("[[HH AH0]]")


def test_a_lexicon_replaces_whole_words_in_its_language():
    Path("words").write_text("\ufeff# ours\nSQL ˈsiːkwəl\nnew york\tˈtaʊn\n[German]\ndie diː\n")
    assert spoken("Sql, SQLite, New York die.", lexicon="words") == spoken(
        "sequel, SQLite, [[tˈaʊn]] die."
    )
    assert spoken("Die", "de", lexicon="words") == "d iː _"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("cat K AE1 T", "line 1: 'cat' has no IPA"),
        ("a ə\nA eɪ", "line 2: 'a' has two"),
        ("new york nuː jɔːɹk", "Put a tab before it"),
    ],
)
def test_a_wrong_lexicon_names_its_line(content, message):
    Path("words").write_text(content)
    with pytest.raises(ValleError, match=message):
        spoken("a", lexicon="words")


def test_unclosed_inline_phonemes_are_not_spelt_out():
    with pytest.raises(UnreadableTextError, match="do not pair up"):
        spoken("Ask [[ʃɪˈvɔːn first.")


def test_characters_keep_punctuation_and_spell_numbers():
    assert spoken("It's 2!", symbols="characters") == "i t ' s _ t w o !"
    assert spoken("Für 2", "de", symbols="characters") == "f ü r _ z w e i _"


def train_tokenizer(kind, texts):
    if kind == "sentencepiece":
        model = io.BytesIO()
        options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts), model_writer=model, character_coverage=1, **options
        )
        Path("pieces").write_bytes(model.getvalue())
    else:
        tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE())
        tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Metaspace()
        tokenizer.train_from_iterator(texts, tokenizers.trainers.BpeTrainer(vocab_size=60))
        tokenizer.save("pieces")
    return {"symbols": "tokenizer", "tokenizer": "pieces"}


@pytest.mark.parametrize("kind", ["sentencepiece", "json"])
def test_a_tokenizer_gives_its_pieces_and_refuses_what_it_lacks(kind):
    settings = train_tokenizer(kind, ["the cat sat", "the mat", "a cat"] * 9)
    assert spoken("Cat cat.", **settings) == "▁cat _ ▁cat ."
    with pytest.raises(UnreadableTextError, match="no pieces for 'zoo'"):
        spoken("the zoo", **settings)
    Path("pieces").write_text("{nonsense" if kind == "json" else "nonsense")
    with pytest.raises(ValleError, match="pieces cannot be read"):
        spoken("a", **settings)


def test_a_bundle_carries_its_tokenizer(project, corpus):
    Path("artifacts/model").rename("phonemic")
    texts = (corpus / "metadata.csv").read_text().lower().replace(",", " ").splitlines()
    set_params({"text": train_tokenizer("json", texts), "train.steps": 2})
    run_stages("metadata", "hdf5", "train")
    Path("pieces").unlink()
    voice = load(paths.MODEL)
    assert voice.synthesize("we found", corpus / "m1/0000.flac", seed=0).duration > 0
    with pytest.raises(ValleError, match="no pieces for 'ñ'"):
        voice.synthesize("ñ", corpus / "m1/0000.flac")
    set_params({"train.warm_start.from": "phonemic"})
    with pytest.raises(ValleError, match=r"reads other symbols \(phonemes\)"):
        run_stages("train")
