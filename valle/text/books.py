"""The chapters of a text, Markdown or EPUB file."""

import posixpath
import re
import zipfile
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from html.parser import HTMLParser
from itertools import pairwise
from pathlib import Path
from urllib.parse import unquote
from xml.etree.ElementTree import Element, ParseError

from defusedxml import DefusedXmlException
from defusedxml.ElementTree import fromstring

from valle.errors import ValleError, first_line
from valle.storage.text_files import read_text
from valle.text.markup import Boundary, split_blocks
from valle.text.script import Break, Script, Span, is_ssml_document, parse_script

LONGEST_BOOK = 1 << 22  # characters: about 80 hours of speech
_MOST_EPUB_BYTES, _MOST_DOCUMENTS = 64 << 20, 10_000  # of its unpacked documents, in all


@dataclass(frozen=True)
class Chapter:
    title: str
    script: Script


@dataclass(frozen=True)
class Book:
    chapters: list[Chapter]
    title: str = ""
    author: str = ""
    name: str | None = None  # of its file


def read_book(path: Path, language: str) -> Book:
    if path.suffix.lower() == ".epub" or zipfile.is_zipfile(path):
        try:
            with zipfile.ZipFile(path) as archive:
                return replace(_Epub(archive).book(), name=str(path))
        except (
            zipfile.BadZipFile,
            zlib.error,
            EOFError,
            NotImplementedError,
            RuntimeError,
        ) as error:
            raise ValleError(f"{path}: damaged ({first_line(error)}). Copy it again.") from error
        except ValleError as error:
            raise ValleError(f"{path}: {error}") from error
    return book_of(read_text(path, LONGEST_BOOK), language, str(path))


# Text and Markdown

_FRONT_MATTER = re.compile(r"\A---\n(?=\w+:)((?:.*\n){1,60}?)(?:---|\.\.\.) *\n")
_FENCE = r"^```.*\n(?:(?!```).*+\n)*+```"
_MARKDOWN_HEADING = re.compile(
    rf"{_FENCE}|^(?P<marks>#{{1,6}}) +(?P<title>\S.*)"
    r"|(?:\A|(?<=\n\n))(?P<above>\S.*)\n(?P<line>===+|---+) *$",
    re.MULTILINE,
)
_NUMBER_WORD = (
    "one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|[a-z]+teen|[a-z]+ty(?:-[a-z]+)?"
)
_CHAPTER_LINE = re.compile(
    rf"(?:\A|(?<=\n\n)) *+(?P<title>(?:(?:Chapter|CHAPTER) (?:\d+|[IVXLC]+|(?i:{_NUMBER_WORD}))"
    r"|Prologue|PROLOGUE|Epilogue|EPILOGUE)(?:(?:[.:]| ?[-\u2013\u2014]| (?=[A-Z])).{0,80})?) *$",
    re.MULTILINE,
)
_LISTED = re.compile(r"(?:\n.++)?\s++(?i:chapter|epilogue)\b")  # after at most one wrapped line


def book_of(text: str, language: str, name: str | None = None) -> Book:
    """A chapter begins at each heading of the highest level that has several."""
    front = _FRONT_MATTER.match(text)
    facts = dict(
        re.findall(
            r"^(title|author): *[\"']?(.*?)[\"']? *$", front[1] if front else "", re.MULTILINE
        )
    )
    text = text[front.end() :] if front else text
    text = text if "[[" in text else text.replace("]]", "] ]")  # nested notes, and no inline IPA
    headings = {} if is_ssml_document(text) else _heading_starts(text)
    starts = headings or ({} if is_ssml_document(text) else _chapter_lines(text))
    chapters = []
    for start, end in pairwise(dict.fromkeys([0, *starts, len(text)])):
        title, own = _plain(starts.get(start, "")), text[start:end]
        try:
            is_line = start in starts and not headings
            script = parse_script(f"# {own.lstrip()}" if is_line else own, language)
        except ValleError as error:
            if name is None:
                raise
            line = text.count("\n", 0, start) + 1
            raise ValleError(
                f"{name}{f', in the chapter from line {line}' * bool(starts)}: {error}"
            ) from error
        chapters.append(Chapter(title or _opening_heading(script), script))
    return Book(chapters, facts.get("title", ""), facts.get("author", ""), name)


def _heading_starts(text: str) -> dict[int, str]:
    headings = [
        (
            len(m["marks"]) if m["marks"] else 1 + (m["line"][0] == "-"),
            m.start(),
            m["title"] or m["above"],
        )
        for m in _MARKDOWN_HEADING.finditer(text)
        if m["marks"] or m["line"]
    ]
    counts = Counter(level for level, _, _ in headings)
    if (deepest := min((level for level in counts if counts[level] > 1), default=None)) is None:
        return {}
    return {start: title for level, start, title in headings if level <= deepest}


