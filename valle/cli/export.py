"""valle export"""

from typing import Annotated

import typer

from valle.cli.options import MODEL, Model
from valle.redaction import printable


def export(
    target: Annotated[str, typer.Argument(metavar="TARGET", help="A new folder or s3:// URL.")],
    model: Model = MODEL,
) -> None:
    """Copy a model with its codec's weights, so that it speaks without a network."""
    from valle.addresses import copy_model

    copy_model(model, target, with_codec=True)
    print(printable(target))
