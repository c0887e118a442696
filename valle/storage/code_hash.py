"""A hash of the installed code that a module can reach, found by reading its imports."""

import ast
from collections.abc import Iterator
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from valle.storage.hashing import hash_bytes, hash_file, hash_values

PACKAGE = Path(__file__).resolve().parent.parent
# These name every component. A stage reaches those that it uses by its own imports.
_NOT_FOLLOWED = ("valle", "valle.params")


def source_hash(*modules: str, without: tuple[str, ...] = (), package: Path = PACKAGE) -> str:
    """Hash `modules` and the valle modules that they import, skipping those in `without`."""
    found: set[Path] = set()
    visited, pending = set(), list(modules)
    while pending:
        name = pending.pop()
        source = _source_of(name, package)
        if name in visited or source is None or name.startswith(without):
            continue
        visited.add(name)
        found.update(source.parent.glob(f"{source.stem}.*"))  # with any template of the same name
        pending.append(name.rpartition(".")[0])
        if name not in _NOT_FOLLOWED:
            pending += _imported_names(source.read_bytes())
    return hash_values(_hash_of(sorted(found), package), *outside_hashes(*modules).values())


def outside_hashes(*modules: str) -> dict[str, str]:
    """Of each of `modules` that another package holds, without what it imports."""
    specs = (find_spec(name) for name in modules if name.partition(".")[0] != "valle")
    return {s.name: _code_hash(Path(s.origin).read_bytes()) for s in specs if s and s.origin}


def package_hash() -> str:
    return _hash_of(
        sorted(f for f in PACKAGE.rglob("*.*") if f.suffix in (".py", ".j2", ".txt")), PACKAGE
    )


def _hash_of(files: list[Path], package: Path) -> str:
    hashes = (_code_hash(f.read_bytes()) if f.suffix == ".py" else hash_file(f) for f in files)
    names = (file.relative_to(package).as_posix() for file in files)
    return hash_values(list(zip(names, hashes, strict=True)))


@cache
def _code_hash(source: bytes) -> str:
    """Hash the syntax tree, so that comments, docstrings and formatting rerun nothing."""
    return hash_bytes(ast.dump(_syntax_tree(source), annotate_fields=False).encode())


def _source_of(module: str, package: Path) -> Path | None:
    top, *parts = module.split(".")
    base = package.joinpath(*parts)
    candidates = (base / "__init__.py", base.with_suffix(".py")) if top == "valle" else ()
    return next((candidate for candidate in candidates if candidate.is_file()), None)


@cache  # the stages share most of their modules
def _imported_names(source: bytes) -> list[str]:
    names = []
    for node in _statements(_syntax_tree(source)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):  # always absolute: ruff bans relative imports
            names += [f"{node.module}", *(f"{node.module}.{alias.name}" for alias in node.names)]
    return names


@cache
def _syntax_tree(source: bytes) -> ast.AST:
    """Without docstrings."""
    tree = ast.parse(source)
    for node in _statements(tree):
        if body := getattr(node, "body", None):
            body[:] = (statement for statement in body if not _is_docstring(statement))
    return tree


def _is_docstring(node: ast.AST) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant)


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """Like `ast.walk`, without expressions, which take time, or imports that never run."""
    yield node
    if isinstance(node, ast.If) and getattr(node.test, "id", None) == "TYPE_CHECKING":
        return
    for block in ("body", "orelse", "finalbody", "handlers", "cases"):
        for child in getattr(node, block, ()):
            yield from _statements(child)
