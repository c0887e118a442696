"""Generating an adapter from a few seconds of a voice, and scoring such adapters."""

import logging
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Any, cast

import numpy as np
import torch

from valle.audio.clip import Audio
from valle.bundle import Bundle
from valle.codec.base import decode_audio, encode_audio
from valle.corpus.splits import SPEAKERS_FOR_UNSEEN
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase, choose_enrolment
from valle.evaluate.comparison import phonemise_for, unseen_cases
from valle.evaluate.scores import Ratios, summary
from valle.evaluate.synthesis import prompt_of, request_of
from valle.evaluate.tasks import TaskContext
from valle.experiments.hypernet.network import Hypernet, factors_of
from valle.infer.prompts import fit_prompt
from valle.judge.asr import transcribe_each
from valle.judge.wer import word_errors
from valle.model.language_model import LanguageModel
from valle.model.lora import named_factors
from valle.model.sequence import collate, speech_example
from valle.pretrained import UnavailableModelError
from valle.progress import with_progress
from valle.recipe import model_with, recipe_for
from valle.recipes.ar_nar import ArNarRecipe
from valle.storage.hashing import hash_values

log = logging.getLogger(__name__)

CONDITIONS = ("no_prompt", "other_adapter", "adapter", "prompt")
_TRANSCRIBED = ("adapter", "prompt")


@torch.no_grad()
def with_generated_adapter(bundle: Bundle, reference: Audio, name: str) -> Bundle:
    """It shares the weights of `bundle`."""
    description, model, codec = bundle.description, cast(LanguageModel, bundle.model), bundle.codec
    if not isinstance(hypernet := getattr(model, "hypernet", None), Hypernet):
        raise ValleError(
            "The model generates no adapters. Train one with `valle init --preset adapters`, or "
            "use `valle finetune`."
        )
    codes = encode_audio(codec, fit_prompt(reference, description.max_prompt_seconds, name)[0])
    example = speech_example(np.zeros(1, np.int64), codes, None, codes[:1], level=0)
    tokens = cast(ArNarRecipe, recipe_for(model.config, model.vocabulary)).tokenize(example)
    weights = {key: x for key, x in model.state_dict().items() if not key.startswith("hypernet.")}
    for matrix, (down, up) in factors_of(
        model, collate([tokens], codec.levels, model.device)
    ).items():
        weights |= named_factors(f"transformer.{matrix}", down[0], up[0].T.contiguous())
    config = model.config.base().changed({"lora": hypernet.config.lora()})
    own = {
        "model": config,
        "base": description.frozen_base,
        "frozen_base": None,
        "has_own_voice": True,
    }
    adapted = model_with(weights, config, model.vocabulary)
    fingerprint = hash_values(bundle.fingerprint, codes.tolist())
    return Bundle(description.model_copy(update=own), adapted, codec, fingerprint, bundle.card)


def score_adapters(context: TaskContext) -> dict[str, Any]:
    """The intervals are over speakers, since a speaker's sentences succeed or fail together."""
    context, ratios = _of_unseen_speakers(context), dict[str, Ratios]()
    cases, speakers = context.cases, {case.target.speaker for case in context.cases}
    if len(speakers) < 2:
        log.warning(
            "The adapters get no scores: fewer than two speakers are new to both the model and its "
            "base. That takes a corpus of %d speakers, and the base's metadata params.",
            SPEAKERS_FOR_UNSEEN,
        )
        return summary({}, 0, context.config.seed)
    versions = [_versions(context, case) for case in with_progress(cases, "adapting", len(cases))]
    clips = {name: [each[name] for each in versions] for name in CONDITIONS}
    for metric in (_similarities, _word_errors):
        try:
            ratios |= {name: _by_speaker(cases, each) for name, each in metric(context, clips)}
        except UnavailableModelError as error:
            log.warning("The adapters lack some scores: %s", error)
    return summary(ratios, len(cases), context.config.seed) | {"speakers": len(speakers)}


def _of_unseen_speakers(context: TaskContext) -> TaskContext:
    bundle, config = context.bundle, context.config
    utterances = [row for row in context.rows if row.split != "noise"]
    every = unseen_cases(utterances, [bundle], set(), len(utterances), config.seed)
    unseen = (case for case in every if not case.seen_speaker)
    new = [case for case in unseen if not bundle.trained_on.has("speaker", case.target.speaker)]
    cases = [phonemise_for(bundle, case) for case in new[: config.task_sentences]]
    references = {case.prompt.id for case in cases}  # which must not define their voice
    others = [utterance for utterance in utterances if utterance.id not in references]
    return replace(context, cases=cases, enrolment=choose_enrolment(others, cases, config.seed))


def _versions(context: TaskContext, case: EvalCase) -> dict[str, Audio]:
    bundle, seconds = context.bundle, context.bundle.description.max_prompt_seconds
    own, other = (prompt_of(t, bundle.codec, seconds) for t in (case, context.other_speaker(case)))

    def say(speaker: Bundle, is_prompted: bool = False) -> Audio:
        request = request_of(bundle, case, own, context.config)
        request = request if is_prompted else replace(request, prompt=request.prompt[:0])
        return decode_audio(bundle.codec, speaker.generator.generate([request])[0].codes)

    adapted = (with_generated_adapter(bundle, audio, case.prompt.id) for audio in (other, own))
    versions = (say(bundle), *map(say, adapted), say(bundle, is_prompted=True))
    return dict(zip(CONDITIONS, versions, strict=True))


def _similarities(
    context: TaskContext, clips: dict[str, list[Audio]]
) -> Iterator[tuple[str, Ratios]]:
    """To the centre of the speaker's real recordings."""
    voices, similarity = context.speakers, {}
    for name, own in clips.items():
        pairs = zip(context.cases, voices.similarities(own), strict=True)
        similarity[name] = np.array([to[case.target.speaker] for case, to in pairs])
        yield f"similarity_{name}", [(value, 1) for value in similarity[name]]
    for name in CONDITIONS[:2]:
        yield f"similarity_over_{name}", [(x, 1) for x in similarity["adapter"] - similarity[name]]


def _word_errors(
    context: TaskContext, clips: dict[str, list[Audio]]
) -> Iterator[tuple[str, Ratios]]:
    recogniser, texts = (
        context.recogniser,
        [t.target.text for t in context.cases],
    )
    languages = [case.target.language for case in context.cases]
    for name in _TRANSCRIBED:
        transcripts = transcribe_each(
            recogniser, clips[name], languages, context.cache, "transcribing"
        )
        yield (
            f"wer_{name}",
            list(map(word_errors, texts, transcripts, languages, repeat(recogniser.spellings))),
        )


def _by_speaker(cases: Sequence[EvalCase], ratios: Ratios) -> Ratios:
    speakers, pairs = np.array([case.target.speaker for case in cases]), np.array(ratios)
    return [tuple(pairs[speakers == name].sum(0)) for name in np.unique(speakers)]
