import dask
import pytest
from distributed import Client, LocalCluster

from tests.support.factories import build_tick_table, generate_irregular_ticks

LOOPBACK_OPTIONS = {
    "host": "127.0.0.1",
    "scheduler_port": 0,
    "dashboard_address": None,
    "scheduler_kwargs": {"dashboard_address": "127.0.0.1:0"},  # its other HTTP routes
}


@pytest.fixture(scope="package")
def client():
    with (
        # 15 seconds after a kill, Dask would retire that worker if another test had it down.
        dask.config.set({"distributed.deploy.lost-worker-timeout": "1h"}),
        LocalCluster(
            n_workers=2, threads_per_worker=1, processes=True, **LOOPBACK_OPTIONS
        ) as local,
        Client(local, set_as_default=False) as client,
    ):
        yield client


@pytest.fixture(scope="package")
def trades(tmp_path_factory):
    """Uneven trades with ties, bad prices, a halt, a freeze, a late listing and a split."""
    path = tmp_path_factory.mktemp("trades") / "trades.parquet"
    build_tick_table(generate_irregular_ticks(6000)).write_parquet(path)
    return path
