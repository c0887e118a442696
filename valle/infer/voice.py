"""A loaded model, ready to speak."""

import logging
import math
import os
from pathlib import Path

import numpy as np

from valle.audio.clip import Audio, Samples, resample
from valle.audio.reading import read_audio
from valle.bundle import Bundle
from valle.codec.protocol import Codes
from valle.errors import ValleError
from valle.infer.decoding import Request, decode
from valle.infer.prompts import fit_prompt
from valle.infer.sampling import DEFAULT_TEMPERATURE
from valle.model.layout import Ids
from valle.model.stepping import Stepper
from valle.text.languages import canonical_language
from valle.text.passages import known_symbols, split_passages, with_familiar_marks
from valle.text.symbols import SymbolTable

log = logging.getLogger(__name__)

Prompt = str | os.PathLike[str] | Audio

_PROMPT_SECONDS_READ = 120  # room for a long silence before the speech
_PAUSE_SECONDS, _FADE_SECONDS = 0.15, 0.005


class Voice:
    """A text-to-speech model. Get one from `valle.load`."""

    def __init__(self, bundle: Bundle, int8: bool = False) -> None:
        self._bundle, self._stepper = bundle, Stepper(bundle.model, int8)
        self._inventory = bundle.description.text
        self._reader = bundle.reader
        self._symbols = SymbolTable(bundle.description.symbols)

    @property
    def sample_rate(self) -> int:
        """The rate of the audio that `synthesize` returns."""
        return self._bundle.codec.sample_rate

    @property
    def languages(self) -> tuple[str, ...]:
        """The languages that it was trained on, the commonest first."""
        return self._inventory.languages

    def synthesize(
        self,
        text: str,
        prompt: Prompt,
        *,
        prompt_text: str | None = None,
        language: str | None = None,
        seed: int | None = None,
        temperature: float = DEFAULT_TEMPERATURE,
    ) -> Audio:
        """Say `text` in the voice of `prompt`, an audio file or an `Audio`.

        `prompt_text` is what the prompt says. `language`, that of both texts, is one of
        `languages`, by default the first. The same `seed` gives the same speech; without one, each
        call differs. A `temperature` of 0 always takes the likeliest code.
        """
        passages = self._generate(
            text, prompt, prompt_text, self._known(language), seed, temperature
        )
        clips = [self._bundle.codec.decode(codes) for codes in passages]
        return Audio(_joined(clips, self.sample_rate), self.sample_rate)

    def _known(self, written: str | None) -> str:
        if written is None:
            return self.languages[0]
        language = canonical_language(str(written))
        kin = (known for known in self.languages if known.split("-")[0] == language.split("-")[0])
        if (found := language if language in self.languages else next(kin, None)) is None:
            raise ValleError(
                f"The model was not trained on {language}. Use one of {', '.join(self.languages)}."
            )
        return found

    def _generate(
        self,
        text: str,
        prompt: Prompt,
        prompt_text: str | None,
        language: str,
        seed: int | None,
        temperature: float,
    ) -> list[Codes]:
        if not isinstance(text, str) or not isinstance(prompt, str | os.PathLike | Audio):
            raise ValleError(
                "Give the text as a string, and the prompt as a path or a valle.Audio."
            )
        if not 0 <= temperature < math.inf:
            raise ValleError(f"The temperature is {temperature}. Use a number from 0 up.")
        symbols = known_symbols(text, language, self._reader, self._inventory)
        prompt_codes, transcript = self._read_prompt(prompt, prompt_text, language)
        passages = split_passages(symbols, self._inventory.longest)
        random = np.random.default_rng(None if seed is None else int(seed) % 2**63)
        requests = [
            Request(self._ids(passage, language), prompt_codes, transcript, random.spawn(1)[0])
            for passage in passages
        ]
        decoded = decode(self._stepper, requests, temperature)
        for number, passage in enumerate(decoded, start=1):
            if passage.fault:
                log.warning("In passage %d the model %s. Try another seed.", number, passage.fault)
        return [passage.codes for passage in decoded]

    def _read_prompt(
        self, prompt: Prompt, text: str | None, language: str
    ) -> tuple[Codes, Ids | None]:
        description = self._bundle.description
        name = "prompt" if isinstance(prompt, Audio) else os.fspath(prompt)
        audio = (
            prompt if isinstance(prompt, Audio) else read_audio(Path(name), _PROMPT_SECONDS_READ)
        )
        audio, whole = fit_prompt(audio, description.max_prompt_seconds, name)
        codes = self._bundle.codec.encode([resample(audio, self.sample_rate)])[0]
        if text is None:
            return codes, None
        if not whole:
            log.warning("%s was cut to %.1f s, so its text is not used.", name, audio.duration)
        elif not description.knows_prompt_text:
            log.warning("The model was trained without prompt texts, so this one is not used.")
        else:
            try:
                symbols = known_symbols(text, language, self._reader, self._inventory)
                return codes, self._ids(symbols, language)
            except ValleError as error:
                raise ValleError(f"In the prompt's text, which may be left out: {error}") from error
        return codes, None

    def _ids(self, symbols: list[str], language: str) -> Ids:
        return self._symbols.encode(with_familiar_marks(symbols, self._inventory), language)


def _joined(clips: list[Samples], rate: int) -> Samples:
    """Passages with a pause between them, faded so that the joins do not click."""
    fade = np.linspace(0, 1, round(_FADE_SECONDS * rate), dtype=np.float32)
    pause = np.zeros(round(_PAUSE_SECONDS * rate), np.float32)
    for clip in clips:
        clip[: len(fade)] *= fade
        clip[-len(fade) :] *= fade[::-1]
    return np.concatenate([part for clip in clips for part in (pause, clip)][1:])
