SPLIT_RATIOS = (1.5, 2, 3, 4, 5, 6, 7, 8, 10, 12, 15, 20, 25, 30, 40, 50, 100)
TIMEOUT_FACTOR = 20


class LengthBiasedMean:
    """The exponentially weighted mean length of the run that contains a random step."""

    def __init__(self, decay):
        self.decay, self.total, self.squares = decay, 0.0, 0.0

    def update(self, length):
        self.total = self.decay * self.total + length
        self.squares = self.decay * self.squares + length**2

    def get_mean(self):
        return self.squares / self.total if self.total else 0.0


class FrozenPriceDetector:
    def __init__(self):
        self.count, self.runs = 0, LengthBiasedMean(0.998)

    def get_mean_repeats(self):
        return max(self.runs.get_mean() - 1, 0)

    def get_repeat_limit(self):
        return TIMEOUT_FACTOR * max(self.get_mean_repeats(), 1)

    def update(self, simple_return):
        if simple_return:
            self.runs.update(1 + min(self.count, self.get_repeat_limit()))
        self.count = 0 if simple_return else self.count + 1

    def is_frozen(self):
        return self.count > self.get_repeat_limit()

    def is_suspect(self):
        return self.is_frozen() or self.count > 1 + TIMEOUT_FACTOR * self.get_mean_repeats()


def match_split_ratio(simple_return):
    """Return the split ratio within 12% of the price change (4% for 3-for-2), or None."""
    price_ratio = max(1 + simple_return, 1 / (1 + simple_return))
    distance, ratio = min(
        (abs(price_ratio / r - 1) * (3 if r == 1.5 else 1), r) for r in SPLIT_RATIOS
    )
    if distance >= 0.12:
        return None
    return ratio if simple_return < 0 else 1 / ratio


class RegimeDetector:
    """Two e-detectors, for a rise and a fall in the mean absolute error."""

    def __init__(self):
        self.count, self.mean_abs_error, self.e_values = 0, 0.0, {}

    def detect_change(self, abs_error):
        self.count += 1
        if self.count > 50:
            abs_error = min(abs_error, 5 * self.mean_abs_error)
            for bet in (0.5, -0.24):
                e_value = max(self.e_values.get(bet, 1), 1)
                self.e_values[bet] = e_value * (1 + bet * (abs_error / self.mean_abs_error - 1))
        detected = any(e_value >= 100_000 for e_value in self.e_values.values())
        if detected:
            self.count, self.e_values = 1, {}
        self.mean_abs_error += (abs_error - self.mean_abs_error) / min(self.count, 500)
        return detected
