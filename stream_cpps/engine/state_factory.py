"""Settings, as the records and table sizes that the kernels use."""

import math
from itertools import product
from statistics import NormalDist
from typing import Any

import numpy as np

from stream_cpps import config
from stream_cpps.config.settings import Settings
from stream_cpps.core.clock import JUMP_COUNT
from stream_cpps.core.conformal import tail_prior
from stream_cpps.core.conformal.bank import create_initial_rows
from stream_cpps.core.conformal.score_window import compute_window_sizes
from stream_cpps.core.interval_stage import MIN_ERROR_COUNT
from stream_cpps.core.outliers import INITIAL_ERROR_COUNT
from stream_cpps.core.portfolio import factor_model, interval
from stream_cpps.core.portfolio.outlooks import NORMAL_QUANTILE
from stream_cpps.core.state import State
from stream_cpps.core.volatility.session_breaks import BREAK_COUNT
from stream_cpps.jit.state_pointer import StateArrays

PORTFOLIO_WINDOW, RISK_WINDOW = 1000, 2000
RISK_GAMMA = 0.02  # as a fraction of alpha


def _get_candidate_shape(settings: Settings) -> tuple[int, int]:
    if mixes := settings.random_mixes:
        return mixes.count, mixes.size
    return len(settings.given_candidates), max(map(len, settings.given_candidates), default=0)


def _compute_width_ratio(settings: Settings) -> float:
    """Return the first level's normal quantile over that of a symmetric 90% interval."""
    tail_count = 1 if isinstance(settings.tails, config.LowerTail | config.UpperTail) else 2
    return max(-NormalDist().inv_cdf(settings.alphas[0] / tail_count) / NORMAL_QUANTILE, 0.1)


def _build_parameters(settings: Settings) -> dict[str, Any]:
    alphas, horizons, calibrator = settings.alphas, settings.horizons, settings.calibrator
    first_pair = (alphas[0], horizons[0], settings.tails)
    parameters = {
        "alpha": alphas[0],
        "min_error_count": MIN_ERROR_COUNT if settings.has_tail_prior else 0,
        "horizon": horizons[0],
        "horizon_count": len(horizons),
        "level_count": len(alphas),
        "pair_count": len(alphas) * len(horizons),
        "tail_count": 1 + (settings.tails == config.TwoTails()),
        "is_reference_pair": first_pair == (0.1, 1, config.Symmetric())
        and settings.scale != config.Unscaled(),
        "width_ratio": _compute_width_ratio(settings),
        "bar_length": settings.bar_length,
        "has_grouped_steps": bool(settings.every),
        "takes_returns": settings.returns,
        "takes_differences": settings.differences,
        "warmup": settings.warmup_steps,
        "tails": settings.tails.code,
        "candidate_count": _get_candidate_shape(settings)[0],
        "feature_count": len(settings.numeric_features),
        "has_rounds": settings.selector is not None,
        "has_selections": settings.has_selections,
        "has_signals": settings.signals is not None,
        "jump_factor": settings.alarms.jump,
        "regime_threshold": settings.alarms.regime,
        "timeout_factor": settings.alarms.patience,
    }
    if isinstance(calibrator, config.Split):
        parameters |= {"is_split": True, "train_steps": calibrator.train}
    return parameters | settings.forecaster.to_fields()


def _set_rule(state: StateArrays, settings: Settings) -> None:
    book, fields = settings.book, settings.book.to_fields()
    if settings.selector and settings.rule:
        state.set_record("rule", settings.selector.to_fields())
        is_default = book.hurdle is None
        fields["hurdle"] = (settings.rule.default_hurdle if is_default else book.hurdle) or 0.0
        fields["has_no_trade_region"] = is_default and settings.selector.has_no_trade_region
    state.set_record("limits", fields)


