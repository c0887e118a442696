"""The stage that always runs: it turns what DVC cannot see into files that it can."""

import base64
import itertools
import json
from collections.abc import Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from valle.audio.source import Source
from valle.codec.pinned import pinned_folder
from valle.corpus.config import AUTO, OneCorpus
from valle.corpus.contents import content_hashes
from valle.corpus.examining import claim_marks
from valle.corpus.listing import Listing
from valle.corpus.parts import entries_of
from valle.corpus.pieces import learn_pieces
from valle.corpus.records import Claim, Reject
from valle.corpus.tree import require_apart
from valle.data.needs import Stock
from valle.data.tasks import needed_views
from valle.errors import ValleError
from valle.params import Params
from valle.stages import places
from valle.stages.missing_judges import RETRIES, retries_due
from valle.storage.atomic import atomic_folder, write_json
from valle.storage.hashing import hash_values
from valle.storage.memo import Memo
from valle.storage.sealed import named_fingerprint, open_sealed
from valle.storage.source import source_hash
from valle.text.languages import canonical_language
from valle.text.reader import library_versions
from valle.text.spelling import read_spelling

_HASHES_PER_WRITE = 5000


def run(params: Params) -> None:
    for corpus in params.corpus.each():
        if corpus.language != AUTO:
            canonical_language(corpus.language)
    judges = (params.evaluate.recogniser, params.evaluate.speaker_judge)
    pieces = _inherited_pieces(params) or learn_pieces(params.corpus.each(), params.text)
    spelling = hash_values(read_spelling(params.text, pieces).model_dump())
    with Memo("hashes") as memo, atomic_folder(places.FINGERPRINT) as folder:
        outside: dict[str, dict[str, Any]] = {
            "metadata": {
                "text": [spelling, library_versions()],
                "recogniser": _local_model(params.metadata.recogniser, memo),
                "reads_m4a": find_spec("av") is not None,  # without it, such files are rejects
            },
            "codec": {"source": _codec_source(params, memo)},
            "align": {"is_needed": params.model.is_aligned},
            "hdf5": {"text": spelling},
            "augment": {"views": needed_views(params.train)},
            "train": {"initial_weights": _initial_weights(params), "teacher": _teacher(params)},
            "evaluate": {
                "judges": [_local_model(name, memo) for name in judges],
                RETRIES: retries_due(params.evaluate),
            },
        }
        for stage, inputs in outside.items():
            write_json(
                folder / f"{stage}.json", {"code": source_hash(f"valle.stages.{stage}"), **inputs}
            )
        if pieces:
            (folder / places.PIECES.name).write_bytes(pieces)
        stock = Stock()
        with (folder / "corpus.jsonl").open("w") as listing:
            for corpus in params.corpus.each():
                listing.writelines(json.dumps(row) + "\n" for row in _listing(corpus, memo, stock))
        if stock.speakers:  # or else the metadata stage says why nothing is usable
            stock.require(needed_views(params.train))


def _listing(corpus: OneCorpus, memo: Memo, stock: Stock) -> Iterator[dict[str, str]]:
    require_apart(Path(corpus.path), Path.cwd())
    listing = Listing(Path(corpus.path), corpus.layout)
    yield {"corpus": corpus.path, "layout": listing.layout}
    entries = entries_of(corpus, listing)
    while chunk := list(itertools.islice(entries, _HASHES_PER_WRITE)):
        claims = [entry for entry in chunk if isinstance(entry, Claim)]
        for entry in chunk:
            stock.count(entry)
        for source, mark in claim_marks(claims, memo):
            yield {"audio": str(source), "hash": mark}
        yield from (entry.row() for entry in chunk if isinstance(entry, Reject))


def _codec_source(params: Params, memo: Memo) -> object:
    if params.codec.source is not None:
        return _pinned("codec", pinned_folder(Path(params.codec.source)), "codec.from")
    return [_local_model(name, memo) for name in params.codec.models()]


def _initial_weights(params: Params) -> str | None:
    if (checkpoint := params.train.resume_from) is not None:
        return _pinned("checkpoint", Path(checkpoint), "train.resume_from")
    if (bundle := params.train.warm_start.source) is not None:
        return _pinned("bundle", Path(bundle), "train.warm_start.from")
    return None


def _inherited_pieces(params: Params) -> bytes | None:
    """Pieces that were learnt anew would mean nothing to the initial weights."""
    start = params.train.warm_start
    if not (params.text.pieces and start.source and start.blocks == ("*",)):
        return None
    header = open_sealed("bundle", Path(start.source), check_files=False)
    return base64.b64decode(header["text"].get("spelling", {}).get("tokenizer") or "")


def _teacher(params: Params) -> str | None:
    teacher = params.train.distil.teacher
    return teacher and _pinned("bundle", Path(teacher), "train.distil.teacher")


def _pinned(kind: str, folder: Path, param: str) -> str:
    if any(folder.resolve().is_relative_to(out.resolve()) for out in (places.CODEC, places.MODEL)):
        raise ValleError(f"{param}: DVC deletes {folder} before it makes it. Pin a copy.")
    return named_fingerprint(kind, folder, param)


def _local_model(name: str, memo: Memo) -> str | None:
    """A model given as a folder can change under the same name."""
    if not name or not Path(name).is_dir():
        return None
    files = sorted(file for file in Path(name).iterdir() if file.is_file())
    return hash_values(content_hashes([Source(str(file)) for file in files], memo))
