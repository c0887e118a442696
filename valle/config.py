"""The base of every component's settings."""

from collections.abc import Iterable, Mapping
from operator import attrgetter
from typing import Any, Self

from pydantic import BaseModel, ConfigDict


class Config(BaseModel):
    """Frozen settings that refuse unknown keys. Field docstrings become the params reference."""

    model_config = ConfigDict(
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        use_attribute_docstrings=True,
        validate_by_name=True,
        serialize_by_alias=True,
    )

    def flat(self, prefix: str = "") -> dict[str, Any]:
        """Every setting's JSON value, under its dotted name."""
        dumped = self.model_dump(mode="json")
        flat: dict[str, Any] = {}
        for name, field in type(self).model_fields.items():
            value, key = getattr(self, name), field.alias or name
            nested = isinstance(value, Config)
            flat |= value.flat(f"{prefix}{key}.") if nested else {prefix + key: dumped[key]}
        return flat

    def refuse_idle(self, is_on: object, switch: str) -> None:
        """For a validator, where all settings depend on one `switch`."""
        if not is_on and (changed := self.model_dump(exclude_defaults=True)):
            raise ValueError(f"{next(iter(changed))} does nothing without a {switch}")

    def first_changed(self, names: Iterable[str]) -> str | None:
        """The first of those dotted names whose value is not its default."""
        defaults = type(self).model_construct()
        return next((n for n in names if attrgetter(n)(self) != attrgetter(n)(defaults)), None)

    def changed(self, values: Mapping[str, Any]) -> Self:
        """A copy with other values under those dotted names. They are not validated."""
        names = {field.alias or name: name for name, field in type(self).model_fields.items()}
        copy = self
        for dotted, value in values.items():
            key, _, rest = dotted.partition(".")
            new = getattr(copy, names[key]).changed({rest: value}) if rest else value
            copy = copy.model_copy(update={names[key]: new})
        return copy
