"""`make bench B=narration`, or some of its parts, as in `B="narration times latency"`."""

import json
import re
import shutil
import statistics
import time
from collections.abc import Iterator, Sequence
from functools import cached_property
from itertools import accumulate
from pathlib import Path

import numpy as np
import torch

import valle
from benchmarks.metering import metered
from benchmarks.recordings import speech_folder
from benchmarks.results import FOLDER, Result, at_least, at_most, exactly
from benchmarks.voice.scoring import Judges, prepared
from valle import Audio, ValleError
from valle.allocator import keep_freed_memory
from valle.audio.clip import resample
from valle.audio.levels import loudness_of
from valle.base_model import BASE_MODEL
from valle.corpus.demo import NARRATED
from valle.infer.timeline import joined
from valle.judge.speaker import Ge2eEncoder
from valle.pretrained import load_pretrained
from valle.progress import with_progress
from valle.storage.cache import Cache

PARTS = ("times", "latency", "long", "memory")

_HOME = (FOLDER / "narration").resolve()
_ALIGNER, _ALIGNER_RATE, _ALIGNER_STEP = "facebook/wav2vec2-base-960h", 16_000, 0.02
_WORDS, _SENTENCES_IN_PARAGRAPH = 5000, 5
_TWENTY_WORDS = (
    "When the last ferry had left the harbor, the old keeper climbed the stairs and lit the great "
    "lamp again."
)


class _Benchmark:
    def __init__(self, speech: Path, cache: Cache) -> None:
        self._speech, self._cache, self._voice = speech, cache, valle.load(BASE_MODEL)

    def times(self) -> Iterator[Result]:
        texts, aligner, errors = self._texts_of("kathleen_test"), _ForcedAligner(), list[float]()
        for seed, text in with_progress(enumerate(texts), "aligning", len(texts)):
            audio = self._voice.synthesize(text, seed=seed)
            starts = aligner.word_starts(audio, [word.text for word in audio.words])
            errors += [start - word.start for start, word in zip(starts, audio.words, strict=True)]
        lag = float(np.median(errors))  # CTC marks a letter once it has heard it
        yield from (Result("words", len(errors)), Result("aligner_median_lag_seconds", lag))
        yield at_least("word_starts_within_80_ms", float(np.mean(np.abs(errors) <= 0.08)), 0.95)
        yield Result(
            "the_same_without_that_lag", float(np.mean(np.abs(np.subtract(errors, lag)) <= 0.08))
        )
        misses = []
        for seed, (text, seconds) in enumerate(zip(texts, [0.3, 0.5, 1, 2, 3] * 4, strict=False)):
            words, tag = text.split(), f'<break time="{seconds}s"/>'
            parts = (words, texts[-1].split()) if seed % 2 else (words[:3], words[3:])
            audio = self._voice.synthesize(" ".join([*parts[0], tag, *parts[1]]), seed=seed)
            misses.append(round(abs(_longest_silence(audio) - seconds), 3))  # 1.05 - 1 > 0.05
        yield Result("pause_error_seconds_median", statistics.median(misses))
        yield Result("pauses_within_50_ms", float(np.mean(np.less_equal(misses, 0.05))))
        yield at_most("pause_error_seconds_largest", max(misses), 0.05)
        levelled = self._voice.synthesize(" ".join(texts[:8]), seed=0, loudness=-16)
        yield Result("loudness_asked_for_minus_16", loudness_of(levelled))

    def latency(self) -> Iterator[Result]:
        """Of a loaded model that has spoken before."""
        whole, delays = self._voice.synthesize(_TWENTY_WORDS, seed=0), []
        for _ in range(11):
            began = time.perf_counter()
            first = next(stream := self._voice.stream(_TWENTY_WORDS, seed=0))
            delays.append(time.perf_counter() - began)
        streamed = joined([first, *stream])
        yield at_most("first_audio_seconds", statistics.median(delays), 0.3)
        yield exactly("streamed_equals_whole", np.array_equal(streamed.samples, whole.samples), 1)
        began = time.perf_counter()
        seconds = sum(self._voice.synthesize(_TWENTY_WORDS, seed=n).duration for n in range(5))
        yield Result("times_real_time", seconds / (time.perf_counter() - began))

    def long(self) -> Iterator[Result]:
        """The long text is heard a sentence at a time, cut at the times of its words."""
        sentences, judges = self._sentences, Judges([], self._cache)
        whole = self._voice.synthesize(_paragraphs(sentences), seed=0)
        lasts = [n - 1 for n in accumulate(len(text.split()) for text in sentences)][:-1]
        words = [word for word in whole.words for _ in word.text.split()]  # "10 km" is one
        middles = ((words[n].end + words[n + 1].start) / 2 for n in lasts)
        cuts = [round(seconds * whole.sample_rate) for seconds in middles]
        parts = [Audio(part, whole.sample_rate) for part in np.split(whole.samples, cuts)]
        numbered = with_progress(enumerate(sentences), "speaking", len(sentences))
        alone = judges.words(sentences, [self._voice.synthesize(t, seed=n) for n, t in numbered])
        together = judges.words(sentences, parts)
        yield from (*alone.results("sentences_alone"), *together.results("long_text"))
        yield at_most("long_text_wer_minus_alone", together.wer - alone.wer, 0.01)
        start, following, end = (
            Ge2eEncoder().embed(own) for own in (parts[:20], parts[20:40], parts[-20:])
        )
        near, far = (float((start @ other.T).mean()) for other in (following, end))
        yield from (
            Result("start_with_next_similarity", near),
            Result("start_with_end_similarity", far),
        )
        yield at_most("similarity_lost_at_the_end", near - far, 0.02)

    def memory(self) -> Iterator[Result]:
        shutil.rmtree(_HOME, ignore_errors=True)
        _HOME.mkdir(parents=True)
        text, say = _paragraphs(self._sentences), ("-m", "valle", "say", "--file", "book.md", "-o")

        def narrated(book: str, output: str) -> tuple[float, int]:
            (_HOME / "book.md").write_text(book)
            run = metered(_HOME, *say, output)
            return run.gigabytes, int(re.findall(r"(\d+) spoken", run.output)[-1])

        short, _ = narrated(text, "short.m4b")
        _, again = narrated(text.replace(self._sentences[40], _TWENTY_WORDS, 1), "short.m4b")
        yield from (Result("gigabytes", short), exactly("spoken_after_one_edit", again, 1))
        shutil.rmtree(_HOME / ".valle")
        long, _ = narrated("\n\n".join([text] * 10), "long.m4b")
        yield at_most("memory_at_ten_times_the_length", long / short, 1.2)

    def _texts_of(self, folder: str) -> list[str]:
        return [utterance.text for utterance in prepared(self._speech / folder)]

    @cached_property
    def _sentences(self) -> list[str]:
        """None was trained on. Each is a sentence of plain words, which can be counted."""
        texts = [f"{text.capitalize()}." for text in self._texts_of("unseen_speakers")]
        texts += self._texts_of("kathleen_test") + NARRATED.read_text().splitlines()
        for file in sorted(Path(__file__).with_name("text").glob("*.jsonl")):
            texts += [json.loads(line)["text"] for line in file.read_text().splitlines()]
        plain = [
            text for text in texts if re.fullmatch(r"[A-Z][\w',]*(?: \w[\w',]*){3,}[.?!]", text)
        ]
        plain *= 2  # in case they are too few
        count = int(np.searchsorted(np.cumsum([len(text.split()) for text in plain]), _WORDS))
        return plain[: count + 1]