def _chapter_lines(text: str) -> dict[int, str]:
    """Without those of a table of contents: another follows at once, and its number recurs."""
    lines = list(_CHAPTER_LINE.finditer(text))
    labels = [" ".join(re.findall(r"[\w-]+", line["title"].lower())[:2]) for line in lines]
    last = {label: number for number, label in enumerate(labels)}
    starts, is_listed = {}, False
    for number, (line, label) in enumerate(zip(lines, labels, strict=True)):
        is_followed = bool(_LISTED.match(text, line.end()))
        if not (last[label] > number and (is_followed or is_listed)):
            starts[line.start()] = line["title"]
        is_listed = is_followed and line.start() not in starts and labels[number + 1] != labels[0]
    return starts


def _plain(heading: str) -> str:
    return " ".join(block.text for block in split_blocks(f"# {heading}")) if heading else ""


def _opening_heading(script: Script) -> str:
    match script:
        case [Span(written=title), Break(length="heading"), *_]:
            return " ".join(title.split())
    return ""


# EPUB

_BLOCKS: dict[str, Boundary] = {
    **dict.fromkeys(
        ("p", "div", "section", "article", "blockquote", "pre", "tr", "body"), "paragraph"
    ),
    **dict.fromkeys(("header", "footer", "figcaption", "caption", "dt", "dd"), "paragraph"),
    **dict.fromkeys((f"h{level}" for level in range(1, 7)), "heading"),
    **{"li": "item", "hr": "scene"},
}
_VOID = {"br", "hr", "img", "meta", "link", "col", "wbr", "input", "source"}
_UNSPOKEN_TAGS = {"head", "script", "style", "nav", "svg", "rt", "rp"}
_UNSPOKEN_TYPES = {"noteref", "footnote", "endnote", "rearnote", "pagebreak", "pagenum", "toc"}


class _Document(HTMLParser):
    """Its words and breaks, where each id stands among them, and the links of its contents."""

    def __init__(self, markup: str) -> None:
        super().__init__()
        self.script, self.places, self.contents = Script(), {"": 0}, dict[str, str]()
        self._words, self._link = list[str](), ""
        self._skipped: list[str] = []  # the open tags of an element that is not spoken
        self._is_contents = False
        self.feed(markup)
        self.close()
        self._end_block("paragraph")

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        kinds = set(
            re.findall(r"[a-z]+", " ".join(given.get(n, "") for n in ("epub:type", "role")))
        )
        kinds |= {"pagenum", "footnote", "noteref"} & set(given.get("class", "").split())
        if tag == "nav":
            self._is_contents = "toc" in kinds
        self._link = given.get("href", "") if tag == "a" and self._is_contents else self._link
        if tag in _BLOCKS and not self._skipped:
            self._end_block("paragraph" if tag != "li" else "item")
        self.places.setdefault(given.get("id") or given.get("name", ""), len(self.script))
        if tag not in _VOID and (self._skipped or tag in _UNSPOKEN_TAGS or kinds & _UNSPOKEN_TYPES):
            self._skipped.append(tag)
        elif tag == "hr":
            self.script.append(Break("scene"))
        elif tag in ("br", "td", "th"):
            self._words.append(" " if tag == "br" or not "".join(self._words).strip() else ", ")

    def handle_endtag(self, tag: str) -> None:
        self._link = "" if tag == "a" else self._link
        self._is_contents &= tag != "nav"
        if tag in self._skipped:
            while self._skipped.pop() != tag:
                pass
        elif tag in _BLOCKS and not self._skipped:
            self._end_block(_BLOCKS[tag])

    def handle_data(self, data: str) -> None:
        if self._link:
            self.contents[self._link] = self.contents.get(self._link, "") + data
        if not self._skipped:
            self._words.append(data)

    def _end_block(self, boundary: Boundary) -> None:
        text, self._words = (
            " ".join(re.sub(r"\[\d{1,3}\]|\[\[|\]\]", "", "".join(self._words)).split()),
            [],
        )
        if any(map(str.isalnum, text)):
            self.script += [Span(text), Break(boundary)]
        elif text:  # such as * * *
            self.script.append(Break("scene"))


