"""The stage that always runs: it turns what DVC cannot see into files that it can."""

import json
from collections.abc import Iterator
from importlib import metadata
from pathlib import Path
from typing import Any

from valle.codec.pinned import pinned_folder
from valle.corpus.layouts import read_claims, require_apart
from valle.corpus.probe import content_hash
from valle.corpus.records import Claim
from valle.errors import ValleError
from valle.params import Params
from valle.stages import places
from valle.storage.atomic import atomic_folder, write_json
from valle.storage.hashing import hash_values
from valle.storage.sealed import named_fingerprint
from valle.storage.source import source_hash
from valle.storage.state import Memo
from valle.text.languages import canonical_language

_HASHES_PER_WRITE = 1000


def run(params: Params) -> None:
    canonical_language(params.corpus.language)
    judges = (params.evaluate.recogniser, params.evaluate.speaker_judge)
    with Memo("hashes") as memo, atomic_folder(places.FINGERPRINT) as folder:
        outside: dict[str, dict[str, Any]] = {
            "metadata": {"espeak": metadata.version("espeakng-loader")},
            "codec": {"source": _codec_source(params, memo)},
            "hdf5": {},
            "train": {"initial_weights": _initial_weights(params)},
            "evaluate": {"judges": [_local_model(name, memo) for name in judges]},
        }
        for stage, inputs in outside.items():
            write_json(
                folder / f"{stage}.json", {"code": source_hash(f"valle.stages.{stage}"), **inputs}
            )
        with (folder / "corpus.jsonl").open("w") as listing:
            listing.writelines(
                json.dumps(row) + "\n" for row in _listing(Path(params.corpus.path), memo)
            )


def _listing(corpus: Path, memo: Memo) -> Iterator[dict[str, str]]:
    entries = read_claims(corpus)
    require_apart(corpus, Path.cwd())
    hashes = _content_hashes([entry.audio for entry in entries if isinstance(entry, Claim)], memo)
    for entry in entries:
        if isinstance(entry, Claim):
            path, text, speaker = entry.audio, entry.text, entry.speaker
            yield {"audio": str(path), "sha256": hashes[path], "text": text, "speaker": speaker}
        else:
            yield entry.row()


def _content_hashes(paths: list[Path], memo: Memo) -> dict[Path, str]:
    """Only files that were touched since the last run are read."""
    hashes, new = {}, {}
    for path in paths:
        stat = path.stat() if path.is_file() else None
        stamp = stat and (stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns, stat.st_ino)
        key = hash_values(str(path.absolute()), stamp)
        if not (known := memo.get(key)):  # an empty hash is a failed read: try again
            known = new[key] = content_hash(path).encode()
        hashes[path] = known.decode()
        if len(new) >= _HASHES_PER_WRITE:
            memo.update(new)
            new = {}
    memo.update(new)
    return hashes


def _codec_source(params: Params, memo: Memo) -> str | None:
    if params.codec.source is not None:
        folder = pinned_folder(Path(params.codec.source))
        return _pinned("codec", folder, "codec.from")
    return (
        _local_model(params.codec.encodec.model, memo) if params.codec.name == "encodec" else None
    )


def _initial_weights(params: Params) -> str | None:
    if (checkpoint := params.train.resume_from) is not None:
        return _pinned("checkpoint", Path(checkpoint), "train.resume_from")
    if (bundle := params.train.warm_start.source) is not None:
        return _pinned("bundle", Path(bundle), "train.warm_start.from")
    return None


def _pinned(kind: str, folder: Path, param: str) -> str:
    if any(folder.resolve().is_relative_to(out.resolve()) for out in (places.CODEC, places.MODEL)):
        raise ValleError(f"{param}: DVC deletes {folder} before it makes it. Pin a copy.")
    return named_fingerprint(kind, folder, param)


def _local_model(name: str, memo: Memo) -> str | None:
    """A model given as a folder can change under the same name."""
    if not name or not Path(name).is_dir():
        return None
    files = sorted(file for file in Path(name).iterdir() if file.is_file())
    return hash_values(list(_content_hashes(files, memo).values()))
