"""Finding the codec that `codec.from` names."""

from pathlib import Path

from valle.errors import ValleError

FOLDER_IN_BUNDLE = "codec"


def pinned_folder(source: Path) -> Path:
    for folder in (source, source / FOLDER_IN_BUNDLE):
        if (folder / "codec.json").is_file():
            return folder
    fault = "holds no codec" if source.exists() else "does not exist"
    raise ValleError(f"{source}: {fault}. Set codec.from to a codec folder or a model bundle.")
