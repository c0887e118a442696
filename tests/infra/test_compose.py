"""The Compose file, checked by Compose, and its commands run without Docker."""

import json
import os
import re
import secrets
import shutil
import socket
import ssl
import subprocess
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest

from benchmarks.servers import await_port, free_ports, program, s3_client
from tests.projects import REPOSITORY, output_of, run_module, valle, write_params
from tests.whistling import RECIPE, recordings
from valle import ValleError, load
from valle.ops.services import Daemon
from valle.pipeline.presets import Preset
from valle.pipeline.scaffold import create_project
from valle.pipeline.shell import command_environment

PASSWORDS = [f"{server}_PASSWORD" for server in ("MLFLOW", "POSTGRES", "PREFECT")]
PASSWORDS += ["S3_ACCESS_KEY", "S3_SECRET_KEY"]
PORTS = [4200, 5000, 5432, 8080, 8333, 8888, 9333]


def installed(name):
    try:
        return program(name)
    except ValleError as error:
        pytest.skip(str(error))


def compose_config(values):
    Path("env").write_text("".join(f"{name}={value}\n" for name, value in values.items()))
    files = ["--file", REPOSITORY / "infra/compose.yaml", "--env-file", "env"]
    command = [installed("docker-compose"), *files, "config", "--format", "json"]
    return subprocess.run(command, capture_output=True, text=True)


@pytest.fixture
def values(tmp_path):
    project = {"VALLE_PROJECT": tmp_path / "project", "VALLE_UID": 1000}
    return project | {name: secrets.token_hex(12) for name in PASSWORDS}


def test_every_port_is_on_loopback_and_no_password_is_in_a_command(values):
    services = json.loads(output_of(compose_config(values)))["services"]
    ports = [port for service in services.values() for port in service.get("ports", [])]
    assert [port["host_ip"] for port in ports] == ["127.0.0.1"] * 3
    commands = json.dumps([service.get("command") for service in services.values()])
    assert not [name for name in PASSWORDS if values[name] in commands]


@pytest.mark.parametrize("name", PASSWORDS)
def test_no_password_has_a_default(values, name):
    assert f"\n{name}=\n" in (REPOSITORY / "infra/env.example").read_text()
    result = compose_config(values | {name: ""})
    assert result.returncode
    assert name in result.stderr


def on_this_host(text, ports, folder):
    """Every host becomes loopback, every port a free one, and every mount a folder."""
    text = re.sub(r"\b(postgres|s3|mlflow|prefect)(?=:\d{4})|0\.0\.0\.0", "127.0.0.1", text)
    text = re.sub(r"(?<=[:=])\d{4}\b", lambda port: str(ports.get(int(port[0]), port[0])), text)
    text = re.sub('(?<=[="])/data', str(folder), text).replace('"/project', f'"{folder}/project')
    return json.loads(text.replace("/opt/valle", str(REPOSITORY)))


def start_postgres(stack, config, port):
    """As its image does. It refuses to run as root."""
    settings, user = config["services"]["postgres"]["environment"], os.geteuid() == 0 and "nobody"
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    (folder / "password").write_text(settings["POSTGRES_PASSWORD"])
    if user:
        shutil.chown(folder, user)
    owner, tools = {"user": user or None, "cwd": folder}, Path(installed("initdb")).resolve().parent
    first = ["-U", settings["POSTGRES_USER"], "--pwfile=password", "--auth=scram-sha-256", "data"]
    subprocess.run([tools / "initdb", *first], check=True, **owner)
    listen = ["-h", "127.0.0.1", "-p", str(port)]
    server = subprocess.Popen([tools / "postgres", "-D", "data", "-k", folder, *listen], **owner)
    stack.callback(server.wait)
    stack.callback(server.terminate)
    await_port(port, server)
    time.sleep(2)
    subprocess.run(
        [
            tools / "psql",
            *listen,
            "-v",
            "ON_ERROR_STOP=1",
            "-U",
            settings["POSTGRES_USER"],
            "postgres",
        ],
        input=config["configs"]["databases"]["content"].encode(),
        env=os.environ | {"PGPASSWORD": settings["POSTGRES_PASSWORD"]},
        check=True,
    )


