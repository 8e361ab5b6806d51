import gzip
import io
import zipfile
from datetime import date, timedelta
from itertools import pairwise

import polars as pl
import pytest

from stream_cpps import InputError, SettingsError, read_ticks

EXPECTED_TICKS = [("2024-01-15", "X", 1234.5), ("2024-01-16", "X", 1236.0)]
PLAIN_CSV = "date,close\n2024-01-15,1234.5\n2024-01-16,1236\n"


@pytest.mark.parametrize(
    "content",
    [
        PLAIN_CSV.rstrip(),
        PLAIN_CSV.replace("\n", "\r"),
        PLAIN_CSV.replace("\n", "\r\r\n"),
        PLAIN_CSV.encode("utf-16"),
        PLAIN_CSV.encode("utf-8-sig"),
        gzip.compress(PLAIN_CSV.encode()),
        "Report,\nExported,2024-02-01\n\n" + PLAIN_CSV + ",\nTotal,2470.5\nSource: a vendor\n",
        "sep=;\nDatum;Schlusskurs (EUR)\n16.01.2024;1.236\n15.01.2024;1.234,5\n",
        "Date;Clôture\n15 janv. 2024;1\xa0234,5 €\n16 janv. 2024;1\xa0236 €\n",
        'Date, Price, Vol.\n"Jan 15, 2024", "$1,234.50", 1K\n"Jan 16, 2024", "$1,236", 2K\n',
        "time;close;price\n2024-01-15;1;1 234,500\n2024-01-16;1;1 236,000\n",
        "Close|Date\n1'234.5|1/15/24\n1'236|1/16/24\n",
        "date close\n20240115   1234.5\n20240116   1236\n",
        "date,close\n24/01/15,1234.5\n24/01/16,1236\n",
        "date,close\n45306,1234.5\n45307,1236\n",
        "1705276800,1234.5\n1705363200,1236\n",
        "date,close\n2024-01-15,1234.5\ndate,close\n2024-01-16,1236\n2024-01-17,null\n",
        'date,close,note\n2024-01-15,1234.5,"two\nlines"\n2024-01-16,1236,5" disk\n',
        '"close"\n"2024-01-15",1234.5\n"2024-01-16",1236\n',
        "date,X.Open,X.Close\n2024-01-15,1,1234.5\n2024-01-16,1,1236\n",
        "date,bid,ask\n2024-01-14,1233,\n2024-01-15,,1236\n2024-01-16,1236,\n",
        "date,BidOpen,BidClose,AskOpen,AskClose\n2024-01-15,1,1234,2,1235\n2024-01-16,1,1235,2,1237\n",
        "KEY,TIME_PERIOD,OBS_VALUE,DECIMALS\nEXR.D,2024-01-15,1234.5,4\nEXR.D,2024-01-16,1236,4\n",
        "time,mid_o,mid_c\n2024-01-15,1,1234.5\n2024-01-16,1,1236\n",
        "Time (UTC+2),Close\n2024.01.15 02:00,1234.5\n2024.01.16 02:00,1236\n",
        "Time GMT-05:00,Close\n2024.01.14 19:00,1234.5\n2024.01.15 19:00,1236\n",
        "date,1. open,4. close,5. adjusted close\n2024-01-15,1,2,1234.5\n2024-01-16,1,2,1236\n",
        "Year,Month,Day,Close\n2024,1,15,1234.5\n2024,1,16,1236\n",
        "Date,X,X_volume\n2024-01-15,1234.5,7\n2024-01-16,1236,8\n",
        '{"t":1705276800000,"p":1234.5}\n\n{"t":1705363200000,"p":"1236"}\n',
        '[{"date":"2024-01-15","close":1234.5},{"date":"2024-01-16","close":1236}]',
    ],
)
def test_dialects_give_identical_ticks(write_input, read_rows, content):
    assert read_rows(write_input(content)) == EXPECTED_TICKS


