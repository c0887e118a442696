"""A hash of the installed code that a module can reach, found by reading its imports."""

import ast
from functools import cache
from pathlib import Path

from valle.storage.hashing import hash_file, hash_values

PACKAGE = Path(__file__).resolve().parent.parent
# The first two name every component; a stage reaches those that it uses by its own imports.
# The third only reports, and a new sampler or judge must not retrain a model.
_NOT_FOLLOWED = ("valle", "valle.params", "valle.train.samples")


def reachable_files(module: str, package: Path = PACKAGE) -> list[Path]:
    found: set[Path] = set()
    visited, pending = set(), [module]
    while pending:
        name = pending.pop()
        source = _source_of(name, package)
        if name in visited or source is None:
            continue
        visited.add(name)
        found.update(source.parent.glob(f"{source.stem}.*"))  # with any template of the same name
        pending.append(name.rpartition(".")[0])
        if name not in _NOT_FOLLOWED:
            pending += _imported_names(source.read_bytes())
    return sorted(found)


def source_hash(module: str, package: Path = PACKAGE) -> str:
    return _hash_of(reachable_files(module, package), package)


def package_hash() -> str:
    return _hash_of(sorted(f for f in PACKAGE.rglob("*.*") if f.suffix in (".py", ".j2")), PACKAGE)


def _hash_of(files: list[Path], package: Path) -> str:
    return hash_values([(file.relative_to(package).as_posix(), hash_file(file)) for file in files])


def _source_of(module: str, package: Path) -> Path | None:
    top, *parts = module.split(".")
    place = package.joinpath(*parts)
    candidates = (place / "__init__.py", place.with_suffix(".py")) if top == "valle" else ()
    return next((candidate for candidate in candidates if candidate.is_file()), None)


@cache  # the stages share most of their modules
def _imported_names(source: bytes) -> list[str]:
    names = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # always absolute: ruff bans relative imports
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names
