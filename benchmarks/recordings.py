"""The real recordings that benchmarks read."""

import os
from dataclasses import replace
from pathlib import Path

from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.preparation import prepare_corpus
from valle.corpus.records import Utterance
from valle.errors import ValleError
from valle.evaluate.cases import EvalCase, choose_cases
from valle.evaluate.config import EvaluateConfig
from valle.text.frontend import TextFrontend


def speech_folder() -> Path:
    folder = Path(os.environ.get("VALLE_SPEECH_DIR", ""))
    if not all((folder / name).is_dir() for name in ("digits", "digits_test")):
        raise ValleError(
            "Set VALLE_SPEECH_DIR to a folder that holds digits and digits_test. "
            "docs/quality.md describes them."
        )
    return folder.resolve()


def utterances_of(corpus: Path) -> list[Utterance]:
    found = prepare_corpus(
        [CorpusConfig(path=str(corpus), language="en-us")], MetadataConfig(), TextFrontend()
    )
    if found.rejects:
        raise ValleError("\n".join([f"{corpus} is not whole:", *found.reject_counts()]))
    return list(found.utterances)


def digit_cases(speech: Path, config: EvaluateConfig) -> list[EvalCase]:
    """Texts and prompts come from digits_test."""
    held_out = [replace(u, split="test") for u in utterances_of(speech / "digits_test")]
    cases = choose_cases(held_out, config.sentences, config.seed)
    return [replace(case, seen_speaker=True) for case in cases]
