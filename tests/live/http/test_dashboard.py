"""The page in Chromium."""

import json
import os
import re
import sys
from contextlib import asynccontextmanager

import polars as pl
import pytest
from playwright.async_api import async_playwright, expect

from stream_cpps import Alarm, Engine, Interval, Rejected, Selection, synthetic_ticks
from stream_cpps.live.http.listener import TOKEN_VARIABLE
from tests.support.browser import find_chromium
from tests.support.http import serve_engine
from tests.support.live import create_live_process, publish_async
from tests.support.mqtt import Mosquitto
from tests.support.processes import ChildProcess, wait_until_async

pytestmark = pytest.mark.slow
expect.set_options(timeout=60_000)

MARKUP = "<img src=x onerror=alert(1)>&amp;#/"


@asynccontextmanager
async def open_dashboard(url, **options):
    """Yield the live page. Fail on a script error or a request to another origin."""
    errors, requests = [], []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(
            executable_path=find_chromium(), chromium_sandbox=os.geteuid() != 0
        )
        page = await browser.new_page(viewport={"width": 1440, "height": 860}, **options)
        page.on("console", lambda message: message.type == "error" and errors.append(message.text))
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("request", lambda request: requests.append(request.url))
        await page.goto(url)
        await expect(page.locator("#status")).to_have_text("Live")
        yield page
        await browser.close()
    assert [error for error in errors if "net::ERR_" not in error] == []
    assert [request for request in requests if not request.startswith(url)] == []


async def wait_for_url(process):
    def find_url():
        return re.search(r"Dashboard: (\S+)\s", process.log_path.read_text())

    await wait_until_async(lambda: find_url() or process.child.poll() is not None, timeout=200)
    assert find_url(), process.log_path.read_text()
    return find_url()[1]


def parse_number(text):
    return float(text.replace(",", "").replace("%", "e-2"))


async def read_rows(page, panel):
    script = "rows => rows.map(row => [...row.cells].map(cell => cell.textContent))"
    return await page.locator(f"#{panel} tbody tr").evaluate_all(script)


async def test_page_shows_the_engine_figures_and_keeps_symbols_as_text(monkeypatch):
    monkeypatch.setenv(TOKEN_VARIABLE, token := "0123456789abcdef")
    ticks = synthetic_ticks(500, 3)
    ticks = ticks.with_columns(
        pl.col("symbol")
        .cast(pl.String)
        .replace(sorted(set(ticks["symbol"])), ["A", MARKUP, "__proto__"])
    )
    credentials = {"username": "desk", "password": token}
    async with (
        serve_engine(Engine()) as served,
        open_dashboard(served.url, http_credentials=credentials) as page,
    ):
        await expect(page.locator("#risk")).to_contain_text("No positions")
        events = served.run_ticks(ticks)
        served.engine.set_positions({"A": 1500, MARKUP: -600}, cash=25_000)
        served.server.handle_events(
            [Alarm(0, 0, MARKUP, "jump", MARKUP), Rejected(1, 0, "A", "late")]
        )
        await page.locator("#symbols td").get_by_text(MARKUP).click()
        await expect(page.locator("#chart h2")).to_have_text(MARKUP)

        window = [e for e in events if type(e) is Interval and e.symbol == MARKUP][-250:]
        miss_count, last = sum(not e.matured_covered for e in window), window[-1]
        [row] = [row for row in await read_rows(page, "symbols") if row[0] == MARKUP]
        expected = [last.price, last.lower, last.upper, 1 - miss_count / 250]
        assert [parse_number(text) for text in row[1:5]] == pytest.approx(expected, rel=0.05)
        assert parse_number(row[1]) == pytest.approx(last.price, rel=1e-4)
        assert await page.locator("#plot circle.miss").count() == 2 * miss_count

        weights = [event for event in events if type(event) is Selection][-1].weights
        shown = {row[0]: parse_number(row[1]) for row in await read_rows(page, "weights")}
        assert shown == pytest.approx(weights, abs=0.0005)
        risk, rows = served.engine.get_risk(), await read_rows(page, "risk")
        assert {row[0]: row[1] for row in rows} == {"A": "1,500", MARKUP: "-600"}
        shown = {row[0]: parse_number(row[2]) for row in rows}
        assert shown == pytest.approx(risk.contributions, rel=0.005)
        shown = parse_number(await page.locator("#value-at-risk strong").text_content())
        assert shown == pytest.approx(risk.value_at_risk, rel=0.005)
        assert (await read_rows(page, "alarms"))[0] == [
            MARKUP,
            "1970-01-01 00:00:00",
            "jump",
            MARKUP,
        ]
        assert await page.locator("img").count() == 0
        await expect(page.locator("#lag strong")).to_have_text("12 ms")
        await expect(page.locator("#rate small")).to_have_text("0 received · 1 rejected")


