"""Six assets of equal drift, and different volatility and autocorrelation, under three rules.

The prices are synthetic: docs/portfolios.md has the same rules on real ones.
"""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter

from stream_cpps import Book, Engine, EqualWeight, MaxForecast, MaxLowerBound, synthetic_ticks

volatility = np.array([0.005, 0.006, 0.008, 0.012, 0.018, 0.025])
autocorrelation = np.array([0.15, -0.1, 0.1, 0.0, 0.05, -0.05])
# Half the variance comes off the log drift, so that each simple return averages 0.03% a day.
drift = 0.0003 - volatility**2 / (1 - autocorrelation**2) / 2
ticks = synthetic_ticks(
    2600, 6, volatility=volatility, autocorrelation=autocorrelation, drift=drift, spacing="1d"
)
rules = {
    "equal weight": EqualWeight(),
    "highest forecast": MaxForecast(),
    "highest lower bound": MaxLowerBound(),
}

figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(10, 6), layout="constrained")
for name, rule in rules.items():
    # With no hurdle, each rule switches whenever its ranking changes, as in the paper.
    engine = Engine(selector=rule, book=Book(hurdle=0))
    net = engine.run(ticks).selections["net"].drop_nulls().to_numpy()
    wealth = np.cumprod(np.r_[1, 1 + net])
    drawdown = wealth / np.maximum.accumulate(wealth) - 1
    top.plot(wealth, label=name)
    bottom.plot(drawdown, linewidth=1)
    print(f"{name}: wealth {wealth[-1]:.2f}, vol {net.std():.2%}, drawdown {-drawdown.min():.0%}")
top.set(title="Six synthetic assets, net of 5 bp transaction cost", ylabel="Wealth")
top.legend()
bottom.set(xlabel="Day", ylabel="Drawdown")
bottom.yaxis.set_major_formatter(PercentFormatter(1))
figure.savefig("six_assets.png", dpi=150)
