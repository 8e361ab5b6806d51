"""Volatility rises fourfold. Split conformal under-covers, ACI recovers, the default sooner."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl
from matplotlib.ticker import PercentFormatter

from stream_cpps import ACI, Engine, Split, Unscaled, synthetic_ticks

CHANGE, END = 1000, 2000
ticks = synthetic_ticks(END, volatility=np.where(np.arange(END) < CHANGE, 0.005, 0.02)[:, None])
engines = {
    "Split conformal": Engine(calibrator=Split(train=200, calibrate=299)),
    "ACI on unscaled errors": Engine(scale=Unscaled(), calibrator=ACI()),
    "Default": Engine(),
}

figure, (*panels, bottom) = plt.subplots(4, sharex=True, figsize=(10, 9), layout="constrained")
for axes, (name, engine), colour in zip(panels, engines.items(), ("C1", "C2", "C0"), strict=True):
    intervals = engine.run(ticks).intervals.drop_nulls("realised")
    steps, covered = np.arange(END - len(intervals), END), intervals["covered"].cast(pl.Float64)
    after = covered.filter(steps >= CHANGE)
    title = f"{name}: covers {after[:100].mean():.0%} of the next 100, {after.mean():.0%} of 1,000"
    print(title)
    axes.fill_between(steps, intervals["lower"], intervals["upper"], color=colour, alpha=0.35)
    axes.scatter(steps, intervals["realised"], s=3, color=np.where(covered, "black", "tab:red"))
    axes.set(title=title, ylabel="Return", ylim=(-0.08, 0.08))
    bottom.plot(steps, covered.rolling_mean(100), color=colour, label=name)
bottom.axhline(0.9, color="grey", linewidth=1)
bottom.set(title="Coverage of the last 100", xlabel="Step", xlim=(600, END))
bottom.legend()
for axes in figure.axes:
    axes.axvline(CHANGE, color="grey", linestyle=":")
    axes.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
figure.savefig("regime_change.png", dpi=150)
