import io
from contextlib import suppress
from pathlib import Path

import pytest
import sentencepiece
import tokenizers
from hypothesis import given
from hypothesis import strategies as st

from benchmarks.text import normalisation
from tests.projects import run_stages, set_params
from tests.timing import cpu_seconds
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
        ("DR. SMITH PAID", "Doctor smith paid"),
        ("at Mount St. Helens", "at Mount Saint Helens"),
        ("the 1,000th", "the one thousandth"),
        ("10² or 2⅜", "ten squared or two and three eighths"),
        ("300-1200 steps", "three hundred to one thousand two hundred steps"),
        ("£4-6 million", "four to six million pounds"),
        ("$2.5T and a $7 fee", "two point five trillion dollars and a seven dollar fee"),
        ("€8/week", "eight euros per week"),
        ("8am-4:30pm", "eight AM to four thirty PM"),
        ("in 2:04:01, at 4:3", "in two hours four minutes one second, at four to three"),
        ("due 4/18, 3/4 full", "due April eighteenth, three quarters full"),
        ("june 30, or we may 2", "June thirtieth, or we may two"),
        ("call 555-2000", "call five five five, two zero zero zero"),
        ("412 N. Oak Ave.", "four twelve North Oak Avenue."),
        ("Salem, OR 97301", "Salem, O-R nine seven three zero one"),
        ("6'1\" and 70 µg", "six feet one inch and seventy micrograms"),
        ("5 ㎡ at 20 ℃", "five square meters at twenty degrees Celsius"),
        ("6 in all, seat 2A, 5G", "six in all, seat two A, five G"),
        ("George VI, Part IX", "George the Sixth, Part nine"),
        ("James I ruled. I told James I would.", "James the First ruled. I told James I would."),
        ("the part I like, an IV drip", "the part I like, an IV drip"),
        ("WORLD WAR II", "world war two"),
        ("bo@mail.example.org", "bo at mail dot example dot org"),
        ("3 - 1 = 2 - or so", "three minus one equals two, or so"),
        ("$9/user/month", "nine dollars per user per month"),
        (
            "a 90-sq-m flat at $3/sq ft",
            "a ninety square meter flat at three dollars per square foot",
        ),
        ("hit .287, her .38.", "hit two eighty-seven, her thirty-eight."),
        ("a .45 chance", "a zero point four five chance"),
        ("B-52s, under-18s, 1s and 0s", "B-fifty-twos, under-eighteens, ones and zeros"),
        ("30s rest in her 30s", "thirty seconds rest in her thirties"),
        ("at 1800 hours or 0905 UTC", "at eighteen hundred hours or oh nine oh five UTC"),
        ("the 7.15 bus, at 3.45 each", "the seven fifteen bus, at three point four five each"),
        ("1s. 9d. each", "one shilling and nine pence each"),
        ("Java 1.11 is 1.11", "Java one point eleven is one point one one"),
        ("10W-40 at 6V-9V", "ten-W-forty at six volts to nine volts"),
        ("y = 3x, 2x faster", "y equals three x, two times faster"),
        ("from Erie, Pa. Thanks, Pa.", "from Erie, Pennsylvania. Thanks, Pa."),
        ("on St. Anne's St. today", "on Saint Anne's Street today"),
        ("Pls come on Sat, the lion Sun", "please come on Saturday, the lion Sun"),
        ("Insp. Lu (b. 1970) of AT&T", "Inspector Lu (born nineteen seventy) of A-T and T"),
        ("€5,50 ea", "five euros and fifty cents each"),
        ("up 2.5pc y/y", "up two point five percent year over year"),
        ("the 110m hurdles, 3m fans", "the one hundred ten meter hurdles, three million fans"),
        ("The chance is 1/9.", "The chance is one ninth."),
        ("his missed 2 hrs hurt", "his missed two hours hurt"),
        ("9V/3A (2 in.)", "nine volts three amps (two inches.)"),
        ("See Figure 3-1.", "See Figure three one."),
        ("50 Hz - 2 kHz", "fifty hertz to two kilohertz"),
        ("2 Kings 5:14, &c.", "second Kings five fourteen, et cetera."),
        ("the 4100 block of S. Oak St", "the forty-one hundred block of South Oak Street"),
        ("Add --force.", "Add dash dash force."),
        ("3 kPa, 2 μSv, 9 GWh", "three kilopascals, two microsieverts, nine gigawatt hours"),
        ("5 KG, 64gb, 8 IN ALL", "five kilograms, sixty-four gigabytes, eight IN ALL"),
        ("per kWh, in kg, 2 cups", "per kilowatt hour, in kilograms, two cups"),
        ("$3/widget, ₦50, £9 pp", "three dollars per widget, fifty naira, nine pounds per person"),
        ("between $2 and $4 million", "between two and four million dollars"),
        ("Sens. Ng and Cllr Day, Gen Z", "Senators Ng and Councillor Day, Gen Z"),
        ("in Hilo, W.Va., on Elm Ter.", "in Hilo, West Virginia, on Elm Terrace."),
        ("Gen. 1:3, 2 Tim. 4:7", "Genesis one three, second Timothy four seven"),
        ("closed sat/sun since jan", "closed Saturday Sunday since January"),
        ("Jan sat in the sun.", "Jan sat in the sun."),
        ("bk. 2, sc. iv, nn. 3-4", "book two, scene four, notes three to four"),
        ("2 mg p.o. q8h", "two milligrams by mouth every eight hours"),
        ("the max. load, to the max.", "the maximum load, to the max."),
        ("ngl gr8 mtg, ty. Ty left.", "not gonna lie great meeting, thank you. Ty left."),
        ("an A380, a GTX 1650", "an A three eighty, a GTX sixteen fifty"),
        ("sent 583014", "sent five eight three zero one four"),
        ("the 2018 results", "the twenty eighteen results"),
        ("4K@60Hz, an M8 nut", "four K at sixty hertz, an M eight nut"),
        ("3rd fl., 9 per cent. more", "third floor, nine per cent more"),
        ("at 2s. each, a 6ft 2in man", "at two shillings each, a six foot two inch man"),
        ("Dial *82 or # to end", "Dial star eighty-two or hash to end"),
        ("1914-18", "nineteen fourteen to eighteen"),
        ("in /var/log or a/b.py", "in slash var slash log or a slash b dot py"),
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
        ("de", "vom 1.5.1987", "vom ersten Mai neunzehnhundertsiebenundachtzig"),
        ("de", "Karl V. kam um 9:15 Uhr", "Karl der Fünfte kam um 9 Uhr 15"),
        ("es", "de 5-10 días", "de 5 a 10 días"),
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


