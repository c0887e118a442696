"""What a model about to be trained will say of itself."""

from valle.bundle import Description
from valle.data.dataset import Dataset
from valle.data.packs import vocabulary_of
from valle.data.prompting import Prompter
from valle.model.config import ModelConfig
from valle.text.symbols import SymbolTable
from valle.train.config import TrainConfig


def describe(
    dataset: Dataset, model: ModelConfig, config: TrainConfig, parent: Description | None
) -> Description:
    """With a `parent`, its symbols keep their ids and its clock its pace, and new ones follow."""
    symbols, text = SymbolTable(parent.symbols if parent else ()), dataset.inventory
    symbols = symbols.extended(text.trained).extended(text.held_out_only)
    vocabulary = vocabulary_of(dataset, symbols)
    plain_prompts = config.prompt.model_copy(update={"most_similar": None})
    knows_texts = Prompter(dataset, dataset.indices("train"), plain_prompts).gives_transcripts
    if parent is not None:
        vocabulary = parent.vocabulary.model_copy(update={"symbols": len(symbols)})
        text, knows_texts = text.after(parent.text), knows_texts or parent.knows_prompt_text
    return Description(
        model=model,
        vocabulary=vocabulary,
        symbols=symbols.symbols,
        text=text,
        max_prompt_seconds=config.prompt.max_seconds,
        knows_prompt_text=knows_texts,
        codec_fingerprint=dataset.codec.fingerprint,
        provenance={},
        speaks_unprompted=config.prompt_dropout > 0,
        can_be_guided=config.text_dropout > 0,
    )
