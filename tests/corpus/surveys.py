"""Short ways to read a corpus."""

from pathlib import Path

from valle.corpus.config import CorpusConfig, MetadataConfig
from valle.corpus.listing import CorpusListing
from valle.corpus.preparation import prepare_corpus
from valle.corpus.records import RawUtterance, Reject
from valle.text.frontend import TextFrontend


def surveyed(path="c", language="en-us", layout="auto", others=(), **settings):
    corpora = CorpusConfig(path=str(path), language=language, layout=layout, others=others)
    return prepare_corpus(corpora.each(), MetadataConfig(**settings), TextFrontend(), remember=True)


def rows_of(*arguments, **settings):
    return list(surveyed(*arguments, **settings).utterances)


def listed(path="c", layout="auto"):
    """The raw utterances, and the reasons of the rejects, with no audio decoded."""
    entries = list(CorpusListing(Path(path), layout).entries())
    reasons = [entry.row()["reason"] for entry in entries if isinstance(entry, Reject)]
    return [entry for entry in entries if isinstance(entry, RawUtterance)], reasons


def write(path, content=""):
    (path := Path(path)).parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path
