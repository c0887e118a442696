import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.timing import cpu_seconds
from valle import ValleError
from valle.text.frontend import TextFrontend
from valle.text.phonemes import sound_symbols
from valle.text.script import Break, Span, parse_script


def items(text):
    return [x for x in parse_script(text, "en-us") if isinstance(x, Break) or x.written.strip()]


def sounds(text):
    spoken = (x.spoken or x.written for x in items(text) if isinstance(x, Span))
    return sound_symbols(TextFrontend().block_symbols(" ".join(spoken), "en-us", True))


def test_a_document_gives_its_structure_rates_and_voices():
    assert items(
        '<?xml version="1.0"?>\n<speak version="1.1" xmlns="http://www.w3.org/2001/10/synthesis" '
        'xml:lang="en-US"><p><s>A &amp; B</s><prosody rate="50%"><voice name="me">C<prosody '
        'rate="+20%">D</prosody></voice></prosody><break time="250ms"/><break/></p></speak>'
    ) == [
        *(Break("paragraph"), Break("sentence"), Span("A & B"), Break("sentence")),
        *(Span("C", None, 0.5, "me"), Span("D", None, 0.6, "me")),
        *(Break(0.25), Break(0.4), Break("paragraph")),
    ]


def test_tags_may_stand_in_markdown():
    text = '# R&D\n\n**3 < 4**<break time="2s"/> m<sup>2</sup>, H<sub>2</sub>O and `<break/>`'
    assert items(text) == [
        *(Span("R&D"), Break("heading"), Span("3 < 4"), Break(2)),
        Span(" m², H2O and <break/>"),
    ]
    assert items("Press <Break> or <Enter>.") == [Span("Press <Break> or <Enter>.")]


@pytest.mark.parametrize(
    ("ssml", "plain"),
    [
        ('<sub alias="World Wide Web">WWW</sub>', "World Wide Web"),
        ('<phoneme alphabet="ipa" ph="kˈæt">dog</phoneme>', "cat"),
        ('<say-as interpret-as="characters">cab</say-as>', "[[sˈiː ˈeɪ bˈiː]]"),
        ('<say-as interpret-as="spell-out">Mix1</say-as>', "[[ˈɛm ˈaɪ ˈɛks]] one"),
        ('<say-as interpret-as="digits">1984</say-as>', "one nine eight four"),
        ('<say-as interpret-as="cardinal">1,904</say-as>', "one thousand nine hundred four"),
        ('<say-as interpret-as="ordinal">21</say-as>', "twenty-first"),
        ('<say-as interpret-as="telephone">55-CATS</say-as>', "five five, cats"),
        ('<say-as interpret-as="date" format="dmy">3/4/1999</say-as>', "April third, 1999"),
    ],
)
def test_what_a_tag_makes_of_its_words(ssml, plain):
    assert sounds(ssml) == sounds(plain)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('<speak><audio src="a.wav"/></speak>', "the tag <audio> is not supported"),
        ('Say <lang xml:lang="fr">oui</lang>.', "the tag <lang> is not"),
        ('Say <mark name="a"/> it.', "the tag <mark> is not"),
        ("Say <emphasis>this</emphasis>.", "the tag <emphasis> is not"),
        ('<speak><amazon:effect name="x">a</amazon:effect></speak>', "<amazon:effect> is not"),
        ('<prosody pitch="high">a</prosody>', "pitch in <prosody> is not"),
        ('<prosody rate="900%">a</prosody>', "the rate is '900%'"),
        ('a <break time="2"/>', "like 500ms or 2s"),
        ('a <break time="11s"/>', "up to 10s"),
        ('a <break time="1s"> b', "Close each tag"),
        ("<speak>\nA & B</speak>", "line 2"),
        ('<speak xml:lang="de-DE">a</speak>', "xml:lang is 'de-DE'"),
        ('<say-as interpret-as="bleep">a</say-as>', "interpret-as is 'bleep'"),
        ('<say-as interpret-as="date" format="mdy">13/1/1999</say-as>', "no date"),
        ('<phoneme alphabet="x-sampa" ph="a">a</phoneme>', "Use ipa"),
        ('<!DOCTYPE speak [<!ENTITY a SYSTEM "file:///x">]><speak>&a;</speak>', "entities"),
        (f"<speak>{'<p>' * 5000}{'</p>' * 5000}</speak>", "nested over"),
    ],
    ids=lambda value: value[:30],
)
def test_what_is_not_supported_is_named(text, message):
    with pytest.raises(ValleError, match=message):
        parse_script(text, "en-us")


PIECES = ["<speak>", "</speak>", "<break/>", "<voice name='a'>", "</voice>", "<sub alias='b'>"]
PIECES += ["</sub>", "word ", "&", "<", "\n\n", "# ", "`", "\U000f0000", "\0", "<!--", "-->"]


@given(st.lists(st.sampled_from(PIECES), max_size=12).map("".join))
def test_any_text_gives_a_script_or_a_message(text):
    try:
        script = parse_script(text, "en-us")
    except ValleError as error:
        assert str(error).startswith("SSML")  # noqa: PT017
    else:
        assert all(isinstance(item, Span | Break) for item in script)


@pytest.mark.parametrize("piece", ["<break ", "<!--", "<speak", "`"])
def test_unfinished_tags_take_linear_time(piece):
    assert cpu_seconds(lambda: parse_script("a " + piece * 20_000, "en-us")) < 3
