"""Check the claims: the built-in ones, and any that have been defined since."""

from collections.abc import Iterable
from functools import partial
from itertools import chain, groupby

from itercast.predictions.theory import THEORIES
from itercast.progress import track
from itercast.simulate.sampler import SAMPLERS
from itercast.support.checks import choose, probability
from itercast.support.parallel import in_processes, worker_count
from itercast.support.seeds import Rng, as_seed
from itercast.validate.claiming import DEFINED, Claim
from itercast.validate.decision import ERROR_RATE
from itercast.validate.verdict import Verdict


def claims() -> dict[str, Claim]:
    """List the built-in claims, and any that have been defined since.

    Returns a dictionary by name. Each claim has a `title` and a `statement`.

    >>> claims()["speed-up"].title
    'Prox-linear with twice the batch size takes half the steps'
    """
    own = {name: each for name, each in DEFINED.items() if not each.is_built_in}
    from itercast.validate.definitions import MODULES  # It is slow to import.

    places = {module.__name__: place for place, module in enumerate(MODULES)}
    ordered = sorted(DEFINED.values(), key=lambda each: places.get(each.look.__module__, len(places)))
    DEFINED.update(own)  # A user's claim takes the place of a built-in one of the same name.
    return {each.name: DEFINED[each.name] for each in ordered}


def verify(
    names: Iterable[str] | str | None = None,
    *,
    rng: Rng = None,
    thorough: bool = False,
    error_rate: float = ERROR_RATE,
    workers: int | None = None,
) -> list[Verdict]:
    """Check claims against simulated runs.

    names: of the claims. By default, all but the slow ones.
    rng: a seed or a NumPy generator. By default a fresh seed, which the results record.
    thorough: add the slow claims, and use wider designs, long runs at large d, and four times the trials.
    error_rate: for all the verdicts together.
    workers: cores to use, by default all.

    Returns a `Verdict` for each.

    >>> print(verify("speed-up", rng=0)[0].status)
    agrees
    """
    known = claims()
    usual = [name for name, each in known.items() if thorough or not each.is_slow]
    wanted = dict.fromkeys([names] if isinstance(names, str) else names or usual)
    chosen = [choose("claim", name, known) for name in wanted]
    seed = as_seed(rng)
    error_rate_each = probability("error_rate", error_rate) / len(chosen)
    workers = worker_count(workers)
    has_users_code = THEORIES.outside() or SAMPLERS.outside() or not all(each.is_built_in for each in chosen)
    if names or thorough or has_users_code or workers == 1:
        return _check_in_turn(chosen, seed, error_rate_each, thorough, workers)
    return _check_by_family(chosen, seed, error_rate_each, workers)


def _check_in_turn(
    chosen: list[Claim], seed: int, error_rate_each: float, thorough: bool, workers: int
) -> list[Verdict]:
    """Check the claims in turn, in this process."""
    return [
        each.check(seed, error_rate_each, thorough, workers) for each in track(chosen, len(chosen), "Checking claims")
    ]


def _check_by_family(chosen: list[Claim], seed: int, error_rate_each: float, workers: int) -> list[Verdict]:
    """Check each family in a process of its own. Most of a first use goes to compiling, which threads cannot share."""
    families = [list(members) for _, members in groupby(chosen, lambda each: each.family)]
    processes = min(workers, len(families))
    calls = (
        partial(_check_in_turn, members, seed, error_rate_each, False, workers // processes) for members in families
    )
    label = "Checking claims (a first use also compiles)"
    return list(chain.from_iterable(track(in_processes(processes, calls), len(families), label)))
