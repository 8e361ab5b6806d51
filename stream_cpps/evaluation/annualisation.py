"""Annualisation: in calendar time for CAGR, and in trading time for volatility and Sharpe."""

import calendar
import math
from datetime import datetime, timedelta

import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.timestamps import DAY, HOUR

YEAR = 365.25 * DAY
SESSIONS_PER_YEAR = 252
MIN_BREAK = 4 * HOUR  # a longer gap ends a session; a lunch break is shorter
MIN_WEEKEND = 36 * HOUR
LONG_WEEKEND = 3 * DAY  # the most by which trading time and calendar time may differ
DEFAULT_SESSION, MAX_SESSION = 6.5 * HOUR, 16 * HOUR  # US stocks: regular and extended hours
MAX_SHORT_SPAN = 91 * DAY  # from here on, one missing weekend changes a Sharpe ratio by under 2%
MIN_YEAR = 360 * DAY  # from a year's first trading day to its last
CONSTANT_TOLERANCE = 1e-12  # a smaller standard deviation of returns is rounding error


def compute_calendar_years(start: int, end: int) -> float:
    """Return the anniversaries of `start` up to `end`, plus the fraction of the year after them.

    >>> compute_calendar_years(0, 365 * DAY), compute_calendar_years(730 * DAY, 1096 * DAY)
    (1.0, 1.0)
    """
    first, last = (datetime(1970, 1, 1) + timedelta(microseconds=t // 1000) for t in (start, end))

    def get_anniversary(year: int) -> datetime:
        return first.replace(year, day=min(first.day, calendar.monthrange(year, first.month)[1]))

    year = last.year - (get_anniversary(last.year) > last)
    previous, following = get_anniversary(year), get_anniversary(year + 1)
    return year - first.year + (last - previous) / (following - previous)


def annualise_log_return(log_return: float, start: int, end: int) -> float | None:
    """Return the log return per calendar year, or None for less than a year of data."""
    if end - start < MIN_YEAR:
        return None
    return log_return / max(compute_calendar_years(start, end), 1.0)


def annualise_moments(mean: float, variance: float, per_year: float) -> tuple[float, float | None]:
    """Return the annualised volatility and Sharpe ratio. Constant returns have no Sharpe ratio."""
    if math.sqrt(variance) <= CONSTANT_TOLERANCE * (1 + abs(mean)):
        return 0.0, None
    volatility = math.sqrt(variance * per_year)
    return volatility, mean * per_year / volatility


class TradingClock:
    """The span of the rounds' timestamps, in ns, accumulated in bounded memory.

    A short sample omits the closed hours after its last session, so its calendar span overstates
    the rounds per year. It is measured in sessions instead.
    """

    def __init__(self) -> None:
        self.count = self.first = self.last = 0
        self._breaks: list[tuple[int, int]] = []  # start and end; only while the span is short

    def add_times(self, times: NDArray[np.int64]) -> None:
        if not len(times):
            return
        if not self.count:
            self.first = self.last = int(times[0])
        previous = np.append(self.last, times[:-1])
        is_gap = (times - previous > MIN_BREAK) | (times < previous)
        is_gap &= np.minimum(times, previous) - self.first < MAX_SHORT_SPAN
        for start, end in zip(previous[is_gap].tolist(), times[is_gap].tolist(), strict=True):
            if start < end:
                self._breaks.append((start, end))
            else:  # the engine rewound its clock after a false timestamp
                self._breaks = [gap for gap in self._breaks if gap[1] <= end]
        self.count, self.last = self.count + len(times), int(times[-1])

    def compute_annual_frequency(self, round_count: int) -> float | None:
        """Return the rounds per year, if `round_count` rounds fill the span and it is not empty."""
        duration = span = float(self.last - self.first)
        if span > 0 and (sessions := self._count_sessions()) is not None:
            duration = sessions / SESSIONS_PER_YEAR * YEAR
            duration = min(max(duration, span - LONG_WEEKEND), span + LONG_WEEKEND)
        return round_count / (duration / YEAR) if round_count and duration > 0 else None

    def _count_sessions(self) -> float | None:
        """Return the sessions spanned, with fractions, or None if the calendar span is right."""
        span, gaps = self.last - self.first, [end - start for start, end in self._breaks]
        if span >= MAX_SHORT_SPAN:
            return None
        if not gaps:
            return span / max(span, DEFAULT_SESSION) if span <= MAX_SESSION else None
        if span >= 7 * DAY and max(gaps) < MIN_WEEKEND:  # the market opens every day
            return None
        open_time = span - sum(gaps)
        if 2 * len(gaps) >= self.count - 1:  # bars too long to show a session's length
            is_weekly = min(gaps) > LONG_WEEKEND + DAY
            return None if is_weekly else (open_time + sum(min(gap, DAY) for gap in gaps)) / DAY
        closes, opens = np.array(self._breaks).T
        # Sessions between two breaks are complete, and take the time until the next one opens.
        lengths, cycles = closes[1:] - opens[:-1], np.diff(opens)
        complete = np.where(cycles < MIN_WEEKEND, cycles, np.maximum(lengths, DAY)).sum() / DAY
        # The first and the last may be partial.
        edges = np.array([closes[0] - self.first, self.last - opens[-1]])
        length = np.median(lengths) if len(lengths) else max(*edges, DAY - gaps[0])
        fractions = np.maximum(np.minimum(edges / max(length, 1), 1), edges / DAY)
        return float(complete + fractions.sum())
