"""What each task is tried on, and what it makes of that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from valle.audio.clip import Audio, resample
from valle.audio.effects import mix_at_snr, random_excerpt
from valle.bundle import Bundle
from valle.codec.base import decode_audio, encode_audio
from valle.corpus.noise import NoiseSampler
from valle.corpus.recordings import read_recording, read_translation_source
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase
from valle.evaluate.config import EvaluateConfig
from valle.infer import recasting
from valle.infer.editing import FADE_SECONDS, Edit, UnplacedError, edit
from valle.infer.long_text import joined
from valle.infer.prompts import SHORTEST_SECONDS
from valle.infer.synthesizer import SynthesisOptions, Synthesizer
from valle.infer.transcribing import transcribe
from valle.infer.translating import translate
from valle.storage.cache import Cache
from valle.text.orthography import written_words

_NOISE_DB, _NOISE_IN_EDITS_DB, _VOICES_DB = 0.0, 10.0, 0.0


class UntriableError(Exception):
    """The corpus lacks what a trial needs."""


@dataclass(frozen=True)
class Case:
    trial: EvalCase
    input: Audio
    output: Audio | str
    text: str  # what the output should say
    truth: Audio | None = None  # what it should sound like
    wanted_speaker: str | None = None
    written: str = ""  # on the way to the output
    new_word: str = ""
    is_rest_kept: bool = False
    kept_share: float = 0.0  # of the input


@dataclass
class Panel:
    """All that trials and their judges draw on."""

    bundle: Bundle
    trials: Sequence[EvalCase]
    noises: NoiseSampler
    enrolment: Sequence[Utterance]
    config: EvaluateConfig
    memo: Cache

    @cached_property
    def synthesizer(self) -> Synthesizer:
        return Synthesizer(self.bundle)

    def noisy(self, trial: EvalCase, ratio_db: float) -> tuple[Audio, Audio]:
        if not self.noises:
            raise UntriableError("the corpus has no noise")
        random = np.random.default_rng(trial.seed)
        return self.noises.added_to(read_recording(trial.target), ratio_db, random)

    def others(self, trial: EvalCase) -> Iterator[EvalCase]:
        """In an order of the trial's own."""
        order = np.random.default_rng(trial.seed).permutation(len(self.trials))
        return (self.trials[number] for number in order if self.trials[number] is not trial)

    def rival(self, trial: EvalCase) -> EvalCase:
        for other in self.others(trial):
            if other.target.speaker != trial.target.speaker:
                return other
        raise UntriableError("the test sentences have one speaker")


def _speak(panel: Panel, trial: EvalCase) -> Case:
    narrator, target, prompt = panel.synthesizer, trial.target, read_recording(trial.prompt)
    manner = SynthesisOptions(prompt, language=target.language, seed=trial.seed)
    said = joined(list(narrator.speak(narrator.begin([target.text], manner))))
    return Case(trial, prompt, said, target.text, wanted_speaker=target.speaker)


def _continuation(panel: Panel, trial: EvalCase) -> Case:
    """The judge hears the first third through the codec, and then the rest."""
    target, codec = trial.target, panel.bundle.codec
    frames = np.ceil(max(target.duration / 3, SHORTEST_SECONDS) * codec.frame_rate)
    samples = resample(read_recording(target), codec.sample_rate)
    start = Audio(
        samples[: round(frames * codec.sample_rate / codec.frame_rate)], codec.sample_rate
    )
    rest = recasting.continuation(
        panel.synthesizer, start, target.text, target.language, trial.seed
    )
    opening = decode_audio(codec, codec.encode([start.samples])[0])
    return Case(trial, start, joined([opening, rest]), target.text)


def _denoise(panel: Panel, trial: EvalCase) -> Case:
    noisy, speech = panel.noisy(trial, _NOISE_DB)[0], read_recording(trial.target)
    return Case(
        trial, noisy, recasting.denoise(panel.synthesizer, noisy), trial.target.text, speech
    )


def _remove_speech(panel: Panel, trial: EvalCase) -> Case:
    noisy, noise = panel.noisy(trial, _NOISE_DB)
    return Case(
        trial, noisy, recasting.remove_speech(panel.synthesizer, noisy), trial.target.text, noise
    )


def _extract(panel: Panel, trial: EvalCase) -> Case:
    target, speech = trial.target, read_recording(trial.target)
    other = resample(read_recording(panel.rival(trial).target), speech.sample_rate)
    other = random_excerpt(other, len(speech.samples), np.random.default_rng(trial.seed))
    mixture = mix_at_snr(speech, other, _VOICES_DB)[0]
    output = recasting.extract(panel.synthesizer, mixture, read_recording(trial.prompt), None)
    return Case(trial, mixture, output, target.text, wanted_speaker=target.speaker)


def _convert(panel: Panel, trial: EvalCase) -> Case:
    speech, prompt = read_recording(trial.target), panel.rival(trial).prompt
    output = recasting.convert(panel.synthesizer, speech, read_recording(prompt), None, trial.seed)
    return Case(trial, speech, output, trial.target.text, wanted_speaker=prompt.speaker)


def _transcribe(panel: Panel, trial: EvalCase) -> Case:
    speech = read_recording(trial.target)
    return Case(trial, speech, transcribe(panel.bundle, speech), trial.target.text)


def _translate(panel: Panel, trial: EvalCase) -> Case:
    target, codec, source = trial.target, panel.bundle.codec, read_translation_source(trial.target)
    codes = encode_audio(codec, read_recording(target))
    done = translate(panel.synthesizer, source, target.language, trial.seed)
    round_trip = decode_audio(codec, codes)
    return Case(trial, source, done.audio, target.text, round_trip, written=done.text)


def _edit(panel: Panel, trial: EvalCase, speech: Audio) -> Case:
    """One word gives way to a word of another test sentence. The model gets only the new text."""
    language, random = trial.target.language, np.random.default_rng(trial.seed)
    words = written_words(trial.target.text, language)
    place = int(random.integers(len(words)))
    texts = (
        other.target.text for other in panel.others(trial) if other.target.language == language
    )
    offered = (word for text in texts for word in written_words(text, language))
    if (word := next((word for word in offered if word != words[place]), None)) is None:
        raise UntriableError("the test sentences have no other word")
    text = " ".join([*words[:place], word, *words[place + 1 :]])
    try:
        done = edit(panel.synthesizer, speech, text, language=language, seed=trial.seed)
    except UnplacedError:  # the model's failure, which must count
        done = Edit(speech, 0, 0)
    fade, old, new = round(FADE_SECONDS * speech.sample_rate), speech.samples, done.audio.samples
    head, tail = old[: max(done.start - fade, 0)], old[done.end + fade :]
    is_kept = np.array_equal(new[: len(head)], head) and np.array_equal(
        new[len(new) - len(tail) :], tail
    )
    kept_share = (len(head) + len(tail)) / len(old)
    return Case(
        trial, speech, done.audio, text, new_word=word, is_rest_kept=is_kept, kept_share=kept_share
    )


TRIALS: dict[str, Callable[[Panel, EvalCase], Case]] = {
    "speak": _speak,
    "continuation": _continuation,
    "denoise": _denoise,
    "remove_speech": _remove_speech,
    "extract": _extract,
    "edit": lambda panel, trial: _edit(panel, trial, read_recording(trial.target)),
    "edit_noisy": lambda panel, trial: _edit(
        panel, trial, panel.noisy(trial, _NOISE_IN_EDITS_DB)[0]
    ),
    "transcribe": _transcribe,
    "convert": _convert,
    "translate": _translate,
}
