"""Pickles of version 0.1.0, whose classes have moved and whose attributes have been renamed."""

import inspect
import io
import pickle
from collections.abc import Callable
from pkgutil import resolve_name
from types import SimpleNamespace
from typing import Any

from stream_cpps.engine.migrations import format_1

# By the old module, or the old module and class. Estimators are imported only if a pickle has one.
_MOVED = {
    "parts": "config",
    "signals": "config.signals",
    "learn.batch": "estimators.batch_classifier",
    "learn.classifier": "estimators.online_classifier",
    "learn.regressor": "estimators.online_regressor",
    "learn.scores": "estimators.conformity_scores",
    "learn.frozen:Frozen": "estimators.frozen_classifier:FrozenClassifier",
    "learn.meta": "strategies.meta_labelling",
    "learn.tester": "strategies.backtest",
}
_RENAMED_ATTRIBUTES = {
    "ConformalRegressor": {"_rate": "_ewma_rate", "_errors": "_error_count"},
    "ConformalClassifier": {"_plain": "_has_fixed_draws", "_units": "_calibrator_indexes"},
    "PredictionSets": {"score": "_score"},
    "_Fold": {"truth": "label_indexes", "pools": "sorted_scores"},
    "Strategy": {
        "recipe": "config",
        "main": "main_model",
        "meta": "meta_model",
        "start": "forward_start",
    },
}


class _StoredArrays:
    """Replaces `core.state.Store`, in which an online estimator kept its calibrators."""

    def __setstate__(self, state: tuple[Any, format_1.Arrays]) -> None:
        calibrators = state[1]["calibrators"]
        columns = {
            f"calibrators.{name}": calibrators[name] for name in calibrators.dtype.names or ()
        }
        columns["arrived_scores"] = state[1]["arrived_scores"]
        self.bank_state = {"calibrators": len(calibrators)}, format_1.migrate_arrays(columns)


def _restore_online_state(estimator: Any, state: dict[str, Any]) -> None:
    """Move the calibrators and the pending predictions from `state` to `estimator`."""
    cls = type(estimator)
    cls.__init__(estimator, **{name: state[name] for name in inspect.signature(cls).parameters})
    sizes, columns = state.pop("_windows").bank_state
    if sizes["calibrators"]:  # a classifier has none before its first class
        estimator._bank.__setstate__((sizes, columns))
    issued = state.pop("_issued")
    for key, prediction in issued._earlier.items():
        estimator._pending.append_row(key, prediction)
    if issued._x is not None:
        estimator._pending.add(issued._x, issued._newest)


def _create_migrating_class(cls: type, renames: dict[str, str]) -> Callable[..., Any]:
    """Return a subclass whose instances become `cls` when they are given their old state."""

    def set_state(self: Any, state: dict[str, Any]) -> None:
        object.__setattr__(self, "__class__", cls)
        if "_windows" in state:
            _restore_online_state(self, state)
        vars(self).update({renames.get(name, name): value for name, value in state.items()})

    return type(cls.__name__, (cls,), {"__setstate__": set_state})


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if not module.startswith("stream_cpps."):
            return super().find_class(module, name)
        path = module.removeprefix("stream_cpps.")
        if path in ("runtime.models", "learn.issued"):
            return SimpleNamespace
        if (path, name) == ("core.state", "Store"):
            return _StoredArrays
        target = _MOVED.get(f"{path}:{name}", f"{_MOVED.get(path, path)}:{name}")
        cls = resolve_name(f"stream_cpps.{target}")
        renames = _RENAMED_ATTRIBUTES.get(name)
        return _create_migrating_class(cls, renames) if renames else cls


def load_pickle(data: bytes) -> Any:
    """Return the object that version 0.1.0 pickled. Like `pickle.loads`, it can run any code."""
    return _Unpickler(io.BytesIO(data)).load()


def load_models(data: bytes) -> dict[str, Any]:
    """Return what `checkpoint.pickle_models` stores now."""
    forecaster, signals = load_pickle(data)
    models = {"signals": (signals[0].model, signals[1])} if signals else {}
    if forecaster:
        learners = {
            i: [x.model, x.lags, x.waiting, x.steps] for i, x in forecaster._learners.items()
        }
        models["forecaster"] = forecaster.part.model, (learners, forecaster.features)
    return models
