"""Detecting a corpus's layout, and listing its entries with their train, dev or test parts."""

import os
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from pathlib import Path

from valle.corpus.config import AUTO, OneCorpus, OtherCorpus
from valle.corpus.layouts import archives, encoded, folders, kaldi, lhotse, pairs, published, tables
from valle.corpus.layouts.subtitles import SUBTITLES
from valle.corpus.layouts.tags import without_annotations
from valle.corpus.records import Entry, RawUtterance, Reject, RejectReason, Split, UnusedFile
from valle.corpus.tree import (
    FileTree,
    corpus_root,
    file_of,
    folder_of,
    is_audio,
    may_hold_transcripts,
)
from valle.errors import ValleError
from valle.storage import parquet

Finder = Callable[[FileTree], list[str]]  # gives the files from which its reader starts


@dataclass(frozen=True)
class LayoutReader:
    find: Finder
    read: Callable[[FileTree, list[str]], Iterator[Entry]]
    needs: str
    names_paths: bool = False  # which may lead out of the folder


LAYOUT_READERS = {
    "table": LayoutReader(tables.find, tables.read, "a CSV, TSV or JSON Lines table", True),
    "ljspeech": LayoutReader(
        tables.find, partial(tables.read, ljspeech=True), "metadata.csv", True
    ),
    "common_voice": LayoutReader(
        tables.of_common_voice, tables.read, "validated.tsv and clips/", True
    ),
    "librispeech": LayoutReader(
        published.librispeech_lists, published.read_librispeech, "*.trans.txt"
    ),
    "libritts": LayoutReader(published.libritts_texts, published.read_libritts, "*.normalized.txt"),
    "mls": LayoutReader(published.mls_lists, published.read_mls, "transcripts.txt and audio/"),
    "vctk": LayoutReader(published.vctk_texts, published.read_vctk, "txt/ and wav48*/"),
    "kaldi": LayoutReader(kaldi.find, kaldi.read, "a wav.scp", True),
    "lhotse": LayoutReader(lhotse.find, lhotse.read, "cuts, or recordings and supervisions", True),
    "folders": LayoutReader(folders.paired, folders.read, "a transcript file for each recording"),
    "webdataset": LayoutReader(archives.find_tars, archives.read_tars, "uncompressed .tar files"),
    "parquet": LayoutReader(
        archives.find_parquet, archives.read_parquet, "Parquet files with audio in them"
    ),
    "raw": LayoutReader(lambda tree: tree.recordings, folders.read_raw, "recordings"),
    "encoded": LayoutReader(encoded.find, encoded.read, encoded.HEADER),
    "pairs": LayoutReader(pairs.find, pairs.read, f"a TSV of {', '.join(pairs.COLUMNS)}", True),
}
_UNMISTAKABLE = (
    "encoded",
    "common_voice",
    "lhotse",
    "kaldi",
    "librispeech",
    "libritts",
    "mls",
    "vctk",
)
# In order of precedence. A table at the top decides for whatever lies below it.
_DETECTORS: list[tuple[str, Finder]] = [
    ("pairs", pairs.find),
    ("table", tables.at_the_top),
    *((name, LAYOUT_READERS[name].find) for name in _UNMISTAKABLE),
    ("table", tables.usually_named),
    ("table", tables.of_festival),
    ("folders", folders.mostly_with_text),
    ("parquet", archives.find_parquet),
    ("table", partial(tables.any_named, must_read=False)),
    ("folders", folders.mostly_paired),
    ("webdataset", archives.find_tars),
    ("table", tables.any_named),
    ("folders", folders.paired),
    ("raw", LAYOUT_READERS["raw"].find),
]


