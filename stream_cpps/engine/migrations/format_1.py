"""The arrays of a format 1 checkpoint, under the names and shapes of the current format."""

from typing import Any

import msgspec
import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.timestamps import WEEK
from stream_cpps.core.buffers import STALE
from stream_cpps.core.conformal import tail_prior
from stream_cpps.core.volatility import seasonality, session_breaks

type Arrays = dict[str, NDArray[Any]]

# Each paragraph has a table's old and new name, then those of its renamed fields. A field with no
# new name is derived from other state now.
_RENAMES = """
clock>clock ticks>tick_count open_bars>open_bar_count latest>watermark longest_gap>max_gap
leaper>outlier_symbol;
gates>last_ticks tick>tick_index level>adjusted_price stepped_level>previous_adjusted_price
shares>split_factor in_bar>has_open_bar;
tracks>series steps>step_count slot> tilt_factor>covariate_factor
wild_move>outlier_return;
pending>pending_intervals level>adjusted_price issued>is_issued;
forecasters>forecasters lag>last_return weight>sum_weights x>sum_x y>sum_y xx>sum_xx xy>sum_xy
yy>sum_yy;
scales>volatility {scale}; calm_scales>volatility_snapshots {scale};
seasons>seasonality time>sessions.time gap>sessions.gap usual_gap>sessions.mean_gap paused>
closing>sessions.is_at_close lessons>update_count
places>bucket_indexes usual_excess>mean_excess slots>buckets;
tilts>covariates surprise>standardised_error signals>features;
watches>detectors repeats>repeat_count runs>sum_runs runs_squared>sum_squared_runs
quiet_until>suppress_until regime_size>mean_abs_error louder>e_value_up quieter>e_value_down;
calibrators>calibrators {calibrator}; signals.calibrators>signal_calibrators {calibrator};
arrived_scores>score_buffer; signals.arrived_scores>signal_score_buffer; listed>active_symbols;
rounds>rounds events>clock.next_seq steps>step_count listed>asset_count live>live_count
stepped>updated_count at_time>count_at_time next_roll_call>next_staleness_check due>is_complete
priced>is_marked any_interval>has_interval prepared>candidates_initialised;
quotes>assets level>adjusted_price spread>half_width mark>mark_price move>round_return
pace>steps_per_round rounds>round_count drift>round_forecast worst>round_lower best>round_upper
risk>round_half_width gaps>sum_gaps gaps_squared>sum_squared_gaps cap> listed>
live>is_live stepped>is_updated issued>is_issued doubtful>is_suspect tradable>is_tradable
offered>is_eligible;
account>portfolio rounds>round_count deciding>is_rebalancing asking>awaiting_callback
offers>ranked_count any_young>any_in_min_hold risk> exposed>is_exposed rule> slots> shortlist>
one_pick> floor> span> loss> leverage> invested> short> margin> hold_rounds> hold_time>
rebalance_rounds> rebalance_time> delay>;
positions>positions ordered>ordered_weight locked>is_locked;
baselines>baselines {baselines} greedy_symbol>portfolio.max_forecast_symbol;
candidates>candidates issued>is_issued; members>constituents;
flow>cursors notices>alerts choices>selections holdings>selection_weights
forecasted>forecaster_hook described>signal_inputs predicted> decided>signal_sets
learnt>interval_stage settled>portfolio_stage;
steps>steps level>adjusted_price move>simple_return tick>tick_index spread>half_width
realised>matured_return notice>alert covered>matured_covered issued>is_issued signalled> true_range>
doubtful>is_suspect;
notices>alerts; holdings>selection_weights; signals.verdicts>signals earlier>step_index;
choices>selections gross>matured_gross net>matured_net covered>matured_covered
holdings>weight_count {baselines} equal_gross>equal_weight_gross equal_net>equal_weight_net
greedy_gross>max_forecast_gross greedy_net>max_forecast_net;
signals.counts>signal_step_counts; signals.levels>log_prices; signals.sums>log_price_sums;
signals.weights>logistic_weights
""".format(
    scale="evidence>e_value ranges>range_count "
    "usual_range>mean_true_range usual_size>mean_abs_error",
    calibrator="finite>is_finite capped>clip_scores level>alpha_t kept> depth> "
    "window>windows.capacity count>windows.count oldest>windows.head_index "
    "tracked>tracked_quantile outcomes>outcome_count expert_levels>expert_alphas",
    baselines="equal_turnover>equal_weight_turnover greedy_turnover>max_forecast_turnover",
)
_TABLES = {
    old: (new, dict(fields))
    for (old, new), *fields in (
        [x.split(">") for x in each.split()] for each in _RENAMES.split(";")
    )
}
# Arrays whose last axis is now the fields of a record.
_RECORDS = {
    "signals.moments": ("input_moments", "count mean variance"),
    "signals.issued": ("pending_sets", "down_score up_score has_down has_up"),
}


