import polars as pl
import pytest

from stream_cpps import ACI, Book, Engine, LowerTail, Proportional, TopK, synthetic_ticks
from tests.support.browser import DRAWN, open_page
from tests.support.results import generate_volatile_ticks

pytestmark = pytest.mark.slow

MARKUP_SYMBOLS = ['<b>&"', "</script><script>alert(1)</script>", "<!--{{ 1 }}&amp;"]


def get_traces(page, plot):
    return page.evaluate(f"document.getElementById('{plot}').data")


def test_report_plots_the_result_and_escapes_markup_in_symbols(tmp_path):
    ticks = generate_volatile_ticks().with_columns(
        pl.col("symbol").replace(["SYN0", "SYN1", "SYN2"], MARKUP_SYMBOLS)
    )
    result = Engine(selector=TopK(2)).run(ticks)
    result.report(path := tmp_path / "report.html", title=MARKUP_SYMBOLS[1])
    rows = result.intervals.filter(symbol=MARKUP_SYMBOLS[0]).drop_nulls("realised")
    phone = {"viewport": {"width": 375, "height": 700}, "timezone_id": "Asia/Tokyo"}
    with open_page(path, **phone) as page:
        assert page.locator(".plot").count() == 3
        assert page.inner_text("h1") == "The 90% intervals passed the coverage backtest."
        assert page.evaluate("document.documentElement.scrollWidth") == 375
        for selector in ("option", "td", "#holdings .legendtext"):
            assert set(MARKUP_SYMBOLS) <= set(page.locator(selector).all_text_contents())

        page.select_option("#picker", label=MARKUP_SYMBOLS[0])
        page.wait_for_function(f"() => {DRAWN}")
        drawn = {trace["name"]: trace for trace in get_traces(page, "symbol")}
        misses = rows.filter(~pl.col("covered"))["realised"]
        assert sorted(drawn["Exception"]["y"]) == pytest.approx(sorted(misses))
        assert drawn["Interval"]["y"] == pytest.approx(rows["upper"].to_list())
        assert drawn["Interval"]["x"][0] == f"{rows['time'][0]:%Y-%m-%dT%H:%M:%S}.000"
        assert len(drawn["Alarm"]["x"]) == len(result.alarms.filter(symbol=MARKUP_SYMBOLS[0])) > 0

        wealth, drawdown, *_ = get_traces(page, "wealth")
        metrics = result.summary().portfolio.row(0, named=True)
        assert wealth["y"][-1] == pytest.approx(1 + metrics["total_return"])
        assert min(drawdown["y"]) == pytest.approx(-metrics["drawdown"])
        stacked = [
            sum(ys) for ys in zip(*(t["y"] for t in get_traces(page, "holdings")), strict=True)
        ]
        assert stacked == pytest.approx([1] * len(stacked), abs=0.02)


@pytest.mark.parametrize(
    ("steps", "settings", "plots"),
    [
        (20, {}, 0),
        (400, {"selector": Proportional(), "tails": LowerTail()}, 2),
        (400, {"calibrator": ACI(gamma=0.3, finite=False), "book": Book(short=True)}, 3),
    ],
    ids=["too short", "cash and one side", "infinite and short"],
)
def test_report_renders_edge_cases(tmp_path, steps, settings, plots):
    Engine(**settings).run(generate_volatile_ticks(steps)).report(path := tmp_path / "report.html")
    with open_page(path) as page:
        assert page.locator(".plot").count() == plots
        assert page.locator(".note").count() >= 1
        assert not {"nan", "None", "undefined"} & set(page.inner_text("main").split())


def test_report_of_1100_symbols_is_under_8_mb(tmp_path):
    volatility = [[(0.002, 0.05)[step // 70 % 2]] for step in range(580)]
    ticks = synthetic_ticks(580, 1100, volatility=volatility)
    Engine().run(ticks).report(path := tmp_path / "report.html")
    assert path.stat().st_size < 8_000_000
    with open_page(path) as page:
        assert page.locator("option").count() == 1000


def test_report_passes_nothing_when_many_ticks_were_rejected(tmp_path):
    is_bad = pl.int_range(pl.len()) % 20 == 0
    ticks = generate_volatile_ticks().with_columns(price=pl.when(is_bad).then(0).otherwise("price"))
    Engine().run(ticks).report(path := tmp_path / "report.html")
    with open_page(path) as page:
        assert page.inner_text("h1.bad").startswith("The backtest is invalid: 5.")
        assert page.locator(".good").count() == 0
        assert not {"green", "passed"} & set(page.inner_text("main").split())
