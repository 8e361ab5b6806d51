from tests.cluster.conftest import client

__all__ = ["client"]
