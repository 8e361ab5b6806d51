from datetime import UTC, date, datetime

import pandas as pd
import polars as pl
import pytest

from stream_cpps import InputError
from stream_cpps.io.positions import read_positions
from stream_cpps.io.raw_table import TIME

SNAPSHOT = [("JPM", 1500.0), ("BAC", -250_000.0)]
DAYS = [datetime(2024, 1, day, tzinfo=UTC) for day in (15, 16)]
HISTORY = [(DAYS[0], "JPM", 1500.0), (DAYS[0], "DIA", -20.0), (DAYS[1], "JPM", 0.0)]


@pytest.mark.parametrize(
    "content",
    [
        "symbol,quantity\nJPM,1500\nBAC,-250000",
        'Ticker,Shares,Price,Value\nJPM,"1,500",190.5,1\nBAC,"(250,000)",33.1,2\nTotal,,,3\n',
        "Wertpapier;Stück;Kurs\nJPM;1.500;190,50\nBAC;-250.000;33,10\n",
        "Symbol\tSide\tQty\nJPM\tLong\t1500\nBAC\tSHORT\t250000\n",
        "Symbol,Position,Shares\nJPM,long,1500\nBAC,short,-250000\n",
        "symbol,position,acquired\nJPM,1000,1/2/20\nBAC,-250000,1/15/21\nJPM,500,1/15/22\n",
        "symbol,qty,expiry\nJPM,1500,\nBAC,-250000,2027-03-19\n",
        '"Positions as of 01/15/2024"\n\nSymbol,Qty\n JPM ,1500\nBAC,-250000\nCash & more,--\n',
        "JPM,1500\nBAC,-250000\n",
        ",shares\nJPM,1500\nBAC,-250000\n",
        "JPM,BAC\n1500,-250000\n",
        '{"JPM": 1500, "BAC": -250000}',
        '{"positions": [{"symbol": "JPM", "qty": "1500"}, {"symbol": "BAC", "qty": "-250000"}]}',
        "symbol,quantity\r\nJPM,1500\r\n\r\nBAC,-250000\r\n".encode("utf-16"),
    ],
)
def test_snapshot_dialects_give_identical_positions(write_input, content):
    positions = read_positions(write_input(content))
    assert positions.schema == {"symbol": pl.String, "quantity": pl.Float64}
    assert positions.rows() == SNAPSHOT


@pytest.mark.parametrize(
    "source",
    [
        dict(SNAPSHOT),
        {"JPM": "1,500", "BAC": -250_000},
        {"ticker": ["JPM", "BAC"], "qty": [1500, -250_000]},
        pd.Series(dict(SNAPSHOT)),
        pd.DataFrame({"shares": dict(SNAPSHOT)}),
        pl.DataFrame(SNAPSHOT, ["symbol", "quantity"], orient="row"),
    ],
)
def test_snapshot_from_dicts_and_frames(source):
    assert read_positions(source).rows() == SNAPSHOT


@pytest.mark.parametrize("symbol", ["SUM", "MEAN", "CASH", "NA", "0700", "DAY", "BRK B"])
def test_symbols_that_resemble_annotations_are_kept(write_input, symbol):
    expected = [(symbol, 5.0), ("JPM", 1.0)]
    assert read_positions(dict(expected)).rows() == expected
    assert read_positions(write_input(f"symbol,qty\n{symbol},5\nJPM,1\n")).rows() == expected
    history = read_positions(write_input(f"date,{symbol},JPM\n2024-01-15,5,1\n"))
    assert history.drop("time").rows() == expected


def test_snapshot_from_a_workbook(tmp_path):
    pl.DataFrame(SNAPSHOT, ["Ticker", "Shares"], orient="row").write_excel(tmp_path / "p.xlsx")
    assert read_positions(tmp_path / "p.xlsx").rows() == SNAPSHOT


@pytest.mark.parametrize(
    "source",
    [
        "date,ticker,qty\n2024-01-16,JPM,0\n2024-01-15,JPM,1000\n2024-01-15,DIA,-20\n2024-01-15,JPM,500\n",
        "Symbol,As of,Quantity\nJPM,15/01/2024,1500\nDIA,15/01/2024,-20\nJPM,16/01/2024,0\n",
        "date,JPM,DIA,Total\n2024-01-15,1500,-20,1480\n2024-01-16,0,,0\n",
        {date(2024, 1, 15): {"JPM": 1500, "DIA": -20}, date(2024, 1, 16): {"JPM": 0}},
        pd.DataFrame({"JPM": [1500, 0], "DIA": [-20, None]}, index=DAYS),
    ],
)
def test_history_dialects_give_identical_positions(write_input, source):
    positions = read_positions(write_input(source) if isinstance(source, str) else source)
    assert positions.dtypes == [TIME, pl.String, pl.Float64]
    assert positions.rows() == HISTORY


def test_wide_history_may_have_one_symbol(write_input):
    assert read_positions(write_input("date,JPM\n2024-01-15,1500\n")).rows() == HISTORY[:1]


def test_columns_option_names_the_quantity(write_input):
    path = write_input("Papier,Menge\nJPM,1500\nBAC,-250000\n")
    assert read_positions(path, columns="symbol=Papier,quantity=Menge").rows() == SNAPSHOT


def test_empty_dict_gives_no_positions():
    assert read_positions({}).shape == (0, 2)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("symbol,qty\nJPM,1\nBAC,lots\n", "line 3: in 'qty', 'lots'"),
        ("symbol,qty\nJPM,1\nBAC,\n", "line 3: the quantity of 'BAC'"),
        ("symbol,qty\nJPM,1\nBRK B,\n", "line 3: the quantity of 'BRK B'"),
        ("symbol,qty\nJPM,1\nBAC,inf\n", "line 3: the quantity of 'BAC'"),
        ("symbol,qty\nJPM,1\n,5\n", "line 3: the symbol is missing"),
        ("symbol,qty\nJPM,1\nBAC,1,000\n", "line 3.*quotes"),
        ("symbol,qty\nJPM,50%\n", "line 2.*percent"),
        ("symbol,side,qty\nJPM,long,1\nBAC,long,-5\n", "line 3: the side is 'long'"),
        ("symbol,side,qty\nJPM,long,1\nBAC,,5\n", "line 3: the side is ''"),
        ("symbol,side,qty\nJPM,achat,1\nBAC,vente,5\n", "line 2: the side is 'achat'"),
        ("", "no positions"),
        ("symbol,weight\nJPM,0.5\n", "no quantity column"),
        ("what,qty\nJPM,5\n", "no symbol column"),
        ("JPM,BAC\n1,2\n3,4\n", "no time column"),
        ("symbol,qty,Stichtag\nJPM,1,2024-01-15\n", "'Stichtag' may be the time"),
    ],
)
def test_invalid_positions_name_the_file_and_the_cause(write_input, content, message):
    with pytest.raises(InputError, match=rf"X\.csv.*{message}"):
        read_positions(write_input(content))
