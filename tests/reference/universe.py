"""The symbols that the portfolio follows, and their intervals scaled to one round."""

import math
from statistics import NormalDist

import numpy as np

from tests.reference.factor_model import FactorModel

NORMAL_QUANTILE = NormalDist().inv_cdf(0.95)


class Asset:
    def __init__(self):
        self.step = self.trusted_price = None  # the latter is the last price that was no outlier
        self.mark_price = self.trusted_mark = None  # both as of the last round
        self.round_count, self.steps_per_round = 0, 0.0
        self.return_count, self.nonzero_fraction, self.mean_squared_return = 0, 0.0, 0.0
        self.loadings, self.residual_variance, self.error_count = None, None, 0
        self.width = self.smoothed_width = 0.0  # half-widths of a 90% interval for one round
        self.was_outlier = self.is_frozen = False

    def is_modelled(self):
        return self.loadings is not None

    def record_step(self, step, has_frozen_alarm):
        self.step = step
        self.is_frozen = step.is_suspect and (self.is_frozen or has_frozen_alarm)
        if not step.is_outlier or self.trusted_price is None:
            self.trusted_price = step.price

    def record_trusted_return(self, trusted_return):
        self.return_count += 1
        memory = min(self.return_count, 250)
        self.nonzero_fraction += (bool(trusted_return) - self.nonzero_fraction) / memory
        self.mean_squared_return += (trusted_return**2 - self.mean_squared_return) / memory

    def record_step_count(self, step_count):
        self.round_count += 1
        memory = min(max(self.round_count - 1, 1), 100)  # the second count replaces the first
        self.steps_per_round += (step_count - self.steps_per_round) / memory

    def compute_min_width(self):
        """Return a half-width from the second moment, for a symbol with many zero returns."""
        weight = 1 - self.nonzero_fraction**4 if self.nonzero_fraction <= 0.9 else 0
        return weight * NORMAL_QUANTILE * math.sqrt(self.mean_squared_return)

    def compute_width(self):
        scaled_width = self.step.reference_width * math.sqrt(max(self.steps_per_round, 0.01))
        return max(scaled_width, self.compute_min_width())

    def set_outlook(self, alpha, horizon, tails):
        step, span = self.step, max(self.steps_per_round, 0.01) / horizon
        tail_alpha = alpha if tails in ("lower", "upper") else alpha / 2
        level_ratio = max(NormalDist().inv_cdf(1 - tail_alpha) / NORMAL_QUANTILE, 0.1)
        min_distance = self.compute_min_width() * level_ratio or -math.inf
        below, above, self.half_width = (
            max(distance * math.sqrt(span), min_distance)
            for distance in (
                step.half_width if tails == "upper" else step.forecast - step.lower,
                step.half_width if tails == "lower" else step.upper - step.forecast,
                step.half_width,
            )
        )
        self.forecast = step.forecast * span
        self.lower, self.upper = self.forecast - below, self.forecast + above
        self.width = self.compute_width() if step.is_issued else 0.0
        if not (self.width and self.smoothed_width):
            self.smoothed_width = self.width
        elif self.is_tradable:
            self.smoothed_width += (1 - 0.5 ** (1 / 25)) * (self.width - self.smoothed_width)


class Universe:
    """`assets` is in the order of listing. A stale symbol is parked, and lists again later."""

    def __init__(self, alpha, horizon, tails, differences):
        self.alpha, self.horizon, self.tails, self.differences = alpha, horizon, tails, differences
        self.assets, self.parked_assets, self.factor_model = {}, {}, FactorModel()
        self.index_value = 0.0  # the sum of all warm symbols' returns in all rounds

    def list_symbol(self, symbol):
        if symbol not in self.assets:
            self.assets[symbol] = self.parked_assets.pop(symbol, None) or Asset()

    def park_all_except(self, symbols):
        for symbol in self.assets.keys() - symbols:
            self.parked_assets[symbol] = self.assets.pop(symbol)

    def convert_to_return(self, price_change, base_price):
        return price_change if self.differences else price_change / base_price

    def close_round(self, live_symbols, updated_symbols, step_counts):
        errors = {}
        for symbol, asset in self.assets.items():
            step, is_first = asset.step, asset.mark_price is None
            asset.is_live, asset.is_current = symbol in live_symbols, symbol in step_counts
            is_observed = symbol in updated_symbols and not step.is_outlier
            asset.is_tradable = is_observed and (asset.is_frozen or not step.is_suspect)
            asset.is_eligible = asset.is_tradable and step.is_issued and not step.is_suspect
            if asset.width:
                price_change = step.price - asset.mark_price
                round_return = self.convert_to_return(price_change, asset.trusted_mark)
                self.index_value += round_return
                if is_observed and not asset.was_outlier:
                    errors[asset] = (round_return - asset.forecast) / asset.width
            if is_first or (asset.is_current and not step.is_outlier):
                if not (is_first or step.is_suspect):
                    price_change = step.price - asset.trusted_mark
                    asset.record_trusted_return(
                        self.convert_to_return(price_change, asset.trusted_mark)
                    )
                asset.trusted_mark = step.price
            asset.mark_price, asset.was_outlier = step.price, step.is_outlier
            if asset.is_live:
                asset.record_step_count(step_counts[symbol])
            asset.set_outlook(self.alpha, self.horizon, self.tails)
        modelled = [asset for asset in self.assets.values() if asset.is_modelled()]
        self.factor_model.update_factors(modelled, errors)
        new_assets = [a for a in self.assets.values() if a.step.is_issued and a not in modelled]
        self.factor_model.add_assets(new_assets, modelled)

    def compute_correlation(self, symbols):
        return self.factor_model.compute_correlation([self.assets[symbol] for symbol in symbols])

    def compute_scale(self, weights):
        """Return the half-width of a 90% interval for the return on `weights`."""
        u = np.array([weight * self.assets[symbol].width for symbol, weight in weights.items()])
        return math.sqrt(u @ self.compute_correlation(weights) @ u)

    def has_warm_factor_model(self):
        return self.factor_model.update_count >= 20
