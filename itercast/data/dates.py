"""Read dates and times in their usual spellings. A model takes each as one number, in days."""

import re
from collections.abc import Callable, Sequence
from datetime import date
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import pandas as pd

from itercast.data.frames import place_of
from itercast.support.checks import Array

_MONTHS = "january february march april may june july august september october november december"
_MONTH_NUMBERS = {name[:size]: i for i, name in enumerate(_MONTHS.split(), 1) for size in (3, 4, len(name))}
_WEEKDAY = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,?\s+")
_CLOCK = re.compile(
    r"(?:^|,?\s+(?:at\s+)?|(?<=\d)[t_])(?P<hour>\d{1,3}):(?P<minute>[0-5]\d)(?::(?P<second>[0-5]\d(?:[.,]\d+)?))?"
    r"(?:\s*(?P<half>[ap])\.?m\.?)?"
    r"(?:\s*(?:z|utc|(?!oct|sept|sat)[a-z]{2,3}t))?"  # A zone's name, such as CET, does not fix its offset.
    r"(?:\s*(?P<zone>[-+]\d\d)(?::?(?P<zone_minute>\d\d))?)?(?=\s|$)"
)
_WHOLE_DAYS = re.compile(r"(-?\d+) days?")
_ISO = re.compile(r"\d{4}-\d\d-\d\d|\d{8}T\d{4}")
_COMPACT = re.compile(r"^(\d{4})(\d\d)(\d\d)t(\d\d)(\d\d)(\d\d)?")

_YEAR = r"(?P<year>[12]\d{3})"
_ANY_YEAR = r"(?P<year>[12]\d{3}|\d\d)"
_DAY = r"(?P<day>\d\d?)(?:st|nd|rd|th)?"
_MONTH = r"(?P<month>\d\d?)"
_NAME = r"(?P<month>[a-z]{3,9})"
_SPELLINGS = {  # The orders of the fields in which a spelling can be read. "any" spellings have one reading only.
    "any": [
        rf"{_YEAR}[-/.年] ?{_MONTH}[-/.月] ?{_DAY}[.日]?",
        rf"{_YEAR}[-/](?P<month>\d\d)",
        rf"(?P<month>\d\d)[-/]{_YEAR}",
        rf"{_DAY}[-/. ]*(?:of )?{_NAME}[-/., ]*{_ANY_YEAR}",
        rf"{_NAME}[-/. ]+{_DAY}[-/, ]+{_ANY_YEAR}",
        rf"{_YEAR}[-/ ]{_NAME}(?:[-/ ]{_DAY})?",
        rf"{_NAME}[-/., ]+{_YEAR}",
    ],
    # With dots and a short year, the fields must be padded. Otherwise 1.2.10 is more likely a version.
    "day first": [
        rf"{_DAY}(?:[-/]|\. ?){_MONTH}(?:[-/]|\. ?){_YEAR}",
        rf"(?!.*\b\d\.){_DAY}[-/.]{_MONTH}[-/.](?P<year>\d\d)",
    ],
    "month first": [
        rf"{_MONTH}(?:[-/]|\. ?){_DAY}(?:[-/]|\. ?){_YEAR}",
        rf"(?!.*\b\d\.){_MONTH}[-/.]{_DAY}[-/.](?P<year>\d\d)",
    ],
    "year first": [r"(?P<year>\d\d)[-/.](?P<month>\d\d)[-/.](?P<day>\d\d)"],
}
_ORDERS = "day first", "month first", "year first"
_PATTERNS = [[re.compile(each) for each in (*_SPELLINGS["any"], *_SPELLINGS[order])] for order in _ORDERS]
_EPOCH = date(1970, 1, 1).toordinal()
_SECONDS_IN_DAY = 86_400


class _Reading(NamedTuple):
    """What one cell says, if it is a date or a time."""

    days: Sequence[float]  # These count from 1970, for each of the `_ORDERS`. They are NaN where it gives no date.
    seconds: float
    is_date: bool  # It is false for a time of day or a duration.


_UNREADABLE = _Reading([np.nan] * len(_ORDERS), 0.0, False)


def is_time(text: str) -> bool:
    """Return whether this text can be read as a date, a time of day or a duration."""
    return any(day == day for day in _read(text).days)


