"""The Python side of signals: their state, and the user's river classifier."""

import copy
import math
from collections import deque
from typing import Any

from stream_cpps.config.settings import Settings
from stream_cpps.config.signals import Signals
from stream_cpps.core import buffers, entry_points
from stream_cpps.core.conformal.bank import CalibratorBank
from stream_cpps.core.forecasting import direction
from stream_cpps.jit.state_pointer import StateArrays


def create_signal_bank(settings: Settings, state: StateArrays) -> CalibratorBank | None:
    """Set up the signal tables of `state`, and return the calibrators that they use."""
    if not (signals := settings.signals):
        return None
    horizon, input_count = settings.horizons[0], len(signals.inputs)
    bank = CalibratorBank(signals.calibrator.to_fields(settings.alphas[0], horizon=horizon))
    parameters = {
        "period_count": len(signals.periods),
        "input_count": input_count,
        "history_length": (history_length := max((horizon, *signals.periods))),
        "markup": signals.markup,
        "ambiguous_position": signals.ambiguous,
        "is_mondrian": signals.mondrian,
        "has_user_model": signals.model is not None,
        "bank_address": bank.address,
    }
    state.set_record("signal_parameters", parameters)
    state.reserve_capacity(
        signal_history=history_length,
        signal_periods=len(signals.periods),
        signal_inputs=input_count,
        signal_weights=input_count + 1,
        signal_pending_inputs=horizon * input_count,
    )
    state["periods"][:] = signals.periods
    return bank


class RiverSignalHook:
    def __init__(self, signals: Signals, state: StateArrays) -> None:
        self._signals, self._state = signals, state
        self.learners: dict[int, tuple[Any, deque[dict[str, float]]]] = {}  # by series

    def get_state(self) -> Any:
        return self.learners

    def set_state(self, saved: Any) -> None:
        self.learners = saved

    def process(self, errors: list[BaseException]) -> None:
        """Set the probabilities of the new steps. Where a model fails, its probability is 0.5."""
        state, names = self._state, self._signals.inputs
        start = int(state["cursors"]["signal_inputs"])
        end = entry_points.run_signal_stage.call(state.address, True)
        labels, probabilities = state["signals"]["label"], state["signals"]["probability"]
        steps = state["steps"][start:end][["series", "kind"]].tolist()
        for index, (series, kind) in enumerate(steps, start):
            if kind == buffers.PRICE:
                pairs = zip(names, state["signal_inputs"][index].tolist(), strict=True)
                inputs = {name: value for name, value in pairs if math.isfinite(value)}
                probabilities[index] = 0.5
                try:
                    probabilities[index] = self._update_model(series, inputs, int(labels[index]))
                except BaseException as error:  # raised once the tick is recorded
                    errors.append(error)

    def _update_model(self, series: int, inputs: dict[str, float], label: int) -> float:
        if series not in self.learners:
            length = self._state.capacity["horizon"] + 1
            self.learners[series] = copy.deepcopy(self._signals.model), deque(maxlen=length)
        model, pending = self.learners[series]
        pending.append(inputs)
        if label != direction.FLAT:
            model.learn_one(pending[0], label == direction.UP)
        probabilities = model.predict_proba_one(inputs)
        probability = float(probabilities.get(True, 0.0)) if probabilities else 0.5
        return probability if 0 <= probability <= 1 else 0.5
