"""valle sample"""

from pathlib import Path
from typing import Annotated

import typer

from valle.redaction import printable


def sample(
    count: Annotated[int, typer.Option(min=1, max=1000, help="How many examples.")] = 8,
    step: Annotated[int, typer.Option(min=1, max=10**7, help="The step to begin with.")] = 1,
    output: Annotated[Path, typer.Option("--output", "-o", help="A folder.")] = Path(
        "artifacts/samples"
    ),
) -> None:
    """Write what the model is fed in training: each text, with its prompt and target as audio."""
    from valle.bundle import require_codec
    from valle.codec.store import load_codec
    from valle.data.augmented import open_augmented
    from valle.data.dataset import Dataset
    from valle.data.flow_packs import packs_for
    from valle.data.packs import symbols_of, vocabulary_of
    from valle.data.showing import write_examples
    from valle.hardware import best_device
    from valle.params import read_params
    from valle.stages import places

    params, dataset = read_params(), Dataset(places.DATASET)
    require_codec(places.CODEC, dataset.codec.fingerprint)
    augmented = open_augmented(places.AUGMENTED, dataset, params.train)
    symbols = symbols_of(dataset, params.train, augmented)
    vocabulary = vocabulary_of(dataset, symbols)
    packs = packs_for(dataset, symbols, vocabulary, params.train, augmented, params.model)
    codec = load_codec(places.CODEC, best_device())
    for line in write_examples(packs, places.MANIFEST, codec, step - 1, count, output):
        print(printable(line))
    print(f"Written to {output}, and described in its examples.jsonl.")
