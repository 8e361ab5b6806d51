"""Value at risk and expected shortfall of real positions."""

import math
from collections import deque
from itertools import product
from types import SimpleNamespace

import numpy as np

from tests.reference.quantile_tracker import QuantileTracker

MIN_SCORE_COUNT = 250


def compute_tail_mean(scores, alpha):
    """Return the mean of the top `alpha` of the empirical distribution of `scores`."""
    size = max(len(scores) * alpha, 1)
    weights = np.clip(size - np.arange(len(scores)), 0, 1)
    return float(np.average(sorted(scores, reverse=True), weights=weights))


class RiskModel:
    """`positions` maps each symbol to its quantity times its multiplier, or is None."""

    def __init__(self, universe, confidences=(0.99, 0.975), horizons=(1, 10)):
        self.universe, self.assets, self.positions = universe, universe.assets, None
        self.pairs = list(product(confidences, horizons))
        self.trackers = {(c, h): QuantileTracker(1 - c, 0.02) for c, h in self.pairs}
        self.scores = {horizon: deque(maxlen=2000) for horizon in horizons}
        self.history = deque(maxlen=max(horizons))  # the portfolio of each recent round
        self.suspect_round_count, self.is_reported = 0, False

    def get_required_symbols(self):
        """Return the symbols whose prices an open or future P&L needs."""
        portfolios = [self.positions, *(past.positions for past in self.history)]
        return {symbol for positions in portfolios for symbol in positions or ()}

    def get_unpriced_symbols(self):
        warm = {s for s, a in self.assets.items() if a.step.is_issued and a.is_modelled()}
        return [symbol for symbol in self.positions or () if symbol not in warm]

    def process_round(self, has_bad_print):
        """Return the symbol of an `unpriced` alarm or None, and the fields of each risk event."""
        for scores in self.scores.values():
            for age in range(min(self.suspect_round_count, len(scores)) * has_bad_print):
                scores[-1 - age] = 0.0
        outcomes, unpriced = self.score_outcomes(), self.get_unpriced_symbols()
        alarm_symbol, events = None, []
        if unpriced and not self.is_reported and self.is_calibrated(self.pairs[0][1]):
            alarm_symbol, self.is_reported = unpriced[0], True
        if self.positions is not None and not unpriced:
            self.is_reported = False
            pairs = [pair for pair in self.pairs if self.is_calibrated(pair[1])]
            portfolio = self.measure_positions(self.positions)
            events = [self.compute_risk(portfolio, *pair) | outcomes[pair] for pair in pairs]
            portfolio.limits = {p: e["value_at_risk"] for p, e in zip(pairs, events, strict=True)}
        if unpriced or not self.positions:
            portfolio = self.measure_index()
        is_suspect = portfolio.unconfirmed_value > (self.history[-1].scale if self.history else 0)
        self.suspect_round_count = min(self.suspect_round_count + 1, 3) if is_suspect else 0
        if is_suspect or not self.universe.has_warm_factor_model():
            portfolio.scale = 0.0
        self.history.append(portfolio)
        return alarm_symbol, events

    def is_calibrated(self, horizon):
        return len(self.scores[horizon]) >= MIN_SCORE_COUNT

    def compute_pnl(self, past):
        if past.positions is None:
            return self.universe.index_value - past.index_value
        prices = past.prices
        return sum(q * (self.assets[s].step.price - prices[s]) for s, q in past.positions.items())

    def score_outcomes(self):
        outcomes = {pair: {"matured_pnl": None, "matured_exception": None} for pair in self.pairs}
        for horizon, scores in self.scores.items():
            if len(self.history) < horizon:
                continue
            pnl = self.compute_pnl(past := self.history[-horizon])
            if past.positions and not (pnl or any(self.assets[s].is_live for s in past.positions)):
                continue
            if past.scale:
                scores.append(-pnl / (past.scale * math.sqrt(horizon)))
            for pair, limit in past.limits.items():
                if pair[1] == horizon:
                    outcomes[pair] = {"matured_pnl": pnl, "matured_exception": -pnl > limit}
                    self.trackers[pair].record_outcome(-pnl > limit)
        return outcomes

    def measure_index(self):
        """Return the portfolio with one unit of currency in every warm symbol."""
        warm = {symbol: asset for symbol, asset in self.assets.items() if asset.width}
        return SimpleNamespace(
            positions=None,
            limits={},
            index_value=self.universe.index_value,
            scale=self.universe.compute_scale(dict.fromkeys(warm, 1)),
            unconfirmed_value=sum(
                abs(
                    self.universe.convert_to_return(a.step.price - a.trusted_price, a.trusted_price)
                )
                for a in warm.values()
            ),
        )

    def measure_positions(self, positions):
        held = {symbol: asset for symbol, asset in self.assets.items() if symbol in positions}
        prices = {symbol: asset.step.price for symbol, asset in held.items()}
        values = {symbol: positions[symbol] * price for symbol, price in prices.items()}
        exposures = positions if self.universe.differences else values
        u = np.array([exposures[symbol] * asset.compute_width() for symbol, asset in held.items()])
        variances = (np.outer(u, u) * self.universe.compute_correlation(held)).sum(axis=1)
        return SimpleNamespace(
            positions=dict(positions),
            prices=prices,
            market_value=sum(values.values()),
            scale=math.sqrt(variances.sum()),
            fractions=dict(zip(held, (variances / (variances.sum() or 1)).tolist(), strict=True)),
            stale=tuple(
                s
                for s, a in held.items()
                if a.step.is_suspect or a.step.is_outlier or not a.is_current
            ),
            unconfirmed_value=sum(
                abs(positions[s] * (prices[s] - asset.trusted_price)) for s, asset in held.items()
            ),
        )

    def compute_risk(self, portfolio, confidence, horizon):
        scores, scale = self.scores[horizon], portfolio.scale * math.sqrt(horizon)
        quantile = max(
            tracker.compute_quantile(scores)
            for (c, h), tracker in self.trackers.items()
            if h == horizon and c <= confidence
        )
        value_at_risk = scale * quantile
        shortfall = scale * compute_tail_mean(scores, 1 - confidence)
        return {
            "confidence": confidence,
            "horizon": horizon,
            "value_at_risk": value_at_risk,
            "expected_shortfall": max(shortfall, value_at_risk),
            "contributions": {s: x * value_at_risk for s, x in portfolio.fractions.items()},
            "stale": portfolio.stale,
            "market_value": portfolio.market_value,
            "alpha": float(self.trackers[confidence, horizon].alpha_t),
        }
