"""Infer the strptime pattern of a timestamp from its text."""

import re
from typing import NamedTuple

from stream_cpps.common.timestamps import SECOND
from stream_cpps.io.schema.aliases import MONTHS, ZONES
from stream_cpps.io.schema.column_names import normalise_name

WEEKDAY = r"^(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? +"
WORD = r"[^\W\d_]{3,}\.?"
_MONTH = f"(?:{'|'.join(MONTHS)})"
_DATE = rf"""(?P<compact>(?:18|19|20)\d\d(?:0[1-9]|1[0-2])[0-3]\d)
    | \d{{1,4}}(?P<mark>[-/.]\ ?)\d\d?(?P=mark)\d{{1,4}} | \d{{4}}年\d\d?月\d\d?日
    | \d{{1,4}}[-/.\ ]{{0,2}}{_MONTH}[-/,\ ]{{0,2}}\d{{2,4}}
    | {_MONTH}[-/\ ]\d\d?[-/,\ ]{{1,2}}\d{{2,4}}
    | \d{{4}}[-/]\d\d | {_MONTH}[-\ ]\d{{4}} | (?P<short>\d{{6}})"""
_CLOCK = r"""(?P<clock>\d\d?:\d\d(?::\d\d)?|(?:\d\d){1,3})
    (?:(?P<point>[.,:]|(?<=\d{6})(?=\d{3}\b))(?P<fraction>\d{1,9}))?(?P<meridiem>\ ?[AaPp][Mm])?"""
_ZONE = r"""(?P<zone>\ ?(?:(?:UTC|GMT)?(?P<sign>[-+])(?P<hours>[01]?\d):?(?P<minutes>[0-5]\d)?
    |(?P<zone_name>[A-Z][A-Za-z]*(?:/[A-Za-z_]+){0,2})))"""
_TIMESTAMP = re.compile(
    rf"(?P<date>{_DATE})(?:(?P<gap>[-TD_,;\ ]{{1,3}}|(?(compact)|(?!))){_CLOCK}{_ZONE}?)?", re.X
)
_TIME_OF_DAY = re.compile(rf"{_CLOCK}{_ZONE}?|\d{{1,9}}", re.X)


class TimestampFormat(NamedTuple):
    date: str  # the pattern of the date alone
    pattern: str
    offset: int | None = None  # the UTC offset in ns, if the timestamp has one
    zone_name: str = ""  # a zone's name that is not a fixed offset
    has_nanoseconds: bool = False


def get_month_abbreviation(word: str) -> str:
    """Return a month's English abbreviation, or `word` if it names no month."""
    has_prefix = normalise_name(word).startswith
    return next((month for month, text in MONTHS.items() if has_prefix((*text.split(),))), word)


def _match_timestamp(cell: str) -> re.Match[str] | None:
    cell = re.sub(WEEKDAY, "", cell) if 6 <= len(cell) < 80 else ""
    return _TIMESTAMP.fullmatch(re.sub(WORD, lambda w: get_month_abbreviation(w[0]), cell, count=1))


def is_date(cell: str) -> bool:
    return bool((match := _match_timestamp(cell)) and not match["short"])


def is_epoch(cell: str) -> bool:
    """Return whether `cell` could be a Unix time from 1989 to 2039, in s, ms, µs or ns."""
    return bool(re.fullmatch(r"([6-9]\d{8}|1\d{9}|2[01]\d{8})(\d{3}){0,3}(\.\d*)?", cell))


def is_timestamp(cell: str) -> bool:
    return is_date(cell) or is_epoch(cell)


def is_short_date(cell: str) -> bool:
    """Return whether `cell` has the six digits of YYYYMM or YYMMDD. It may also be a number."""
    return bool(re.fullmatch(r"\d{6}(\.0)?", cell))


def is_time_of_day(cell: str) -> bool:
    return bool(_TIME_OF_DAY.fullmatch(cell)) and not is_timestamp(cell)


def list_date_orders(cell: str) -> list[str]:
    """Return the possible orders of day, month and year in `cell`."""
    match = _match_timestamp(cell)
    parts = re.findall(r"\d+|[A-Z][a-z]+", match["date"]) if match else []
    if match and match["short"]:
        return ["ymd", "dmy", "mdy"] if match["clock"] else ["ym", "ymd", "dmy", "mdy"]
    if len(parts) < 3:
        return ["ymd" if not parts or parts[0].isdigit() else "my"]
    if len(parts[0]) == 4:
        return ["ymd"]
    if not parts[0].isdigit() or not parts[1].isdigit():
        return ["dmy" if parts[0].isdigit() else "mdy"]
    return ["dmy", "mdy"] if len(parts[2]) == 4 else ["dmy", "mdy", "ymd"]


def _build_date_pattern(date: str, order: str) -> str:
    letters = iter(order)

    def get_directive(part: re.Match[str]) -> str:
        if (letter := next(letters, "d")) == "y":
            return "%y" if len(part[0]) == 2 else "%Y"
        return f"%{letter}" if part[0].isdigit() else "%b"

    part = r"^\d{4}|\d\d" if len(date) == 8 or order == "ym" else r"\d\d"
    return re.sub(part if date.isdigit() else r"\d+|[A-Z][a-z]+", get_directive, date)


def infer_format(cell: str, order: str) -> TimestampFormat | None:
    if not (match := _match_timestamp(cell)):
        return None
    date = _build_date_pattern(match["date"], order)
    if not (clock := match["clock"]):
        return TimestampFormat(date, date)
    field_count = (len(clock.replace(":", "")) + 1) // 2
    directives = ["%I" if match["meridiem"] else "%H", "%M", "%S"][:field_count]
    pattern = date + match["gap"] + (":" if ":" in clock else "").join(directives)
    # Polars has a fast parser for 3, 6 or 9 decimals and for an offset given as fixed text.
    if digits := len(match["fraction"] or ""):
        pattern += f"{match['point']}%{digits}f" if digits % 3 == 0 else "%.f"
    pattern += re.sub(r"\w+", "%p", match["meridiem"] or "") + (match["zone"] or "")
    offset, zone_name = None, match["zone_name"] or ""
    if match["sign"]:
        minutes = 60 * int(match["hours"]) + int(match["minutes"] or 0)
        offset = int(f"{match['sign']}{minutes}") * 60 * SECOND
    elif zone_name in ZONES:
        offset, zone_name = ZONES[zone_name] * 3600 * SECOND, ""
    return TimestampFormat(date, pattern, offset, zone_name, digits > 6 or "%.f" in pattern)
