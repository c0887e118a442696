"""Model variants, translation and generated adapters. The core works without this package.

Variants are combined in this order, and an earlier one wraps a later one.
"""

PLUGINS = {
    "variants": {
        "model.hypernet": "valle.experiments.hypernet:HypernetVariant",
        "model.mixer": "valle.experiments.retention:MixerVariant",
        "model.linear": "valle.experiments.ternary:LinearVariant",
        "model.experts": "valle.experiments.experts:ExpertsVariant",
        "model.layer_skip": "valle.experiments.layer_skip:LayerSkipVariant",
        "model.separate_nar": "valle.experiments.separate_nar:SeparateNarVariant",
        "model.output_heads": "valle.experiments.tied_heads:OutputHeadsVariant",
        "model.audio_embedding": "valle.experiments.inputs:AudioEmbeddingVariant",
        "model.positions": "valle.experiments.inputs:PositionsVariant",
        "model.generation": "valle.experiments.generation:GenerationVariant",
        "train.mask_share": "valle.experiments.generation.masked:MaskShare",
        "train.translate_from": "valle.experiments.translation:TranslateFrom",
        "vocabulary.features": "valle.experiments.translation:SpeechFeatures",
    },
    "tasks": {"translate": "valle.experiments.translation:Translate"},
    "commands": {
        "translate": "valle.experiments.commands:translate",
        "adapt": "valle.experiments.commands:adapt",
    },
}
