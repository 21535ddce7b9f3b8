"""Bring what an earlier release stored up to today's format."""

from collections.abc import Callable, Mapping
from typing import TypeVar

Stored = TypeVar("Stored")


def migrated(stored: Stored, version: int, migrations: Mapping[int, Callable[[Stored], Stored]], what: str) -> Stored:
    """Convert stored data from its format to today's. `migrations[v]` turns format v into format v + 1."""
    latest = len(migrations) + 1
    if version not in range(1, latest + 1):
        raise ValueError(f"{what} has format {version}, and this itercast reads up to {latest}: upgrade itercast")
    for old in range(int(version), latest):
        stored = migrations[old](stored)
    return stored
