"""Progress, for whoever listens."""

from collections.abc import Callable, Iterable, Iterator
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

# The command line puts a progress bar here. It is called as `listener(items, total, label)` and yields the items.
listener: ContextVar[Callable[[Iterable[Any], int, str], Iterator[Any]] | None] = ContextVar("listener", default=None)


def track(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    show = listener.get()
    return show(items, total, label) if show else items
