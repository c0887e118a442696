"""Finding a corpus's files, and reading its text files."""

import codecs
import os
from pathlib import Path

from valle.errors import ValleError

AUDIO_SUFFIXES = (".wav", ".flac", ".mp3", ".ogg", ".opus")
# Listed too, so that they are rejected with a reason and not passed over.
_OTHER_AUDIO_SUFFIXES = (".m4a", ".aac", ".wma", ".aif", ".aiff", ".webm")


LAYOUTS = "a metadata.csv with the header file_name,text,speaker, or a .txt beside each recording"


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


def visible_files(root: Path) -> list[Path]:
    """Every file below `root`, through links, except hidden ones."""

    def refuse(error: OSError) -> None:
        raise ValleError(f"{error.filename}: {error.strerror}. Make the folder readable.")

    found, visited = [], set()
    for folder, subfolders, names in os.walk(root, onerror=refuse, followlinks=True):
        if (real := os.path.realpath(folder)) in visited:
            subfolders.clear()
            continue
        visited.add(real)
        subfolders[:] = sorted(n for n in subfolders if not n.startswith((".", "__MACOSX")))
        found += [Path(folder, name) for name in names if not name.startswith(".")]
    return sorted(found)


def is_audio(path: Path) -> bool:
    return path.suffix.lower() in AUDIO_SUFFIXES + _OTHER_AUDIO_SUFFIXES


def read_text(path: Path) -> str:
    """UTF-8, or what a byte-order mark declares. Any other encoding would be a guess."""
    content = path.read_bytes()
    encoding = "utf-8-sig"
    if content.startswith((codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE)):
        encoding = "utf-32"
    elif content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    try:
        text = content.decode(encoding)
    except UnicodeDecodeError as error:
        line = content.count(b"\n", 0, error.start) + 1
        raise ValleError(f"{path}, line {line}: not UTF-8. Save the file as UTF-8.") from error
    if "\0" in text:
        raise ValleError(f"{path}: holds NUL bytes. Save the file as UTF-8 text.")
    return text.replace("\r\n", "\n").replace("\r", "\n").removesuffix("\x1a")
