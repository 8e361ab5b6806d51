"""The settings that several kernels read."""

import math
from types import MappingProxyType

from stream_cpps.jit.compiler import inline

SYMMETRIC, LOWER, UPPER, BOTH = range(4)  # values of `tails`


class KernelParameters:
    IS_CONSTANT = True
    COMMON_VALUES = MappingProxyType(
        {"horizon": 1, "horizon_count": 1, "level_count": 1, "pair_count": 1, "tail_count": 1}
        | {"tails": SYMMETRIC, "is_split": False}
    )

    alpha: float
    min_error_count: int  # a scale that rests on fewer errors gives no conformity score
    horizon: int  # of the first pair
    horizon_count: int = 1
    level_count: int = 1
    pair_count: int = 1
    tail_count: int = 1
    is_reference_pair: bool  # the first pair is a symmetric 90% interval for one step
    width_ratio: float  # the first pair's normal quantile over that of a 90% interval
    bar_length: int  # in ns, or 0 if each tick is a step
    has_grouped_steps: bool  # steps that share a timestamp arrive together, as bars do
    takes_returns: bool
    takes_differences: bool
    warmup: int  # of the first pair
    tails: int
    candidate_count: int
    feature_count: int
    runs_portfolio_stage: bool = True
    has_rounds: bool
    has_selections: bool
    has_signals: bool
    bank_address: int  # of the state that holds the portfolio stage's calibrators
    has_hooks: bool  # a user's model runs between the ingest and interval stages

    is_autoregressive: bool
    forecast_decay: float
    is_split: bool  # split conformal: the forecaster and the score window stop updating
    train_steps: int  # of split conformal

    jump_factor: float
    regime_threshold: float
    timeout_factor: float


class Pair:
    """A level and a horizon. Pairs are ordered by horizon, then from the narrowest level."""

    IS_CONSTANT = True
    COMMON_VALUES = MappingProxyType({"horizon": 1, "row": 0, "ring_offset": 0})

    confidence: float
    horizon: int
    row: int  # its position among the events of one step or round
    warmup: int
    ring_offset: int  # its first column in `pending_intervals`


@inline
def compute_return(parameters: KernelParameters, adjusted_price: float, earlier: float) -> float:
    """Return the simple return, or the difference, from `earlier` to `adjusted_price`.

    If the input is returns, an adjusted price is the log of their product, which cannot overflow.
    """
    if parameters.takes_returns:
        return math.expm1(adjusted_price - earlier)
    if parameters.takes_differences:
        return adjusted_price - earlier
    return adjusted_price / earlier - 1.0
