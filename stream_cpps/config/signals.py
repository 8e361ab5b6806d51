"""The settings of buy, sell and abstain signals."""

from typing import Annotated, Any

from msgspec import Meta

from stream_cpps.config.base import OneOf, ValidatedStruct
from stream_cpps.config.calibrators import ACI, OnlineCalibrator
from stream_cpps.errors import SettingsError

Period = Annotated[int, Meta(ge=2, le=100_000)]


class Signals(ValidatedStruct, frozen=True):
    """A prediction set for each symbol's direction over the next `horizon` steps.

    Parameters
    ----------
    periods : sequence of int
        The inputs include the log price's distance from its mean over each of these.
    features : sequence of str
        The names of further numeric inputs, given with each tick or as columns.
    markup : float
        A return is up or down only if its absolute value exceeds this.
    ambiguous : float
        The position to take, toward the likelier class, when the set holds both.
    mondrian : bool
        Calibrate up and down separately, so that each is covered.
    calibrator : ACI, DtACI, PID or Rolling
    model : river classifier, optional
        Copied for each symbol, in place of the logistic regression.
    """

    periods: Annotated[tuple[Period, ...], Meta(max_length=1000)] = tuple(range(5, 276, 30))
    features: tuple[str, ...] = ()
    markup: Annotated[float, Meta(ge=0, lt=0.5)] = 0.0001
    ambiguous: Annotated[float, Meta(ge=0, le=1)] = 0.0
    mondrian: bool = False
    calibrator: OneOf[OnlineCalibrator] = ACI()
    model: Any = None

    def validate(self) -> None:
        if not self.inputs or len(set(self.inputs)) < len(self.inputs):
            raise SettingsError(
                f"Signals: periods is {self.periods} and features is {self.features}. Give at "
                "least one of them, and none twice."
            )
        is_usable = hasattr(self.model, "learn_one") and hasattr(self.model, "predict_proba_one")
        if self.model is not None and (isinstance(self.model, type) or not is_usable):
            raise SettingsError(
                f"Signals: model is {self.model!r}. Give a river classifier that has "
                "probabilities, in Python."
            )

    @property
    def inputs(self) -> list[str]:
        """The names of the model's inputs, in order."""
        return [*(f"distance_{period}" for period in self.periods), *self.features]
