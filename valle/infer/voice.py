"""A loaded model, ready to speak."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.infer.config import sampling_of
from valle.infer.long_text import SynthesisJob
from valle.infer.synthesizer import Prompt, SynthesisOptions, Synthesizer, control_options
from valle.infer.timeline import joined
from valle.judge.asr import DEFAULT_RECOGNISER
from valle.task import task_named
from valle.text.chunks import join_short_sentences, stream_sentences
from valle.text.frontend import Lexicon
from valle.text.markup import split_blocks
from valle.text.script import has_ssml


class Voice:
    """A text-to-speech model. Get one from `valle.load`."""

    def __init__(self, bundle: Bundle, int8: bool = False) -> None:
        self._synthesizer = Synthesizer(bundle, int8)

    @property
    def sample_rate(self) -> int:
        """The rate of the audio that `synthesize` returns."""
        return self._synthesizer.bundle.codec.sample_rate

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages that it was trained on, the commonest first."""
        return self._synthesizer.bundle.description.text.languages

    @property
    def tones(self) -> tuple[str, ...]:
        """The tone labels that it was trained on, the commonest first."""
        return tuple(filter(None, self._synthesizer.bundle.description.text.tones))

    @property
    def tasks(self) -> tuple[str, ...]:
        """What it was trained for, as `train.tasks` names them. It refuses the rest."""
        return self._synthesizer.bundle.description.tasks

    def synthesize(
        self,
        text: str,
        prompt: Prompt | None = None,
        *,
        prompt_text: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        tone: str | None = None,
        seed: int | None = None,
        context: bool = False,
        best_of: int = 1,
        recogniser: str = DEFAULT_RECOGNISER,
        lexicon: Lexicon | None = None,
        pauses: Mapping[str, float] | None = None,
        loudness: float | None = None,
        sample_rate: int | None = None,
        **sampling: float | None,
    ) -> Audio:
        """Say `text` in the voice of `prompt`, an audio file or an `Audio`, or in a named `voice`.

        With neither, the model uses its own voice, or picks one. `prompt_text` is what the prompt
        says. `language`, that of both texts, is one of `languages`, by default the first, and
        `tone` one of `tones`.
        The same `seed` gives the same speech; without one, each call differs. With `context`, the
        end of each sentence prompts the next. Of `best_of` candidates for each sentence, it keeps
        the one that `recogniser` transcribes best. `sampling` holds `temperature`, `top_k` and the
        rest of docs/speaking.md.

        The text may hold Markdown or SSML. `lexicon` is a file, or each word's IPA. `pauses` gives
        the seconds after a `sentence`, `item`, `paragraph`, `heading` or `scene`. `loudness` is in
        LUFS.
        """
        settings = (language, seed, context, best_of, recogniser, sampling_of(sampling), tone)
        control = control_options(lexicon, pauses, loudness, sample_rate)
        options = SynthesisOptions(prompt, prompt_text, voice, *settings, *control)
        return joined(list(self._synthesizer.speak(self._synthesizer.begin([text], options))))

    def stream(
        self,
        text: str | Iterable[str],
        prompt: Prompt | None = None,
        *,
        prompt_text: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        tone: str | None = None,
        seed: int | None = None,
        context: bool = False,
        best_of: int = 1,
        recogniser: str = DEFAULT_RECOGNISER,
        lexicon: Lexicon | None = None,
        pauses: Mapping[str, float] | None = None,
        loudness: float | None = None,
        sample_rate: int | None = None,
        chunk_seconds: float | None = None,
        **sampling: float | None,
    ) -> Iterator[Audio]:
        """What `synthesize` returns, in pieces: sentences, or less from a flow model on Mimi.

        `text` may arrive in pieces of any size, as from a language model. Each sentence is then
        spoken as soon as it is whole, but a very short one waits for the next. `chunk_seconds`
        sets the length of the pieces. With it, a model that makes all levels in one pass also
        gives parts of a sentence, which sound nearly as the whole would.
        """
        settings = (language, seed, context, best_of, recogniser, sampling_of(sampling), tone)
        control = control_options(lexicon, pauses, loudness, sample_rate)
        options = SynthesisOptions(prompt, prompt_text, voice, *settings, *control)
        synthesizer = self._synthesizer
        if isinstance(text, Iterable) and not isinstance(text, str):
            return self._stream_pieces(
                text, synthesizer.begin([], options, True, chunk_seconds), options
            )
        return synthesizer.speak(synthesizer.begin([text], options, True, chunk_seconds))

    def continue_speech(
        self, audio: Prompt, text: str, *, language: str | None = None, seed: int | None = None
    ) -> Audio:
        """The rest of the utterance that `audio` begins. `text` is that of the whole."""
        return self._audio("continuation", audio, text, language, seed)

    def denoise(self, audio: Prompt) -> Audio:
        """The speech in `audio`, said again without the noise."""
        return self._audio("denoise", audio)

    def remove_speech(self, audio: Prompt) -> Audio:
        """`audio`, filtered down to the noise that the model finds in it."""
        return self._audio("remove_speech", audio)

    def extract(
        self, audio: Prompt, prompt: Prompt | None = None, *, voice: str | None = None
    ) -> Audio:
        """Of the two voices in `audio`, that of `prompt`, or the named `voice`."""
        return self._audio("extract", audio, prompt, voice)

    def convert(
        self,
        audio: Prompt,
        prompt: Prompt | None = None,
        *,
        voice: str | None = None,
        seed: int | None = None,
    ) -> Audio:
        """The words of `audio`, at their times, in the voice of `prompt` or the named `voice`."""
        return self._audio("convert", audio, prompt, voice, seed)

    def edit(
        self,
        audio: Prompt,
        text: str,
        *,
        old_text: str | None = None,
        span: tuple[float, float] | None = None,
        language: str | None = None,
        seed: int | None = None,
    ) -> Audio:
        """`audio` at its own rate, with one span replaced so that it says `text`.

        `old_text` is what it says now, by default the model's transcript. The `span`, in seconds,
        is by default that from the first changed word to the last.
        """
        return self._audio("edit", audio, text, old_text, span, language, seed)

    def transcribe(self, audio: Prompt) -> str:
        """What `audio` says, in lower case and without punctuation."""
        return str(self.run("transcribe", audio))

    def run(self, task: str, *arguments: Any, **named: Any) -> Any:
        """Run any of its `tasks` by name, such as one that a plug-in adds."""
        found = task_named(task)
        self._synthesizer.bundle.require_task(task, *found.also_learnt_by)
        return found.run(self._synthesizer, *arguments, **named)

    def _audio(self, task: str, *arguments: Any) -> Audio:
        return cast(Audio, self.run(task, *arguments))

    def _stream_pieces(
        self, pieces: Iterable[str], job: SynthesisJob, options: SynthesisOptions
    ) -> Iterator[Audio]:
        synthesizer, chunker, spaces = self._synthesizer, self._synthesizer.chunker(options), ""
        read = partial(chunker.frontend.symbols, language=chunker.language)
        parts = join_short_sentences(stream_sentences(pieces, read), read)
        for text in parts:
            if has_ssml(text):  # a tag may span any number of sentences
                text += "".join(parts)
            elif job.has_begun and not read(text):  # only closing HTML
                continue
            first, *rest = synthesizer.chunks(text, chunker, options)
            # A sentence is spoken at the first space after it, before a blank line has shown.
            if spaces and (spaces + text[: len(text) - len(text.lstrip())]).count("\n") > 1:
                blocks = split_blocks(f"Before.\n\n{text}\n")[:2]
                kinds: list[str] = [
                    b.boundary for b in blocks if b.boundary in ("heading", "scene")
                ]
                pause = max(getattr(options.paced_pauses, k) for k in kinds or ["paragraph"])
                first = replace(first, pause_before=max(pause, first.pause_before))
            spaces = text[len(text.rstrip()) :]
            synthesizer.add(job, [first, *rest])
            yield from synthesizer.speak(job)
