"""The HTML report of a replay."""

from typing import Any

from stream_cpps.evaluation import formatting as fmt
from stream_cpps.evaluation.interval_metrics import get_bound_side
from stream_cpps.evaluation.pairs import get_first_pair
from stream_cpps.evaluation.summary import SummaryStatistics
from stream_cpps.reporting import tables
from stream_cpps.reporting.assessment import assess_summary
from stream_cpps.reporting.html import figures
from stream_cpps.reporting.html.downsampling import MAX_PLOTTED_SYMBOLS, PlotDownsampler
from stream_cpps.reporting.html.page import TEMPLATES, render_page
from stream_cpps.reporting.html.risk_figures import build_backtest_panels
from stream_cpps.reporting.html.symbol_figure import build_symbol_style
from stream_cpps.reporting.tables import Column, build_text_table

MAX_HOLDINGS = 100
_COUNT = Column("count", "Count", "{:,}".format)
_HOLDINGS = [
    Column("symbol", "Symbol"),
    Column("held", "Rounds held", fmt.format_percentage),
    Column("mean_weight", "Mean weight", fmt.format_percentage),
    Column("last_weight", "Last weight", fmt.format_percentage),
]


def _build_pair_panel(
    summary: SummaryStatistics, sampled: PlotDownsampler, max_count: int
) -> dict[str, Any]:
    """Return the table and the plots of a summary with one level and horizon."""
    settings, symbols = summary.settings, tables.select_worst_symbols(summary, max_count)
    pair, names = get_first_pair(settings), symbols["symbol"].to_list()
    return {
        "label": f"{fmt.format_nominal_coverage(settings)}, {fmt.format_horizon(settings)} ahead",
        "summary": summary,
        "table": tables.build_detailed_symbol_table(summary, symbols),
        "plots": {
            "series": figures.build_symbol_series(sampled, pair, names, summary.bad_prints),
            "style": build_symbol_style(settings),
        },
    }


def render_report(summary: SummaryStatistics, sampled: PlotDownsampler, title: str) -> bytes:
    """Return the page. `sampled` must have observed the results that `summary` describes."""
    pairs = summary.split_pairs()
    max_count = MAX_PLOTTED_SYMBOLS // len(pairs)
    panels = [_build_pair_panel(x, sampled, max_count) for x in pairs if x.coverage is not None]
    chosen, equal, *_ = summary.portfolio.iter_rows(named=True)
    plots = {}
    if chosen["rounds"]:
        plots["wealth"] = figures.build_wealth_figure(sampled, summary)
        if len(summary.holdings):
            plots["holdings"] = figures.build_holdings_figure(sampled, summary)
    return render_page(
        TEMPLATES / "report.html",
        plots,
        title,
        summary=summary,
        assessment=assess_summary(summary),
        chosen=chosen,
        equal=equal,
        fmt=fmt,
        one_sided=get_bound_side(summary.settings),
        settings=fmt.format_settings(summary.settings),
        panels=panels,
        risk_panels=build_backtest_panels(summary, sampled),
        rounds_per_bucket=sampled.weights.size,
        tables={
            "risk": tables.build_risk_table(summary),
            "portfolio": tables.build_portfolio_table(summary),
            "holdings": build_text_table(summary.holdings.head(MAX_HOLDINGS), _HOLDINGS),
            "alarms": tables.build_alarm_table(summary.latest_alarms),
            "rejected": build_text_table(summary.rejected, [Column("reason", "Reason"), _COUNT]),
        },
    )
