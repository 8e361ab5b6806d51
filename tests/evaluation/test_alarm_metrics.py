import numpy as np
import polars as pl
import pytest

from stream_cpps import Engine, summarise, synthetic_ticks
from tests.support.results import run_in_chunks

TICKS = synthetic_ticks(400, 2, spacing="1d")
PRINT_ROW = 600


def scale_prices(step_count):
    factors = np.ones(len(TICKS))
    factors[PRINT_ROW : PRINT_ROW + 2 * step_count : 2] = 0.25
    return TICKS.with_columns(pl.col("price") * factors)


@pytest.mark.parametrize(
    "boundaries", [[], range(PRINT_ROW, PRINT_ROW + 8)], ids=["whole", "split"]
)
@pytest.mark.parametrize("step_count", [1, 2])
def test_reversed_jump_is_a_bad_print_and_not_a_split(step_count, boundaries):
    results = [*run_in_chunks(scale_prices(step_count), boundaries, warmup=100, horizon=[1, 2])]
    assert pl.concat(result.alarms for result in results)["ratio"].drop_nulls().to_list() == [4]
    summary = summarise(results)
    assert summary.bad_prints.rows() == [(TICKS["time"][PRINT_ROW], "SYN0")]
    assert not {"jump"} & {*summary.alarms["kind"], *summary.latest_alarms["kind"]}
    assert "taken as a bad print: SYN0 on 2024-10-27" in summary.notes[0]
    assert "-for-" not in summary.to_json()
    assert "split ratio" not in summary.to_json()


@pytest.mark.parametrize("boundaries", [[], [PRINT_ROW + 1, PRINT_ROW + 3, PRINT_ROW + 5]])
def test_later_bad_print_does_not_cancel_a_split(boundaries):
    ticks = scale_prices(100)
    prices = ticks["price"].to_numpy().copy()
    prices[PRINT_ROW + 16] *= 100  # in the split's episode, so it has no jump alarm of its own
    summary = summarise(run_in_chunks(ticks.with_columns(price=prices), boundaries, warmup=100))
    counts = summary.to_dict()["alarms"]
    assert (counts["jump"], counts["bad_print"], len(summary.bad_prints)) == (1, 1, 0)
    assert "split ratio: SYN0 on 2024-10-27 (ratio 4)" in summary.notes[0]


def test_plot_labels_a_reversed_jump_as_a_bad_print():
    figure = Engine(warmup=100).run(scale_prices(1)).plot("SYN0")
    (alarms,) = figure.select_traces({"name": "Alarm"})
    assert "a bad print, which was reversed within two steps" in alarms.text
    assert "-for-" not in " ".join(alarms.text)
