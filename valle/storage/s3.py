"""An S3 prefix at any endpoint, and its local mirror. Credentials come from boto3."""

import json
import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO

from tenacity import retry, retry_if_exception_type, stop_after_attempt, wait_exponential

from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.progress import Progress
from valle.storage.cache import Cache
from valle.storage.files import (
    atomic_file,
    keep_only,
    list_files,
    locked,
    storable_names,
    try_lock,
    write_text,
)
from valle.storage.hashing import FileStamp, file_stamp, hash_file, hash_values, md5_of
from valle.storage.state import state_folder

log = logging.getLogger(__name__)


SCHEME = "s3://"
CONNECTIONS = 16
_PAGE_KEYS, _CHUNK_BYTES = 1000, 1 << 20

_FILES_PER_BATCH, _LISTINGS = 256, 3
_FILES, _CACHE, _ADDRESS = "files", "memo.sqlite", "address"


class ChangedObjectError(ValleError):
    """An object was replaced or deleted after it was listed."""


@dataclass(frozen=True)
class S3Object:
    size: int
    etag: str


def is_s3(address: str) -> bool:
    return address.startswith(SCHEME)


class S3Prefix:
    """Names are relative to the prefix."""

    def __init__(self, url: str) -> None:
        self.bucket, _, path = url.removeprefix(SCHEME).partition("/")
        if not is_s3(url) or not self.bucket or {":", "@"} & set(self.bucket):
            raise ValleError(  # without the URL, which may hold a password
                "An S3 address must be s3://bucket/prefix. Give the keys in AWS_ACCESS_KEY_ID and "
                "AWS_SECRET_ACCESS_KEY, and the server in AWS_ENDPOINT_URL."
            )
        self._start = f"{path.strip('/')}/".lstrip("/")
        self.url = f"{SCHEME}{self.bucket}/{self._start}".rstrip("/")

    def objects(self) -> dict[str, S3Object]:
        with self._s3_errors():
            pages = self._client.get_paginator("list_objects_v2").paginate(
                Bucket=self.bucket, Prefix=self._start, PaginationConfig={"PageSize": _PAGE_KEYS}
            )
            return {
                row["Key"].removeprefix(self._start): S3Object(row["Size"], row["ETag"])
                for page in pages
                for row in page.get("Contents", [])
                if not row["Key"].endswith("/")  # how consoles mark an empty folder
            }

    def is_object(self) -> bool:
        key = self._start.rstrip("/")
        with self._s3_errors():
            found = self._client.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
        return [row["Key"] for row in found.get("Contents", [])] == [key]

    def download(self, name: str, listed: S3Object, target: Path) -> None:
        """Write exactly the content that was listed."""

        import_extra("boto3")
        from botocore import exceptions as errors

        broken = (
            errors.IncompleteReadError,
            errors.ReadTimeoutError,
            errors.ResponseStreamingError,
        )

        # boto3 retries a request, but not a reply that breaks off.
        @retry(
            retry=retry_if_exception_type(broken),
            stop=stop_after_attempt(4),
            wait=wait_exponential(0.4),
            reraise=True,
        )
        def attempt() -> None:
            reply = self._client.get_object(
                Bucket=self.bucket, Key=self._start + name, IfMatch=listed.etag
            )
            with atomic_file(target) as scratch, scratch.open("wb") as file:
                file.writelines(reply["Body"].iter_chunks(_CHUNK_BYTES))

        with self._s3_errors():
            attempt()

    def upload(self, name: str, content: BinaryIO) -> None:
        with self._s3_errors():
            self._client.upload_fileobj(content, self.bucket, self._start + name)

    def delete(self, name: str) -> None:
        with self._s3_errors():
            self._client.delete_object(Bucket=self.bucket, Key=self._start + name)

    @cached_property
    def _client(self) -> Any:
        boto3 = import_extra("boto3")
        from botocore.config import Config

        retries = {"mode": "standard", "max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 6))}
        settings = Config(retries=retries, max_pool_connections=CONNECTIONS, connect_timeout=10)
        return boto3.Session().client("s3", config=settings)

    @contextmanager
    def _s3_errors(self) -> Iterator[None]:
        import_extra("boto3")
        from botocore.exceptions import BotoCoreError, ClientError

        try:
            yield
        except (BotoCoreError, ClientError, ValueError) as error:
            code = getattr(error, "response", None) and vars(error)["response"]["Error"].get("Code")
            if code in ("NoSuchKey", "PreconditionFailed"):
                raise ChangedObjectError(f"{self.url} changed while it was read.") from error
            raise ValleError(
                f"{self.url}: {code or first_line(error)}. Check the bucket's name, "
                "AWS_ENDPOINT_URL and the AWS credentials."
            ) from error


@dataclass(frozen=True)
class Mirror:
    folder: Path
    objects: Mapping[str, S3Object]


@contextmanager
def mirrored(prefix: S3Prefix) -> Iterator[Mirror]:
    """Sync the mirror and lock it. Files are replaced, not rewritten, so hard links are safe."""
    home = _root() / hash_values(prefix.url)[:16]
    with locked(home / "lock"), Cache(home / _CACHE) as cache:
        write_text(home / _ADDRESS, prefix.url)  # its time is that of the last use
        for _ in range(_LISTINGS):
            try:
                mirror = _sync(prefix, home / _FILES, cache)
            except ChangedObjectError:
                continue
            yield mirror
            return
    raise ValleError(f"{prefix.url} keeps changing while it is read. Try again after the upload.")


def _sync(prefix: S3Prefix, folder: Path, cache: Cache) -> Mirror:
    listed = prefix.objects()
    objects = {name: listed[name] for name in sorted(storable_names(listed))}
    for name in sorted(listed.keys() - objects.keys()):
        log.warning("%s: skipped %r, which is not a valid file name. Rename it.", prefix.url, name)
    if not objects:
        raise ValleError(f"{prefix.url}: no objects there. Check the address.")
    removed = keep_only(folder, objects)

    def check(name: str, record: bytes | None) -> bytes | None:
        return _checked(folder / name, objects[name], record)

    def download(name: str) -> tuple[str, bytes]:
        prefix.download(name, objects[name], file := folder / name)
        return name, _record(objects[name], file_stamp(file), hash_file(file))

    stale = []
    with ThreadPoolExecutor(CONNECTIONS) as pool:
        for batch in _batches(objects):
            known = cache.get_all(batch)
            records = dict(zip(batch, pool.map(check, batch, map(known.get, batch)), strict=True))
            cache.update({n: new for n, new in records.items() if new and new != known.get(n)})
            stale += [name for name in batch if not records[name]]
        with Progress("downloading", len(stale)) as progress:
            for batch in _batches(stale):
                cache.update(dict(pool.map(download, batch)))
                progress.advance(len(batch))
    counts = (len(objects), len(stale), removed)
    log.info("%s: %d objects, %d downloaded, %d removed.", prefix.url, *counts)
    return Mirror(folder, objects)


def _batches(names: Iterable[str]) -> Iterator[list[str]]:
    waiting = iter(names)
    while batch := list(islice(waiting, _FILES_PER_BATCH)):
        yield batch


def _record(listed: S3Object, stamp: FileStamp, digest: str) -> bytes:
    return json.dumps([listed.etag, digest, stamp]).encode()


def _checked(file: Path, listed: S3Object, record: bytes | None) -> bytes | None:
    """The file's record, if it holds the object. It is read only if it was touched."""
    if (stamp := file_stamp(file)) is None:
        return None
    if record is None:  # an ETag is often the content's MD5, which saves the download
        is_whole = md5_of(file) == listed.etag.strip('"')
        return _record(listed, stamp, hash_file(file)) if is_whole else None
    etag, digest, _ = json.loads(record)
    current = _record(listed, stamp, digest)
    is_whole = current == record or (etag == listed.etag and hash_file(file) == digest)
    return current if is_whole else None


def prune_mirrors(before: float, named: str, dry_run: bool) -> Iterator[tuple[Path, int]]:
    """Delete those last used `before` whose address is not in `named`. Yield each and its bytes."""
    for home in sorted(files.parent for files in _root().glob(f"*/{_FILES}")):
        if not (lock := try_lock(home / "lock")):
            continue
        try:
            if not _has_expired(home, before, named):
                continue
            stats = ((home / name).stat() for name in list_files(home))
            size = sum(stat.st_size for stat in stats if stat.st_nlink == 1)
            if not dry_run:
                shutil.rmtree(home / _FILES)
                (home / _CACHE).unlink(missing_ok=True)
        finally:
            lock.release()
        yield home, size


def _has_expired(home: Path, before: float, named: str) -> bool:
    if not (record := home / _ADDRESS).is_file():  # of 0.1.0, so it may be that of any bucket
        return (home / _FILES).stat().st_mtime < before and "s3://" not in named
    return record.stat().st_mtime < before and record.read_text() not in named


def _root() -> Path:
    return state_folder() / "mirrors"
