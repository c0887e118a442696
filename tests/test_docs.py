"""The manual's links and the source files that it names exist."""

import re
from functools import cache
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest
from markdown_it import MarkdownIt

REPOSITORY = Path(__file__).resolve().parent.parent
PAGES = [REPOSITORY / name for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md")]
PAGES += sorted((REPOSITORY / "docs").glob("*.md"))
PAGES += [REPOSITORY / "models/base-en/README.md"]
each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


@cache
def tokens(page):
    return MarkdownIt("commonmark").enable("table").parse(page.read_text())


def anchors(page):
    """As GitHub makes them from the headings. A repeated one gets a number."""
    slugs, found = [], set()
    for opening, heading in zip(tokens(page), tokens(page)[1:], strict=False):
        if opening.type == "heading_open":
            text = "".join(child.content for child in heading.children)
            slug = re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-")
            found.add(f"{slug}-{slugs.count(slug)}" if slug in slugs else slug)
            slugs.append(slug)
    return found


def broken_links(page):
    children = (child for token in tokens(page) for child in token.children or ())
    for link in filter(None, (child.attrGet("href") or child.attrGet("src") for child in children)):
        url = urlsplit(link)
        target = (page.parent / unquote(url.path)).resolve() if url.path else page
        if not url.scheme and not (
            target.exists() and (not url.fragment or unquote(url.fragment) in anchors(target))
        ):
            yield link


def missing_sources(page):
    """A path starts at the repository, at the package or at the page."""
    named = re.findall(r"(?<![\w./:-])[\w./-]+\.py\b", page.read_text())
    roots = (REPOSITORY, REPOSITORY / "valle", page.parent)
    named = [path for path in named if Path(path).name != "speak.py"]  # an export writes it
    return [path for path in named if not any((root / path).is_file() for root in roots)]


@each_page
def test_links_resolve(page):
    assert list(broken_links(page)) == []


@each_page
def test_named_source_files_exist(page):
    assert missing_sources(page) == []


def test_the_readme_lists_every_page():
    readme = (REPOSITORY / "README.md").read_text()
    rows = re.findall(r"^\| \[.*?\]\(docs/(.+?)\)", readme, re.MULTILINE)
    assert sorted(rows) == sorted(page.name for page in PAGES if page.parent.name == "docs")


def test_faults_are_found(tmp_path):
    page = tmp_path / "page.md"
    page.write_text(
        "# The `ar+nar` model\n\n```sh\n# comment\n```\n\n"
        "[a](#the-arnar-model) [b](page.md#comment) ![c](gone.png) [d](https://example.org/x.py)\n"
        "`valle/api.py`, `infer/sampling.py` and `valle/gone.py`\n"
    )
    assert list(broken_links(page)) == ["page.md#comment", "gone.png"]
    assert missing_sources(page) == ["valle/gone.py"]