_SIGNAL_TABLES = {"log_prices", "log_price_sums", "logistic_weights", "input_moments"}
_SIGNAL_TABLES |= {"pending_inputs", "pending_sets"}
_COPIED = {
    "assets.trusted_price": "assets.adjusted_price",
    "assets.trusted_mark": "assets.mark_price",
    "assets.reference_width": "assets.half_width",
    "assets.is_frozen": "assets.is_suspect",
    "assets.is_current": "assets.is_tradable",
    "rounds.previous_count": "rounds.live_count",
    "rounds.closed_majority_time": "rounds.closed_time",
    "portfolio.previous_max_forecast_symbol": "portfolio.max_forecast_symbol",
}


class _Body(msgspec.Struct):
    signal_features: dict[int, list[float]] = {}  # of open bars, by tick index


def migrate_arrays(old: Arrays) -> Arrays:
    arrays: Arrays = {}
    for key, array in old.items():
        table, _, field = (key, "", "") if key in _TABLES else key.rpartition(".")
        if key in _RECORDS:
            table, names = _RECORDS[key]
            arrays |= {f"{table}.{name}": array[..., i] for i, name in enumerate(names.split())}
        elif key == "signals.lessons":
            arrays["pending_inputs"] = array.reshape(len(array), array.shape[1] * array.shape[2])
        elif table not in _TABLES:
            arrays[key] = array
        elif not field:
            arrays[_TABLES[table][0]] = array
        elif "." in (name := _TABLES[table][1].get(field, field)):  # it has moved to another table
            arrays[("signal_" if table.startswith("signals.") else "") + name] = array
        elif name:
            arrays[f"{_TABLES[table][0]}.{name}"] = array
    return arrays


def _migrate_ingest(arrays: Arrays, candidate_count: int) -> None:
    times = arrays["last_ticks.time"]
    arrays["last_ticks.series"] = candidate_count + np.arange(len(times))
    arrays["last_ticks.watermark"] = np.maximum(times, arrays["clock.watermark"])
    arrays["clock.series_count"] = np.array(candidate_count + len(times))
    arrays["clock.accepted_count"] = count = arrays["clock.tick_count"]
    arrays["clock.integer_time_unit"] = np.array(count > 0)
    if (symbol := int(arrays.pop("clock.outlier_symbol"))) >= 0:
        jump = {"origin": arrays["clock.watermark"], "target": times[symbol], "symbol": symbol}
        jump |= {"accepted_count": count - 1, "earlier_max_gap": arrays["clock.max_gap"]}
        arrays |= {f"timestamp_jumps.{name}": np.array([value]) for name, value in jump.items()}
        arrays["clock.watermark"] = np.array(times[symbol])


