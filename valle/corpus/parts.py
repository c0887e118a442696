"""A corpus's own train, dev and test parts, as its rows, lists and folders name them."""

import os
import re
from collections.abc import Iterator
from dataclasses import replace
from functools import cache

from valle.corpus.config import OneCorpus
from valle.corpus.layouts import tables
from valle.corpus.listing import Listing, within
from valle.corpus.records import Claim, Entry, Fault, Reject, Spare, Split
from valle.corpus.tree import file_of, folder_of
from valle.errors import ValleError

_WORDS: dict[str, Split] = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "devel", "development", "val", "valid", "validation"), "validation"),
    **dict.fromkeys(("test", "testing", "eval", "evaluation"), "test"),
}
_OF_LIBRISPEECH = re.compile(r"(?i)(train|dev|test)[-_](clean|other)([-_]\d+)?")
_OF_KALDI = {"train_dev": "dev", "train_no_dev": "train", "tr_no_dev": "train"}


def split_named(name: str) -> Split | None:
    """By a word of it, as in `dev-clean`, `eval92` or `cuts_test.jsonl`."""
    words = re.findall(r"[^\W\d_]+", _OF_KALDI.get(name, name).lower())
    named = {_WORDS[word] for word in words if word in _WORDS}
    if len(named) > 1:
        return None if "train" in named else "test"
    return next(iter(named), None)


def entries_of(corpus: OneCorpus, listing: Listing) -> Iterator[Entry]:
    """Each claim with all that its part and its corpus's params say of it."""
    has_parts = corpus.own_splits and getattr(corpus, "role", None) != "noise"
    for entry in _Parts(listing).entries() if has_parts else listing.entries():
        yield within(corpus, entry) if isinstance(entry, Claim) else entry


class _Parts:
    def __init__(self, listing: Listing) -> None:
        self._listing, self._tree = listing, listing.tree
        lists = listing.starts if listing.names_paths else []
        folders = {*map(folder_of, self._tree.recordings), *map(folder_of, lists)}
        self._common = folder_of(os.path.commonprefix(list(folders)))  # noqa: RUF071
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
        is_only_part: bool | None = None
        for entry in self._listing.entries():
            if not isinstance(entry, Claim) or entry.role:
                yield entry
            elif entry.part and not split_named(entry.part):
                remedy = "write train, dev or test, or set corpus.own_splits to false"
                detail = f"{entry.place}: the split is {entry.part!r}; {remedy}"
                yield Reject(str(entry.source), Fault.BAD_ROW, detail)
            elif not (part := self._part(entry)) and entry.speaker in self._held_speakers:
                yield Spare(entry.source.path, "other clips of dev and test speakers")
            else:
                split = split_named(part) or "train"
                if is_only_part is None:
                    is_only_part = split != "train" and self._is_only(part)
                is_trained = split == "train" or is_only_part
                yield entry if is_trained else replace(entry, part=part, role=split)

    def _is_only(self, part: str) -> bool:
        """Whoever names a folder that holds nothing else means to train on it."""
        claims = (entry for entry in self._listing.entries() if isinstance(entry, Claim))
        return all(self._part(claim).lower() == part.lower() for claim in claims)

    def _part(self, claim: Claim) -> str:
        """Empty where nothing names one."""
        return (
            claim.part
            or self._by_id.get(claim.id)
            or self._of_list(claim.listing)
            or self._of_folder(folder_of(claim.source.path))
        )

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
                for claim in tables.claims(self._tree, table):
                    if split == "train":
                        trained.add(claim.speaker)
                        continue
                    self._by_id[claim.id] = part
                    if is_common_voice:  # whose parts share no speaker
                        self._held_speakers.add(claim.speaker)
            except ValleError:
                stem, _, suffix = part.lower().partition(".")
                if stem in _WORDS and suffix in ("csv", "tsv"):  # others may be anything
                    raise
        self._held_speakers -= trained
