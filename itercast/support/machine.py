"""The cores and the memory that this process may use, which in a container or a batch job are not the host's."""

from functools import cache
from pathlib import Path

import psutil

_MEMBERSHIP = Path("/proc/self/cgroup")
_GROUPS = Path("/sys/fs/cgroup")


@cache
def cores() -> int:
    """Return the number of cores that this process may use."""
    from joblib import cpu_count  # It is slow to import, and a refusal does without it.

    return int(cpu_count())


@cache
def memory() -> int:
    """Return the bytes of memory that this process may use, within the limits of its control groups."""
    limits = [psutil.virtual_memory().total]
    for line in _MEMBERSHIP.read_text().splitlines() if _MEMBERSHIP.exists() else []:
        _, controllers, group = line.split(":", 2)
        if not controllers:  # This is the form of version 2 of control groups.
            limits += _limits_above(_GROUPS, group, "memory.max")
        elif "memory" in controllers.split(","):
            limits += _limits_above(_GROUPS / "memory", group, "memory.limit_in_bytes")
    return int(min(limits))


def _limits_above(root: Path, group: str, name: str) -> list[int]:
    """Return the limits that the file `name` sets for this control group and for each group above it."""
    own = Path(group.lstrip("/"))
    files = [root / folder / name for folder in (own, *own.parents)]
    texts = [file.read_text().strip() for file in files if file.exists()]
    return [int(text) for text in texts if text.isdigit()]
