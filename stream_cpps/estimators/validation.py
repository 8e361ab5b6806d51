"""Validation of the estimators' arguments."""

from numbers import Real
from typing import Any

from stream_cpps import config
from stream_cpps.config import OnlineCalibrator
from stream_cpps.errors import InputError, SettingsError
from stream_cpps.estimators.conformity_scores import LAC, Score


def check_fraction(name: str, value: Any) -> float:
    if not (isinstance(value, Real) and 0 < float(value) < 1):
        raise SettingsError(f"{name} must be between 0 and 1, such as 0.1, got {value!r}.")
    return float(value)


def check_score(score: Any) -> Score:
    if not isinstance(score, Score | None):
        raise SettingsError(f"score must be LAC(), APS() or RAPS(), got {score!r}.")
    return score or LAC()


def check_calibrator(value: Any) -> OnlineCalibrator:
    if not isinstance(value, OnlineCalibrator | None):
        raise SettingsError(
            f"calibrator must be ACI(), DtACI(), PID() or Rolling(), got {value!r}."
        )
    return value or config.ACI()


def check_river_model(model: Any) -> Any:
    if isinstance(model, type) or not hasattr(model, "learn_one"):
        raise SettingsError(
            f"model must be a river estimator or pipeline, got {model!r}. "
            "For a scikit-learn classifier, use PredictionSets."
        )
    return model


def check_sklearn_model(model: Any) -> Any:
    if isinstance(model, type):
        raise SettingsError(f"{model.__name__} is a class. Pass an instance: {model.__name__}().")
    if hasattr(model, "predict_proba"):
        return model
    if hasattr(model, "learn_one"):
        raise SettingsError(
            f"{type(model).__name__} is a river model. Pass a scikit-learn classifier, "
            "or use ConformalClassifier."
        )
    raise create_no_probabilities_error(model)


def check_label(label: Any) -> None:
    if label is None or label != label:  # noqa: PLR0124 (NaN)
        raise InputError(f"y must be a class label, got {label!r}. Drop the unlabelled rows.")


def create_no_probabilities_error(model: Any) -> SettingsError:
    return SettingsError(
        f"{type(model).__name__} predicts no probabilities, which prediction sets require. "
        "Use a probabilistic classifier, such as LogisticRegression."
    )
