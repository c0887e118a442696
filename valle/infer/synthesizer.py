"""From a user's text, prompt and options to audio, with a message for whatever is wrong."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, partial
from numbers import Integral, Real

import numpy as np

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import CausalCodec
from valle.errors import ValleError
from valle.infer.chunking import Chunker, TextChunk
from valle.infer.config import Output, Pauses, Sampling, checked, require_usable
from valle.infer.long_text import Delivery, Reranker, SynthesisJob, generate_next, stream_chunk
from valle.infer.prompts import fit_prompt, prompt_codes, read_prompt
from valle.infer.request import MAX_BATCH_SIZE, Request
from valle.infer.timeline import Timeline
from valle.infer.voices import RANDOM, read_voice
from valle.judge.asr import DEFAULT_RECOGNISER, Recogniser, load_recogniser
from valle.model.sequence import Ids
from valle.recipe import generator_for
from valle.storage.cache import Cache
from valle.storage.hashing import hash_bytes
from valle.text.chunks import known_symbols, nothing_to_say
from valle.text.frontend import Lexicon, TextFrontend
from valle.text.languages import UnreadableTextError
from valle.text.phonemes import sound_symbols
from valle.text.script import parse_script

log = logging.getLogger(__name__)

Prompt = str | os.PathLike[str] | Audio

_LONGEST_UNSPLIT = 1.5  # times the longest text in training
_LONGEST_CHUNK = 60  # seconds
_PROMPTS_KEPT = 64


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
    lexicons: tuple[Lexicon, ...] = ()  # a later one's entries take precedence
    pauses: Pauses = field(default_factory=Pauses)
    output: Output = field(default_factory=Output)

    @property
    def paced_pauses(self) -> Pauses:
        return self.pauses.at_speed(self.sampling.speed)


def control_options(
    lexicon: Lexicon | None,
    pauses: Mapping[str, object] | None,
    loudness: float | None,
    sample_rate: int | None,
) -> tuple[tuple[Lexicon, ...], Pauses, Output]:
    """The last of `SynthesisOptions`, checked."""
    if not isinstance(lexicon, str | os.PathLike | Mapping | None):
        raise ValleError("Give the lexicon as a path, or as a dict of words and their IPA.")
    if not isinstance(pauses, Mapping | None):
        raise ValleError('Give the pauses as a dict, such as {"paragraph": 1.5}.')
    output = checked(Output, {"loudness": loudness, "sample_rate": sample_rate})
    return () if lexicon is None else (lexicon,), checked(Pauses, pauses or {}, "pause"), output


def seeded(seed: int | None) -> np.random.Generator:
    if not isinstance(seed, Integral | None):
        raise ValleError(f"The seed is {seed!r}. Use a whole number.")
    return np.random.default_rng(None if seed is None else int(seed) % 2**63)


class Synthesizer:
    def __init__(self, bundle: Bundle, int8: bool = False) -> None:
        self.bundle, self.int8, description = bundle, int8, bundle.description
        self.generator = generator_for(bundle.model, bundle.codec, description.can_be_guided, int8)
        self._inventory = bundle.description.text
        self._recogniser = cache(load_recogniser)
        self._encoded_prompts: dict[tuple[str, int], Ids] = {}  # the oldest first

    def begin(
        self,
        texts: Iterable[str],
        options: SynthesisOptions,
        streamed: bool = False,
        chunk_seconds: float | None = None,
    ) -> SynthesisJob:
        """Check the request, and make its job. `add` gives that further text as it comes."""
        language, random = self._inventory.language_for(options.language), seeded(options.seed)
        piece_frames, chunker = self._piece_frames(chunk_seconds, options), self.chunker(options)
        chunks = [each for text in texts for each in self.chunks(text, chunker, options)]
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
        timeline, reranker = (
            Timeline(self.bundle.codec.sample_rate, options.output),
            self._reranker(options),
        )
        delivery = Delivery(timeline, options.context, reranker, streamed, piece_frames)
        self.add(job := SynthesisJob(self.bundle, template, delivery), chunks)
        return job

    def add(self, job: SynthesisJob, chunks: Sequence[TextChunk]) -> None:
        for name in {chunk.voice for chunk in chunks if chunk.voice} - job.prompts.keys():
            if not self.bundle.description.takes_prompts:
                raise ValleError("SSML: the model has one voice. Remove the tag <voice>.")
            job.prompts[name] = self._encode_prompt(read_voice(name)[0], f"The voice {name!r}")[0]
        job.pending += chunks

    def speak(self, job: SynthesisJob) -> Iterator[Audio]:
        """Yield the audio of a text chunk at a time or, for a streamed job, in pieces."""
        while job.pending:
            if job.delivery.piece_frames and self.generator.can_stream:
                clips = stream_chunk(self.generator, job, self.bundle.codec)
            else:
                clips = (clip for _, clip in generate_next(self.generator, [job]))
            for clip in clips:
                if job.faults:
                    fault = job.faults.popitem()
                    log.warning("In sentence %d the model %s. Try another seed.", *fault)
                yield clip

    def chunker(self, options: SynthesisOptions) -> Chunker:
        language, frontend = self._inventory.language_for(options.language), self.bundle.frontend
        for lexicon in options.lexicons:
            frontend = frontend.with_lexicon(lexicon, language)
        return Chunker(self.bundle.description, frontend, language, options.tone)

    def chunks(self, text: str, chunker: Chunker, options: SynthesisOptions) -> list[TextChunk]:
        if not isinstance(text, str):
            raise ValleError("Give the text as a string.")
        if not (
            chunks := chunker.chunks(parse_script(text, chunker.language), options.paced_pauses)
        ):
            raise nothing_to_say(text)
        return chunks

    def one_utterance(self, text: str, language: str) -> Ids:
        """The ids of a text that cannot be split into chunks."""
        symbols = self._symbols_of(text, language)
        if len(symbols) > _LONGEST_UNSPLIT * self._inventory.longest:
            raise ValleError(
                f"The text has {len(symbols)} symbols, and the longest in training had "
                f"{self._inventory.longest}. Work on one sentence at a time."
            )
        return self._ids(symbols, language)

    def _piece_frames(self, seconds: float | None, options: SynthesisOptions) -> int:
        if seconds is None:
            return 0
        if not isinstance(seconds, Real) or not 0 < seconds <= _LONGEST_CHUNK:
            raise ValleError(
                f"chunk_seconds is {seconds!r}. Use a number above 0, up to {_LONGEST_CHUNK}."
            )
        is_flow = self.bundle.description.model.recipe == "flow"
        can_stream = self.generator.can_stream or (
            is_flow and isinstance(self.bundle.codec, CausalCodec)
        )
        if not can_stream or options.best_of != 1 or options.output.loudness is not None:
            raise ValleError(
                "chunk_seconds needs a flow model on Mimi or a model that makes all levels in one "
                "pass, and no best_of or loudness. Leave it out."
            )
        return max(round(seconds * self.bundle.codec.frame_rate), 1)

    def _symbols_of(self, text: str, language: str) -> list[str]:
        if not isinstance(text, str):
            raise ValleError("Give the text as a string.")
        return known_symbols(text, language, self.bundle.frontend, self._inventory)

    def _reranker(self, options: SynthesisOptions) -> Reranker | None:
        count = options.best_of
        if not isinstance(count, Integral) or not 1 <= count <= MAX_BATCH_SIZE:
            raise ValleError(f"best_of is {count!r}. Use a number from 1 to {MAX_BATCH_SIZE}.")
        if count == 1:
            return None
        if not options.sampling.is_random:
            raise ValleError("With these settings all candidates are alike. Leave out best_of.")
        recogniser, language = (
            self._recogniser(options.recogniser),
            self._inventory.language_for(options.language),
        )
        return Reranker(count, partial(phoneme_errors, recogniser, self.bundle.frontend, language))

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
            return self._prompt_with_text(prompt, text, "prompt", language)
        if prompt is not None:
            return self._prompt_with_text(read_prompt(prompt), text, os.fspath(prompt), language)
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
                self._symbols_of(text, language)
        except ValleError as error:
            log.warning("%s is used without its text: %s", name, error)
            text = None
        return self._prompt_with_text(audio, text, name, language)

    def _encode_prompt(self, audio: Audio, name: str) -> tuple[Ids, bool]:
        """Its codes, and whether they hold all of it. They are kept, since encoding is slow."""
        audio, whole = fit_prompt(audio, self.bundle.description.max_prompt_seconds, name)
        key, kept = (hash_bytes(audio.samples.tobytes()), audio.sample_rate), self._encoded_prompts
        codes = kept.pop(key) if key in kept else prompt_codes(self.bundle, audio)
        self._encoded_prompts = dict([*kept.items(), (key, codes)][-_PROMPTS_KEPT:])
        return codes, whole

    def _prompt_with_text(
        self, audio: Audio, text: str | None, name: str, language: str
    ) -> tuple[Ids, Ids | None]:
        description, (codes, whole) = self.bundle.description, self._encode_prompt(audio, name)
        if text is None:
            return codes, None
        if not description.knows_prompt_text:
            log.warning("The model was trained without prompt texts, so this one is not used.")
        elif not whole:
            seconds = len(codes) / self.bundle.codec.frame_rate
            log.warning("%s was cut to %.1f s, so its text is not used.", name, seconds)
        else:
            try:
                return codes, self._ids(self._symbols_of(text, language), language)
            except ValleError as error:
                raise ValleError(f"In the prompt's text, which may be left out: {error}") from error
        return codes, None

    def _ids(self, symbols: list[str], language: str) -> Ids:
        return self.chunker(SynthesisOptions(language=language)).ids(symbols)


def phoneme_errors(
    recogniser: Recogniser,
    frontend: TextFrontend,
    language: str,
    chunk: list[str],
    clips: Sequence[Audio],
) -> list[int]:
    with Cache(None) as no_cache:
        transcripts = recogniser.transcribe(clips, language, no_cache)
        return [heard_errors(frontend, language, chunk, text) for text in transcripts]


def heard_errors(frontend: TextFrontend, language: str, chunk: list[str], transcript: str) -> int:
    """In phonemes: a chunk has no spelling, and a homophone is no error."""
    from valle.judge.wer import edit_distance, normalised_words

    wanted = sound_symbols(chunk)

    def errors(text: str) -> int:
        try:
            return edit_distance(wanted, sound_symbols(frontend.symbols(text, language)))
        except UnreadableTextError:
            return len(wanted)

    # "427" may have been a number, or three digits.
    return min(errors(transcript), errors(" ".join(normalised_words(transcript, language))))
