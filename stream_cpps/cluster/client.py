"""The client's side of a job: connect, load the input, submit tasks, and clean up."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any
from uuid import uuid4
from weakref import WeakSet

from stream_cpps.cluster import worker
from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.errors import ClusterError, InputError
from stream_cpps.io.formats.dispatch import is_path
from stream_cpps.io.formats.sources import find_files
from stream_cpps.io.tick_cache import InputSummary, ReadRequest

with require_extra("dask"):
    from distributed import Client, KilledWorker, as_completed
    from distributed.client import FutureCancelledError

CONNECT_TIMEOUT = 10  # seconds to wait for the scheduler, and then for a first worker


class Workers:
    """A cluster's workers, for the length of one job."""

    overview: InputSummary

    def __init__(self, client: Any, request: ReadRequest) -> None:
        self.client, self._job = client, worker.Job(uuid4().hex, request)
        self.threads: dict[str, int] = client.nthreads()  # by address
        self._futures = WeakSet[Any]()

    def load_input(self) -> None:
        """Make every worker read the files. Later tasks check that they read the same."""
        futures = [
            self.submit(worker.describe_input, preferred_worker=each) for each in self.threads
        ]
        self.overview, digest = self.client.gather(futures)[0]
        self._job = self._job._replace(digest=digest)

    def submit(
        self, task: Callable[..., Any], *arguments: Any, preferred_worker: str | None = None
    ) -> Any:
        """Return a future of `task(ticks, *arguments)`, on `preferred_worker` while it lives."""
        placement = (
            {"workers": [preferred_worker], "allow_other_workers": True} if preferred_worker else {}
        )
        key = f"{task.__name__}-{uuid4().hex}"
        future = self.client.submit(
            worker.run_task, self._job, task, *arguments, key=key, **placement
        )
        self._futures.add(future)
        return future

    def release_job(self) -> None:
        if self.client.status == "running":
            with suppress(OSError):
                self.client.cancel(list(self._futures))
                self.client.run(worker.release_job, self._job.token, on_error="ignore")


def resolve_shared_files(source: Any) -> list[Path]:
    if not all(map(is_path, source if isinstance(source, list | tuple) else [source])):
        raise InputError("A cluster's workers read files. Save the table, and give its path.")
    files = find_files(source)
    if pipe := next((path for path in files if not path.is_file()), None):
        raise InputError(f"Workers cannot read {pipe}, which is a pipe. Save it as a file.")
    return [path.absolute() for path in files]


def _open_client(cluster: Any) -> Any:
    if isinstance(cluster, str) and not cluster.strip():  # Dask would start a cluster of its own
        raise ClusterError("The cluster's address is empty. Give one such as tcp://127.0.0.1:8786.")
    try:
        return Client(cluster, timeout=CONNECT_TIMEOUT, set_as_default=False)  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {cluster} ({error}). Give the address that "
            "`dask scheduler` prints, such as tcp://127.0.0.1:8786."
        ) from None


def _check_workers(client: Any) -> None:
    try:
        client.wait_for_workers(1, timeout=CONNECT_TIMEOUT)
    except TimeoutError:
        raise ClusterError("The cluster has no worker. Start some with `dask worker`.") from None
    for address, code in client.run(worker.compute_code_digest, on_error="return").items():
        if code != worker.compute_code_digest() and not isinstance(
            code, OSError
        ):  # it has just died
            raise ClusterError(
                f"The worker at {address} lacks stream-cpps, or has another version of it, of "
                "Numba or of Polars. Install the same on every machine, and restart the workers."
            )


@contextmanager
def open_cluster(cluster: Any) -> Iterator[Any]:
    """Yield a client. `cluster` is an address, a Dask cluster, or a client, which is left open."""
    with nullcontext(cluster) if isinstance(cluster, Client) else _open_client(cluster) as client:
        _check_workers(client)
        try:
            yield client
        except KilledWorker:
            raise ClusterError(
                "Several workers died on one task. See their logs; most often memory ran out."
            ) from None
        except FutureCancelledError as error:
            raise ClusterError(f"The cluster dropped the work: {error.reason}.") from None


@contextmanager
def connect(cluster: Any, request: ReadRequest) -> Iterator[Workers]:
    """Yield the workers of `cluster`, each of which has read all of `request`."""
    request = request._replace(source=resolve_shared_files(request.source))
    with open_cluster(cluster) as client:
        workers = Workers(client, request)
        try:
            workers.load_input()
            yield workers
        finally:
            workers.release_job()


def map_tasks[Argument, Output](
    client: Any,
    task: Callable[[Argument], Output],
    arguments: Sequence[Argument],
    on_progress: Callable[[float], object] = lambda _: None,
) -> list[Output]:
    """Return the output of `task` for each of `arguments`. The first error cancels the rest."""
    # Dask would search a tuple argument for futures, but leaves a partial opaque.
    futures = {
        client.submit(partial(task, argument), key=f"{task.__name__}-{uuid4().hex}"): index
        for index, argument in enumerate(arguments)
    }
    outputs: dict[int, Output] = {}
    try:
        for future in as_completed(futures, loop=client.loop):  # type: ignore[no-untyped-call]
            outputs[futures[future]] = future.result()
            future.release()  # else Dask would repeat the task if its worker died
            on_progress(len(outputs) / len(arguments))
    finally:
        for future in futures:
            future.release()
    return [outputs[index] for index in range(len(arguments))]
