"""Replay a price file, and print its summary, largest misses and alarms.

python examples/replay_file.py [FILE]
"""

import sys

import polars as pl

from stream_cpps import Engine, read_ticks, sample_path

ticks = read_ticks(sys.argv[1] if len(sys.argv) > 1 else sample_path())
result = Engine(alpha=0.1).run(ticks)
print(result.summary())

print("The largest misses:")
miss_distance = pl.max_horizontal(
    pl.col("lower") - pl.col("realised"), pl.col("realised") - pl.col("upper")
)
misses = result.intervals.filter(covered=False).sort(miss_distance, descending=True)
print(misses.select("time", "symbol", "lower", "upper", "realised").head(5))

print("The latest alarms:")
print(result.alarms.tail(5))
