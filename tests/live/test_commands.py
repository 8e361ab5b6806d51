import json
import os
import re
import resource
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, build_opener

import pytest

from stream_cpps import Engine, Settings, UserError, synthetic_ticks
from stream_cpps.cli import live_demo
from stream_cpps.live.embedded_broker import find_free_port
from tests.support.crash_trial import run_crash_trial
from tests.support.live import compute_expected_events, create_live_process
from tests.support.mqtt import publish_table
from tests.support.processes import ChildProcess, wait_until

pytestmark = pytest.mark.slow

PAPER_TRADE = Path(__file__).parents[2] / "examples" / "paper_trade.py"


def test_crash_trial_loses_no_event(mosquitto, tmp_path):
    expected, subscriber = run_crash_trial(tmp_path, kills=3, restarts=1, disconnects=2, rate=1000)
    assert len(expected) > 1000
    assert subscriber.events == expected
    assert subscriber.conflict_count == 0


def test_warm_start_publish_metrics_and_sigterm(broker, subscriber, cli, tmp_path):
    ticks, engine, port = synthetic_ticks(200, 2), Engine(alpha=0.2), find_free_port()
    engine.run(ticks[:100])
    engine.save(tmp_path / "engine")
    engine.run(ticks[100:300])
    ticks[100:300].write_parquet(tmp_path / "history.parquet")
    ticks[300:].write_parquet(tmp_path / "today.parquet")
    expected = compute_expected_events(ticks[300:], engine)
    warm = ("--warm", tmp_path / "engine", "--warm", tmp_path / "history.parquet")
    with create_live_process(tmp_path / "log", broker.url, *warm, "--metrics", port) as service:
        wait_until(subscriber.count_online)
        assert "Published 100 ticks" in cli("publish", "today.parquet", broker.url).stderr
        wait_until(lambda: len(subscriber.events) == len(expected))
        page = build_opener(ProxyHandler({})).open(f"http://127.0.0.1:{port}/metrics").read()
        assert service.stop() == 0
    assert subscriber.events == expected
    assert (
        subscriber.events[min(expected)]["time"] == "2024-01-01T02:30:00Z"
    )  # the first live tick's
    assert b"cpps_received_total 100.0" in page
    assert "No state is saved" in (tmp_path / "log").read_text()
    wait_until(lambda: not subscriber.count_online())


@pytest.mark.parametrize("end", [None, "kill"])
def test_first_start_keeps_ticks_sent_meanwhile(mosquitto, broker, subscriber, tmp_path, end):
    ticks, engine = synthetic_ticks(200, 2), Engine()
    engine.run(ticks[:300])
    expected = compute_expected_events(ticks[300:], engine)
    os.mkfifo(pipe := tmp_path / "history.csv")  # the service cannot start until it is written
    with create_live_process(
        tmp_path / "log", broker.url, "--warm", pipe, "--state", tmp_path / "s"
    ) as service:
        wait_until(lambda: broker.count_session_disconnects() == 1)
        publish_table(broker.url, ticks[300:])
        if end:
            service.kill()
            service.start()
        pipe.write_text(ticks[:300].write_csv())
        wait_until(lambda: len(subscriber.events) == len(expected))
    assert subscriber.events == expected


def test_sigterm_during_the_first_start_exits_cleanly(mosquitto, broker, tmp_path):
    os.mkfifo(pipe := tmp_path / "history.csv")
    with (
        create_live_process(tmp_path / "log", broker.url, "--warm", pipe) as service,
        pipe.open("w"),
    ):
        assert service.stop() == 0
    assert "Stopped: nothing received" in (tmp_path / "log").read_text()
    wait_until(lambda: broker.count_session_disconnects() == 2)  # the second deletes its queue


def test_publish_waits_for_a_service(broker, subscriber, tmp_path):
    ticks, log = synthetic_ticks(150, 2), tmp_path / "publish.log"
    ticks.write_parquet(file := tmp_path / "ticks.parquet")
    expected = compute_expected_events(ticks)
    command = [sys.executable, "-m", "stream_cpps", "publish", file, broker.url, "--wait"]
    with ChildProcess(command, log):
        wait_until(lambda: "Waiting for a service" in log.read_text())
        with create_live_process(tmp_path / "log", broker.url):
            wait_until(lambda: len(subscriber.events) == len(expected))
    assert subscriber.events == expected