@pytest.mark.parametrize("kind", ["parquet", "ipc", "ipc_stream", "ndjson", "excel", "csv"])
def test_formats_give_identical_ticks_plain_or_zipped(write_input, read_rows, kind):
    data, archive_data = io.BytesIO(), io.BytesIO()
    frame = pl.DataFrame({"Date": [date(2024, 1, 15), date(2024, 1, 16)], "Close": [1234.5, 1236]})
    getattr(frame, f"write_{kind}")(data)
    with zipfile.ZipFile(archive_data, "w") as archive:
        archive.writestr("data/X.dat", data.getvalue())
        archive.writestr("__MACOSX/._X.dat", b"\0")
    assert (
        read_rows(write_input(data.getvalue(), "X.dat"))
        == read_rows(write_input(archive_data.getvalue(), "all.zip"))
        == EXPECTED_TICKS
    )


@pytest.mark.parametrize(
    ("timestamp", "utc"),
    [
        ("2024-01-15T09:30:00.123456789-05:00", "2024-01-15 14:30:00.123456789"),
        ("15.01.2024 09:30:00.5 GMT+0530", "2024-01-15 04:00:00.500"),
        ("1/15/2024 1:05 PM", "2024-01-15 13:05:00"),
        ("20240115 09:30:00 US/Eastern", "2024-01-15 14:30:00"),
        ("20240115 093000123", "2024-01-15 09:30:00.123"),
        ("2024-01-15D09:30:00.123456000", "2024-01-15 09:30:00.123456"),
        ("202401150930", "2024-01-15 09:30:00"),
        ("1705311000.000001", "2024-01-15 09:30:00.000001"),
        ("1705311000000000001", "2024-01-15 09:30:00.000000001"),
        ("-252374400", "1962-01-02"),
        ("15-Jan-65", "1965-01-15"),
    ],
)
def test_timestamp_formats_parse_to_utc(write_input, read_rows, timestamp, utc):
    assert read_rows(write_input(f"time,price\n{timestamp},1\n")) == [(utc, "X", 1)]


def test_time_of_day_without_leading_zeros(write_input, read_rows):
    ticks = read_rows(
        write_input("date,time,close\n20240115,500,1\n20240115,93000,2\nAs of 10:00\n")
    )
    assert [tick[0] for tick in ticks] == ["2024-01-15 00:05:00", "2024-01-15 09:30:00"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    "clocks", ["00:00 01:00 01:00 02:00", "00:30 01:00 01:30 01:00 01:30 02:00"]
)
def test_ambiguous_local_times_are_resolved_by_row_order(write_input, clocks, step):
    lines = [f"2024-11-03 {clock},{i}\n" for i, clock in enumerate(clocks.split(), 1)]
    ticks = read_ticks(
        write_input("time,price\n" + "".join(lines[::step])), zone="America/New_York"
    )
    assert ticks["price"].to_list() == list(range(1, len(lines) + 1))
    assert ticks["time"].diff().drop_nulls().n_unique() == 1
    assert ticks["time"][-1].hour == 7


def test_highs_and_lows_are_adjusted_with_the_close(write_input, read_rows):
    path = write_input("Date,High,Low,Close,Adj Close\n2024-01-15,110,90,100,50\n")
    assert read_rows(path) == [("2024-01-15", "X", 50, 55, 45)]
    assert read_rows(path, columns={"price": "close"}) == [("2024-01-15", "X", 100, 110, 90)]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(("days", "keys"), [(30, (1690, 6066)), (3000, ("IBM", "GE"))])
def test_concatenated_series_with_unknown_symbol_column_are_rejected(
    write_input, monkeypatch, days, keys, step
):
    monkeypatch.setattr("stream_cpps.io.formats.sources.BLOCK_CHARACTERS", 20_000)
    dates = [date(2000, 1, 1) + timedelta(day) for day in range(days)][::step]
    path = write_input(
        "date,gvkey,close\n" + "".join(f"{d},{k},1.5\n" for k in keys for d in dates)
    )
    with pytest.raises(InputError, match=rf"line {days + 2}: .*'gvkey' may.*symbol=2"):
        read_ticks(path)
    assert set(read_ticks(path, columns="symbol=2")["symbol"]) == set(map(str, keys))
    assert len(read_ticks(path, symbol="X")) == 2 * days


