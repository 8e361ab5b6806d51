"""An AR(1) forecast from exponentially decaying sums."""

from stream_cpps.jit.compiler import inline

CLIP = 5.0  # in scales


class AR1State:
    last_return: float  # clipped
    mean: float
    phi: float

    count: float
    sum_weights: float
    sum_x: float
    sum_y: float
    sum_xx: float
    sum_xy: float
    sum_yy: float


@inline
def clip_return(simple_return: float, sigma: float) -> float:
    return max(-CLIP * sigma, min(simple_return, CLIP * sigma))


@inline
def update_fit(model: AR1State, y: float, weight: float, decay: float) -> None:
    """Refit by weighted least squares with one more clipped return `y`.

    Returns are mostly noise, so each estimate is shrunk by its t-statistic:
    phi by t^2 / (t^2 + 4), and the mean by t^2 / (t^2 + 1).
    Cost: O(1).
    """
    x = model.last_return
    model.count = decay * model.count + 1.0
    model.sum_weights = decay * model.sum_weights + weight
    model.sum_x = decay * model.sum_x + weight * x
    model.sum_y = decay * model.sum_y + weight * y
    model.sum_xx = decay * model.sum_xx + weight * x * x
    model.sum_xy = decay * model.sum_xy + weight * x * y
    model.sum_yy = decay * model.sum_yy + weight * y * y

    # The central moments are scaled by `total`, so that no division waits for another.
    total = model.sum_weights
    xx = model.sum_xx * total - model.sum_x * model.sum_x
    xy = model.sum_xy * total - model.sum_x * model.sum_y
    yy = model.sum_yy * total - model.sum_y * model.sum_y
    mean = model.sum_y / total
    if model.count < 10.0 or min(xx, yy) <= 1e-9 * total:
        model.phi = 0.0
        model.mean = mean if model.count >= 10.0 else 0.0
        return
    signal, noise = model.count * (xy * xy), max(xx * yy - xy * xy, 0.0)
    model.phi = max(-1.0, min(xy / xx * (signal / (signal + 4.0 * noise)), 1.0))
    signal = model.count * (model.sum_y * model.sum_y)
    model.mean = mean * (signal / (signal + yy))


@inline
def predict_return(model: AR1State, horizon: int) -> float:
    """Return the sum, for i from 1 to `horizon`, of mean + phi^i (last_return - mean)."""
    deviation, total = model.last_return - model.mean, horizon * model.mean
    for _ in range(min(horizon, 200)):
        deviation *= model.phi
        total += deviation
    return total
