"""The corpora at one moment, as links in the working folder: a bucket's, or a flow run's."""

import json
import logging
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from valle.corpus.config import CorpusConfig, OneCorpus
from valle.corpus.layouts.encoded import CODES
from valle.corpus.listing import Listing
from valle.corpus.records import Claim
from valle.corpus.tree import is_audio, require_apart
from valle.storage.atomic import write_json
from valle.storage.hashing import hash_values
from valle.storage.mirror import mirrored
from valle.storage.s3 import Prefix, S3Object, is_s3
from valle.storage.trees import keep_only, storable

log = logging.getLogger(__name__)


def readable_corpora(corpora: CorpusConfig, refresh: bool) -> CorpusConfig:
    """Where the stages read each. With `refresh`, a bucket is synced, unless it is frozen."""
    return corpora.at([_readable(c, folder, refresh) for c, folder in _with_folders(corpora)])


def corpora_hash(corpora: CorpusConfig, project: Path) -> str:
    """It changes when a file does, and reads no recording. A relative path starts at `project`."""
    return hash_values(
        [
            _bucket_hash(bucket_corpus(corpus.path)[0].objects())
            if is_s3(corpus.path)
            else _Local(corpus, project).hash()
            for corpus in corpora.each()
        ]
    )


def freeze_corpora(corpora: CorpusConfig, project: Path) -> str:
    """Return the `corpora_hash` of what the snapshots hold."""
    return hash_values([_take(c, f, project, frozen=True) for c, f in _with_folders(corpora)])


def local_copy(address: str) -> str:
    """For a look, which needs no snapshot."""
    if not is_s3(address):
        return address
    prefix, table = bucket_corpus(address)
    with mirrored(prefix) as mirror:
        return str(mirror.folder / table)


def bucket_corpus(url: str) -> tuple[Prefix, str]:
    """The prefix that holds the corpus, and the name of its table if the URL names one."""
    prefix = Prefix(url)
    if not prefix.is_object():
        return prefix, ""
    folder, _, table = prefix.url.rpartition("/")
    return Prefix(folder), table


def _with_folders(corpora: CorpusConfig) -> list[tuple[OneCorpus, Path]]:
    return [(c, Path(f"artifacts/corpus{n or ''}")) for n, c in enumerate(corpora.each())]


def _readable(corpus: OneCorpus, folder: Path, refresh: bool) -> str:
    note = folder.with_suffix(".json")
    record = json.loads(note.read_bytes()) if note.is_file() else {}
    if record.get("address") == corpus.path and (record["frozen"] or not refresh):
        return str(record["path"])
    if not is_s3(corpus.path):
        return corpus.path
    _take(corpus, folder, Path.cwd(), frozen=False)
    return _readable(corpus, folder, refresh=False)


def _take(corpus: OneCorpus, folder: Path, project: Path, frozen: bool) -> str:
    (note := folder.with_suffix(".json")).unlink(missing_ok=True)
    if is_s3(corpus.path):
        prefix, table = bucket_corpus(corpus.path)
        with mirrored(prefix) as mirror:
            _link(mirror.folder, mirror.objects, folder)
        path, fingerprint = folder / table, _bucket_hash(mirror.objects)
    else:
        local = _Local(corpus, project)
        fingerprint, path = local.hash(), local.linked(folder)
    write_json(note, {"address": corpus.path, "path": str(path), "frozen": frozen})
    return fingerprint


def _bucket_hash(objects: Mapping[str, S3Object]) -> str:
    return hash_values({name: objects[name].etag for name in storable(objects)})


class _Local:
    def __init__(self, corpus: OneCorpus, project: Path) -> None:
        self._path, self._layout = Path(os.path.normpath(project / corpus.path)), corpus.layout
        require_apart(self._path, project)
        self._tree = (listing := Listing(self._path, corpus.layout)).tree
        self._listed = _listed(listing)

    def hash(self) -> str:
        files = map(Path, sorted({*map(self._tree.path, self._tree.names), *self._listed}))
        stats = ((str(file), file.stat()) for file in files if file.is_file())
        return hash_values([(name, stat.st_size, stat.st_mtime_ns) for name, stat in stats])

    def linked(self, folder: Path) -> Path:
        root = self._tree.root
        _link(root, {name for name in self._tree.names if (root / name).is_file()}, folder)
        linked = folder / self._path.relative_to(root)
        found = _listed(Listing(linked, self._layout)) if self._listed else set()
        if sum(path.startswith(f"{folder}/") for path in found) == len(self._listed):
            return linked
        log.warning(
            "%s names recordings by absolute paths or outside its folder, so it is read in place, "
            "and a retry sees later changes.",
            self._path,
        )
        return self._path


def _listed(listing: Listing) -> set[str]:
    """The recordings that its table names, if it has one."""
    entries = listing.entries() if listing.names_paths else ()
    return {s.path for entry in entries if isinstance(entry, Claim) for s in entry.sources}


def _link(root: Path, names: Collection[str], folder: Path) -> None:
    keep_only(folder, names)
    for name in names:
        source, target = (root / name).resolve(), folder / name
        if target.exists() and target.samefile(source):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if not is_audio(name) and not name.endswith((".zip", CODES)):  # texts get edited in place
            shutil.copy2(source, target)
            continue
        try:
            target.hardlink_to(source)
        except OSError:  # on another disk, where a copy could take terabytes
            target.symlink_to(source)