def test_ohlc_columns_are_not_read_as_symbols(write_input):
    bars = "".join(f"2024-01-{day:02},10,12,9,11\n" for day in range(1, 29))
    with pytest.raises(InputError, match="look like bars"):
        read_ticks(write_input("date,last_o,last_h,last_l,last_c\n" + bars))


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize("order", ["ohlc", "chlo", "ochl", "lhoc", "hloc"])
def test_headerless_bars_are_inferred_in_any_column_order(write_input, order, step):
    closes = [100.0 + (day * 7) % 11 for day in range(41)]
    bars = [{"o": o, "h": max(o, c) + 1, "l": min(o, c) - 1, "c": c} for o, c in pairwise(closes)]
    lines = [
        ",".join(map(str, [1705276800 + 60 * i, *map(bar.get, order), i * i])) + "\n"
        for i, bar in enumerate(bars)
    ]
    ticks = read_ticks(write_input("".join(lines[::step])))
    assert ticks.select("price", "high", "low").rows() == [(b["c"], b["h"], b["l"]) for b in bars]


@pytest.mark.parametrize(
    "content",
    [
        "Date,Ticker,TimeBarStart,Close\n20240115,X,09:05,1\n",
        "Jahr;Monat;Tag;Stunde;Minute;Kurs\n2024;1;15;9;5;1\n",
    ],
)
def test_time_of_day_column_need_not_follow_the_date(write_input, read_rows, content):
    assert read_rows(write_input(content)) == [("2024-01-15 09:05:00", "X", 1)]


def test_session_high_is_not_read_as_bar_high(write_input):
    lines = "".join(f"{1705276800 + i},{100 + i / 10},150,50\n" for i in range(50))
    assert read_ticks(write_input("time,last,high,low\n" + lines)).columns == [
        "time",
        "symbol",
        "price",
    ]


def test_long_table_with_unknown_names_is_not_read_as_wide(write_input):
    lines = "".join(f"2024-01-15;PETR4;{30 + i};{i}00\n" for i in range(1, 9))
    with pytest.raises(InputError, match="no column is named as the price"):
        read_ticks(write_input("DataReferencia;Papel;PrecoNegocio;Negociada\n" + lines))


def test_six_digit_date_keeps_its_time_of_day(write_input, read_rows):
    path = write_input("<DATE>;<TIME>;<CLOSE>\n230103;100100;141.8\n")
    with pytest.raises(InputError, match="'230103 100100' cannot be inferred"):
        read_ticks(path)
    assert read_rows(path, time_format="%y%m%d %H%M%S") == [("2023-01-03 10:01:00", "X", 141.8)]


def test_symbols_resembling_nulls_or_fields_are_preserved(write_input):
    symbols = ["NA", "NULL", "TRUE", "0700", "LOW", "BID", "NaN"]
    long = "time,symbol,price\n" + "".join(f"2024-01-15,{s},1\n" for s in symbols)
    wide = f"time,{','.join(symbols)}\n2024-01-15{',1' * len(symbols)}\n"
    for content in (long, wide):
        assert read_ticks(write_input(content))["symbol"].to_list() == symbols


def test_format_inference_scans_to_the_last_row(write_input, read_rows, monkeypatch):
    monkeypatch.setattr("stream_cpps.io.formats.sources.BLOCK_CHARACTERS", 50_000)
    body = "01/02/2024;998\n" * 10_000 + "01/02/2024;1.002\n02/13/2024;1.002,5\n"
    assert read_rows(write_input("date;price\n" + body))[-3:] == [
        ("2024-01-02", "X", 998), ("2024-01-02", "X", 1002), ("2024-02-13", "X", 1002.5),
    ]  # fmt: skip


def test_options_override_inference(write_input, read_rows):
    path = write_input("Jour;Hé;Où;B\n01022024;09h;é;1.234\n".encode("cp1252"))
    options = {"time_format": "%d%m%Y", "decimal": "comma", "zone": "+02:00", "symbol": "Z"}
    ticks = read_rows(path, columns="time=1,price=B", encoding="cp1252", **options)
    assert ticks == [("2024-01-31 22:00:00", "Z", 1234)]


