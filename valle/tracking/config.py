"""The `registry` section of params.yaml."""

from pydantic import Field

from valle.evaluate.config import GateConfig

NAME = r"\w[\w.-]*"


class RegistryConfig(GateConfig):
    name: str = Field(default="valle", pattern=f"^{NAME}$")
    """The registered model in MLflow."""
