"""Research and vendor layouts, each in several forms."""

import json
import re
from compression import bz2, gzip, lzma, zstd
from datetime import date, datetime, timedelta

import polars as pl
import pytest
import xlsxwriter

from stream_cpps import InputError, TickChunks, read_ticks

DATES = [date(2023, 3, 13) + timedelta(day) for day in range(30)]
TWO_TICKS = [("2024-01-15", "AAA", 10.5), ("2024-01-16", "AAA", 11.25)]
BARS = [{"t": "2024-01-15", "c": 10.5}, {"t": "2024-01-16", "c": 11.25}]


def format_wide(header):
    columns = range(1, header.count(",") + 1)
    rows = ([day, *(20.25 * c + i / 10 for c in columns)] for i, day in enumerate(DATES))
    return "".join(",".join(map(str, row)) + "\n" for row in [[header], *rows])


def parse_suggested_option(error):
    name, value = re.search(r"in Python, (\w+)='(.+?)'\)", str(error.value)).groups()
    return {name: value}


@pytest.mark.parametrize(
    "names",
    [
        "AAPL,OI,VAR",
        "OI,VAR",
        "aapl,oi,low",
        "AAPL,LOW,OPEN",
        "TS,AAPL,DT",
        "Fund,Market",
        "COIN,SPY,VOL",
    ],
)
def test_tickers_that_are_field_names_are_symbols(write_input, names):
    ticks = read_ticks(write_input(format_wide(f"Date,{names}")))
    assert ticks["symbol"].to_list() == names.split(",") * 30


def test_ticker_that_is_a_field_name_may_list_late(write_input):
    days = [date(2000, 1, 1) + timedelta(day) for day in range(1100)]
    rows = "".join(f"{day},1.5,,\n" for day in days[:-1]) + f"{days[-1]},1.5,2.5,3.5\n"
    assert TickChunks(write_input("Date,AAPL,OI,VAR\n" + rows)).symbols == ["AAPL", "OI", "VAR"]


def test_indicator_beside_a_named_price_is_not_a_symbol(write_input):
    assert TickChunks(write_input(format_wide("DATE,VWAP,CLOSE,RSI"))).symbols == ["X"]


def test_volume_and_change_beside_one_symbol_are_not_symbols(write_input):
    rows = "".join(f"{day},{50 + i / 4},{900 * i},{(-1) ** i / 4}\n" for i, day in enumerate(DATES))
    assert set(read_ticks(write_input("Date,IBM,vol,change\n" + rows))["symbol"]) == {"IBM"}


def test_ignored_price_columns_are_reported(write_input):
    chunks = TickChunks(write_input(format_wide("Date,Gold,Silver,Price")))
    assert "ignored 'Gold', 'Silver'" in chunks.describe()


