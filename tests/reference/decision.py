"""One rule's target weights for a round. Candidate portfolios are not supported."""

import math
from types import SimpleNamespace

from scipy.optimize import brentq

from tests.reference import allocation, optimisers
from tests.reference.allocation import WEIGHT_EPSILON, compute_gross_weight

DEFAULT_HURDLES = {"MaxPortfolioLowerBound": 1, "MaxLowerBound": 5, "TopK": 5}
DEFAULT_HURDLES |= {"HighReturnLowRisk": 5}
CASH_HOLDING_RULES = {"Proportional", "RiskBudget"}
NO_TRADE_REGION_RULES = {"InverseWidth", "RiskParity"} | CASH_HOLDING_RULES


class Decision:
    """`selector` and `book` are the product's settings objects, which are only read."""

    def __init__(self, selector, book, get_cost, universe, interval):
        self.selector, self.book, self.get_cost = selector, book, get_cost
        self.universe, self.interval, self.parity_exposures = universe, interval, {}
        self.selector_name, self.rule = type(selector).__name__, getattr(selector, "rule", selector)
        self.rule_name, self.leverage = type(self.rule).__name__, getattr(selector, "leverage", 1)
        self.hurdle = DEFAULT_HURDLES.get(self.rule_name, 0) if book.hurdle is None else book.hurdle

    def compute_available_weight(self, locked):
        limit = (1 - self.book.reserve) * self.leverage * self.book.leverage
        weight = limit - compute_gross_weight(locked)
        return weight if weight > WEIGHT_EPSILON else 0

    def constrain_targets(self, targets, weights, locked):
        """Buy no more of an ineligible symbol, and scale down to the available weight."""
        targets = {
            s: w if self.universe.assets[s].is_eligible else sorted([0, weights.get(s, 0), w])[1]
            for s, w in targets.items()
        }
        requested, available = compute_gross_weight(targets), self.compute_available_weight(locked)
        factor = available / requested if requested > available + WEIGHT_EPSILON else 1
        return {symbol: weight * factor for symbol, weight in targets.items()}

    def compute_targets(self, free_symbols, weights, start_weights, locked):
        """Return the targets of `free_symbols`, beside the fixed weights in `locked`."""
        eligible = {s: asset for s, asset in self.universe.assets.items() if asset.is_eligible}
        if callable(self.selector):
            requested = self.selector(SimpleNamespace(outlooks=eligible, held=dict(weights)))
            targets = {s: weight for s, weight in requested.items() if s in free_symbols}
            return self.constrain_targets(targets, weights, locked)
        eligible = {symbol: asset for symbol, asset in eligible.items() if symbol in free_symbols}
        targets = self.allocate_budget(eligible, start_weights, locked)
        targets = {symbol: weight for symbol, weight in targets.items() if weight}
        has_risk_budget = self.selector_name == "RiskBudget"
        if has_risk_budget:
            targets = self.scale_to_risk_budget(targets, locked)
        if self.book.hurdle is None and self.selector_name in NO_TRADE_REGION_RULES:
            targets = self.apply_no_trade_region(targets, eligible, start_weights, locked)
            if (
                has_risk_budget
                and self.compute_lower_bound(locked | targets) < -1.1 * self.selector.loss
            ):
                return self.scale_to_risk_budget({s: w for s, w in targets.items() if w}, locked)
        return targets

    def allocate_budget(self, eligible, start_weights, locked):
        budget, get_cap = self.compute_available_weight(locked) / self.leverage, self.book.get_cap
        hurdles = {symbol: self.hurdle * self.get_cost(symbol) for symbol in eligible}
        if self.rule_name == "RiskParity":
            exposures = optimisers.update_risk_parity(self.universe, self.parity_exposures)
            keys = {s: exposures[s] / a.smoothed_width for s, a in eligible.items() if a.width}
            self.parity_exposures = exposures
            return allocation.allocate_proportionally(keys, budget, get_cap)
        if not budget:
            return {}
        if self.rule_name == "MaxPortfolioLowerBound":
            costs = {symbol: cost for symbol, cost in hurdles.items() if eligible[symbol].width}
            return optimisers.maximise_lower_bound(
                self.universe, self.rule.max_weight, get_cap, start_weights, costs, locked, budget
            )
        return allocation.allocate_by_intervals(
            self.rule, self.book, eligible, start_weights, hurdles, locked, budget
        )

    def compute_lower_bound(self, weights):
        radius, scale = self.interval.compute_radii()[0], self.interval.compute_scale(weights)
        return self.interval.compute_forecast(weights) - radius * scale

    def scale_to_risk_budget(self, targets, locked):
        factor = targets and self.compute_risk_budget_factor(targets, locked)
        return {symbol: weight * factor for symbol, weight in targets.items()}

    def compute_risk_budget_factor(self, targets, locked):
        def compute_slack(factor):
            scaled = {symbol: weight * factor for symbol, weight in targets.items()}
            return self.selector.loss + self.compute_lower_bound(locked | scaled)

        max_factor = min(
            self.compute_available_weight(locked) / compute_gross_weight(targets),
            *(self.book.get_cap(symbol) / abs(weight) for symbol, weight in targets.items()),
        )
        if self.compute_lower_bound(targets) >= 0:
            return max_factor
        if compute_slack(0) <= 0:
            return 0
        if compute_slack(max_factor) >= 0:
            return max_factor
        return brentq(compute_slack, 0, max_factor, xtol=1e-15)

    def apply_no_trade_region(self, targets, eligible, start_weights, locked):
        retained = {
            s: math.copysign(min(abs(w), self.book.get_cap(s)), w)
            for s, w in start_weights.items()
            if s in eligible and eligible[s].lower > -math.inf and w * targets.get(s, 0) >= 0
        }
        cost = sum(abs(weight) * self.get_cost(s) for s, weight in targets.items())
        width = sum(abs(weight) * eligible[s].half_width for s, weight in targets.items())
        if not (width and any(retained.values())):
            return targets
        required_gross, min_residual = compute_gross_weight(targets), 0
        if self.selector_name in CASH_HOLDING_RULES:
            available, min_residual = self.compute_available_weight(locked), required_gross / 1000
            required_gross = min(compute_gross_weight(retained), available)
        radius = min(0.5, 0.5 * math.sqrt(cost / width))
        return allocation.apply_no_trade_region(
            targets, retained, required_gross, radius, min_residual
        )