class CorpusListing:
    def __init__(self, corpus: Path, layout: str = AUTO) -> None:
        """`corpus` is a folder, or the table or manifest to read."""
        self._corpus = corpus = Path(os.path.normpath(corpus))
        root = corpus_root(corpus)
        if corpus != root and (is_audio(corpus.name) or corpus.name.endswith(SUBTITLES)):
            raise ValleError(f"{corpus}: one recording is no corpus. Name its folder.")
        self.tree, self._is_detected = FileTree(root), layout == AUTO
        if corpus != root:
            self.layout, self.starts = _layout_of_file(corpus, layout), [corpus.name]
            return
        detectors = _DETECTORS if layout == AUTO else [(layout, LAYOUT_READERS[layout].find)]
        for self.layout, find in detectors:
            if starts := find(self.tree):
                self.starts = starts
                return
        raise ValleError(f"{corpus}: {_why_not_found(self.tree, layout)}")

    @property
    def names_paths(self) -> bool:
        return LAYOUT_READERS[self.layout].names_paths

    def entries(self, is_speech: bool = True) -> Iterator[Entry]:
        """Every recording in the folder is in at least one. Only speech needs its transcripts."""
        mentioned, starts = set(), self.starts
        if self.layout == "folders" and not is_speech:
            starts = [name for name in starts if name.lower().endswith(SUBTITLES)]
        entries = LAYOUT_READERS[self.layout].read(self.tree, starts)
        for entry in without_annotations(entries) if is_speech else entries:
            if isinstance(entry, RawUtterance):
                mentioned.add(entry.source.path)
                if entry.original:
                    mentioned.add(entry.original.source.path)
            elif self.tree.recordings or not mentioned:
                mentioned.add(entry.path)
            yield entry
        for path in map(self.tree.path, self.tree.recordings):
            if path not in mentioned:
                yield Reject(
                    path, RejectReason.UNLISTED, f"the {self.layout} layout has no row for it"
                )
        if not mentioned and not self.tree.recordings:
            raise ValleError(f"{self._corpus}: the corpus is empty. Add recordings, and list them.")

    def require_all_transcripts_read(self) -> None:
        """Call this before a recogniser writes a text that the corpus may already have."""
        if unread := self._unread_files:
            more = f" (and {len(unread) - 1:,} more)" if len(unread) > 1 else ""
            remedy = "use the layout `raw`" if self.layout == "raw" else "move it out of the corpus"
            raise ValleError(
                f"{self.tree.path(unread[0])}{more} may hold transcripts, and was not read, so "
                "Whisper was not run. Convert it to a metadata.csv with the columns "
                f"file_name,text. If it holds no transcripts, {remedy}."
            )

    @cached_property
    def _unread_files(self) -> list[str]:
        tree, read = self.tree, set(self.starts)
        if self.layout == "raw" and not self._is_detected:
            return []
        if self.layout == "folders":
            read = {text for own in folders.pair_up(tree, self.starts).values() for text in own}
        elif self.layout in ("table", "ljspeech"):  # with the tables of its dev and test parts
            read.update(n for n in tables.beside(tree, self.starts) if split_named(file_of(n)))
        unread = [name for name in tree.others if name not in read and may_hold_transcripts(name)]
        if self.layout not in ("raw", "folders", "table", "ljspeech"):
            # A published layout has many files of its own, but none that is named for a recording.
            stems = {name.rpartition(".")[0] for name in tree.recordings}
            unread = [name for name in unread if name.rpartition(".")[0] in stems]
        paths = ((name, Path(tree.path(name))) for name in unread)
        return [name for name, path in paths if not path.is_file() or path.stat().st_size]


def _layout_of_file(file: Path, layout: str) -> str:
    if layout in (AUTO, "webdataset") and file.suffix.lower() == ".tar":
        return "webdataset"
    is_parquet = layout in (AUTO, "parquet") and file.suffix.lower() == ".parquet"
    if is_parquet and parquet.embeds_audio(str(file)):
        return "parquet"
    if layout == AUTO and file.suffix.lower() == ".tsv" and pairs.is_paired(file):
        return "pairs"
    if layout == AUTO:
        by_name = {"wav.scp": "kaldi", encoded.HEADER: "encoded"}
        return "lhotse" if lhotse.kind_of(file.name) else by_name.get(file.name, "table")
    if not LAYOUT_READERS[layout].names_paths:
        raise ValleError(f"{file}: the {layout} layout is that of a folder. Name the folder.")
    return layout


