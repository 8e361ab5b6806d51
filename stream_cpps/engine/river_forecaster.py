"""A copy of the user's river regressor for each symbol."""

import copy
import math
import sys
from collections import deque
from typing import Any

from stream_cpps import config
from stream_cpps.common.limits import MAX_PRICE
from stream_cpps.config.settings import Settings
from stream_cpps.core import buffers
from stream_cpps.core.state import STATE, State
from stream_cpps.errors import SettingsError
from stream_cpps.jit import python_objects as py
from stream_cpps.jit.compiler import entry_point
from stream_cpps.jit.python_objects import OBJECT
from stream_cpps.jit.state_pointer import StateArrays


@entry_point(STATE, OBJECT, OBJECT)
def _forecast_steps(state: State, update_model: Any, errors: Any) -> None:
    """Call `update_model` on each new step. Where it raises, append the error to `errors`."""
    cursors = state.cursors
    for index in range(cursors.forecaster_hook, cursors.steps):
        step = state.steps[index]
        if step.kind == buffers.PRICE:
            forecast = py.call_for_float(
                update_model, errors,
                step.series, step.simple_return, step.adjusted_price, step.tick_index,
            )  # fmt: skip
            if math.isnan(step.forecast):
                # A diverged or missing forecast must not reach the score window.
                step.forecast = forecast if abs(forecast) < MAX_PRICE else 0.0
    cursors.forecaster_hook = cursors.steps


def _is_regressor(model: Any) -> bool:
    if hasattr(model, "steps"):  # a pipeline
        return _is_regressor(list(model.steps.values())[-1])
    has_methods = hasattr(model, "learn_one") and hasattr(model, "predict_one")
    return has_methods and not isinstance(model, type) and not hasattr(model, "predict_proba_one")


class RiverForecasterHook:
    def __init__(self, settings: Settings, river: config.River, state: StateArrays) -> None:
        if not _is_regressor(river.model):
            raise SettingsError(
                f"River: model is {river.model!r}. Give a river regressor or pipeline, in Python."
            )
        self._river, self._state = river, state
        self.features: dict[int, dict[str, Any]] = {}  # by tick index
        # By series: its model, last returns, inputs that await an outcome, and step count.
        self.learners: dict[int, list[Any]] = {}
        self._lag_names = [f"lag_{lag}" for lag in range(1, river.lags + 1)]
        self._horizon, self._settings = settings.horizons[0], settings
        calibrator = settings.calibrator
        self._train_steps = (
            calibrator.train if isinstance(calibrator, config.Split) else sys.maxsize
        )

    def _compute_return(self, price: float, start: float) -> float:
        if self._settings.returns:
            return math.expm1(price - start)
        return price - start if self._settings.differences else price / start - 1

    def get_state(self) -> Any:
        return self.learners, self.features

    def set_state(self, saved: Any) -> None:
        self.learners, self.features = saved

    def process(self, errors: list[BaseException]) -> None:
        """Set the forecasts of the new steps. Where a model fails, its forecast is zero."""
        _forecast_steps.call(self._state.address, self._update_model, errors)
        features = self.features
        if features and len(features) > 2 * self._state.capacity["series"] + 100:
            last_ticks = self._state["last_ticks"]["tick_index"].tolist()  # of bars still open
            self.features = {tick: features[tick] for tick in last_ticks if tick in features}

    def _create_learner(self, series: int) -> list[Any]:
        lags = deque([0.0] * self._river.lags, maxlen=self._river.lags)
        learner = self.learners[series] = [copy.deepcopy(self._river.model), lags, deque(), 0]
        return learner

    def _update_model(self, series: int, simple_return: float, price: float, tick: int) -> Any:
        learner = self.learners.get(series) or self._create_learner(series)
        (model, lags, pending, step_count), names = learner, self._lag_names
        learner[3] = step_count + 1
        if not math.isnan(simple_return):
            lags.appendleft(simple_return)
        # One lag is a special case, since `zip` costs a third of what a linear model does.
        inputs = {names[0]: lags[0]} if len(names) == 1 else dict(zip(names, lags, strict=True))
        if tick in self.features:
            inputs.update(self.features[tick])
        pending.append((inputs, price))
        if len(pending) > self._horizon:
            earlier_inputs, start = pending.popleft()
            if self._horizon > 1:
                simple_return = self._compute_return(price, start)
            if step_count <= self._train_steps:
                model.learn_one(earlier_inputs, simple_return)
        return model.predict_one(inputs) or 0.0
