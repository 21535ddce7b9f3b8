"""Which theory, or which sampler, serves a setting."""

from collections.abc import Callable
from dataclasses import MISSING, Field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar, cast

from itercast.model.fields import has_default_value, setting_fields
from itercast.model.landscape import ProblemType
from itercast.model.method import Method
from itercast.model.problem import AbstractProblem
from itercast.model.setting import Setting

MethodType = TypeVar("MethodType", bound=Method, covariant=True)
_RATES = "lam", "learning_rate"


class Server(Generic[ProblemType, MethodType]):
    """What a theory and a sampler have in common: each is for one kind of problem with one kind of method.

    It serves only the settings that it declares. By default those are the method's defaults, with any batch size and
    any learning rate. `supports` names the other settings that it takes into account, such as "momentum". `covers`
    can narrow that down further. A class that writes its own `covers` decides there about the method's ordinary
    settings, but those that are marked `opt_in`, such as `clip`, must always be named in `supports`.
    """

    supports: ClassVar[tuple[str, ...]] = ()
    serves_subclasses: ClassVar[bool] = False  # Set this if the class takes the method's own steps, whatever they are.

    def __init__(self, setting: Setting) -> None:
        self.setting = setting
        self.problem = cast(ProblemType, setting.problem)
        self.method = cast(MethodType, setting.method.for_steps(setting.steps))
        self.steps = setting.steps

    @classmethod
    def covers(cls, setting: Setting) -> bool:
        """Return whether this class serves the setting, for one that serves only some settings of its pair."""
        return True

    @classmethod
    def unsupported(cls, setting: Setting) -> list[str]:
        """Return the names of the settings that differ from their defaults, and that this class has not declared."""
        has_own_covers = defining_class(cls, "covers") is not Server
        changed = [each for each in _changed_fields(setting.problem) if each.metadata.get("opt_in")]
        of_method = _changed_fields(setting.method)
        changed += [each for each in of_method if each.metadata.get("opt_in") or not has_own_covers]
        return [each.name for each in changed if each.name not in (*cls.supports, *_RATES)]


def defining_class(kind: type, name: str) -> type:
    """Return the class, among this one and its bases, that defines the attribute which this one uses."""
    return next(base for base in kind.__mro__ if name in vars(base))


def _changed_fields(instance: AbstractProblem | Method) -> list[Field[Any]]:
    with_defaults = (each for each in setting_fields(instance) if each.default is not MISSING)
    return [each for each in with_defaults if not has_default_value(instance, each)]


ServerType = TypeVar("ServerType", bound=Server[AbstractProblem, Method])
Registered = TypeVar("Registered", bound=type)


class Entry(NamedTuple):
    """A theory's or a sampler's class, with the kinds that it is for."""

    problem: type[AbstractProblem]
    method: type[Method]
    server: type[Server[AbstractProblem, Method]]


class Pairs(Generic[ServerType]):
    """A register of theories or of samplers. Kinds must match exactly, since a subclass may take other steps."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def register(self, problem: type[AbstractProblem], *methods: type[Method]) -> Callable[[Registered], Registered]:
        """Return a class decorator that enters its class for this problem with each of these methods."""

        def add(server: Registered) -> Registered:
            self.adopt([Entry(problem, method, server) for method in methods])
            return server

        return add

    def adopt(self, entries: list[Entry]) -> None:
        """Add those of the entries that are new."""
        self.entries += [entry for entry in entries if entry not in self.entries]

    def outside(self) -> list[Entry]:
        """Return the entries from users' own code, which another process would not know of."""
        return [entry for entry in self.entries if not entry.server.__module__.startswith("itercast.")]

    def for_kinds(self, setting: Setting) -> list[type[ServerType]]:
        """Return the classes that are entered for the setting's kinds of problem and method, the latest first.

        Those that are entered for a base class of the method, and that serve its subclasses, come after the others.
        """
        entries = [entry for entry in reversed(self.entries) if entry.problem is type(setting.problem)]
        kind = type(setting.method)
        exact = [entry.server for entry in entries if entry.method is kind]
        inherited = [each.server for each in entries if each.server.serves_subclasses and each.method in kind.__mro__]
        return cast(list[type[ServerType]], exact + inherited)

    def in_the_way(self, setting: Setting) -> list[str]:
        """Return the fewest settings that would have to take their defaults for some class to serve this setting."""
        refused = [each.unsupported(setting) for each in self.for_kinds(setting)]
        changed = [each.name for each in _changed_fields(setting.method) if each.name not in _RATES]
        return min(filter(None, refused), key=len, default=changed)

    def find(self, setting: Setting) -> type[ServerType] | None:
        """Return the latest class that serves the setting, if there is one."""
        serving = (each for each in self.for_kinds(setting) if not each.unsupported(setting) and each.covers(setting))
        return next(serving, None)
