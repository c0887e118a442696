"""Choosing the importer for a corpus."""

import os
from pathlib import Path

from valle.corpus.files import LAYOUTS, corpus_root, is_audio, visible_files
from valle.corpus.records import Claim, Reject
from valle.corpus.sidecar import read_sidecars
from valle.corpus.table import TABLE_NAMES, read_table
from valle.errors import ValleError


def require_apart(corpus: Path, project: Path) -> None:
    """Otherwise the project's own audio would be read as part of the corpus."""
    if project.resolve().is_relative_to(corpus_root(corpus).resolve()):
        raise ValleError(f"{corpus}: the corpus holds the project itself. Give it its own folder.")


def read_claims(corpus: Path) -> list[Claim | Reject]:
    """What the corpus says of itself. `corpus` is a folder or a table."""
    corpus = Path(os.path.normpath(corpus))
    root = corpus_root(corpus)
    if corpus.is_file() and is_audio(corpus):
        raise ValleError(f"{corpus}: a recording, not a corpus. Name its folder.")
    files = visible_files(root)
    tables = [corpus] if corpus.is_file() else [root / name for name in TABLE_NAMES]
    table = next((table for table in tables if table.is_file()), None)
    entries = list(read_table(table, files) if table else read_sidecars(root, files))
    if not entries:
        raise ValleError(f"{corpus}: the corpus is empty. Add recordings, with {LAYOUTS}.")
    return entries
