"""The manifest: one JSON object per utterance, in the order of their ids."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import MISSING, fields
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio
from valle.audio.reading import read_audio
from valle.audio.source import Source
from valle.corpus.contents import content_hash
from valle.corpus.layouts.encoded import stored_codes
from valle.corpus.records import Original, Utterance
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


def read_recording(utterance: Utterance) -> Audio:
    """The audio that the manifest describes, cut and levelled."""
    if utterance.codec is not None:
        raise ValleError(f"{utterance.id} has codes and no recording. Use a corpus with audio.")
    _require_unchanged(utterance.source, utterance.sha256)
    audio = read_audio(utterance.source)
    return Audio(audio.samples * np.float32(utterance.gain), audio.sample_rate)


def read_codes(utterance: Utterance) -> NDArray[np.int64]:
    """Of an utterance that was imported without its recording."""
    _require_unchanged(utterance.source, utterance.sha256)
    return stored_codes(utterance.source, utterance.codec or "")


def read_original(utterance: Utterance) -> Audio:
    """The speech that it translates."""
    if utterance.original is None:
        raise ValleError(f"{utterance.id} is no translation. Use a corpus of the layout pairs.")
    original = Original.of_row(utterance.original)
    _require_unchanged(original.source, original.sha256)
    return read_audio(original.source)


def _require_unchanged(source: Source, sha256: str) -> None:
    """A changed file would poison the memo."""
    if content_hash(source) != sha256:
        raise ValleError(
            f"{source.path}: changed or gone since the manifest was made. Run `dvc repro`."
        )
