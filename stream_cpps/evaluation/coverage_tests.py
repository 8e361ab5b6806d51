"""VaR backtests on exception counts: Kupiec, Christoffersen and the Basel traffic light."""

import math
from functools import lru_cache

BASEL_DAYS = 250


def _log_likelihood(hits: int, misses: int, rate: float | None = None) -> float:
    """Return the Bernoulli log-likelihood at `rate`, by default the observed one. 0 log 0 is 0."""
    rate = misses / max(hits + misses, 1) if rate is None else rate
    return (misses and misses * math.log(rate)) + (hits and hits * math.log1p(-rate))


def compute_kupiec(misses: int, outcomes: int, alpha: float) -> tuple[float, float]:
    """Return the statistic and p-value of unconditional coverage: the exception rate is `alpha`.

        LR = 2 (log L(misses / outcomes) - log L(alpha)),  chi-squared with 1 degree of freedom

    Source: Kupiec (1995), Techniques for verifying the accuracy of risk measurement models.
    """
    hits = outcomes - misses
    ratio = max(2.0 * (_log_likelihood(hits, misses) - _log_likelihood(hits, misses, alpha)), 0.0)
    return ratio, math.erfc(math.sqrt(ratio / 2))


def compute_christoffersen(
    after_hit: tuple[int, int], after_miss: tuple[int, int], kupiec_statistic: float
) -> tuple[float, float, float]:
    """Return the statistic and p-value of conditional coverage, and the p-value of independence.

    `after_hit` and `after_miss` are the transition counts to (hit, miss) from each state.

        LR_ind = 2 (log L(one rate per previous state) - log L(pooled rate))
        LR_cc = LR_kupiec + LR_ind,  chi-squared with 1 and 2 degrees of freedom

    Source: Christoffersen (1998), Evaluating interval forecasts.
    """
    pooled = _log_likelihood(after_hit[0] + after_miss[0], after_hit[1] + after_miss[1])
    ratio = max(2 * (_log_likelihood(*after_hit) + _log_likelihood(*after_miss) - pooled), 0.0)
    statistic = kupiec_statistic + ratio
    return statistic, math.exp(-statistic / 2), math.erfc(math.sqrt(ratio / 2))


@lru_cache(maxsize=1024)
def get_basel_zone(misses: int, alpha: float = 0.01) -> tuple[str, float]:
    """Return the zone for `misses` exceptions in 250 outcomes, and their binomial CDF.

    Yellow starts at a CDF of 95%, and red at 99.99%: for 99% VaR, 5 and 10 exceptions.
    Source: Basel Committee (1996), Supervisory framework for the use of backtesting.
    """
    cdf = math.fsum(
        math.comb(BASEL_DAYS, k) * alpha**k * (1 - alpha) ** (BASEL_DAYS - k)
        for k in range(misses + 1)
    )
    # At a tiny alpha the CDF exceeds 95% even with no exception, which must stay green.
    return "green" if cdf < 0.95 or not misses else "yellow" if cdf < 0.9999 else "red", cdf
