"""Where meta-labelling's famous accuracy comes from, and what it is going forward.

The main model is trained on the rows that a forest predicted correctly. Scoring it on such rows
asks only whether it agrees with the forest, and selecting them uses the label that is
being predicted. So the figure is high even on a random walk, where nothing can be known.

Pass a file of one symbol's prices to see both figures for it too.
"""

import sys

import polars as pl

from stream_cpps import MetaLabelling, score_signals, synthetic_ticks
from stream_cpps.strategies.features import compute_direction_label

series = {"A random walk": synthetic_ticks(30_000, volatility=0.001, spacing="1h")}
series |= {path: path for path in sys.argv[1:]}

for name, ticks in series.items():
    config = MetaLabelling()
    forward = config.fit(ticks).forward()

    rows = forward.drop_nulls().with_columns(compute_direction_label(config.signals.markup))
    forest, main = (pl.col("p_up") - pl.col("p_down")).sign(), (pl.col("probability") - 0.5).sign()
    kept = rows.filter(forest == pl.col("label"))  # the look-ahead
    artefact = kept.select((main == pl.col("label")).mean()).item()

    metrics = score_signals(forward, config.tester).figures
    print(name)
    print(f"  Only the rows that the filter kept: {artefact:.1%} correct (an artefact)")
    print(
        f"  Every forward signal to trade:      {metrics['trade_accuracy']:.1%} "
        f"± {metrics['trade_accuracy_error']:.1%} correct, base rate {metrics['base_rate']:.1%}"
    )