def _why_not_found(tree: FileTree, layout: str) -> str:
    if layout != AUTO:
        return f"the {layout} layout needs {LAYOUT_READERS[layout].needs}. Choose another, or auto."
    if any(name.endswith((".enc", ".dac", ".qnt.pt", "data.h5")) for name in tree.others):
        return "it holds the codes of e-c-k-e-r/vall-e, and no audio. Use `valle import`."
    if packed := [n for n in tree.others if n.endswith((".zip", ".tgz", ".gz", "bz2", ".xz"))]:
        return f"the corpus is empty, but for {packed[0]}. Unpack that."
    if tree.others:
        return "the corpus is empty: it has no audio. Add WAV, FLAC, MP3, Ogg or Opus recordings."
    return "the corpus is empty. Add recordings."


def apply_corpus_config(corpus: OneCorpus, row: RawUtterance) -> RawUtterance:
    """Add the role, prefix and other settings that the params give its corpus."""
    if corpus.synthetic:
        row = replace(row, may_be_synthetic=True)
    if not isinstance(corpus, OtherCorpus):
        return row
    role = row.role or corpus.role
    return replace(
        row,
        id=f"{corpus.prefix}/{row.id}",
        speaker=f"{corpus.prefix}/{row.speaker}",
        text=None if role == "noise" else row.text,
        role=role,
    )


_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_OF_LIBRISPEECH = re.compile(r"(?i)(train|dev|test)[-_](clean|other)([-_]\d+)?")
_SHARD = re.compile(r"[-_]\d+(?:-of-\d+.*)?\.(?:parquet|tar)$")
_OF_KALDI = {"train_dev": "dev", "train_no_dev": "train", "tr_no_dev": "train"}


def split_named(name: str) -> Split | None:
    """By a word of it, as in `dev-clean`, `eval92` or `cuts_test.jsonl`."""
    words = re.findall(r"[^\W\d_]+", _OF_KALDI.get(name, name).lower())
    named = {_WORDS[word] for word in words if word in _WORDS}
    if len(named) > 1:
        return None if "train" in named else "test"
    return next(iter(named), None)


def corpus_entries(corpus: OneCorpus, listing: CorpusListing) -> Iterator[Entry]:
    """The listing's entries, with their splits and their corpus's settings applied."""
    is_speech = getattr(corpus, "role", None) != "noise"
    has_parts = corpus.own_splits and is_speech
    for entry in (
        _CorpusSplits(corpus, listing).entries() if has_parts else listing.entries(is_speech)
    ):
        yield apply_corpus_config(corpus, entry) if isinstance(entry, RawUtterance) else entry


