"""Telling a corpus's layout, and reading what the corpus says of itself."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from valle.corpus.config import AUTO, OneCorpus, OtherCorpus
from valle.corpus.layouts import encoded, folders, kaldi, lhotse, pairs, published, tables
from valle.corpus.layouts.subtitles import SUBTITLES
from valle.corpus.records import Claim, Entry, Fault, Reject
from valle.corpus.tree import Tree, corpus_root, is_audio
from valle.errors import ValleError

Finder = Callable[[Tree], list[str]]  # gives the files from which its reader starts


@dataclass(frozen=True)
class Importer:
    find: Finder
    read: Callable[[Tree, list[str]], Iterator[Entry]]
    needs: str
    names_paths: bool = False  # which may lead out of the folder


IMPORTERS = {
    "table": Importer(tables.find, tables.read, "a CSV, TSV or JSON Lines table", True),
    "ljspeech": Importer(tables.find, partial(tables.read, ljspeech=True), "metadata.csv", True),
    "common_voice": Importer(tables.of_common_voice, tables.read, "validated.tsv and clips/", True),
    "librispeech": Importer(published.librispeech_lists, published.read_librispeech, "*.trans.txt"),
    "libritts": Importer(published.libritts_texts, published.read_libritts, "*.normalized.txt"),
    "mls": Importer(published.mls_lists, published.read_mls, "transcripts.txt and audio/"),
    "vctk": Importer(published.vctk_texts, published.read_vctk, "txt/ and wav48*/"),
    "kaldi": Importer(kaldi.find, kaldi.read, "a wav.scp", True),
    "lhotse": Importer(lhotse.find, lhotse.read, "cuts, or recordings and supervisions", True),
    "folders": Importer(folders.paired, folders.read, "a .txt, .lab, .srt or .vtt per recording"),
    "raw": Importer(lambda tree: tree.recordings, folders.read_raw, "recordings"),
    "encoded": Importer(encoded.find, encoded.read, encoded.HEADER),
    "pairs": Importer(pairs.find, pairs.read, f"a TSV of {', '.join(pairs.COLUMNS)}", True),
}
_SURE_SIGNS = (
    "encoded",
    "common_voice",
    "lhotse",
    "kaldi",
    "librispeech",
    "libritts",
    "mls",
    "vctk",
)
# The surest first. A table at the top is the user's own word on whatever lies below it.
_SIGNS: list[tuple[str, Finder]] = [
    ("pairs", pairs.find),
    ("table", tables.at_the_top),
    *((name, IMPORTERS[name].find) for name in _SURE_SIGNS),
    ("table", tables.usually_named),
    ("folders", folders.mostly_paired),
    ("table", tables.any_named),
    ("folders", folders.paired),
    ("raw", IMPORTERS["raw"].find),
]


class Listing:
    def __init__(self, corpus: Path, layout: str = AUTO) -> None:
        """`corpus` is a folder, or the table or manifest to read."""
        self._corpus = corpus = Path(os.path.normpath(corpus))
        root = corpus_root(corpus)
        if corpus != root and (is_audio(corpus.name) or corpus.name.endswith(SUBTITLES)):
            raise ValleError(f"{corpus}: one recording is no corpus. Name its folder.")
        self.tree = Tree(root)
        if corpus != root:
            self.layout, self.starts = _of_file(corpus, layout), [corpus.name]
            return
        signs = _SIGNS if layout == AUTO else [(layout, IMPORTERS[layout].find)]
        for self.layout, find in signs:
            if starts := find(self.tree):
                self.starts = starts
                return
        raise ValleError(f"{corpus}: {_lack(self.tree, layout)}")

    @property
    def names_paths(self) -> bool:
        return IMPORTERS[self.layout].names_paths

    def entries(self) -> Iterator[Entry]:
        """Every recording in the folder is in at least one."""
        mentioned = set()
        for entry in IMPORTERS[self.layout].read(self.tree, self.starts):
            mentioned.update(
                [s.path for s in entry.sources] if isinstance(entry, Claim) else [entry.path]
            )
            yield entry
        for path in map(self.tree.path, self.tree.recordings):
            if path not in mentioned:
                yield Reject(path, Fault.UNLISTED, f"the {self.layout} layout has no row for it")
        if not mentioned and not self.tree.recordings:
            raise ValleError(f"{self._corpus}: the corpus is empty. Add recordings, and list them.")


def _of_file(file: Path, layout: str) -> str:
    if layout == AUTO and file.suffix.lower() == ".tsv" and pairs.is_paired(file):
        return "pairs"
    if layout == AUTO:
        by_name = {"wav.scp": "kaldi", encoded.HEADER: "encoded"}
        return "lhotse" if lhotse.kind_of(file.name) else by_name.get(file.name, "table")
    if not IMPORTERS[layout].names_paths:
        raise ValleError(f"{file}: the {layout} layout is that of a folder. Name the folder.")
    return layout


def _lack(tree: Tree, layout: str) -> str:
    if layout != AUTO:
        return f"the {layout} layout needs {IMPORTERS[layout].needs}. Choose another, or auto."
    if any(name.endswith((".enc", ".dac", ".qnt.pt", "data.h5")) for name in tree.others):
        return "it holds the codes of e-c-k-e-r/vall-e, and no audio. Use `valle import`."
    if archives := [name for name in tree.others if name.endswith((".zip", ".tar", ".gz", "bz2"))]:
        return f"the corpus is empty, but for {archives[0]}. Unpack that."
    if tree.others:
        return "the corpus is empty: it has no audio. Add WAV, FLAC, MP3, Ogg or Opus recordings."
    return "the corpus is empty. Add recordings."


def within(corpus: OneCorpus, claim: Claim) -> Claim:
    """The claim with what its corpus's params say of it."""
    if corpus.synthetic:
        claim = replace(claim, may_be_synthetic=True)
    if not isinstance(corpus, OtherCorpus):
        return claim
    role = claim.role or corpus.role
    return replace(
        claim,
        id=f"{corpus.prefix}/{claim.id}",
        speaker=f"{corpus.prefix}/{claim.speaker}",
        text=None if role == "noise" else claim.text,
        role=role,
    )
