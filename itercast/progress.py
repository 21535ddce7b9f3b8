"""Progress bars, which the library's loops report to and a caller may switch on."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_is_shown = ContextVar("is_shown", default=False)


def track(items: Iterable[Item], total: int, label: str) -> Iterable[Item]:
    """Return the same items. Inside `showing(True)`, going through them also moves a bar with this label."""
    return _with_bar(items, total, label) if _is_shown.get() else items


@contextmanager
def showing(wanted: bool) -> Iterator[None]:
    """Show progress as a bar on standard error inside this context, if it is wanted here or further out."""
    token = _is_shown.set(wanted or _is_shown.get())
    try:
        yield
    finally:
        _is_shown.reset(token)


def _with_bar(items: Iterable[Item], total: int, label: str) -> Iterator[Item]:
    """Yield the items while a bar is drawn. Loops inside this one get no bar of their own."""
    from rich import console, progress

    token = _is_shown.set(False)
    try:
        yield from progress.track(items, label, total, console=console.Console(stderr=True), transient=True)
    finally:
        _is_shown.reset(token)
