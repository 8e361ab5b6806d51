"""The service's throughput with `--http` and its clients, as a ratio to that without `--http`.

Ticks come from memory in batches of 1,000, and go through the journal to a JSON Lines file. With
no broker to share the time, the dashboard's share is larger than in production. The cases
rotate in one process, and each figure is the median ratio over the rounds.

python -m benchmarks.dashboard
"""

import asyncio
import os
import sys
import tempfile
import time
from collections import deque
from contextlib import asynccontextmanager, nullcontext
from itertools import batched
from pathlib import Path

import numpy as np
from playwright.async_api import async_playwright

from benchmarks.timing import print_table
from stream_cpps import Replay, synthetic_ticks
from stream_cpps.feeds.base import Batch, TickFeed
from stream_cpps.live.http.server import HttpServer
from stream_cpps.live.sinks import JsonLinesSink
from tests.support.browser import find_chromium
from tests.support.live import run_service
from tests.support.processes import wait_until_async

TICKS_PER_CASE, ROUND_COUNT = 400_000, 4
WARMUP_STEPS = 400  # enough to fill the charts and calibrate VaR
CASES = ("No `--http`", "No client", "One open page", "One `/api/events` client")
READ_STREAM = """import sys, urllib.request as request
response = request.build_opener(request.ProxyHandler({})).open(sys.argv[1])
print(flush=True)
while response.read1(): pass"""


class MemoryFeed(TickFeed):
    def __init__(self):
        super().__init__("memory", ["memory"])
        self.batches = deque()

    async def _run_connection(self):
        self._set_connected()
        await asyncio.Future()

    def _has_buffered_input(self):
        return bool(self.batches)

    def _drain_buffer(self):
        return Batch(list(self.batches.popleft()) if self.batches else [])

    async def _ping_server(self):
        pass

    async def measure_throughput(self, ticks):
        """Return ticks per second of wall time, and per second of the service's CPU time."""
        self.batches.extend(batched(Replay(ticks), 1000, strict=False))
        start, cpu_start = time.perf_counter(), time.thread_time()
        self._wakeup.set()
        await wait_until_async(lambda: not self.batches, timeout=600)
        durations = [time.perf_counter() - start, time.thread_time() - cpu_start]
        return len(ticks) / np.array(durations)


@asynccontextmanager
async def open_page(browser, url):
    async with await browser.new_page(viewport={"width": 1440, "height": 860}) as page:
        await page.goto(url)
        await page.wait_for_selector("#plot .price", state="attached")
        yield
        assert await page.text_content("#status") == "Live"


@asynccontextmanager
async def open_event_stream(url):
    command = [sys.executable, "-c", READ_STREAM, f"{url}api/events"]
    client = await asyncio.create_subprocess_exec(*command, stdout=asyncio.subprocess.PIPE)
    try:
        await client.stdout.readline()
        yield
    finally:
        client.kill()
        await client.wait()


async def measure_cases(browser, directory, symbol_count):
    """Return throughputs, indexed by round, case and clock."""
    step_count = WARMUP_STEPS + TICKS_PER_CASE * ROUND_COUNT * len(CASES) // symbol_count
    ticks = synthetic_ticks(step_count, symbol_count, volatility=0.001)
    history = ticks.head(WARMUP_STEPS * symbol_count)
    chunks = ticks.slice(len(history)).iter_slices(TICKS_PER_CASE)
    feed, server, out = MemoryFeed(), HttpServer("0"), directory / "events.jsonl"
    throughputs, url = np.empty((ROUND_COUNT, len(CASES), 2)), server.listener.url
    async with run_service(feed, JsonLinesSink(out), directory / "state") as service:
        server.observe_service(service)
        service.engine.run(history, on_events=server.handle_events)
        service.engine.set_positions(dict.fromkeys(service.engine.symbols, 100))
        async with server:
            for round_index in range(ROUND_COUNT):
                clients = (
                    nullcontext(),
                    nullcontext(),
                    open_page(browser, url),
                    open_event_stream(url),
                )
                for index in np.roll(range(len(CASES)), round_index):
                    service.observers[:] = [server] if index else []
                    os.truncate(out, 0)
                    async with clients[index]:
                        throughputs[round_index, index] = await feed.measure_throughput(
                            next(chunks)
                        )
    return throughputs


async def run_benchmark():
    rows = []
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=find_chromium())
        for symbol_count in (20, 5000):
            with tempfile.TemporaryDirectory() as name:
                throughputs = await measure_cases(browser, Path(name), symbol_count)
            ratios = np.median(throughputs / throughputs[:, :1], axis=0)
            for clock, label in enumerate(("Wall", "CPU")):
                baseline = f"{np.median(throughputs[:, 0, clock]):,.0f} ticks/s"
                cells = [f"{ratio:.2f}" for ratio in ratios[1:, clock]]
                rows.append([f"{symbol_count:,}", label, baseline, *cells])
        await browser.close()
    print_table(["Symbols", "Clock", *CASES], rows)


if __name__ == "__main__":
    asyncio.run(run_benchmark())
