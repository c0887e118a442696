import zipfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from valle import ValleError
from valle.text.books import book_of, read_book
from valle.text.script import Break, Span

CONTAINER = (
    '<container xmlns="urn:oasis:names:tc:opendocument:xmlns:container"><rootfiles>'
    '<rootfile full-path="OPS/book.opf"/></rootfiles></container>'
)
NAV = (
    '<html><body><nav epub:type="toc"><ol><li><a href="a%20b.xhtml#one"><b>The</b> start</a></li>'
    '<li><a href="a%20b.xhtml#two">The end</a></li></ol></nav>'
    '<nav epub:type="page-list"><a href="c.xhtml">7</a></nav></body></html>'
)
NCX = (
    '<ncx xmlns="http://www.daisy.org/z3986/2005/ncx/"><navMap>'
    '<navPoint><navLabel><text>The start</text></navLabel><content src="a%20b.xhtml#one"/>'
    "</navPoint>"
    '<navPoint><navLabel><text>The end</text></navLabel><content src="a%20b.xhtml#two"/></navPoint>'
    "</navMap></ncx>"
)
FIRST = (
    '<?xml version="1.0"?><html><head><title>No</title></head><body><h2 id="one">One</h2>'
    '<p>It was <i>2*3</i>&nbsp;a.m.<a epub:type="noteref">1</a><span epub:type="pagebreak"/></p>'
    '<p>* * *</p><aside epub:type="footnote"><p>No.</p></aside>'
    '<h2><a id="two"/>Two</h2><p>It<br/>ended.</p></body></html>'
)


def write_epub(contents=None, **changed):
    listed = {
        "nav": '<item id="t" href="nav.xhtml" properties="nav"/>',
        "ncx": '<item id="t" href="toc.ncx" media-type="application/x-dtbncx+xml"/>',
    }
    package = (
        '<package xmlns="http://www.idpf.org/2007/opf" xmlns:dc="http://purl.org/dc/elements/1.1/">'
        "<metadata><dc:title>Title</dc:title><dc:creator>Author</dc:creator></metadata><manifest>"
        f'<item id="c" href="c.xhtml"/><item id="a" href="a%20b.xhtml"/>{listed.get(contents, "")}'
        '</manifest><spine><itemref idref="a"/><itemref idref="c"/></spine></package>'
    )
    members = {"META-INF/container.xml": CONTAINER, "OPS/book.opf": package, "OPS/nav.xhtml": NAV}
    members |= {"OPS/toc.ncx": NCX, "OPS/a b.xhtml": FIRST, "OPS/c.xhtml": "<p>Truly.</p>"}
    with zipfile.ZipFile("book.epub", "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in (members | changed).items():
            archive.writestr(name, content)
    return Path("book.epub")


def outline(book):
    texts = ([x.written for x in c.script if isinstance(x, Span)] for c in book.chapters)
    return [(c.title, own) for c, own in zip(book.chapters, texts, strict=True) if own]


@pytest.mark.parametrize("contents", ["nav", "ncx"])
def test_an_epubs_chapters_follow_its_contents(contents):
    book = read_book(write_epub(contents), "en-us")
    assert (book.title, book.author) == ("Title", "Author")
    assert outline(book) == [
        ("The start", ["One", "It was 2*3 a.m."]),
        ("The end", ["Two", "It ended.", "Truly."]),
    ]
    assert book.chapters[1].script[-1] == Break("scene")


def test_without_contents_each_document_is_a_chapter():
    assert [title for title, _ in outline(read_book(write_epub(), "en-us"))] == ["One", ""]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("META-INF/encryption.xml", '<e><CipherReference URI="OPS/c.xhtml"/></e>', "encrypted"),
        ("OPS/book.opf", '<!DOCTYPE p [<!ENTITY a "a">]><p>&a;</p>', "not plain XML"),
        ("META-INF/container.xml", "<container/>", "no whole EPUB"),
        ("OPS/c.xhtml", b"caf\xe9", "not XHTML in UTF-8"),
        ("OPS/c.xhtml", 65 << 20, "over 64 MiB"),
    ],
)
def test_an_unreadable_epub_is_refused_with_its_cause(name, content, message):
    content = bytes(content) if isinstance(content, int) else content
    with pytest.raises(ValleError, match=f"book.epub: .*{message}"):
        read_book(write_epub(**{name: content}), "en-us")


@given(st.integers(0, 1500), st.integers(0, 255))
def test_a_damaged_epub_gives_a_book_or_a_message(place, value):
    content = bytearray((path := write_epub("nav")).read_bytes())
    content[place % len(content)] = value
    path.write_bytes(content)
    try:
        assert read_book(path, "en-us").title == "Title"
    except ValleError as error:
        assert "book.epub" in str(error)  # noqa: PT017


@pytest.mark.parametrize(
    ("text", "titles"),
    [
        ("# Book\n\n## *One*\n\nA.\n\n### Part\n\nB.\n\n## Two\n\nC.", ["Book", "One", "Two"]),
        ("One\n===\n\nA.\n\nTwo\n===\n\nB.\n\n---\n\nC.", ["One", "Two"]),
        ("---\ntitle: T\n---\n# One\n\n```sh\n# no\n```\n\n# Two\n\nB.", ["One", "Two"]),
        ("CHAPTER I. Rain\n\nA.\n\nChapter two was long.\n\nChapter Two\n\nB.", None),
        (
            "Chapter 1\n===\n\nA.\n\nChapter 2\n---\n\nB.\n\nChapter 3\n===\n\nC.",
            ["Chapter 1", "Chapter 3"],
        ),
        (
            "Contents\n\nCHAPTER 1.\n\nCHAPTER 2.\n\nCHAPTER 1.\n\nA [[b]].\n\nCHAPTER 2.\n\nB.",
            ["", "CHAPTER 1.", "CHAPTER 2."],
        ),
        (
            "Contents\n\nCHAPTER I\nCHAPTER II\n\nCHAPTER I\n\nA.\n\nCHAPTER II\n\nB.",
            ["", "CHAPTER I", "CHAPTER II"],
        ),
        ("Only a sentence.", [""]),
    ],
)
def test_a_texts_chapters_follow_its_headings(text, titles):
    found = [title for title, _ in outline(book_of(text, "en-us"))]
    assert "=" not in str(outline(book_of(text, "en-us")))
    assert found == (titles or ["CHAPTER I. Rain", "Chapter Two"])


@pytest.mark.parametrize(("encoding", "newline"), [("utf-8-sig", "\r\n"), ("utf-16", "\r")])
def test_a_book_reads_the_same_however_it_was_saved(encoding, newline):
    text = "# One\n\nCafé.\n\n# Two\n\nB."
    Path("book.md").write_text(text, encoding, newline=newline)
    assert read_book(Path("book.md"), "en-us") == book_of(text, "en-us", "book.md")
