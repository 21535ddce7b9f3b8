"""Seeds. Each is derived from what it is for, so that neither the order of work nor the workers change a number."""

import hashlib
from typing import TypeAlias

import numpy as np

Rng: TypeAlias = int | np.random.Generator | np.random.SeedSequence | np.random.BitGenerator | None


def as_seed(rng: Rng) -> int:
    """Return a whole number that repeats the result. It is `rng` itself if that is one, and else is drawn from it."""
    try:
        generator = np.random.default_rng(rng)
    except (TypeError, ValueError):
        raise ValueError(f"rng must be a non-negative whole number, a NumPy generator or None, got {rng!r}") from None
    return int(rng if isinstance(rng, int | np.integer) else generator.integers(2**53))


def subseed(seed: int, *purpose: str | int) -> int:
    """Derive an independent seed for the part of a job that `purpose` names."""
    return int.from_bytes(hashlib.sha256(repr((seed, *map(str, purpose))).encode()).digest()[:16])
