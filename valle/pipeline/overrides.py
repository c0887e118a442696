"""Changing params by their dotted names, as a flow's parameters do."""

import copy
from collections.abc import Mapping, MutableMapping
from pathlib import Path
from typing import Any

from valle.errors import ValleError
from valle.params import PARAMS_FILE, parse_params, read_document
from valle.redaction import redact
from valle.storage.files import write_text
from valle.storage.text_files import as_yaml


def change_params(file: Path, overrides: Mapping[str, Any]) -> None:
    write_text(file, as_yaml(apply_overrides(read_document(file), overrides)))


def apply_overrides(document: Any, overrides: Mapping[str, Any]) -> Any:
    """A checked copy. A mapping replaces the section that it names."""
    if not isinstance(document := copy.deepcopy(document), Mapping):
        parse_params(document, PARAMS_FILE)  # which says what is wrong
    for name, value in overrides.items():
        *sections, key = name.split(".")
        parent = document
        for section in sections:
            parent = parent.setdefault(section, {})
            if not isinstance(parent, MutableMapping):
                raise ValleError(f"overrides: {name} is not a param: {section} is not a section.")
        parent[key] = value
    params = parse_params(
        document, "params.yaml with the overrides" if overrides else "params.yaml"
    )
    for name, value in params.flat().items():
        if redact(str(value)) != str(value):
            raise ValleError(
                f"{name} holds a password or a key, and params are committed. Give it in the "
                "worker's environment."
            )
    return document
