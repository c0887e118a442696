"""The files of a corpus, listed once. Names are strings: millions of Paths would be slow."""

import os
import re
from collections.abc import Iterator
from functools import lru_cache
from pathlib import Path

from valle.audio.io import SOUND_SUFFIXES, VIDEO_SUFFIXES
from valle.errors import ValleError
from valle.storage.files import write_bytes

AUDIO_SUFFIXES = (*SOUND_SUFFIXES, *VIDEO_SUFFIXES)
ONLY_SPEAKER = "speaker"

# Folders that say what their files are, or what they are for, and not who speaks.
_TYPE_FOLDERS = frozenset(
    {
        *("audio", "audios", "clips", "recordings", "flac", "mp3", "wav", "wavs", "wav16", "wav48"),
        *("lab", "labs", "srt", "subtitles", "text", "texts", "transcripts", "txt"),
        *("json", "jsons", "labels", "textgrid", "textgrids", "transcriptions", "vtt"),
    }
)
_SPLIT_FOLDERS = frozenset({"data", "dev", "test", "train", "val", "valid", "validation", "..", ""})
# Files that cannot be transcripts. Any other file may be one.
_NO_TRANSCRIPTS = (
    *(".jpg", ".jpeg", ".png", ".gif", ".webp", ".bmp", ".svg", ".ico"),
    *(".pk", ".pkf", ".sfk", ".asd", ".reapeaks", ".peak", ".npy", ".npz", ".pt", ".mid", ".f0"),
    *(".m3u", ".m3u8", ".pls", ".md5", ".sha1", ".sha256", ".sfv", ".torrent", ".url", ".lnk"),
    *VIDEO_SUFFIXES,
    *(".py", ".sh", ".bat", ".dvc", ".ini", "thumbs.db", ".info.json", ".description"),
)
_ABOUT_THE_CORPUS = re.compile(
    r"(?i)readme|licen[cs]e|copying|(?:citation|changelog|attribution|(?:md5|sha\d+)sums?)\b"
)
_ORIGIN, _OUTSIDE = ".valle-origin", ".valle-outside"  # of a snapshot: hidden, and so not listed


class FileTree:
    def __init__(self, root: Path) -> None:
        self.root, self._prefix = root, "" if root == Path() else f"{root}/"
        self.origin = origin_of(root)  # the folder of which it is a snapshot
        self.names = sorted(_visible_names(root))
        self.recordings = _without_source_videos([name for name in self.names if is_audio(name)])
        recorded = set(self.recordings)
        self.others = [name for name in self.names if name not in recorded]

    def path(self, name: str) -> str:
        """`name` starts at the root, unless it is absolute."""
        if name.startswith(("/", "..")):
            if self.origin:
                return self._prefix + snapshot_path(self.origin, name)
            return os.path.normpath(self.root / name)
        return self._prefix + name


def corpus_root(path: Path) -> Path:
    if not path.exists():
        if path.parts and path.parts[0].endswith(":"):
            raise ValleError(
                f"{path.parts[0]}// addresses cannot be read. Name a folder, or an s3:// URL."
            )
        raise ValleError(
            f"{path}: no such corpus. Name a folder of recordings (corpus.path in params.yaml)."
        )
    return path if path.is_dir() else path.parent


def require_outside_project(corpus: Path, project: Path) -> None:
    """Otherwise the project's own audio would be read as part of the corpus."""
    if project.resolve().is_relative_to(corpus_root(corpus).resolve()):
        raise ValleError(f"{corpus}: the corpus holds the project itself. Give it its own folder.")


def _without_source_videos(names: list[str]) -> list[str]:
    """A video whose sound was extracted to a file beside it is the same recording."""
    if not (videos := {name for name in names if name.lower().endswith(VIDEO_SUFFIXES)}):
        return names
    stems = {strip_audio_suffix(name) for name in names if name not in videos}
    return [name for name in names if name not in videos or strip_audio_suffix(name) not in stems]


def is_audio(name: str) -> bool:
    return name.lower().endswith(AUDIO_SUFFIXES)


def may_hold_transcripts(name: str) -> bool:
    is_about = _ABOUT_THE_CORPUS.match(name, name.rfind("/") + 1)
    return not is_about and not name.lower().endswith(_NO_TRANSCRIPTS)


def strip_audio_suffix(name: str) -> str:
    """Without an audio suffix. Any other dot may be part of an id."""
    return name.rpartition(".")[0] if is_audio(name) else name


def folder_of(name: str) -> str:
    """With its last slash, or empty."""
    return name[: name.rfind("/") + 1]


def file_of(name: str) -> str:
    return name[name.rfind("/") + 1 :]


def strip_type_folders(name: str) -> str:
    """The same for wav/ann/1 and txt/ann/1."""
    *folders, file = name.split("/")
    return "/".join([*(folder for folder in folders if folder.lower() not in _TYPE_FOLDERS), file])


def speaker_of(name: str) -> str:
    return _speaker_in(folder_of(name))


@lru_cache(maxsize=1024)
def _speaker_in(folder: str) -> str:
    folders = [
        f for f in strip_type_folders(folder).split("/")[:-1] if f.lower() not in _SPLIT_FOLDERS
    ]
    return "/".join(folders[-1:] if folder.startswith("/") else folders) or ONLY_SPEAKER


def _visible_names(root: Path) -> Iterator[str]:
    """Every file below `root`, through links, except hidden ones."""

    def refuse(error: OSError) -> None:
        raise ValleError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    visited = set()
    for folder, subfolders, files in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        inside = "".join(f"{part}/" for part in Path(folder).relative_to(root).parts)
        yield from (inside + file for file in files if not file.startswith("."))


def record_origin(snapshot: Path, origin: Path) -> None:
    """So that the paths in the snapshot's table mean what they meant at `origin`."""
    write_bytes(snapshot / _ORIGIN, os.fsencode(origin))


def origin_of(root: Path) -> Path | None:
    """None for a folder that is no snapshot."""
    note = root / _ORIGIN
    return Path(os.fsdecode(note.read_bytes())) if note.is_file() else None


def snapshot_path(origin: Path, name: str) -> str:
    """`name` starts at `origin`, unless it is absolute."""
    path = os.path.normpath(os.path.join(origin, name))  # noqa: PTH118 - a Path would be slow
    inside = path.removeprefix(f"{origin}/")
    return inside if inside != path else _OUTSIDE + path
