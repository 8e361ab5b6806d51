"""Run the service under random faults, with positions, fills and a change of settings."""

import asyncio
import json
import random
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

from stream_cpps import Engine, Replay, TopK, synthetic_ticks
from stream_cpps.feeds.mqtt.publisher import Message
from stream_cpps.feeds.mqtt.tick_publisher import TickPublisher
from tests.support.live import create_live_process, index_by_seq
from tests.support.mqtt import Mosquitto, Subscriber, TcpProxy
from tests.support.processes import wait_until

NEW_FLAGS = ["--cost", "0.002", "--selector", "TopK(3)"]
NEW_SETTINGS = {"cost": 0.002, "selector": TopK(3)}


def create_update(count, tick):
    """Return the topic and message that follow the tick number `count`, or None."""
    if count % 2000 == 200:
        return "positions", {"id": count, "positions": {tick.symbol: count}, "cash": 1000}
    if count % 46 == 0:
        fill = {"id": count, "symbol": tick.symbol, "quantity": count % 7 - 3.5}
        return "fills", fill | {"price": tick.price}
    return None


async def publish_load(url, ticks, rate, stopped):
    """Publish `rate` ticks a second, and each update twice. Return the tick count."""

    async def generate_ticks():
        for count, tick in enumerate(Replay(ticks), 1):
            yield tick
            if update := create_update(count, tick):
                message = Message(f"cpps/{update[0]}", json.dumps(update[1]).encode())
                publisher.enqueue_messages(message, message)
            if count % 20 == 0:
                await asyncio.sleep(20 / rate)
                if stopped.is_set():
                    return

    async with TickPublisher(url) as publisher:
        return await publisher.publish_ticks(generate_ticks(), 2)


def compute_reference_events(ticks, change_count):
    """Return the events of one engine whose settings change after `change_count` ticks."""
    engine, events = Engine(), []
    for count, tick in enumerate(Replay(ticks), 1):
        if count - 1 == change_count:
            engine.update_settings(**NEW_SETTINGS)
        events += engine.update(tick.time, tick.symbol, tick.price)
        match create_update(count, tick):
            case "positions", message:
                engine.set_positions(message["positions"], cash=message["cash"])
            case "fills", message:
                engine.apply_fill(message["symbol"], message["quantity"], message["price"])
    return index_by_seq(events)


def run_crash_trial(directory, kills, restarts, disconnects, *, rate=2000, seed=0):
    """Return the reference events, and a subscriber with the service's."""
    rng, stopped, log_path = random.Random(seed), threading.Event(), directory / "live.log"
    faults = ["kill"] * (kills - 1) + ["restart"] * restarts + ["disconnect"] * disconnects
    rng.shuffle(faults)
    faults.insert(len(faults) // 2, "kill and change")
    ticks = synthetic_ticks(rate * (len(faults) + 20), 10, seed=seed)
    with ExitStack() as stack:
        broker = stack.enter_context(Mosquitto(directory))
        proxy = stack.enter_context(TcpProxy(broker.port))
        subscriber = stack.enter_context(Subscriber(broker.port))
        service = create_live_process(log_path, proxy.url, "--state", directory / "state")
        stack.enter_context(service)
        executor = stack.enter_context(ThreadPoolExecutor())
        stack.callback(stopped.set)
        wait_until(subscriber.count_online)
        load = executor.submit(asyncio.run, publish_load(broker.url, ticks, rate, stopped))
        for fault in faults:
            if rng.random() < 0.8:  # the other faults occur during start-up or recovery
                wait_until(subscriber.count_online)
            time.sleep(rng.uniform(0, 1))
            if fault == "restart":
                broker.stop()
                broker.start()
            elif fault == "disconnect":
                proxy.drop_connections()
            else:
                service.kill()
                service.command += NEW_FLAGS if fault == "kill and change" else []
                service.start()
                wait_until(lambda: not subscriber.count_online())
        wait_until(subscriber.count_online)
        wait_until(lambda: "cpps/risk" in subscriber.topics)
        assert not load.done(), "the load ended before the faults"
        stopped.set()
        change_count = int(re.findall(r"Changed .* after (\d+) ticks", log_path.read_text())[-1])
        expected = compute_reference_events(ticks[: load.result(120)], change_count)
        with suppress(AssertionError):
            wait_until(lambda: len(subscriber.events) >= len(expected), 60)
        assert service.stop() == 0
    return expected, subscriber
