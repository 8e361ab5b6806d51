import math

LEARNING_RATES = {
    "gap": 0.000125,
    "standardised_error": 0.00025,
    "trend": 0.0005,
    "abs_trend": 0.001,
}
TREND_DECAY = 0.5 ** (1 / 10)


def clip_magnitude(value, limit):
    return max(-limit, min(value, limit))


class CovariateModel:
    """A factor on the scale from four covariates, fitted by online gradient descent."""

    def __init__(self):
        self.weights = {"gap": -0.06, "standardised_error": 0.0, "trend": 0.0, "abs_trend": 0.09}
        self.trend, self.standardised_error = 0.0, 1.0

    def predict_factor(self, gap, mean_gap):
        self.features = {
            "gap": (gap - mean_gap) / (gap + mean_gap) if mean_gap else 0.0,
            "standardised_error": min(self.standardised_error, 3) - 1,
            "trend": clip_magnitude(self.trend, 2),
            "abs_trend": min(abs(self.trend), 2) - 0.5,
        }
        z = max(sum(self.weights[name] * self.features[name] for name in LEARNING_RATES), -1)
        return 1 + z + z**2 / 2

    def update_state(self, simple_return, standardised_error, gradient):
        for name, rate in LEARNING_RATES.items():
            self.weights[name] = clip_magnitude(
                self.weights[name] - rate * gradient * self.features[name], 0.3
            )
        self.trend = TREND_DECAY * self.trend + math.sqrt(1 - TREND_DECAY) * clip_magnitude(
            simple_return, 4
        )
        self.standardised_error = standardised_error
