"""Writing the dataset: shards, and a header that lists them."""

from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path

from valle.corpus.records import Utterance
from valle.data.config import DatasetConfig
from valle.data.encoding import Encoder
from valle.data.shard import write_shard
from valle.progress import Progress
from valle.storage.hashing import hash_fraction, hash_values
from valle.storage.sealed import sealed_folder
from valle.text.inventory import take_inventory


def shard_groups(utterances: Sequence[Utterance], mean_size: int) -> Iterator[list[Utterance]]:
    """An id's own hash says whether a shard ends there, so new ids disturb only their shard."""
    group: list[Utterance] = []
    for utterance in sorted(utterances, key=lambda utterance: utterance.id):
        group.append(utterance)
        if hash_fraction("shard", utterance.id) * mean_size < 1:
            yield group
            group = []
    if group:
        yield group


def build_dataset(
    utterances: Sequence[Utterance], encoder: Encoder, config: DatasetConfig, folder: Path
) -> None:
    groups = {
        f"{hash_values(group[0].id)[:16]}.h5": group
        for group in shard_groups(utterances, config.shard_utterances)
    }
    texts = ((u.phonemes.split(), u.language, u.split == "train") for u in utterances)
    header = {
        "codec": asdict(encoder.identity),
        "shards": list(groups),
        "text": take_inventory(texts).model_dump(),
    }
    with (
        sealed_folder("dataset", folder, header) as scratch,
        Progress("encoding", len(utterances)) as progress,
    ):
        for name, group in groups.items():
            codes = encoder.encode(group, progress.advance)
            write_shard(scratch / name, group, codes, encoder.identity.fingerprint)
