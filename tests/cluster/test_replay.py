import os
import signal
import socket
from dataclasses import fields

import polars as pl
import pytest
from distributed import LocalCluster
from river import linear_model

from stream_cpps import (
    ClusterError,
    Engine,
    InputError,
    SettingsError,
    config,
    run_on_cluster,
    synthetic_ticks,
    to_json,
)
from stream_cpps.cluster import client, worker
from stream_cpps.cluster.replay import replay_chunks
from stream_cpps.config.settings import Settings
from stream_cpps.config.signals import Signals
from stream_cpps.reporting.summary import summarise
from tests.cluster.conftest import LOOPBACK_OPTIONS

pytestmark = pytest.mark.slow

SMALL_CHUNKS = {"rows": 700}
CANDIDATES = ({"LATE": 0.5, "WILD": 0.5}, {"HALTS": 1.0}, {"FREEZES": 0.3, "WILD": 0.7})
CASES = {
    "default": {},
    "bars": {"every": "1m", "warmup": 20},
    "horizon": {"horizon": 5, "tails": config.TwoTails(), "calibrator": config.DtACI()},
    "candidates": {"selector": config.HighReturnLowRisk(2, CANDIDATES), "warmup": 10},
    "mixes": {"selector": config.HighReturnLowRisk(2, config.RandomMixes(5, 2)), "every": "30s"},
    "custom selector": {"selector": lambda round: dict.fromkeys(sorted(round.outlooks)[:1], 1.0)},
    "river": {"forecaster": config.River(linear_model.LinearRegression(), 2), "every": "20s"},
}


def assert_results_equal(result, expected):
    for field in fields(result):
        actual_value, expected_value = getattr(result, field.name), getattr(expected, field.name)
        if isinstance(actual_value, pl.DataFrame):
            assert actual_value.schema == expected_value.schema and actual_value.equals(
                expected_value
            ), field.name
        elif field.name != "settings":
            assert actual_value == expected_value, field.name


def serialize_events(events):
    return [to_json(event) for event in events]


def build_splits(trades):
    ticks = pl.read_parquet(trades)
    return ticks[[3000, 4000]].select("time", symbol=pl.Series(["WILD", "LATE"]), ratio=4.0)


@pytest.mark.parametrize("case", CASES)
def test_cluster_frames_and_events_match_one_process(client, trades, case):
    settings, splits, events, expected = CASES[case], build_splits(trades), [], []
    local = Engine(**settings).run(trades, adjustments=splits, on_events=expected.extend)
    result = run_on_cluster(
        trades, client, adjustments=splits, reading=SMALL_CHUNKS, on_events=events.extend,
        **settings,
    )  # fmt: skip
    assert min(map(len, (local.selections, local.rejected, local.alarms))) > 0
    assert_results_equal(result, local)
    assert serialize_events(events) == serialize_events(expected)


def test_chunk_summaries_merge_when_a_candidate_names_an_unlisted_symbol(client, trades):
    settings = Settings(**CASES["candidates"])
    results = list(replay_chunks(trades, client, settings, None, SMALL_CHUNKS, None, id))
    assert len(results) > 5
    assert summarise(results) == Engine.from_settings(settings).run(trades).summary()


def test_features_reach_the_models_of_each_shard(client, tmp_path):
    ticks = synthetic_ticks(300, 3).with_columns(hint=pl.col("price") / 1e4)
    ticks.write_parquet(path := tmp_path / "hints.parquet")
    forecaster = config.River(linear_model.LinearRegression(), features=("hint",))
    result = run_on_cluster(path, client, reading={"rows": 200}, forecaster=forecaster)
    assert_results_equal(result, Engine(forecaster=forecaster).run(path))