@pytest.mark.parametrize("row_count", [10, 1500])
def test_instruments_under_one_symbol_need_both_columns(write_input, row_count):
    rows = [f"S{i},EQ,{day},10.5" for day in DATES[:2] for i in range(row_count)]
    rows += [f"S{i},N1,{DATES[1]},1000.5" for i in range(row_count // 50 + 1)]
    path = write_input("\n".join(["SYMBOL,SERIES,DATE,CLOSE", *rows, ""]))
    with pytest.raises(InputError, match="'SERIES'") as error:
        read_ticks(path)
    ticks = read_ticks(path, columns="symbol=SYMBOL+SERIES")
    assert ticks.equals(read_ticks(path, **parse_suggested_option(error)))
    assert ticks.filter(symbol="S0:N1")["price"].to_list() == [1000.5]
    assert read_ticks(path, columns="symbol=SYMBOL")["symbol"].n_unique() == row_count


def test_expiry_and_strike_separate_instruments(write_input):
    contracts = [(expiry, strike) for expiry in DATES[-2:] for strike in (70, 80)]
    rows = "".join(f"{day},CL,{e},{strike},1.5\n" for day in DATES[:5] for e, strike in contracts)
    path = write_input("date,symbol,expiry,strike,close\n" + rows)
    with pytest.raises(InputError, match="'expiry', 'strike'") as error:
        read_ticks(path)
    assert read_ticks(path, **parse_suggested_option(error))["symbol"].n_unique() == 4


@pytest.mark.parametrize(
    "last_line", ["1706000000,A,2\n", '1706000000,"A",2\n', "Total,,9\n1706000000, A ,2"]
)
@pytest.mark.parametrize("newline", ["\n", "\r\n", "\r\r\n"])
@pytest.mark.slow
def test_large_file_is_identical_whole_and_in_chunks(write_input, last_line, newline):
    rows = "".join(f"{1705276800 + i},A,2\n" for i in range(80_000))
    path = write_input(("time,symbol,price\n" + rows + last_line).replace("\n", newline))
    ticks = read_ticks(path)
    assert (len(ticks), set(ticks["symbol"])) == (80_001, {"A"})
    assert ticks.equals(pl.concat(TickChunks(path)))


@pytest.mark.parametrize("last_line", ["1706000000,A\n", "1706000000,A,2,3\n", "1706000000,A,1"])
@pytest.mark.slow
def test_large_file_with_an_invalid_last_line_is_rejected(write_input, last_line):
    rows = "".join(f"{1705276800 + i},A,200\n" for i in range(80_000))
    with pytest.raises(InputError, match="line 80002"):
        read_ticks(write_input("time,symbol,price\n" + rows + last_line))


def test_trades_at_one_time_on_two_venues_are_one_symbol(write_input):
    rows = "".join(f"{1705276801 + i},A,NYSE,10\n{1705276801 + i},A,ARCA,10.5\n" for i in range(9))
    assert len(read_ticks(write_input("time,symbol,venue,price\n" + rows))) == 18


@pytest.mark.parametrize(
    ("content", "options"),
    [
        ("date,A\n2024-01-15,-0.26\n2024-01-16,-99.99\n", {"percent": True}),
        ("date,A\n2024-01-15,-0.26%\n", {"percent": True}),
        ("date,Return (%)\n2024-01-15,-0.26\n", {}),
        ("date,RET\n2024-01-11,-66\n2024-01-12,C\n2024-01-15,-0.0026\n", {}),
    ],
)
def test_percent_returns_become_fractions(write_input, content, options):
    assert read_ticks(write_input(content), **options)["price"].to_list() == [-0.0026]


def test_negative_crsp_price_is_a_midpoint(write_input):
    path = write_input("permno,date,PRC\n1,20240115,-14.25\n1,20240116,14.5\n")
    assert read_ticks(path)["price"].to_list() == [14.25, 14.5]


def test_differences_keep_the_mid_of_negative_quotes(write_input):
    path = write_input("time,bid,ask\n2024-01-15,-0.5,0.25\n")
    assert read_ticks(path, differences=True)["price"].to_list() == [-0.125]


@pytest.mark.parametrize("indent", [None, 2])
@pytest.mark.parametrize(
    "document",
    [
        {"bars": BARS, "symbol": "AAA", "next_page_token": None},
        {"bars": {"AAA": BARS}, "timestamp": 1705276800},
        {"Meta Data": {"2. Symbol": "AAA"}, "Series": {b["t"]: {"4. close": b["c"]} for b in BARS}},
        {"trades": {"AAA": [{"t": b["t"], "p": b["c"], "c": ["@"]} for b in BARS]}, "last": 5},
        {"AAA": {bar["t"]: bar["c"] for bar in BARS}},
        {"rates": {bar["t"]: {"AAA": bar["c"]} for bar in BARS}},
        {"ticker": "AAA", "columns": ["Date", "Close"], "data": [[*bar.values()] for bar in BARS]},
        {"instrument": "AAA", "candles": [{"time": b["t"], "mid": {"c": b["c"]}} for b in BARS]},
        {"symbol": "AAA", "caps": [[1705276800, 9]],
         "prices": [[1705276800, 10.5], [1705363200, 11.25]]},
        {"chart": {"result": [{"meta": {"symbol": "AAA"}, "timestamp": [1705276800, 1705363200],
                               "indicators": {"quote": [{"close": [10.5, 11.25]}]}}]}},
    ],
)  # fmt: skip
def test_nested_json_gives_identical_ticks(write_input, read_rows, document, indent):
    assert read_rows(write_input(json.dumps(document, indent=indent), "X.json")) == TWO_TICKS


def test_json_metadata_is_not_read_as_prices(write_input):
    with pytest.raises(InputError, match="times"):
        read_ticks(write_input('{"a.csv": {"start": "2024-01-15", "last_price": 1.5}}'))


def test_json_pages_symbols_and_zones(write_input, read_rows):
    pages = "".join(json.dumps({"symbol": "AAA", "bars": [bar]}) + "\n" for bar in BARS)
    assert read_rows(write_input(pages)) == TWO_TICKS
    both = read_ticks(write_input(json.dumps({"bars": {"aaa": BARS, "bbb": BARS}})))
    assert both["symbol"].to_list() == ["aaa", "bbb"] * 2
    both = read_ticks(write_input(json.dumps({"bars": {"AAA": BARS, "PX": BARS}})))
    assert both["symbol"].to_list() == ["AAA", "PX"] * 2
    intraday = {"Meta": {"6. Time Zone": "US/Eastern"}, "x": {"2024-01-15 09:30:00": {"close": 1}}}
    assert read_rows(write_input(json.dumps(intraday))) == [("2024-01-15 14:30:00", "X", 1)]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"t":1705276800,"p":1,"symbol":"A"}\n{"t":1705276801,"p":1,"symbol":null}', "line 2"),
        ('{"t":1705276800,"p":1}\n{"t":17052768', "line 2 is not valid JSON"),
        ('{\n "bars": [\n  {"t": 1705276800,', "not valid JSON.*line 3"),
        ('{"a":' * 100_000, "not valid JSON"),
    ],
    ids=range(4),
)  # fmt: skip
def test_invalid_json_is_rejected_with_its_line(write_input, content, message):
    with pytest.raises(InputError, match=message):
        read_ticks(write_input(content))


