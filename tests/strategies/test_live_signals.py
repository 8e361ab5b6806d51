import pytest

from stream_cpps import Engine, Signals, synthetic_ticks
from tests.support.live import compute_expected_events, create_live_process
from tests.support.mqtt import MOSQUITTO, Mosquitto, Subscriber, publish_table
from tests.support.processes import wait_until


@pytest.mark.slow
@pytest.mark.skipif(not MOSQUITTO, reason="needs Mosquitto")
def test_live_signals_survive_a_kill(tmp_path):
    ticks = synthetic_ticks(400, 2, volatility=0.001, autocorrelation=0.9)
    expected = compute_expected_events(ticks, Engine(horizon=3, signals=Signals()))
    assert sum(event["type"] == "signal" for event in expected.values()) == 2 * (400 - 22)
    flags = ("--signals", "Signals", "--horizon", 3, "--state", tmp_path / "state")
    topics = ("intervals", "signals", "selection", "alarms")
    with (
        Mosquitto(tmp_path) as broker,
        Subscriber(broker.port, topics) as subscriber,
        create_live_process(tmp_path / "log", broker.url, *flags) as service,
    ):
        wait_until(subscriber.count_online)
        publish_table(broker.url, ticks[:500], 10)
        wait_until(lambda: len(subscriber.events) > 500)
        service.child.kill()
        service.child.wait()
        service.start()
        publish_table(broker.url, ticks[500:], 10)
        wait_until(lambda: len(subscriber.events) == len(expected))
    assert (subscriber.events, subscriber.conflict_count) == (expected, 0)
