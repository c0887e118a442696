"""What each task is tried on, and what it makes of that."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from valle.audio.clip import Audio, resample
from valle.audio.mixing import excerpt, mixed
from valle.bundle import Bundle
from valle.codec.clips import codes_of, synthetic_audio
from valle.corpus.noises import Noises
from valle.corpus.recordings import read_original, read_recording
from valle.corpus.records import Utterance
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.trials import Trial
from valle.infer import recasting
from valle.infer.editing import FADE_SECONDS, Edit, UnplacedError, edit
from valle.infer.narration import joined
from valle.infer.narrator import Manner, Narrator
from valle.infer.prompts import SHORTEST_SECONDS
from valle.infer.transcribing import transcribe
from valle.infer.translating import translate
from valle.storage.memo import Memo
from valle.text.letters import written_words

_NOISE_DB, _NOISE_IN_EDITS_DB, _VOICES_DB = 0.0, 10.0, 0.0


class UntriableError(Exception):
    """The corpus lacks what a trial needs."""


@dataclass(frozen=True)
class Case:
    trial: Trial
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
    trials: Sequence[Trial]
    noises: Noises
    enrolment: Sequence[Utterance]
    config: EvaluateConfig
    memo: Memo

    @cached_property
    def narrator(self) -> Narrator:
        return Narrator(self.bundle)

    def noisy(self, trial: Trial, ratio_db: float) -> tuple[Audio, Audio]:
        if not self.noises:
            raise UntriableError("the corpus has no noise")
        random = np.random.default_rng(trial.seed)
        return self.noises.added_to(read_recording(trial.target), ratio_db, random)

    def others(self, trial: Trial) -> Iterator[Trial]:
        """In an order of the trial's own."""
        order = np.random.default_rng(trial.seed).permutation(len(self.trials))
        return (self.trials[number] for number in order if self.trials[number] is not trial)

    def rival(self, trial: Trial) -> Trial:
        for other in self.others(trial):
            if other.target.speaker != trial.target.speaker:
                return other
        raise UntriableError("the test sentences have one speaker")


def _speak(panel: Panel, trial: Trial) -> Case:
    narrator, target, prompt = panel.narrator, trial.target, read_recording(trial.prompt)
    manner = Manner(prompt, language=target.language, seed=trial.seed)
    said = joined(list(narrator.speak(narrator.begin([target.text], manner))))
    return Case(trial, prompt, said, target.text, wanted_speaker=target.speaker)


def _continuation(panel: Panel, trial: Trial) -> Case:
    """The judge hears the first third through the codec, and then the rest."""
    target, codec = trial.target, panel.bundle.codec
    frames = np.ceil(max(target.duration / 3, SHORTEST_SECONDS) * codec.frame_rate)
    samples = resample(read_recording(target), codec.sample_rate)
    start = Audio(
        samples[: round(frames * codec.sample_rate / codec.frame_rate)], codec.sample_rate
    )
    rest = recasting.continuation(panel.narrator, start, target.text, target.language, trial.seed)
    opening = synthetic_audio(codec, codec.encode([start.samples])[0])
    return Case(trial, start, joined([opening, rest]), target.text)


def _denoise(panel: Panel, trial: Trial) -> Case:
    noisy, speech = panel.noisy(trial, _NOISE_DB)[0], read_recording(trial.target)
    return Case(trial, noisy, recasting.denoise(panel.narrator, noisy), trial.target.text, speech)


def _remove_speech(panel: Panel, trial: Trial) -> Case:
    noisy, noise = panel.noisy(trial, _NOISE_DB)
    return Case(
        trial, noisy, recasting.remove_speech(panel.narrator, noisy), trial.target.text, noise
    )


def _extract(panel: Panel, trial: Trial) -> Case:
    target, speech = trial.target, read_recording(trial.target)
    other = resample(read_recording(panel.rival(trial).target), speech.sample_rate)
    other = excerpt(other, len(speech.samples), np.random.default_rng(trial.seed))
    mixture = mixed(speech, other, _VOICES_DB)[0]
    output = recasting.extract(panel.narrator, mixture, read_recording(trial.prompt), None)
    return Case(trial, mixture, output, target.text, wanted_speaker=target.speaker)


def _convert(panel: Panel, trial: Trial) -> Case:
    speech, prompt = read_recording(trial.target), panel.rival(trial).prompt
    output = recasting.convert(panel.narrator, speech, read_recording(prompt), None, trial.seed)
    return Case(trial, speech, output, trial.target.text, wanted_speaker=prompt.speaker)


def _transcribe(panel: Panel, trial: Trial) -> Case:
    speech = read_recording(trial.target)
    return Case(trial, speech, transcribe(panel.bundle, speech), trial.target.text)


def _translate(panel: Panel, trial: Trial) -> Case:
    target, codec, source = trial.target, panel.bundle.codec, read_original(trial.target)
    codes = codes_of(codec, read_recording(target))
    done = translate(panel.narrator, source, target.language, trial.seed)
    round_trip = synthetic_audio(codec, codes)
    return Case(trial, source, done.audio, target.text, round_trip, written=done.text)


def _edit(panel: Panel, trial: Trial, speech: Audio) -> Case:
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
        done = edit(panel.narrator, speech, text, language=language, seed=trial.seed)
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


TRIALS: dict[str, Callable[[Panel, Trial], Case]] = {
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
