"""Conformity scores of classes. A prediction set holds those at or below a threshold."""

from typing import Annotated, Any

import numpy as np
from msgspec import Meta
from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.jit.record_types import FloatArray

# The value of `u` in APS and RAPS with `randomised=False`.
PREDICTION_DRAW, CALIBRATION_DRAW = 0.0, 1.0


class LAC(config.ValidatedStruct, frozen=True):
    """The conformity score `1 - p`, which gives the smallest sets on average."""

    @property
    def randomised(self) -> bool:
        return False

    def score_row(self, probabilities: dict[Any, float], draw: float) -> dict[Any, float]:
        return {label: 1.0 - p for label, p in probabilities.items()}

    def score_matrix(self, probabilities: FloatArray, draws: FloatArray | float) -> FloatArray:
        return 1.0 - probabilities

    def score_labels(
        self, probabilities: FloatArray, label_indexes: NDArray[Any], draws: FloatArray | float
    ) -> FloatArray:
        return 1.0 - np.take_along_axis(probabilities, label_indexes, axis=1)


class APS(config.ValidatedStruct, frozen=True):
    """The conformity score: the mass of all more probable classes, plus `u` times the class's own.

    Ties are ranked in class order.

    Parameters
    ----------
    randomised
        Draw `u` uniformly. With False, `u` is 1 in calibration and 0 in prediction, so a set
        includes the class that crosses the threshold, and coverage exceeds `1 - alpha`.
    """

    randomised: bool = True

    def _compute_score(self, p: Any, mass_above: Any, rank: Any, draw: Any) -> Any:
        """Score scalars or arrays: `p = 1` scores 0, and `p = 0` scores 2."""
        return (mass_above + draw * p + (p <= 0.0)) * (p < 1.0)

    def score_row(self, probabilities: dict[Any, float], draw: float) -> dict[Any, float]:
        scores: dict[Any, float] = {}
        mass_above = 0.0
        for label in sorted(probabilities, key=probabilities.__getitem__, reverse=True):
            p = probabilities[label]
            scores[label] = self._compute_score(p, mass_above, len(scores) + 1, draw)
            mass_above += p
        return scores

    def score_matrix(self, probabilities: FloatArray, draws: FloatArray | float) -> FloatArray:
        shape = _, class_count = probabilities.shape
        order: NDArray[Any] = np.argsort(-probabilities, axis=1, kind="stable")
        order += np.arange(0, probabilities.size, class_count)[:, None]
        ranked, mass_above, scores = probabilities.take(order), np.zeros(shape), np.empty(shape)
        np.cumsum(ranked[:, :-1], axis=1, out=mass_above[:, 1:])
        scores.put(
            order, self._compute_score(ranked, mass_above, np.arange(class_count) + 1, draws)
        )
        return scores

    def score_labels(
        self, probabilities: FloatArray, label_indexes: NDArray[Any], draws: FloatArray | float
    ) -> FloatArray:
        """Score one class per row, without sorting. `label_indexes` has shape (rows, 1)."""
        p = np.take_along_axis(probabilities, label_indexes, axis=1)
        is_earlier = np.arange(probabilities.shape[1]) < label_indexes
        is_above = (probabilities > p) | ((probabilities == p) & is_earlier)
        mass_above = np.einsum("ij,ij->i", probabilities, is_above)[:, None]
        rank = is_above.sum(axis=1, keepdims=True) + 1
        return np.asarray(self._compute_score(p, mass_above, rank, draws))


class RAPS(APS, frozen=True):
    """The APS score, plus `penalty * max(rank - free, 0)`. The most probable class has rank 1."""

    penalty: Annotated[float, Meta(ge=0, le=1e6)] = 0.01
    free: Annotated[int, Meta(ge=0)] = 1

    def _compute_score(self, p: Any, mass_above: Any, rank: Any, draw: Any) -> Any:
        excess_rank = (rank - self.free) * (rank > self.free)
        return (mass_above + draw * p + (p <= 0.0) + self.penalty * excess_rank) * (p < 1.0)


Score = LAC | APS
