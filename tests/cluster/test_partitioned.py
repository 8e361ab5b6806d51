"""Workers that read and write their own partitions, against one engine on the same files."""

import logging
import os
import signal
import threading
import time
from datetime import UTC, datetime, timedelta

import polars as pl
import pytest
from polars.testing import assert_frame_equal
from river import linear_model

from stream_cpps import (
    ClusterError,
    Engine,
    InputError,
    SettingsError,
    Signals,
    config,
    run_on_cluster,
    synthetic_ticks,
)
from stream_cpps.cluster import frame_parts, layout, partitioned, step_files
from tests.cluster.test_replay import CASES, SMALL_CHUNKS, build_splits

pytestmark = pytest.mark.slow

PARTITIONED_CASES = CASES | {
    "no rule": {"selector": None},
    "no rule, bars": {"selector": None, "every": "1m", "warmup": 20, "horizon": 3},
    "levels": {"alpha": [0.2, 0.05], "horizon": [2, 1], "every": "30s"},
    "signals": {"signals": Signals()},
    "delay": {"book": config.Book(delay=1), "selector": config.RiskParity()},
    "differences": {"differences": True, "selector": None, "every": "1m"},
}
START = datetime(2024, 1, 1, tzinfo=UTC)


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """The client reads these, so small inputs get many shards, parts and merged blocks."""
    monkeypatch.setattr(layout, "SHARD_TICKS", 1000)
    monkeypatch.setattr(frame_parts, "PART_ROWS", 300)
    monkeypatch.setattr(step_files, "MERGE_ROWS", 1)
    monkeypatch.setattr(step_files, "MIN_BLOCK_ROWS", 50)


def write_partitions(ticks, directory, keys=("symbol",)):
    for values, rows in ticks.group_by(keys):
        path = directory.joinpath(*(f"{k}={v}" for k, v in zip(keys, values, strict=True)))
        path.mkdir(parents=True)
        rows.drop(keys).write_parquet(path / "0.parquet")
    return directory


def assert_frames_equal(directory, expected):
    """A shard's frames keep the order of each symbol's rows; the others keep that of all rows."""
    frames = expected.frames()
    assert {path.name for path in directory.iterdir()} == {f"{name}.parquet" for name in frames}
    for name, frame in frames.items():
        actual = pl.read_parquet(directory / f"{name}.parquet")
        if name in frame_parts.SHARD_FRAMES:
            actual, frame = (x.sort("symbol", maintain_order=True) for x in (actual, frame))
        assert_frame_equal(actual, frame, check_exact=True)


def count_shards(directory):
    return len({part.name.split("-")[1] for part in (directory / "intervals.parquet").iterdir()})


def compare_with_one_process(client, source, output, adjustments=None, **settings):
    summary = run_on_cluster(
        source, client, output_directory=output, adjustments=adjustments, reading=SMALL_CHUNKS,
        **settings,
    )  # fmt: skip
    expected = Engine(**settings).run(source, adjustments=adjustments)
    assert_frames_equal(output, expected)
    assert summary.to_dict() == expected.summary().to_dict()
    return expected


@pytest.fixture(scope="module")
def partitions(trades, tmp_path_factory):
    return write_partitions(pl.read_parquet(trades), tmp_path_factory.mktemp("partitions"))


@pytest.mark.parametrize("case", PARTITIONED_CASES)
def test_partitioned_frames_and_summary_match_one_process(
    client, trades, partitions, tmp_path, case
):
    splits = None if case == "differences" else build_splits(trades)
    expected = compare_with_one_process(
        client, partitions, tmp_path, splits, **PARTITIONED_CASES[case]
    )
    assert min(map(len, (expected.intervals, expected.rejected, expected.alarms))) > 0
    assert count_shards(tmp_path) == 4


