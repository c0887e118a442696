"""The corpora at one moment, in the working folder: a bucket's, or a flow run's."""

import json
import os
import shutil
from collections.abc import Mapping
from pathlib import Path

from valle.corpus.config import CorpusConfig, OneCorpus
from valle.corpus.listing import CorpusListing
from valle.corpus.recordings import file_hashes
from valle.corpus.records import RawUtterance
from valle.corpus.tree import record_origin, require_outside_project, snapshot_path
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.copies import copy_through_store
from valle.storage.files import keep_only, storable_names, write_json
from valle.storage.hashing import hash_values
from valle.storage.s3 import S3Object, S3Prefix, is_s3, mirrored

_TRIES = 3


def readable_corpora(corpora: CorpusConfig, refresh: bool) -> CorpusConfig:
    """Where the stages read each. With `refresh`, a bucket is synced, unless it is frozen."""
    return corpora.at([_readable(c, folder, refresh) for c, folder in _with_folders(corpora)])


def corpora_hash(corpora: CorpusConfig, project: Path) -> str:
    """Of their content. Only touched files are read. A relative path starts at `project`."""
    with Cache("hashes") as memo:
        return hash_values(
            [
                _bucket_hash(bucket_corpus(corpus.path)[0].objects())
                if is_s3(corpus.path)
                else hash_values(_Local(corpus, project, memo).digests)
                for corpus in corpora.each()
            ]
        )


def freeze_corpora(corpora: CorpusConfig, project: Path) -> str:
    """Return the `corpora_hash` of what the snapshots hold."""
    with Cache("hashes") as memo:
        return hash_values(
            [
                _link_bucket(corpus, folder, frozen=True)
                if is_s3(corpus.path)
                else _copy_local(corpus, folder, project, memo)
                for corpus, folder in _with_folders(corpora)
            ]
        )


def local_copy(address: str) -> str:
    """For a look, which needs no snapshot."""
    if not is_s3(address):
        return address
    prefix, table = bucket_corpus(address)
    with mirrored(prefix) as mirror:
        return str(mirror.folder / table)


def bucket_corpus(url: str) -> tuple[S3Prefix, str]:
    """The prefix that holds the corpus, and the name of its table if the URL names one."""
    prefix = S3Prefix(url)
    if not prefix.is_object():
        return prefix, ""
    folder, _, table = prefix.url.rpartition("/")
    return S3Prefix(folder), table


def _with_folders(corpora: CorpusConfig) -> list[tuple[OneCorpus, Path]]:
    return [(c, Path(f"artifacts/corpus{n or ''}")) for n, c in enumerate(corpora.each())]


def _readable(corpus: OneCorpus, folder: Path, refresh: bool) -> str:
    note = folder.with_suffix(".json")
    record = json.loads(note.read_bytes()) if note.is_file() else {}
    if record.get("address") == corpus.path and (record["frozen"] or not refresh):
        return str(record["path"])
    if not is_s3(corpus.path):
        return corpus.path
    _link_bucket(corpus, folder, frozen=False)
    return _readable(corpus, folder, refresh=False)


def _note(corpus: OneCorpus, folder: Path, path: Path, frozen: bool) -> None:
    record = {"address": corpus.path, "path": str(path), "frozen": frozen}
    write_json(folder.with_suffix(".json"), record)


def _link_bucket(corpus: OneCorpus, folder: Path, frozen: bool) -> str:
    folder.with_suffix(".json").unlink(missing_ok=True)
    prefix, table = bucket_corpus(corpus.path)
    with mirrored(prefix) as mirror:
        keep_only(folder, mirror.objects)
        for name in mirror.objects:
            _link(mirror.folder / name, folder / name, frozen)
    _note(corpus, folder, folder / table, frozen)
    return _bucket_hash(mirror.objects)


def _link(source: Path, target: Path, frozen: bool) -> None:
    if target.exists() and target.samefile(source):
        return
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:  # on another disk, where a copy could take terabytes
        shutil.copyfile(source, target) if frozen else target.symlink_to(source)


def _bucket_hash(objects: Mapping[str, S3Object]) -> str:
    return hash_values({name: objects[name].etag for name in storable_names(objects)})


def _copy_local(corpus: OneCorpus, folder: Path, project: Path, memo: Cache) -> str:
    folder.with_suffix(".json").unlink(missing_ok=True)
    for _ in range(_TRIES):
        local = _Local(corpus, project, memo)
        if path := local.copied(folder):
            _note(corpus, folder, path, frozen=True)
            return hash_values(local.digests)
    raise ValleError(f"{corpus.path} keeps changing while it is copied. Try again when it rests.")


class _Local:
    """Its files are those of its folder, and the recordings that its table names elsewhere."""

    def __init__(self, corpus: OneCorpus, project: Path, memo: Cache) -> None:
        self._path, self._layout = Path(os.path.normpath(project / corpus.path)), corpus.layout
        require_outside_project(self._path, project)
        tree = (listing := CorpusListing(self._path, corpus.layout)).tree
        self._root, self._listed = tree.root, _listed(listing)
        paths = sorted(filter(os.path.isfile, {*map(tree.path, tree.names), *self._listed}))
        self._paths = {snapshot_path(self._root, path): path for path in paths}
        self.digests = dict(zip(self._paths, file_hashes(paths, memo), strict=True))

    def copied(self, folder: Path) -> Path | None:
        """Where to read it, or None if it has changed since it was listed."""
        files = ((path, self.digests[name], folder / name) for name, path in self._paths.items())
        keep_only(folder, self._paths)
        if not copy_through_store(files, len(self._paths)):
            return None
        record_origin(folder, self._root)
        copy = folder / self._path.relative_to(self._root)
        found = _listed(CorpusListing(copy, self._layout)) if self._listed else set()
        if found != {f"{folder}/{snapshot_path(self._root, path)}" for path in self._listed}:
            raise ValleError(
                f"{self._path}: a copy of it names other recordings than it does. Give each by "
                "its path from the table's folder, or by its absolute path."
            )
        return copy


def _listed(listing: CorpusListing) -> set[str]:
    """The recordings that its table names, if it has one."""
    entries = listing.entries(is_speech=False) if listing.names_paths else ()
    return {s.path for entry in entries if isinstance(entry, RawUtterance) for s in entry.sources}
