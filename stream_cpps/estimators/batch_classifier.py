"""Prediction sets around a scikit-learn classifier: split, cross and prefit."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import NDArray

from stream_cpps.common.optional_dependencies import require_extra
from stream_cpps.config import OnlineCalibrator
from stream_cpps.core.conformal.score_window import compute_conformal_rank
from stream_cpps.errors import InputError, SettingsError, UserError
from stream_cpps.estimators import validation
from stream_cpps.estimators.conformity_scores import CALIBRATION_DRAW, PREDICTION_DRAW, Score
from stream_cpps.estimators.quantile import conformal_quantile
from stream_cpps.jit.record_types import FloatArray

with require_extra("learn"):
    from sklearn.base import BaseEstimator, ClassifierMixin, clone
    from sklearn.utils import _safe_indexing as select_rows  # public API, despite its name

if TYPE_CHECKING:
    from stream_cpps.estimators.online_classifier import ConformalClassifier

BoolArray = NDArray[np.bool_]
IntArray = NDArray[np.int64]


@dataclass
class _Fold:
    """A fitted model, and its results on held-out rows."""

    model: Any
    probabilities: FloatArray
    label_indexes: IntArray  # columns of `probabilities`
    scores: FloatArray  # of the true classes
    mondrian: bool

    @cached_property
    def sorted_scores(self) -> list[FloatArray]:
        """The calibration scores that apply to each class."""
        classes = range(self.probabilities.shape[1])
        if self.mondrian:
            return [np.sort(self.scores[self.label_indexes == index]) for index in classes]
        return [np.sort(self.scores)] * len(classes)


class PredictionSets(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Sets that contain the true class with probability `1 - alpha`, for exchangeable rows.

    Call `fit`, `cross_fit` or `calibrate`, with rows in time order. Results have a column for
    each of `classes_`.

    Parameters
    ----------
    model
        A scikit-learn classifier or pipeline with `predict_proba`.
    alpha, score, mondrian, allow_empty, seed
        As for `ConformalClassifier`.

    Examples
    --------
    >>> from sklearn.linear_model import LogisticRegression
    >>> sets = PredictionSets(LogisticRegression()).fit([[-1.0], [1.0]] * 50, ["down", "up"] * 50)
    >>> sets.predict_set([[2.0]]).tolist()
    [[False, True]]
    """

    classes_: NDArray[Any]

    def __init__(
        self,
        model: Any,
        alpha: float = 0.1,
        score: Score | None = None,
        mondrian: bool = False,
        allow_empty: bool = True,
        seed: int | None = 0,
    ) -> None:
        # `clone` requires unmodified arguments, and `score` is also the name of a method.
        self.model, self.alpha, self._score = model, alpha, score
        self.mondrian, self.allow_empty, self.seed = mondrian, allow_empty, seed
        self._folds: list[_Fold] = []
        self._check_parameters()

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {**super().get_params(deep), "score": self._score}

    def set_params(self, **params: Any) -> Self:
        self._score = params.pop("score", self._score)
        super().set_params(**params)
        self._check_parameters()
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return bool(self._folds)

    def fit(self, X: Any, y: Any, *, holdout: float = 0.25, gap: int = 0) -> Self:
        """Fit a clone of the model on the earlier rows, and calibrate on the last `holdout`.

        `gap` rows between the two are dropped. If labels overlap, set it to their horizon.
        """
        holdout_count = round(validation.check_fraction("holdout", holdout) * len(y))
        return self._fit_folds(X, y, [len(y) - holdout_count, len(y)], gap)

    def cross_fit(self, X: Any, y: Any, *, folds: int = 5, gap: int = 0) -> Self:
        """Calibrate on each contiguous fold, with a clone of the model fitted on the other rows.

        `gap` rows on each side of the fold are dropped.
        """
        if not 2 <= folds <= len(y):
            raise SettingsError(f"folds must be from 2 to the row count, {len(y)}, got {folds!r}.")
        return self._fit_folds(X, y, [len(y) * k // folds for k in range(folds + 1)], gap)

    def calibrate(self, X: Any, y: Any) -> Self:
        """Calibrate an already fitted model on out-of-sample rows."""
        if not hasattr(self.model, "classes_"):
            raise SettingsError("model is not fitted. Fit it first, or use fit or cross_fit.")
        model_classes = self.model.classes_
        labels = self._reset_calibration(X, y, len(y), model_classes)
        if len(self.classes_) > len(model_classes):  # a new class may be rare, a renamed one is not
            label_classes = np.unique(labels).tolist()
            is_renamed = not set(model_classes.tolist()) <= set(label_classes)
            if is_renamed and np.isin(labels, model_classes, invert=True).mean() > self.alpha:
                raise InputError(
                    f"y has the classes {label_classes}, but model was fitted on "
                    f"{model_classes.tolist()}. Use the same labels."
                )
        self._folds = [self._calibrate_fold(self.model, X, labels)]
        return self

    def predict_proba(self, X: Any) -> FloatArray:
        """Return the mean of the fitted models' probabilities."""
        return np.asarray(np.mean(self._predict_by_fold(X), axis=0))

    def predict(self, X: Any) -> NDArray[Any]:
        """Return each row's most probable class."""
        indexes = self.predict_proba(X).argmax(axis=1)
        return np.asarray(self.classes_[indexes])

    def predict_set(self, X: Any) -> BoolArray:
        """Return, for each row and class, whether the class is in the set."""
        fold_scores = self._score_by_fold(X, redraw=True)
        if len(fold_scores) > 1:
            below, counts = self._count_below(fold_scores)
            ranks = [compute_conformal_rank(count, self.alpha) for count in counts.tolist()]
            sets: BoolArray = below < ranks
        else:  # the same rule, without a binary search
            sets = fold_scores[0] <= self._compute_thresholds()
        if not self.allow_empty and len(empty := np.flatnonzero(~sets.any(axis=1))):
            sets[empty, self.predict_proba(select_rows(X, empty)).argmax(axis=1)] = True
        return sets

    def p_values(self, X: Any) -> FloatArray:
        """Return each class's p-value. A class is in the set if that exceeds `alpha`.

        A randomised score reuses the draws of the last `predict_set`, if the row counts are equal.
        """
        below, counts = self._count_below(self._score_by_fold(X, redraw=False))
        return np.asarray((counts + 1 - below) / (counts + 1))

    def predict_held_out(self) -> tuple[FloatArray, BoolArray]:
        """Return each calibration row's out-of-fold probabilities and set.

        The thresholds are in-sample for these rows, so their coverage is not a test.
        """
        probabilities = np.concatenate([fold.probabilities for fold in self._fitted_folds])
        draws = self._draw_uniforms(len(probabilities), PREDICTION_DRAW)
        scores = self._conformity_score.score_matrix(probabilities, draws)
        return probabilities, scores <= self._compute_thresholds()

    def to_stream(self, calibrator: OnlineCalibrator | None = None) -> ConformalClassifier:
        """Return an online classifier that starts from these scores. Its model stays fixed."""
        from stream_cpps.estimators.frozen_classifier import FrozenClassifier
        from stream_cpps.estimators.online_classifier import ConformalClassifier

        label_indexes, scores = self._concatenate_folds()
        stream = ConformalClassifier(
            FrozenClassifier(self, getattr(self._fitted_folds[0].model, "feature_names_in_", None)),
            self.alpha, self._score, self.mondrian, self.allow_empty, calibrator, self.seed,
        )  # fmt: skip
        stream._load_scores(self.classes_[label_indexes].tolist(), scores.tolist())
        return stream

    def _check_parameters(self) -> None:
        validation.check_sklearn_model(self.model)
        validation.check_fraction("alpha", self.alpha)
        validation.check_score(self._score)

    @property
    def _conformity_score(self) -> Score:
        return validation.check_score(self._score)

    @property
    def _fitted_folds(self) -> list[_Fold]:
        if not self._folds:
            raise UserError("PredictionSets is not fitted. Call fit, cross_fit or calibrate first.")
        return self._folds

    def _reset_calibration(
        self, X: Any, y: Any, score_count: int, model_classes: Any = None
    ) -> NDArray[Any]:
        """Validate `X` and `y`, set `classes_`, and return `y` as an array."""
        labels, row_count = np.asarray(y), X.shape[0] if hasattr(X, "shape") else len(X)
        if labels.shape != (row_count,):
            raise InputError(
                f"y must have one label for each of {row_count} rows, got shape {labels.shape}."
            )
        if labels.dtype.kind in "fO":
            for label in set(labels.tolist()):
                validation.check_label(label)
        if compute_conformal_rank(score_count, self.alpha) > score_count:
            raise InputError(
                f"{score_count} rows are too few to calibrate at alpha={self.alpha:g}: every set "
                "would contain every class. Pass more rows, or raise alpha."
            )
        self._folds, self._generator = [], np.random.default_rng(self.seed)
        self._last_draws: FloatArray | float = PREDICTION_DRAW
        self.classes_ = (
            np.unique(labels) if model_classes is None else np.union1d(model_classes, labels)
        )
        return labels

    def _fit_folds(self, X: Any, y: Any, edges: list[int], gap: int) -> Self:
        if gap < 0:
            raise SettingsError(f"gap must be a row count of 0 or more, got {gap!r}.")
        labels, folds = self._reset_calibration(X, y, edges[-1] - edges[0]), []
        for start, end in pairwise(edges):
            train, held_out = np.r_[0 : start - gap, end + gap : len(labels)], np.arange(start, end)
            if (class_count := len(np.unique(labels[train]))) < 2:
                raise InputError(
                    f"The {len(train)} training rows have {'one' if class_count else 'no'} class. "
                    "Pass more rows, with at least two classes, or a smaller gap."
                )
            model = clone(self.model).fit(select_rows(X, train), labels[train])
            folds.append(self._calibrate_fold(model, select_rows(X, held_out), labels[held_out]))
        self._folds = folds
        return self

    def _calibrate_fold(self, model: Any, X: Any, labels: NDArray[Any]) -> _Fold:
        probabilities, indexes = self._predict_padded(model, X), self.classes_.searchsorted(labels)
        draws = self._draw_uniforms(len(labels), CALIBRATION_DRAW)
        scores = self._conformity_score.score_labels(probabilities, indexes[:, None], draws).ravel()
        return _Fold(model, probabilities, indexes, scores, self.mondrian)

    def _predict_padded(self, model: Any, X: Any) -> FloatArray:
        """Return the probabilities of `model`, with 0 for each class that it was not fitted on."""
        probabilities = np.asarray(model.predict_proba(X), np.float64)
        if np.array_equal(model.classes_, self.classes_):
            return probabilities
        padded = np.zeros((len(probabilities), len(self.classes_)))
        padded[:, self.classes_.searchsorted(model.classes_)] = probabilities
        return padded

    def _predict_by_fold(self, X: Any) -> list[FloatArray]:
        return [self._predict_padded(fold.model, X) for fold in self._fitted_folds]

    def _draw_uniforms(self, row_count: int, default: float) -> FloatArray | float:
        return (
            self._generator.random((row_count, 1)) if self._conformity_score.randomised else default
        )

    def _score_by_fold(self, X: Any, redraw: bool) -> list[FloatArray]:
        matrices = self._predict_by_fold(X)
        if redraw or np.shape(self._last_draws) != (len(matrices[0]), 1):
            self._last_draws = self._draw_uniforms(len(matrices[0]), PREDICTION_DRAW)
        return [
            self._conformity_score.score_matrix(matrix, self._last_draws) for matrix in matrices
        ]

    def _count_below(self, fold_scores: list[FloatArray]) -> tuple[IntArray, IntArray]:
        """Return the count of calibration scores below each new score, and the count per class.

        Scores are compared within their fold, as in cross-conformal prediction.
        """
        below = np.zeros(fold_scores[0].shape, np.int64)
        counts = np.zeros(len(self.classes_), np.int64)
        for fold, scores in zip(self._folds, fold_scores, strict=True):
            for index, calibration_scores in enumerate(fold.sorted_scores):
                below[:, index] += calibration_scores.searchsorted(scores[:, index])
                counts[index] += len(calibration_scores)
        return below, counts

    def _concatenate_folds(self) -> tuple[IntArray, FloatArray]:
        label_indexes = np.concatenate([fold.label_indexes for fold in self._fitted_folds])
        return label_indexes, np.concatenate([fold.scores for fold in self._folds])

    def _compute_thresholds(self) -> list[float] | float:
        label_indexes, scores = self._concatenate_folds()
        if not self.mondrian:
            return conformal_quantile(scores, self.alpha)
        classes = range(len(self.classes_))
        return [conformal_quantile(scores[label_indexes == index], self.alpha) for index in classes]
