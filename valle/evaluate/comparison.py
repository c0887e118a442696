"""Several models saying the same sentences, with the same prompts, seeds and judges."""

import logging
from collections.abc import Collection, Iterable, Mapping, Sequence, Set
from dataclasses import replace

from valle.bundle import Bundle
from valle.corpus.recordings import read_recording
from valle.corpus.records import Utterance
from valle.evaluate.cases import EvalCase, choose_cases, choose_enrolment
from valle.evaluate.config import EvaluateConfig
from valle.evaluate.predictions import Predictions, judge
from valle.evaluate.synthesis import SynthesisedCase, generate, prompt_of
from valle.infer.request import in_batches
from valle.progress import with_progress
from valle.storage.cache import Cache
from valle.storage.hashing import hash_values
from valle.text.languages import UnreadableTextError
from valle.text.symbols import language_symbol

log = logging.getLogger(__name__)


def _marks(utterance: Utterance) -> set[str]:
    """Of its text and of its recording, which a corrected transcript can move to the test split."""
    return {hash_values(utterance.spoken_form)[:16], utterance.content[:16]}


def seen_texts(utterances: Iterable[Utterance]) -> set[str]:
    """Validation texts count too, since they can choose the weights."""
    return {mark for u in utterances if u.split != "test" for mark in _marks(u)}


def phonemise_for(bundle: Bundle, trial: EvalCase) -> EvalCase:
    """An older model may have another lexicon, or other symbols, than the manifest."""
    symbols = bundle.frontend.symbols(trial.target.text, trial.target.language)
    return replace(trial, target=replace(trial.target, phonemes=" ".join(symbols)))


def _can_say(bundle: Bundle, trial: EvalCase) -> bool:
    try:
        target = phonemise_for(bundle, trial).target
    except UnreadableTextError:
        return False
    needed = {language_symbol(target.language), *target.phonemes.split()}
    return needed.issubset(bundle.description.symbols)


def unseen_cases(
    utterances: Sequence[Utterance],
    bundles: Collection[Bundle],
    seen: Set[str],
    count: int,
    seed: int,
) -> list[EvalCase]:
    """Test sentences whose text no model has seen, and whose symbols all of them have."""
    held_out = choose_cases(utterances, len(utterances), seed)
    unseen = [trial for trial in held_out if _marks(trial.target).isdisjoint(seen)]
    sayable = [trial for trial in unseen if all(_can_say(b, trial) for b in bundles)]
    if len(sayable) < len(held_out):
        counts = (len(held_out), len(held_out) - len(unseen), len(unseen) - len(sayable))
        log.info("Test sentences: %d. Seen by a model: %d. With an unknown symbol: %d.", *counts)
    by_text: dict[str, EvalCase] = {}
    for trial in sayable:  # two readings of one text would be no independent evidence
        by_text.setdefault(trial.target.spoken_form, trial)
    return list(by_text.values())[:count]


def compare(
    models: Mapping[str, Bundle],
    trials: Sequence[EvalCase],
    utterances: Sequence[Utterance],
    config: EvaluateConfig,
    memo: Cache,
) -> Predictions:
    """The real recordings are judged too, under the name `real`."""
    seconds = min(bundle.description.max_prompt_seconds for bundle in models.values())

    def speak(some: Sequence[EvalCase]) -> list[SynthesisedCase]:
        prompts = [prompt_of(trial, next(iter(models.values())).codec, seconds) for trial in some]
        clips = [{} if t.target.codec else {"real": read_recording(t.target)} for t in some]
        for name, bundle in models.items():
            as_read = [phonemise_for(bundle, trial) for trial in some]
            decoded = generate(bundle, as_read, prompts, config.suited_to(bundle.model.config))
            for own, said in zip(clips, decoded, strict=True):
                own[name] = said.audio(bundle.codec)
        return [
            SynthesisedCase(*parts, fault=None) for parts in zip(some, prompts, clips, strict=True)
        ]

    each = (sentence for some in in_batches(trials) for sentence in speak(some))
    spoken = list(with_progress(each, "speaking", len(trials)))
    enrolment = choose_enrolment(utterances, trials, config.seed)
    return judge(spoken, enrolment, config, memo)
