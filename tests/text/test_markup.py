from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.timing import cpu_seconds
from valle.text.chunks import stream_sentences
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import sound_symbols

FRONTEND = TextFrontend()
WORDS = st.lists(st.sampled_from(["red", "fox", "jumps", "don't", "far"]), min_size=1, max_size=6)
MARKUP = [
    *("**{}**", "*{}*", "_{}_", "`{}`", "~~{}~~", "[{}](https://example.org/a_b)", "<i>{}</i>"),
    *('<span class="x">{}</span>', "{}[3]", "{}[^n]", "{} 🎉", "{}<!-- no -->", "{}&nbsp;"),
]


def read(text):
    return FRONTEND.symbols(text, "en-us")


@pytest.mark.parametrize(
    ("written", "plain"),
    [
        ("\x1b[32mAll\x1b[0m is well", "All is well"),
        ("## Tools\nBring a saw", "Tools. Bring a saw"),
        ("Chapter Two\nSnow fell.\n\nIt lay\nthere", "Chapter Two. Snow fell. It lay there"),
        ("Pack:\r\n- a hat\r\n- a map", "Pack: a hat. a map"),
        ("**Soup**\nIt is hot\n**Cost:** low", "Soup. It is hot. Cost: low"),
        ("1. Stir\n2. Bake", "one. Stir. two. Bake"),
        ("| Dog | Cat |\n|:--|--:|\n| yes | no |\n", "Dog, Cat. yes, no."),
        (
            "<h2>News</h2><p>Salt &amp; ice<br>sold</p><style>p {}</style>",
            "News. Salt and ice sold.",
        ),
        ("Run\n```sh\nmake\n```\nnow", "Run. make. now"),
        ("It sank.¹ Few knew† why 👩‍🚀", "It sank. Few knew why"),
        ("We`re sure it´s Annʼs, they`ll see", "We're sure it's Ann's, they'll see"),
        ("She ran – far - and hid...then left.Good", "She ran, far, and hid. then left. Good"),
        ("sun\u200bshine", "sunshine"),
        ("**Ask [[ˈkæt]]** now[[2]](https://example.org)", "Ask [[ˈkæt]] now"),
    ],
)
def test_markup_is_not_spoken_and_blocks_end_in_a_pause(written, plain):
    assert read(written) == read(plain)


@pytest.mark.parametrize(
    ("written", "said"),
    [
        ("2 * 3 * 4 or 5*6*7", "two times three times four or five times six times seven"),
        ("a < b and c<d or e>f", "a is less than b and c is less than d or e is greater than f"),
        ("my_long_name", "my_long_name"),
        ("Press <Enter> now", "Press Enter now"),
        ("[Ann]: Hello", "[Ann]: Hello"),
        ("It ends.\n\n        Indented *words*", "It ends.\nIndented words"),
        ("Use the <script> tag", "Use the script tag"),
    ],
)
def test_plain_text_that_looks_like_markup_survives(written, said):
    assert FRONTEND.normalised(written, "en-us") == said


def test_text_nested_beyond_the_parsers_limit_is_kept():
    assert "deep" in FRONTEND.normalised("- " * 40 + "deep", "en-us")


def test_each_block_has_its_boundary():
    text = "# Title\nOne\n\nTwo\n\n* * *\n\n- item\n\nEnd"
    boundaries = [boundary for _, boundary in FRONTEND.blocks(text, "en-us")]
    assert boundaries == ["heading", "paragraph", "scene", "item", None]


@given(WORDS, st.data())
def test_inline_markup_and_wrapping_change_no_symbol(words, data):
    marked = [data.draw(st.sampled_from(MARKUP)).format(word) for word in words]
    assert read(data.draw(st.sampled_from(" \n")).join(marked).strip()) == read(" ".join(words))


@pytest.mark.parametrize("size", [1, 7])
def test_streamed_markup_is_read_like_the_whole(size):
    text = (
        "## Well. A plan\nIt is **short. It is cheap.** See [this. Or that](https://a.org/b).\n\n"
        "1. Buy 2 kg\n2. Cook it. Then wait\n3. Eat\n\n- hot\n- cold\n\n* * *\n\n"
        "<!-- Not. This. -->A line that\nis wrapped\n\n| Dog | Cat |\n|--|--|\n| yes | no |\n\nBye"
    )
    parts = list(stream_sentences((text[i : i + size] for i in range(0, len(text), size)), read))
    assert "".join(parts) == text
    assert len(parts) > 8
    assert [symbol for part in parts for symbol in read(part)] == read(text)


@settings(max_examples=300)
@given(
    st.lists(
        st.sampled_from(
            [
                *"019$.,:/-'\"%*_`<>[]#|&~^°²x \n",
                "12",
                "2020",
                "May ",
                "pm",
                "km",
                "II",
                "<b>",
                "😊",
            ]
        ),
        max_size=12,
    )
)
def test_odd_text_loses_no_word_and_leaves_no_digit(pieces):
    with suppress(UnreadableTextError):
        said = FRONTEND.normalised(f"zebra {''.join(pieces)} quartz", "en-us")
        assert said.startswith("zebra")
        assert said.endswith("quartz")
        assert not any(map(str.isdigit, said))


@pytest.mark.parametrize(
    "unit",
    ["1", "1,111", "1.", "1-", "1:", "a.", "a@", "*a ", "[", "<!--", "<b x=", '."', " ", "St "],
)
def test_long_odd_text_takes_linear_time(unit):
    def read(length):
        with suppress(UnreadableTextError):
            FRONTEND.normalised(f"*b* 1{unit * (length // len(unit))}z", "en-us")

    short, long = cpu_seconds(lambda: read(1500)), cpu_seconds(lambda: read(15_000))
    assert long < 30 * short + 0.05  # quadratic time would be 100 times as long


def test_a_stream_without_sentence_ends_is_read_in_linear_time():
    lengths = []

    def counting(text):
        lengths.append(len(text))
        return ["a"]

    text = "Dr. Lee " * 500
    assert list(stream_sentences(iter(text), counting)) == [text]
    assert max(lengths) < 1000


def test_other_languages_lose_their_markup_too():
    assert sound_symbols(FRONTEND.symbols("**Guten** <b>Tag</b> 😊", "de")) == sound_symbols(
        FRONTEND.symbols("Guten Tag", "de")
    )
