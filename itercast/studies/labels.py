"""A table of cells, in words."""

import pandas as pd

_SYMBOLS = {
    "d_tilde": "d̃", "sigma": "σ", "schedule": "λ", "lam": "λ",
    "start_alpha": "α₀", "start_beta": "β₀", "start_alpha_tilde": "α̃₀", "start_beta_tilde": "β̃₀",
}  # fmt: skip
_VERBS = {
    "disagrees": "disagree",
    "failed": "failed",
    "inconclusive": "inconclusive",
    "agrees": "agree",
    "simulated": "have no theory",
}
URGENCY = {status: rank for rank, status in enumerate(_VERBS)}


def tally(cells: pd.DataFrame) -> str:
    counts = cells["status"].value_counts()
    parts = (f"{counts[status]:,} {verb}" for status, verb in _VERBS.items() if status in counts)
    return f"Of {len(cells):,} cells: {', '.join(parts)}."


def symbol(name: str) -> str:
    return _SYMBOLS.get(name, name.replace("_", " "))


def varied(cells: pd.DataFrame, settings: list[str]) -> list[str]:
    """The settings that tell the cells apart, without those that follow from earlier ones."""
    names: list[str] = []
    distinct = 1
    for name in sorted(settings, key=lambda name: name.startswith("start_")):  # a kind of start before its numbers
        if (count := len(cells[[*names, name]].drop_duplicates())) > distinct:
            names = [*names, name]
            distinct = count
    return names or ["d" if "d" in settings else "method"]


def label(cells: pd.DataFrame, i: int, names: list[str]) -> str:
    def words(name: str) -> str:
        value = cells.at[i, name]
        text = value if isinstance(value, str) else f"{value:.7g}"
        return text if name in ("method", "design", "problem") else f"{symbol(name)} = {text}"

    return ", ".join(words(name) for name in names if not pd.isna(cells.at[i, name]) and cells.at[i, name] != "")
