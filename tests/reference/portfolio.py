"""The simulated portfolio under a `Book`. Durations are counted in rounds."""

import math

from tests.reference.account import Account
from tests.reference.allocation import WEIGHT_EPSILON
from tests.reference.decision import Decision
from tests.reference.portfolio_interval import PortfolioInterval


class Portfolio:
    def __init__(self, universe, selector, book, get_cost):
        self.assets, self.book = universe.assets, book
        self.account, self.interval = Account(get_cost), PortfolioInterval(universe)
        self.decision = Decision(selector, book, get_cost, universe, self.interval)
        self.round_index, self.rebalanced_round, self.entry_rounds = 0, -math.inf, {}
        self.orders = {}  # by the round in which they are due: the targets of unlocked symbols
        self.ordered_weights = {}  # the latest order, with the locked weights
        self.late_nets = []

    def process_round(self):
        """Return the `(symbol, kind)` of each alarm, and the fields of the selection."""
        self.alarms = []
        outcome = self.settle_round()
        is_distorted = self.is_distorted()
        self.suspend_stale_holdings()
        order = self.orders.pop(self.round_index, None)
        if order is not None and not is_distorted:
            self.execute_order(order)
        if self.round_index - self.rebalanced_round >= self.book.rebalance and not is_distorted:
            self.rebalanced_round = self.round_index
            self.rebalance_holdings()
        self.round_index += 1
        weights = self.account.get_weights()
        pending = {symbol: weight for symbol, weight in self.ordered_weights.items() if weight}
        selection = {"weights": weights, "turnover": self.account.turnover}
        selection["pending_weights"] = pending if self.orders else None
        return self.alarms, selection | self.interval.predict_interval(weights) | outcome

    def settle_round(self):
        account, gap_pnl = self.account, 0.0
        outliers = {s: asset for s, asset in self.assets.items() if asset.step.is_outlier}
        for symbol, asset in self.assets.items():
            if symbol in account.suspended and asset.is_live and symbol not in outliers:
                gap_pnl += account.resume_holding(symbol, asset.mark_price)
                self.alarms.append((symbol, "resumed"))
        if account.compute_pnl(account.quantities, self.get_prices()) <= -account.equity:
            for asset in outliers.values():  # an unconfirmed price must not cause ruin
                asset.mark_price = asset.trusted_price
        holding_return, gross, net, late_net = account.settle_round(
            self.get_prices(), gap_pnl, outliers
        )
        is_scored = holding_return or any(self.assets[s].is_live for s in account.quantities)
        self.late_nets.append(late_net)
        return {
            "matured_gross": gross if self.round_index else None,
            "matured_net": net if self.round_index else None,
            "matured_covered": self.interval.score_interval(holding_return) if is_scored else None,
        }

    def get_prices(self):
        return {symbol: asset.mark_price for symbol, asset in self.assets.items()}

    def is_distorted(self):
        """Return whether unconfirmed outliers have moved the equity by over 0.5%."""
        distortion = sum(
            abs(quantity * (self.assets[s].mark_price - self.assets[s].trusted_price))
            for s, quantity in self.account.quantities.items()
        )
        return distortion > 0.005 * self.account.equity

    def suspend_stale_holdings(self):
        for symbol in [symbol for symbol, asset in self.assets.items() if not asset.is_live]:
            if symbol in self.account.quantities:
                self.account.suspend_holding(symbol)
                self.alarms.append((symbol, "suspended"))
            for each in (
                self.ordered_weights,
                self.decision.parity_exposures,
                *self.orders.values(),
            ):
                each.pop(symbol, None)

    def get_symbols_in_min_hold(self):
        held, hold = self.account.quantities, self.book.hold
        return {symbol for symbol in held if self.round_index - self.entry_rounds[symbol] < hold}

    def get_free_symbols(self):
        tradable = {symbol for symbol, asset in self.assets.items() if asset.is_tradable}
        return tradable - self.get_symbols_in_min_hold()

    def get_locked_weights(self, free_symbols):
        """Return the other symbols' weights. A cap overrides a minimum hold."""
        return {
            s: math.copysign(min(abs(w), self.book.get_cap(s)), w)
            if self.assets[s].is_tradable
            else w
            for s, w in self.account.get_weights().items()
            if s not in free_symbols
        }

    def rebalance_holdings(self):
        free_symbols, weights = self.get_free_symbols(), self.account.get_weights()
        locked = self.get_locked_weights(free_symbols)
        start_weights = dict(weights)
        if self.orders:
            start_weights |= {s: self.ordered_weights.get(s, 0) for s in free_symbols}
        targets = self.decision.compute_targets(free_symbols, weights, start_weights, locked)
        new_weights = targets | locked
        changes = [new_weights.get(s, 0) - start_weights.get(s, 0) for s in self.assets]
        if not self.book.delay:
            self.trade_to(new_weights)
        elif max(map(abs, changes)) > WEIGHT_EPSILON:
            order = {symbol: targets.get(symbol, 0) for symbol in free_symbols}
            self.orders[self.round_index + self.book.delay] = order
            self.ordered_weights = new_weights

    def execute_order(self, order):
        """The whole order expires if it would close a position within its minimum hold."""
        weights = self.account.get_weights()
        if any(order[s] * weights[s] <= 0 for s in self.get_symbols_in_min_hold() & order.keys()):
            return
        free_symbols = self.get_free_symbols() & order.keys()
        locked, targets = self.get_locked_weights(free_symbols), {s: order[s] for s in free_symbols}
        self.trade_to(locked | self.decision.constrain_targets(targets, weights, locked))

    def trade_to(self, weights):
        for symbol, weight in weights.items():
            if weight * self.account.quantities.get(symbol, 0) <= 0:
                self.entry_rounds[symbol] = self.round_index
        self.account.trade_to(weights)
