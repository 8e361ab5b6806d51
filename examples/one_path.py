"""One AR(1) path, with the 90% interval that was issued a step before each return."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.ticker import PercentFormatter

from stream_cpps import Engine, synthetic_ticks

ticks = synthetic_ticks(600, autocorrelation=0.4)
intervals = Engine(alpha=0.1).run(ticks).intervals.drop_nulls("realised")
steps, realised = np.arange(len(intervals)), intervals["realised"].to_numpy()
covered = intervals["covered"].to_numpy()
title = f"The 90% interval covered {covered.mean():.1%} of {len(steps)} returns"
print(title)

figure, axes = plt.subplots(figsize=(11, 4), layout="constrained")
axes.fill_between(steps, intervals["lower"], intervals["upper"], alpha=0.25, label="90% interval")
axes.plot(steps[covered], realised[covered], "k.", markersize=3, label="covered")
axes.plot(steps[~covered], realised[~covered], "x", color="tab:red", markersize=5, label="missed")
axes.set(title=title, xlabel="Step after warm-up", ylabel="Return")
axes.yaxis.set_major_formatter(PercentFormatter(1))
figure.legend(loc="outside lower center", ncols=3)
figure.savefig("one_path.png", dpi=150)