def test_a_capital_a_is_a_letter_or_an_article():
    words = spoken("A dog got an A in class A today").split(" _ ")
    assert (words[0], words[4], words[7]) == ("ɐ", "ˈ eɪ", "ˈ eɪ")


@pytest.mark.parametrize("initials", ["IMF", "UFC's", "ECG", "UNDP", "USMC", "ACLU"])
def test_initials_are_spelt_though_espeak_would_say_a_word(initials):
    letters, mark, ending = initials.partition("'")
    assert spoken(f"the {initials} one") == spoken(f"the {'-'.join(letters)}{mark}{ending} one")


@pytest.mark.parametrize("word", ["OAK", "NATO", "WORLD", "EIGHT", "FIRST", "LAN"])
def test_words_and_acronyms_in_capitals_are_said(word):
    assert spoken(f"the {word} one") == spoken(f"the {word.lower()} one")


@pytest.mark.parametrize(
    "piece", ["1", "1,", "1.", "1-", "1:", "a.", "a/", "a-", "A ", "$1 ", "1/"]
)
def test_long_input_takes_linear_time(piece):
    def seconds(repeats):
        return cpu_seconds(lambda: normalise(piece * repeats + "!", "en-us"))

    seconds(10)
    assert seconds(4000) < 30 * seconds(400) + 0.05


def test_an_a_among_initials_is_a_letter():
    assert spoken("the FAQ of the U.A.E.").count("eɪ") == 2


def test_a_word_in_capitals_is_not_spelt():
    assert spoken("Turn it OFF, he said. STOP IT!") == spoken("Turn it off, he said. Stop it!")
    assert spoken("the US IT firms") != spoken("the us it firms")


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("So $2x - 1 = y^{2}$.", "So two x minus one equals y squared."),
        (r"\(\frac{1}{2} \times \pi\)", "one half times pi"),
        (r"$$\frac{a}{\sqrt{b}}$$", "a over the square root of b"),
        (
            "*Pay* $5 or $6, 5$ or 6$.",
            "Pay five dollars or six dollars, five dollars or six dollars.",
        ),
    ],
)
def test_latex_is_read_as_a_formula_and_prices_are_not(written, said):
    assert TextFrontend().normalised(written, "en-us") == said


def test_espeak_carries_nothing_over_to_the_next_text():
    alone = espeak.phoneme_words("at", "en-us")
    espeak.phoneme_words("A. B", "en-us")
    assert espeak.phoneme_words("at", "en-us") == alone


def test_under_three_percent_of_the_benchmark_is_misread():
    for path in normalisation.SETS:
        wrong, total = normalisation.misread(path)
        assert len(wrong) < 0.03 * total, wrong
    symbols = TextFrontend().symbols("15 m", "en-us")
    assert normalisation.is_right(symbols, "fifteen {miles|meters}", "en-us")
    assert not normalisation.is_right(symbols, "{fifty meters|fifteen meter}", "en-us")


def test_every_espeak_language_reads():
    frontend = TextFrontend()
    assert [code for code in espeak.voices() if not frontend.symbols("ma 12.", code)] == []


def test_japanese_reads_kanji_and_mandarin_has_tones():
    assert spoken("東京へ、行きます。", "ja") == "t o o kʲ o o e , i k i m a s ɯ ."
    assert spoken("妈麻马骂吗？", "cmn") == "m a 1 _ m a 2 _ m a 3 _ m a 4 _ m a 5 ?"
    assert spoken("银行3", "cmn") == "in 2 _ h ang 2 _ s an 1 _"


def test_inline_phonemes_are_the_symbols_that_espeak_gives():
    assert spoken("[[həˈloʊ]], [[ˈteɪbəl]] 2!") == spoken("hello, table two!")
    with pytest.raises(UnreadableTextError, match="is not IPA"):
        spoken("[[HH AH0]]")


def test_a_lexicon_replaces_whole_words_in_its_language():
    Path("words").write_text('\ufeff# ours\nSQL ˈsiːkwəl\n"new york"\t"ˈtaʊn"\n[German]\ndie diː\n')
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