@pytest.mark.parametrize(
    ("name", "symbol"),
    [("BTC-1m-%Y-%m-%d", "BTC-1m"), ("%Y%m%d_BTC", "BTC"), ("BTC/%Y-%m-%d", "BTC"),
     ("BTC_%d.%m.%Y", "BTC")],
)  # fmt: skip
def test_daily_files_of_one_symbol_are_joined(write_input, tmp_path, name, symbol):
    for day in DATES[:3]:
        write_input(f"time,close\n{day} 09:00,1\n{day} 10:00,2\n", f"{day:{name}}.csv")
    assert TickChunks(tmp_path).symbols == [symbol]
    assert read_ticks(tmp_path)["symbol"].to_list() == [symbol] * 6


def test_dated_files_that_overlap_stay_separate_symbols(write_input, tmp_path):
    for name in ("ES_202403", "ES_202406"):
        write_input(format_wide("date,close"), f"{name}.csv")
    assert TickChunks(tmp_path).symbols == ["ES_202403", "ES_202406"]


@pytest.mark.parametrize("step", [1, -1])
@pytest.mark.parametrize(
    ("pattern", "days"),
    [
        ("%Y%m", [date(2001 + month // 12, month % 12 + 1, 1) for month in range(30)]),
        ("%Y%m", [date(2023, month, 1) for month in range(1, 4)]),
        ("%y%m%d", DATES),
        ("%d%m%y", DATES),
        ("%m%d%y", DATES),
        ("%y/%m/%d", [date(2001, 1, 1) + timedelta(5 * day) for day in range(1800)]),
    ],
)
def test_short_dates_are_inferred(write_input, pattern, days, step):
    rows = "".join(f"{day:{pattern}},1.5,2.5\n" for day in days[::step])
    assert read_ticks(write_input(",A,B\n" + rows))["time"].dt.date()[::2].to_list() == days


@pytest.mark.parametrize(
    ("times", "first"),
    [
        (["201001", "201002"], date(2010, 1, 1)),
        (["15012024", "16012024"], date(2024, 1, 15)),
        (["1999", "2000"], date(1999, 1, 1)),
        (["2024M01", "2024M02"], date(2024, 1, 1)),
        (["45306", "45307"], date(2024, 1, 15)),
    ],
)
def test_suggested_time_option_reads_the_file(write_input, times, first):
    path = write_input("time,close\n" + "".join(f"{time},1.5\n" for time in times))
    with pytest.raises(InputError, match="line 2") as error:
        read_ticks(path)
    assert read_ticks(path, **parse_suggested_option(error))["time"][0].date() == first


@pytest.mark.parametrize(
    ("header", "encoding"),
    [("日期,收盘价", "gbk"), ("日付,終値", "cp932"), ("Дата,Цена", "cp1251"),
     ("Date,Clôture", "cp1252")],
)  # fmt: skip
def test_suggested_encoding_reads_the_file(write_input, header, encoding):
    path = write_input(format_wide(header).encode(encoding))
    with pytest.raises(InputError, match=f"--encoding {encoding}"):
        read_ticks(path)
    assert read_ticks(path, encoding=encoding)["symbol"].to_list() == ["X"] * 30


def test_equally_likely_encodings_are_shown_with_their_text(write_input):
    with pytest.raises(InputError, match=r"encoding='gbk'\) for '示例'"):
        read_ticks(write_input("date,symbol,close\n2024-01-15,示例,1\n".encode("gbk")))


def test_date_with_skipped_midnight_starts_at_the_transition(write_input, read_rows):
    path = write_input("date,close\n2024-04-25,1\n2024-04-26,2\n")
    times = [row[0] for row in read_rows(path, zone="Africa/Cairo")]
    assert times == ["2024-04-24 22:00:00", "2024-04-25 22:00:00"]


def test_research_file_gives_its_first_table(write_input):
    months = "".join(f"{1926 + m // 12}{m % 12 + 1:02},  2.96, -2.30\n" for m in range(24))
    for rest in (
        " Annual Factors\n,Mkt-RF,SMB\n  1927, 29.47, -2.04\n",
        "Equal weights\n,Mkt-RF,SMB\n" + months,
    ):
        text = f"From the 202312 data.\n\n,Mkt-RF,SMB\n{months}\n{rest}\nCopyright 2023\n"
        chunks = TickChunks(write_input(text), percent=True)
        assert pl.concat(chunks)["price"].to_list() == [0.0296, -0.023] * 24
        assert chunks.skipped["of further tables"]


@pytest.mark.parametrize(
    "content",
    [
        "1705276800000,10.5\n1705363200000000,11.25\n",
        "1705276800,10.5\nopen_time,close\n1705363200000,11.25\n",
        "\ufeffDate,Close\n2024-01-15,10.5\n\ufeffdate,close\n2024-01-16,11.25\n",
        'close,time\n10.5,"2024-01-15T00:00:00.000Z"\n11.25,"2024-01-16T00:00:00Z"',
        "close,time\n10.5,2024-01-15 00:00:00.000\n11.25,2024-01-16 00:00:00",
        "date,close\n#NAME?,9.5\n2024-01-15,10.5\n2024-01-16,11.25\n2024-01-17,#VALUE!\n",
    ],
)
def test_concatenated_and_unterminated_files_are_read(write_input, read_rows, content):
    assert read_rows(write_input(content, "AAA.csv")) == TWO_TICKS


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("date,open,close\n2024-01-15,1,2\ndate,close,open\n2024-01-16,2,1\n", "other columns"),
        ("date,A,B\n2024-01-15,1,2\ndate,B,A\n2024-01-16,2,1\n", "other columns"),
        ("date,close\n2024-01-15,1\ndate,close\n2024-01-15,70\n", "another series"),
    ],
)
def test_concatenation_of_different_tables_is_rejected(write_input, content, message):
    with pytest.raises(InputError, match=f"line 3: .*{message}"):
        read_ticks(write_input(content))


def test_epochs_in_ms_through_1970_keep_their_unit(write_input):
    times = [day * 86_400_000 for day in range(12_000, -100, -7)]
    ticks = read_ticks(write_input("time,price\n" + "".join(f"{time},1\n" for time in times)))
    assert ticks["time"].dt.epoch("ms").to_list() == times[::-1]


@pytest.mark.parametrize("name", ["X.csv", "X.csv.gz"])
@pytest.mark.parametrize(
    "compress", [bytes, gzip.compress, lzma.compress, zstd.compress, lambda d: bz2.compress(d, 1)]
)
def test_compression_is_detected_from_content(write_input, compress, name):
    data = compress(format_wide("date,close").encode())
    assert len(read_ticks(write_input(data, name))) == 30
    with pytest.raises(InputError, match=re.escape(name)):
        read_ticks(write_input(data[:-7], name))


def write_workbook(path, **sheets):
    with xlsxwriter.Workbook(path, {"default_date_format": "yyyy-mm-dd"}) as workbook:
        for name, rows in sheets.items():
            sheet = workbook.add_worksheet(name)
            for row, cells in enumerate(rows):
                sheet.write_row(row, 0, cells)
                if "#NAME?" in cells:
                    sheet.write_formula(row, cells.index("#NAME?"), "=BDH()", None, "#NAME?")
    return path


def test_workbook_error_cells_are_skipped_without_losing_precision(tmp_path, read_rows):
    days = [datetime(2024, 1, day) for day in (15, 16)]
    rows = [["Dates", "Last"], ["#NAME?", 1.5], [days[0], 1.2345678912e-7], [days[1], "#NAME?"]]
    path = write_workbook(tmp_path / "X.xlsx", Sheet1=rows)
    assert read_rows(path) == [("2024-01-15", "X", 1.2345678912e-7)]
    assert TickChunks(path).skipped.total() == 2


def test_workbook_sheets_of_calculations_are_ignored_or_selected(tmp_path):
    path = write_workbook(
        tmp_path / "X.xlsx",
        Stress=[["Shock", "Loss"], [1.5, 2.5], [1.6, 2.6]],
        Prices=[["Date", "Close"], *([day, 10.5] for day in DATES)],
        Changes=[["Date", "Log"], *([day, day.day / 100 - 0.2] for day in DATES)],
    )
    chunks = TickChunks(path)
    assert (chunks.symbols, len(chunks)) == (["X"], 30)
    assert re.search("ignored sheet 'Stress'.*ignored sheet 'Changes'", chunks.describe())
    assert TickChunks(path, sheet="Changes").symbols == ["Log"]
    with pytest.raises(InputError, match="'Stress', 'Prices', 'Changes'"):
        read_ticks(path, sheet="Other")
