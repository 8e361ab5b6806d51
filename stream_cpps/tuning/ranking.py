"""`Ranking`: the result of a sweep."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import msgspec
import polars as pl
from rich.console import Group, RenderableType

from stream_cpps.common.timestamps import format_rfc3339
from stream_cpps.config.settings import Settings
from stream_cpps.errors import InputError
from stream_cpps.evaluation import formatting as fmt
from stream_cpps.reporting.tables import Column, build_text_table
from stream_cpps.reporting.terminal import render_line, render_table
from stream_cpps.tuning import objectives
from stream_cpps.tuning.grid import GridPoint
from stream_cpps.tuning.objectives import OBJECTIVES
from stream_cpps.tuning.trial import PeriodMetrics, Periods

JSON_VERSION = 1
MAX_ROWS = 20  # of each group


@dataclass(frozen=True, eq=False, repr=False)
class Ranking:
    """`table` has a row per combination, best first, and `settings` is row-aligned with it."""

    by: str
    periods: Periods
    varied: tuple[str, ...]
    table: pl.DataFrame
    settings: tuple[Settings, ...]
    notes: tuple[str, ...]

    def to_json(self) -> str:
        """Return the JSON text that `--json` prints."""
        rows = [
            row | {"settings": settings.to_builtins()}
            for row, settings in zip(self.table.iter_rows(named=True), self.settings, strict=True)
        ]
        times = {name: format_rfc3339(time) for name, time in self.periods._asdict().items()}
        header = {"version": JSON_VERSION, "by": self.by, **times}
        return msgspec.json.encode(header | {"rows": rows, "notes": self.notes}).decode()

    def __repr__(self) -> str:
        return f"<Ranking by {self.by}>\n{self.table}"

    def __rich__(self) -> RenderableType:
        start, split, end = map(fmt.format_timestamp, self.periods)
        better = "higher" if OBJECTIVES[self.by].higher_is_better else "lower"
        rows = self.table.group_by("group", maintain_order=True).head(MAX_ROWS)
        names = [" ".join(f"{n}={row[n]}" for n in self.varied) for row in rows.to_dicts()]
        columns = [
            Column("name", "Settings"),
            *[Column("group", "Group", str)] * (rows["group"].n_unique() > 1),
            Column("rank", "Rank", str),
            Column("score", "Score", self._format_score),
            Column("later_score", "OOS score", self._format_score),
            Column("later_rank", "OOS rank", str),
            Column("later_coverage", "OOS coverage", fmt.format_percentage),
        ]
        notes = self.notes
        if len(rows) < len(self.table):
            notes = (f"Only the best {MAX_ROWS} of a group are shown.", *notes)
        return Group(
            render_line(f"Ranked by {self.by}", f"({better} is better) from {start} to {split}."),
            render_line("Out-of-sample (OOS):", f"from {split} to {end}."),
            render_table(build_text_table(rows.with_columns(name=pl.Series(names)), columns)),
            *(render_line("Note:", note, "bold yellow") for note in notes),
        )

    def _format_score(self, value: float) -> str:
        if self.by == "sharpe" or math.isinf(value):
            return f"{value:,.2f}"
        if self.by == "winkler" and self.settings[0].differences:
            return fmt.format_amount(value)
        is_small = OBJECTIVES[self.by].scores_intervals
        return f"{100 * value:#.4g}%" if is_small else fmt.format_percentage(value)


def _compute_scores(by: str, group: Sequence[PeriodMetrics], alpha: float) -> pl.Series:
    symbols = objectives.find_common_symbols(group)
    scores = [objectives.compute_score(by, metrics, alpha, symbols) for metrics in group]
    return pl.Series(scores, dtype=pl.Float64)


def _generate_notes(by: str, groups: Sequence[Sequence[PeriodMetrics]]) -> Iterator[str]:
    scores_intervals = OBJECTIVES[by].scores_intervals
    if len(groups) > 1:
        differences = "alpha, horizon, every or the side of a bound" if scores_intervals else "cost"
        yield f"Scores are not comparable across {differences}, so groups are ranked separately."
    for number, group in enumerate(groups, 1):
        scope = f" in group {number}" * (len(groups) > 1)
        rounds = {metrics.portfolio["rounds"] for metrics in group}
        excluded = {*group[0].symbols["symbol"]} - {*objectives.find_common_symbols(group)}
        if scores_intervals and excluded:
            yield (
                f"The ranking{scope} excludes {fmt.format_truncated_list(sorted(excluded))}, for "
                "a constant price or a warm-up that ended after start."
            )
        elif not scores_intervals and len(rounds) > 1:
            max_rounds = fmt.format_count(max(rounds), "round")
            yield f"The settings{scope} have {min(rounds):,} to {max_rounds}, not equal counts."


def rank_trials(
    by: str,
    periods: Periods,
    points: Sequence[GridPoint],
    trials: Sequence[Sequence[PeriodMetrics]],
) -> Ranking:
    """Rank `points` by their in-sample metrics. Ties stay in grid order."""
    groups = objectives.group_comparable(by, [point.settings for point in points])
    descending, frames = OBJECTIVES[by].higher_is_better, []
    for number, indexes in enumerate(groups, 1):
        in_sample, out_of_sample = zip(*(trials[index] for index in indexes), strict=True)
        alpha = points[indexes[0]].settings.alphas[0]
        scores, later_scores = (_compute_scores(by, p, alpha) for p in (in_sample, out_of_sample))
        frame = pl.DataFrame([points[index].varied for index in indexes]).with_columns(
            group=pl.lit(number),
            rank=scores.rank("min", descending=descending),
            score=scores,
            later_rank=later_scores.rank("min", descending=descending),
            later_score=later_scores,
            later_coverage=pl.Series([each.coverage for each in out_of_sample], dtype=pl.Float64),
            valid=pl.Series([not any(m.invalidity for m in trials[index]) for index in indexes]),
            index=pl.Series(indexes),
        )
        frames.append(frame.sort("rank", "index", nulls_last=True))
    table = pl.concat(frames)
    if not table["score"].count():
        start, split, _ = map(fmt.format_timestamp, periods)
        raise InputError(
            f"No {by} is defined from start={start} to split={split}. Warm-ups must end before "
            "start, and a rule must invest. Give a later start, a shorter warmup or more ticks."
        )
    notes = [*_generate_notes(by, [[trials[index][0] for index in indexes] for indexes in groups])]
    if cause := next((m.invalidity for trial in trials for m in trial if m.invalidity), None):
        notes.insert(0, f"The backtest is invalid, so its scores are biased: in a period, {cause}.")
    settings = tuple(points[index].settings for index in table["index"])
    return Ranking(by, periods, (*points[0].varied,), table.drop("index"), settings, (*notes,))
