"""A fitted batch model, as a river classifier that is never updated."""

from typing import Any

import numpy as np
import polars as pl
from river import base

from stream_cpps.errors import InputError


class FrozenClassifier(base.Classifier):
    """Selects features by name if `model` was fitted on named `columns`, else by position."""

    def __init__(self, model: Any, columns: Any = None) -> None:
        self.model, self.columns = model, columns

    @property
    def _multiclass(self) -> bool:
        return True

    def learn_one(self, x: dict[Any, Any], y: Any) -> None:
        """Do not update the model."""

    def predict_proba_one(self, x: dict[Any, Any], **kwargs: Any) -> dict[Any, float]:
        row: Any
        if self.columns is None:
            row = np.array([list(x.values())])
        elif missing := [name for name in self.columns if name not in x]:
            raise InputError(f"x has no feature {missing[0]!r}, which the model was fitted on.")
        else:
            row = pl.DataFrame({name: [x[name]] for name in self.columns})
        probabilities = self.model.predict_proba(row)[0].tolist()
        return dict(zip(self.model.classes_.tolist(), probabilities, strict=True))
