"""Finding recipes, variants and tasks by name. Each is imported only when it is used.

A plug-in is one line, `NAME = "module:Class"`: in the `PLUGINS` table of a built-in package, or
among another distribution's entry points, in the group `valle.recipes`, `valle.variants` or
`valle.tasks`. The name of a variant is its key in params.yaml, such as `model.mixer`.
"""

from collections.abc import Iterable
from functools import cache
from importlib import import_module, metadata, util
from pkgutil import resolve_name
from typing import Any, Literal

from valle.errors import ValleError, first_line

Group = Literal["recipes", "variants", "tasks", "commands"]

_PACKAGES = ("valle.recipes", "valle.tasks", "valle.experiments")


@cache
def built_in(group: Group) -> dict[str, str]:
    tables = (import_module(name).PLUGINS for name in _PACKAGES if util.find_spec(name))
    return {name: target for table in tables for name, target in table.get(group, {}).items()}


def installed(group: Group) -> dict[str, str]:
    """With those of other distributions, which take a moment to find."""
    points = metadata.entry_points(group=f"valle.{group}")
    return built_in(group) | {p.name: p.value for p in points if p.name not in built_in(group)}


@cache
def target_of(group: Group, name: str) -> str | None:
    return built_in(group).get(name) or installed(group).get(name)


def load(group: Group, name: str) -> Any:
    """None if nothing has that name."""
    target = target_of(group, name)
    try:
        return resolve_name(target) if target else None
    except (ImportError, AttributeError) as error:
        raise ValleError(
            f"The plug-in {name} = {target} cannot be loaded: {first_line(error)}. Reinstall it."
        ) from error


def in_order(group: Group, names: Iterable[str]) -> list[str]:
    """As in the tables, and then by name, so that the order in params.yaml changes no result."""
    known = [*built_in(group)]
    return sorted(names, key=lambda name: ([*known, name].index(name), name))
