import asyncio
import json
import shutil
import subprocess
from contextlib import aclosing

import pytest

from stream_cpps import Engine, SettingsError, synthetic_ticks, to_json
from stream_cpps.feeds.mqtt.client import MAX_INBOX_MESSAGES
from stream_cpps.feeds.mqtt.subscriber import Mqtt
from stream_cpps.feeds.mqtt.url import BrokerUrl
from stream_cpps.live.embedded_broker import embedded_broker, find_free_port
from tests.support.live import (
    compute_expected_events,
)
from tests.support.mqtt import Mosquitto, TcpProxy, publish_table
from tests.support.processes import wait_until_async

pytestmark = pytest.mark.slow


async def test_stream_equals_run_despite_a_disconnect_and_a_future_timestamp(
    mosquitto, broker, subscriber
):
    ticks = synthetic_ticks(300, 3)
    expected, events = compute_expected_events(ticks), {}

    async def read_events():
        async with aclosing(Engine().stream(source)) as stream:
            async for event in stream:
                events[event.seq] = json.loads(to_json(event))
                if len(events) == len(expected):
                    return

    with TcpProxy(broker.port) as proxy:
        source = Mqtt(proxy.url)
        reader = asyncio.create_task(read_events())
        await wait_until_async(lambda: source.connected)
        subscriber.client.publish("cpps/ticks/SYN0", '{"time": "2026-01-01", "price": 1}', 1)
        await asyncio.gather(
            asyncio.to_thread(proxy.drop_connections, 0.4),
            asyncio.to_thread(publish_table, broker.url, ticks),
        )
        await asyncio.wait_for(reader, 120)
    assert events == expected
    assert source.counters.counts["reconnects"] >= 1


async def test_retained_tick_is_skipped(broker, subscriber):
    tick = '{"time": 1, "price": 1}'
    subscriber.client.publish("cpps/ticks/A", tick, 1, retain=True).wait_for_publish()
    async with Mqtt(broker.url) as feed:
        while not feed.counters.counts["retained"]:
            assert not (await feed.read_batch()).items


