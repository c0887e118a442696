"""Choosing parameters by name."""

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
                f"{param}: no parameter matches {pattern!r}. The model has embedding, "
                "transformer.blocks.N, transformer.norm and heads.N, counted from 0."
            )
        chosen |= found
    return chosen
