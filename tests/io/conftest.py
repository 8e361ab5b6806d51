import polars as pl
import pytest

from stream_cpps import read_ticks


@pytest.fixture
def write_input(tmp_path):
    def write_file(content, name="X.csv"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write_file


@pytest.fixture
def read_rows():
    """Read a source as tuples, with the time as short UTC text."""

    def read_source(source, **options):
        text = pl.col("time").dt.to_string("%F %T%.f").str.strip_suffix(" 00:00:00")
        return read_ticks(source, **options).with_columns(text).rows()

    return read_source
