"""The manifest: one JSON object per utterance."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any

from valle.audio.clip import Audio, read_audio
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.atomic import write_json_lines
from valle.storage.formats import VERSIONS, check_version, damaged
from valle.storage.hashing import hash_file


def manifest_row(utterance: Utterance) -> dict[str, Any]:
    return asdict(utterance) | {"format_version": VERSIONS["manifest"]}


def write_manifest(path: Path, utterances: list[Utterance]) -> None:
    write_json_lines(path, map(manifest_row, utterances))


def read_manifest(path: Path) -> list[Utterance]:
    if not path.is_file():
        raise ValleError(f"{path}: no manifest yet. Run `dvc repro`.")
    utterances = []
    with path.open("rb") as file:
        for number, line in enumerate(file, start=1):
            place = f"{path}, line {number}"
            try:
                row = dict(json.loads(line))
                check_version("manifest", row.pop("format_version", None), place)
                utterances.append(Utterance(**row))
            except (ValueError, TypeError) as error:
                raise damaged("manifest", place, "not an utterance") from error
    if not utterances:
        raise damaged("manifest", path, "it is empty")
    return utterances


def read_recording(utterance: Utterance) -> Audio:
    """The audio that the manifest describes. A changed file would poison the memo."""
    path = Path(utterance.audio)
    if not path.is_file() or hash_file(path) != utterance.sha256:
        raise ValleError(f"{path}: changed or gone since the manifest was made. Run `dvc repro`.")
    return read_audio(path)
