"""The plots and tables of the backtest of real positions, which both reports show."""

from typing import Any

import polars as pl

from stream_cpps.evaluation.formatting import format_risk_pair
from stream_cpps.evaluation.pairs import filter_pair
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting.html.downsampling import RiskDownsampler
from stream_cpps.reporting.html.figures import Figure
from stream_cpps.reporting.tables import build_exception_table

AMOUNT_AXIS = {"tickformat": ",~r", "hoverformat": ",.4~r"}


def _build_pnl_figure(rows: pl.DataFrame) -> Figure:
    """Draw each P&L as a stem from zero, above the negated VaR and expected shortfall."""
    time, exceptions = rows["time"].to_numpy(), rows.drop_nulls("exception")
    zero = 0 * pl.col("low")
    stems = rows.select(
        pl.min_horizontal("low", zero), pl.max_horizontal("high", zero), gap=zero + float("nan")
    )
    traces = [
        {
            "name": "P&amp;L", "x": time.repeat(3), "y": stems.to_numpy().ravel().astype("f4"),
            "mode": "lines", "line": {"width": 1, "color": "#a3adba"},
        },
        {
            "name": "Expected shortfall", "x": time, "y": rows["shortfall"].to_numpy(),
            "mode": "lines", "line": {"width": 1, "color": "#d9930d", "shape": "hv"},
        },
        {
            "name": "VaR", "x": time, "y": rows["var"].to_numpy(),
            "mode": "lines", "line": {"width": 1.5, "color": "#1f5fbf", "shape": "hv"},
        },
        {
            "name": "Exception", "x": exceptions["time"].to_numpy(),
            "y": exceptions["exception"].to_numpy(), "mode": "markers",
            "marker": {"size": 7, "color": "#d6453a", "line": {"width": 1, "color": "#fff"}},
        },
    ]  # fmt: skip
    axes = {"xaxis": {"type": "date"}, "yaxis": {"title": {"text": "P&amp;L"}, **AMOUNT_AXIS}}
    return {"data": traces, "layout": axes}


def build_backtest_panels(
    summary: SummaryStatistics, sampled: RiskDownsampler
) -> list[dict[str, Any]]:
    """Return a plot and the dated exceptions for each level and horizon that has an outcome."""
    panels = []
    for row in summary.risk.filter(pl.col("outcomes") > 0).iter_rows(named=True):
        pair = row["confidence"], row["horizon"]
        points = sampled.risk[pair].frame
        panels.append(
            {
                "label": format_risk_pair(*pair, summary.round_name),
                "figure": _build_pnl_figure(points),
                "rounds_per_point": points["count"][0],
                "exception_count": row["exceptions"],
                "exceptions": build_exception_table(filter_pair(summary.risk_exceptions, pair)),
            }
        )
    return panels
