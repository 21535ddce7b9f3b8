"""Problems and methods are frozen dataclasses. This module names, compares, varies and stores their fields."""

import hashlib
import json
import re
from dataclasses import MISSING, Field, field, fields, is_dataclass, replace
from typing import Any, ClassVar, Self, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from itercast.support.checks import Array

Value = TypeVar("Value")
_LONGEST_LIST = 1000  # A longer array is described by its digest.


def optional(default: Value) -> Value:
    """Declare a keyword-only setting that descriptions leave out while it has its default."""
    return field(default=default, kw_only=True, metadata={"optional": True})


def opt_in(default: Value) -> Value:
    """Declare an optional setting that a theory or sampler serves only if it names the setting in `supports`."""
    return field(default=default, kw_only=True, metadata={"optional": True, "opt_in": True})


def setting_fields(kind: Any) -> list[Field[Any]]:
    """Return the fields of a dataclass, or of an instance, that a user can set."""
    all_fields = fields(kind) if is_dataclass(kind) else ()
    return [each for each in all_fields if each.init and not each.name.startswith("_")]


def field_names(kind: Any) -> list[str]:
    """Return the names of the settings that a dataclass takes."""
    return [each.name for each in setting_fields(kind)]


def has_default_value(instance: Any, setting: Field[Any]) -> bool:
    """Return whether this field of the instance has a default, and holds it."""
    value = getattr(instance, setting.name)
    if setting.default is MISSING or setting.default is None:
        return value is setting.default
    return np.ndim(value) == np.ndim(setting.default) and bool(np.all(value == setting.default))


def given_fields(instance: Any) -> dict[str, Any]:
    """Return the settings of a dataclass by name, without the optional ones that hold their defaults."""
    return {
        each.name: getattr(instance, each.name)
        for each in setting_fields(instance)
        if not (each.metadata.get("optional") and has_default_value(instance, each))
    }


def described(value: Any, whole: bool = False) -> Any:
    """Return the value in JSON's types. A long array is replaced by its digest, unless it is wanted `whole`."""
    if hasattr(value, "description"):
        return value.description(whole)
    if isinstance(value, np.ndarray) and value.size > _LONGEST_LIST and not whole:
        return {"size": value.size, "sha256": digest(value), **(_outline(value) if value.ndim == 1 else {})}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [described(item, whole) for item in value]
    if is_dataclass(value):
        return {name: described(item, whole) for name, item in given_fields(value).items()}
    return value if isinstance(value, str | int | float | None) else repr(value)


def outline_in_words(value: object) -> str:
    """Say where a list of many numbers begins and ends, from itself or from `described`. Anything else gives ""."""
    if isinstance(value, list | np.ndarray) and len(value) > 4 and isinstance(value[0], int | float | np.number):
        value = _outline(np.asarray(value))
    if not isinstance(value, dict) or "greatest" not in value:
        return ""
    ends = value["first"], value["last"]
    turns = [value[name] for name in ("greatest", "least") if not min(ends) <= value[name] <= max(ends)]
    through = f" through {' and '.join(f'{turn:.3g}' for turn in turns)}" if turns else ""
    return f"from {ends[0]:.3g}{through} to {ends[1]:.3g}"


def _outline(values: Array) -> dict[str, float]:
    extremes = {"first": values[0], "last": values[-1], "least": values.min(), "greatest": values.max()}
    return {name: float(value) for name, value in extremes.items()}


def digest(*arrays: ArrayLike) -> str:
    """Return the SHA-256 digest of the arrays' contents."""
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


class Named:
    """The base of problems, methods and losses. Two are equal when their kinds and their settings are.

    Files and commands know a kind by its `name`, and messages by its `title`. Both follow from the class's name.
    """

    name: ClassVar[str]
    title: ClassVar[str]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", cls.__name__)
        cls.name = vars(cls).get("name", words.lower().replace(" ", "_"))
        cls.title = vars(cls).get("title", words)

    def settings(self, whole: bool = False) -> dict[str, Any]:
        """Return the name and the settings in JSON's types. Long arrays are written out only if wanted `whole`."""
        return {"name": self.name} | {name: described(item, whole) for name, item in self._shown_fields().items()}

    def with_settings(self, **changes: Any) -> Self:
        """Return what the constructor would have built if it had been given these values.

        Unlike `dataclasses.replace`, this derives again any setting that was left out, such as d̃ from d.
        """
        if unknown := changes.keys() - set(field_names(self)):
            raise ValueError(f"{self.title} takes no {min(unknown)}")
        if not changes:
            return self
        return replace(self, **vars(self).get("_as_given", {}) | changes)  # type: ignore[type-var]

    def _set(self, **values: Any) -> None:
        """Store checked values in a frozen instance."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def _remember_as_given(self, *names: str) -> None:
        """Keep these settings as the user gave them, before the constructor fills them in from others."""
        self._set(_as_given={name: getattr(self, name) for name in names})

    def _shown_fields(self) -> dict[str, Any]:
        return given_fields(self)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Named) and type(other) is type(self) and self.settings() == other.settings()

    def __hash__(self) -> int:
        return hash(json.dumps(self.settings()))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in self._shown_fields().items())
        return f"{type(self).__name__}({values})"
