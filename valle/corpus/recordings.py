"""The content hashes of recordings, and reading the audio or codes of a manifest row."""

from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from valle.audio.clip import Audio
from valle.audio.io import AudioError, Source, archived_bytes, read_audio
from valle.corpus.layouts.encoded import require_family, stored_codes
from valle.corpus.records import TranslationSource, Utterance
from valle.environment import worker_count
from valle.errors import ValleError
from valle.storage.cache import Cache
from valle.storage.hashing import FileStamp, file_stamp, hash_bytes, hash_file, hash_values

if TYPE_CHECKING:  # the metadata stage must not import torch
    from valle.codec.base import Codec


_FILES_AT_ONCE = 5000


def content_hash(source: Source) -> str:
    """Hash the whole file, or its bytes in an archive. The hash is empty if it cannot be read."""
    return _hash(source.path, source.byte_range, file_stamp(source.path))


def content_hashes(sources: Sequence[Source], cache: Cache) -> list[str]:
    files = dict.fromkeys((source.path, source.byte_range) for source in sources)
    stamps = {file: file_stamp(file[0]) for file in files}
    keys = {file: hash_values(*file, stamp) for file, stamp in stamps.items()}
    known = cache.get_all(keys.values())
    new = [file for file, key in keys.items() if key not in known]
    with ThreadPoolExecutor(worker_count()) as pool:
        # In batches, since handing a short file to a thread costs as much as hashing it.
        size = max(len(new) // (4 * worker_count()), 1)
        batches = (new[at : at + size] for at in range(0, len(new), size))
        hashed = pool.map(lambda batch: [_hash(*file, stamps[file]) for file in batch], batches)
        digests = chain.from_iterable(hashed)
        read = {keys[file]: digest.encode() for file, digest in zip(new, digests, strict=True)}
    cache.update(
        {key: digest for key, digest in read.items() if digest}
    )  # a failure is tried again
    known |= read
    return [known[keys[source.path, source.byte_range]].decode() for source in sources]


def file_hashes(paths: Iterable[str], cache: Cache) -> Iterator[str]:
    """Hash any number of whole files."""
    sources = map(Source, paths)
    while chunk := list(islice(sources, _FILES_AT_ONCE)):
        yield from content_hashes(chunk, cache)


@lru_cache(maxsize=4096)  # a long recording has many segments
def _hash(path: str, byte_range: tuple[int, int] | None, _stamp: FileStamp) -> str:
    try:
        if byte_range is not None:
            return hash_bytes(archived_bytes(Source(path), *byte_range))
        return hash_file(file) if (file := Path(path)).is_file() else ""
    except (OSError, AudioError):
        return ""


def read_recording(utterance: Utterance) -> Audio:
    """The audio that the manifest describes, cut and levelled."""
    if utterance.codec is not None:
        raise ValleError(f"{utterance.id} has codes and no recording. Use a corpus with audio.")
    _require_unchanged(utterance.source, utterance.sha256)
    audio = read_audio(utterance.source)
    return Audio(audio.samples * np.float32(utterance.gain), audio.sample_rate)


def read_codes(utterance: Utterance) -> NDArray[np.int64]:
    """Read the codes of an utterance that was imported without its recording."""
    _require_unchanged(utterance.source, utterance.sha256)
    return stored_codes(utterance.source, utterance.codec or "")


def read_or_decode(utterance: Utterance, codec: "Codec") -> Audio:
    """Read its recording, or decode its codes if it was imported without one."""
    if utterance.codec is None:
        return read_recording(utterance)
    require_family(utterance.codec, codec.name, codec.levels)
    return Audio(codec.decode(read_codes(utterance)[:, : codec.levels]), codec.sample_rate)


def read_translation_source(utterance: Utterance) -> Audio:
    """Read the source speech of a translation."""
    if utterance.original is None:
        raise ValleError(f"{utterance.id} is no translation. Use a corpus of the layout pairs.")
    original = TranslationSource.of_row(utterance.original)
    _require_unchanged(original.source, original.sha256)
    return read_audio(original.source)


def _require_unchanged(source: Source, sha256: str) -> None:
    """The results for a changed file would be cached under its old hash."""
    if content_hash(source) != sha256:
        raise ValleError(
            f"{source.path}: changed or gone since the manifest was made. Run `dvc repro`."
        )
