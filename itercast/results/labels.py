"""Name settings in legends, titles and tables, by the values that tell them apart."""

from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

from itercast.model.fields import outline_in_words, setting_fields
from itercast.model.method import KINDS
from itercast.model.problem import KINDS as PROBLEM_KINDS

Values: TypeAlias = Mapping[str, object]  # These are one setting's values by name, in JSON's types.

_SYMBOLS = {
    "lam": "λ", "sigma": "σ", "d_tilde": "d̃",
    "n_over_d": "n/d", "m_over_d": "m/d", "m_over_n": "m/n", "lam_m_over_d": "λm/d", "samples_over_d": "samples/d",
    "start_alpha": "α₀", "start_beta": "β₀", "start_alpha_tilde": "α̃₀", "start_beta_tilde": "β̃₀",
}  # fmt: skip
_SELF_EXPLAINING = "method", "problem", "design", "quantity"  # Their values are shown without their names.
_SWITCHES = {"shuffle": ("with replacement", "shuffled")}
RATE_NAMES = "lam", "learning_rate"


def symbol(name: str) -> str:
    """Return a setting's name as figures and tables show it."""
    return _SYMBOLS.get(name, name.replace("_", " "))


def rate_name(method: object) -> str:
    """Return "lam" if the method of this name is described by λ, and otherwise "learning_rate"."""
    return "lam" if getattr(KINDS.get(str(method)), "is_known_by_lam", False) else "learning_rate"


def distinguishing_names(settings: Sequence[Values], known: Iterable[str] = ()) -> list[str]:
    """Return the names whose values tell the settings apart, without any that follow from earlier or `known` ones."""
    names = list(known)
    given = len(names)
    groups = [tuple(repr(each.get(name)) for name in names) for each in settings]
    for name in dict.fromkeys(name for each in settings for name in each):
        finer = [(*group, repr(each.get(name))) for group, each in zip(groups, settings, strict=True)]
        if len(set(finer)) > len(set(groups)):
            names.append(name)
            groups = finer
    return names[given:]


def with_defaults(settings: Sequence[Values]) -> list[dict[str, Any]]:
    """Where one setting has a value that another leaves at its default, such as a momentum of 0, fill that in."""
    appearing = dict.fromkeys(name for each in settings for name in each)
    # The length of a run and the numbers of a start often follow from other settings, which then name it better.
    names = sorted(appearing, key=lambda name: name == "steps" or name.startswith("start_"))
    filled = []
    for values in settings:
        defaults = _defaults(str(values.get("method")), str(values.get("problem")))
        known = {**defaults, **values}
        filled.append({name: known[name] for name in names if name in known})
    return filled


@lru_cache(16)
def _defaults(method: str, problem: str) -> dict[str, object]:
    """Return the defaults of the named method and problem that are numbers or text."""
    fields = setting_fields(KINDS.get(method)) + setting_fields(PROBLEM_KINDS.get(problem))
    return {each.name: each.default for each in fields if isinstance(each.default, int | float | str | tuple)}


def label(values: Values, names: Iterable[str]) -> str:
    """Describe a setting by these of its values, as in "SGD, m = 32". Those that it lacks are left out."""
    preferred = rate_name(values.get("method"))
    if values.get(preferred) is not None:
        names = dict.fromkeys(preferred if name in RATE_NAMES else name for name in names)
    names = list(names)
    parts = [_in_words(name, values[name]) for name in names if values.get(name) is not None]
    if "n" in names and values.get("n") is None:
        parts.append("fresh samples")
    return ", ".join(parts or [f"default {symbol(name)}" for name in names[:1]])


def distinct_labels(settings: Sequence[Values], names: Sequence[str]) -> list[str]:
    """Return a label for each setting. Where different values read the same, the labels are numbered."""
    variants: dict[str, list[str]] = {}
    numbered = []
    for values in settings:
        text = label(values, names)
        identity = repr([values.get(name) for name in names])
        known = variants.setdefault(text, [])
        if identity not in known:
            known.append(identity)
        numbered.append((text, known.index(identity) + 1))
    return [f"{text} (no. {number})" if len(variants[text]) > 1 else text for text, number in numbered]


def _in_words(name: str, value: object) -> str:
    """Describe one value. A schedule or a spectrum is described by where it begins and ends."""
    if name == "method" and str(value) in KINDS:
        return KINDS[str(value)].title
    if name in _SELF_EXPLAINING and isinstance(value, str):
        return value
    if name in _SWITCHES:
        return _SWITCHES[name][bool(value)]
    if outline := outline_in_words(value):
        return f"{symbol(name)} {outline}"
    if isinstance(value, str) and value.startswith("from "):
        return f"{symbol(name)} {value}"
    return f"{symbol(name)} = {value_in_words(value)}"


def value_in_words(value: object) -> str:
    """Format a number to four digits, or a few values in brackets."""
    if isinstance(value, float):
        return f"{value:.0f}" if value.is_integer() and abs(value) < 1e7 else f"{value:.4g}"
    if outline := outline_in_words(value):
        return outline
    if isinstance(value, Mapping | list | tuple):
        items = list(value.values() if isinstance(value, Mapping) else value)
        return f"({', '.join(map(value_in_words, items))})" if len(items) <= 6 else f"{len(items):,} values"
    return str(value)