@pytest.mark.parametrize("every", [None, "2m"])
def test_ties_follow_file_order_when_shards_interleave(client, tmp_path, every):
    """Each file has two symbols, and the files of the shards alternate in a changing order."""
    ticks = synthetic_ticks(600, 6, seed=3)
    minute, number = pl.int_range(pl.len()) // 6, pl.int_range(pl.len()) % 6
    ticks = ticks.with_columns(
        time=pl.lit(START).dt.cast_time_unit("ns") + pl.duration(minutes=minute),
        price=pl.col("price") * (1 + (minute % 170 == 169) * 0.4),  # alarms that share a timestamp
        day=minute // 151,
        file=(number + minute // 151) % 3,
    )
    source = write_partitions(ticks.reverse(), tmp_path / "in", ("day", "file"))
    expected = compare_with_one_process(client, source, tmp_path / "out", every=every, warmup=20)
    assert expected.alarms["time"].is_duplicated().any() and count_shards(tmp_path / "out") == 3


@pytest.mark.parametrize(("last_price", "bar_count"), [(1.0, 150), (-1.0, 149)])
def test_last_bar_closes_only_on_an_accepted_tick_of_another_shard(
    client, tmp_path, last_price, bar_count
):
    times = [START + timedelta(seconds=30 * i + 1) for i in range(300)]
    prices = synthetic_ticks(300, 1)["price"].to_list()
    ticks = pl.DataFrame(
        {
            "time": [*times, *times, times[-1] + timedelta(minutes=5)],
            "symbol": ["A"] * 300 + ["B"] * 301,
            "price": [*prices, *prices, last_price],
        }
    )
    source = write_partitions(ticks, tmp_path / "in")
    expected = compare_with_one_process(client, source, tmp_path / "out", every="1m", warmup=20)
    assert len(expected.intervals.filter(symbol="A")) == bar_count - 20


@pytest.mark.parametrize("settings", [{}, {"horizon": [3, 1], "selector": None}])
def test_restarted_and_delisted_symbols_match_one_process(client, tmp_path, settings):
    day = pl.int_range(pl.len()) // 4
    is_halted = (pl.col("symbol") == "SYN1") & day.is_between(200, 800)
    is_delisted = (pl.col("symbol") == "SYN2") & (day > 300)
    ticks = synthetic_ticks(1200, 4).with_columns(time=pl.lit(START) + pl.duration(days=day))
    source = write_partitions(ticks.filter(~is_halted, ~is_delisted), tmp_path / "in")
    expected = compare_with_one_process(client, source, tmp_path / "out", warmup=20, **settings)
    assert len(expected.intervals.filter(symbol="SYN1", horizon=1)) == 599 - 2 * 20


def test_returns_in_bars_with_bursts_longer_than_a_block_match_one_process(client, tmp_path):
    index = pl.int_range(pl.len())
    second = pl.when(index.is_between(900, 1500)).then(900).otherwise(index) * 7
    returns = pl.col("price").pct_change().over("symbol").fill_null(0)
    ticks = synthetic_ticks(800, 3).with_columns(
        time=pl.lit(START) + pl.duration(seconds=second),
        price=pl.when(index % 97 == 0).then(-1.5).otherwise(returns),
    )
    source = write_partitions(ticks, tmp_path / "in")
    for every in (None, "1m"):
        options = {"returns": True, "every": every, "warmup": 20}
        assert len(compare_with_one_process(client, source, tmp_path / "out", **options).rejected)


def test_only_a_jump_that_is_reversed_counts_as_a_bad_print(client, tmp_path):
    """The bad print at step 700 raises no jump alarm, so it must not cancel the earlier one."""
    step = pl.int_range(pl.len()) // 2
    factor = (1 + (step == 300) * 0.5) * (1 + (step >= 600) * 3.0) * (1 + (step == 700) * 0.015)
    ticks = synthetic_ticks(900, 2, volatility=0.001).with_columns(pl.col("price") * factor)
    source = write_partitions(ticks, tmp_path / "in")
    expected = compare_with_one_process(client, source, tmp_path / "out", selector=None)
    kinds = expected.alarms.filter(pl.col("kind") != "regime", symbol="SYN0")["kind"]
    assert kinds.to_list() == ["jump", "bad_print", "jump", "bad_print"]
    assert len(expected.summary().bad_prints) == 2


def build_bars(count, minutes, start=START, seed=0):
    times = [start + timedelta(minutes=minutes * i) for i in range(count)]
    return pl.DataFrame({"time": times, "price": synthetic_ticks(count, 1, seed=seed)["price"]})


def test_reader_rules_that_span_files_match_one_process(client, tmp_path):
    """Dated files join, overlaps are dropped, and bars of two lengths move to their close."""
    (source := tmp_path / "in").mkdir()
    first, second = build_bars(600, 1).iter_slices(300)
    first.write_parquet(source / "A-2024-01-01.parquet")
    second.write_parquet(source / "A-2024-01-02.parquet")
    bars = build_bars(500, 5, seed=1).with_columns(symbol=pl.lit("B"))
    bars[:300].write_csv(source / "new.csv")
    bars[200:].write_parquet(source / "old.parquet")
    bars.clear().write_parquet(source / "empty.parquet")
    expected = compare_with_one_process(client, source, tmp_path / "out")
    assert (expected.symbols, expected.ticks) == (("A", "B"), 1100)
    assert count_shards(tmp_path / "out") == 2


def test_overlapping_dated_files_stay_separate_symbols(client, tmp_path):
    """Alone in a shard, the first and third would be joined as consecutive files."""
    (source := tmp_path / "in").mkdir()
    for month, (start, count) in enumerate([(0, 200), (100, 400), (300, 200)], 1):
        bars = build_bars(count, 1, START + timedelta(minutes=start), month)
        bars.write_parquet(source / f"ES20240{month}.parquet")
    assert len(compare_with_one_process(client, source, tmp_path / "out").symbols) == 3


def test_files_that_share_symbols_run_as_one_shard(client, trades, tmp_path, caplog):
    with caplog.at_level(logging.WARNING, "stream_cpps"):
        compare_with_one_process(client, trades, tmp_path)
    assert count_shards(tmp_path) == 1 and "one worker replays them all" in caplog.text


class BlockingModel(linear_model.LinearRegression):
    """The first process to reach step 1,000 of a symbol writes its id to `path`, and blocks."""

    def __init__(self, path):
        super().__init__()
        self.path, self.step_count = path, 0

    def learn_one(self, x, y):
        self.step_count += 1
        if self.step_count == 1000:
            try:
                os.symlink(str(os.getpid()), self.path)
                time.sleep(60)
            except FileExistsError:
                pass
        super().learn_one(x, y)


def test_worker_killed_in_a_shard_loses_nothing(client, partitions, tmp_path):
    worker_ids, marker, written = client.run(os.getpid), tmp_path / "pid", []

    def kill_blocked_worker():
        deadline = time.monotonic() + 60
        while not marker.is_symlink() and time.monotonic() < deadline:
            time.sleep(0.02)
        written.extend(tmp_path.glob("out/.*/*/intervals/*.parquet"))
        pid = int(os.readlink(marker))
        assert pid in worker_ids.values()
        os.kill(pid, signal.SIGKILL)

    (thread := threading.Thread(target=kill_blocked_worker)).start()
    output, forecaster = tmp_path / "out", BlockingModel(str(marker))
    summary = run_on_cluster(
        partitions, client, output_directory=output, reading={"rows": 200}, forecaster=forecaster
    )
    thread.join()
    expected = Engine(forecaster=forecaster).run(partitions)
    assert_frames_equal(output, expected)
    assert summary == expected.summary()
    assert written and len(worker_ids.keys() - client.nthreads().keys()) == 1
    client.wait_for_workers(2, timeout=60)


def test_failed_job_keeps_earlier_frames_and_a_later_one_replaces_them(
    client, partitions, tmp_path
):
    expected = compare_with_one_process(client, partitions, output := tmp_path / "out")
    ticks = synthetic_ticks(300, 2)
    is_return = pl.col("symbol") == "SYN1"
    returns = pl.when(is_return).then(pl.col("price").diff(2)).otherwise("price")
    source = write_partitions(ticks.with_columns(price=returns), tmp_path / "returns")
    with pytest.raises(InputError, match=r"In 'SYN1', .* prices are negative"):
        run_on_cluster(source, client, output_directory=output)
    assert_frames_equal(output, expected)
    compare_with_one_process(client, write_partitions(ticks, tmp_path / "prices"), output)


def test_output_directory_never_replaces_other_files(client, partitions, tmp_path):
    (notes := tmp_path / "intervals.parquet" / "notes.txt").parent.mkdir()
    notes.write_text("keep")
    with pytest.raises(InputError, match=r"notes\.txt is not a part of a frame"):
        run_on_cluster(partitions, client, output_directory=tmp_path)
    with pytest.raises(InputError, match="is a file"):
        run_on_cluster(partitions, client, output_directory=notes)
    synthetic_ticks(200).write_parquet(source := notes.parent / "weights.parquet")
    with pytest.raises(InputError, match=r"weights\.parquet is an input"):
        run_on_cluster(source, client, output_directory=notes.parent)
    assert notes.read_text() == "keep"


def test_invalid_partitioned_jobs_name_the_cause_and_write_nothing(client, partitions, tmp_path):
    options = {"output_directory": tmp_path / "out"}
    with pytest.raises(SettingsError, match="on_events cannot be combined"):
        run_on_cluster(partitions, client, on_events=print, **options)
    with pytest.raises(SettingsError, match="'NONE', which has not ticked"):
        run_on_cluster(partitions, client, book=config.Book(caps={"NONE": 0.5}), **options)
    (path := tmp_path / "bad.csv").write_text("time,price\n2024-01-01,1\n2024-13-45,2\n")
    with pytest.raises(InputError, match=r"bad\.csv, (row|line) 3"):
        run_on_cluster([partitions, path], client, **options)
    synthetic_ticks(10).clear().write_parquet(path := tmp_path / "empty.parquet")
    with pytest.raises(InputError, match=r"empty\.parquet has no rows"):
        run_on_cluster(path, client, **options)
    assert not (tmp_path / "out").exists()


def test_file_modified_after_the_scan_is_rejected(client, tmp_path, monkeypatch):
    source = write_partitions(synthetic_ticks(300, 2), tmp_path / "in")

    def modify_and_plan(paths, *arguments):
        pl.read_parquet(paths[0]).head(200).write_parquet(paths[0])
        return layout.plan_shards(paths, *arguments)

    monkeypatch.setattr(partitioned, "plan_shards", modify_and_plan)
    with pytest.raises(InputError, match=r"SYN0.0\.parquet changed during the replay"):
        run_on_cluster(source, client, output_directory=tmp_path / "out")


def test_output_directory_that_workers_cannot_see_is_reported(
    client, partitions, tmp_path, monkeypatch
):
    create_tasks = partitioned._create_tasks
    monkeypatch.setattr(
        partitioned, "_create_tasks", lambda *given: create_tasks(*given[:3], tmp_path / "a" / "b")
    )
    with pytest.raises(ClusterError, match="A worker cannot write to"):
        run_on_cluster(partitions, client, output_directory=tmp_path / "out")


@pytest.mark.parametrize("key", ["symbol", "half"])
def test_cli_workers_write_frames_only_for_symbol_partitions(cli, client, trades, tmp_path, key):
    ticks = pl.read_parquet(trades)
    if key == "half":
        ticks = ticks.with_columns(half=pl.col("time") > pl.col("time").median())
    source = write_partitions(ticks, tmp_path / "in", (key,))
    flags = ("--json", "--every", "20s", "--frames", "out", "--cluster", client.scheduler.address)
    process, expected = cli("replay", source, *flags), Engine(every="20s").run(source)
    assert process.stdout.strip() == expected.summary().to_json()
    assert_frames_equal(tmp_path / "out", expected)
    assert (tmp_path / "out" / "intervals.parquet").is_dir() == (key == "symbol")
