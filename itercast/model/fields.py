"""Settings are frozen dataclasses. This is how their fields are named, compared and stored."""

import hashlib
import json
import re
from dataclasses import Field, field, fields, is_dataclass
from typing import Any, ClassVar, TypeVar

import numpy as np

Value = TypeVar("Value")
_LONGEST = 1000  # of a list that is written out. A longer one gives way to its digest


def optional(default: Value) -> Value:
    """A keyword field that goes unmentioned while it has its default."""
    return field(default=default, kw_only=True, metadata={"optional": True})


def given_fields(value: Any) -> dict[str, Any]:
    return {each.name: getattr(value, each.name) for each in fields(value) if not _is_unmentioned(value, each)}


def field_names(kind: Any) -> list[str]:
    return [each.name for each in fields(kind) if each.init]


def described(value: Any, whole: bool = False) -> Any:
    """In JSON's types. Unless it is wanted `whole`, a long array is given by its digest."""
    if hasattr(value, "description"):
        return value.description(whole)
    if isinstance(value, np.ndarray) and value.size > _LONGEST and not whole:
        return {"size": value.size, "sha256": digest(value)}
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, tuple | list):
        return [described(item, whole) for item in value]
    if is_dataclass(value):
        return {name: described(item, whole) for name, item in given_fields(value).items()}
    return value if isinstance(value, str | int | float | None) else repr(value)


def digest(*arrays: Any) -> str:
    total = hashlib.sha256()
    for array in arrays:
        total.update(np.ascontiguousarray(array).data)
    return total.hexdigest()


class Named:
    """A kind of problem or method. Files and commands know it by its `name`, which follows from the class's."""

    name: ClassVar[str]
    title: ClassVar[str]

    def __init_subclass__(cls) -> None:
        words = re.sub(r"(?<=[a-z0-9])(?=[A-Z])", " ", cls.__name__)
        cls.name = vars(cls).get("name", words.lower().replace(" ", "_"))
        cls.title = vars(cls).get("title", words)

    def settings(self, whole: bool = False) -> dict[str, Any]:
        return {"name": self.name} | {name: described(item, whole) for name, item in given_fields(self).items()}

    def _set(self, **values: Any) -> None:
        """Store checked values in a frozen instance."""
        for name, value in values.items():
            object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Named) and type(other) is type(self) and self.settings() == other.settings()

    def __hash__(self) -> int:
        return hash(json.dumps(self.settings()))

    def __repr__(self) -> str:
        values = ", ".join(f"{name}={value!r}" for name, value in given_fields(self).items())
        return f"{type(self).__name__}({values})"


def _is_unmentioned(value: Any, each: Field[Any]) -> bool:
    own = getattr(value, each.name)
    return bool(each.metadata.get("optional") and not isinstance(own, np.ndarray) and own == each.default)
