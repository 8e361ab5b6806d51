"""One symbol's plot: a style that the report and notebooks share, and the notebook's figure."""

from typing import Any

import numpy as np
from plotly import graph_objects

from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.alarm_metrics import AlarmMetrics
from stream_cpps.evaluation.frames import ResultFrames
from stream_cpps.evaluation.interval_metrics import IntervalMetrics
from stream_cpps.evaluation.pairs import Pair, filter_pair, get_first_pair, split_settings
from stream_cpps.reporting.html.downsampling import MAX_POINTS, PlotDownsampler
from stream_cpps.reporting.html.figures import Figure, build_symbol_series
from stream_cpps.reporting.html.page import escape_plot_text

_BOUND = {"name": "Interval", "legendgroup": "interval", "line": {"width": 0.8, "color": "#5b8fd9"}}
_PANEL = {"mode": "lines", "showlegend": False}
_TRACES: dict[str, dict[str, Any]] = {
    "lower": _BOUND | {"mode": "lines", "showlegend": False},
    "upper": _BOUND | {"mode": "lines", "fill": "tonexty", "fillcolor": "rgba(59, 116, 201, 0.2)"},
    "returns": {
        "name": "Return", "mode": "lines", "line": {"width": 0.6, "color": "rgba(60, 72, 90, 0.4)"},
    },
    "exceptions": {
        "name": "Exception", "mode": "markers", "marker": {"size": 4, "color": "#d6453a"},
    },
    "alarms": {
        "name": "Alarm", "mode": "markers", "hoverinfo": "x+text",
        "marker": {"symbol": "triangle-down", "size": 9, "color": "#d9930d"},
    },
    "coverage": {
        **_PANEL, "name": "Coverage", "yaxis": "y2", "line": {"width": 1.2, "color": "#14795d"},
    },
    "alpha": {**_PANEL, "name": "Alpha", "yaxis": "y3", "line": {"width": 1.2, "color": "#7a5fb5"}},
}  # fmt: skip
_AXES = {
    "yaxis": ("Return", [0.44, 1]),
    "yaxis2": ("Coverage", [0.22, 0.39]),
    "yaxis3": ("Alpha", [0, 0.17]),
}


def build_symbol_style(settings: Settings) -> Figure:
    """Return the layout, and the traces without their points, which report.js adds per symbol."""
    line = {"type": "line", "xref": "paper", "x0": 0, "x1": 1, "line": {"width": 1, "dash": "dot"}}
    levels = {"y2": 1 - settings.alphas[0], "y3": settings.alphas[0]}
    layout: dict[str, Any] = {
        name: {"title": {"text": text}, "domain": domain, "tickformat": "~%", "hoverformat": ".3~p"}
        for name, (text, domain) in _AXES.items()
    }
    layout |= {
        "xaxis": {"anchor": "y3", "type": "date"},
        "shapes": [line | {"yref": axis, "y0": y, "y1": y} for axis, y in levels.items()],
    }
    if not settings.differences:
        return {"traces": _TRACES, "layout": layout}
    name = "Price change"
    layout["yaxis"] |= {"title": {"text": name}, "tickformat": ",~r", "hoverformat": ",.4~r"}
    return {"traces": _TRACES | {"returns": _TRACES["returns"] | {"name": name}}, "layout": layout}


def plot_symbol(result: ResultFrames, symbol: str, pair: Pair) -> graph_objects.Figure:
    if symbol not in result.symbols:
        known = fmt.format_truncated_list([*map(repr, sorted(result.symbols))]) or "none"
        raise InputError(f"symbol={symbol!r} is not in this result. Its symbols are {known}.")
    pairs, own_rows = split_settings(result.settings), result.intervals.filter(symbol=symbol)
    settings, rows, sampled = pairs[pair], filter_pair(own_rows, pair), PlotDownsampler()
    if not rows["realised"].count():
        raise InputError(f"symbol={symbol!r} has no scored interval to plot. Give more history.")
    metrics, indexes = IntervalMetrics.from_settings(settings), np.zeros(len(rows), np.uint32)
    sampled.on_intervals(pair, rows, metrics.add_intervals(rows, indexes, 1, is_new=True))
    alarms, alarm_metrics = result.alarms.filter(symbol=symbol), AlarmMetrics()
    sampled.alarms.add_rows(alarms.drop("ratio"), MAX_POINTS)
    alarm_metrics.add_alarms(alarms, filter_pair(own_rows, get_first_pair(result.settings)))
    points = _compute_points(
        *build_symbol_series(sampled, pair, [symbol], alarm_metrics.build_bad_prints())
    )
    style = build_symbol_style(settings)
    title = f"{escape_plot_text(symbol)}: {fmt.format_nominal_coverage(settings)}"
    title += f", {fmt.format_horizon(settings)} ahead" * (len(pairs) > 1)
    return graph_objects.Figure(
        [trace | points[name] for name, trace in style["traces"].items()],
        style["layout"] | {"title": {"text": title}, "template": "plotly_white", "height": 600},
    )


def _compute_points(series: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Return each trace's points. The report computes them in the browser, to stay small."""
    time = series["time"]
    values = np.concatenate([series[name] for name in ("lower", "upper", "low", "high")])
    bottom, top = values[np.isfinite(values)].min(), values[np.isfinite(values)].max()

    def interleave_extremes(prefix: str) -> dict[str, Any]:
        pairs = np.column_stack([series[f"{prefix}low"], series[f"{prefix}high"]])
        return {"x": time.repeat(2), "y": pairs.ravel()}

    exceptions = interleave_extremes("miss_")
    alarm_level = np.full(len(series["alarm_time"]), top + 0.06 * (top - bottom))
    points = {
        "returns": interleave_extremes(""),
        "exceptions": {key: array[~np.isnan(exceptions["y"])] for key, array in exceptions.items()},
        "alarms": {"x": series["alarm_time"], "y": alarm_level, "text": series["alarm_text"]},
        "coverage": interleave_extremes("coverage_"),
        "alpha": interleave_extremes("alpha_"),
    }
    for name in ("lower", "upper"):  # an infinite bound is drawn at the edge of the plot
        points[name] = {"x": time, "y": series[name].clip(bottom, top)}
        if not np.isfinite(series[name]).any():
            points[name]["line"] = {"width": 0}
    return points
