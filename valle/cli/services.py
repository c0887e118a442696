"""Commands that run servers: serve, up, down and deploy."""

import logging
import os
import shlex
from typing import Annotated

import typer

from valle.cli.options import AnyModel, Int8, LexiconFile
from valle.errors import ValleError
from valle.serve.options import API_KEY, ServerOptions
from valle.storage.state import project_folder, state_folder

log = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")]


def serve(
    model: AnyModel = None,
    host: Annotated[
        str, typer.Option(help=f"Any but loopback needs {API_KEY}.")
    ] = ServerOptions.host,
    port: Annotated[
        int, typer.Option(min=0, max=65535, help="0 takes a free one.")
    ] = ServerOptions.port,
    max_requests: Annotated[
        int, typer.Option(min=1, help="Running or queued. Further requests get 429.")
    ] = ServerOptions.max_requests,
    max_characters: Annotated[
        int, typer.Option(min=1, help="The limit for one text.")
    ] = ServerOptions.max_characters,
    max_upload_mb: Annotated[
        int, typer.Option(min=1, help="The limit for one request.")
    ] = ServerOptions.max_upload_mb,
    poll_seconds: Annotated[
        float, typer.Option(min=0.1, max=86400, help="How often to check a models:/ alias.")
    ] = ServerOptions.poll_seconds,
    int8: Int8 = False,
    adapters: Annotated[
        list[str] | None,
        typer.Option(
            "--adapter", metavar="NAME=ADDRESS", help="An adapter for requests. May be repeated."
        ),
    ] = None,
    lexicon: LexiconFile = None,
    origins: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-origin",
            metavar="URL",
            help="A site whose pages may call it, such as http://localhost:3000. May be repeated.",
        ),
    ] = None,
) -> None:
    """Serve a model through OpenAI's speech API, with a page to listen on."""
    from valle.addresses import default_model
    from valle.serve.startup import serve

    named = {name: at for name, _, at in (each.partition("=") for each in adapters or [])}
    if len(named) < len(adapters or []) or not all([*named, *named.values()]):
        raise ValleError("Give each adapter a name of its own, as in --adapter ana=models:/ana/1.")
    limits = (max_requests, max_characters, max_upload_mb)
    serve(
        ServerOptions(
            model or default_model(),
            host,
            port,
            *limits,
            poll_seconds,
            int8,
            named,
            lexicon,
            tuple(origins or ()),
        )
    )


def up(prefect_port: Port = 4200, mlflow_port: Port = 5000) -> None:
    """Start Prefect, MLflow and a worker in the background, and register the deployments."""
    from valle.ops.services import Services
    from valle.ops.workspace import find_repo
    from valle.tracking.store import USER, password_file

    os.chdir(find_repo(project_folder()).folder)
    services = Services(prefect_port, mlflow_port)
    services.export_settings()
    from valle.orchestration import deployments

    pool = deployments.pool_names()[0]
    if outdated := services.stop_outdated():
        log.info(
            "Restarting %s, because the password or the folder has changed.",
            ", ".join(d.name for d in outdated),
        )
    log.info("Starting Prefect and MLflow.")
    services.start_servers()
    if services.worker in outdated:
        deployments.requeue_stopped_runs()
    log.info("Registering the deployments.")
    deployments.deploy()
    services.start_worker(pool)
    log_in = f". {shlex.quote(str(services.write_shell_login()))}"
    print(f"Prefect:  {services.url(services.prefect)} (log in with {USER}:PASSWORD)")
    print(f"MLflow:   {services.url(services.mlflow)} (log in as {USER})")
    print(f"Password: cat {shlex.quote(str(password_file()))}")
    print(f"Logs:     {services.worker.folder}")
    print(f"Try:      {log_in} && prefect deployment run retrain/nightly")


def down() -> None:
    """Stop what `valle up` started. A training saves, and goes on after the next `valle up`."""
    from valle.ops.services import Services

    services = Services()
    stopped = ["worker"] if services.worker.stop() else []
    try:
        if stopped and services.prefect.process():
            services.export_settings()
            from valle.orchestration.deployments import requeue_stopped_runs

            requeue_stopped_runs()
    finally:
        stopped += [server.name for server in (services.prefect, services.mlflow) if server.stop()]
    print(
        f"Stopped {', '.join(stopped)}."
        if stopped
        else f"Nothing was running for {state_folder()}."
    )


def deploy() -> None:
    """Register prefect.yaml with the server at PREFECT_API_URL, or that of `valle up`."""
    from valle.ops.services import Services
    from valle.tracking.store import is_same_server

    os.chdir(project_folder())
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if own := (services := Services()).prefect.url():
        named = os.environ.get("PREFECT_API_URL")
        if not named or is_same_server(named, f"{own}/api"):
            services.export_settings()
    from valle.orchestration import deployments

    deployments.deploy()
    print(f"Deployed to the work pool {', '.join(deployments.pool_names())}.")
