"""Notes on conditions under which a summary's statistics mislead."""

from collections.abc import Iterator

import polars as pl

from stream_cpps import config
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.alarm_metrics import AlarmMetrics
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.evaluation.validity import IGNORED_REASONS, MAX_REJECTED_FRACTION

MAX_PLAUSIBLE_SHARPE, HIGH_TURNOVER = 3.0, 0.05


def generate_data_notes(summary: SummaryStatistics, alarms: AlarmMetrics) -> Iterator[str]:
    """Yield the notes on the input, which apply to the risk of real positions too."""
    yield from _check_rejections(summary)
    if jumps := [
        f"{jump.symbol} on {fmt.format_timestamp(jump.time)} (ratio {jump.ratio:g})"
        for jump in alarms.splits
    ]:
        yield (
            f"A price jumped by a split ratio: {fmt.format_truncated_list(jumps)}. It was counted "
            "as a return. If it was a split, list it in the adjustments."
        )
    if alarms.bad_prints:
        prints = fmt.format_dated_symbols((jump.symbol, jump.time) for jump in alarms.bad_prints)
        yield (
            f"A jump was reversed within two steps, so it is taken as a bad print: {prints}. Its "
            "exceptions are counted. If the price is wrong, correct or delete it."
        )
    if alarms.unpriced:
        yield (
            "The risk backtest omits the rounds in which a held symbol had not warmed up: "
            f"{fmt.format_dated_symbols(alarms.unpriced.items())}, and until it had."
        )
    for name in ("costs", "multipliers") if summary.ticks else ():
        if unknown := sorted(getattr(summary.settings, name).keys() - {*summary.symbols["symbol"]}):
            symbols = fmt.format_truncated_list([*map(repr, unknown)])
            yield f"The setting {name} names symbols with no prices: {symbols}. Check the spelling."


def generate_model_notes(
    summary: SummaryStatistics, alarms: AlarmMetrics, ruined_rules: list[str]
) -> Iterator[str]:
    """Yield the notes on the intervals and the simulated portfolio."""
    for check in (_check_intervals, _check_cash, _check_bounce):
        yield from check(summary)
    if suspended_count := alarms.counts["suspended"]:
        note = (
            "Holdings in stale symbols moved to cash at their last price: "
            f"{suspended_count:,} suspended, {alarms.counts['resumed']:,} resumed with the price "
            "gap booked."
        )
        if alarms.suspended:
            note += f" Still suspended: {fmt.format_dated_symbols(alarms.suspended.items())}."
        yield note
    for rule in ruined_rules:
        yield (
            f"The {fmt.format_rule(rule, summary.settings)} portfolio lost all its equity. Its "
            "wealth stays at zero; its other statistics include the later rounds."
        )


def describe_invalidity(summary: SummaryStatistics) -> str:
    """Return the cause of `summary.valid` being False."""
    if summary.rejected_fraction > MAX_REJECTED_FRACTION:
        return f"{summary.rejected_fraction:.2%} of the ticks were rejected"
    invalid = summary.symbols.filter(valid=False)["symbol"].unique(maintain_order=True)
    names = fmt.format_truncated_list(invalid.to_list())
    return f"over {MAX_REJECTED_FRACTION:.0%} of the ticks of {names} were rejected"


def _check_rejections(summary: SummaryStatistics) -> Iterator[str]:
    if not summary.valid:
        reasons = summary.rejected.filter(~pl.col("reason").is_in(IGNORED_REASONS))
        yield (
            f"The backtest is invalid, since {describe_invalidity(summary)}. Reasons, over all "
            f"symbols: {fmt.format_counts(reasons)}. Rejected ticks may hold the largest losses, "
            "so the statistics are biased, and the affected tests and Basel zones are withheld. "
            "Check the input's units and time order."
        )


def _check_intervals(summary: SummaryStatistics) -> Iterator[str]:
    settings, symbols = summary.settings, summary.select_pair().symbols
    in_warmup = symbols.filter(pl.col("intervals") == 0)["symbol"].to_list()
    unit = f"{settings.every} bar" if settings.every else "tick"
    steps = fmt.format_count(settings.warmup_steps + 1, unit)
    if len(in_warmup) == len(symbols):
        is_split = isinstance(settings.calibrator, config.Split)
        yield (
            f"The input was too short to warm up: a symbol's first interval needs {steps}. "
            f"Give more history, or shorten {'Split(train, calibrate)' if is_split else 'warmup'}."
        )
    elif in_warmup:
        yield f"Too short to warm up, which takes {steps}: {fmt.format_truncated_list(in_warmup)}."
    if len(in_warmup) < len(symbols) and settings.has_selections and not summary.selections:
        yield "No selection was made: the input ended before a round was complete."
    if infinite_count := int(summary.symbols["infinite"].sum()):
        yield (
            f"Of the intervals scored, {infinite_count:,} had an infinite bound. They count as "
            "covered, and are excluded from the width and the score, which biases both downward."
        )


def _check_cash(summary: SummaryStatistics) -> Iterator[str]:
    in_cash, rounds, selector = summary.in_cash, summary.selections, summary.settings.selector
    if not in_cash or summary.settings.book.delay >= in_cash != rounds:  # before the first fill
        return
    duration = f"{in_cash:,} of {fmt.format_count(rounds, 'round')} ({in_cash / rounds:.1%})"
    note = f"{type(selector).__name__} stayed in cash for {duration}."
    if isinstance(selector, config.Proportional):
        note += f" It buys only lower bounds above floor={selector.floor:g}: lower the floor."
    yield note


def _check_bounce(summary: SummaryStatistics) -> Iterator[str]:
    """Report rules with high turnover whose Sharpe ratio is both implausible and significant."""
    if not summary.rounds_per_year:
        return
    sharpe, years = pl.col("sharpe"), pl.col("rounds") / summary.rounds_per_year
    is_implausible = pl.min_horizontal(sharpe, sharpe * years.sqrt()) > MAX_PLAUSIBLE_SHARPE
    # The baselines have no fill delay, whatever `book.delay` is.
    undelayed = summary.portfolio[bool(summary.settings.book.delay) :]
    rules = undelayed.filter(is_implausible, pl.col("turnover") > HIGH_TURNOVER)["rule"]
    if names := [fmt.format_rule(rule, summary.settings) for rule in rules]:
        yield (
            f"The profit of {fmt.format_truncated_list(names)} may be bid-ask bounce, since orders "
            "fill at the price that triggered them. Compare the late return, and use mid prices, "
            "or a transaction cost that covers the spread."
        )