def test_full_disk_stops_the_service_and_loses_nothing(mosquitto, broker, subscriber, tmp_path):
    ticks, state = synthetic_ticks(1000, 2), tmp_path / "state"
    expected = compute_expected_events(ticks)
    with create_live_process(
        tmp_path / "log", broker.url.replace("//", "//ann:secret@"), "--state", state
    ) as service:
        wait_until(subscriber.count_online)
        resource.prlimit(service.child.pid, resource.RLIMIT_FSIZE, (50_000, 50_000))
        publish_table(broker.url, ticks, 10)
        assert service.child.wait(120) == 2
        assert "state cannot be written: File too large" in (tmp_path / "log").read_text()
        wait_until(lambda: not subscriber.count_online())
        service.start()
        wait_until(lambda: len(subscriber.events) == len(expected))
    assert (subscriber.events, subscriber.conflict_count) == (expected, 0)
    assert not any(b"secret" in f.read_bytes() for f in [tmp_path / "log", *state.iterdir()])


def test_demo_ends_with_a_table(monkeypatch, capsys):
    monkeypatch.setattr(live_demo, "DAYS", 5)
    live_demo.run_live_demo(Settings())
    table = capsys.readouterr().out
    weights = re.findall(r"(\d+)% │\n", table)
    assert (table.count("EUR"), sum(map(int, weights))) == (12, pytest.approx(100, abs=4))


def test_demo_names_a_missing_extra_before_any_work(monkeypatch):
    monkeypatch.setitem(sys.modules, "amqtt.broker", None)
    monkeypatch.delattr(live_demo, "Engine")
    with pytest.raises(UserError, match=r"pip install '\.\[broker\]'"):
        live_demo.run_live_demo(Settings())


def test_paper_trader_runs_without_arguments():
    done = subprocess.run([sys.executable, PAPER_TRADE], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert " buy " in done.stdout and " sell " in done.stdout


def test_paper_trader_fills_at_the_next_price(broker, subscriber):
    def make_interval(seq, price):
        return {"type": "interval", "seq": seq, "time": "T", "symbol": "A", "price": price}

    selection = {"type": "selection", "seq": 1, "time": "T", "weights": {"A": 0.5}}
    events = [make_interval(0, 10.0), selection, make_interval(0, 10.0), make_interval(2, 20.0)]
    subscriber.client.publish(
        "cpps/selection", json.dumps(events), 1, retain=True
    ).wait_for_publish()
    command = [sys.executable, "-u", PAPER_TRADE, "127.0.0.1", str(broker.port)]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as trader:
        line = trader.stdout.readline()
        trader.kill()
    assert line == "T buy  2,500 'A' at 20; 99,975\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["localhost"], "Give a URL such as"), (["mqtt://127.0.0.1", "--record"], "Add --state")],
)
def test_invalid_arguments_exit_with_a_message(cli, arguments, message):
    done = cli("live", *arguments)
    assert (done.returncode, message in done.stderr) == (2, True)


@pytest.mark.parametrize(
    "command",
    [
        "live mqtt://127.0.0.1:1 --out mqtt:/ann:s3cret@127.0.0.1",
        "live mqtt://127.0.0.1:1 --state mqtt://ann:s3cret@127.0.0.1",
        "live mqtt://127.0.0.1:1 mqtt://ann:s3cret@127.0.0.1",
        "replay mqtt://ann:s3cret@127.0.0.1",
        "publish mqtt://ann:s3cret@127.0.0.1 prices.csv",
        "status mqtt:/127.0.0.1?password=s3cret",
    ],
)
def test_misplaced_url_does_not_leak_its_password(cli, tmp_path, command):
    done = cli(*command.split())
    assert (done.returncode, "s3cret" in done.stderr + done.stdout) == (2, False)
    assert not list(tmp_path.iterdir())
