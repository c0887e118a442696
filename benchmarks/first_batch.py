"""What a training does with its dataset up to the first batch, as a process to be timed."""

from valle.data.dataset import Dataset
from valle.data.loader import Loader
from valle.model.config import ModelConfig
from valle.model.sequence import collate
from valle.pipeline import paths
from valle.text.symbols import SymbolTable
from valle.train.config import TrainConfig
from valle.train.description import describe
from valle.train.initial_weights import InitSource

config, dataset = TrainConfig(pack_tokens=10_240, packs_per_step=16), Dataset(paths.DATASET)
description = describe(dataset, ModelConfig(), config, InitSource())
loader = Loader(dataset, SymbolTable(description.symbols), description.vocabulary, config)
batches = [collate(x.examples, dataset.codec.levels) for x in loader.batch_at(0).micro_batches]
print(f"{len(batches)} packs")
