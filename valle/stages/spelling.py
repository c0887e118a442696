"""How the stages read texts."""

from valle.errors import ValleError
from valle.stages import places
from valle.text.config import Spelling, TextConfig
from valle.text.spelling import read_spelling


def spelling_of(config: TextConfig) -> Spelling:
    if config.pieces and not places.PIECES.is_file():
        raise ValleError(f"{places.PIECES}: the pieces are not learnt yet. Run `dvc repro`.")
    return read_spelling(config, places.PIECES.read_bytes() if config.pieces else None)
