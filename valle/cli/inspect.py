"""valle inspect"""

import json
import logging
from typing import Annotated

import typer

from valle.cli.terminal import printable
from valle.errors import ValleError

log = logging.getLogger(__name__)

_REJECTS_SHOWN = 20


def inspect(
    corpus: Annotated[
        str, typer.Argument(metavar="CORPUS", help="A folder or a table: a path or an s3:// URL.")
    ],
    as_json: Annotated[
        bool, typer.Option("--json", help="Print the summary and every reject as JSON.")
    ] = False,
    rows: Annotated[bool, typer.Option("--rows", help="Print the manifest as JSON Lines.")] = False,
    language: Annotated[str | None, typer.Option(help="Default: the project's, or en-us.")] = None,
) -> None:
    """Show what a corpus holds, and why anything is left out.

    In a project folder, the filters of its params.yaml apply.
    """
    from valle.corpus.manifest import manifest_row
    from valle.corpus.snapshot import local_copy
    from valle.corpus.splits import assign_splits
    from valle.corpus.survey import survey
    from valle.params import PARAMS_FILE, Params, read_params
    from valle.storage.state import Memo

    if as_json and rows:
        raise ValleError("--json and --rows print different things. Give one of them.")
    params = read_params() if PARAMS_FILE.is_file() else Params()
    source = params.corpus.model_copy(
        update={"path": local_copy(corpus), "language": language or params.corpus.language}
    )
    with Memo(None) as memo:
        found = survey(source, params.metadata, memo)
    speakers = {utterance.speaker for utterance in found.utterances}
    hours = sum(utterance.duration for utterance in found.utterances) / 3600
    rejected = [reject.row() for reject in found.rejects]

    if as_json:
        summary = {"utterances": len(found.utterances), "speakers": len(speakers), "hours": hours}
        print(json.dumps(summary | {"rejected": rejected}, indent=2))
    elif not rows:
        size = f"utterances: {len(found.utterances)}, speakers: {len(speakers)}, hours: {hours:.2f}"
        print(f"{size}, left out: {len(rejected)}")
        for reject in rejected[:_REJECTS_SHOWN]:
            print(printable(f"  {reject['path']}: {reject['reason']}"))
        if len(rejected) > _REJECTS_SHOWN:
            print(f"  and {len(rejected) - _REJECTS_SHOWN} more, which --json lists")
    found.require_any(corpus)

    try:
        manifest = [manifest_row(u) for u in assign_splits(found.utterances, params.metadata)]
    except ValleError as error:
        log.warning("%s", error)
        manifest = [manifest_row(utterance) | {"split": None} for utterance in found.utterances]
    if rows:
        print("\n".join(map(json.dumps, manifest)))
        if rejected:
            log.warning("%d left out:\n%s", len(rejected), "\n".join(found.reject_counts()))
