"""Times and durations as integer nanoseconds."""

import operator
import re
from datetime import UTC, date, datetime, timedelta
from fractions import Fraction
from functools import lru_cache
from typing import Any

from stream_cpps.errors import InputError, SettingsError

SECOND = 10**9
MINUTE, HOUR, DAY, WEEK = (count * SECOND for count in (60, 3600, 86_400, 7 * 86_400))
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": SECOND, "m": MINUTE, "min": MINUTE}
_UNITS |= {"h": HOUR, "d": DAY, "w": WEEK}
_TERM = re.compile(r"(\d+(?:\.\d+)?)\s*(min|ns|us|ms|s|m|h|d|w)\s*")
_TWO_DIGITS = [f"{number:02d}" for number in range(60)]
_MAX_DURATION = 3660 * DAY


def to_nanoseconds(time: Any) -> int:
    """Return ns since the epoch for an integer, date or datetime. No zone means UTC."""
    if isinstance(time, date) and time == time:  # noqa: PLR0124 (pandas' NaT is a datetime)
        value = time if isinstance(time, datetime) else datetime(time.year, time.month, time.day)
        extra = getattr(value, "nanosecond", 0)  # pandas keeps what datetime cannot
        aware = value if value.tzinfo else value.replace(tzinfo=UTC)
        nanoseconds: int = (aware - _EPOCH) // _MICROSECOND * 1000 + extra
    elif type(time).__name__ == "datetime64":
        seconds = time.astype("datetime64[s]")  # a cast to ns would overflow silently
        nanoseconds = int(seconds.astype("int64")) * SECOND
        nanoseconds += int((time - seconds).astype("timedelta64[ns]").astype("int64"))
    elif hasattr(time, "__index__"):
        nanoseconds = operator.index(time)
    else:
        raise InputError(
            f"time is {time!r}. Give integer nanoseconds since the epoch, such as "
            "time.time_ns(), or a datetime."
        )
    if abs(nanoseconds) >= 2**63:
        raise InputError(f"time is {time!r}, outside the years 1678 to 2261.")
    return nanoseconds


def infer_epoch_unit(time: int) -> int:
    """Return the ns per unit if `time` falls in 1980 to 2100 as s, ms or µs, and otherwise 1."""
    units = (SECOND, 10**6, 10**3)
    return next((unit for unit in units if 315_532_800 <= time * unit // SECOND < 4_102_444_800), 1)


@lru_cache(maxsize=64)
def _format_hour(hours: int) -> str:
    return (_EPOCH + timedelta(hours=hours)).isoformat()[:13]


@lru_cache(maxsize=64)
def format_rfc3339(time: int) -> str:
    """Return a time as UTC text, with all nine decimals unless it is a whole second."""
    seconds, fraction = divmod(time, SECOND)
    minute, second = _TWO_DIGITS[seconds // 60 % 60], _TWO_DIGITS[seconds % 60]
    whole = f"{_format_hour(seconds // 3600)}:{minute}:{second}"
    return f"{whole}.{fraction:09d}Z" if fraction else f"{whole}Z"


def parse_duration(text: str, setting: str) -> int:
    """Return the ns in a duration such as "30s", "5m" or "1h30m"."""
    terms = _TERM.findall(text)
    total = int(sum(Fraction(number) * _UNITS[unit] for number, unit in terms))
    if _TERM.sub("", text).strip() or not 0 < total <= _MAX_DURATION:
        raise SettingsError(
            f"{setting} is {text!r}. Give a duration of up to ten years, such as 30s, 5m or "
            "1h30m, in the units ns, us, ms, s, m, h, d and w."
        )
    return total
