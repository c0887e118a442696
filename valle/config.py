"""The base of every component's settings, and of the keys that plug-ins add to them."""

from collections.abc import Iterable, Iterator, Mapping
from operator import attrgetter
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    InstanceOf,
    SerializationInfo,
    SerializerFunctionWrapHandler,
    model_serializer,
    model_validator,
)
from pydantic.json_schema import SkipJsonSchema

from valle import plugins

if TYPE_CHECKING:
    from valle.infer.config import Sampling
    from valle.model.config import ModelConfig
    from valle.recipe import Recipe
    from valle.train.config import TrainConfig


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
        sections, flat = self._sections(), dict[str, Any]()
        for key, value in self.model_dump(mode="json").items():
            flat |= (
                sections[key].flat(f"{prefix}{key}.") if key in sections else {prefix + key: value}
            )
        return flat

    def require_switch(self, is_on: object, switch: str) -> None:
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

    def _sections(self) -> dict[str, "Config"]:
        values = ((f.alias or n, getattr(self, n)) for n, f in type(self).model_fields.items())
        return {key: value for key, value in values if isinstance(value, Config)}


class Variant(Config):
    """A plug-in's params key, as its only field. It is on when its value is not the default.

    The checks raise a `ValueError` that says what to change.
    """

    changes_examples: ClassVar[bool] = False  # so a teacher must have it too
    freezes_base: ClassVar[bool] = False  # it is added to a trained model, whose weights stay

    @classmethod
    def key(cls) -> str:
        return next(iter(cls.model_fields))

    @classmethod
    def of(cls, section: "Section") -> Self:
        return next((variant for variant in section.variants if isinstance(variant, cls)), cls())

    def recipe(self) -> "type[Recipe] | None":
        """A subclass of the recipe. Those of all variants that are on are combined."""
        return None

    def check_model(self, model: "ModelConfig") -> None:
        pass

    def check_training(self, train: "TrainConfig", model: "ModelConfig") -> None:
        pass

    def check_sampling(self, sampling: "Sampling") -> None:
        pass

    def unused_sampling(self) -> tuple[str, ...] | None:
        """The decoding settings that do nothing with it, if they are not the recipe's own."""
        return None

    def warnings(self, train: "TrainConfig") -> Iterator[str]:
        """About settings that are allowed, and have no effect with it."""
        yield from ()


class Section(Config):
    """Settings to which plug-ins can add keys. Only those that are on are kept and stored."""

    section: ClassVar[str]
    variants: SkipJsonSchema[tuple[InstanceOf[Variant], ...]] = Field(default=(), exclude=True)

    @property
    def variant_keys(self) -> list[str]:
        return [variant.key() for variant in self.variants]

    def with_variant(self, variant: Variant) -> Self:
        return self.model_copy(update={"variants": self._switched_on([*self.variants, variant])})

    @model_validator(mode="before")
    @classmethod
    def _parse_variants(cls, data: Any) -> Any:
        if not isinstance(data, Mapping):
            return data
        if not isinstance(data.get("variants", ()), tuple):  # a file cannot hold a tuple
            raise ValueError("variants is no param. Set the key that docs/variants.md gives")
        own, found = dict(data), []
        for key in data.keys() - cls.model_fields.keys():
            if kind := plugins.load("variants", f"{cls.section}.{key}"):
                found.append(kind.model_validate({key: own.pop(key)}))
        return own | {"variants": cls._switched_on(found)} if found else own

    @model_serializer(mode="wrap")
    def _dump_variants(self, dump: SerializerFunctionWrapHandler, info: SerializationInfo) -> Any:
        dumped = dump(self)
        for variant in self.variants:
            dumped |= variant.model_dump(mode=info.mode, exclude_defaults=info.exclude_defaults)
        return dumped

    @classmethod
    def _switched_on(cls, variants: Iterable[Variant]) -> tuple[Variant, ...]:
        """Of two with one key, the later one counts."""
        named = {f"{cls.section}.{variant.key()}": variant for variant in variants}
        ordered = (named[name] for name in plugins.in_order("variants", named))
        return tuple(variant for variant in ordered if variant != type(variant)())

    def _sections(self) -> dict[str, Config]:
        added = (variant._sections().items() for variant in self.variants)
        return super()._sections() | {key: value for items in added for key, value in items}
