"""VaR and expected shortfall of currency positions: today's, a what-if hedge, and a backtest.

The prices are the bundled ECB rates. Each is quoted in its own currency, and the engine takes all
prices to be in one, so they are inverted: a price is then the euro value of one foreign unit.
"""

import polars as pl

from stream_cpps import Engine, read_ticks, sample_path

ticks = read_ticks(sample_path()).with_columns(
    symbol=pl.col("symbol").str.strip_prefix("EUR"), price=1 / pl.col("price")
)
positions = {"USD": 1_000_000, "GBP": 400_000, "JPY": -50_000_000}

engine = Engine()
backtest = engine.run(ticks, positions=positions).risk

for confidence, horizon in [(0.99, 1), (0.975, 1), (0.99, 10)]:
    risk = engine.get_risk(confidence=confidence, horizon=horizon)
    print(
        f"{horizon}-day {confidence:.1%} VaR {risk.value_at_risk:,.0f} EUR, "
        f"expected shortfall {risk.expected_shortfall:,.0f} EUR"
    )

for symbol, contribution in engine.get_risk().contributions.items():
    print(f"{symbol} contributes {contribution:,.0f} EUR to the 1-day 99% VaR")

hedged = engine.get_risk(positions | {"CAD": -1_000_000})
print(f"With a short position of 1,000,000 CAD it would be {hedged.value_at_risk:,.0f} EUR")

exceptions = backtest.filter(confidence=0.99, horizon=1)["exception"].drop_nulls()
print(f"The loss exceeded that VaR on {exceptions.mean():.2%} of {len(exceptions):,} days")
