"""A loaded model, ready to speak."""

from collections.abc import Iterable, Iterator
from functools import partial

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.infer.narration import Narration, joined
from valle.infer.narrator import Manner, Narrator, Prompt
from valle.infer.sampling import sampling_of
from valle.judge.plugins import DEFAULT_RECOGNISER
from valle.text.arriving import whole_sentences


class Voice:
    """A text-to-speech model. Get one from `valle.load`."""

    def __init__(self, bundle: Bundle, int8: bool = False) -> None:
        self._narrator = Narrator(bundle, int8)

    @property
    def sample_rate(self) -> int:
        """The rate of the audio that `synthesize` returns."""
        return self._narrator.bundle.codec.sample_rate

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages that it was trained on, the commonest first."""
        return self._narrator.bundle.description.text.languages

    def synthesize(
        self,
        text: str,
        prompt: Prompt | None = None,
        *,
        prompt_text: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        seed: int | None = None,
        context: bool = False,
        best_of: int = 1,
        recogniser: str = DEFAULT_RECOGNISER,
        **sampling: float | None,
    ) -> Audio:
        """Say `text` in the voice of `prompt`, an audio file or an `Audio`, or in a named `voice`.

        With neither, the model picks a voice. `prompt_text` is what the prompt says. `language`,
        that of both texts, is one of `languages`, by default the first. The same `seed` gives the
        same speech; without one, each call differs. With `context`, the end of each sentence
        prompts the next. Of `best_of` takes of each sentence, it keeps the one that `recogniser`
        hears best. `sampling` holds `temperature`, `top_k` and the rest of docs/speaking.md.
        """
        how = (language, seed, context, best_of, recogniser, sampling_of(sampling))
        narration = self._narrator.begin([text], Manner(prompt, prompt_text, voice, *how))
        return joined(list(self._narrator.speak(narration)))

    def stream(
        self,
        text: str | Iterable[str],
        prompt: Prompt | None = None,
        *,
        prompt_text: str | None = None,
        voice: str | None = None,
        language: str | None = None,
        seed: int | None = None,
        context: bool = False,
        best_of: int = 1,
        recogniser: str = DEFAULT_RECOGNISER,
        **sampling: float | None,
    ) -> Iterator[Audio]:
        """What `synthesize` returns, a sentence at a time.

        `text` may arrive in pieces of any size, as from a language model. Each sentence is then
        spoken as soon as it is whole.
        """
        how = (language, seed, context, best_of, recogniser, sampling_of(sampling))
        narrator, manner = self._narrator, Manner(prompt, prompt_text, voice, *how)
        if isinstance(text, Iterable) and not isinstance(text, str):
            narration = narrator.begin([], manner, streamed=True)
            return self._as_it_arrives(text, narration, language)
        return narrator.speak(narrator.begin([text], manner, streamed=True))

    def _as_it_arrives(
        self, pieces: Iterable[str], narration: Narration, written: str | None
    ) -> Iterator[Audio]:
        language = self._narrator.bundle.description.text.language_for(written)
        read = partial(self._narrator.bundle.reader.symbols, language=language)
        for sentences in whole_sentences(pieces, read):
            narration.waiting += self._narrator.passages(sentences, language)
            yield from self._narrator.speak(narration)
