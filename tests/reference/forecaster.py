from river import stats


class AR1:
    """Weighted least squares of each return on the one before, shrunk by t-statistics."""

    def __init__(self, half_life=2000):
        self.growth = 2 ** (1 / half_life)
        self.recency = 1.0  # growing sample weights are equivalent to exponential decay
        self.effective_count, self.weights = stats.Sum(), stats.Sum()
        self.x, self.y, self.xy = stats.Var(ddof=0), stats.Var(ddof=0), stats.Cov(ddof=0)
        self.last_return = self.mean = self.phi = 0.0

    def update_state(self, simple_return, sigma):
        simple_return = max(-5 * sigma, min(simple_return, 5 * sigma))
        if sigma:
            self.recency *= self.growth
            weight = self.recency / sigma**2
            self.effective_count.update(self.recency)
            self.weights.update(weight)
            self.x.update(self.last_return, weight)
            self.y.update(simple_return, weight)
            self.xy.update(self.last_return, simple_return, weight)
            self.fit_coefficients()
        self.last_return = simple_return

    def fit_coefficients(self):
        n = self.effective_count.get() / self.recency
        if n < 10:
            return
        mean, var_x, var_y, cov = self.y.mean.get(), self.x.get(), self.y.get(), self.xy.get()
        if min(var_x, var_y) * self.weights.get() / self.recency <= 1e-9:
            self.mean, self.phi = mean, 0.0
            return
        r_squared = cov**2 / (var_x * var_y)
        t_squared = n * r_squared / max(1 - r_squared, 1e-300)
        self.phi = max(-1, min(cov / var_x * t_squared / (t_squared + 4), 1))
        t_squared = n * mean**2 / var_y
        self.mean = mean * t_squared / (t_squared + 1)

    def predict(self, horizon):
        steps = range(1, horizon + 1)
        return sum(self.mean + self.phi**i * (self.last_return - self.mean) for i in steps)
