import math
from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pytest

from stream_cpps import InputError, read_ticks
from stream_cpps.io.splits import locate_adjustments, read_adjustments
from stream_cpps.io.tick_table import TIME, infer_integer_time_unit, to_tick_table

DAYS = pd.date_range("2024-01-01", periods=2)
LONG = {"symbol": ["A", "A"], "price": [1, 2]}


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"A": [1, 2], "B": math.nan}, index=DAYS),
        pd.Series([1, 2], DAYS.tz_localize("UTC").tz_convert("Asia/Tokyo"), name="A"),
        pd.DataFrame({"symbol": pd.Categorical(["A", "A"]), "ret": [1, 2]}, index=DAYS),
        pd.DataFrame({"date": DAYS, **LONG}).set_index(["symbol", "date"]),
        pd.DataFrame({("Open", "A"): [5, 5], ("Close", "A"): [1, 2]}, index=DAYS),
        pl.LazyFrame({"time": [date(2024, 1, 2), date(2024, 1, 1)], "A": [2, 1]}),
        pl.DataFrame({"time": [1_704_067_200 * 10**9, 1_704_153_600 * 10**9], **LONG}),
    ],
)
def test_frame_types_give_identical_ticks(frame):
    expected = [(datetime(2024, 1, day, tzinfo=UTC), "A", day) for day in (1, 2)]
    assert to_tick_table(frame).rows() == read_ticks(frame).rows() == expected
    assert to_tick_table(frame).dtypes == [TIME, pl.String, pl.Float64]


def test_long_frame_has_update_semantics():
    frame = pl.DataFrame(
        {"time": [5, 20240101, 1_700_000_000], "symbol": " A", "price": [None, -1, 0]}
    )
    ticks = to_tick_table(frame)
    assert ticks["time"].to_physical().equals(frame["time"])
    assert str(ticks.drop("time").rows()) == "[(' A', nan), (' A', -1.0), (' A', 0.0)]"
    assert to_tick_table(frame.clear()).schema == ticks.schema


def test_extras_are_kept_from_files_and_a_missing_feature_is_named(write_input):
    path = write_input(
        "time,price,ret,seq,forecast,size\n2024-01-01,9,-0.5,9007199254740993,0.1,3\n"
    )
    assert to_tick_table(path, ["size"], returns=True).row(0)[2:] == (
        -0.5,
        0.1,
        9007199254740993,
        3,
    )
    with pytest.raises(InputError, match="no column 'depth'"):
        to_tick_table(path, ["depth"])


@pytest.mark.parametrize("split_index", range(8))
def test_split_is_applied_once_for_any_chunk_boundary(split_index):
    prices = [1, 1, math.nan, 1, 1, 1, 1]
    ticks = to_tick_table(
        pl.DataFrame({"time": range(7), "symbol": [*"ABAACCB"], "price": map(float, prices)})
    )
    splits = pl.DataFrame({"time": [2, 3, 6, 7, 1], "symbol": [*"ACBAZ"], "ratio": [2, 3, 4, 5, 6]})
    known = {s: t for t, s in enumerate("ABAACCB"[:split_index]) if prices[t] == 1}
    later = [
        (row + split_index, *rest)
        for row, *rest in locate_adjustments(splits, ticks[split_index:], known)
    ]
    assert locate_adjustments(splits, ticks[:split_index], {}) + later == [(3, "A", 2), (6, "B", 4)]


@pytest.mark.parametrize("row", ["02,A,0", "02,A,-2", "02,A,", "02,A,inf", "02,A,4:1", "01,A,2"])
def test_invalid_split_is_rejected_with_its_line(write_input, row):
    with pytest.raises(InputError, match=r"X\.csv, line 3"):
        read_adjustments(write_input(f"date,ticker,ratio\n2024-01-01,A,2\n2024-01-{row}\n"))


@pytest.mark.parametrize("library", [pl.DataFrame, pl.LazyFrame, pd.DataFrame])
@pytest.mark.parametrize("unit", [10**9, 10**6, 10**3, 1])
def test_integer_times_are_converted_by_the_unit_of_the_first(library, unit):
    nanoseconds = [1_704_067_200 * 10**9, 1_704_153_600 * 10**9]
    frame = library({"time": [time // unit for time in nanoseconds], **LONG})
    assert infer_integer_time_unit(frame) == unit
    assert to_tick_table(frame)["time"].to_physical().to_list() == nanoseconds
    assert (
        to_tick_table(frame, integer_time_unit=1)["time"].to_physical()[0] == nanoseconds[0] // unit
    )


def test_integer_time_unit_is_none_without_integer_times(write_input):
    assert infer_integer_time_unit(pd.DataFrame({"time": DAYS, **LONG})) is None
    assert infer_integer_time_unit(pl.DataFrame(schema={"time": pl.Int64})) is None
    assert infer_integer_time_unit(write_input("time,price\n1704067200,1\n")) is None


@pytest.mark.parametrize("start", [0, 1_704_067_200])
def test_split_times_have_the_unit_of_the_ticks(start):
    times = [start, start + 10**9]
    ticks = to_tick_table(pl.DataFrame({"time": times, **LONG}))
    splits = pl.DataFrame({"time": times[1:], "symbol": "A", "ratio": 2})
    assert locate_adjustments(splits, ticks, {}) == [(1, "A", 2)]
