"""Text formats for statistics, shared by the terminal summary and the HTML report."""

import math
from collections.abc import Iterable, Sequence

import polars as pl

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.config.settings import Settings
from stream_cpps.evaluation.frames import CHOSEN
from stream_cpps.evaluation.interval_metrics import get_bound_side

MAX_LISTED_ITEMS = 4


def format_percentage(fraction: float) -> str:
    style = ".1f" if abs(fraction) < 10 else ",.0f" if abs(fraction) < 1e4 else ".0e"
    return f"{100 * fraction:{style}}%"


def format_coverage(fraction: float) -> str:
    return f"{fraction:.2%}" if 0.995 < fraction < 1 else format_percentage(fraction)


def format_signed_percentage(fraction: float) -> str:
    return "+" * (fraction > 0) + format_percentage(fraction)


def format_small_percentage(fraction: float) -> str:
    """Return a percentage to three significant digits, or basis points below 1 bp."""
    if abs(fraction) >= 0.1:
        return format_percentage(fraction)
    return f"{100 * fraction:#.3g}%" if abs(fraction) >= 1e-4 else f"{1e4 * fraction:.2g}bp"


def format_amount(amount: float) -> str:
    """Return an amount of currency to at least four significant digits, or to the unit.

    >>> [format_amount(amount) for amount in (-1234567.8, 12.3456, 0.00123456, 0.0)]
    ['-1,234,568', '12.35', '0.001235', '0']
    """
    if not 1e-6 <= abs(amount) < 1e15:
        return f"{amount + 0.0:.4g}"
    return f"{amount:,.{max(3 - math.floor(math.log10(abs(amount))), 0)}f}"


def format_level(confidence: float) -> str:
    return f"{100 * confidence:.6g}%"


def format_confidence(settings: Settings) -> str:
    return format_level(settings.confidences[0])


def format_horizon(settings: Settings) -> str:
    return format_count(settings.horizons[0], f"{settings.every} bar" if settings.every else "step")


def format_risk_pair(confidence: float, horizon: int, round_name: str) -> str:
    return f"{horizon}-{round_name} {format_level(confidence)}"


def format_nominal_coverage(settings: Settings) -> str:
    """Return, for example, "90% intervals" or "99% VaR"."""
    name = {-1: "VaR", 0: "intervals", 1: "upper-tail VaR"}[get_bound_side(settings)]
    return f"{format_confidence(settings)} {name}"


def format_p_value(p_value: float) -> str:
    return "<.001" if p_value < 0.001 else f"{p_value:.3f}"


def format_timestamp(time: int) -> str:
    """Return `time` to the second, or only its date at midnight."""
    return format_rfc3339(time)[:19].replace("T", " ").removesuffix(" 00:00:00")


def format_count(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def format_counts(frame: pl.DataFrame) -> str:
    return ", ".join(f"{name} ({count:,})" for name, count in frame.iter_rows()) or "none"


def format_cost(settings: Settings) -> str:
    """Return, for example, "5 bp" or "5 bp (2 to 20 bp for 3 symbols)"."""
    text = f"{settings.cost * 1e4:g} bp"
    if not (costs := sorted(settings.costs.values())):
        return text
    span = " to ".join(f"{cost * 1e4:g}" for cost in dict.fromkeys([costs[0], costs[-1]]))
    return f"{text} ({span} bp for {format_count(len(costs), 'symbol')})"


def format_truncated_list(items: Sequence[str]) -> str:
    """Return the first MAX_LISTED_ITEMS items, and the count of the rest."""
    omitted = len(items) - MAX_LISTED_ITEMS
    return ", ".join(items[:MAX_LISTED_ITEMS]) + f" and {omitted:,} more" * (omitted > 0)


def format_dated_symbols(items: Iterable[tuple[str, int]]) -> str:
    return format_truncated_list([f"{name} on {format_timestamp(time)}" for name, time in items])


def format_settings(settings: Settings) -> str:
    return repr(settings.without_code()).replace("Settings", "Engine", 1)


def format_rule(rule: str, settings: Settings) -> str:
    return type(settings.selector).__name__ if rule == CHOSEN else rule.replace("_", " ")
