"""`valle download`: the known corpora, a resumable download, and safe unpacking."""

import logging
import shutil
import tarfile
import time
import urllib.request
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from typing import IO
from urllib.error import HTTPError

from filelock import FileLock

from valle.errors import ValleError, first_line
from valle.progress import Progress
from valle.storage.files import atomic_folder, is_safe_name, remove_leftovers
from valle.storage.hashing import hash_file

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PublicCorpus:
    folder_url: str
    suffix: str
    licence: str
    sums: dict[str, str]  # by part; the first is the default


CATALOGUE = {
    "libritts": PublicCorpus(
        "https://www.openslr.org/resources/60",
        ".tar.gz",
        "CC BY 4.0",
        {
            "train-clean-100": "c5608bf1ef74bb621935382b8399c5cdd51cd3ee47cec51f00f885a64c6c7f6b",
            "train-clean-360": "ce7cff44dcac46009d18379f37ef36551123a1dc4e5c8e4eb73ae57260de4886",
            "train-other-500": "e35f7e34deeb2e2bdfe4403d88c8fdd5fbf64865cae41f027a185a6965f0a5df",
            "dev-clean": "da0864e1bd26debed35da8a869dd5c04dfc27682921936de7cff9c8a254dbe1a",
            "dev-other": "d413eda26f3a152ac7c9cf3658ef85504dfb1b625296e5fa83727f5186cca79c",
            "test-clean": "234ea5b25859102a87024a4b9b86641f5b5aaaf1197335c95090cde04fe9a4f5",
            "test-other": "33a5342094f3bba7ccc2e0500b9e72d558f72eb99328ac8debe1d9080402f10d",
        },
    ),
    "librispeech": PublicCorpus(
        "https://www.openslr.org/resources/12",
        ".tar.gz",
        "CC BY 4.0",
        {
            "train-clean-100": "d4ddd1d5a6ab303066f14971d768ee43278a5f2a0aa43dc716b0e64ecbbbf6e2",
            "train-clean-360": "146a56496217e96c14334a160df97fffedd6e0a04e66b9c5af0d40be3c792ecf",
            "train-other-500": "ddb22f27f96ec163645d53215559df6aa36515f26e01dd70798188350adcb6d2",
            "dev-clean": "76f87d090650617fca0cac8f88b9416e0ebf80350acb97b343a85fa903728ab3",
            "dev-other": "12661c48e8c3fe1de2c1caa4c3e135193bfb1811584f11f569dd12645aa84365",
            "test-clean": "39fde525e59672dc6d1551919b1478f724438a95aa55f874b576be21967e6c23",
            "test-other": "d09c181bba5cf717b3dee7d4d592af11a3ee3a09e08ae025c5506f6ebe961c29",
        },
    ),
    "ljspeech": PublicCorpus(
        "https://data.keithito.com/data/speech",
        ".tar.bz2",
        "public domain",
        {"LJSpeech-1.1": "be1a30453f28eb8dd26af4101ae40cbf2c50413b1bb21936cbcdc6fae3de8aa5"},
    ),
    "vctk": PublicCorpus(
        "https://datashare.ed.ac.uk/bitstream/handle/10283/3443",
        ".zip",
        "CC BY 4.0",
        {"VCTK-Corpus-0.92": "f96258be9fdc2cbff6559541aae7ea4f59df3fcaf5cf963aae5ca647357e359c"},
    ),
}


PAUSES = (1, 2, 4, 8)  # seconds between retries that make no progress
_BLOCK, _TIMEOUT = 1 << 20, 60


def fetch_checked(url: str, sha256: str, partial: Path) -> None:
    """Download to `partial`, resuming and retrying, and check its SHA-256."""
    partial.touch()
    pauses, furthest = list(PAUSES), partial.stat().st_size
    while cause := _resume(url, partial):
        if (size := partial.stat().st_size) > furthest:
            pauses, furthest = list(PAUSES), size
        if not pauses:
            raise ValleError(f"{url}: {cause}. Run the command again to resume, or try --mirror.")
        log.info("%s: %s. Trying again from byte %d.", url, cause, size)
        time.sleep(pauses.pop(0))
    if (found := hash_file(partial)) != sha256.lower():
        partial.unlink()
        raise ValleError(
            f"{url}: its SHA-256 checksum is {found}, and should be {sha256}. The download was "
            "deleted. Run the command again, or try another --mirror."
        )


def _resume(url: str, partial: Path) -> str | None:
    """Return the cause of a failure that another try may get past."""
    offset = partial.stat().st_size
    try:
        request = urllib.request.Request(
            url, headers={"Range": f"bytes={offset}-"} if offset else {}
        )
        response = urllib.request.urlopen(request, timeout=_TIMEOUT)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
            return None
        if error.code < 500 and error.code != HTTPStatus.TOO_MANY_REQUESTS:
            raise ValleError(f"{url}: {error}. Name another folder with --mirror.") from error
        return str(error)
    except (OSError, HTTPException, ValueError) as error:
        return str(getattr(error, "reason", None) or first_line(error))
    offset *= response.status == HTTPStatus.PARTIAL_CONTENT  # a server may send it all again
    total = (offset + (response.length or 0)) // _BLOCK
    with (
        response,
        partial.open("ab" if offset else "wb") as file,
        Progress("downloading megabytes", total, offset // _BLOCK) as progress,
    ):
        while True:
            try:
                block = response.read(_BLOCK)
            except (OSError, IncompleteRead) as error:
                return first_line(error)
            if not block:
                return "the connection closed early" if response.length else None
            file.write(block)
            progress.advance()


MOST_EXPANSION = 20  # speech hardly compresses
_FREE_BYTES, _BYTES_PER_FILE = 16 << 20, 512

Member = tuple[str, int, IO[bytes] | None]  # None for a link or a device


def unpack(archive: Path, is_zip: bool, folder: Path, origin: str) -> None:
    allowance = _FREE_BYTES + MOST_EXPANSION * archive.stat().st_size
    try:
        with atomic_folder(folder) as scratch:
            for name, size, content in _zip_members(archive) if is_zip else _tar_members(archive):
                if content is None or not is_safe_name(name.removeprefix("./")):
                    raise ValueError(f"{name!r} is a link, or lies outside the archive's folder")
                if (allowance := allowance - size - _BYTES_PER_FILE) < 0:
                    raise ValueError(f"it expands over {MOST_EXPANSION} times")
                (scratch / name).parent.mkdir(parents=True, exist_ok=True)
                with content, (scratch / name).open("wb") as file:
                    shutil.copyfileobj(content, file)
    except (ValueError, tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError) as error:
        raise ValleError(f"{origin}: {first_line(error)}. Use the publisher's archive.") from error


def _tar_members(archive: Path) -> Iterator[Member]:
    with tarfile.open(archive, "r|*") as tar:
        for member in tar:
            if not member.isdir():
                yield member.name, member.size, tar.extractfile(member) if member.isfile() else None


def _zip_members(archive: Path) -> Iterator[Member]:
    with zipfile.ZipFile(archive) as bundle:
        for member in bundle.infolist():
            if not member.is_dir():
                yield member.filename, member.file_size, bundle.open(member)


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
