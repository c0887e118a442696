"""What can be read from the Dockerfile and the pool's template, without building or running."""

import asyncio
import json
import re
import shlex
import tomllib
from pathlib import Path

from packaging.requirements import Requirement
from prefect.workers.base import BaseJobConfiguration
from ruamel.yaml import YAML

REPOSITORY = Path(__file__).parents[2]


def installed_by(command):
    text = (REPOSITORY / "infra/Dockerfile").read_text().replace("\\\n", " ")
    words = shlex.split(re.search(rf"{command} ([^&\n]*)", text)[1])
    return [word for word in words if not word.startswith("-")]


def test_the_image_has_a_compiler_and_pins_all_that_it_names():
    assert "build-essential" in installed_by("apt-get install")
    constraints, own, *others = installed_by("pip install")
    assert constraints == "/opt/valle/constraints.txt"
    extras = Requirement(own.removeprefix("/opt/")).extras
    project = tomllib.loads((REPOSITORY / "pyproject.toml").read_text())["project"]
    assert {"flows", "s3", "serve"} <= extras <= project["optional-dependencies"].keys()
    pinned = re.findall(r"(?m)^([\w.-]+)==", (REPOSITORY / "constraints.txt").read_text())
    assert [name for name in others if "==" not in name and name not in pinned] == []


class Job(BaseJobConfiguration):
    job_manifest: dict


def test_a_deployments_pod_reserves_cores_and_memory_and_keeps_its_downloads():
    template = json.loads((REPOSITORY / "infra/kubernetes-pool.json").read_text())
    values = YAML(typ="safe").load(REPOSITORY / "prefect.yaml")["definitions"]["gpu"]
    values = values["job_variables"] | {"cpus": 32}
    job = asyncio.run(Job.from_template_and_values(template, values, client=object()))
    [container] = job.job_manifest["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"] == {"cpu": 32, "memory": "16Gi"}
    assert job.env.items() >= values["env"].items()
    mounts = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
    assert Path(job.env["HF_HOME"]).is_relative_to(mounts["project"])
