import pytest
import sklearn.ensemble  # noqa: F401 (only a loaded library can be limited)
from threadpoolctl import threadpool_limits


@pytest.fixture(scope="package", autouse=True)
def single_thread():
    """OpenMP threads busy-wait, which makes gradient boosting slow on a loaded host."""
    with threadpool_limits(1, "openmp"):
        yield
