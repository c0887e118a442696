"""A prefix in a bucket, at any S3 endpoint. Credentials come from boto3's usual places."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, BinaryIO

from valle.errors import ValleError, first_line
from valle.extras import import_extra
from valle.storage.atomic import atomic_file

SCHEME = "s3://"
CONNECTIONS = 16
_PAGE_KEYS, _CHUNK_BYTES, _TRIES = 1000, 1 << 20, 4


class ChangedObjectError(ValleError):
    """An object was replaced or deleted after it was listed."""


@dataclass(frozen=True)
class S3Object:
    size: int
    etag: str


def is_s3(address: str) -> bool:
    return address.startswith(SCHEME)


class Prefix:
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
        with self._explained():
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
        with self._explained():
            found = self._client.list_objects_v2(Bucket=self.bucket, Prefix=key, MaxKeys=1)
        return [row["Key"] for row in found.get("Contents", [])] == [key]

    def download(self, name: str, listed: S3Object, target: Path) -> None:
        """Write exactly the content that was listed."""

        def once() -> None:
            reply = self._client.get_object(
                Bucket=self.bucket, Key=self._start + name, IfMatch=listed.etag
            )
            with atomic_file(target) as scratch, scratch.open("wb") as file:
                file.writelines(reply["Body"].iter_chunks(_CHUNK_BYTES))

        with self._explained():
            _through_broken_streams(once)

    def upload(self, name: str, content: BinaryIO) -> None:
        with self._explained():
            self._client.upload_fileobj(content, self.bucket, self._start + name)

    def delete(self, name: str) -> None:
        with self._explained():
            self._client.delete_object(Bucket=self.bucket, Key=self._start + name)

    @cached_property
    def _client(self) -> Any:
        boto3 = import_extra("boto3")
        from botocore.config import Config

        retries = {"mode": "standard", "max_attempts": int(os.environ.get("AWS_MAX_ATTEMPTS", 6))}
        settings = Config(retries=retries, max_pool_connections=CONNECTIONS, connect_timeout=10)
        return boto3.Session().client("s3", config=settings)

    @contextmanager
    def _explained(self) -> Iterator[None]:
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


def _through_broken_streams(download: Callable[[], None]) -> None:
    """boto3 retries a request, but not a reply that breaks off."""
    from botocore.exceptions import IncompleteReadError, ReadTimeoutError, ResponseStreamingError

    for tries in range(1, _TRIES + 1):
        try:
            return download()
        except (IncompleteReadError, ReadTimeoutError, ResponseStreamingError):
            if tries == _TRIES:
                raise
            time.sleep(0.2 * 2**tries)
