"""Random prices in random dialects round-trip, or are rejected as ambiguous."""

import csv
import io
import random
from datetime import UTC, datetime, timedelta

import pytest

from stream_cpps import InputError, read_ticks

TIME_FORMATS = ["%Y-%m-%dT%H:%M:%SZ", "%d/%m/%Y %H:%M", "%m/%d/%Y %I:%M %p", "%d.%m.%Y %H:%M:%S"]
TIME_FORMATS += ["%Y%m%d %H%M%S", "%b %d, %Y %H:%M", "%Y.%m.%d %H:%M:%S.%f", 1, 10**3, 10**6, 10**9]
NAMES = [
    ("time", "symbol", "price"),
    ("Datum", "Wertpapier", "Kurs"),
    ("Fecha", "Ticker", "Cierre"),
]


def generate_file(rng):
    """Return a file's bytes, and the expected ticks."""
    start = datetime(2005, 1, 1, tzinfo=UTC) + timedelta(days=rng.randrange(7000))
    step = timedelta(minutes=rng.choice([1, 60, 1440]))
    times = [start + i * step for i in range(rng.randint(2, 40))]
    symbols = rng.sample(["AAPL", "NA", "0700", "BRK.B", "BTC/USD"], rng.randint(1, 3))
    base_price, decimals = rng.choice([2, 90, 990, 40_000]), rng.randint(0, 5)
    prices = {
        (t, s): round(base_price * rng.uniform(0.9, 1.1), decimals) for t in times for s in symbols
    }
    time_format, (group, mark) = (
        rng.choice(TIME_FORMATS),
        rng.choice(["_.", ",.", "_,", ".,", " ,", "'."]),
    )
    currency_template = rng.choice(["{}", "{}", "${}", "{} €"])
    if decimals == 0 and group in ".,":  # a bare 40.123 is indistinguishable from three decimals
        currency_template = "{} €"

    def format_time(time):
        return (
            time.strftime(time_format)
            if isinstance(time_format, str)
            else int(time.timestamp()) * time_format
        )

    def format_number(price):
        marks = {ord(","): group.strip("_"), ord("."): mark}
        return currency_template.format(f"{price:,.{decimals}f}".translate(marks))

    names = rng.choice(NAMES)
    if rng.random() < 0.5:
        header, body = (
            names,
            [[format_time(t), s, format_number(p)] for (t, s), p in prices.items()],
        )
    else:
        header = [names[0], *symbols]
        body = [[format_time(t), *(format_number(prices[t, s]) for s in symbols)] for t in times]
    order = rng.sample(range(len(header)), len(header))
    table = [[row[i] for i in order] for row in [header, *body[:: rng.choice([1, -1])]]]
    text = io.StringIO()
    csv.writer(
        text,
        delimiter=rng.choice(",;\t|"),
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
        lineterminator=rng.choice(["\n", "\r\n"]),
    ).writerows(rng.choice([[], [["My prices"], []]]) + table + rng.choice([[], [[]]]))
    data = text.getvalue().encode(rng.choice(["utf-8", "utf-8-sig", "utf-16"]))
    return data, sorted((t, s, p) for (t, s), p in prices.items()), mark


@pytest.mark.slow
def test_random_dialects_round_trip(write_input):
    read_count = 0
    for seed in range(200):
        data, ticks, mark = generate_file(random.Random(seed))
        try:
            assert sorted(read_ticks(write_input(data)).rows()) == ticks, seed
            read_count += 1
        except InputError as error:
            assert "--date-order" in str(error) or "--decimal" in str(error), seed
            if "--decimal" in str(error):
                assert sorted(read_ticks(write_input(data), decimal=mark).rows()) == ticks, seed
    assert read_count > 160
