import json

import numpy as np
import polars as pl
import pytest

from stream_cpps import InputError, TickChunks, read_ticks
from stream_cpps.common.timestamps import DAY
from stream_cpps.io.raw_table import TIME
from stream_cpps.io.unit_checks import validate_input_units, validate_units

NOISE = np.random.default_rng(3).standard_t(4, 500) / 2**0.5
PRICES = 50 * np.exp(np.cumsum(0.01 * NOISE))
BOUNCE = np.where(NOISE > 0, 0.0002, 0.0001)


def build_ticks(values, symbol="A", spacing=DAY, **columns):
    times = pl.Series(np.arange(len(values)) * spacing - 5000 * DAY).cast(TIME)
    return pl.DataFrame({"time": times, "symbol": symbol, "price": values, **columns})


def insert_values(values, *inserted):
    return np.insert(values, 20 * np.arange(len(inserted)), inserted)


@pytest.mark.parametrize(
    ("ticks", "returns", "message"),
    [
        (build_ticks(1000 * NOISE), True, "cumulative sum with --differences"),
        (build_ticks(1000 * NOISE * (np.arange(500) % 4 == 0)), True, "--differences"),
        (build_ticks(1.2 * NOISE), True, "--percent"),
        (build_ticks(0.3 * NOISE), True, "--percent"),
        (build_ticks(5 * NOISE, spacing=30 * DAY), True, "--percent"),
        (build_ticks(PRICES), True, "look like prices. Leave out --returns"),
        (build_ticks(0.01 * NOISE), False, "give --returns"),
        (build_ticks(0.01 * NOISE * (np.arange(500) % 4 == 0)), False, "give --returns"),
        (build_ticks(PRICES - PRICES.mean()), False, "differences=True"),
        (build_ticks(PRICES, forecast=1.001 * PRICES), False, "`forecast` is a return"),
        (build_ticks(PRICES / 500, forecast=PRICES / 499), False, "`forecast` is a return"),
        (build_ticks(0.01 * NOISE, forecast=PRICES), True, "`forecast` is a return"),
    ],
)
@pytest.mark.slow
def test_wrong_units_are_rejected_whole_and_in_chunks(ticks, returns, message):
    valid = build_ticks(0.01 * NOISE if returns else PRICES, "B")
    mixed = pl.concat([valid, ticks], how="diagonal").sort("time")
    with pytest.raises(InputError, match=f"'A'.*{message}") as whole:
        validate_units(mixed, returns=returns)
    with pytest.raises(InputError) as chunked:
        validate_input_units(TickChunks(mixed, rows=60, returns=returns))
    assert str(chunked.value) == str(whole.value)
    validate_units(mixed, returns=returns, differences=True)
    validate_units(ticks.head(99), returns=returns)


@pytest.mark.parametrize(
    ("ticks", "returns"),
    [
        (build_ticks(BOUNCE, forecast=0.001 * NOISE), False),
        (build_ticks(PRICES / 1e7, forecast=0.0), False),
        (build_ticks(insert_values(PRICES, -1, 0, -37.6, np.nan, np.inf, -1, -1, -1)), False),
        (build_ticks(PRICES - np.quantile(PRICES, 0.1)), False),  # a yield that dips below zero
        (build_ticks(np.diff(BOUNCE) / BOUNCE[:-1]), True),
        (build_ticks(insert_values(0.02 * NOISE, -0.9, -0.99, -1, 4, -99, np.nan)), True),
        (build_ticks(np.expm1(0.08 * NOISE - 0.02)), True),
        (build_ticks(np.expm1(0.25 * NOISE[:150] + 0.05), spacing=365 * DAY), True),
        (build_ticks(np.full(500, np.nan)), True),
        (build_ticks(np.zeros(500)), True),
    ],
)
def test_valid_extreme_data_is_accepted(ticks, returns):
    assert validate_units(ticks, returns=returns) is None


def test_real_prices_pass_and_their_wrong_units_do_not(real_data):
    for name in ("etf_daily.csv.gz", "us_daily_high_low.csv.gz", "aapl_daily_unadjusted.csv"):
        prices = read_ticks(real_data / "series" / name).select("time", "symbol", "price")
        returns = prices.with_columns(pl.col("price").pct_change().over("symbol")).drop_nulls()
        validate_units(prices, returns=False)
        validate_units(returns, returns=True)
        with pytest.raises(InputError, match="--returns"):
            validate_units(returns, returns=False)
        with pytest.raises(InputError, match="--percent"):
            validate_units(returns.with_columns(pl.col("price") * 100), returns=True)


def test_short_input_of_a_command_is_judged_as_a_whole(write_input):
    path = write_input(build_ticks(5 * NOISE[:30]).write_csv())
    with pytest.raises(InputError, match="--returns"):
        validate_input_units(TickChunks(path))
    with pytest.raises(InputError, match="--percent"):
        validate_input_units(TickChunks(path, returns=True))
    validate_input_units(TickChunks(path, returns=True, percent=True))
    with pytest.raises(InputError, match="has returns in 'RET'"):
        validate_input_units(TickChunks(write_input("date,RET\n2024-01-15,0.004\n")))


@pytest.mark.parametrize("command", [["replay"], ["sweep", "--vary", "alpha=0.1,0.2"], ["signals"]])
def test_commands_reject_returns_given_as_prices(cli, write_input, command):
    process = cli(*command, write_input(build_ticks(0.01 * NOISE).write_csv()))
    assert (process.returncode, process.stdout) == (2, "")
    assert "--returns" in process.stderr


def test_check_reports_percent_returns_until_they_are_scaled(cli, write_input):
    arguments = "check", write_input(build_ticks(NOISE).write_csv()), "--json", "--returns"
    assert [issue["kind"] for issue in json.loads(cli(*arguments).stdout)["doubts"]] == ["percent"]
    assert json.loads(cli(*arguments, "--percent").stdout)["doubts"] == []
