"""valle up, valle down and valle deploy"""

import os
from pathlib import Path
from typing import Annotated

import typer

Port = Annotated[int, typer.Option(min=1, max=65535, help="On 127.0.0.1.")]


def up(prefect_port: Port = 4200, mlflow_port: Port = 5000) -> None:
    """Start Prefect, MLflow and a worker in the background, and register the deployments."""
    from valle.operations.checkout import origin_of
    from valle.operations.services import Services

    origin_of(Path.cwd())
    services = Services(prefect_port, mlflow_port)
    os.environ.update(services.settings())  # Prefect reads them as it is imported
    from valle.orchestration import deploying

    pool = deploying.pool_names()[0]
    services.start_servers()
    deploying.deploy()
    services.start_worker(pool)
    print(f"Prefect:  {services.url(services.prefect)}\nMLflow:   {services.url(services.mlflow)}")
    print(f"Logs:     {services.worker.folder}")
    api = f"PREFECT_API_URL={os.environ['PREFECT_API_URL']}"
    print(f"Try:      {api} prefect deployment run retrain/nightly")


def down() -> None:
    """Stop what `valle up` started. A training saves first."""
    from valle.operations.services import Services

    stopped = Services().stop()
    print(f"Stopped {', '.join(stopped)}." if stopped else "Nothing was running.")


def deploy() -> None:
    """Register prefect.yaml's deployments with the server at PREFECT_API_URL."""
    os.environ.setdefault("DO_NOT_TRACK", "1")
    from valle.orchestration import deploying

    deploying.deploy()
    print(f"Deployed to the work pool {', '.join(deploying.pool_names())}.")
