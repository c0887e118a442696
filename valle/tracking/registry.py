"""The MLflow model registry: versions, the champion, and who replaced whom."""

import functools
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Concatenate, ParamSpec, TypeVar

from valle.errors import ValleError
from valle.storage.files import locked
from valle.storage.formats import VERSIONS, check_version
from valle.storage.state import state_folder
from valle.tracking import tags
from valle.tracking.store import connect, existing_client, redacted_uri, tracking_uri, with_retries

if TYPE_CHECKING:
    from mlflow import MlflowClient

CHAMPION, CHALLENGER = "champion", "challenger"
ADAPTER = "adapter.safetensors"  # all that the version of an adapter holds

P = ParamSpec("P")
T = TypeVar("T")


@dataclass(frozen=True)
class Version:
    name: str
    number: int
    run_id: str
    source: str
    tags: Mapping[str, str]
    aliases: tuple[str, ...]

    @property
    def fingerprint(self) -> str:
        if tags.MODEL_TAG not in self.tags:
            raise ValleError(f"{self.uri} was not registered by valle. Name another version.")
        stored = self.tags.get(tags.FORMAT, "")
        check_version("registered model", int(stored) if stored.isdecimal() else None, self.uri)
        return self.tags[tags.MODEL_TAG]

    @property
    def uri(self) -> str:
        return f"models:/{self.name}/{self.number}"

    @property
    def pinned(self) -> str:
        """An address that means this content and no other."""
        return f"{self.uri}#{self.fingerprint}"


def _retried(
    method: Callable[Concatenate["Registry", P], T],
) -> Callable[Concatenate["Registry", P], T]:
    """Such a method must be safe to repeat: a request may arrive although its reply does not."""

    @functools.wraps(method)
    def call(self: "Registry", /, *arguments: P.args, **options: P.kwargs) -> T:
        return with_retries(lambda: method(self, *arguments, **options))

    return call


