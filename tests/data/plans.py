import numpy as np

from valle.data.config import BatchConfig
from valle.data.loader import Loader, vocabulary_of
from valle.text.symbols import SymbolTable


def loader_of(dataset, **settings):
    symbols = SymbolTable(dataset.inventory.trained).extended(dataset.inventory.held_out_only)
    config = BatchConfig(**{"pack_tokens": 600, "prompt_dropout": 0} | settings)
    return Loader(dataset, symbols, vocabulary_of(dataset, symbols), config)


def plans_of(dataset, epochs=1, **settings):
    loader = loader_of(dataset, **settings)
    return [loader.epochs.plan(0, number, 0) for number in range(epochs)]


def tokenized_at(loader, steps):
    return [
        x for step in steps for pack in loader.batch_at(step).micro_batches for x in pack.examples
    ]


def tokenized_of(dataset, **settings):
    return tokenized_at(loader_of(dataset, **settings), range(40))


def count(tokens, segment_type):
    return int(np.sum(tokens.segment_types == segment_type))
