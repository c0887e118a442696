"""Users' text and YAML files, read within limits of size."""

import codecs
import gzip
import io
import re
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from valle.errors import ValleError, first_line

LONGEST_LINE = 1 << 20  # characters
MOST_EXPANSION = 200  # of a .gz file, beyond its first 16 MiB

_FREE_EXPANSION = 16 << 20
_NOT_TEXT = re.compile("[\udc80-\udcff]")
_MARKED = {
    **dict.fromkeys((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE), "utf-32"),
    **dict.fromkeys((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE), "utf-16"),
}

MOST_BYTES, DEEPEST, MOST_VALUES = 1 << 20, 32, 100_000


def numbered_lines(path: Path, longest: int = LONGEST_LINE) -> Iterator[tuple[int, str]]:
    allowance = _FREE_EXPANSION + MOST_EXPANSION * path.stat().st_size
    with _opened(path) as binary:
        yield from _lines(binary, path, longest, allowance)


def decode_text(content: bytes, name: str) -> str:
    """As a file with that content is read."""
    lines = _lines(io.BytesIO(content), name, len(content), len(content))
    return "\n".join(line for _, line in lines)


def _lines(
    binary: IO[bytes], path: Path | str, longest: int, allowance: int
) -> Iterator[tuple[int, str]]:
    """UTF-8, or what a byte-order mark declares. Any other encoding would be a guess."""
    number = 0
    try:
        with _as_text(binary) as file:
            while line := file.readline(longest + 2):
                number, allowance = number + 1, allowance - len(line)
                line = line.removesuffix("\n").removesuffix("\x1a").removeprefix("\ufeff")
                if allowance < 0:
                    raise ValleError(f"{path}: expands over {MOST_EXPANSION} times. Unpack it.")
                if len(line) > longest:
                    raise ValleError(
                        f"{path}, line {number}: over {longest:,} characters long. "
                        "Put each entry on a line of its own."
                    )
                if "\0" in line:
                    raise ValleError(
                        f"{path}, line {number}: not UTF-8 text, since it holds a NUL character. "
                        "Remove that, or save the file as UTF-8."
                    )
                if not line.isascii() and _NOT_TEXT.search(line):
                    raise ValleError(f"{path}, line {number}: not UTF-8. Save the file as UTF-8.")
                yield number, line
    except UnicodeError as error:
        raise ValleError(f"{path}: its UTF-16 is broken. Save the file as UTF-8.") from error
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValleError(f"{path}: damaged ({first_line(error)}). Copy it again.") from error


def read_text(path: Path, longest: int) -> str:
    lines, size = [], 0
    for _, line in numbered_lines(path, longest):
        lines.append(line)
        if (size := size + len(line) + 1) > longest + 1:
            raise ValleError(f"{path}: over {longest:,} characters long. Split it.")
    return "\n".join(lines)


@contextmanager
def open_text(path: Path) -> Iterator[IO[str]]:
    """Bytes that are not UTF-8 arrive as surrogates."""
    with _opened(path) as binary, _as_text(binary) as file:
        yield file


def _opened(path: Path) -> IO[bytes]:
    return gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb")  # type: ignore[return-value]


def _as_text(binary: IO[bytes]) -> io.TextIOWrapper:
    start = binary.read(4)
    binary.seek(0)
    encoding = next((name for mark, name in _MARKED.items() if start.startswith(mark)), "utf-8")
    return io.TextIOWrapper(binary, encoding, errors="surrogateescape")


def read_yaml(path: Path, version: tuple[int, int] | None = None) -> Any:
    """Read YAML with its comments and line numbers. A tag stays data, and builds no object."""
    if path.stat().st_size > MOST_BYTES:
        raise ValleError(f"{path}: over 1 MiB, which no configuration is. Name another file.")
    content, loader = path.read_bytes(), YAML()
    loader.version = version
    try:
        _check_complexity(content, path)
        return loader.load(content)
    except (YAMLError, ValueError) as error:  # the second for a date such as 2020-13-45
        mark = getattr(error, "problem_mark", None)
        place = f"{path}, line {mark.line + 1}" if mark else path
        cause = getattr(error, "problem", None) or first_line(error)
        raise ValleError(f"{place}: invalid YAML ({cause}). Correct it, as UTF-8.") from error


def as_yaml(document: Any) -> str:
    writer, text = YAML(), io.StringIO()
    writer.width = 4096
    writer.dump(document, text)
    return text.getvalue()


def _check_complexity(content: bytes, path: Path) -> None:
    """Count what the aliases would expand to, without expanding them."""
    values, sizes = 0, dict[str | None, int]()
    open_at: list[tuple[str | None, int]] = []
    for event in YAML().parse(content):
        if isinstance(event, events.CollectionStartEvent):
            open_at.append((event.anchor, values))
            sizes[event.anchor] = MOST_VALUES  # an alias within its own anchor has no end
        elif isinstance(event, events.CollectionEndEvent):
            anchor, before = open_at.pop()
            sizes[anchor] = values - before
        values += sizes.get(event.anchor, 1) if isinstance(event, events.AliasEvent) else 1
        if len(open_at) > DEEPEST or values > MOST_VALUES:
            excess = f"nested over {DEEPEST} deep" if values <= MOST_VALUES else "too many values"
            raise ValleError(f"{path}, line {event.start_mark.line + 1}: {excess}. Simplify it.")