async def test_backpressure_pauses_reading_and_drops_nothing(mosquitto, broker, subscriber):
    async with Mqtt(broker.url) as feed:
        await wait_until_async(lambda: feed.connected)
        for index in range(3 * MAX_INBOX_MESSAGES):  # QoS 0, so the broker waits for nothing
            subscriber.client.publish("cpps/ticks/A", json.dumps({"time": index, "price": 1}))
        await wait_until_async(lambda: len(feed._client.inbox) == MAX_INBOX_MESSAGES)
        await asyncio.sleep(0.2)
        times = []
        while len(times) < 3 * MAX_INBOX_MESSAGES:
            batch = await feed.read_batch()
            assert len(batch.items) <= MAX_INBOX_MESSAGES
            times += [tick.time // 10**9 for tick in batch.items]
    assert times == list(range(3 * MAX_INBOX_MESSAGES))


async def test_unacknowledged_message_is_redelivered(mosquitto, broker, subscriber):
    item_counts = []
    for acknowledge in (False, True, True):
        feed = Mqtt(broker.url)
        feed.session = "same"
        async with feed:
            await wait_until_async(lambda feed=feed: feed.connected)
            if not item_counts:
                subscriber.client.publish("cpps/ticks/A", '{"time": 1, "price": 1}', 1)
                await wait_until_async(feed._has_buffered_input)
            await feed._ping_server()
            batch = await feed.read_batch()
            item_counts.append(len(batch.items))
            if acknowledge:
                batch.acknowledge()
                await feed._ping_server()
    assert item_counts == [1, 1, 0]


async def connect_feed(url):
    async with asyncio.timeout(30), Mqtt(url) as feed:
        while not feed.connected:
            await feed.read_batch()
    return feed


async def test_login_sources_work_and_never_leak_the_password(
    mosquitto, tmp_path, monkeypatch, caplog
):
    users, file = tmp_path / "users", tmp_path / "password"
    subprocess.run(["mosquitto_passwd", "-b", "-c", users, "ann", "se/cret"], check=True)
    file.write_text("se/cret\r\n")
    caplog.set_level("DEBUG")
    with Mosquitto(tmp_path, f"password_file {users}") as broker:
        feed = await connect_feed(broker.url.replace("//", "//ann:se%2Fcret@"))
        await connect_feed(f"{broker.url}?username=ann&password_file={file}")
        monkeypatch.setenv("STREAM_CPPS_MQTT_USERNAME", "ann")
        monkeypatch.setenv("STREAM_CPPS_MQTT_PASSWORD", "se/cret")
        await connect_feed(broker.url)
        with pytest.raises(SettingsError, match="refused the login") as error:
            await connect_feed(broker.url.replace("//", "//ann:discreti0n@"))
    assert "cret" not in f"{caplog.text} {error.value} {feed!r} {feed.subscription}"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_tls_certificates_are_verified_and_presented(mosquitto, tmp_path):
    for name, address in (("own", "127.0.0.1"), ("other", "127.0.0.2")):
        request = (
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 "
            f"-subj /CN={name} -addext subjectAltName=IP:{address} -keyout {name}.key -out {name}"
        )
        subprocess.run(request.split(), cwd=tmp_path, check=True, capture_output=True)

    def create_tls_broker(name):
        pem = tmp_path / name
        listener = f"cafile {pem}\ncertfile {pem}\nkeyfile {pem}.key\nrequire_certificate true"
        return Mosquitto(tmp_path, listener), f"?ca={pem}&cert={pem}&key={pem}.key"

    broker, options = create_tls_broker("own")
    with broker:
        url = broker.url.replace("mqtt", "mqtts")
        async with asyncio.timeout(60), Mqtt(url + options) as feed:
            while not feed.connected:
                await feed.read_batch()
            await asyncio.to_thread(publish_table, url + options, synthetic_ticks(5000), 500)
            count = 0
            while count < 5000:
                count += len((await feed.read_batch()).items)
        with pytest.raises(SettingsError, match="not trusted"):
            await connect_feed(url)
    broker, options = create_tls_broker("other")
    with broker, pytest.raises(SettingsError, match="mismatch"):
        await connect_feed(broker.url.replace("mqtt", "mqtts") + options)


@pytest.mark.parametrize(
    "url",
    [
        "mqtt://ann:se/cret@host",
        "mqtt://ann:12/secret@host",
        "mqtt://ann:12#secret@host",
        "mqtt://ann:12?secret@host",
        "mqtt://host?password=secret",
        "http://ann:secret@host",
        "mqtt://ann:secret@",
        "mqtt://ann:secret@host/a+b",
        "mqtt://ann:secret@host?ca=file",
    ],
)
def test_invalid_url_error_omits_the_password(url):
    with pytest.raises(SettingsError) as error:
        BrokerUrl(url)
    assert "cret" not in str(error.value)


def test_topic_has_the_url_path_and_one_level_per_symbol():
    topic = BrokerUrl("mqtt://host/desk/1/").get_topic("ticks", "A/B+#\0%")
    assert topic == "desk/1/ticks/A%2FB%2B%23%00%25"


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
async def test_tls_accepts_a_ca_from_the_mosquitto_manual(mosquitto, tmp_path):
    for command in (
        "req -new -x509 -days 2 -extensions v3_ca -nodes -subj /CN=ca -keyout ca.key -out ca.crt",
        "genrsa -out server.key 2048",
        "req -out server.csr -key server.key -new -subj /CN=localhost",
        "x509 -req -in server.csr -CA ca.crt -CAkey ca.key -CAcreateserial -out server.crt -days 2",
    ):
        subprocess.run(["openssl", *command.split()], cwd=tmp_path, check=True, capture_output=True)
    ca, server = tmp_path / "ca.crt", tmp_path / "server"
    with Mosquitto(tmp_path, f"cafile {ca}\ncertfile {server}.crt\nkeyfile {server}.key") as broker:
        assert (await connect_feed(f"mqtts://localhost:{broker.port}?ca={ca}"))._broker.has_mqtt5
        with pytest.raises(SettingsError, match=r"ca\.crt signed it"):
            await connect_feed(f"mqtts://127.0.0.1:{broker.port}?ca={ca}")


@pytest.mark.parametrize("login", ["", "ann:secret@"])
async def test_client_falls_back_to_mqtt_311(login):
    async with embedded_broker(find_free_port()) as url:
        feed = await connect_feed(url.replace("//", f"//{login}"))
    assert not feed._broker.has_mqtt5
    assert not +feed.counters.counts
