"""Comparing models on the same sentences, with the same prompts, seeds and judges."""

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


def _content_hashes(utterance: Utterance) -> set[str]:
    """Hashes of the text and the recording: a corrected transcript can change a split."""
    return {hash_values(utterance.spoken_form)[:16], utterance.content[:16]}


def seen_texts(utterances: Iterable[Utterance]) -> set[str]:
    """Validation texts count too, since they can choose the weights."""
    return {digest for u in utterances if u.split != "test" for digest in _content_hashes(u)}


def recorded_texts(utterances: Iterable[Utterance], bundles: Collection[Bundle]) -> set[str]:
    """As `seen_texts`, by the models' own records, which also cover an unregistered parent."""
    return {
        digest
        for u in utterances
        for record in (bundle.trained_on for bundle in bundles if u.split == "test")
        if record.has("text", u.text) or (u.sha256 and record.has("recording", u.content))
        for digest in _content_hashes(u)
    }


def phonemise_for(bundle: Bundle, case: EvalCase) -> EvalCase:
    """An older model may have another lexicon, or other symbols, than the manifest."""
    symbols = bundle.frontend.symbols(case.target.text, case.target.language)
    return replace(case, target=replace(case.target, phonemes=" ".join(symbols)))


def _can_synthesise(bundle: Bundle, case: EvalCase) -> bool:
    try:
        target = phonemise_for(bundle, case).target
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
    unseen = [case for case in held_out if _content_hashes(case.target).isdisjoint(seen)]
    usable = [case for case in unseen if all(_can_synthesise(b, case) for b in bundles)]
    if len(usable) < len(held_out):
        counts = (len(held_out), len(held_out) - len(unseen), len(unseen) - len(usable))
        log.info(
            "Of %d test sentences, %d were seen by a model and %d have an unknown symbol.", *counts
        )
    by_text: dict[str, EvalCase] = {}
    for case in usable:  # two readings of one text would be no independent evidence
        by_text.setdefault(case.target.spoken_form, case)
    return list(by_text.values())[:count]


def compare(
    models: Mapping[str, Bundle],
    cases: Sequence[EvalCase],
    utterances: Sequence[Utterance],
    config: EvaluateConfig,
    cache: Cache,
) -> Predictions:
    """The real recordings are judged too, under the name `real`."""
    seconds = min(bundle.description.max_prompt_seconds for bundle in models.values())

    def synthesise(batch: Sequence[EvalCase]) -> list[SynthesisedCase]:
        prompts = [prompt_of(case, next(iter(models.values())).codec, seconds) for case in batch]
        clips = [{} if t.target.codec else {"real": read_recording(t.target)} for t in batch]
        for name, bundle in models.items():
            phonemised = [phonemise_for(bundle, case) for case in batch]
            decoded = generate(bundle, phonemised, prompts, config.suited_to(bundle.model.config))
            for own, generation in zip(clips, decoded, strict=True):
                own[name] = generation.audio(bundle.codec)
        return [
            SynthesisedCase(*parts, fault=None) for parts in zip(batch, prompts, clips, strict=True)
        ]

    each = (sentence for batch in in_batches(cases) for sentence in synthesise(batch))
    spoken = list(with_progress(each, "synthesising", len(cases)))
    enrolment = choose_enrolment(utterances, cases, config.seed)
    return judge(spoken, enrolment, config, cache)
