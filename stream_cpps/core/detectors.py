"""A symbol's own alarms: jumps, regime changes and frozen prices."""

import numpy as np

from stream_cpps.core import buffers
from stream_cpps.jit.compiler import cold_kernel, inline

SPLIT_RATIOS = np.array([1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100.0])
JUMP_EPISODE_STEPS = 10  # steps without a jump that end an episode
# The largest of a few scores is too easily exceeded, so it has a floor in a series' first steps.
EARLY_STEP_COUNT, EARLY_MAX_SCORE = 100, 5.0
REGIME_MEMORY, REGIME_WARMUP, REGIME_CLIP = 500, 50, 5.0


class DetectorState:
    repeat_count: int
    sum_runs: float  # decaying sums, over past runs of repeats, of 1 + length and of its square
    sum_squared_runs: float

    suppress_until: int

    regime_count: int
    mean_abs_error: float
    e_value_up: float
    e_value_down: float


@inline
def detect_frozen_price(
    detector: DetectorState, simple_return: float, timeout_factor: float
) -> tuple[bool, bool, int]:
    """Return whether the price is suspect, whether it is frozen, and the alarm if it just froze.

    The expected run is length-weighted. On trades, that is far longer than the mean run.
    """
    expected_run = 0.0
    if detector.repeat_count and detector.sum_runs:
        expected_run = detector.sum_squared_runs / detector.sum_runs - 1.0
    limit = timeout_factor * max(expected_run, 1.0)
    if simple_return != 0.0:
        length = 1.0 + min(detector.repeat_count, limit)
        detector.sum_runs = 0.998 * detector.sum_runs + length
        detector.sum_squared_runs = 0.998 * detector.sum_squared_runs + length * length
        detector.repeat_count = 0
        return False, False, 0
    detector.repeat_count += 1
    is_frozen = detector.repeat_count > limit
    is_suspect = is_frozen or detector.repeat_count > 1.0 + timeout_factor * expected_run
    alarm = buffers.FROZEN if is_frozen and detector.repeat_count - 1 <= limit else 0
    return is_suspect, is_frozen, alarm


@cold_kernel
def match_split_ratio(simple_return: float) -> float:
    """Return the split, in new shares per old, that would explain a return, or 0."""
    factor = 1.0 / (1.0 + simple_return)
    magnitude, best_ratio, min_distance = max(factor, 1.0 + simple_return), 0.0, 0.12
    for ratio in SPLIT_RATIOS:
        distance = abs(magnitude / ratio - 1.0) * (3.0 if ratio < 2.0 else 1.0)
        if distance < min_distance:
            best_ratio, min_distance = (ratio if factor > 1.0 else 1.0 / ratio), distance
    return best_ratio


@inline
def detect_jump(
    detector: DetectorState, step_count: int, horizon: int, simple_return: float, excess: float,
    threshold: float,
) -> int:  # fmt: skip
    """Return the alarm, if any, for a score that is `excess` times the window's largest."""
    if excess <= 1.0 or (excess <= threshold and not match_split_ratio(simple_return)):
        return 0
    is_new_episode = step_count >= detector.suppress_until
    # One return is part of `horizon` outcomes.
    detector.suppress_until = step_count + JUMP_EPISODE_STEPS + horizon - 1
    return buffers.JUMP if is_new_episode else 0


@inline
def detect_regime_change(detector: DetectorState, abs_error: float, threshold: float) -> int:
    """Update the two e-detectors with `abs_error`. Return an alarm if either reaches `threshold`.

        e <- max(e, 1) * (1 + lambda * (x - 1)),  x = min(abs_error / mean_abs_error, 5)

    While x averages 1, the mean run length to a false alarm is at least `threshold`, whatever
    the errors' distribution. `mean_abs_error` is itself an estimate.
    Source: Shin, Ramdas and Rinaldo (2022), arXiv:2203.03532.
    """
    detector.regime_count += 1
    alarm = 0
    if detector.regime_count > REGIME_WARMUP:
        abs_error = min(abs_error, REGIME_CLIP * detector.mean_abs_error)
        excess = abs_error / detector.mean_abs_error - 1.0
        up = detector.e_value_up = max(detector.e_value_up, 1.0) * (1.0 + 0.5 * excess)
        down = detector.e_value_down = max(detector.e_value_down, 1.0) * (1.0 - 0.24 * excess)
        if max(up, down) >= threshold:
            alarm = buffers.VOLATILITY_UP if up >= threshold else buffers.VOLATILITY_DOWN
            detector.regime_count, detector.e_value_up, detector.e_value_down = 1, 1.0, 1.0
    memory = min(detector.regime_count, REGIME_MEMORY)
    detector.mean_abs_error += (abs_error - detector.mean_abs_error) / memory
    return alarm
