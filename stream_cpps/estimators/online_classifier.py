"""Prediction sets around a river classifier."""

import math
import random
from collections.abc import Iterable, Iterator
from typing import Any

from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.config import OnlineCalibrator
from stream_cpps.core.conformal.bank import CalibratorBank, query_p_value, update_threshold
from stream_cpps.errors import InputError
from stream_cpps.estimators import validation
from stream_cpps.estimators.conformity_scores import APS, CALIBRATION_DRAW, PREDICTION_DRAW, Score
from stream_cpps.estimators.pending_predictions import PendingPredictions

with require_extra("learn"):
    from river import base

Features = dict[Any, Any]
# The probabilities, the draw, the scores, and the classes within their thresholds.
Prediction = tuple[dict[Any, float], float, dict[Any, float], set[Any]]


class ConformalClassifier(base.Wrapper[Any], base.Classifier):
    """Prediction sets whose long-run coverage is `1 - alpha`, calibrated online.

    Parameters
    ----------
    model
        A river classifier or pipeline with `predict_proba_one`.
    alpha
        The target miscoverage.
    score
        The conformity score: `LAC()` (the default), `APS()` or `RAPS()`.
    mondrian
        Calibrate each class separately, so that rare classes are covered too.
    allow_empty
        With False, an empty set gets the most probable class, and coverage exceeds the target.
    calibrator
        `ACI()` (the default), `DtACI()`, `PID()` or `Rolling()`.
    seed
        For the random draws of APS and RAPS.

    Examples
    --------
    >>> from river.linear_model import LogisticRegression
    >>> model = ConformalClassifier(LogisticRegression())
    >>> for sign in [-1.0, 1.0] * 50:
    ...     model.learn_one({"momentum": sign}, sign > 0)
    >>> model.predict_set_one({"momentum": 2.0})
    {True}
    """

    def __init__(
        self,
        model: Any,
        alpha: float = 0.1,
        score: Score | None = None,
        mondrian: bool = False,
        allow_empty: bool = True,
        calibrator: OnlineCalibrator | None = None,
        seed: int | None = 0,
    ) -> None:
        self.model = validation.check_river_model(model)
        self.alpha = validation.check_fraction("alpha", alpha)
        self.score = validation.check_score(score)
        self.mondrian = mondrian
        self.allow_empty = allow_empty
        self.calibrator = validation.check_calibrator(calibrator)
        self.seed = seed
        self._random = random.Random(seed) if self.score.randomised else None
        self._has_fixed_draws = isinstance(self.score, APS) and not self.score.randomised
        self._draw = self._draw_uniform()
        self._pending = PendingPredictions()
        self._bank = CalibratorBank(self.calibrator.to_fields(self.alpha))
        self._calibrator_indexes: dict[Any, int] = {}  # by class
        self._thresholds: list[float] = []  # by calibrator index

    @property
    def _wrapped_model(self) -> Any:
        return self.model

    @classmethod
    def _unit_test_params(cls) -> Iterator[dict[str, Any]]:
        from river import linear_model, preprocessing

        yield {"model": preprocessing.StandardScaler() | linear_model.LogisticRegression()}

    def predict_proba_one(self, x: Features, **kwargs: Any) -> Any:
        return self.model.predict_proba_one(x, **kwargs)

    def predict_one(self, x: Features, **kwargs: Any) -> Any:
        return self.model.predict_one(x, **kwargs)

    def predict_set_one(self, x: Features, **kwargs: Any) -> set[Any]:
        """Return the prediction set for `x`. `learn_one` will score this set."""
        self._draw = self._draw_uniform()
        probabilities, _, _, members = prediction = self._compute_prediction(x, kwargs)
        self._pending.add(x, prediction)
        if members or self.allow_empty or not probabilities:
            return members.copy()
        return {max(probabilities, key=probabilities.__getitem__)}

    def p_values_one(self, x: Features, **kwargs: Any) -> dict[Any, float]:
        """Return each class's p-value, under the same draw as the last set."""
        return {
            label: query_p_value.call(self._bank.address, self._calibrator_indexes[label], score)
            for label, score in self._compute_prediction(x, kwargs)[2].items()
        }

    def learn_one(self, x: Features, y: Any, **kwargs: Any) -> None:
        """Update the calibrator with the set that was predicted for `x`, then the model."""
        if y not in self._calibrator_indexes:
            self._register_classes([y])
        prediction = self._pending.pop(x)
        if prediction is None:
            self._draw = self._draw_uniform()
            prediction = self._compute_prediction(x, {})
        probabilities, draw, scores, members = prediction
        if y not in scores or self._has_fixed_draws:
            draw = draw if self._random else CALIBRATION_DRAW
            scores = self.score.score_row({y: 0.0} | probabilities, draw)
        index = self._calibrator_indexes[y]
        self._thresholds[index] = update_threshold.call(
            self._bank.address, index, scores[y], True, y not in members
        )
        self.model.learn_one(x, y, **kwargs)

    def _load_scores(self, labels: list[Any], scores: list[float]) -> None:
        """Fill the score windows from calibration rows, oldest first."""
        self._register_classes(labels)
        for label, score in zip(labels, scores, strict=True):
            index = self._calibrator_indexes[label]
            self._thresholds[index] = update_threshold.call(
                self._bank.address, index, score, False, False
            )

    def _draw_uniform(self) -> float:
        return self._random.random() if self._random else PREDICTION_DRAW

    def _compute_prediction(self, x: Features, kwargs: dict[str, Any]) -> Prediction:
        try:
            probabilities = self.model.predict_proba_one(x, **kwargs)
        except (NotImplementedError, AttributeError) as error:
            if getattr(error, "name", "predict_proba_one") != "predict_proba_one":
                raise
            raise validation.create_no_probabilities_error(self.model) from None
        indexes, thresholds = self._calibrator_indexes, self._thresholds
        if probabilities.keys() != indexes.keys():
            self._register_classes(probabilities)
            probabilities = dict.fromkeys(indexes, 0.0) | probabilities
        scores = self.score.score_row(probabilities, self._draw)
        # A diverged model predicts NaN, which excludes no class.
        members = set()
        for label, score in scores.items():
            if not score > thresholds[indexes[label]]:
                members.add(label)
        return probabilities, self._draw, scores, members

    def _check_new_label(self, label: Any) -> None:
        validation.check_label(label)
        # River's binary models predict True and False even if trained on -1 and 1.
        classes = [*self._calibrator_indexes, label]
        is_binary = not getattr(self.model, "_multiclass", True)
        if is_binary and len(classes) > 2 and any(isinstance(value, bool) for value in classes):
            unsupported = next(value for value in classes if value not in (False, True))
            raise InputError(
                f"y is {unsupported!r}, but this model supports only True and False. Use those "
                "labels, or a multiclass model, such as SoftmaxRegression."
            )

    def _register_classes(self, labels: Iterable[Any]) -> None:
        """Assign a calibrator to each new class."""
        for label in labels:
            if label not in self._calibrator_indexes:
                self._check_new_label(label)
            index = self._calibrator_indexes.setdefault(
                label, len(self._calibrator_indexes) if self.mondrian else 0
            )
            if index == len(self._thresholds):
                self._bank.reserve(index + 1)
                self._thresholds.append(math.inf)
