"""The manifest: one JSON object per utterance, in the order of their ids."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.atomic import write_json_lines
from valle.storage.formats import VERSIONS, check_version, damaged

# A row leaves out the fields that have these values.
_USUAL = {field.name: field.default for field in fields(Utterance)}
_USUAL |= {"split": MISSING, "machine_transcript": MISSING}


def manifest_row(utterance: Utterance) -> dict[str, Any]:
    row = {name: v for name, usual in _USUAL.items() if (v := getattr(utterance, name)) != usual}
    return row | {"format_version": VERSIONS["manifest"]}


def write_manifest(path: Path, utterances: Iterable[Utterance]) -> None:
    write_json_lines(path, map(manifest_row, utterances))


def manifest_rows(path: Path) -> Iterator[Utterance]:
    if not path.is_file():
        raise ValleError(f"{path}: no manifest yet. Run `dvc repro`.")
    if not path.stat().st_size:
        raise damaged("manifest", path, "it is empty")
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            place = f"{path}, line {number}"
            try:
                row = dict(json.loads(line))
                check_version("manifest", row.pop("format_version", None), place)
                utterance = Utterance(**row)
            except (ValueError, TypeError) as error:
                raise damaged("manifest", place, "not an utterance") from error
            yield utterance


def read_manifest(path: Path) -> list[Utterance]:
    """Its speech: all but the noise."""
    return [utterance for utterance in manifest_rows(path) if utterance.split != "noise"]