def _set_pairs(state: StateArrays, settings: Settings) -> None:
    event_order, offset = list(product(settings.confidences, settings.horizons)), 0
    for index, (horizon, confidence) in enumerate(
        product(settings.horizons, sorted(settings.confidences))
    ):
        row = event_order.index((confidence, horizon))
        state["pairs"][index] = (confidence, horizon, row, settings.get_warmup(horizon), offset)
        offset += horizon
    levels = settings.risk
    pairs = [(c, horizon) for horizon in levels.horizon for c in sorted(levels.confidence)]
    rows = map(pairs.index, product(levels.confidence, levels.horizon))
    state["risk_pairs"][:] = [(*pair, row, 0, 0) for pair, row in zip(pairs, rows, strict=True)]


def _build_level(settings: Settings, alpha: float, horizon: int) -> dict[str, Any]:
    """Return the fields of a symbol's calibrator for one tail."""
    alpha /= 1 + (settings.tails == config.TwoTails())
    is_scaled = settings.scale != config.Unscaled()
    fields = settings.calibrator.to_fields(alpha, scaled=is_scaled, horizon=horizon)
    if settings.has_tail_prior:
        fields["prior_sides"] = 1 if settings.tails == config.Symmetric() else 2
        fields |= {"prior_rate": tail_prior.RATE / horizon, "tail_fraction": alpha / horizon}
    return fields


def create_state(settings: Settings) -> StateArrays:
    """Return the state of an engine that has seen no tick."""
    assert settings.scale
    parameters, scale_feature_count = (
        _build_parameters(settings),
        len(settings.scale.get_features()),
    )
    levels = [
        _build_level(settings, alpha, horizon)
        for horizon in settings.horizons
        for _ in range(parameters["tail_count"])
        for alpha in sorted(settings.alphas, reverse=True)
    ]
    state = StateArrays(State, create_initial_rows(levels) | {"past_var": np.array(math.nan)})
    state.set_record("parameters", parameters)
    first_feature = parameters["feature_count"] - scale_feature_count
    state.set_record("scale", settings.scale.to_fields() | {"first_feature": first_feature})
    _set_rule(state, settings)
    state["clock"]["series_count"], constituent_count = _get_candidate_shape(settings)
    state.reserve_capacity(
        timestamp_jumps=JUMP_COUNT,
        features=len(settings.numeric_features),
        horizon=settings.horizons[0],
        pairs=parameters["pair_count"],
        pending=sum(settings.horizons) * len(settings.alphas),
        **compute_window_sizes(levels[0]["window"]),
        session_breaks=BREAK_COUNT,
        scale_features=scale_feature_count,
        regressors=2 * scale_feature_count,
        initial_errors=INITIAL_ERROR_COUNT,
        parked_rows=factor_model.PERSISTENT_ROW_COUNT,
        vector_rows=factor_model.ROW_COUNT,
        accounts=3,
        delay=settings.book.delay,
        candidates=parameters["candidate_count"],
        constituents=constituent_count,
        risk_pairs=len(settings.risk.confidence) * len(settings.risk.horizon),
        risk_history=max(settings.risk.horizon),
    )
    _set_pairs(state, settings)
    return state


def create_portfolio_bank(settings: Settings) -> StateArrays:
    """Return the calibrators of the selections' two tails, and of each risk horizon and level."""
    is_one_sided = isinstance(settings.tails, config.LowerTail | config.UpperTail)
    alphas = [round(1 - confidence, 12) for confidence in sorted(settings.risk.confidence)]
    tail = config.ACI(window=PORTFOLIO_WINDOW).to_fields(
        settings.alphas[0] / (2 - is_one_sided), scaled=True
    )
    levels = [config.ACI(RISK_GAMMA * alpha, RISK_WINDOW).to_fields(alpha) for alpha in alphas]
    window_count = interval.WINDOW_COUNT + len(settings.risk.horizon)
    calibrators = [tail] * interval.WINDOW_COUNT * len(alphas) + levels * len(settings.risk.horizon)
    bank = StateArrays(State, create_initial_rows(calibrators))
    sizes = compute_window_sizes(RISK_WINDOW)
    bank.reserve_capacity(windows=window_count, calibrators=len(calibrators), **sizes)
    bank["windows"]["capacity"][interval.WINDOW_COUNT :] = RISK_WINDOW
    bank["parameters"]["level_count"] = len(alphas)
    return bank
