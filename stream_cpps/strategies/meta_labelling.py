"""Meta-labelling: one model learns the direction, and another learns when to trade."""

from dataclasses import dataclass
from datetime import date
from typing import Annotated, Any

import numpy as np
import polars as pl
from msgspec import Meta
from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.config.signals import Signals
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.estimators import validation
from stream_cpps.estimators.batch_classifier import PredictionSets
from stream_cpps.evaluation.formatting import format_count, format_truncated_list
from stream_cpps.jit.record_types import FloatArray
from stream_cpps.strategies import features
from stream_cpps.strategies.backtest import Tester

with require_extra("learn"):
    from sklearn.base import clone
    from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier

MIN_TRAINING_ROWS = 200
VALIDATION_FRACTION = 0.25  # of the training period, on which seeds are compared


class MetaLabelling(config.ValidatedStruct, frozen=True, kw_only=True):
    """The parameters of a meta-labelling strategy, which `fit` trains.

    Parameters
    ----------
    alpha, forest, folds
        The cross-conformal filter. The default forest has 15 trees of depth 5.
    horizon, stop, take
        As for `Tester`.
    signals
        The inputs and the transaction cost (`markup`).
    booster
        A scikit-learn classifier for both models. The default is histogram gradient boosting.
    threshold, meta_threshold
        A trade requires each model's probability to exceed its threshold.
    seeds
        The number of strategies to train, and compare on the last quarter of the training period.
    """

    alpha: config.Probability = 0.1
    horizon: Annotated[int, Meta(ge=1, le=10_000)] = 5
    signals: Signals = Signals()
    stop: Annotated[float, Meta(gt=0)] | None = None
    take: Annotated[float, Meta(gt=0)] | None = None
    booster: Any = None
    forest: Any = None
    folds: Annotated[int, Meta(ge=2, le=100)] = 5
    threshold: Annotated[float, Meta(ge=0.5, lt=1)] = 0.5
    meta_threshold: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    seeds: Annotated[int, Meta(ge=1, le=1000)] = 1

    def validate(self) -> None:
        for model in (self.booster, self.forest):
            if model is not None:
                validation.check_sklearn_model(model)
        signals = self.signals
        if signals != Signals(
            signals.periods, signals.features, signals.markup, 0, signals.mondrian
        ):
            raise SettingsError(
                "Meta-labelling uses only periods, features, markup and mondrian of Signals, "
                f"got {signals!r}."
            )

    @property
    def tester(self) -> Tester:
        return Tester(self.horizon, self.signals.markup, self.stop, self.take)

    def fit(self, ticks: Any, forward: float | date = 0.3) -> Strategy:
        """Train on one symbol's steps before the forward period: a fraction, or a start date."""
        steps = features.to_steps(ticks, self.signals.features)
        if len(symbols := steps["symbol"].unique().sort().to_list()) > 1:
            names = format_truncated_list(symbols)
            raise InputError(f"Meta-labelling takes one symbol, got {names}. Use --only.")
        rows, start = self.prepare_rows(steps), features.find_forward_start([steps], forward)
        if self.seeds == 1:
            return self._train_strategy(rows, start, start, seed=0)
        split = round(start * (1 - VALIDATION_FRACTION))

        def compute_profit(strategy: Strategy) -> float:
            trades = self.tester.trade(strategy.generate_signals(rows[:start], split))
            return float(trades["balance"][-1]) if len(trades) else 0.0

        return max(
            (self._train_strategy(rows, split, start, seed) for seed in range(self.seeds)),
            key=compute_profit,
        )

    def prepare_rows(self, steps: pl.DataFrame) -> pl.DataFrame:
        """Add the inputs as one array per row, whether they are complete, and the return."""
        try:
            columns = steps.select(features.build_input_columns(self.signals))
        except pl.exceptions.InvalidOperationError:
            raise InputError(
                f"Signals' features must be numbers, got text in {self.signals.features}."
            ) from None
        matrix = np.ascontiguousarray(columns.to_numpy())
        return steps.select(
            "time", "symbol", "price", "high", "low",
            features.compute_realised_return(self.horizon),
            inputs=pl.Series(matrix), complete=pl.Series(np.isfinite(matrix).all(axis=1)),
        )  # fmt: skip

    def _train_strategy(self, rows: pl.DataFrame, end: int, forward: int, seed: int) -> Strategy:
        """Train on the rows whose label was known before row `end`."""
        labelled = rows[: max(end - self.horizon, 0)].with_columns(
            features.compute_direction_label(self.signals.markup)
        )
        samples = labelled.filter("complete", pl.col("label") != 0)
        if len(samples) < MIN_TRAINING_ROWS:
            raise InputError(
                f"The training period has {format_count(len(samples), 'row')} with complete inputs "
                f"and a return beyond the markup, but {MIN_TRAINING_ROWS} are required. "
                "Use more rows, shorter periods or a lower markup."
            )
        if samples["label"].n_unique() == 1:
            raise InputError(
                "The training period has one class: prices moved in one direction only. "
                "Use a longer history, or a shorter horizon."
            )
        X, y = samples["inputs"].to_numpy(), (samples["label"] > 0).cast(pl.Int64).to_numpy()
        forest = RandomForestClassifier(15, max_depth=5) if self.forest is None else self.forest
        sets = PredictionSets(
            _clone_with_seed(forest, seed), self.alpha, mondrian=self.signals.mondrian
        )
        probabilities, members = sets.cross_fit(
            X, y, folds=self.folds, gap=self.horizon
        ).predict_held_out()
        is_correct, is_single = probabilities.argmax(axis=1) == y, members.sum(axis=1) == 1
        if len(np.unique(y[is_correct])) < 2:
            raise InputError("The forest predicted only one class correctly. Use a longer history.")
        if is_single.all() or not is_single.any():
            raise InputError(
                f"{'Every' if is_single.any() else 'No'} training row's set has one class, so the "
                f"meta model has one label. Change alpha={self.alpha}."
            )
        booster = self.booster
        if booster is None:  # early stopping would shuffle overlapping rows
            booster = HistGradientBoostingClassifier(max_depth=4, early_stopping=False)
        main = _clone_with_seed(booster, seed).fit(X[is_correct], y[is_correct])
        meta = _clone_with_seed(booster, seed).fit(X, is_single.astype(np.int64))
        return Strategy(self, sets, main, meta, seed, rows, forward)


