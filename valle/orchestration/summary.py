"""A flow run's summary, as a Markdown artifact."""

import os
import re
from collections.abc import Mapping, Sequence
from typing import Any

from prefect.artifacts import create_markdown_artifact

from valle.redaction import redact
from valle.tracking.registry import Registry
from valle.tracking.store import redacted_uri


def plain(value: Any) -> str:
    """Markdown that shows as this text, whatever it holds."""
    text = f"{value:.4g}" if isinstance(value, float) else "none" if value is None else str(value)
    return re.sub(
        r"[^\w ,.%-]|_|(?<=www)\.", lambda c: f"&#{ord(c[0])};", " ".join(redact(text).split())
    )


def table(rows: Sequence[Mapping[str, Any]]) -> str:
    lines = [list(map(plain, rows[0])), ["---"] * len(rows[0])]
    lines += [list(map(plain, row.values())) for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def mlflow_link(label: str, path: str) -> str:
    """Plain text where MLflow has no UI."""
    base = os.environ.get("VALLE_MLFLOW_UI_URL") or redacted_uri()
    return (
        f"[{plain(label)}]({base.rstrip('/')}/{path})" if base.startswith("http") else plain(label)
    )


def run_link(model: str, run_id: str) -> str:
    return mlflow_link(f"MLflow run {run_id}", Registry(model).run_path(run_id))


def publish(key: str, title: str, *paragraphs: str) -> None:
    text = "\n\n".join([f"## {plain(title)}", *paragraphs])
    create_markdown_artifact(text, key=key, description=plain(title))
