"""Speaking a book. Each sentence's take is kept, so a rerun speaks only what is new or retaken."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np
import safetensors.numpy

from valle.audio.clip import Audio
from valle.environment import allows_fast_paths
from valle.errors import ValleError
from valle.infer.chunking import TextChunk
from valle.infer.request import Request, in_batches
from valle.infer.synthesizer import SynthesisOptions, Synthesizer, heard_errors
from valle.infer.timeline import Take
from valle.judge.asr import load_recogniser
from valle.progress import Progress
from valle.storage.cache import Cache
from valle.storage.hashing import hash_bytes, hash_values
from valle.text.books import Book, Chapter
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import sound_symbols
from valle.text.script import Span

_CHECKED_TAKES = 3
# A recogniser's own slips, as in a name, stay below both. A lost or wrong word seldom does.
_FEWEST_ERRORS, _LEAST_ERROR_SHARE = 3, 0.08


@dataclass(frozen=True)
class KeptTake:
    take: Take
    number: int = 0  # of the takes that its sentence has had, less one
    recogniser: str | None = None  # that has heard it
    heard: str = ""
    errors: int = 0  # in phonemes

    def packed(self) -> bytes:
        take = self.take
        notes = json.dumps([take.fault, self.number, self.recogniser, self.heard, self.errors])
        arrays = {"samples": np.concatenate(list(take.pieces)), "codes": take.codes}
        arrays |= {} if take.durations is None else {"durations": take.durations}
        return safetensors.numpy.save(arrays | {"notes": np.frombuffer(notes.encode(), np.uint8)})

    @classmethod
    def unpacked(cls, content: bytes) -> "KeptTake":
        arrays = safetensors.numpy.load(content)
        (fault, *notes), samples = json.loads(arrays["notes"].tobytes()), arrays["samples"]
        return cls(
            Take([samples], len(samples), arrays["codes"], arrays.get("durations"), fault), *notes
        )


@dataclass(frozen=True)
class Doubt:
    chapter: int  # from 0
    seconds: float  # into it
    text: str
    reason: str


@dataclass
class Tally:
    is_kept: bool
    spoken: int = 0  # sentences
    reused: int = 0
    retaken: int = 0
    doubts: list[Doubt] = field(default_factory=list)


class Narrator:
    def __init__(
        self,
        synthesizer: Synthesizer,
        options: SynthesisOptions,
        cache: Cache | None,
        check: bool = False,
        retakes: Sequence[str] = (),
    ) -> None:
        """With `check`, the recogniser hears each take. `retakes` are parts of sentences."""
        self._synthesizer, self._options, self._cache = synthesizer, options, cache
        self._job, self._chunker = synthesizer.begin([], options), synthesizer.chunker(options)
        self._recogniser = load_recogniser(options.recogniser) if check else None
        self._retakes, self._occurrences = [_folded(part) for part in retakes], Counter[str]()
        self.tally, self.language = Tally(is_kept=cache is not None), self._chunker.language

    def spoken_chapters(self, book: Book) -> list[Chapter]:
        """Those with anything to say. All are read now, so that a mistake shows at once."""
        chapters, unmatched = [], set(self._retakes)
        for chapter in book.chapters:
            try:
                chunks = self._chunker.chunks(chapter.script, self._options.paced_pauses)
            except UnreadableTextError as error:
                place = f"{book.name}, {chapter.title!r}: " if chapter.title else f"{book.name}: "
                remedy = " A --lexicon can give any word's sound." * ("cannot read" in str(error))
                raise ValleError(f"{place * bool(book.name)}{error}{remedy}") from error
            if chunks:
                chapters.append(chapter)
                self._synthesizer.add(self._job, chunks)  # which checks their voices
                self._job.pending.clear()
            unmatched -= {part for part in unmatched for c in chunks if part in _folded(c.text)}
        if unmatched:
            raise ValleError(
                f"--retake: no sentence holds {min(unmatched)!r}. Copy a few of its words."
            )
        return chapters

    def speak(self, chapters: Sequence[Chapter], apart: bool) -> Iterator[Iterator[Audio]]:
        """Each chapter's clips, which must be read to their end before the next chapter's.

        If the chapters stand `apart`, the pauses between them are left to the caller.
        """
        words = sum(
            len(x.written.split()) for c in chapters for x in c.script if isinstance(x, Span)
        )
        pauses, follows_break = self._options.paced_pauses, True
        with Progress("speaking words", words) as progress:
            for number, chapter in enumerate(chapters):
                chunks = self._chunker.chunks(chapter.script, pauses)
                if apart:
                    self._job.delivery.timeline.restart()
                elif not (follows_break or chunks[0].pause_before):
                    chunks[0] = replace(chunks[0], pause_before=pauses.heading)
                follows_break = chunks[-1].ends_in_pause
                self._synthesizer.add(self._job, chunks)
                yield self._clips(number, progress)

    def _clips(self, number: int, progress: Progress) -> Iterator[Audio]:
        job, seconds = self._job, 0.0
        while job.pending:
            requests = job.requests(self._synthesizer.generator.batch_size)
            groups = in_batches(requests, job.candidates)
            chunks = list(islice(job.pending, len(groups)))
            for chunk, kept in zip(chunks, self._takes(chunks, groups), strict=True):
                (clip,) = job.place(kept.take)
                start = (
                    seconds
                    + clip.duration
                    - kept.take.length / self._synthesizer.bundle.codec.sample_rate
                )
                if reason := self._doubt(chunk, kept):
                    self.tally.doubts.append(Doubt(number, max(start, 0), chunk.text, reason))
                seconds += clip.duration
                progress.advance(len(chunk.words))
                yield clip

    def _takes(
        self, chunks: Sequence[TextChunk], groups: Sequence[Sequence[Request]]
    ) -> list[KeptTake]:
        keys = [self._key(group[0]) for group in groups]
        stored = self._cache.get_all(keys) if self._cache else {}
        kept = {n: KeptTake.unpacked(stored[key]) for n, key in enumerate(keys) if key in stored}
        before = dict(kept)
        asked = {n for n in kept if any(part in _folded(chunks[n].text) for part in self._retakes)}
        wanted = {
            n: kept[n].number + 1 if n in asked else 0
            for n in range(len(keys))
            if n in asked or n not in kept
        }
        kept |= self._record(chunks, groups, wanted)
        self.tally.spoken += len(wanted)
        self.tally.reused += len(keys) - len(wanted)
        if self._recogniser:
            unheard = {
                n: own for n, own in kept.items() if own.recogniser != self._options.recogniser
            }
            kept |= self._checked(chunks, groups, unheard)
        if self._cache:
            new = (n for n in kept if kept[n] is not before.get(n))
            self._cache.update({keys[n]: kept[n].packed() for n in new})
        return [kept[n] for n in range(len(keys))]

    def _record(
        self,
        chunks: Sequence[TextChunk],
        groups: Sequence[Sequence[Request]],
        numbers: dict[int, int],
    ) -> dict[int, KeptTake]:
        """The takes with those `numbers`, by the place of their chunks."""

        def varied(request: Request, number: int) -> Request:
            random = np.random.default_rng([number, int(request.random.integers(2**63))])
            own = replace(request, random=random)
            # An aligned model's pace is not what went wrong, and another would stand out.
            is_aligned = self._synthesizer.bundle.description.model.is_aligned
            return own if is_aligned else own.for_attempt(number)

        requests = [
            request if not number else varied(request, number)
            for n, number in numbers.items()
            for request in groups[n]
        ]
        made = iter(self._synthesizer.generator.generate(requests))
        return {
            n: KeptTake(self._job.take_of(chunks[n], list(islice(made, len(groups[n])))), number)
            for n, number in numbers.items()
        }

    def _checked(
        self,
        chunks: Sequence[TextChunk],
        groups: Sequence[Sequence[Request]],
        takes: dict[int, KeptTake],
    ) -> dict[int, KeptTake]:
        """Hear each take, record the doubtful ones again, and keep each sentence's best."""
        best = self._heard(chunks, takes)
        for _ in range(_CHECKED_TAKES - 1 if self._options.sampling.is_random else 0):
            again = {n: own.number + 1 for n, own in best.items() if self._doubt(chunks[n], own)}
            self.tally.retaken += len(again)
            for n, new in self._heard(chunks, self._record(chunks, groups, again)).items():
                better = min(best[n], new, key=lambda own: (own.errors, own.take.fault is not None))
                best[n] = replace(better, number=new.number)
        return best

    def _heard(
        self, chunks: Sequence[TextChunk], takes: dict[int, KeptTake]
    ) -> dict[int, KeptTake]:
        assert self._recogniser is not None
        rate, frontend = self._synthesizer.bundle.codec.sample_rate, self._chunker.frontend
        clips = [Audio(np.concatenate(list(own.take.pieces)), rate) for own in takes.values()]
        with Cache(None) as no_cache:
            texts = list(self._recogniser.transcribe(clips, self.language, no_cache))
        return {
            n: replace(
                own,
                recogniser=self._options.recogniser,
                heard=text,
                errors=heard_errors(frontend, self.language, chunks[n].symbols, text),
            )
            for (n, own), text in zip(takes.items(), texts, strict=True)
        }

    def _doubt(self, chunk: TextChunk, kept: KeptTake) -> str | None:
        sounds = len(sound_symbols(chunk.symbols))
        if self._recogniser and kept.errors >= max(
            min(_FEWEST_ERRORS, sounds), _LEAST_ERROR_SHARE * sounds
        ):
            return f"heard as {kept.heard!r}"
        return kept.take.fault and f"the model {kept.take.fault}"

    def _key(self, request: Request) -> str:
        """Of all that shapes a take but its place in the book, so that an edit moves no other's."""
        pacing, options = request.pacing, self._options
        arrays = (
            request.text,
            request.prompt,
            request.prompt_text,
            pacing.rates,
            pacing.least,
            pacing.most,
        )
        content = hash_values(
            [self._synthesizer.bundle.fingerprint, self._synthesizer.int8, request.needs_codes],
            [array is not None and hash_bytes(np.asarray(array).tobytes()) for array in arrays],
            [request.sampling.model_dump(), options.seed, options.best_of, allows_fast_paths()],
        )
        self._occurrences[content] += 1  # a sentence that recurs is not said in just the same way
        return hash_values(content, self._occurrences[content])


def _folded(text: str) -> str:
    return " ".join(text.casefold().split())
