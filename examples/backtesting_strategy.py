"""A backtesting.py strategy that sizes its position to a VaR limit: pip install backtesting

backtesting.py keeps the account and fills each order at the next open. The engine sees each close.
"""

from backtesting import Backtest, Strategy
from backtesting.test import GOOG

from stream_cpps import Engine

WARMUP_BARS = 400  # `get_risk` needs 250 scored rounds after the symbol's own warm-up


class VarTarget(Strategy):
    var_limit = 0.02  # the one-day 99% VaR, as a fraction of equity
    tolerance = 0.2  # a smaller relative change of the position is not traded

    def init(self) -> None:
        self.engine = Engine()

    def next(self) -> None:
        price = self.data.Close[-1]
        self.engine.update(self.data.index[-1], "GOOG", price)
        if len(self.data) < WARMUP_BARS:
            return
        var_per_share = self.engine.get_risk({"GOOG": 1}).value_at_risk
        target = int(min(self.var_limit * self.equity / var_per_share, 0.95 * self.equity / price))
        change = target - self.position.size
        if abs(change) > self.tolerance * target:
            (self.buy if change > 0 else self.sell)(size=abs(change))


statistics = Backtest(GOOG, VarTarget, cash=1e6, commission=0.0005, finalize_trades=True).run()
print(statistics[["Return [%]", "Max. Drawdown [%]", "# Trades"]].to_string())

returns = statistics["_equity_curve"]["Equity"].pct_change().iloc[WARMUP_BARS:]
exception_rate = (returns < -VarTarget.var_limit).mean()
print(f"The loss exceeded the limit on {exception_rate:.2%} of {len(returns):,} days")