class Registry:
    def __init__(self, name: str) -> None:
        self.name = name

    @_retried
    def versions(self) -> list[Version]:
        """The oldest first."""
        if (model := self._model()) is None:
            return []
        found, token = list[Any](), None
        while True:
            page = self._client.search_model_versions(f"name = '{self.name}'", page_token=token)
            found += page
            if not (token := page.token):
                break
        versions = (_version(row, model.aliases) for row in found)
        return sorted(versions, key=lambda version: version.number)

    def find(self, reference: str) -> Version | None:
        """Find a version by its number, an alias, its bundle's fingerprint or `latest`."""
        versions = self.versions()
        named = (
            v
            for v in versions
            if reference in (str(v.number), v.tags.get(tags.MODEL_TAG), *v.aliases)
        )
        return versions[-1] if versions and reference == "latest" else next(named, None)

    def get(self, reference: str) -> Version:
        if (version := self.find(reference)) is None and reference == CHAMPION and self.versions():
            raise ValleError(
                f"The model {self.name!r} has no champion yet. `valle registry list` says why, and "
                "`valle registry promote VERSION` chooses one."
            )
        if version is None:
            raise ValleError(
                f"The model {self.name!r} has no version {reference!r} in {redacted_uri()}. "
                "`valle registry list` shows what it has; MLFLOW_TRACKING_URI says where to look."
            )
        return version

    def register(
        self, fingerprint: str, package: Callable[[], Path], labels: Mapping[str, str]
    ) -> Version:
        """The version of that bundle. Only if there is none is `package` called and uploaded."""
        with locked(state_folder() / "registry.lock"):
            return self._register(fingerprint, functools.cache(package), labels)

    @_retried
    def download(self, version: Version, part: str, folder: Path) -> Path:
        from mlflow.artifacts import download_artifacts

        uri = f"{version.source}/{part}"
        return Path(download_artifacts(uri, dst_path=str(folder), tracking_uri=tracking_uri()))

    @_retried
    def annotate(self, version: Version, labels: Mapping[str, str]) -> None:
        for key, value in labels.items():
            self._client.set_model_version_tag(self.name, str(version.number), key, value)

    @_retried
    def attach(self, version: Version, content: dict[str, Any], name: str) -> None:
        """A JSON file among the artifacts of the version's run."""
        self._client.log_dict(version.run_id, content, name)

    @_retried
    def set_alias(self, alias: str, version: Version) -> None:
        self._client.set_registered_model_alias(self.name, alias, str(version.number))

    @_retried
    def promote(self, version: Version, reason: str) -> None:
        champion = self.find(CHAMPION)
        if champion is None or champion.number != version.number:
            replaced = "" if champion is None else str(champion.number)
            labels = {tags.REPLACED: replaced, tags.VERDICT: tags.PROMOTED, tags.REASON: reason}
            self.annotate(version, labels)
            self.set_alias(CHAMPION, version)
        if (challenger := self.find(CHALLENGER)) and challenger.number == version.number:
            self._client.delete_registered_model_alias(self.name, CHALLENGER)

    def roll_back(self) -> tuple[Version, Version]:
        """Return the version that was champion, and the one that now is."""
        champion = self.get(CHAMPION)
        if not (earlier := champion.tags.get(tags.REPLACED)):
            raise ValleError(
                f"Version {champion.number} replaced no champion. Choose one with "
                "`valle registry promote VERSION`."
            )
        self.set_alias(CHAMPION, restored := self.get(earlier))
        reason = f"Rolled back by hand to version {earlier}."
        self.annotate(champion, {tags.VERDICT: tags.ROLLED_BACK, tags.REASON: reason})
        return champion, restored

    @_retried
    def last_judged(self) -> str | None:
        """The hash of the inputs of the last run that got a verdict."""
        model = self._model()
        return None if model is None else str(model.tags.get(tags.LAST_JUDGED, ""))

    @_retried
    def set_last_judged(self, inputs: str) -> None:
        self._client.set_registered_model_tag(self.name, tags.LAST_JUDGED, inputs)

    @_retried
    def run_path(self, run_id: str) -> str:
        """The path of the run's page in the MLflow UI."""
        return f"#/experiments/{self._client.get_run(run_id).info.experiment_id}/runs/{run_id}"

    @_retried
    def _register(
        self, fingerprint: str, package: Callable[[], Path], labels: Mapping[str, str]
    ) -> Version:
        if known := self.find(fingerprint):
            return known
        client, experiment = connect()
        if self._model() is None:
            client.create_registered_model(self.name)
        model_tag = {tags.MODEL_TAG: fingerprint}
        runs = client.search_runs([experiment], f"tags.`{tags.MODEL_TAG}` = '{fingerprint}'")
        run = (runs[0] if runs else client.create_run(experiment, tags=model_tag)).info
        artifact_path = f"models/{fingerprint[:12]}"  # a continued run has several
        client.log_artifacts(run.run_id, str(package()), artifact_path)
        if not runs:
            client.set_terminated(run.run_id)
        source = f"{run.artifact_uri}/{artifact_path}"
        labels = {**labels, **model_tag, tags.FORMAT: str(VERSIONS["registered model"])}
        client.create_model_version(self.name, source, run.run_id, labels)
        return self.get(fingerprint)

    @property
    def _client(self) -> "MlflowClient":
        return existing_client() or connect()[0]

    def _model(self) -> Any:
        if (client := existing_client()) is None:
            return None
        from mlflow.exceptions import MlflowException

        try:
            return client.get_registered_model(self.name)
        except MlflowException as error:
            if error.error_code == "RESOURCE_DOES_NOT_EXIST":
                return None
            raise


def _version(row: Any, aliases: Mapping[str, object]) -> Version:
    own = tuple(sorted(name for name, number in aliases.items() if str(number) == str(row.version)))
    return Version(row.name, int(row.version), row.run_id, row.source, row.tags, own)
