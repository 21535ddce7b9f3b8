"""Seeds. A stream is keyed by what it is for, so neither order nor worker count changes a number."""

import hashlib
from typing import TypeAlias

import numpy as np

Rng: TypeAlias = int | np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | None


def as_seed(rng: Rng) -> int:
    """One whole number that repeats the result: `rng` itself if it is one, or else drawn from it."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a non-negative whole number, a NumPy generator or None, got {rng!r}") from None
    return int(rng if isinstance(rng, int | np.integer) else generator.integers(2**53))


def subseed(seed: int, *purpose: str | int) -> int:
    """The seed of one part of a job."""
    return int.from_bytes(hashlib.sha256(repr((seed, *map(str, purpose))).encode()).digest()[:16])
