"""A SentencePiece model, learnt from the texts of the corpora."""

import heapq
import io
from collections.abc import Sequence
from pathlib import Path

from valle.corpus.config import OneCorpus
from valle.corpus.listing import CorpusListing, corpus_entries
from valle.corpus.records import RawUtterance
from valle.errors import ValleError
from valle.extras import import_extra
from valle.storage.hashing import hash_fraction
from valle.text.config import TextConfig

_MOST_TEXTS = 200_000


def train_sentencepiece(corpora: Sequence[OneCorpus], config: TextConfig) -> bytes | None:
    """None unless the config asks for it. The same texts give the same bytes."""
    if config.pieces is None:
        return None
    entries = (
        entry for c in corpora for entry in corpus_entries(c, CorpusListing(Path(c.path), c.layout))
    )
    rows = (entry for entry in entries if isinstance(entry, RawUtterance) and not entry.is_held_out)
    texts = (row.text.encode(errors="ignore") for row in rows if row.text)
    chosen = heapq.nsmallest(_MOST_TEXTS, texts, key=lambda text: hash_fraction(text.hex()))
    model = io.BytesIO()
    try:
        import_extra("sentencepiece").SentencePieceTrainer.train(
            sentence_iterator=iter(chosen or [b"a"]),  # validation says why there is none
            model_writer=model,
            vocab_size=config.pieces,
            hard_vocab_limit=False,
            byte_fallback=True,
            num_threads=1,
            minloglevel=2,
        )
    except RuntimeError as error:
        raise ValleError(
            f"text.pieces: {config.pieces} pieces cannot be learnt from these texts. Raise it."
        ) from error
    return model.getvalue()
