"""Word error, listening score and similarity of any system's speech, by the same judges."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import jiwer
import numpy as np

from benchmarks.results import Result
from valle.audio.clip import Audio, resample
from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.preparation import prepare_corpus
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.evaluate.scores import bootstrap_ratio
from valle.judge.asr import DEFAULT_RECOGNISER, load_recogniser, transcribe_each
from valle.judge.mos import RATE, WINDOW, MosPredictor
from valle.judge.speaker import Ge2eEncoder
from valle.judge.wer import normalised_words, word_errors
from valle.storage.cache import Cache
from valle.text.frontend import TextFrontend

LANGUAGE = "en-us"
HARD_TEXTS = Path(__file__).with_name("hard_texts.txt").read_text().splitlines()


def prepared(corpus: Path) -> list[Utterance]:
    """Trimmed and levelled, as the voice preset has its corpus."""
    corpora = CorpusConfig(path=str(corpus), language=LANGUAGE).each()
    return list(
        prepare_corpus(corpora, MetadataConfig(trim="all", level="all"), TextFrontend()).utterances
    )


@dataclass(frozen=True)
class Scores:
    wer: float
    interval: dict[str, float]
    mos: float | None = None
    similarity: float | None = None

    def results(self, name: str) -> list[Result]:
        values = {"wer": self.wer, **{f"wer_{end}": x for end, x in self.interval.items()}}
        optional = {"mos": self.mos, "similarity": self.similarity}
        values |= {score: value for score, value in optional.items() if value is not None}
        return [Result(f"{name}_{score}", round(value, 4)) for score, value in values.items()]


class Judges:
    def __init__(self, references: Sequence[Utterance], cache: Cache, paired: bool = False) -> None:
        """Similarity is the mean cosine with all `references` or, if `paired`, each clip's own."""
        self._asr, self._cache = load_recogniser(DEFAULT_RECOGNISER), cache
        self._mos, self._voices = MosPredictor(), Ge2eEncoder()
        self._references = (
            self._voices.embed(map(read_recording, references)) if references else np.zeros(0)
        )
        self._is_paired = paired

    def words(self, texts: Sequence[str], clips: Sequence[Audio]) -> Scores:
        pairs = zip(texts, self._heard(clips), strict=True)
        spellings = self._asr.spellings
        wer, interval = bootstrap_ratio(
            [word_errors(*pair, LANGUAGE, spellings) for pair in pairs], seed=0
        )
        assert wer is not None
        return Scores(wer, interval or {})

    def score(self, texts: Sequence[str], clips: Sequence[Audio]) -> Scores:
        """The listening score is the mean over all whole windows of the joined clips."""
        joined = np.concatenate([resample(clip, RATE) for clip in clips])
        windows = joined[: len(joined) // WINDOW * WINDOW].reshape(-1, WINDOW)
        mos = float(np.mean([self._mos.score_window(window) for window in windows]))
        return replace(self.words(texts, clips), mos=mos, similarity=self.similarity(clips))

    def similarity(self, clips: Sequence[Audio]) -> float:
        cosines = self._voices.embed(clips) @ self._references.T
        return float((cosines.diagonal() if self._is_paired else cosines).mean())

    def slips(self, texts: Sequence[str], clips: Sequence[Audio]) -> int:
        """How many texts are heard with a word skipped or repeated."""
        count = 0
        for pair in zip(texts, self._heard(clips), strict=True):
            if has_slip(*(normalised_words(x, LANGUAGE, self._asr.spellings) for x in pair)):
                print(f"Skipped or repeated: {pair[0]!r} was heard as {pair[1]!r}.")
                count += 1
        return count

    def _heard(self, clips: Sequence[Audio]) -> list[str]:
        languages = [LANGUAGE] * len(clips)
        return transcribe_each(self._asr, clips, languages, self._cache, "listening")


def has_slip(wanted: Sequence[str], heard: Sequence[str]) -> bool:
    """A word that is missing, or one that is added beside itself.

    A gap next to a misheard word does not count: the recogniser may have joined the two.
    """
    (chunks,) = jiwer.process_words(" ".join(wanted), " ".join(heard)).alignments
    for number, chunk in enumerate(chunks):
        around = {other.type for other in chunks[max(number - 1, 0) : number + 2]}
        start, end = chunk.hyp_start_idx, chunk.hyp_end_idx
        added, size = heard[start:end], end - start
        beside = {*heard[max(start - size, 0) : start], *heard[end : end + size]}
        if chunk.type == "delete" and "substitute" not in around:
            return True
        if chunk.type == "insert" and beside.issuperset(added):
            return True
    return False