def test_relative_paths_and_globs_resolve_on_workers(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for (symbol,), ticks in synthetic_ticks(200, 3).group_by("symbol"):
        ticks.drop("symbol").write_csv(f"{symbol}.csv")
    assert_results_equal(run_on_cluster("*.csv", client), Engine().run("*.csv"))
    assert_results_equal(run_on_cluster("SYN0.csv", client), Engine().run("SYN0.csv"))


def test_killed_worker_changes_no_result(client, trades):
    worker_address, pid = next(iter(client.run(os.getpid).items()))
    events, expected, killed = [], [], []

    def kill_once(batch):
        events.extend(batch)
        if len(events) > 600 and not killed:
            os.kill(pid, signal.SIGKILL)
            killed.append(len(events))

    settings = {"every": "1m", "horizon": 2, "warmup": 20}
    result = run_on_cluster(trades, client, reading=SMALL_CHUNKS, on_events=kill_once, **settings)
    assert_results_equal(result, Engine(**settings).run(trades, on_events=expected.extend))
    assert serialize_events(events) == serialize_events(expected)
    assert killed[0] < len(events) / 2 and worker_address not in client.nthreads()
    client.wait_for_workers(2, timeout=60)


def test_cli_output_is_identical_with_a_cluster(cli, client, trades, tmp_path):
    build_splits(trades).write_csv(tmp_path / "splits.csv")
    command = ("replay", trades, "--json", "--every", "20s", "--adjustments", "splits.csv")
    cluster_flags = ("--cluster", client.scheduler.address)
    local, distributed = (
        cli(*command, "--out", "alone"),
        cli(*command, "--out", "shared", *cluster_flags),
    )
    assert distributed.stdout == local.stdout != ""
    assert (tmp_path / "shared").read_bytes() == (tmp_path / "alone").read_bytes()
    assert "--threads cannot be combined" in cli(*command, *cluster_flags, "--threads", 2).stderr


def test_workers_release_finished_and_cancelled_jobs(client, trades):
    run_on_cluster(trades, client)
    chunks = replay_chunks(trades, client, Settings(), None, {}, None, id)
    next(chunks)
    assert all(client.run(lambda: len(worker._jobs)).values())
    chunks.close()
    assert not any(client.run(lambda: len(worker._jobs)).values())


def test_file_modified_during_a_job_is_rejected(client, tmp_path):
    synthetic_ticks(500, 2).write_csv(path := tmp_path / "prices.csv")
    chunks = replay_chunks(path, client, Settings(), None, {"rows": 100}, None, id)
    next(chunks)
    synthetic_ticks(500, 2, seed=1).write_csv(path)
    client.run(lambda: worker._jobs.clear())  # as for a worker that has just joined
    with pytest.raises(InputError, match="different ticks"):
        list(chunks)


def test_worker_errors_match_those_of_one_process(client, trades, tmp_path):
    (path := tmp_path / "bad.csv").write_text("time,price\n2024-01-01,1\n2024-13-45,2\n")
    with pytest.raises(InputError, match=r"bad\.csv, (row|line) 3"):
        run_on_cluster(path, client)
    with pytest.raises(SettingsError, match="'NONE', which has not ticked"):
        run_on_cluster(trades, client, book=config.Book(caps={"NONE": 0.5}))


def test_unsupported_inputs_and_settings_are_rejected(client, trades):
    with pytest.raises(InputError, match="Save the table"):
        run_on_cluster(synthetic_ticks(10), client)
    with pytest.raises(InputError, match="pipe"):
        run_on_cluster("-", client)
    with pytest.raises(SettingsError, match="no signals"):
        run_on_cluster(trades, client, signals=Signals())


def test_unreachable_or_empty_cluster_is_reported(trades, monkeypatch):
    monkeypatch.setattr(client, "CONNECT_TIMEOUT", 0.5)
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        with pytest.raises(ClusterError, match="No Dask scheduler answers"):
            run_on_cluster(trades, f"tcp://127.0.0.1:{unused.getsockname()[1]}")
    with pytest.raises(ClusterError, match="address is empty"):
        run_on_cluster(trades, "")
    with (
        LocalCluster(n_workers=0, **LOOPBACK_OPTIONS) as empty,
        pytest.raises(ClusterError, match="no worker"),
    ):
        run_on_cluster(trades, empty)