def _paragraphs(sentences: Sequence[str]) -> str:
    starts = range(0, len(sentences), _SENTENCES_IN_PARAGRAPH)
    return "\n\n".join(" ".join(sentences[at : at + _SENTENCES_IN_PARAGRAPH]) for at in starts)


def _longest_silence(audio: Audio) -> float:
    """The longest run of 5 ms windows that lie 35 dB under the loudest."""
    size = audio.sample_rate // 200
    levels = audio.samples[: len(audio.samples) // size * size].reshape(-1, size).std(1)
    loud = np.flatnonzero(levels > levels.max() * 10 ** (-35 / 20))
    return float(np.diff(loud).max() - 1) / 200


class _ForcedAligner:
    """The likeliest CTC path of wav2vec 2.0 through a text's letters."""

    def __init__(self) -> None:
        self._processor = load_pretrained("Wav2Vec2Processor", _ALIGNER)
        self._model = load_pretrained("Wav2Vec2ForCTC", _ALIGNER).eval()

    @torch.inference_mode()
    def word_starts(self, audio: Audio, words: Sequence[str]) -> list[float]:
        given = self._processor(
            resample(audio, _ALIGNER_RATE), sampling_rate=_ALIGNER_RATE, return_tensors="pt"
        )
        scores = self._model(given.input_values).logits[0].log_softmax(1).numpy()
        spelt, vocabulary = (
            [re.sub("[^A-Z']", "", w.upper()) for w in words],
            self._processor.tokenizer.get_vocab(),
        )
        labels = np.full(2 * len("|".join(spelt)) + 1, vocabulary["<pad>"])  # blanks lie between
        labels[1::2] = [vocabulary[letter] for letter in "|".join(spelt)]
        can_skip = np.append([False, False], labels[2:] != labels[:-2])
        best, moves = np.where(np.arange(len(labels)) < 2, scores[0, labels], -np.inf), []
        for row in scores[1:]:
            padded = np.append([-np.inf] * 2, best)
            ways = np.stack([best, padded[1:-1], np.where(can_skip, padded[:-2], -np.inf)])
            best = ways.max(0) + row[labels]
            moves.append(ways.argmax(0))
        path = [len(labels) - 2 + int(best[-2:].argmax())]
        for move in reversed(moves):
            path.append(path[-1] - int(move[path[-1]]))
        firsts = [
            2 * at + 1 for at in accumulate((len(word) + 1 for word in spelt[:-1]), initial=0)
        ]
        return [float(frame * _ALIGNER_STEP) for frame in np.searchsorted(path[::-1], firsts)]


def run(parts: Sequence[str] = PARTS) -> list[Result]:
    if unknown := [part for part in parts if part not in PARTS]:
        raise ValleError(f"The benchmark has no part {unknown[0]!r}. Use {', '.join(PARTS)}.")
    keep_freed_memory()
    with Cache("transcripts") as cache:
        benchmark = _Benchmark(speech_folder(), cache)
        return [result for part in parts for result in getattr(benchmark, part)()]