@dataclass
class _Epub:
    archive: zipfile.ZipFile
    unpacked: int = 0  # bytes
    documents: dict[str, _Document] = field(default_factory=dict)

    def book(self) -> Book:
        """A chapter begins at each entry of the contents or, without any, at each document."""
        root = self._xml("META-INF/container.xml").find(".//{*}rootfile")
        package = self._xml(package_name := "" if root is None else root.get("full-path", ""))
        items = {item.get("id"): item for item in package.iterfind(".//{*}item")}
        spine = [
            ref.get("idref")
            for ref in package.iterfind(".//{*}itemref")
            if ref.get("linear") != "no"
        ]
        if len(spine) > _MOST_DOCUMENTS or not set(spine) <= items.keys():
            raise ValleError(
                f"its spine has a missing item, or over {_MOST_DOCUMENTS:,}. Export it again."
            )
        names = [_resolved(package_name, items[each].get("href", ""))[0] for each in spine]
        self._require_readable(names)
        contents = dict(self._contents(package_name, list(items.values())))
        chapters = [Chapter("", Script())]
        for name in dict.fromkeys(names):
            document = self._document(name)
            own = (
                (document.places.get(at), title)
                for (file, at), title in contents.items()
                if file == name
            )
            starts = (
                {at: title for at, title in reversed(list(own)) if at is not None}
                if contents
                else {0: ""}
            )
            for start, end in pairwise([*sorted({0, *starts}), len(document.script)]):
                script = document.script[start:end]
                if start in starts:
                    chapters.append(Chapter(starts[start] or _opening_heading(script), Script()))
                chapters[-1].script.extend(script)
        if (
            sum(len(x.written) for c in chapters for x in c.script if isinstance(x, Span))
            > LONGEST_BOOK
        ):
            raise ValleError(f"over {LONGEST_BOOK:,} characters long. Split it.")
        title, author = (package.findtext(f".//{{*}}{n}", "").strip() for n in ("title", "creator"))
        return Book(chapters, title, author)

    def _contents(
        self, package: str, items: list[Element]
    ) -> Iterator[tuple[tuple[str, str], str]]:
        """Each entry's file and id, and its title: from EPUB 3's page, or else EPUB 2's NCX."""
        pages = [item for item in items if "nav" in item.get("properties", "").split()]
        lists = [item for item in items if item.get("media-type") == "application/x-dtbncx+xml"]
        for item in (pages + lists)[:1]:
            name = _resolved(package, item.get("href", ""))[0]
            links = (
                self._document(name).contents
                if pages
                else {
                    content.get("src", ""): point.findtext("{*}navLabel/{*}text", "")
                    for point in self._xml(name).iterfind(".//{*}navPoint")
                    for content in point.iterfind("{*}content")
                }
            )
            yield from (
                (_resolved(name, link), " ".join(title.split())) for link, title in links.items()
            )

    def _require_readable(self, names: list[str]) -> None:
        if "META-INF/encryption.xml" in self.archive.namelist():  # which may list only fonts
            listed = self._xml("META-INF/encryption.xml").iterfind(".//{*}CipherReference")
            if {unquote(each.get("URI", "")) for each in listed} & set(names):
                raise ValleError("its text is encrypted (DRM). Use a copy without that.")

    def _document(self, name: str) -> _Document:
        if name not in self.documents:
            content = self._read(name)
            try:
                is_wide = content.startswith((b"\xff\xfe", b"\xfe\xff"))
                self.documents[name] = _Document(
                    content.decode("utf-16" if is_wide else "utf-8-sig")
                )
            except (UnicodeError, AssertionError) as error:  # the second for a broken <![ section
                raise ValleError(f"{name} is not XHTML in UTF-8. Export the book again.") from error
        return self.documents[name]

    def _xml(self, name: str) -> Element:
        try:
            root: Element = fromstring(self._read(name))
        except (ParseError, DefusedXmlException, ValueError, LookupError) as error:
            raise ValleError(
                f"{name} is not plain XML ({first_line(error)}). Export the book again."
            ) from error
        return root

    def _read(self, name: str) -> bytes:
        try:
            self.unpacked += self.archive.getinfo(name).file_size
        except KeyError:
            raise ValleError(
                f"it has no {name or 'package'}, so it is no whole EPUB. Export it again."
            ) from None
        if self.unpacked > _MOST_EPUB_BYTES:
            raise ValleError(
                f"its documents unpack to over {_MOST_EPUB_BYTES >> 20} MiB. Split it."
            )
        return self.archive.read(name)


def _resolved(referrer: str, link: str) -> tuple[str, str]:
    """The member of the archive that a link names, and the id in it."""
    file, _, fragment = link.partition("#")
    path = posixpath.join(posixpath.dirname(referrer), unquote(file)) if file else referrer
    return posixpath.normpath(path), unquote(fragment)
