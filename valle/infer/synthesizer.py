"""From a user's text, prompt and options to audio, with a message for whatever is wrong."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Integral, Real

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import encode_audio
from valle.errors import ValleError
from valle.infer.config import Sampling, require_usable
from valle.infer.long_text import Reranker, SynthesisJob, TextChunk, generate_next, stream_chunk
from valle.infer.prompts import fit_prompt, read_prompt
from valle.infer.request import MAX_BATCH_SIZE, Request
from valle.infer.voices import RANDOM, read_voice
from valle.judge.asr import DEFAULT_RECOGNISER, Recogniser, load_recogniser
from valle.model.sequence import Ids
from valle.recipe import generator_for
from valle.storage.cache import Cache
from valle.text.chunks import known_symbols, replace_unseen_punctuation, split_chunks
from valle.text.frontend import TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import sound_symbols
from valle.text.symbols import SymbolTable, tone_symbols

log = logging.getLogger(__name__)

Prompt = str | os.PathLike[str] | Audio

_LONGEST_UNSPLIT = 1.5  # times the longest text in training
_LONGEST_CHUNK = 60  # seconds


@dataclass(frozen=True)
class SynthesisOptions:
    """All but the text. `Voice.synthesize` explains each."""

    prompt: Prompt | None = None
    prompt_text: str | None = None
    voice: str | None = None
    language: str | None = None
    seed: int | None = None
    context: bool = False
    best_of: int = 1
    recogniser: str = DEFAULT_RECOGNISER
    sampling: Sampling = field(default_factory=Sampling)
    tone: str | None = None


def seeded(seed: int | None) -> np.random.Generator:
    if not isinstance(seed, Integral | None):
        raise ValleError(f"The seed is {seed!r}. Use a whole number.")
    return np.random.default_rng(None if seed is None else int(seed) % 2**63)


class Synthesizer:
    def __init__(self, bundle: Bundle, int8: bool = False) -> None:
        self.bundle, self.int8, description = bundle, int8, bundle.description
        self.generator = generator_for(bundle.model, bundle.codec, description.can_be_guided, int8)
        self._inventory = bundle.description.text
        self._symbols = SymbolTable(bundle.description.symbols)
        self._recogniser = cache(load_recogniser)

    def begin(
        self, texts: Iterable[str], options: SynthesisOptions, streamed: bool = False
    ) -> SynthesisJob:
        """Check the request, and make its job. More chunks can be added to that as they come."""
        language, random = self._inventory.language_for(options.language), seeded(options.seed)
        self._inventory.tone_for(options.tone)
        chunks = [each for text in texts for each in self.chunks(text, language, options.tone)]
        require_usable(options.sampling, self.bundle.description)
        if self.int8 and options.sampling.draft_layers:
            raise ValleError("Drafts are checked with the full weights. Leave out int8, or them.")
        codes, transcript = self.reference(options, language)
        if not self.bundle.description.takes_prompts:
            if options.context:
                raise ValleError("The model has one voice and takes no prompt. Leave out context.")
            if len(codes):
                log.warning("The model has one voice, so it does not use the prompt.")
            codes = codes[:0]
        template = Request(np.zeros(0, np.int64), codes, transcript, random, options.sampling)
        reranker = self._reranker(options, language)
        job = SynthesisJob(self.bundle, template, options.context, reranker, streamed)
        job.pending += chunks
        return job

    def chunk_frames(self, seconds: float | None, options: SynthesisOptions) -> int:
        if seconds is None:
            return 0
        if not isinstance(seconds, Real) or not 0 < seconds <= _LONGEST_CHUNK:
            raise ValleError(
                f"chunk_seconds is {seconds!r}. Use a number above 0, up to {_LONGEST_CHUNK}."
            )
        if not self.generator.can_stream or options.best_of != 1:
            raise ValleError(
                "chunk_seconds needs a model that makes all levels in one pass, and no best_of. "
                "Leave it out."
            )
        return max(round(seconds * self.bundle.codec.frame_rate), 1)

    def speak(self, job: SynthesisJob, chunk_frames: int = 0) -> Iterator[Audio]:
        """Yield the audio of a text chunk at a time or, with `chunk_frames`, of so many frames."""
        while job.pending:
            if chunk_frames:
                clips = stream_chunk(self.generator, job, self.bundle.codec, chunk_frames)
            else:
                clips = (clip for _, clip in generate_next(self.generator, [job]))
            for clip in clips:
                if job.faults:
                    fault = job.faults.popitem()
                    log.warning("In sentence %d the model %s. Try another seed.", *fault)
                yield clip

    def chunks(self, text: str, language: str, tone: str | None = None) -> list[TextChunk]:
        parts = split_chunks(self._symbols_of(text, language), self._inventory.longest)
        return [TextChunk(part, self._ids(part, language, tone)) for part in parts]

    def one_utterance(self, text: str, language: str) -> Ids:
        """The ids of a text that cannot be split into chunks."""
        if (
            len(symbols := self._symbols_of(text, language))
            > _LONGEST_UNSPLIT * self._inventory.longest
        ):
            raise ValleError(
                f"The text has {len(symbols)} symbols, and the longest in training had "
                f"{self._inventory.longest}. Work on one sentence at a time."
            )
        return self._ids(symbols, language)

    def _symbols_of(self, text: str, language: str) -> list[str]:
        if not isinstance(text, str):
            raise ValleError("Give the text as a string.")
        return known_symbols(text, language, self.bundle.frontend, self._inventory)

    def _reranker(self, options: SynthesisOptions, language: str) -> Reranker | None:
        count = options.best_of
        if not isinstance(count, Integral) or not 1 <= count <= MAX_BATCH_SIZE:
            raise ValleError(f"best_of is {count!r}. Use a number from 1 to {MAX_BATCH_SIZE}.")
        if count == 1:
            return None
        if not options.sampling.is_random:
            raise ValleError("With these settings all candidates are alike. Leave out best_of.")
        recogniser = self._recogniser(options.recogniser)
        return Reranker(count, partial(_phoneme_errors, recogniser, self.bundle.frontend, language))

    def reference(self, options: SynthesisOptions, language: str) -> tuple[Ids, Ids | None]:
        """The prompt's codes, and its text's ids."""
        prompt, text, voice = options.prompt, options.prompt_text, options.voice
        if not isinstance(prompt, str | os.PathLike | Audio | None):
            raise ValleError("Give the prompt as a path or a valle.Audio.")
        if prompt is not None and voice is not None:
            raise ValleError("There is both a prompt and a voice. Leave one out.")
        if prompt is None and text is not None:
            raise ValleError("There is a prompt's text, and no prompt. Give both, or neither.")
        if isinstance(prompt, Audio):
            return self._encode_prompt(prompt, text, "prompt", language)
        if prompt is not None:
            return self._encode_prompt(read_prompt(prompt), text, os.fspath(prompt), language)
        if voice not in (None, RANDOM):
            return self._named_voice(str(voice), language)
        if not self.bundle.description.speaks_unprompted:
            raise ValleError(
                "The model cannot pick a voice, as train.prompt_dropout was 0. Give a prompt."
            )
        return np.zeros((0, self.bundle.codec.levels), np.int64), None

    def _named_voice(self, voice: str, language: str) -> tuple[Ids, Ids | None]:
        """A request cannot leave out a voice's text, so an unreadable one is dropped."""
        (audio, text), name = read_voice(voice), f"The voice {voice!r}"
        try:
            if text is not None:
                self.chunks(text, language)
        except ValleError as error:
            log.warning("%s is used without its text: %s", name, error)
            text = None
        return self._encode_prompt(audio, text, name, language)

    def _encode_prompt(
        self, audio: Audio, text: str | None, name: str, language: str
    ) -> tuple[Ids, Ids | None]:
        description, codec = self.bundle.description, self.bundle.codec
        audio, whole = fit_prompt(audio, description.max_prompt_seconds, name)
        codes = encode_audio(codec, audio)
        if text is None:
            return codes, None
        if not whole:
            log.warning("%s was cut to %.1f s, so its text is not used.", name, audio.duration)
        elif not description.knows_prompt_text:
            log.warning("The model was trained without prompt texts, so this one is not used.")
        else:
            try:
                return codes, self._ids(self._symbols_of(text, language), language)
            except ValleError as error:
                raise ValleError(f"In the prompt's text, which may be left out: {error}") from error
        return codes, None

    def _ids(self, symbols: list[str], language: str, tone: str | None = None) -> Ids:
        label = tone_symbols(self._inventory.tone_for(tone))
        return self._symbols.encode(
            label + replace_unseen_punctuation(symbols, self._inventory), language
        )


def _phoneme_errors(
    recogniser: Recogniser,
    frontend: TextFrontend,
    language: str,
    chunk: list[str],
    clips: Sequence[Audio],
) -> list[int]:
    """Each clip's errors, in phonemes: a chunk has no spelling, and a homophone is no error."""
    from valle.judge.wer import edit_distance, normalised_words

    wanted = sound_symbols(chunk)

    def errors(text: str) -> int:
        try:
            return edit_distance(wanted, sound_symbols(frontend.symbols(text, language)))
        except UnreadableTextError:
            return len(wanted)

    with Cache(None) as no_cache:
        transcripts = list(recogniser.transcribe(clips, language, no_cache))
    # "427" may have been a number, or three digits.
    spelt_out = (" ".join(normalised_words(text, language)) for text in transcripts)
    return list(map(min, map(errors, transcripts), map(errors, spelt_out)))
