"""The stage that always runs: it turns what DVC cannot see into files that it can."""

import base64
import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from valle.audio.io import Source
from valle.codec.config import find_codec_folder
from valle.corpus.config import AUTO, OneCorpus
from valle.corpus.listing import CorpusListing, corpus_entries
from valle.corpus.recordings import content_hashes
from valle.corpus.records import RawUtterance, Reject
from valle.corpus.tree import require_outside_project
from valle.corpus.validator import utterance_hashes
from valle.corpus.vocabulary import train_sentencepiece
from valle.data.augmented import CorpusContents, needed_views
from valle.errors import ValleError
from valle.params import Params
from valle.pipeline import paths
from valle.pipeline.judge_retries import RETRIES, retries_due
from valle.storage.cache import Cache
from valle.storage.checksums import named_fingerprint, open_checksummed
from valle.storage.code_hash import source_hash
from valle.storage.files import atomic_folder, write_json
from valle.storage.hashing import hash_values
from valle.text.frontend import library_versions, load_frontend_spec
from valle.text.languages import canonical_language
from valle.train.config import NOT_IN_TRAINING, plugin_modules

_HASHES_PER_WRITE = 5000


def run(params: Params) -> None:
    for corpus in params.corpus.each():
        if corpus.language != AUTO:
            canonical_language(corpus.language)
    judges = (params.evaluate.recogniser, params.evaluate.speaker_judge)
    pieces = _inherited_pieces(params) or train_sentencepiece(params.corpus.each(), params.text)
    frontend = hash_values(load_frontend_spec(params.text, pieces).model_dump())
    with Cache("hashes") as cache, atomic_folder(paths.FINGERPRINT) as folder:
        external: dict[str, dict[str, Any]] = {
            "metadata": {
                "text": [frontend, library_versions()],
                "recogniser": _local_model(params.metadata.recogniser, cache),
            },
            "codec": {"source": _codec_source(params, cache)},
            "align": {"is_needed": params.model.is_aligned, "pitch": params.model.flow.pitch},
            "hdf5": {"text": frontend},
            "augment": {"views": [view.name for view in needed_views(params.train)]},
            "train": {"initial_weights": _initial_weights(params), "teacher": _teacher(params)},
            "evaluate": {
                "judges": [_local_model(name, cache) for name in judges],
                RETRIES: retries_due(params.evaluate),
            },
        }
        for stage, inputs in external.items():
            write_json(
                folder / f"{stage}.json",
                {"code": code_hash(stage, params), **inputs},
            )
        if pieces:
            (folder / paths.PIECES.name).write_bytes(pieces)
        contents = CorpusContents()
        with (folder / "corpus.jsonl").open("w") as listing:
            for corpus in params.corpus.each():
                listing.writelines(
                    json.dumps(row) + "\n" for row in _listing(corpus, cache, contents)
                )
        if contents.speakers:  # or else the metadata stage says why nothing is usable
            contents.require(needed_views(params.train))


def code_hash(stage: str, params: Params) -> str:
    """Hash the code that the stage imports, and the plug-ins that it loads for these params."""
    own, plugins = f"valle.pipeline.stages.{stage}", plugin_modules(params.model, params.train)
    if stage == "augment":
        views = (view.__module__ for view in needed_views(params.train))
        return source_hash(own, *views, without=(*NOT_IN_TRAINING, "valle.train", "valle.recipes"))
    if stage == "train":
        return source_hash(own, *plugins, without=NOT_IN_TRAINING)
    return source_hash(own, *plugins) if stage == "evaluate" else source_hash(own)


def _listing(corpus: OneCorpus, cache: Cache, contents: CorpusContents) -> Iterator[dict[str, str]]:
    require_outside_project(Path(corpus.path), Path.cwd())
    listing = CorpusListing(Path(corpus.path), corpus.layout)
    yield {"corpus": corpus.path, "layout": listing.layout}
    entries = corpus_entries(corpus, listing)
    while chunk := list(itertools.islice(entries, _HASHES_PER_WRITE)):
        utterances = [entry for entry in chunk if isinstance(entry, RawUtterance)]
        for entry in chunk:
            contents.count(entry)
        for source, digest in utterance_hashes(utterances, cache):
            yield {"audio": str(source), "hash": digest}
        yield from (entry.row() for entry in chunk if isinstance(entry, Reject))


def _codec_source(params: Params, cache: Cache) -> object:
    if params.codec.source is not None:
        return _pinned("codec", find_codec_folder(Path(params.codec.source)), "codec.from")
    return [_local_model(name, cache) for name in params.codec.models()]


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
    header = open_checksummed("bundle", Path(start.source), check_files=False)
    return base64.b64decode(header["text"]["spelling"]["tokenizer"] or "")


def _teacher(params: Params) -> str | None:
    teacher = params.train.distil.teacher
    return teacher and _pinned("bundle", Path(teacher), "train.distil.teacher")


def _pinned(kind: str, folder: Path, param: str) -> str:
    if any(folder.resolve().is_relative_to(out.resolve()) for out in (paths.CODEC, paths.MODEL)):
        raise ValleError(f"{param}: DVC deletes {folder} before it makes it. Pin a copy.")
    return named_fingerprint(kind, folder, param)


def _local_model(name: str, cache: Cache) -> str | None:
    """A model given as a folder can change under the same name."""
    if not name or not Path(name).is_dir():
        return None
    files = sorted(file for file in Path(name).iterdir() if file.is_file())
    return hash_values(content_hashes([Source(str(file)) for file in files], cache))
