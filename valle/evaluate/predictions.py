"""Each judge's predictions for each sentence. A judge that cannot be loaded is skipped."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from valle.audio.clip import Audio
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase
from valle.evaluate.config import RESEMBLYZER, SPECTRAL, EvaluateConfig
from valle.evaluate.synthesis import SynthesisedCase
from valle.judge.asr import load_recogniser, transcribe_each
from valle.judge.distortion import mel_cepstral_distance
from valle.judge.mos import MosPredictor
from valle.judge.speaker import (
    Ge2eEncoder,
    SpeakerEncoder,
    SpectralEncoder,
    WavLMEncoder,
    l2_normalise,
)
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress
from valle.storage.cache import Cache

log = logging.getLogger(__name__)


@dataclass
class Predictions:
    """The judges' outputs. Each maps a condition to one entry per sentence."""

    transcripts: dict[str, list[str]] = field(default_factory=dict)
    similarity: dict[str, list[float]] = field(default_factory=dict)
    nearest_speaker: dict[str, list[str]] = field(default_factory=dict)
    distortion: dict[str, list[float]] = field(default_factory=dict)
    mos: dict[str, list[float]] = field(default_factory=dict)
    spellings: Mapping[str, str] = field(default_factory=dict)  # the recogniser's
    warnings: list[str] = field(default_factory=list)
    missing: dict[str, str] = field(default_factory=dict)  # judges that could not be loaded

    @contextmanager
    def loading(self, role: str, name: str) -> Iterator[None]:
        try:
            yield
        except UnavailableModelError:
            if name != SPECTRAL:  # which lacks only speakers
                self.missing[role] = name
            raise

    def warn(self, message: str) -> None:
        log.warning("%s", message)
        self.warnings.append(message)

    def row(self, index: int, case: EvalCase) -> dict[str, Any]:
        """One sentence's row of sentences.jsonl."""
        return {
            "id": case.target.id,
            "text": case.target.text,
            "speaker": case.target.speaker,
            "seen_speaker": case.seen_speaker,
            "prompt": case.prompt.id,
            "heard": {name: each[index] for name, each in self.transcripts.items()},
            "similarity": {name: round(each[index], 4) for name, each in self.similarity.items()},
            "mos": {name: round(each[index], 2) for name, each in self.mos.items()},
            "mcd": {name: round(each[index], 2) for name, each in self.distortion.items()},
            "nearest_speaker": {name: each[index] for name, each in self.nearest_speaker.items()},
        }


def judge(
    spoken: Sequence[SynthesisedCase],
    enrolment: Sequence[Utterance],
    config: EvaluateConfig,
    cache: Cache,
) -> Predictions:
    predictions = Predictions()
    for condition in spoken[0].clips if "real" in spoken[0].clips else ():
        pairs = ((sentence.clips[condition], sentence.clips["real"]) for sentence in spoken)
        predictions.distortion[condition] = [mel_cepstral_distance(*pair) for pair in pairs]
    try:
        if spoken[0].case.target.codec is not None:
            raise UnavailableModelError("the corpus has codes, and no recordings to compare with.")
        _predict_speakers(spoken, enrolment, config.speaker_judge, predictions)
    except UnavailableModelError as error:
        predictions.warn(f"No speaker similarity: {error}")
    try:
        if config.mos_judge:
            with predictions.loading("mos", config.mos_judge):
                _predict_mos(spoken, predictions)
    except UnavailableModelError as error:
        predictions.warn(f"No listening score: {error} Or set evaluate.mos_judge to null.")
    conditions = spoken[0].clips.keys()
    clips = [sentence.clips[condition] for condition in conditions for sentence in spoken]
    languages = [sentence.case.target.language for _ in conditions for sentence in spoken]
    try:
        with predictions.loading("recogniser", config.recogniser):
            recogniser = load_recogniser(config.recogniser, on_every_gpu=True)
        transcripts = transcribe_each(recogniser, clips, languages, cache, "transcribing")
    except UnavailableModelError as error:
        predictions.warn(f"No word error: {error}")
        return predictions
    predictions.spellings = recogniser.spellings
    for index, condition in enumerate(conditions):
        predictions.transcripts[condition] = transcripts[
            index * len(spoken) : (index + 1) * len(spoken)
        ]
    return predictions


