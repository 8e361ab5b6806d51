"""The simulated account, in quantities and currency."""


def deduct_cost(gross, cost):
    """After a loss of over 50%, the cost is a fraction of the remaining equity."""
    return (1 + gross) * (1 - cost) - 1 if -1 < gross < -0.5 else gross - cost * (gross > -1)


class Account:
    """A round's transaction costs are paid at its end, from all holdings and cash pro rata."""

    def __init__(self, get_cost):
        self.get_cost, self.equity, self.quantities, self.prices = get_cost, 1e6, {}, {}
        self.suspended = {}  # the quantity and last price of each stale holding
        self.late_quantities = {}  # as if this round's orders were not yet filled
        self.turnover = self.fees = self.late_cost = 0.0

    def get_weights(self):
        return {s: q * self.prices[s] / self.equity for s, q in self.quantities.items()}

    def set_weights(self, weights):
        self.quantities = {s: w * self.equity / self.prices[s] for s, w in weights.items() if w}

    def compute_pnl(self, quantities, prices):
        return sum(q * (prices[s] - self.prices[s]) for s, q in quantities.items() if q)

    def suspend_holding(self, symbol):
        self.suspended[symbol] = self.quantities.pop(symbol), self.prices[symbol]
        del self.late_quantities[symbol]

    def resume_holding(self, symbol, price):
        """Return the P&L over the gap."""
        quantity, last_price = self.suspended.pop(symbol)
        return quantity * (price - last_price)

    def settle_round(self, prices, gap_pnl, outlier_symbols):
        """Return the holdings' return, and the gross, net and late net returns with the gap."""
        pnl, equity = self.compute_pnl(self.quantities, prices), self.equity
        # A late order cannot fill at an outlier, so it counts as filled on time.
        on_time = {symbol: self.quantities.get(symbol, 0) for symbol in outlier_symbols}
        late_pnl = self.compute_pnl(self.late_quantities | on_time, prices)
        gross = (pnl + gap_pnl) / equity
        net = deduct_cost(gross, self.fees / equity)
        late_net = deduct_cost((late_pnl + gap_pnl) / equity, self.late_cost)
        self.prices, self.equity = prices, equity + pnl + gap_pnl
        weights = self.get_weights() if self.equity > 0 else {}  # after ruin it restarts from cash
        self.equity = equity * (1 + net) if net > -1 else equity
        self.set_weights(weights)
        self.late_quantities, self.late_cost = dict(self.quantities), self.fees / equity
        self.turnover = self.fees = 0.0
        return pnl / equity, gross, net, late_net

    def trade_to(self, weights):
        before = self.quantities
        self.set_weights(weights)
        for symbol in before | self.quantities:
            quantity = self.quantities.get(symbol, 0) - before.get(symbol, 0)
            if (value := abs(quantity) * self.prices[symbol]) > 1e-12 * self.equity:
                self.turnover += value / self.equity
                self.fees += value * self.get_cost(symbol)