def _migrate_series(arrays: Arrays, settings: dict[str, Any], candidate_count: int) -> None:
    # The selections' scores were in other units, so only their adapted levels carry over.
    arrays["portfolio_calibrators.alpha_t"] = np.repeat(arrays["calibrators.alpha_t"][:2], 2)
    arrays["series.outlier_steps"] = arrays["series.outlier_return"] != 0
    snapshots = {"forecasters": "forecaster", "covariates": "covariate", "detectors": "detector"}
    for key, array in list(arrays.items()):
        table, _, field = key.partition(".")
        if table in ("calibrators", "windows", "score_buffer"):
            arrays[key] = array[2:]
        elif table in snapshots:
            arrays[f"{snapshots[table]}_snapshots.{field}"] = array
        elif table in _SIGNAL_TABLES or table.startswith("signal_"):  # candidates now come first
            row_count = candidate_count * (len(array) // max(len(arrays["last_ticks.time"]), 1))
            arrays[key] = np.concatenate([array[:1].repeat(row_count, axis=0), array])
    arrays["score_buffer"] = arrays["score_buffer"][:, : arrays["windows.capacity"].max(initial=0)]
    # Stored engines keep their warm-up.
    if settings["calibrator"]["type"] != "Split":
        settings["warmup"] = settings["warmup"] or 99 + settings["horizon"]


def _migrate_sessions(arrays: Arrays) -> None:
    """Format 1 knew one daily break, whose factor multiplied those of its time's buckets."""
    names = ("pause_time", "closes_daily", "closing_excess", "closings")
    times, is_daily, excess, counts = (arrays.pop(f"seasonality.{name}") for name in names)
    rows = [seasonality.compute_bucket_indexes(time) for time in times.tolist()]
    indexes: NDArray[np.int64] = np.array(rows, np.int64).reshape(-1, seasonality.CYCLE_COUNT)
    buckets = np.take_along_axis(arrays["seasonality.buckets"], indexes, axis=1)
    entry = {
        "close_time": times % WEEK,
        "gap": np.where(counts > 0, session_breaks.MIN_OVERNIGHT_GAP - 1, 0),  # until it recurs
        "tolerance": np.minimum(0.4 * arrays["sessions.mean_gap"], session_breaks.MAX_TOLERANCE),
        "hit_rate": np.where(is_daily, 1.0, 0.25),
        "expiry_time": np.where(counts > 0, times + 4.0 * WEEK, -1e30),
        "factor": (1 + excess) * (1 + buckets).prod(axis=1),
        "count": counts + 0.5,
    }
    arrays |= {f"session_breaks.{name}": column[:, None] for name, column in entry.items()}
    arrays["sessions.bar_length"] = arrays["sessions.mean_gap"]
    arrays["sessions.next_index"] = np.where(arrays["sessions.is_at_close"] & (counts > 0), 0, -1)


def _migrate_tail_priors(arrays: Arrays, settings: dict[str, Any]) -> None:
    quantile = 1 - tail_prior.ALPHA / (1 if settings["tails"]["type"] == "Symmetric" else 2)
    radii = [
        np.quantile(scores[:count], quantile) if count >= 100 else tail_prior.INITIAL_RADIUS
        for scores, count in zip(arrays["score_buffer"], arrays["windows.count"], strict=True)
    ]
    arrays["calibrators.prior_radius"] = np.maximum(radii, tail_prior.MIN_RADIUS)


def _migrate_portfolio(arrays: Arrays, settings: dict[str, Any]) -> None:
    symbols = arrays.pop("active_symbols")[: arrays["rounds.asset_count"]]
    arrays["positions.equal_weight"] = arrays.pop("equal_weights")
    arrays |= {
        key: x[symbols] for key, x in arrays.items() if key.startswith(("assets.", "positions."))
    }
    arrays["assets.symbol"], arrays["assets.series"] = symbols, arrays["last_ticks.series"][symbols]
    arrays["symbol_records.slot"] = np.full(len(arrays["last_ticks.time"]), -1)
    arrays["symbol_records.slot"][symbols] = np.arange(len(symbols))
    arrays["orders"] = arrays["orders"][:, symbols]
    arrays["has_orders"] = ~np.isnan(arrays["orders"]).all(axis=1)
    if arrays["has_orders"].any():
        arrays["portfolio.ordered_until"] = (
            arrays["portfolio.round_count"] + len(arrays["orders"]) - 1
        )
    names = (
        "portfolio.turnover",
        "baselines.equal_weight_turnover",
        "baselines.max_forecast_turnover",
    )
    arrays["accounts.turnover"] = np.array([arrays.pop(name) for name in names])
    arrays["accounts.cost"] = settings["cost"] * arrays["accounts.turnover"]
    arrays |= {new: arrays[old] for new, old in _COPIED.items()}
    arrays["rounds.stepped_count"] = np.array(np.count_nonzero(arrays["assets.round_steps"]))
    arrays["rounds.has_stale_symbol"] = np.array(True)


def migrate_checkpoint(old: Arrays, settings: dict[str, Any], encoded: memoryview) -> Arrays:
    """Return the arrays, and edit `settings`. An array may cover only a table's first rows."""
    arrays = migrate_arrays(old)
    candidate_count = len(arrays["candidates.size"])
    _migrate_ingest(arrays, candidate_count)
    _migrate_series(arrays, settings, candidate_count)
    _migrate_sessions(arrays)
    _migrate_tail_priors(arrays, settings)
    _migrate_portfolio(arrays, settings)
    if "cursors.steps" in arrays:
        arrays["selections.pending_count"] = np.full(len(arrays["selections.seq"]), -1)
        interval_count = arrays["steps.is_issued"].sum() * (2 if settings["signals"] else 1)
        other_count = arrays["cursors.alerts"] + arrays["cursors.selections"]
        arrays["cursors.event_count"] = np.array(interval_count + other_count)
        arrays["alerts.kind"] = np.where(arrays["alerts.kind"] == 16, STALE, arrays["alerts.kind"])
    if settings["signals"] and (missing := [np.nan] * len(settings["signals"]["features"])):
        features = msgspec.msgpack.decode(encoded, type=_Body).signal_features
        rows = [features.get(tick, missing) for tick in arrays["last_ticks.tick_index"].tolist()]
        arrays["last_features"] = np.reshape(rows, (len(rows), len(missing)))
    return arrays
