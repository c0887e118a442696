"""Encoding recordings in length-sorted batches, on every GPU or every core."""

import queue
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from pathlib import Path
from typing import TypeVar

import numpy as np
import torch

from valle.audio.clip import Samples, resample
from valle.codec.base import Codec, Codes
from valle.codec.store import encoder_identity, identify_codec, load_codec
from valle.corpus.layouts.encoded import require_family
from valle.corpus.recordings import read_codes, read_recording
from valle.corpus.records import Utterance
from valle.environment import worker_count
from valle.errors import ValleError
from valle.hardware import all_devices, best_device, gpu_count, product_dtype
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 30.0, 120.0
_MOST_CONSTANT_SHARE, _CONSTANT_TO_STOP_EARLY = 0.1, 100

T = TypeVar("T")
R = TypeVar("R")


def length_sorted_batches(
    utterances: Sequence[Utterance], seconds: float
) -> Iterator[list[Utterance]]:
    """Longest first, so that a lack of memory shows at once. `seconds` counts the padding."""
    ordered = sorted(utterances, key=lambda utterance: (-utterance.duration, utterance.id))
    start = 0
    while start < len(ordered):
        count = max(1, int(seconds / ordered[start].duration))
        yield ordered[start : start + count]
        start += count


class CodecPool:
    """A codec for each GPU or core, and threads to use them."""

    def __init__(self, folder: Path) -> None:
        self._idle: queue.SimpleQueue[Codec] = queue.SimpleQueue()
        if gpus := gpu_count():
            codecs = [load_codec(folder, device) for device in all_devices()]
            self.batch_seconds = _GPU_BATCH_SECONDS
        else:
            codecs = [load_codec(folder, torch.device("cpu"))] * worker_count()
            self.batch_seconds = _CPU_BATCH_SECONDS
        for codec in codecs:
            self._idle.put(codec)
        self.sample_rate, self._threads = codecs[0].sample_rate, max(worker_count(), gpus)

    def map(self, work: Callable[[T], R], items: Iterable[T]) -> Generator[R, None, None]:
        threads_before = torch.get_num_threads()
        # A batch per core beats all cores per batch, and torch releases the interpreter lock.
        pool = ThreadPoolExecutor(self._threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            yield from pool.map(work, items)
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads_before)

    def encode(self, clips: Sequence[Samples]) -> list[Codes]:
        codec = self._idle.get()
        try:
            return codec.encode(clips)
        except torch.OutOfMemoryError:
            return [codec.encode([clip])[0] for clip in clips]
        finally:
            self._idle.put(codec)


class RecordingEncoder:
    def __init__(self, codec_folder: Path, cache: Cache, code: str) -> None:
        """`code` identifies the installed code, so that the cache never outlives a change to it."""
        self.identity, self._cache, self._code = identify_codec(codec_folder), cache, code
        self.encoded = 0  # recordings that the cache did not have
        self.constant: dict[str, str] = {}  # by id, the speech whose frames all got the same codes
        self._seen = 0
        self._codecs, self._encoder = CodecPool(codec_folder), encoder_identity(codec_folder)
        self._precision = str(product_dtype(best_device()))

    def encode(
        self, utterances: Sequence[Utterance], on_done: Callable[[int], None]
    ) -> list[Codes]:
        keys = {u.id: self._key(u) for u in utterances if u.codec is None}
        stored, levels = self._cache.get_all(keys.values()), self.identity.levels
        known = {key: entry for key, entry in stored.items() if _unpacked(entry).shape[1] >= levels}
        new = [u for u in utterances if u.codec is None and keys[u.id] not in known]
        on_done(len(utterances) - len(new))
        self.encoded += len(new)
        self._seen += len(utterances) - len(new)
        batches = list(length_sorted_batches(new, self._codecs.batch_seconds))
        with closing(self._codecs.map(self._encode_batch, batches)) as encoded:
            for entries, batch in zip(encoded, batches, strict=True):
                known |= entries
                speech = (u for u in batch if u.split != "noise")  # a hum may not change
                for u in (u for u in speech if is_constant(_unpacked(known[keys[u.id]]))):
                    self.constant[u.id] = str(u.source)
                    entries.pop(keys[u.id], None)  # the fault may be the device's, and pass
                self._cache.update(entries)
                self._seen += len(batch)
                if len(self.constant) >= _CONSTANT_TO_STOP_EARLY:
                    self.require_working_codec()
                on_done(len(batch))
        return [
            self._imported(u) if u.codec else _unpacked(known[keys[u.id]])[:, :levels]
            for u in utterances
        ]

    def require_working_codec(self) -> None:
        """A few recordings may hold no speech. More than that is the codec's fault."""
        if (count := len(self.constant)) > max(1, _MOST_CONSTANT_SHARE * self._seen):
            raise ValleError(
                f"The codec gives every frame the same codes in {count} of {self._seen} "
                f"recordings, such as {min(self.constant.values())}. Remove them if they hold no "
                "speech; otherwise the codec is broken or untrained."
            )

    def _key(self, utterance: Utterance) -> str:
        return hash_values(
            utterance.content, utterance.gain, self._encoder, self._precision, self._code
        )

    def _imported(self, utterance: Utterance) -> Codes:
        require_family(utterance.codec or "", self.identity.name, self.identity.levels)
        return read_codes(utterance)[:, : self.identity.levels].astype("<u2")

    def _encode_batch(self, batch: list[Utterance]) -> dict[str, bytes]:
        rate = self._codecs.sample_rate
        encoded = self._codecs.encode([resample(read_recording(u), rate) for u in batch])
        return {self._key(u): _packed(c) for u, c in zip(batch, encoded, strict=True)}


def is_constant(codes: Codes) -> bool:
    return bool((codes == codes[:1]).all())


def _packed(codes: Codes) -> bytes:
    """The number of levels comes first, so that the entry also serves a codec with fewer."""
    return np.append(codes.shape[1], codes).astype("<u2").tobytes()


def _unpacked(entry: bytes) -> Codes:
    values = np.frombuffer(entry, "<u2")
    return values[1:].reshape(-1, int(values[0]))
