"""Everything that the kernels read and write, as named tables with named dimensions.

A symbol has a small record for good, a series (its models) until it is evicted, and a slot among
the assets while it is live. The first series belong to the candidate portfolios.
"""

from typing import Annotated

from stream_cpps.core import buffers
from stream_cpps.core.clock import Clock, TimestampJump
from stream_cpps.core.conformal.calibrators import CalibratorState
from stream_cpps.core.conformal.score_window import ScoreWindow
from stream_cpps.core.detectors import DetectorState
from stream_cpps.core.forecasting import direction
from stream_cpps.core.forecasting.ar1 import AR1State
from stream_cpps.core.ingest import LastTick
from stream_cpps.core.interval_stage import PendingInterval, SeriesState
from stream_cpps.core.parameters import KernelParameters, Pair
from stream_cpps.core.portfolio.accounting import Account, BookLimits, PortfolioState, Position
from stream_cpps.core.portfolio.allocation import RuleParameters
from stream_cpps.core.portfolio.assets import Asset, SymbolRecord
from stream_cpps.core.portfolio.candidates import Candidate, Constituent
from stream_cpps.core.portfolio.factor_model import FactorModel
from stream_cpps.core.portfolio.heap import RankedAsset
from stream_cpps.core.portfolio.risk import PendingRisk, RiskState
from stream_cpps.core.portfolio.rounds import RoundState
from stream_cpps.core.volatility.covariates import CovariateModel
from stream_cpps.core.volatility.ewma_mixture import VolatilityState
from stream_cpps.core.volatility.features import FeatureModel, Regressor
from stream_cpps.core.volatility.scales import ScaleParameters
from stream_cpps.core.volatility.seasonality import SeasonalModel
from stream_cpps.core.volatility.session_breaks import SessionBreak, SessionState
from stream_cpps.jit.record_types import Array1D, Array2D
from stream_cpps.jit.state_pointer import StatePointerType


class IngestState:
    clock: Clock
    timestamp_jumps: Annotated[Array1D[TimestampJump], "timestamp_jumps"]
    last_ticks: Annotated[Array1D[LastTick], "symbols"]
    last_features: Annotated[Array2D[float], "symbols", "features"]
    open_bars: Annotated[Array1D[int], "symbols"]  # in the order of their first tick in the bar


class SeriesTables:
    """Each has the same number of rows for every series."""

    series: Annotated[Array1D[SeriesState], "series"]
    pending_intervals: Annotated[Array2D[PendingInterval], "series", "pending"]  # ring buffers
    forecasters: Annotated[Array1D[AR1State], "series"]
    volatility: Annotated[Array1D[VolatilityState], "series"]
    seasonality: Annotated[Array1D[SeasonalModel], "series"]
    sessions: Annotated[Array1D[SessionState], "series"]
    session_breaks: Annotated[Array2D[SessionBreak], "series", "session_breaks"]
    feature_models: Annotated[Array2D[FeatureModel], "series", "scale_features"]
    regressors: Annotated[Array2D[Regressor], "series", "regressors"]
    covariates: Annotated[Array1D[CovariateModel], "series"]
    detectors: Annotated[Array1D[DetectorState], "series"]
    initial_errors: Annotated[Array2D[float], "series", "initial_errors"]
    forecaster_snapshots: Annotated[Array1D[AR1State], "series"]  # these four precede an outlier
    volatility_snapshots: Annotated[Array1D[VolatilityState], "series"]
    covariate_snapshots: Annotated[Array1D[CovariateModel], "series"]
    detector_snapshots: Annotated[Array1D[DetectorState], "series"]
    windows: Annotated[Array1D[ScoreWindow], "windows"]  # per series, horizon and tail
    score_buffer: Annotated[Array2D[float], "windows", "window"]  # a ring buffer
    calibrators: Annotated[Array1D[CalibratorState], "calibrators"]  # per window and level

    signal_step_counts: Annotated[Array1D[int], "signal_series"]
    log_prices: Annotated[Array2D[float], "signal_series", "signal_history"]  # a ring buffer
    log_price_sums: Annotated[Array2D[float], "signal_series", "signal_periods"]
    input_moments: Annotated[Array2D[direction.InputMoments], "signal_series", "signal_inputs"]
    logistic_weights: Annotated[Array2D[float], "signal_series", "signal_weights"]
    pending_inputs: Annotated[Array2D[float], "signal_series", "signal_pending_inputs"]
    pending_sets: Annotated[Array2D[direction.IssuedSet], "signal_series", "horizon"]

    last_intervals: Annotated[Array1D[buffers.Step], "series"]
    parked_assets: Annotated[Array1D[Asset], "series"]  # of a symbol that has no slot
    parked_vectors: Annotated[Array2D[float], "series", "parked_rows"]