def assert_needs_a_certificate(port, server_certificate):
    context = ssl.create_default_context(cafile=server_certificate)
    context.check_hostname = False
    context.set_alpn_protocols(["h2"])
    with (
        context.wrap_socket(socket.create_connection(("127.0.0.1", port), 30)) as connection,
        pytest.raises(ssl.SSLError, match="certificate required"),
    ):
        connection.recv(1)


@pytest.mark.thorough
def test_the_services_commands_retrain_and_promote_without_docker(values, tmp_path, monkeypatch):
    # SeaweedFS also takes each of its ports plus 10,000.
    low = [port - 20_000 for port in free_ports(len(PORTS))]
    ports = dict(zip(PORTS, low, strict=True))
    values["VALLE_SERVICE_HOSTS"] = "proxy.test"
    config = on_this_host(output_of(compose_config(values)), ports, tmp_path)
    services, project = config["services"], values["VALLE_PROJECT"]
    base = command_environment() | {
        "PREFECT_HOME": str(tmp_path),
        "PREFECT_SERVER_ANALYTICS_ENABLED": "0",
    }
    create_project(project, Preset.DEMO, "s3://valle/corpus")
    monkeypatch.chdir(project)
    write_params(RECIPE)
    output_of(run_module("dvc", "remote", "add", "-d", "store", "s3://valle/dvc"))

    with ExitStack() as stack:
        start_postgres(stack, config, ports[5432])
        for name in ("certificate", "s3", "bucket", "mlflow", "prefect", "deploy", "worker"):
            service = services[name]
            command = (service.get("entrypoint") or []) + service["command"]
            env = base | service.get("environment", {})
            if service["restart"] == "no":
                subprocess.run(command, env=env, check=True)
                continue
            stack.callback((daemon := Daemon(name, tmp_path / "logs")).stop)
            daemon.start(command, env)
            check = service.get("healthcheck", {"test": ["CMD", "true"]})["test"][1:]
            while subprocess.run(check, env=env, capture_output=True).returncode:
                assert daemon.process(), daemon.log.read_text()
                time.sleep(2)

        worker = services["worker"]["environment"]
        for name, content in recordings(range(100)):
            s3_client(worker).put_object(Bucket="valle", Key=f"corpus/{name}", Body=content)
        assert httpx.get(f"{worker['AWS_ENDPOINT_URL']}/valle").status_code == 403
        assert_needs_a_certificate(ports[8333] + 10_000, tmp_path / "grpc.crt")
        for url, password in (
            (f"{worker['PREFECT_API_URL']}/admin/version", values["PREFECT_PASSWORD"]),
            (f"{worker['MLFLOW_TRACKING_URI']}/version", values["MLFLOW_PASSWORD"]),
        ):
            assert httpx.get(url).status_code == 401
            for headers, status in (
                ({"Origin": "https://example.org"}, 403),
                ({"Host": "example.org"}, 403),
                ({"Host": "proxy.test", "Origin": "https://proxy.test"}, 200),
            ):
                reply = httpx.get(url, auth=("valle", password), headers=headers)
                assert reply.status_code == status
        run = ("deployment", "run", "retrain/nightly", "--watch", "--watch-timeout", 600)
        output_of(run_module("prefect", *run, env=base | worker))

        for name in ("URI", "USERNAME", "PASSWORD"):
            monkeypatch.setenv(f"MLFLOW_TRACKING_{name}", worker[f"MLFLOW_TRACKING_{name}"])
        monkeypatch.chdir(tmp_path)
        assert "champion" in output_of(valle("registry", "list"))
        assert load("models:/valle@champion").sample_rate == 16_000
        keys = [row["Key"] for row in s3_client(worker).list_objects(Bucket="valle")["Contents"]]
        assert {key.partition("/")[0] for key in keys} == {"checkpoints", "corpus", "dvc", "mlflow"}
