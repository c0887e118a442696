"""The word lists and abbreviations in tables.txt."""

import re
from collections.abc import Iterable
from pathlib import Path

_TEXT = re.sub(r"(?m)^# .*", "", Path(__file__).with_suffix(".txt").read_text("utf-8"))
_SECTIONS = dict(re.findall(r"(?m)^\[(.+)\]\n([^\[]*)", _TEXT))


def words(section: str) -> list[str]:
    return [word.replace("_", " ") for word in _SECTIONS[section].split()]


def table(section: str) -> dict[str, str]:
    """Return the reading of each spelling in a section."""
    entries = (entry.split("=") for entry in re.split(r", |\n", _SECTIONS[section]) if entry)
    return {key.replace("_", " "): said for keys, said in entries for key in keys.split()}


def any_of(names: Iterable[str]) -> str:
    return f"(?:{'|'.join(map(re.escape, sorted(names, key=len, reverse=True)))})"


def any_word(section: str) -> str:
    """Return a pattern for a whole word of the section, in any case."""
    return rf"\b(?i:{any_of(words(section))})\b"
