"""The parts of a model that its config asks for."""

from torch import nn

from valle.kernels import Linear
from valle.model.config import ModelConfig, Vocabulary
from valle.model.sequence import head_size
from valle.model.transformer import Block, Transformer
from valle.model.variants.experts import ExpertBlock
from valle.model.variants.layer_skip import SkippingTransformer
from valle.model.variants.retention import RetentionBlock
from valle.model.variants.separate import TwoTransformers
from valle.model.variants.ternary import make_ternary
from valle.model.variants.tied import TiedHead


def transformer_for(config: ModelConfig) -> Transformer:
    wanted = {RetentionBlock: config.mixer == "retention", ExpertBlock: config.experts.count}
    parts = tuple(part for part, is_on in wanted.items() if is_on)
    block = type("Block", parts, {}) if parts else Block
    kind = SkippingTransformer if config.layer_skip.is_on else Transformer
    transformer = (TwoTransformers if config.separate_nar else kind)(config, block)
    if config.linear == "ternary":
        make_ternary(transformer)
    return transformer


def head_for(
    config: ModelConfig, vocabulary: Vocabulary, level: int, table: nn.Embedding
) -> nn.Module:
    if config.output_heads == "tied":
        return TiedHead(table, vocabulary, level)
    return Linear(config.width, head_size(vocabulary, level), bias=False)