async def test_page_filters_sorts_and_scrolls_5000_symbols():
    async with serve_engine(Engine(warmup=5)) as served:
        served.run_ticks(synthetic_ticks(12, 5000))
        symbols = sorted(served.engine.symbols, key=lambda name: (len(name), name))
        async with open_dashboard(served.url) as page:
            first_cells = page.locator("#symbols tbody td:first-child")
            await expect(page.locator("#symbols small")).to_contain_text("5,000")
            assert await page.locator("*").count() < 2000
            await page.locator("#symbols .scroll").evaluate("view => view.scrollTo(0, 1e9)")
            await expect(first_cells.last).to_have_text(symbols[-1])
            await expect(first_cells.last).to_be_in_viewport(ratio=0.9)
            await page.get_by_role("button", name="Price").click()
            intervals = filter(None, map(served.engine.get_interval, symbols))
            await expect(first_cells.first).to_have_text(
                min(intervals, key=lambda i: i.price).symbol
            )
            await page.keyboard.type(f"/{symbols[4321].lower()}\n")
            await expect(first_cells).to_have_text([symbols[4321]])
            await expect(page.locator("#chart h2")).to_have_text(symbols[4321])


async def test_page_follows_the_service_through_a_broker_outage_and_a_kill(tmp_path):
    ticks = synthetic_ticks(200, 3)
    with (
        Mosquitto(tmp_path) as broker,
        create_live_process(
            tmp_path / "log", broker.url, "--state", tmp_path / "s", "--http", 0
        ) as service,
    ):
        url = await wait_for_url(service)
        async with open_dashboard(url) as page:
            status = page.locator("#status")
            await publish_async(broker.url, ticks, 50)
            await expect(page.locator("#rate small")).to_have_text("600 received")
            await expect(page.locator("#plot .price")).to_be_visible()
            broker.stop()
            await expect(status).to_have_text("Feed disconnected")
            prices = [row[:4] for row in await read_rows(page, "symbols")]
            service.kill()
            await expect(status).to_have_text("Disconnected")
            broker.start()
            service.command[-1] = url.removeprefix("http://").rstrip("/")
            service.start()
            await expect(status).to_have_text("Live", timeout=200_000)
            assert [row[:4] for row in await read_rows(page, "symbols")] == prices
            assert service.stop() == 0
    assert "Traceback" not in service.log_path.read_text()


async def test_demo_shows_prices_and_risk(tmp_path):
    command = [sys.executable, "-m", "stream_cpps", "demo", "--live", "--http", 0]
    with ChildProcess(command, tmp_path / "log") as demo:
        url = await wait_for_url(demo)
        async with open_dashboard(url) as page:
            await expect(page.locator("#symbols tbody tr")).to_have_count(12)
            clock = page.locator("#clock")
            await expect(clock).not_to_have_text(await clock.text_content())
            response = await page.request.get(f"{url}api/risk")
            assert json.loads(await response.text())["value_at_risk"] > 0
            assert await read_rows(page, "risk")
        assert demo.stop() == 0
