"""BLEU and chrF of a whole set of sentences, by sacrebleu, as shares of 1."""

from collections.abc import Sequence

from valle.extras import import_extra
from valle.judge.wer import is_unspaced


def bleu(texts: Sequence[str], references: Sequence[str], languages: Sequence[str]) -> float:
    """By characters if any language is written without spaces."""
    tokens = "char" if any(map(is_unspaced, languages)) else "13a"
    return float(
        import_extra("sacrebleu").corpus_bleu(texts, [references], tokenize=tokens).score / 100
    )


def chrf(texts: Sequence[str], references: Sequence[str]) -> float:
    return float(import_extra("sacrebleu").corpus_chrf(texts, [references]).score / 100)
