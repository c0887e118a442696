"""Finding the codec that `codec.from` names."""

from pathlib import Path

from valle.errors import ValleError

FOLDER_IN_BUNDLE = "codec"


def pinned_folder(source: Path) -> Path:
    for folder in (source, source / FOLDER_IN_BUNDLE):
        if (folder / "codec.json").is_file():
            return folder
    raise ValleError(
        f"{source}: holds no codec. Set codec.from to a codec folder or a model bundle."
    )
