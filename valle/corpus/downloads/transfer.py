"""Downloading one large file, from where an earlier try stopped."""

import logging
import time
import urllib.request
from http import HTTPStatus
from http.client import HTTPException, IncompleteRead
from pathlib import Path
from urllib.error import HTTPError

from valle.errors import ValleError, first_line
from valle.progress import Progress
from valle.storage.hashing import hash_file

log = logging.getLogger(__name__)

PAUSES = (1, 2, 4, 8)  # seconds between tries that bring nothing
_BLOCK, _TIMEOUT = 1 << 20, 60


def fetch_checked(url: str, sha256: str, partial: Path) -> None:
    """`partial` is whole when this returns."""
    partial.touch()
    pauses, furthest = list(PAUSES), partial.stat().st_size
    while cause := _continue(url, partial):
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


def _continue(url: str, partial: Path) -> str | None:
    """Return the cause of a failure that another try may get past."""
    have = partial.stat().st_size
    try:
        request = urllib.request.Request(url, headers={"Range": f"bytes={have}-"} if have else {})
        answer = urllib.request.urlopen(request, timeout=_TIMEOUT)
    except HTTPError as error:
        if error.code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE:  # nothing is left
            return None
        if error.code < 500 and error.code != HTTPStatus.TOO_MANY_REQUESTS:
            raise ValleError(f"{url}: {error}. Name another folder with --mirror.") from error
        return str(error)
    except (OSError, HTTPException, ValueError) as error:
        return str(getattr(error, "reason", None) or first_line(error))
    have *= answer.status == HTTPStatus.PARTIAL_CONTENT  # a server may send it all again
    total = (have + (answer.length or 0)) // _BLOCK
    with (
        answer,
        partial.open("ab" if have else "wb") as file,
        Progress("downloading megabytes", total, have // _BLOCK) as progress,
    ):
        while True:
            try:
                block = answer.read(_BLOCK)
            except (OSError, IncompleteRead) as error:
                return first_line(error)
            if not block:
                return "the connection closed early" if answer.length else None
            file.write(block)
            progress.advance()
