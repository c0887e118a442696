"""The model card that a bundle carries, in Markdown."""

import re

import numpy as np

from valle.bundle import SCORES_OF_SPEECH, ModelDescription
from valle.data.dataset import Dataset
from valle.progress import format_count, format_hours
from valle.train.config import CardConfig
from valle.train.state import Row

_MIMI_TERMS = (
    "\n\nIt speaks through [Mimi](https://huggingface.co/kyutai/mimi), by Kyutai, under "
    "[CC BY 4.0](https://creativecommons.org/licenses/by/4.0/). An export holds those weights."
)
_UNSTATED = "Not stated by whoever trained it (`train.card.{}`)."


def model_card(
    description: ModelDescription, dataset: Dataset, config: CardConfig, validation: Row | None
) -> str:
    train, model, provenance = dataset.indices("train"), description.model, description.provenance
    hours = dataset.hours("train")
    kind = "A flow-matching" if model.recipe == "flow" else "A VALL-E"
    voices, prompts = "that clones voices", f"uses {description.max_prompt_seconds:g} s of a prompt"
    cloning = " Cloning is measured only by scores on unseen speakers."
    imitates = "the voices that it was trained on, and imitate others"
    if not description.takes_prompts:
        voices, prompts = "of one voice", "takes no prompt"
        cloning, imitates = "", "the voice that it was trained on"
    codec_terms = _MIMI_TERMS * (dataset.codec.name == "mimi")
    speakers, text = len(np.unique(dataset.speakers[train])), description.text
    stated = {name: _as_text(value) or _UNSTATED.format(name) for name, value in config}
    inherited = provenance["initial_weights"] or "none"
    earlier = " from another model's weights" * bool(provenance["initial_weights"])
    return f"""\
# Model card

{kind} text-to-speech model {voices}, trained with valle {provenance["valle"]}: width \
{model.width}, {model.layers} layers, {provenance["step"]:,} steps{earlier}.

## Data

{stated["data"]}

- {len(train):,} training utterances, {format_hours(hours)}, {format_count(speakers, "speaker")}
- Languages: {", ".join(text.languages)}
- Tasks: {", ".join(description.tasks)}
- Dataset: `{provenance["dataset"]}`
- Initial weights, whose own data counts too: `{inherited}`
- Teacher, whose own data counts too: `{provenance.get("teacher") or "none"}`

## Scores

{_losses(validation)}

{SCORES_OF_SPEECH}

## Limits

- It knows only this data. Other words, styles and voices may come out garbled, or as a voice of \
the corpus.{cloning}
- A sound that it never heard takes the nearest that it did, with a warning.
- It {prompts}, and splits a text into passages of up to {text.longest} symbols.
- It can skip, repeat or invent words. Check what matters.

## Consent

{stated["consent"]}

It can reproduce {imitates}. Use a voice only with its \
owner's consent, and tell listeners that the speech is synthetic. valle tags the files that it \
writes, but a tag is no watermark: converting a file can remove it.

## Licence

{stated["licence"]}{codec_terms}
"""


def _losses(row: Row | None) -> str:
    if row is None:
        return "There was no validation."
    parts = [
        f"{task.upper()} loss {row[f'validation_loss_{task}']:.2f}"
        for task in ("ar", "nar")
        if f"validation_loss_{task}" in row
    ] or [f"loss {row['validation_loss']:.2f}"]
    return f"On validation data at step {row['step']:,.0f}: {', '.join(parts)}."


def _as_text(written: str) -> str:
    return re.sub(r"([\\`*_\[\]<>#|&~])", r"\\\1", " ".join(written.split()))