def holds_times(cells: pd.Series) -> bool:
    """Return whether a column has a type for times, or at least half of a sample of its distinct cells are times."""
    if cells.dtype.kind in "mM" or isinstance(cells.dtype, pd.PeriodDtype):
        return True
    if cells.dtype.kind not in "OU" or isinstance(cells.dtype, pd.CategoricalDtype):
        return False
    sample = {*map(str, cells.iloc[:: 1 + len(cells) // 200].dropna())}
    return 2 * sum(map(is_time, sample)) >= len(sample) > 0


def as_times(cells: pd.Series, what: str) -> pd.Series:
    """Convert a column to dates in UTC, or to durations. `what` names the column where a cell is refused."""
    if cells.hasnans:
        raise ValueError(f"{what} is empty at {place_of(cells, np.argmax(cells.isna()))}")
    if isinstance(cells.dtype, pd.PeriodDtype):
        return cells.dt.to_timestamp()
    if cells.dtype.kind == "M":
        return pd.to_datetime(cells, utc=True).dt.tz_localize(None)
    if cells.dtype.kind == "m":
        return pd.to_timedelta(cells)
    codes, distinct = pd.factorize(cells)
    texts = [str(cell).strip() for cell in distinct.tolist()]
    if all(map(_ISO.match, texts)):  # pandas reads these many times faster.
        times = pd.to_datetime(texts, format="ISO8601", utc=True, errors="coerce")
        if not times.hasnans:
            return pd.Series(times.tz_localize(None)[codes], cells.index)
    readings = [*map(_read, texts)]
    days = _days_in_one_order(readings, texts, what, lambda i: place_of(cells, np.argmax(codes == i)))
    seconds = np.array([reading.seconds for reading in readings])
    microseconds = days.astype(np.int64) * _SECONDS_IN_DAY * 10**6 + np.rint(seconds * 1e6).astype(np.int64)
    return pd.Series(microseconds.view("M8[us]" if readings[0].is_date else "m8[us]")[codes], cells.index)


def in_days(times: pd.Series) -> Array:
    """Convert what `as_times` returned to days. Dates count from 1 January 1970."""
    values = np.asarray(times)
    durations = values - np.datetime64(0, "s") if values.dtype.kind == "M" else values
    return np.asarray(durations / np.timedelta64(1, "D"))


def _days_in_one_order(readings: list[_Reading], texts: list[str], what: str, place: Callable[[int], str]) -> Array:
    """Return the days under the one order of day, month and year that suits every cell, or refuse the column."""
    days = np.array([reading.days for reading in readings], float).T
    days[:, [reading.is_date != readings[0].is_date for reading in readings]] = np.nan
    failures = np.isnan(days).sum(axis=1)
    if failures.all():
        bad = int(np.argmax(np.isnan(days[np.argmin(failures)])))
        raise ValueError(
            f"{what} holds {texts[bad][:40]!r} at {place(bad)}, where a date or a time like the others is needed"
        )
    possible = days[failures == 0]
    # 15/01/24 could always be in 2015. A short year is taken to come last unless that scatters the dates more.
    if failures[-1] == 0 and len(possible) > 1 and np.ptp(possible[-1]) >= np.ptp(possible[:-1], axis=1).min():
        possible = possible[:-1]
    if (differs := (possible != possible[0]).any(axis=0)).any():
        bad = int(np.argmax(differs))
        one, other = (date.fromordinal(int(day) + _EPOCH) for day in np.unique(possible[:, bad])[:2])
        raise ValueError(
            f"{what} has dates whose day and month cannot be told apart: {texts[bad]!r} at {place(bad)} may be {one} "
            f"or {other}. Write them in that form, year-month-day."
        )
    return np.asarray(possible[0])


def _read(text: str) -> _Reading:
    """Split a cell into its clock time and its date, and read both."""
    text = _COMPACT.sub(lambda found: "{}-{}-{} {}:{}:{}".format(*found.groups("00")), text.strip().lower())
    seconds = 0.0
    if clock := _CLOCK.search(text):
        seconds = _seconds(clock)
        text = (text[: clock.start()] + text[clock.end() :]).strip()
        if not text:
            return _Reading([0.0] * len(_ORDERS), seconds, False)
    if whole_days := _WHOLE_DAYS.fullmatch(text):
        return _Reading([float(whole_days[1])] * len(_ORDERS), seconds, False)
    return _Reading(_days(text), seconds, True) if len(text) < 40 else _UNREADABLE


def _seconds(clock: re.Match[str]) -> float:
    """Return the seconds since midnight, in UTC if the time has an offset."""
    hour = int(clock["hour"])
    if clock["half"]:
        hour = hour % 12 + 12 * (clock["half"] == "p")
    minutes = 60 * hour + int(clock["minute"])
    if zone := clock["zone"]:
        minutes -= 60 * int(zone) + int(zone[0] + (clock["zone_minute"] or "0"))
    return 60 * minutes + float((clock["second"] or "0").replace(",", "."))


@lru_cache(4096)
def _days(text: str) -> tuple[float, ...]:
    """Return the days from 1970 to a date, for each of the `_ORDERS`, or NaN where that order gives no date."""
    text = " ".join(_WEEKDAY.sub("", text).split())
    matches = (next(filter(None, (each.fullmatch(text) for each in patterns)), None) for patterns in _PATTERNS)
    return tuple(_day_number(match.groupdict("1")) if match else np.nan for match in matches)


def _day_number(fields: dict[str, str]) -> float:
    """Return the days from 1970 to the date with these fields, or NaN if there is no such date."""
    year = int(fields["year"])
    if year < 100:
        year += 1900 if year >= 69 else 2000  # This is POSIX's rule.
    month = int(fields["month"]) if fields["month"].isdigit() else _MONTH_NUMBERS.get(fields["month"], 0)
    try:
        return date(year, month, int(fields.get("day", 1))).toordinal() - _EPOCH
    except ValueError:
        return np.nan
