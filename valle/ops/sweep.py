"""A grid of params, each point a DVC experiment."""

import itertools
from collections.abc import Mapping, Sequence
from typing import Any

from valle.errors import ValleError
from valle.ops.dvc import run_dvc
from valle.ops.inputs import pin_models
from valle.ops.registration import push_outputs, read_metrics
from valle.ops.workspace import Workspace
from valle.params import PARAMS_FILE, read_document
from valle.pipeline.overrides import apply_overrides
from valle.pipeline.shell import run_command

Point = dict[str, Any]


def grid_points(grid: Mapping[str, Sequence[Any]]) -> list[Point]:
    """Expand and validate the grid, so that the last point cannot fail on a typo hours later."""
    if not grid or not all(grid.values()):
        raise ValleError('grid: give each param a list, such as {"train.seed": [0, 1]}.')
    for name in grid.keys() & {"corpus.path", "corpus.others"}:
        raise ValleError(f"grid: a sweep has one snapshot of one corpus. Move {name} to overrides.")
    points = [dict(zip(grid, values, strict=True)) for values in itertools.product(*grid.values())]
    for point in points:
        apply_overrides(read_document(PARAMS_FILE), point)
    return points


def run_point(workspace: Workspace, number: int, point: Point) -> dict[str, Any]:
    """Return the experiment's name and its metrics. A retry skips a finished point."""
    name = f"sweep-{workspace.get_state('serial')}-{number}"
    if workspace.get_state(name) is None:
        workspace.change_params(point)  # and not `-S`, which reads values as Hydra's expressions
        pin_models(workspace)
        if not _references(name):  # a retry after a failed push has the experiment already
            run_dvc("exp", "run", "--name", name)
        push_outputs()
        for reference in _references(name):
            workspace.publish(reference, reference)
        workspace.set_state(**{name: read_metrics()})
    return {"experiment": name, **workspace.get_state(name)}


def _references(name: str) -> list[str]:
    listing = ("git", "for-each-ref", "--format=%(refname)", f"refs/exps/*/*/{name}")
    return run_command(PARAMS_FILE.parent, *listing).split()
