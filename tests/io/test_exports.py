"""Vendors' real exports, and real series, against independently computed values."""

import json

import polars as pl
import pytest

from stream_cpps import InputError, read_ticks
from stream_cpps.common.timestamps import format_rfc3339


def summarise_ticks(ticks):
    first, last = ticks["time"].to_physical()[[0, -1]]
    return len(ticks), ticks["symbol"].n_unique(), first, last


def test_vendor_exports_match_expected_values(real_data):
    expected = json.loads((real_data / "formats/expected.json").read_text())
    del expected["databento_mbp10.csv"]
    for name, expected_file in expected.items():  # the prices are those of the first symbol by name
        columns = "time=6,symbol=2,price=4" if name == "binance_aggtrades_log.csv" else None
        ticks = read_ticks(real_data / "formats" / name, columns=columns)
        span = pl.Series([expected_file["first_time"], expected_file["last_time"]]).str.to_datetime(
            "%Y-%m-%dT%H:%M:%S%.fZ", time_unit="ns"
        )
        assert summarise_ticks(ticks) == (
            expected_file["ticks"],
            expected_file["symbols"],
            *span.to_physical(),
        ), name
        ticks = ticks.filter(pl.col("symbol") == ticks["symbol"].min()) if not columns else ticks
        end_prices = [expected_file["first_price"], expected_file["last_price"]]
        assert ticks["price"][[0, -1]].to_list() == pytest.approx(end_prices, rel=1e-12), name


def test_order_log_gives_mid_prices(real_data):
    ticks = read_ticks(real_data / "formats/databento_mbp10.csv")
    assert len(ticks) == 299
    assert format_rfc3339(ticks["time"].to_physical()[0]) == "2024-10-21T11:54:29.221064336Z"
    assert ticks["price"][[0, -1]].to_list() == pytest.approx([233.705, 233.71])


def test_headerless_log_with_two_times_requires_columns(real_data):
    with pytest.raises(InputError, match="--columns"):
        read_ticks(real_data / "formats/binance_aggtrades_log.csv")


def test_real_series_match_polars_read_csv(real_data):
    for path in (real_data / "series").glob("*.csv*"):
        reference = pl.read_csv(path, infer_schema_length=None)
        prices = (
            reference["price"]
            if "price" in reference
            else (reference["bid"] + reference["ask"]) / 2
        )
        ticks = read_ticks(path)
        assert ticks["price"].equals(prices.cast(pl.Float64)), path
        assert ticks["symbol"].equals(reference["symbol"]), path


# The files that are ambiguous or invalid, with what the error must name and the options that work.
REJECTED_FILES = {
    "netease_gbk.csv": ("--encoding gbk", {"encoding": "gbk"}),
    "nse_bhavcopy_series.csv": ("'SERIES'", {"columns": "symbol=SYMBOL+SERIES"}),
    "null_symbol.jsonl": ("line 3", None),
}
OPTIONS = {"--zone": {"zone": "Africa/Cairo"}, "--returns": {"percent": True}}


def test_research_files_match_expected_values(real_data):
    for name, expected in json.loads((real_data / "faults/expected.json").read_text()).items():
        path, options = real_data / "faults" / name, OPTIONS.get([*expected["flags"], ""][0], {})
        if name in REJECTED_FILES:
            message, options = REJECTED_FILES[name]
            with pytest.raises(InputError, match=message):
                read_ticks(path)
            if options is None:
                continue
        ticks = read_ticks(path, **options)
        row_count, symbol_count, *span = summarise_ticks(ticks)
        assert (row_count, symbol_count) == (expected["rows"], len(expected["symbols"])), name
        assert [*map(format_rfc3339, span)] == [expected["first_time"], expected["last_time"]], name
        prices = ticks.filter(symbol=ticks["symbol"].min())["price"][[0, -1]].to_list()
        assert prices == [expected["first_price"], expected["last_price"]], name
