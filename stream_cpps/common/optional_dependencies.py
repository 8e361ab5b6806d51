"""Say what to install when an optional library is missing."""

from collections.abc import Iterator
from contextlib import contextmanager

from stream_cpps.errors import UserError

# For those who installed from a wheel or a URL, and so have no checkout.
PACKAGES = {
    "broker": "amqtt",
    "dask": "dask distributed",
    "http": "starlette uvicorn",
    "learn": "river scikit-learn",
    "metrics": "prometheus-client",
    "onnx": "river scikit-learn onnx onnxruntime",
}


class MissingExtraError(UserError, ImportError):
    """An optional library is not installed."""


@contextmanager
def require_extra(extra: str) -> Iterator[None]:
    """Wrap the imports that `extra` provides."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs {error.name}, which is not installed. Run pip install '.[{extra}]' in "
            f"the checkout of stream-cpps, or pip install {PACKAGES[extra]}"
        ) from None
