"""Bring what an earlier release stored up to today's format."""

from collections.abc import Callable, Mapping
from typing import Any, TypeVar

Stored = TypeVar("Stored")


def migrated(stored: Stored, version: Any, migrations: Mapping[int, Callable[[Stored], Stored]], what: str) -> Stored:
    """`migrations[v]` turns format v into v + 1, so today's format is one more than their number."""
    latest = len(migrations) + 1
    if version not in range(1, latest + 1):
        raise ValueError(f"{what} has format {version}, and this itercast reads up to {latest}: upgrade itercast")
    for old in range(int(version), latest):
        stored = migrations[old](stored)
    return stored
