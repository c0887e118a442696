"""A real S3 server on loopback. The tests use it too."""

import os
import secrets
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.pipeline.shell import command_environment

BUCKET = "speech"


def free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        probes = [stack.enter_context(socket.socket()) for _ in range(count)]
        for probe in probes:
            probe.bind(("127.0.0.1", 0))
        return [probe.getsockname()[1] for probe in probes]


def program(name: str) -> str:
    if (found := shutil.which(name, path=command_environment()["PATH"])) is None:
        raise ValleError(f"{name} is not installed. docs/performance.md says where to get it.")
    return found


def s3_client(settings: dict[str, str]) -> Any:
    import boto3

    keys = (settings["AWS_ACCESS_KEY_ID"], settings["AWS_SECRET_ACCESS_KEY"])
    session = boto3.Session(*keys, region_name=settings["AWS_DEFAULT_REGION"])
    return session.client("s3", endpoint_url=settings["AWS_ENDPOINT_URL"])


@contextmanager
def s3_server(folder: Path) -> Iterator[dict[str, str]]:
    """SeaweedFS, with an empty bucket. Yields the environment that its clients need."""
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    settings = {
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{ports['s3.port']}",
        "AWS_ACCESS_KEY_ID": secrets.token_hex(8),
        "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_EC2_METADATA_DISABLED": "true",
    }
    options = {"dir": folder, "ip": "127.0.0.1", "s3.port.iceberg": 0, "master.peers": "none"}
    options |= ports | {
        "master.volumeSizeLimitMB": 256,
        "volume.max": 64,
        "volume.minFreeSpace": "100MiB",
    }
    command = [program("weed"), "server", "-s3", *(f"-{k}={v}" for k, v in options.items())]
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / "log").open("w") as log:
        server = subprocess.Popen(
            command, cwd=folder, env=os.environ | settings, stdout=log, stderr=log
        )
    try:
        await_port(ports["s3.port"], server)
        s3_client(settings).create_bucket(Bucket=BUCKET)
        yield settings
    finally:
        server.kill()
        server.wait()


def await_port(port: int, server: "subprocess.Popen[bytes]") -> None:
    deadline = time.monotonic() + 180
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if probe.connect_ex(("127.0.0.1", port)) == 0:
                return
        time.sleep(0.2)
    raise ValleError(f"{server.args!r} did not start.")
