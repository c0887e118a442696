"""The served model, which follows its alias, and the versions and adapters that requests name."""

import logging
import re
import threading
import time
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from starlette.exceptions import HTTPException

from valle.adapter import adapted, base_for, read_adapter
from valle.addresses import fetch_adapter, version_at
from valle.api import load_synthesizer
from valle.errors import ValleError, first_line
from valle.infer.request import Request
from valle.infer.synthesizer import Synthesizer
from valle.serve.metrics import Metrics
from valle.serve.options import ServerOptions
from valle.tracking.registry import Registry, Version

log = logging.getLogger(__name__)


_MAX_CACHED_ADAPTERS = 8  # each has its own copy of the weights for level 1

SERVED = "valle"
_VERSION = re.compile(r"v(\d{1,9})")
_MAX_OTHER_VERSIONS = 2
_POLLS_BETWEEN_TRIES = 12  # of a version that failed to load


def model_for(model: str, adapters: Iterable[str]) -> str:
    """The kept base of the adapters, if `model` is the project's and was trained again."""
    bases = {base_for(read_adapter(fetch_adapter(at)), Path(model)) for at in adapters}
    return str(bases.pop()) if len(bases) == 1 and bases != {Path(model)} else model


class AdapterPool:
    def __init__(self, addresses: dict[str, str], served: Synthesizer, has_versions: bool) -> None:
        self._adapters = {name: read_adapter(fetch_adapter(at)) for name, at in addresses.items()}
        self._cache: dict[str, Synthesizer] = {}  # least recently used first
        for name, adapter in self._adapters.items():
            if not has_versions:
                adapted(served.bundle, adapter, name)  # which refuses one for another model
            elif not self.fitting(served)[name]:
                log.warning(
                    "The adapter %s is for another version, which requests must name.", name
                )

    def fitting(self, base: Synthesizer) -> dict[str, bool]:
        return {
            name: a.fits(base.bundle.description, base.bundle.fingerprint)
            for name, a in self._adapters.items()
        }

    def apply(self, base: Synthesizer, name: str) -> Synthesizer:
        """Apply the named adapter to `base`. This is not thread-safe."""
        if name not in (fitting := self.fitting(base)):
            raise HTTPException(404, "There is no such adapter. GET /v1/adapters lists them.")
        if not fitting[name]:
            raise HTTPException(
                409, f"The adapter {name} is for another model. Name that in model."
            )
        synthesizer = self._cache.pop(name, None) or Synthesizer(
            adapted(base.bundle, self._adapters[name], name), base.int8
        )
        self._cache = dict([*self._cache.items(), (name, synthesizer)][-_MAX_CACHED_ADAPTERS:])
        return synthesizer


@dataclass(frozen=True)
class Model:
    id: str
    synthesizer: Synthesizer


class ModelPool:
    def __init__(self, options: ServerOptions, metrics: Metrics) -> None:
        self._options, self._metrics = options, metrics
        self._other_versions: dict[str, Model] = {}  # least recently used first
        self._failed: tuple[Version | None, float] = (None, 0)
        self._last_error: str | None = None
        self._name: str | None = None
        if options.model.startswith("models:"):
            version = version_at(options.model)
            self._name, self.served = version.name, self._load_version(version)
        else:
            self.served = self._load(SERVED, model_for(options.model, options.adapters.values()))
        self.adapters = AdapterPool(options.adapters, self.served.synthesizer, bool(self._name))
        metrics.serving(self.served.id)

    @property
    def is_stale(self) -> bool:
        """Whether the alias may name another version than the one that is served."""
        return self._last_error is not None

    def follow(self, stop: threading.Event) -> None:
        while self._name and not stop.wait(self._options.poll_seconds):
            try:
                self._poll()
            except Exception as error:  # polling and serving must go on
                cause = first_line(error)
                if cause != self._last_error:
                    log.warning("Still serving %s: %s.", self.served.id, cause)
                self._last_error = cause
                self._metrics.swap_failures.inc()

    def _poll(self) -> None:
        version, (failed, when) = version_at(self._options.model), self._failed
        if id_of(version) != self.served.id:
            wait = _POLLS_BETWEEN_TRIES * self._options.poll_seconds
            if failed and failed.number == version.number and time.monotonic() < when + wait:
                return
            self._failed = (version, time.monotonic())
            # A request keeps the model that it began with.
            self.served = self._other_versions.get(id_of(version)) or self._load_version(version)
            self._failed = (None, 0)
            self._metrics.serving(self.served.id)
            log.info("Now serving %s.", version.uri)
        self._last_error = None

    def versions(self) -> list[Version]:
        try:
            return Registry(self._name).versions() if self._name else []
        except ValleError as error:
            log.warning("%s", error)
            raise HTTPException(503, "The registry does not answer. Try again later.") from error

    def if_served(self, name: str) -> Model | None:
        """Any name but a version's means the served model: clients are set up for `tts-1`."""
        served = self.served
        return served if name == served.id or not _VERSION.fullmatch(name) else None

    def fetch(self, name: str) -> Model:
        """A version other than the served one. It is slow and not thread-safe."""
        model = self._other_versions.pop(name, None) or self._load_named(name)
        self._other_versions = dict(
            [*self._other_versions.items(), (name, model)][-_MAX_OTHER_VERSIONS:]
        )
        return model

    def version(self, name: str) -> Version:
        if (version := next((v for v in self.versions() if id_of(v) == name), None)) is None:
            raise HTTPException(404, f"There is no version {name}. GET /v1/models lists them.")
        return version

    def _load_named(self, name: str) -> Model:
        version = self.version(name)
        try:
            return self._load_version(version)
        except (ValleError, OSError) as error:
            log.warning("%s", error)
            raise HTTPException(503, f"{name} cannot be loaded. The log has the cause.") from error

    def _load_version(self, version: Version) -> Model:
        return self._load(id_of(version), version.pinned)

    def _load(self, name: str, address: str) -> Model:
        """Load and warm up: one synthesis packs the weights, and shows that they are finite."""
        synthesizer = load_synthesizer(address, self._options.int8)
        codec, language = synthesizer.bundle.codec, synthesizer.bundle.description.text.languages[0]
        synthesizer.bundle.frontend.symbols("1", language)  # its language may need an extra
        if self._options.lexicon:  # its mistakes show now, and not in a client's reply
            synthesizer.bundle.frontend.with_lexicon(self._options.lexicon, language)
        text, prompt = np.zeros(4, np.int64), np.zeros((4, codec.levels), np.int64)
        request = Request(text, prompt, None, np.random.default_rng(0))
        if not np.isfinite(synthesizer.generator.generate([request])[0].audio(codec).samples).all():
            raise ValleError(f"{address}: its audio is not finite. Retrain it.")
        return Model(name, synthesizer)


def id_of(version: Version) -> str:
    return f"v{version.number}"
