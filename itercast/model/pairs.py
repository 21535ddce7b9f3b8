"""Which theory, or which sampler, serves a kind of problem with a kind of method."""

from collections.abc import Callable
from typing import Any, Generic, NamedTuple, TypeVar

from itercast.model.method import Method
from itercast.model.problem import AbstractProblem
from itercast.model.setting import Setting

Server = TypeVar("Server")


class Entry(NamedTuple):
    problem: type[AbstractProblem]
    method: type[Method]
    server: Any  # a class, whose `covers(setting)` says whether it serves that one


class Pairs(Generic[Server]):
    """Kinds must match exactly, since a subclass with a step of its own has another law."""

    def __init__(self) -> None:
        self.entries: list[Entry] = []

    def register(self, problem: type[AbstractProblem], *methods: type[Method]) -> Callable[[type[Server]], Any]:
        def add(server: type[Server]) -> type[Server]:
            self.adopt([Entry(problem, method, server) for method in methods])
            return server

        return add

    def adopt(self, entries: list[Entry]) -> None:
        self.entries += [entry for entry in entries if entry not in self.entries]

    def outside(self) -> list[Entry]:
        """Those from users' own code, which another process would not know of."""
        return [entry for entry in self.entries if not entry.server.__module__.startswith("itercast.")]

    def find(self, setting: Setting) -> type[Server] | None:
        """The latest that covers it."""
        kinds = type(setting.problem), type(setting.method)
        matching = (entry.server for entry in reversed(self.entries) if (entry.problem, entry.method) == kinds)
        return next((server for server in matching if server.covers(setting)), None)
