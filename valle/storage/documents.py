"""Users' YAML files: read within limits, and written with their comments."""

import io
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML, events
from ruamel.yaml.error import YAMLError

from valle.errors import ValleError, first_line

MOST_BYTES, DEEPEST, MOST_VALUES = 1 << 20, 32, 100_000


def read_yaml(path: Path, version: tuple[int, int] | None = None) -> Any:
    """With its comments and line numbers. A tag is kept as data, and builds no object."""
    if path.stat().st_size > MOST_BYTES:
        raise ValleError(f"{path}: over 1 MiB, which no configuration is. Name another file.")
    content, loader = path.read_bytes(), YAML()
    loader.version = version
    try:
        _refuse_excess(content, path)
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


def _refuse_excess(content: bytes, path: Path) -> None:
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