def _clone_with_seed(model: Any, seed: int) -> Any:
    """Return a clone with `seed` as its random state, and that of each pipeline step."""
    names = [name for name in model.get_params() if name.endswith(("random_state", "random_seed"))]
    if not names and type(model).__module__.startswith("catboost"):  # it lists only what was set
        names = ["random_seed"]
    return clone(model).set_params(**dict.fromkeys(names, seed))


@dataclass(frozen=True, eq=False, repr=False)
class Strategy:
    """The trained models, and the training and forward rows, split at `forward_start`."""

    config: MetaLabelling
    sets: PredictionSets
    main_model: Any
    meta_model: Any
    seed: int
    rows: pl.DataFrame
    forward_start: int

    def forward(self) -> pl.DataFrame:
        """Return the steps, with a signal for each in the forward period, and null before it."""
        return self.generate_signals(self.rows, self.forward_start)

    def predict(self, ticks: Any) -> pl.DataFrame:
        """Return steps of one symbol, each with a signal once its inputs are complete.

        Steps of the training period only fill the moving averages: their signals are in-sample.
        """
        rows = self.config.prepare_rows(features.to_steps(ticks, self.config.signals.features))
        in_sample = rows.with_row_index().join(
            self.rows[: self.forward_start], ["time", "price"], "semi"
        )
        return self.generate_signals(rows, max(in_sample["index"], default=-1) + 1)

    def generate_signals(self, rows: pl.DataFrame, start: int) -> pl.DataFrame:
        """The position comes from the two models, and the set and p-values from the forest."""
        indexed = rows.with_row_index()
        complete = indexed[start:].filter("complete")
        if complete.is_empty():
            raise InputError("No out-of-sample row has complete inputs. Pass more rows.")
        X = complete["inputs"].to_numpy()
        p_rise, p_trade = (
            model.predict_proba(X)[:, 1] for model in (self.main_model, self.meta_model)
        )
        members, p_values = self.sets.predict_set(X), self.sets.p_values(X)
        signals = {
            "index": complete["index"], "position": self.compute_positions(p_rise, p_trade),
            "down": members[:, 0], "up": members[:, 1],
            "probability": p_rise, "meta_probability": p_trade,
            "p_down": p_values[:, 0], "p_up": p_values[:, 1],
        }  # fmt: skip
        joined = indexed.join(pl.DataFrame(signals), "index", "left", maintain_order="left")
        return joined.drop("index", "inputs", "complete")

    def compute_positions(self, p_rise: NDArray[Any], p_trade: NDArray[Any]) -> FloatArray:
        """Return 1, -1 or 0 from the probabilities of the main model and the meta model."""
        p_rise, p_trade = p_rise.astype(float), p_trade.astype(float)
        side = (p_rise > self.config.threshold) * 1.0 - (1 - p_rise > self.config.threshold)
        return np.where(p_trade > self.config.meta_threshold, side, 0.0)
