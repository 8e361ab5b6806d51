"""Whether so many ticks were rejected that a backtest of the others is biased."""

import polars as pl

MAX_REJECTED_FRACTION = 0.01
# These ticks carry no new price, so rejecting them hides no return.
IGNORED_REASONS = ("price is not a number", "duplicate seq")
TEST_COLUMNS = (
    *("kupiec", "kupiec_p", "christoffersen", "christoffersen_p", "independence_p"),
    *("basel_misses", "basel"),
)


def compute_rejected_fraction(reason_counts: dict[str, int], tick_count: int) -> float:
    """Return the fraction of ticks rejected, with missing prices and duplicates in neither count.

    >>> compute_rejected_fraction({"late": 5, "duplicate seq": 900}, 1000)
    0.05
    """
    ignored = sum(reason_counts.get(reason, 0) for reason in IGNORED_REASONS)
    return (sum(reason_counts.values()) - ignored) / max(tick_count - ignored, 1)


def invalidate_backtests(
    symbols: pl.DataFrame, accepted_count: int, warmup_steps: int, rejected_fraction: float
) -> pl.DataFrame:
    """Add the column `valid` to `symbols`, and set the tests of invalid rows to null.

    A symbol is also tested alone, so that many clean symbols cannot mask it. Its accepted ticks
    are its fraction of all steps times `accepted_count`, which is an estimate for bars.
    """
    steps, rejected = pl.col("intervals") + warmup_steps, pl.col("rejected")
    accepted = steps / steps.sum() * accepted_count
    limit = MAX_REJECTED_FRACTION * (accepted + rejected).round()
    is_clean = (rejected <= limit) | (pl.col("outcomes") == 0)
    is_valid = is_clean & (rejected_fraction <= MAX_REJECTED_FRACTION)
    return symbols.with_columns(pl.when(is_valid).then(pl.col(TEST_COLUMNS)), valid=is_valid)
