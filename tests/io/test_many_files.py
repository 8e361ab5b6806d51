import json

import polars as pl
import pytest

from stream_cpps import InputError, read_ticks, synthetic_ticks
from stream_cpps.io.reader import TickChunks


def format_bars(*days, scale=1):
    return "date,close\n" + "".join(f"2024-01-{day:02},{day * scale}\n" for day in days)


def test_directories_globs_and_lists_agree(write_input, tmp_path):
    paths = [write_input(format_bars(1, 2), "d/A.csv"), write_input(format_bars(2, 3), "d/e/B.csv")]
    write_input("About these files", "d/README.txt"), write_input("date,close\n", "d/holiday.csv")
    ticks = read_ticks(*paths)
    assert ticks["symbol"].to_list() == ["A", "A", "B", "B"]
    for source in (tmp_path / "d", f"{tmp_path}/**/?.csv", paths * 2):
        assert read_ticks(source).equals(ticks)


def test_overlapping_files_count_a_bar_once_and_prefer_a_finished_one(write_input):
    early, late = (
        write_input(format_bars(1, 2) + "2024-01-03,9\n", "a/X.csv"),
        write_input(format_bars(2, 3, 4), "b/X.csv"),
    )
    chunks = TickChunks([late, early])
    assert (len(chunks), chunks.skipped) == (4, {"also in another file": 2})
    assert pl.concat(chunks)["price"].to_list() == [1, 2, 3, 4]


def test_different_assets_with_one_symbol_are_rejected(write_input):
    with pytest.raises(InputError, match="different assets"):
        read_ticks(
            write_input(format_bars(1, 2, 3), "A/2024.csv"),
            write_input(format_bars(1, 2, 3, scale=7), "B/2024.csv"),
        )


def test_equal_trades_are_kept_unless_two_files_contain_them(write_input):
    def write_trades(name, *seconds):
        return write_input("time,price\n" + "".join(f"170000000{s},5\n" for s in seconds), name)

    first, touching, overlapping = (
        write_trades("a", 1, 2, 2, 3),
        write_trades("b", 3, 4),
        write_trades("c", 2, 2, 3, 4),
    )
    assert len(read_ticks(first, touching, symbol="X")) == 6
    assert len(read_ticks(first, overlapping, symbol="X")) == 5


def test_mixed_bar_lengths_are_shifted_to_closing_time(write_input, read_rows):
    hourly = write_input("time,close\n2024-01-01 09:00,7\n2024-01-01 10:00,8\n", "H.csv")
    assert read_rows([write_input(format_bars(1, 2), "D.csv"), hourly]) == [
        ("2024-01-01 10:00:00", "H", 7), ("2024-01-01 11:00:00", "H", 8),
        ("2024-01-02", "D", 1), ("2024-01-03", "D", 2),
    ]  # fmt: skip


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("order", ["sorted", "newest first", "stacked", "shuffled", "many files"])
@pytest.mark.slow
def test_chunks_are_a_stable_sort_of_the_input(tmp_path, monkeypatch, order, kind):
    monkeypatch.setattr("stream_cpps.io.formats.sources.BLOCK_CHARACTERS", 10_000)
    monkeypatch.setattr("stream_cpps.io.formats.columnar.BLOCK_CELLS", 1)
    ticks = synthetic_ticks(1000, 5, spacing="1s").with_columns(pl.col("time").dt.truncate("3s"))
    parts = {
        "sorted": [ticks],
        "newest first": [ticks.reverse()],
        "stacked": [ticks.sort("symbol", maintain_order=True)],
        "shuffled": [ticks.sample(fraction=1, shuffle=True, seed=1)],
        "many files": ticks.partition_by("symbol"),
    }[order]
    for i, part in enumerate(parts):
        getattr(part, f"write_{kind}")(tmp_path / f"{i}.{kind}")
    chunks = TickChunks(tmp_path, rows=500)
    expected = sorted(pl.concat(parts).rows(), key=lambda row: row[0])
    assert pl.concat(chunks).rows() == expected == read_ticks(tmp_path).rows()
    assert len(chunks) == 5000
    assert max(map(len, chunks)) < 1500


def test_missing_quote_side_is_forward_filled_across_chunks(write_input):
    lines = [f"{1_700_000_000 + i},{i + 1},{'' if i else 1001}\n" for i in range(300)]
    chunks = TickChunks(write_input("time,bid,ask\n" + "".join(lines[::-1])), rows=50)
    assert pl.concat(chunks)["price"].to_list() == [(i + 1002) / 2 for i in range(300)]


def test_check_reads_standard_input_and_lists_quality_issues(cli):
    text = (
        format_bars(1, 2, 3, scale=0.001).replace("0.00", "10") + "2024-01-04,26\n2024-01-04,26\n"
    )
    text += "2024-01-05,\n2024-01-20,0\n"
    found = json.loads(cli("check", "-", "--json", "--symbol", "A", input=text).stdout)
    assert (found["ticks"], found["symbols"], found["spacing"]) == (6, ["A"], "1d")
    assert found["skipped"] == {"with no price": 1}
    issues = {issue["kind"]: issue["count"] for issue in found["doubts"]}
    assert issues == {"gap": 1, "repeat": 1, "split": 1, "unusable": 1}


def test_check_detects_returns_and_escapes_control_characters(cli, write_input):
    output = cli(
        "check", write_input("date,\x1b[2JA\n" + "2024-01-01,0.01\n2024-01-02,-0.02\n" * 6)
    ).stdout
    assert "--returns" in output
    assert "\x1b" not in output
