"""The corpus at one moment, as links in the working folder: that of a bucket, or of a flow run."""

import json
import logging
import os
import shutil
from collections.abc import Collection, Mapping
from pathlib import Path

from valle.corpus.files import corpus_root, is_audio, visible_files
from valle.corpus.layouts import read_claims, require_apart
from valle.corpus.records import Claim
from valle.corpus.table import TABLE_NAMES
from valle.storage.atomic import write_json
from valle.storage.hashing import hash_values
from valle.storage.mirror import mirrored
from valle.storage.s3 import Prefix, S3Object, is_s3
from valle.storage.trees import keep_only, storable

log = logging.getLogger(__name__)

_FOLDER, _RECORD = Path("artifacts/corpus"), Path("artifacts/corpus.json")


def readable_corpus(address: str, refresh: bool) -> str:
    """Where the stages read the corpus. With `refresh`, a bucket is synced, unless frozen."""
    record = json.loads(_RECORD.read_bytes()) if _RECORD.is_file() else {}
    if record.get("address") == address and (record["frozen"] or not refresh):
        return str(record["path"])
    if not is_s3(address):
        return address
    take_snapshot(address, Path.cwd(), frozen=False)
    return readable_corpus(address, refresh=False)


def corpus_hash(address: str, project: Path) -> str:
    """It changes when a file does, and reads no recording. A relative path starts at `project`."""
    if is_s3(address):
        return _bucket_hash(bucket_corpus(address)[0].objects())
    return _folder_hash(_local(address, project))


def take_snapshot(address: str, project: Path, frozen: bool) -> str:
    """Return the `corpus_hash` of what it holds."""
    _RECORD.unlink(missing_ok=True)
    if is_s3(address):
        prefix, table = bucket_corpus(address)
        with mirrored(prefix) as mirror:
            _link(mirror.folder, mirror.objects)
        path, fingerprint = _FOLDER / table, _bucket_hash(mirror.objects)
    else:
        source = _local(address, project)
        fingerprint, path = _folder_hash(source), _link_folder(source)
    write_json(_RECORD, {"address": address, "path": str(path), "frozen": frozen})
    return fingerprint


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


def _local(address: str, project: Path) -> Path:
    require_apart(path := Path(os.path.normpath(project / address)), project)
    return path


def _bucket_hash(objects: Mapping[str, S3Object]) -> str:
    return hash_values({name: objects[name].etag for name in storable(objects)})


def _folder_hash(source: Path) -> str:
    files = filter(Path.is_file, sorted({*visible_files(corpus_root(source)), *_listed(source)}))
    return hash_values([(str(f), f.stat().st_size, f.stat().st_mtime_ns) for f in files])


def _listed(corpus: Path) -> list[Path]:
    """The recordings that its table names, if it has one."""
    if not corpus.is_file() and not any((corpus / name).is_file() for name in TABLE_NAMES):
        return []
    return [entry.audio for entry in read_claims(corpus) if isinstance(entry, Claim)]


def _link_folder(source: Path) -> Path:
    root = corpus_root(source)
    _link(
        root, {file.relative_to(root).as_posix() for file in visible_files(root) if file.is_file()}
    )
    linked = _FOLDER / source.relative_to(root)
    if sum(file.is_relative_to(_FOLDER) for file in _listed(linked)) == len(_listed(source)):
        return linked
    log.warning(
        "%s names recordings by absolute paths or outside its folder, so it is read in place, and "
        "a retry sees later changes.",
        source,
    )
    return source


def _link(root: Path, names: Collection[str]) -> None:
    keep_only(_FOLDER, names)
    for name in names:
        source, target = (root / name).resolve(), _FOLDER / name
        if target.exists() and target.samefile(source):
            continue
        target.parent.mkdir(parents=True, exist_ok=True)
        target.unlink(missing_ok=True)
        if not is_audio(target):  # tables and transcripts get edited in place
            shutil.copy2(source, target)
            continue
        try:
            target.hardlink_to(source)
        except OSError:  # on another disk, where a copy could take terabytes
            target.symlink_to(source)
