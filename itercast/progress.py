"""Progress, for whoever listens."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar

Item = TypeVar("Item")

# `showing` puts a progress bar here. It is called as `listener(items, total, label)` and yields the items.
listener: ContextVar[Callable[[Iterable[Any], int, str], Iterator[Any]] | None] = ContextVar("listener", default=None)


def track(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    show = listener.get()
    return show(items, total, label) if show else items


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    """Inside this, if it is wanted, progress is a bar on standard error."""
    token = listener.set(_bar if wanted else listener.get())
    try:
        yield
    finally:
        listener.reset(token)


def _bar(items: Iterable[Any], total: int, label: str) -> Iterator[Any]:
    from rich import console, progress

    token = listener.set(None)  # one bar at a time: the outermost
    try:
        yield from progress.track(items, label, total, console=console.Console(stderr=True), transient=True)
    finally:
        listener.reset(token)
