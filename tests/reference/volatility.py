class RunningMean:
    """An arithmetic mean until 1 / count falls below `rate`, then an exponential one."""

    def __init__(self, rate, *initial_values):
        self.rate, self.count, self.value = rate, 0, 0.0
        for value in initial_values:
            self.update(value)

    def update(self, value):
        self.count += 1
        self.value += max(self.rate, 1 / self.count) * (value - self.value)


class VolatilityMix:
    EXPERTS = (
        *[("abs_error", half_life) for half_life in (0.2, 3, 8, 25, 100, 1000)],
        ("loss", 3),
        ("loss", 25),
    )

    def __init__(self):
        self.averages = {}
        self.weights = dict.fromkeys(self.EXPERTS, 1 / len(self.EXPERTS))
        self.ranges, self.range_abs_errors = RunningMean(1 / 500), RunningMean(1 / 500)
        self.sigma, self.e_value = 0.0, 1.0

    def restart_from(self, sigma):
        """Forget all errors but their count, and start every average at `sigma`."""
        averages = self.averages
        self.__init__()
        self.averages, self.sigma = averages, sigma
        for average in averages.values():
            average.value = sigma

    def get_mean_abs_error(self, half_life):
        return self.averages["abs_error", half_life].value if self.averages else 0.0

    def get_count(self):
        return self.averages["abs_error", 3].count if self.averages else 0

    def predict_volatility(self):
        fraction = (self.e_value - 1) / (self.e_value + 3000)
        return self.sigma + fraction * max(self.get_mean_abs_error(8) - self.sigma, 0)

    def update_state(self, error, true_range, gradient):
        """`gradient` is positive if the scale was too large."""
        if not self.averages:
            self.averages = {
                m: RunningMean(1 - 0.5 ** (1 / m[1]), abs(error)) for m in self.EXPERTS
            }
            self.sigma = abs(error)
            return
        abs_error = min(abs(error), 40 * self.sigma)
        self.e_value = max(1, min(self.e_value * (1 + min(abs_error / self.sigma, 3)) / 2, 1e6))
        if true_range is not None:
            true_range = min(true_range, 80 * self.sigma)
            self.ranges.update(true_range)
            self.range_abs_errors.update(abs_error)
            abs_error = true_range * self.range_abs_errors.value / self.ranges.value
        observations = {"abs_error": abs_error, "loss": 2 * abs_error if error < 0 else 0.0}
        for expert, average in self.averages.items():
            self.weights[expert] *= max(
                1 - 0.015 * gradient * (average.value / self.sigma - 1), 0.5
            )
            self.weights[expert] += 1e-5
            average.update(observations[expert[0]])
        total = sum(self.weights.values())
        self.weights = {expert: weight / total for expert, weight in self.weights.items()}
        self.sigma = sum(self.weights[m] * self.averages[m].value for m in self.EXPERTS)
