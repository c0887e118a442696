"""Loading the project's text frontend for the stages."""

from valle.errors import ValleError
from valle.pipeline import paths
from valle.text.config import FrontendSpec, TextConfig
from valle.text.frontend import load_frontend_spec


def load_project_spelling(config: TextConfig) -> FrontendSpec:
    if config.pieces and not paths.PIECES.is_file():
        raise ValleError(f"{paths.PIECES}: the pieces are not learnt yet. Run `dvc repro`.")
    return load_frontend_spec(config, paths.PIECES.read_bytes() if config.pieces else None)
