"""A real broker, a TCP proxy, a subscriber and a publisher, for tests and benchmarks."""

import asyncio
import json
import os
import random
import re
import shutil
import socket
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import paho.mqtt.client as paho

from stream_cpps import Replay
from stream_cpps.feeds.mqtt.tick_publisher import TickPublisher
from stream_cpps.live.embedded_broker import find_free_port
from tests.support.processes import ChildProcess, wait_until

MOSQUITTO = shutil.which("mosquitto", path=os.environ["PATH"] + os.pathsep + "/usr/sbin")
CONFIG = Path(__file__).parents[2] / "examples" / "mosquitto.conf"
EMBEDDED_BROKER_SCRIPT = """
import asyncio, sys
from stream_cpps.live.embedded_broker import embedded_broker
async def main():
    async with embedded_broker(int(sys.argv[1])):
        await asyncio.Event().wait()
asyncio.run(main())
"""


class Mosquitto(ChildProcess):
    """Mosquitto with the example's config, on a free loopback port; else the embedded broker."""

    def __init__(self, directory, extra_config=""):
        self.port = find_free_port()
        self.url = f"mqtt://127.0.0.1:{self.port}"
        config = CONFIG.read_text().replace("listener 1883", f"listener {self.port}")
        if "password_file" in extra_config:
            config = config.replace("allow_anonymous true", "")
        # Started by root, it would become a user who cannot write to the directory.
        config += f"user root\npersistence_location {directory}/\n{extra_config}\n"
        (directory / "mosquitto.conf").write_text(config)
        command = [MOSQUITTO, "-c", directory / "mosquitto.conf"]
        embedded = [sys.executable, "-c", EMBEDDED_BROKER_SCRIPT, self.port]
        super().__init__(command if MOSQUITTO else embedded, directory / "broker.log")

    def start(self):
        super().start()
        wait_until(self._is_listening, 30)
        return self

    def count_session_disconnects(self):
        """Count the clean disconnects of the client ids that have had a persistent session."""
        log = self.log_path.read_text()
        sessions = set(re.findall(r" as (cpps\w+) \(p\d, c0", log))
        return sum(log.count(f"Client {session} disconnected.") for session in sessions)

    def _is_listening(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0


class TcpProxy:
    """A proxy to a local port, which can discard traffic and drop connections."""

    def __init__(self, port):
        self._server, self._sockets, self.discard_traffic = (
            socket.create_server(("127.0.0.1", 0)),
            [],
            False,
        )
        self.url = f"mqtt://127.0.0.1:{self._server.getsockname()[1]}"
        threading.Thread(target=self._accept_connections, args=(port,), daemon=True).start()

    def _accept_connections(self, port):
        with suppress(OSError):
            while client_socket := self._server.accept()[0]:
                try:
                    broker_socket = socket.create_connection(("127.0.0.1", port))
                except OSError:
                    client_socket.close()
                    continue
                self._sockets += [client_socket, broker_socket]
                for pair in ((client_socket, broker_socket), (broker_socket, client_socket)):
                    pair[0].setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                    threading.Thread(target=self._forward_bytes, args=pair, daemon=True).start()

    def _forward_bytes(self, source, target):
        with source, suppress(OSError):
            while data := source.recv(65536):
                if not self.discard_traffic:
                    target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)

    def drop_connections(self, discard_seconds=0.2):
        self.discard_traffic = True
        time.sleep(discard_seconds)
        while self._sockets:
            with suppress(OSError):
                self._sockets.pop().shutdown(socket.SHUT_RDWR)
        self.discard_traffic = False

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.drop_connections(0)
        self._server.close()


class Subscriber:
    """Plain paho, in a persistent session. `events` maps each seq to its first content."""

    def __init__(
        self, port, topics=("intervals", "selection", "alarms", "rejected", "risk"), delay=0
    ):
        self.events, self.topics, self.status, self.stats = {}, set(), {}, {}
        self.conflict_count = self.duplicate_count = 0
        self._delay, subscribed = delay, threading.Event()
        name = f"reader{random.getrandbits(32)}"
        self.client = paho.Client(paho.CallbackAPIVersion.VERSION2, name, clean_session=False)
        self.client.on_message = self._handle_message
        self.client.on_subscribe = lambda *_: subscribed.set()
        self.client.reconnect_delay_set(1, 1)
        self.client.connect("127.0.0.1", port)
        self.client.subscribe([(f"cpps/{topic}/#", 1) for topic in (*topics, "status", "stats")])
        self.client.loop_start()
        assert subscribed.wait(30)

    def _handle_message(self, _client, _data, message):
        if message.topic.startswith("cpps/status"):
            self.status[message.topic] = message.payload.decode()
        elif message.topic.startswith("cpps/stats"):
            self.stats = json.loads(message.payload)
        else:
            self.topics.add(message.topic)
            decoded = json.loads(message.payload)
            for event in decoded if isinstance(decoded, list) else [decoded]:
                self.record_event(event)
            if self._delay:
                time.sleep(self._delay)

    def record_event(self, event):
        self.duplicate_count += event["seq"] in self.events
        self.conflict_count += self.events.setdefault(event["seq"], event) != event

    def count_online(self):
        return sum(status == "online" for status in self.status.values())

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.client.disconnect()
        self.client.loop_stop()


def publish_table(url, ticks, batch=1):
    """Send a table without pacing, or an async source at its own pace."""

    async def send_ticks():
        async with TickPublisher(url) as publisher:
            source = ticks if hasattr(ticks, "__aiter__") else Replay(ticks)
            return await publisher.publish_ticks(source, batch)

    return asyncio.run(send_ticks())
