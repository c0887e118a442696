"""Reading the objects of a manifest: JSON Lines, or one JSON array."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from valle.corpus.records import RowError
from valle.errors import ValleError
from valle.storage.text_files import numbered_lines, read_text

LONGEST_ARRAY = 256 << 20  # characters; an array is read whole

JsonObject = dict[str, Any]


def is_json(name: str) -> bool:
    return name.lower().removesuffix(".gz").endswith((".json", ".jsonl", ".ndjson"))


def json_objects(path: Path) -> Iterator[tuple[str, JsonObject | RowError]]:
    """Each with its place in the file."""
    if _is_array(path):
        try:
            values = json.loads(read_text(path, LONGEST_ARRAY))
        except (ValueError, RecursionError) as error:
            line = getattr(error, "lineno", 1)
            raise ValleError(f"{path}, line {line}: {_cause(error)}. Correct it.") from error
        yield from ((f"{path}, entry {n}", _object(v)) for n, v in enumerate(values, start=1))
        return
    for number, line in numbered_lines(path):
        if line.strip():
            try:
                value = _object(json.loads(line))
            except (ValueError, RecursionError) as error:
                value = RowError(f"{_cause(error)}; write one object on each line")
            yield f"{path}, line {number}", value


def _is_array(path: Path) -> bool:
    if ".jsonl" in path.name.lower():
        return False
    starts = (line.lstrip()[:1] for _, line in numbered_lines(path, LONGEST_ARRAY))
    return next(filter(None, starts), "") == "["


def _object(value: object) -> JsonObject | RowError:
    return value if isinstance(value, dict) else RowError("not a JSON object")


def _cause(error: Exception) -> str:
    cause = "nested too deeply" if isinstance(error, RecursionError) else "a number is too long"
    return f"invalid JSON ({getattr(error, 'msg', cause)})"
