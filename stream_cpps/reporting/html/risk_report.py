"""The HTML report of the `risk` command."""

import polars as pl

from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.position_risk import PositionRisk
from stream_cpps.reporting import position_risk, tables
from stream_cpps.reporting.assessment import Assessment, assess_risk
from stream_cpps.reporting.html.downsampling import RiskDownsampler
from stream_cpps.reporting.html.figures import Figure
from stream_cpps.reporting.html.page import TEMPLATES, escape_plot_text, render_page
from stream_cpps.reporting.html.risk_figures import AMOUNT_AXIS, build_backtest_panels

MAX_BARS, MAX_POSITIONS, MAX_ALARMS = 15, 1000, 10


def _build_contribution_figure(positions: pl.DataFrame) -> Figure:
    rows = positions.head(MAX_BARS).sort("contribution", descending=True, maintain_order=True)
    labels = [
        escape_plot_text(symbol[:40]) + " (stale)" * is_stale
        for symbol, is_stale in rows["symbol", "stale"].iter_rows()
    ]
    values = rows["contribution"].to_list()
    if len(rest := positions[MAX_BARS:]):
        labels.append(fmt.format_count(len(rest), "other"))
        values.append(rest["contribution"].sum())
    indexes = list(range(len(values)))
    bars = {
        "type": "bar", "orientation": "h", "y": indexes, "x": values, "hovertext": labels,
        "hoverinfo": "text+x",
        "marker": {"color": ["#3b74c9" if value >= 0 else "#3d9f8b" for value in values]},
    }  # fmt: skip
    axis = {"tickvals": indexes, "ticktext": labels, "autorange": "reversed", "fixedrange": True}
    layout = {"xaxis": AMOUNT_AXIS, "yaxis": axis | {"showgrid": False, "zeroline": False}}
    return {"data": [bars], "layout": layout | {"bargap": 0.3}}


def _build_opening(report: PositionRisk) -> Assessment:
    first, backtest = report.risks[0], assess_risk(report.summary)
    var, shortfall = map(fmt.format_amount, (first.value_at_risk, first.expected_shortfall))
    headline = (
        f"The {position_risk.format_first_pair(report)} VaR is {var}, and the expected shortfall "
        f"is {shortfall}."
    )
    value = f"{position_risk.describe_value(report)} {position_risk.CURRENCY_NOTICE}"
    tone = "warn" if backtest.tone == "good" and report.positions["stale"].any() else backtest.tone
    return Assessment(headline, tone, [value, *(backtest.paragraphs or [backtest.headline])])


def render_risk_report(report: PositionRisk, sampled: RiskDownsampler, title: str) -> bytes:
    """Return the page. `sampled` must have observed the results behind `report.summary`."""
    summary, positions, first = report.summary, report.positions, report.risks[0]
    backtests = summary.risk.filter(confidence=first.confidence, horizon=first.horizon).to_dicts()
    alarms = summary.latest_alarms.join(positions, "symbol", "semi", maintain_order="left")
    return render_page(
        TEMPLATES / "risk.html",
        {"contributions": _build_contribution_figure(positions)} if len(positions) > 1 else {},
        title,
        report=report,
        first=first,
        first_label=position_risk.format_first_pair(report),
        backtest=backtests[0] if backtests else {"basel": None},
        assessment=_build_opening(report),
        standalone_total=positions["standalone_var"].sum(),
        bar_count=min(len(positions), MAX_BARS + 1),
        risk_panels=build_backtest_panels(summary, sampled),
        fmt=fmt,
        settings=fmt.format_settings(summary.settings),
        tables={
            "levels": position_risk.build_level_table(report),
            "positions": position_risk.build_position_table(report, MAX_POSITIONS),
            "risk": tables.build_risk_table(summary),
            "alarms": tables.build_alarm_table(alarms.tail(MAX_ALARMS)),
        },
    )
