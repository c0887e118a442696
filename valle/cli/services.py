"""valle up, valle down and valle deploy"""

import logging
import os
import shlex
from typing import Annotated

import typer

from valle.storage.state import project_folder, state_folder

log = logging.getLogger(__name__)

Port = Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")]


def up(prefect_port: Port = 4200, mlflow_port: Port = 5000) -> None:
    """Start Prefect, MLflow and a worker in the background, and register the deployments."""
    from valle.operations.checkout import origin_of
    from valle.operations.services import Services
    from valle.tracking.login import USER, password_file

    os.chdir(origin_of(project_folder()).folder)
    services = Services(prefect_port, mlflow_port)
    services.address_from_here()
    from valle.orchestration import deploying

    pool = deploying.pool_names()[0]
    if outdated := services.stop_outdated():
        log.info(
            "Restarting %s, as the password or the folder is new.",
            ", ".join(d.name for d in outdated),
        )
    log.info("Starting Prefect and MLflow.")
    services.start_servers()
    if services.worker in outdated:
        deploying.requeue_stopped_runs()
    log.info("Registering the deployments.")
    deploying.deploy()
    services.start_worker(pool)
    log_in = f". {shlex.quote(str(services.write_shell_login()))}"
    print(f"Prefect:  {services.url(services.prefect)} (log in with {USER}:PASSWORD)")
    print(f"MLflow:   {services.url(services.mlflow)} (log in as {USER})")
    print(f"Password: cat {shlex.quote(str(password_file()))}")
    print(f"Logs:     {services.worker.folder}")
    print(f"Try:      {log_in} && prefect deployment run retrain/nightly")


def down() -> None:
    """Stop what `valle up` started. A training saves, and goes on after the next `valle up`."""
    from valle.operations.services import Services

    services = Services()
    stopped = ["worker"] if services.worker.stop() else []
    try:
        if stopped and services.prefect.process():
            services.address_from_here()
            from valle.orchestration.deploying import requeue_stopped_runs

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
    from valle.operations.services import Services
    from valle.tracking.login import is_same_server

    os.chdir(project_folder())
    os.environ.setdefault("DO_NOT_TRACK", "1")
    if own := (services := Services()).prefect.url():
        named = os.environ.get("PREFECT_API_URL")
        if not named or is_same_server(named, f"{own}/api"):
            services.address_from_here()
    from valle.orchestration import deploying

    deploying.deploy()
    print(f"Deployed to the work pool {', '.join(deploying.pool_names())}.")
