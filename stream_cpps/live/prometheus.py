"""The service's statistics as Prometheus metrics."""

from collections.abc import Callable, Iterator
from typing import Any

from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.errors import SettingsError


def serve_metrics(address: str, get_stats: Callable[[], dict[str, Any]]) -> None:
    """Listen on `address`, a loopback port or `host:port`, until the process ends."""
    with require_extra("metrics"):
        from prometheus_client import CollectorRegistry, start_http_server
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
        from prometheus_client.registry import Collector

    class StatsCollector(Collector):
        def collect(self) -> Iterator[Metric]:
            for name, value in get_stats().items():
                family = CounterMetricFamily if type(value) is int else GaugeMetricFamily
                if value is not None:
                    yield family(f"cpps_{name}", f"{name} of stream-cpps live", value=value)

    host, _, port = address.rpartition(":")
    if not (port.isdecimal() and 0 < int(port) < 2**16):
        raise SettingsError(f"--metrics must be PORT or HOST:PORT, got {address!r}.")
    registry = CollectorRegistry()
    registry.register(StatsCollector())
    try:
        start_http_server(int(port), host.strip("[]") or "127.0.0.1", registry)
    except OSError as error:
        raise SettingsError(f"Cannot serve metrics on {address}: {error.strerror}.") from None
