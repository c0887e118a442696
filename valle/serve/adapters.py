"""The adapters that a request can name. Whoever starts the server chooses them."""

import logging
from collections.abc import Iterable
from pathlib import Path

from starlette.exceptions import HTTPException

from valle.adapter import adapted, base_for, read_adapter
from valle.addresses import fetch_adapter
from valle.infer.narrator import Narrator

log = logging.getLogger(__name__)

_MOST_KEPT = 8  # each has its own copy of the weights for level 1


def model_for(model: str, adapters: Iterable[str]) -> str:
    """The kept base of the adapters, if `model` is the project's and was trained again."""
    bases = {base_for(read_adapter(fetch_adapter(at)), Path(model)) for at in adapters}
    return str(bases.pop()) if len(bases) == 1 and bases != {Path(model)} else model


class Adapters:
    def __init__(self, addresses: dict[str, str], served: Narrator, has_versions: bool) -> None:
        self._adapters = {name: read_adapter(fetch_adapter(at)) for name, at in addresses.items()}
        self._kept: dict[str, Narrator] = {}  # the one used last, last
        for name, adapter in self._adapters.items():
            if not has_versions:
                adapted(served.bundle, adapter, name)  # which refuses one for another model
            elif not self.fitting(served)[name]:
                log.warning(
                    "The adapter %s is for another version, which requests must name.", name
                )

    def fitting(self, base: Narrator) -> dict[str, bool]:
        return {
            name: a.fits(base.bundle.description, base.bundle.fingerprint)
            for name, a in self._adapters.items()
        }

    def on(self, base: Narrator, name: str) -> Narrator:
        """For one thread at a time."""
        if name not in (fitting := self.fitting(base)):
            raise HTTPException(404, "There is no such adapter. GET /v1/adapters lists them.")
        if not fitting[name]:
            raise HTTPException(
                409, f"The adapter {name} is for another model. Name that in model."
            )
        narrator = self._kept.pop(name, None) or Narrator(
            adapted(base.bundle, self._adapters[name], name), base.int8
        )
        self._kept = dict([*self._kept.items(), (name, narrator)][-_MOST_KEPT:])
        return narrator