class PortfolioTables:
    rounds: RoundState
    symbol_records: Annotated[Array1D[SymbolRecord], "symbols"]
    assets: Annotated[Array1D[Asset], "assets"]
    factor_model: FactorModel
    vectors: Annotated[Array2D[float], "vector_rows", "assets"]

    portfolio: PortfolioState
    accounts: Annotated[Array1D[Account], "accounts"]
    positions: Annotated[Array1D[Position], "assets"]
    has_orders: Annotated[Array1D[bool], "delay"]
    orders: Annotated[Array2D[float], "delay", "assets"]
    candidates: Annotated[Array1D[Candidate], "candidates"]
    constituents: Annotated[Array2D[Constituent], "candidates", "constituents"]

    risk: RiskState
    pending_risks: Annotated[Array1D[PendingRisk], "risk_history"]  # these three are ring buffers
    past_units: Annotated[Array2D[float], "risk_history", "assets"]
    past_var: Annotated[Array2D[float], "risk_history", "risk_pairs"]


class EventBuffers:
    """Empty between calls, unless an error held events back."""

    cursors: buffers.BufferCursors
    steps: Annotated[Array1D[buffers.Step], "steps"]
    signals: Annotated[Array1D[direction.SignalRecord], "signal_steps"]  # row for row with `steps`
    alerts: Annotated[Array1D[buffers.AlertRecord], "alerts"]
    selections: Annotated[Array1D[buffers.SelectionRecord], "selections"]
    selection_weights: Annotated[Array1D[buffers.WeightRecord], "selection_weights"]
    risks: Annotated[Array1D[buffers.RiskRecord], "risks"]
    contributions: Annotated[Array1D[buffers.ContributionRecord], "contributions"]


class PersistentState(IngestState, SeriesTables, PortfolioTables, EventBuffers):
    """The tables that a checkpoint stores."""


class Access:
    mode: int  # non-zero while a call is in progress: see `engine.concurrency`
    accepts_ticks: bool  # else Python must first check the unit of times and link the stages


class StageAddresses:
    signals: int
    intervals: int
    portfolio: int


class State(PersistentState):
    """Adds what is derived from the settings or from the stored tables."""

    access: Access
    parameters: KernelParameters
    pairs: Annotated[Array1D[Pair], "pairs"]
    risk_pairs: Annotated[Array1D[Pair], "risk_pairs"]  # here `row` is the index of the nth event
    scale: ScaleParameters
    rule: RuleParameters
    limits: BookLimits
    signal_parameters: direction.SignalParameters
    periods: Annotated[Array1D[int], "signal_periods"]
    stages: StageAddresses
    blank_asset: Asset
    blank_position: Position

    sorted_scores: Annotated[Array2D[float], "windows", "sorted_window"]  # largest first
    tick_features: Annotated[Array1D[float], "features"]  # of the tick being ingested
    step_features: Annotated[Array2D[float], "steps", "features"]
    signal_inputs: Annotated[Array2D[float], "signal_steps", "signal_inputs"]
    grouped_steps: Annotated[Array1D[int], "steps"]  # indexes of `steps`, grouped by series
    group_ends: Annotated[Array1D[int], "series"]
    ranked_assets: Annotated[Array1D[RankedAsset], "ranked_assets"]
    risk_outcomes: Annotated[Array1D[buffers.RiskRecord], "risk_pairs"]
    candidate_step: buffers.Step


STATE = StatePointerType(State)
