"""The service, with its journal on, beside a bare aiomqtt echo through the same Mosquitto.

Rates are those of draining a backlog that was queued at the broker while the process was paused,
so that the sender takes no processor time from it. Delays run from publishing a tick to
receiving its response.

python -m benchmarks.live_speed
"""

import asyncio
import signal
import socket
import statistics
import sys
import tempfile
import time
from pathlib import Path

import aiomqtt
import msgspec
import numpy as np
import paho.mqtt.client as paho

from benchmarks.timing import print_table
from stream_cpps import Engine, Replay, synthetic_ticks
from stream_cpps.feeds.wire_format import to_wire
from tests.support.live import (
    create_live_process,
)
from tests.support.mqtt import Mosquitto
from tests.support.processes import ChildProcess, wait_until

NO_DELAY = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
SYMBOLS, WARMUP = 20, 200


async def run_echo(port):
    async with aiomqtt.Client("127.0.0.1", port, socket_options=NO_DELAY) as client:
        await client.subscribe("echo/ticks/#", 1)
        await client.publish("echo/status", "online", 1)
        async for message in client.messages:
            await client.publish("echo/intervals/all", message.payload, 1)


class Driver:
    """Sends ticks under a prefix, and records the time of each response."""

    def __init__(self, port, prefix, ticks):
        self.prefix, self.ticks, self.responses, self.online = prefix, iter(ticks), [], False
        self.count = 0
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2)
        self.client.max_inflight_messages_set(0)
        self.client.on_message = self._handle_message
        self.client.connect("127.0.0.1", port)
        self.client.socket().setsockopt(*NO_DELAY[0])
        self.client.subscribe([(f"{prefix}/intervals/#", 0), (f"{prefix}/status", 0)])
        self.client.loop_start()

    def _handle_message(self, _client, _data, message):
        self.online |= message.payload == b"online"
        if count := message.payload.count(b'"symbol"'):
            self.responses.append((time.perf_counter(), count))
            self.count += count

    def encode_payloads(self, count, batch):
        groups = ([to_wire(next(self.ticks)) for _ in range(batch)] for _ in range(count))
        return [msgspec.json.encode(group if batch > 1 else group[0]) for group in groups]

    def send_payload(self, payload):
        return self.client.publish(f"{self.prefix}/ticks", payload, 1)

    def measure_throughput(self, process, messages, batch):
        payloads, self.count = self.encode_payloads(messages, batch), 0
        process.child.send_signal(signal.SIGSTOP)
        for payload in payloads:
            sent = self.send_payload(payload)
        sent.wait_for_publish()
        start = time.perf_counter()
        process.child.send_signal(signal.SIGCONT)
        wait_until(lambda: self.count >= messages * batch)
        return messages * batch / (self.responses[-1][0] - start)

    def measure_latency(self, count):
        payloads, sent, self.responses, self.count = self.encode_payloads(count, 1), [], [], 0
        start = time.perf_counter()
        for index, payload in enumerate(payloads):
            time.sleep(max(start + index / 1000 - time.perf_counter(), 0))
            sent.append(time.perf_counter())
            self.send_payload(payload)
        wait_until(lambda: self.count >= count)
        response_times = [
            received_at for received_at, ticks in self.responses for _ in range(ticks)
        ]
        delays = [1000 * (end - begin) for begin, end in zip(sent, response_times, strict=True)]
        return statistics.median(delays), statistics.quantiles(delays, n=100)[98]


def run_benchmark(directory):
    ticks = synthetic_ticks(60_000, SYMBOLS, spacing="100ms")
    engine = Engine()
    engine.run(ticks[: SYMBOLS * WARMUP])
    engine.save(directory / "warm")
    with Mosquitto(directory) as broker:
        drivers = [
            Driver(broker.port, p, Replay(ticks[SYMBOLS * WARMUP :])) for p in ("echo", "cpps")
        ]
        options = ("--state", directory / "state", "--warm", directory / "warm")
        with (
            ChildProcess(
                [sys.executable, "-m", __spec__.name, broker.port], directory / "echo.log"
            ) as bare,
            create_live_process(directory / "live.log", broker.url, *options) as service,
        ):
            wait_until(lambda: all(driver.online for driver in drivers))
            pairs, rounds = list(zip(drivers, (bare, service), strict=True)), []
            for driver, process in pairs:
                driver.measure_throughput(process, 100, 1)
            for _ in range(3):
                rounds.append([
                    (driver.measure_throughput(process, 10_000, 1),
                     driver.measure_throughput(process, 3000, 100),
                     *driver.measure_latency(3000))
                    for driver, process in pairs
                ])  # fmt: skip
    return np.median(rounds, axis=0).T


if sys.argv[1:]:
    asyncio.run(run_echo(int(sys.argv[1])))
else:
    with tempfile.TemporaryDirectory() as name:
        metrics = run_benchmark(Path(name))
    rows = {
        "Ticks a second, 1 a message": ",.0f",
        "Ticks a second, 100 a message": ",.0f",
        "Median delay at 1,000 a second, ms": ".2f",
        "99th percentile, ms": ".2f",
    }
    print_table(
        ["Measure", "Echo", "`live --state`", "Ratio"],
        [
            [
                label,
                format(bare, format_spec),
                format(service, format_spec),
                f"{service / bare:.2f}",
            ]
            for (label, format_spec), (bare, service) in zip(rows.items(), metrics, strict=True)
        ],
    )
