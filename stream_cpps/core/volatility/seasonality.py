"""A factor on the scale for the time, in UTC, at which an interval is issued.

It is the product of three fitted factors: for the hour of the day, the hour of the week and the
minute of the hour.
"""

from typing import Annotated

from stream_cpps.common.timestamps import MINUTE, SECOND
from stream_cpps.jit.compiler import inline
from stream_cpps.jit.record_types import FloatArray, IntArray
from stream_cpps.jit.vectors import compute_minimum, create_vector, get_lane

CYCLE_COUNT, BUCKET_COUNT = 3, 24 + 168 + 60

PRIOR_COUNTS = (50.0, 150.0, 500.0)  # pseudo-observations of 1 in each bucket, by cycle
MEMORY, MEAN_MEMORY = 1000.0, 500
CLIP = 10.0
LONG_GAP_PRIOR_COUNT, LONG_GAP_CLIP = 2.0, 40.0  # long gaps are rare, and their effect is large
# Added to each timestamp, so that jitter around a whole minute does not change the bucket.
JITTER = SECOND


class SeasonalModel:
    DERIVED_FIELDS = ("padding",)

    update_count: int
    bucket_indexes: Annotated[IntArray, CYCLE_COUNT]  # of the open interval
    mean_excess: Annotated[FloatArray, CYCLE_COUNT]
    buckets: Annotated[FloatArray, 2 * BUCKET_COUNT]  # pairs of (factor - 1, count)
    padding: Annotated[FloatArray, 17]  # or all series would share cache sets, being 4 KB apart


@inline
def compute_bucket_indexes(time: int) -> tuple[int, int, int]:
    # The mask changes no value. It shows LLVM that the divisions below need no sign correction.
    minute = (time + JITTER) // MINUTE % (168 * 60) & 0x3FFF
    hour = minute // 60
    return 2 * (hour % 24), 2 * (24 + hour), 2 * (192 + minute - 60 * hour)


@inline
def predict_factor(model: SeasonalModel, time: int) -> float:
    """Return the factor for an interval issued at `time`."""
    product = 1.0
    for cycle, index in enumerate(compute_bucket_indexes(time)):
        model.bucket_indexes[cycle] = index
        product *= 1.0 + model.buckets[index]
    return product


@inline
def update_factors(
    model: SeasonalModel, abs_error: float, sigma: float, slow_sigma: float, is_long_gap: bool
) -> None:
    """Update with a deseasonalised error.

    Each bucket is a running mean of error over scale, relative to its cycle's mean. The hour of
    the day is measured against `slow_sigma`, since `sigma` adapts to it within the hour.
    """
    model.update_count += 1
    rate = 1.0 / min(model.update_count + 1, MEAN_MEMORY)
    clip = LONG_GAP_CLIP if is_long_gap else CLIP
    buckets, indexes, mean_excess = model.buckets, model.bucket_indexes, model.mean_excess
    # A lane for each cycle. The fourth repeats the third, and is not stored.
    i, j, k = indexes[0], indexes[1], indexes[2]
    excess = create_vector(buckets[i], buckets[j], buckets[k], buckets[k])
    counts = create_vector(buckets[i + 1], buckets[j + 1], buckets[k + 1], buckets[k + 1])
    means = create_vector(mean_excess[0], mean_excess[1], mean_excess[2], mean_excess[2])
    errors = compute_minimum(abs_error / create_vector(slow_sigma, sigma, sigma, sigma), clip)
    ratios = errors * (1.0 + excess)
    means = means + rate * (ratios - 1.0 - means)
    counts = compute_minimum(counts + 1.0, MEMORY)
    first_prior = LONG_GAP_PRIOR_COUNT if is_long_gap else PRIOR_COUNTS[0]
    priors = create_vector(first_prior, PRIOR_COUNTS[1], PRIOR_COUNTS[2], PRIOR_COUNTS[2])
    residuals = ratios - (1.0 + means) * (1.0 + excess)
    excess = excess + residuals / ((1.0 + means) * (counts + priors))
    for cycle, index in enumerate((i, j, k)):
        mean_excess[cycle] = get_lane(means, cycle)
        buckets[index], buckets[index + 1] = get_lane(excess, cycle), get_lane(counts, cycle)