class _CorpusSplits:
    def __init__(self, corpus: OneCorpus, listing: CorpusListing) -> None:
        self._listing, self._tree = listing, listing.tree
        lists = listing.starts if listing.names_paths else []
        folders = {*map(folder_of, self._tree.recordings), *map(folder_of, lists)}
        self._common = folder_of(os.path.commonprefix(list(folders)))  # noqa: RUF071
        # The main corpus gives the training data, so a further one is held out even if it is a
        # dev or test part and nothing else.
        self._is_further = isinstance(corpus, OtherCorpus) and corpus.role == "train"
        self._whole_part = self._part_of_whole(corpus) if self._is_further else ""
        self._beside_train = {
            "/".join(names[:depth])
            for names in (folder.removeprefix(self._common).split("/") for folder in folders)
            for depth, name in enumerate(names)
            if split_named(name) == "train"
        }
        self._of_folder, self._of_list = cache(self._folder_part), cache(self._list_part)
        self._by_id, self._held_speakers = dict[str, str](), set[str]()
        if listing.layout in ("table", "ljspeech", "common_voice"):
            self._read_tables_beside()

    def entries(self) -> Iterator[Entry]:
        is_only_part = False if self._is_further else None
        for entry in self._listing.entries():
            if not isinstance(entry, RawUtterance) or entry.role:
                yield entry
            elif entry.part and not split_named(entry.part):
                remedy = "write train, dev or test, or set corpus.own_splits to false"
                detail = f"{entry.place}: the split is {entry.part!r}; {remedy}"
                yield Reject(str(entry.source), RejectReason.BAD_ROW, detail)
            elif not (part := self._part(entry)) and entry.speaker in self._held_speakers:
                yield UnusedFile(entry.source.path, "other clips of dev and test speakers")
            else:
                split = split_named(part) or "train"
                if is_only_part is None:
                    is_only_part = split != "train" and self._is_only(part)
                is_trained = split == "train" or is_only_part
                yield entry if is_trained else replace(entry, part=part, role=split)

    def _is_only(self, part: str) -> bool:
        """Whoever names a folder that holds nothing else means to train on it."""
        rows = (entry for entry in self._listing.entries() if isinstance(entry, RawUtterance))
        parts = (_SHARD.sub("", self._part(row).lower()) for row in rows)
        return all(other == _SHARD.sub("", part.lower()) for other in parts)

    def _part(self, row: RawUtterance) -> str:
        """Empty where nothing names one."""
        return (
            row.part
            or self._by_id.get(row.id)
            or self._of_list(row.listing)
            or self._of_folder(folder_of(row.source.path))
            or self._whole_part
        )

    def _part_of_whole(self, corpus: OneCorpus) -> str:
        """By the name of its folder, as in `test-clean` or `ann_test`, or of the only one in it."""
        root = self._tree.origin or self._tree.root
        names = [*self._common.split("/"), root.name, getattr(corpus, "prefix", "")]
        named = (
            name
            for name in names
            if split_named(name) == "test" or split_named(re.split("[-_]", name)[-1])
        )
        in_path = filter(_OF_LIBRISPEECH.fullmatch, [*names, *reversed(root.parts)])
        return next(named, "") or next(in_path, "")

    def _list_part(self, listing: str) -> str:
        if split_named(name := file_of(listing)):
            return name
        return self._of_folder(self._tree.path(folder_of(listing)))

    def _folder_part(self, folder: str) -> str:
        """The outermost that names one. `dev_patel` is a speaker, unless `train` lies beside it."""
        root = self._tree.path("")
        inside = folder.removeprefix(root)
        if not folder.startswith(root) or inside.startswith(("/", ".")):  # as /home/dev/ may be
            return next(filter(_OF_LIBRISPEECH.fullmatch, folder.split("/")), "")
        names = inside.removeprefix(self._common).split("/")
        for depth, name in enumerate(names):
            is_plain = name.lower() in _WORDS or _OF_LIBRISPEECH.fullmatch(name)
            if split_named(name) and (is_plain or "/".join(names[:depth]) in self._beside_train):
                return name
        return ""

    def _read_tables_beside(self) -> None:
        """A table of everything, such as validated.tsv, has its parts in tables beside it."""
        whole = [name for name in self._listing.starts if not split_named(file_of(name))]
        is_common_voice = any(file_of(name) == "validated.tsv" for name in whole)
        trained = set()
        for table in tables.beside(self._tree, whole):
            split = split_named(part := file_of(table))
            if split is None or (split == "train" and not is_common_voice):
                continue
            try:
                for row in tables.utterances(self._tree, table):
                    if split == "train":
                        trained.add(row.speaker)
                        continue
                    self._by_id[row.id] = part
                    if is_common_voice:  # whose parts share no speaker
                        self._held_speakers.add(row.speaker)
            except ValleError:
                stem, _, suffix = part.lower().partition(".")
                if stem in _WORDS and suffix in ("csv", "tsv"):  # others may be anything
                    raise
        self._held_speakers -= trained
