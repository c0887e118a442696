"""The hash of a file's content, which is read again only when the file was touched."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import islice
from pathlib import Path

from valle.audio.source import AudioError, Source, archived_bytes
from valle.storage.hashing import Stamp, hash_bytes, hash_file, hash_values, stamp_of
from valle.storage.memo import Memo
from valle.workers import worker_count

_FILES_AT_ONCE = 5000


def content_hash(source: Source) -> str:
    """Of the whole file, or of its bytes in an archive. Empty where it cannot be read."""
    return _hash(source.path, source.byte_range, stamp_of(source.path))


def content_hashes(sources: Sequence[Source], memo: Memo) -> list[str]:
    files = {(s.path, s.byte_range): Source(s.path, byte_range=s.byte_range) for s in sources}
    keys = {file: hash_values(*file, stamp_of(file[0])) for file in files}
    known = memo.get_all(keys.values())
    new = [file for file, key in keys.items() if key not in known]
    with ThreadPoolExecutor(worker_count()) as pool:
        digests = pool.map(content_hash, (files[file] for file in new))
        read = {keys[file]: digest.encode() for file, digest in zip(new, digests, strict=True)}
    memo.update({key: digest for key, digest in read.items() if digest})  # a failure is tried again
    known |= read
    return [known[keys[source.path, source.byte_range]].decode() for source in sources]


def file_hashes(paths: Iterable[str], memo: Memo) -> Iterator[str]:
    """Of any number of whole files."""
    sources = map(Source, paths)
    while chunk := list(islice(sources, _FILES_AT_ONCE)):
        yield from content_hashes(chunk, memo)


@lru_cache(maxsize=4096)  # a long recording has many segments
def _hash(path: str, byte_range: tuple[int, int] | None, _stamp: Stamp) -> str:
    try:
        if byte_range is not None:
            return hash_bytes(archived_bytes(Source(path), *byte_range))
        return hash_file(Path(path)) if Path(path).is_file() else ""
    except (OSError, AudioError):
        return ""
