"""Encoding recordings in length-sorted batches, on every GPU or every core."""

import queue
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

from valle.audio.clip import resample
from valle.codec.protocol import Codec, Codes
from valle.codec.store import identify_codec, load_codec
from valle.corpus.layouts.encoded import require_family
from valle.corpus.manifest import read_codes, read_recording
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.storage.hashing import hash_values
from valle.storage.state import Memo
from valle.workers import worker_count

_CPU_BATCH_SECONDS, _GPU_BATCH_SECONDS = 30.0, 120.0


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


class Encoder:
    def __init__(self, codec_folder: Path, memo: Memo, code: str) -> None:
        """`code` identifies the installed code, so that the memo never outlives a change to it."""
        self.identity, self._memo, self._code = identify_codec(codec_folder), memo, code
        self.encoded = 0  # recordings that the memo did not have
        self._idle: queue.SimpleQueue[Codec] = queue.SimpleQueue()
        if gpus := torch.cuda.device_count():
            codecs = [load_codec(codec_folder, torch.device("cuda", i)) for i in range(gpus)]
            self._batch_seconds = _GPU_BATCH_SECONDS
        else:
            codecs = [load_codec(codec_folder, torch.device("cpu"))] * worker_count()
            self._batch_seconds = _CPU_BATCH_SECONDS
        for codec in codecs:
            self._idle.put(codec)
        self._sample_rate, self._threads = codecs[0].sample_rate, max(worker_count(), gpus)

    def encode(
        self, utterances: Sequence[Utterance], on_done: Callable[[int], None]
    ) -> list[Codes]:
        keys = {u.id: self._key(u) for u in utterances if u.codec is None}
        known = self._memo.get_all(keys.values())
        new = [u for u in utterances if u.codec is None and keys[u.id] not in known]
        on_done(len(utterances) - len(new))
        self.encoded += len(new)
        batches = list(length_sorted_batches(new, self._batch_seconds))
        threads_before = torch.get_num_threads()
        # A batch per core beats all cores per batch, and torch releases the interpreter lock.
        pool = ThreadPoolExecutor(self._threads, initializer=torch.set_num_threads, initargs=(1,))
        try:
            for entries, batch in zip(pool.map(self._encode_batch, batches), batches, strict=True):
                self._memo.update(entries)
                known |= entries
                on_done(len(batch))
        finally:
            pool.shutdown(cancel_futures=True)
            torch.set_num_threads(threads_before)
        return [
            self._imported(u)
            if u.codec
            else np.frombuffer(known[keys[u.id]], "<u2").reshape(-1, self.identity.levels)
            for u in utterances
        ]

    def _key(self, utterance: Utterance) -> str:
        return hash_values(utterance.content, utterance.gain, self.identity.fingerprint, self._code)

    def _imported(self, utterance: Utterance) -> Codes:
        require_family(utterance.codec or "", self.identity.name, self.identity.levels)
        return read_codes(utterance)[:, : self.identity.levels].astype("<u2")

    def _encode_batch(self, batch: list[Utterance]) -> dict[str, bytes]:
        clips = [resample(read_recording(utterance), self._sample_rate) for utterance in batch]
        codec = self._idle.get()
        try:
            encoded = codec.encode(clips)
        except torch.OutOfMemoryError:
            encoded = [codec.encode([clip])[0] for clip in clips]
        finally:
            self._idle.put(codec)
        for utterance, codes in zip(batch, encoded, strict=True):
            if (codes == codes[0]).all() and utterance.split != "noise":  # a hum may not change
                raise ValleError(
                    f"{utterance.source}: the codec gives every frame the same codes. Remove the "
                    "file if it holds no speech; otherwise the codec is broken or untrained."
                )
        return {
            self._key(u): c.astype("<u2").tobytes() for u, c in zip(batch, encoded, strict=True)
        }
