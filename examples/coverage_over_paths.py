"""Nominal against realised coverage, over 60 AR(1) paths."""

import matplotlib.pyplot as plt
import numpy as np
import polars as pl

from stream_cpps import Engine, synthetic_ticks

ticks = synthetic_ticks(1500, 60, autocorrelation=0.3)
nominal = [0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99]

figure, axes = plt.subplots(figsize=(6, 6), layout="constrained")
axes.axline((0.5, 0.5), slope=1, color="grey", linewidth=1, label="nominal coverage")
means = []
for level in nominal:
    intervals = Engine(alpha=1 - level).run(ticks).intervals
    realised = intervals.group_by("symbol").agg(pl.mean("covered"))["covered"].to_numpy()
    paths = axes.scatter(np.full(60, level), realised, marker="_", color="tab:blue", alpha=0.3)
    means.append(realised.mean())
    print(f"nominal {level:.2f}, realised {realised.min():.3f} to {realised.max():.3f}")
paths.set_label("one path")
axes.plot(nominal, means, "o", color="tab:red", markersize=3, label="mean of 60")
axes.set(title="Coverage on 60 AR(1) paths", xlabel="Nominal", ylabel="Realised")
axes.legend()
figure.savefig("coverage_over_paths.png", dpi=150)
