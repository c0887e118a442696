"""valle serve"""

from typing import Annotated

import typer

from valle.cli.options import MODEL, Int8, Model
from valle.errors import ValleError
from valle.serve.options import API_KEY, Options


def serve(
    model: Model = MODEL,
    host: Annotated[str, typer.Option(help=f"Any but loopback needs {API_KEY}.")] = Options.host,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")] = Options.port,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Speaking or waiting. More get 429.")
    ] = Options.max_requests,
    max_characters: Annotated[
        int, typer.Option(min=1, help="Of one text.")
    ] = Options.max_characters,
    max_upload_mb: Annotated[
        int, typer.Option(min=1, help="Of one request.")
    ] = Options.max_upload_mb,
    poll_seconds: Annotated[
        float, typer.Option(min=0.1, max=86400, help="Between looks at a models:/ alias.")
    ] = Options.poll_seconds,
    int8: Int8 = False,
    adapters: Annotated[
        list[str] | None,
        typer.Option(
            "--adapter", metavar="NAME=ADDRESS", help="One that requests can name. May be repeated."
        ),
    ] = None,
) -> None:
    """Serve a model through OpenAI's speech API, with a page to listen on."""
    from valle.serve.running import serve

    named = {name: at for name, _, at in (each.partition("=") for each in adapters or [])}
    if len(named) < len(adapters or []) or not all([*named, *named.values()]):
        raise ValleError("Give each adapter a name of its own, as in --adapter ana=models:/ana/1.")
    limits = (max_requests, max_characters, max_upload_mb)
    serve(Options(model, host, port, *limits, poll_seconds, int8, named))
