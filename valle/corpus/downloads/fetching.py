"""`valle download`: each part of a corpus into a folder of its own."""

import logging
from pathlib import Path

from filelock import FileLock

from valle.corpus.downloads.catalogue import CATALOGUE
from valle.corpus.downloads.transfer import fetch_checked
from valle.corpus.downloads.unpacking import unpack
from valle.errors import ValleError
from valle.storage.atomic import remove_leftovers

log = logging.getLogger(__name__)


def download_corpus(
    name: str, parts: list[str], folder: Path, mirror: str | None, sha256: str | None
) -> None:
    corpus = CATALOGUE[name]
    parts = list(corpus.sums) if parts == ["all"] else parts or list(corpus.sums)[:1]
    if unknown := [part for part in parts if part not in corpus.sums]:
        raise ValleError(f"{name} has no part {unknown[0]}. Use all, or: {', '.join(corpus.sums)}.")
    if sha256 and len(parts) > 1:
        raise ValleError("--sha256 is the sum of one archive. Give one --part.")
    if mirror and not mirror.startswith(("http://", "https://")):
        raise ValleError(f"--mirror is {mirror}. Give the http(s) folder that holds the archives.")
    folder.mkdir(parents=True, exist_ok=True)
    for part in parts:
        url = f"{(mirror or corpus.folder_url).rstrip('/')}/{part}{corpus.suffix}"
        archive = folder / f".{part}{corpus.suffix}"  # hidden from the readers of the corpus
        with FileLock(folder / ".download.lock"):
            if (folder / part).is_dir():
                log.info("%s is there already.", folder / part)
                continue
            log.info("Downloading %s (%s).", url, corpus.licence)
            fetch_checked(url, sha256 or corpus.sums[part], archive)
            remove_leftovers(folder, part)
            unpack(archive, corpus.suffix == ".zip", folder / part, url)
            archive.unlink()
