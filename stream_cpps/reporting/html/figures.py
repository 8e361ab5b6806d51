"""Plotly figures from the downsampled series."""

from typing import Any

import numpy as np
import polars as pl

from stream_cpps.evaluation.formatting import format_count, format_rule
from stream_cpps.evaluation.frames import RULES
from stream_cpps.evaluation.pairs import Pair
from stream_cpps.evaluation.portfolio_metrics import MAX_LOG_WEALTH
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting.html.downsampling import PlotDownsampler
from stream_cpps.reporting.html.page import PALETTE, escape_plot_text

Figure = dict[str, Any]

RULE_COLOURS = "#1f5fbf", "#6b7686", "#d9930d"
OTHERS_COLOUR = "#c5cbd3"
BAD_PRINT_DETAIL = "a bad print, which was reversed within two steps"


def build_symbol_series(
    sampled: PlotDownsampler, pair: Pair, names: list[str], bad_prints: pl.DataFrame
) -> list[dict[str, Any]]:
    """Return the series that report.js plots, for each of `names` that has an outcome."""
    frame = sampled.intervals[pair].frame
    intervals = frame.partition_by("symbol", as_dict=True, include_key=False)
    reversed_jumps = bad_prints.with_columns(kind=pl.lit("jump"), detail=pl.lit(BAD_PRINT_DETAIL))
    relabelled = sampled.alarms.frame.update(reversed_jumps, ["time", "symbol", "kind"])
    alarms = relabelled.partition_by("symbol", as_dict=True, include_key=False)
    series = []
    for name in names:
        if (rows := intervals.get((name,))) is None:
            continue
        alarm_rows = alarms.get((name,), sampled.alarms.frame.clear())
        series.append(
            {column.name: column.to_numpy() for column in rows.drop("count")}
            | {
                "name": name,
                "steps": rows["count"][0],
                "alarm_time": alarm_rows["time"].to_numpy(),
                "alarm_text": [
                    detail + f", and {format_count(count - 1, 'later alarm')}" * (count > 1)
                    for detail, count in alarm_rows.select("detail", "count").iter_rows()
                ],
            }
        )
    return series


def build_wealth_figure(sampled: PlotDownsampler, summary: SummaryStatistics) -> Figure:
    traces, max_wealth = [], 1.0
    for index, rule in enumerate(RULES):
        rows = sampled.wealth.frame.filter(pl.col("symbol") == index)
        # A bucket's extremes and last value are drawn at its end, which is the next one's start.
        edges = np.append(rows["time"].to_numpy(), np.datetime64(summary.last_selection, "ns"))
        time = np.append(edges[0], edges[1:].repeat(3))
        values = rows["low", "high", "last", "drawdown_low", "drawdown_high", "drawdown_last"]
        log_wealth, log_drawdown = (np.append(0.0, y) for y in np.hsplit(values.to_numpy(), 2))
        wealth = np.exp(log_wealth.clip(max=MAX_LOG_WEALTH))
        max_wealth = max(max_wealth, wealth.max())
        line = {
            "x": time,
            "name": format_rule(rule, summary.settings),
            "legendgroup": rule,
            "mode": "lines",
            "line": {"color": RULE_COLOURS[index], "width": 1.2 if index else 2},
        }
        drawdown = {"y": np.expm1(log_drawdown).astype("f4"), "yaxis": "y2", "showlegend": False}
        traces += [line | {"y": wealth}, line | drawdown]
    scale = "log" if max_wealth > 20 else "linear"
    layout = {
        "xaxis": {"anchor": "y2"},
        "yaxis": {"domain": [0.36, 1], "type": scale, "title": {"text": "Wealth"}},
        "yaxis2": {"domain": [0, 0.3], "tickformat": "~%", "title": {"text": "Drawdown"}},
    }
    return {"data": traces, "layout": layout}


def build_holdings_figure(sampled: PlotDownsampler, summary: SummaryStatistics) -> Figure:
    """Stack the mean weights of each bucket of rounds, longs upward and shorts downward."""
    weights, names = sampled.weights, summary.holdings["symbol"].head(len(PALETTE)).to_list()
    labels = [*map(escape_plot_text, names), "others"]
    sums = weights.sums.sort("round", "symbol")
    layer = sums["symbol"].replace_strict(names, range(len(names)), default=len(names))
    is_short, bucket = (sums["weight"] < 0).cast(int), sums["round"] // weights.size
    means = np.zeros((len(labels), 2, len(weights.starts)))
    indexes = layer.to_numpy(), is_short.to_numpy(), bucket.to_numpy()
    np.add.at(means, indexes, sums["weight"].to_numpy())
    means /= np.diff(weights.starts["round"], append=weights.rounds)
    time = np.append(weights.starts["time"].to_numpy(), np.datetime64(summary.last_selection, "ns"))
    colours = [*PALETTE[: len(names)], OTHERS_COLOUR]
    traces = [
        {
            "x": time,
            "y": np.append(mean, mean[-1]).astype("f4"),
            "name": label,
            "legendgroup": str(index),
            "showlegend": not (side and means[index, 0].any()),
            "stackgroup": ("long", "short")[side],
            "line": {"width": 0, "shape": "hv", "color": colours[index]},
            "fillcolor": colours[index],
        }
        for index, label in enumerate(labels)
        for side, mean in enumerate(means[index])
        if mean.any()
    ]
    axis = {"tickformat": "~%", "hoverformat": ".1%", "title": {"text": "Weight"}}
    return {"data": traces, "layout": {"yaxis": axis, "showlegend": True}}
