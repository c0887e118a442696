import numpy as np

from valle.data.config import BatchConfig
from valle.data.loader import Loader, vocabulary_of
from valle.text.symbols import SymbolTable


def packs_of(dataset, **settings):
    symbols = SymbolTable(dataset.inventory.trained).extended(dataset.inventory.held_out_only)
    config = BatchConfig(**{"pack_tokens": 600, "prompt_dropout": 0} | settings)
    return Loader(dataset, symbols, vocabulary_of(dataset, symbols), config)


def plans_of(dataset, epochs=1, **settings):
    packs = packs_of(dataset, **settings)
    return [packs.epochs.plan(0, number, 0) for number in range(epochs)]


def layouts_at(packs, steps):
    return [
        x for step in steps for pack in packs.batch_at(step).micro_batches for x in pack.examples
    ]


def layouts_of(dataset, **settings):
    return layouts_at(packs_of(dataset, **settings), range(40))


def count(layout, kind):
    return int(np.sum(layout.input_ids[:, 0] == kind))
