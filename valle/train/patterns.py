"""Choosing parameters by name."""

import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase

from valle.errors import ValleError


def matching(names: Collection[str], patterns: Iterable[str], param: str) -> set[str]:
    """A pattern is a glob for a parameter, or for a module that holds it."""
    chosen: set[str] = set()
    for pattern in patterns:
        found = {n for n in names if fnmatchcase(n, pattern) or fnmatchcase(n, f"{pattern}.*")}
        if not found:
            raise ValleError(
                f"{param}: no parameter matches {pattern!r}. The model has {_modules(names)}, "
                "counted from 0."
            )
        chosen |= found
    return chosen


def _modules(names: Iterable[str]) -> str:
    """Such as embedding and transformer.blocks.N."""
    owners = (re.sub(r"\.\d+\b.*", ".N.", name).rpartition(".")[0] for name in names)
    return ", ".join(filter(None, dict.fromkeys(owners)))
