"""Finding the recording that a table or manifest names."""

import os
import posixpath
import re
import unicodedata
from collections import defaultdict
from functools import cached_property

from valle.corpus.records import RejectReason, RowError
from valle.corpus.tree import FileTree, file_of, folder_of, strip_audio_suffix

_ELSEWHERE = re.compile(r"/|[A-Za-z]:/|\.\./|~/")
_URL = re.compile(r"[a-z][a-z0-9+]+://")
_PLACEHOLDER = re.compile(r"(?i)(?:\./)?dummy\d*/(.+)")
_FOLDERS_UP = 4


def _match_key(name: str) -> str:
    return strip_audio_suffix(name if name.isascii() else unicodedata.normalize("NFC", name))


class AudioLocator:
    """Finds the file that a row names, and returns its name for `FileTree.path`."""

    def __init__(self, tree: FileTree) -> None:
        self._files = tree.recordings + [name for name in tree.others if name.endswith(".zip")]
        self._tree, self._exact = tree, set(self._files)
        self._root = f"{os.path.abspath(tree.origin or tree.root)}/"  # noqa: PTH100 - for `..`

    def locate(self, written: str, listing: str, speaker: str | None = None) -> str:
        """`listing` is the name of the file in which the path is `written`."""
        written, folder = written.removeprefix("file://").replace("\\", "/"), folder_of(listing)
        if _URL.match(written):
            raise RowError("an address, not a file; download it", RejectReason.NO_AUDIO, written)
        name = posixpath.normpath(posixpath.join(folder, written)).removeprefix(self._root)
        found = self._as_written(name) or self._moved(written, folder)
        found = found or self._by_ending(written, folder, speaker) or self._above(written, folder)
        found = found or self._below_placeholder(written, folder, speaker)
        if found is None:
            raise RowError("", RejectReason.NO_AUDIO, self._tree.path(name))
        return found

    def knows(self, written: str, listing: str) -> bool:
        try:
            return bool(written and self.locate(written, listing))
        except RowError:
            return False

    def _as_written(self, name: str) -> str | None:
        if name in self._exact or os.path.isfile(self._tree.path(name)):  # noqa: PTH113
            return name
        return self._by_match_key.get(_match_key(name))

    def _moved(self, written: str, folder: str) -> str | None:
        """A path from another machine ends in the path from the listing, or from the root."""
        parts = _match_key(written).split("/") if _ELSEWHERE.match(written) else []
        tails = ("/".join(parts[start:]) for start in range(1, len(parts)))
        names = (at + tail for tail in tails for at in (folder, "") if self._suffices(tail, at))
        found = map(self._by_match_key.get, names)
        return next(filter(None, found), None)

    def _suffices(self, tail: str, folder: str) -> bool:
        """Beside folders such as ann/, a bare 001.wav is not the one that bob/001.wav means."""
        return "/" in tail or folder not in self._parents_of_audio

    def _by_ending(self, written: str, folder: str, speaker: str | None) -> str | None:
        """The listing leaves out a folder such as wavs/. All that it does give must agree."""
        wanted = _match_key(posixpath.normpath(written)).lower()
        if _ELSEWHERE.match(written):  # the folder of the file must agree, at least
            wanted = "/".join(wanted.split("/")[-2:])
        fitting = [
            name
            for name in self._by_stem.get(file_of(wanted), ())
            if _match_key(self._root + name).lower().endswith(f"/{wanted}")
        ]
        if "/" not in wanted and folder in self._folders_with_audio:
            fitting = [name for name in fitting if name.startswith(folder)]
        if len(fitting) > 1:
            fitting = [name for name in fitting if f"/{speaker}/" in f"/{name}"] or fitting
        if len(set(map(strip_audio_suffix, fitting))) > 1:
            raise RowError(f"{written} could be {fitting[0]} or {fitting[1]}; give its folder")
        return fitting[0] if fitting else None

    def _above(self, written: str, folder: str) -> str | None:
        """Kaldi, NeMo and lhotse write paths from the folder in which their recipe runs."""
        first, slash, _ = posixpath.normpath(written).partition("/")
        if not slash or os.path.lexists(self._tree.path(folder + first)):
            return None
        ups = (posixpath.normpath(folder + "../" * n + written) for n in range(1, _FOLDERS_UP + 1))
        return next((up for up in ups if os.path.isfile(self._tree.path(up))), None)  # noqa: PTH113

    def _below_placeholder(self, written: str, folder: str, speaker: str | None) -> str | None:
        """VITS's lists begin each path with a link, such as DUMMY2, that the user is to make."""
        if not (match := _PLACEHOLDER.fullmatch(written)):
            return None
        found, name = self._by_ending(match[1], folder, speaker), file_of(match[1])
        if not found and name.startswith(folder_of(match[1]).replace("/", "_")):  # p225/p225_001
            return self._by_ending(name, folder, speaker)
        return found

    @cached_property
    def _by_match_key(self) -> dict[str, str]:
        return {_match_key(name): name for name in reversed(self._files)}

    @cached_property
    def _by_stem(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for name in self._files:
            found[_match_key(file_of(name)).lower()].append(name)
        return found

    @cached_property
    def _folders_with_audio(self) -> set[str]:
        folders = {folder_of(name) for name in self._files}
        return {f[: i + 1] for f in folders for i, character in enumerate(f) if character == "/"}

    @cached_property
    def _parents_of_audio(self) -> set[str]:
        return {folder_of(folder[:-1]) for folder in self._folders_with_audio}
