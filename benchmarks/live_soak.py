"""Watch memory and disk under a steady load, with a tenfold burst each minute.

python -m benchmarks.live_soak [MINUTES]
"""

import asyncio
import json
import sys
import tempfile
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from benchmarks.timing import print_table
from stream_cpps import Engine, Replay, synthetic_ticks, to_json
from tests.support.live import (
    create_live_process,
)
from tests.support.mqtt import Mosquitto, Subscriber, publish_table
from tests.support.processes import wait_until

RATE, BURST_SECONDS, BATCH = 500, 3, 10
minutes = int(sys.argv[1]) if sys.argv[1:] else 20
rates = [RATE * (10 if second % 60 < BURST_SECONDS else 1) for second in range(60 * minutes)]
ticks = synthetic_ticks(sum(rates) // 20, 20)


class SlowSubscriber(Subscriber):
    """Keeps a digest of each event, to stay small."""

    def record_event(self, event):
        self.events[event["seq"]] = hash(repr(event))


async def generate_ticks():
    source, start = iter(Replay(ticks)), time.monotonic()
    for second, rate in enumerate(rates):
        for part in range(10):
            await asyncio.sleep(start + second + part / 10 - time.monotonic())
            for _ in range(rate // 10):
                yield next(source)


def get_directory_bytes(directory):
    with suppress(FileNotFoundError):  # trimmed meanwhile
        return sum(file.stat().st_size for file in directory.iterdir())
    return 0


with tempfile.TemporaryDirectory() as name:
    directory, samples = Path(name), []
    with (
        Mosquitto(directory) as broker,
        SlowSubscriber(broker.port, delay=0.001) as subscriber,
        create_live_process(
            directory / "live.log", broker.url, "--state", directory / "state"
        ) as service,
    ):
        wait_until(subscriber.count_online)
        publisher = threading.Thread(
            target=publish_table, args=(broker.url, generate_ticks(), BATCH)
        )
        publisher.start()
        process = psutil.Process(service.child.pid)
        while publisher.is_alive():
            samples.append(
                (
                    process.memory_info().rss,
                    get_directory_bytes(directory / "state"),
                    len(subscriber.events),
                )
            )
            publisher.join(1)
        expected = {}
        Engine().run(
            ticks,
            on_events=lambda events: expected.update(
                (event.seq, hash(repr(json.loads(to_json(event))))) for event in events
            ),
        )
        with suppress(AssertionError):
            wait_until(lambda: len(subscriber.events) >= len(expected))

size = len(samples) // 4
print_table(
    ["Quarter", "Peak memory, MB", "Peak directory, MB", "Events so far"],
    [
        [n + 1, *(f"{peak / 1e6:.1f}" for peak in peaks[:2]), f"{peaks[2]:,}"]
        for n in range(4)
        if (peaks := [*map(max, zip(*samples[n * size : (n + 1) * size], strict=True))])
    ],
)
wrong = sum(subscriber.events.get(seq) != digest for seq, digest in expected.items())
print(f"\n{len(ticks):,} ticks, {len(expected):,} events, {wrong} lost or different from `run`.")
sys.exit(bool(wrong))