@pytest.mark.parametrize(
    "options", [{"zone": "Mars"}, {"encoding": "rot13"}, {"columns": "x=1"}, {"colour": 1}]
)
def test_invalid_options_are_rejected(write_input, options):
    with pytest.raises(SettingsError, match=next(iter(options))):
        read_ticks(write_input(PLAIN_CSV), **options)


DAILY_ROWS = "".join(
    f"{date(2024, 1, 1) + timedelta(i)},{100 + i}.{i % 2 * 25 + 50}\n" for i in range(40)
)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,close\n01/02/2024,1\n01/03/2024,2\n", "line 2.*--date-order"),
        ('date,close\n2024-01-15,"1,234"\n', "line 2.*--decimal"),
        ("date;close\n2024-01-15;1.234\n", "--decimal"),
        (PLAIN_CSV + "2024-01-17,1,237.5\n", "line 4.*quotes"),
        (PLAIN_CSV + '2024-01-17,"12,5"\n2024-01-18,1.5\n', "line 4.*'12,5'"),
        (PLAIN_CSV + "2024-02-30,1\n", "line 4.*2024-02-30"),
        (PLAIN_CSV + "0202-01-17,1\n", "line 4"),
        (PLAIN_CSV + ",1\n", "line 4: the time is missing"),
        ("date,close\noops,1.5\n" + DAILY_ROWS, "line 2.*oops"),
        ("date,close\n" + DAILY_ROWS + "2024-03", "line 42"),
        ("date,close\n" + DAILY_ROWS + "2024-03-01,141.2", "line 42.*truncated"),
        (PLAIN_CSV + "2024-01-17,12", "line 4.*truncated"),
        (PLAIN_CSV + '2024-01-17,"1\n' + DAILY_ROWS, "line 4: a quote"),
        ('d,close,n\n2024-01-15,1,"a\n2024-01-16,2,b"\n2024-01-17,3,c\n', "line 2: a quote"),
        ("time,price\n1705276800000000,1\n1705276800000001,1\n17052768000020,1\n", "line 4"),
        ("time,price\n2024-01-15 10:00Z,1\n2024-01-15 11:00,1\n", "line 3"),
        ("Date,Open,High,Low,Volume\n2024-01-15,1,2,1,5\n", "--columns"),
        (
            "date,who,price\n" + "2024-01-15,AAA,1\n2024-01-15,BBB,9\n" * 2,
            "'who' may contain symbols",
        ),
        ("2024-01-15,100.5,55.1\n2024-01-16,101.5,55.2\n", "no header.*--columns"),
        ("date,Close (A),Close (B)\n2024-01-15,1,2\n", "two columns"),
        ("date,spx,vix,nav\n2024-01-15,1,2,3\n", "each a symbol"),
        ("date,id,price\n" + "2024-01-15,1,5\n2024-01-15,2,9\n" * 2, "'id' may contain symbols"),
        ("date,ticker,item,value\n" + "2024-01-15,A,close,5\n2024-01-15,A,size,9\n" * 2, "'item'"),
        ("date,A,A\n2024-01-15,1,2\n", "two columns"),
        ("date,clôture\n2024-01-15,1\n".encode("cp1252"), "--encoding"),
        ("", "empty"),
        ("date,close\n", "no row"),
        (b"\x7fELF\0\0\0", "binary"),
        (b"PAR1 and no more", "cannot be read"),
        (gzip.compress(DAILY_ROWS.encode())[:-20], "truncated"),
        (gzip.compress(b"1" * 20_000_000), "limit"),
        (gzip.compress(b"\n" * 20_000_000), "blank"),
        ("2024-01-15" + ",1" * 60_000, "limit"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_errors_name_the_file_and_the_cause(write_input, content, message):
    with pytest.raises(InputError, match=rf"X\.csv.*{message}"):
        read_ticks(write_input(content))


def test_nonexistent_local_time_is_rejected(write_input):
    with pytest.raises(InputError, match=r"line 2.*skipped"):
        read_ticks(write_input("time,price\n2024-03-10 02:30,1\n"), zone="America/New_York")