def load_judge(role: str, name: str) -> object:
    """Load a judge that `Predictions.missing` names."""
    if role == "speaker":
        return Ge2eEncoder() if name == RESEMBLYZER else WavLMEncoder(name)
    return MosPredictor() if role == "mos" else load_recogniser(name)


def speaker_judge_for(enrolment: Sequence[Utterance], asked: str) -> str:
    """A discriminant needs two speakers, and one of them twice."""
    speakers = len({utterance.speaker for utterance in enrolment})
    return RESEMBLYZER if asked == SPECTRAL and speakers in (1, len(enrolment)) else asked


def _predict_mos(spoken: Sequence[SynthesisedCase], predictions: Predictions) -> None:
    """Skips the conditions that only serve to attribute word errors to AR or NAR."""
    predictor, conditions = MosPredictor(), [c for c in spoken[0].clips if c not in ("ar", "nar")]
    for sentence in with_progress(spoken, "scoring quality", len(spoken)):
        for condition in conditions:
            predictions.mos.setdefault(condition, []).append(
                predictor.score(sentence.clips[condition])
            )


class SpeakerCentroids:
    """The mean embedding of each speaker's real recordings."""

    def __init__(self, enrolment: Sequence[Utterance], judge: str) -> None:
        speakers = np.array([utterance.speaker for utterance in enrolment])
        self.encoder: SpeakerEncoder
        if (judge := speaker_judge_for(enrolment, judge)) == RESEMBLYZER:
            self.encoder = Ge2eEncoder()
        elif judge == SPECTRAL:
            self.encoder = SpectralEncoder(map(read_recording, enrolment), speakers.tolist())
        else:
            self.encoder = WavLMEncoder(judge)
        enrolled, self.names = (
            self.encoder.embed(map(read_recording, enrolment)),
            np.unique(speakers),
        )
        self.centroids = l2_normalise(
            np.stack([enrolled[speakers == name].mean(0) for name in self.names])
        )

    def similarities(self, clips: Sequence[Audio]) -> list[dict[str, float]]:
        """The cosine similarity of each clip to each speaker."""
        if len(self.names) < 2:
            raise UnavailableModelError("with one speaker, no voice is the wrong one.")
        rows = (self.encoder.embed(clips) @ self.centroids.T).tolist()
        return [dict(zip(self.names.tolist(), row, strict=True)) for row in rows]


def _predict_speakers(
    spoken: Sequence[SynthesisedCase],
    enrolment: Sequence[Utterance],
    name: str,
    predictions: Predictions,
) -> None:
    with predictions.loading("speaker", speaker_judge_for(enrolment, name)):
        known = SpeakerCentroids(enrolment, name)
    prompts = known.encoder.embed(sentence.prompt for sentence in spoken)
    for condition in spoken[0].clips:
        embeddings = known.encoder.embed(
            _without_prompt(sentence, condition) for sentence in spoken
        )
        predictions.similarity[condition] = (embeddings * prompts).sum(1).tolist()
        if len(known.names) > 1:  # with one speaker there is no wrong answer
            nearest = (embeddings @ known.centroids.T).argmax(1)
            predictions.nearest_speaker[condition] = known.names[nearest].tolist()


def _without_prompt(sentence: SynthesisedCase, condition: str) -> Audio:
    """Remove the prompt from a continuation, since it would inflate the similarity."""
    clip = sentence.clips[condition]
    if sentence.case.use != "opening":
        return clip
    start = round(min(sentence.prompt.duration, 0.99 * clip.duration) * clip.sample_rate)
    return Audio(clip.samples[start:], clip.sample_rate)
