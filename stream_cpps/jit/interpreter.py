"""Run kernels as plain Python when NUMBA_DISABLE_JIT=1, for coverage and debugging."""

from collections.abc import Callable
from typing import Any
from weakref import WeakValueDictionary

import numpy as np
from numba import config, types
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

IS_ENABLED = bool(config.DISABLE_JIT)
OBJECTS: WeakValueDictionary[int, Any] = WeakValueDictionary()  # by their stand-in address


def register_object(value: Any) -> int:
    OBJECTS[id(value)] = value
    return id(value)


def implemented_by[F](return_type: Any, lower: Callable[..., Any]) -> Callable[[F], F]:
    """Give a Python function a compiled equivalent, whose LLVM IR `lower` emits.

    A `return_type` of None stands for the type of the first argument.
    """

    def register_function(function: F) -> F:
        class Template(AbstractTemplate):  # type: ignore[misc]
            def generic(self, arguments: Any, _: Any) -> Any:
                return (return_type or arguments[0])(*map(types.unliteral, arguments))

        Template.key = function
        infer_global(function, types.Function(Template))
        lower_builtin(function, types.VarArg(types.Any))(lower)
        return function

    return register_function


class ArrayView:
    """An array or record with attribute access. Floats stay NumPy's, so that x / 0 is inf."""

    _data: Any

    def __init__(self, data: Any) -> None:
        self.__dict__["_data"] = data

    def __getitem__(self, key: Any) -> Any:
        value = self._data[key]
        if isinstance(value, np.ndarray) and not value.ndim:
            value = value[()]
        if isinstance(value, np.ndarray | np.void):
            return ArrayView(value)
        return value if isinstance(value, float) else value.item()

    def __setitem__(self, key: Any, value: Any) -> None:
        self._data[key] = value._data if isinstance(value, ArrayView) else value

    def __len__(self) -> int:
        return len(self._data)

    __getattr__, __setattr__ = __getitem__, __setitem__


def wrap_entry_point(function: Callable[..., Any], takes_state: bool) -> Callable[..., Any]:
    @np.errstate(all="ignore")
    def call_function(*arguments: Any) -> Any:
        first, *rest = (ArrayView(x) if isinstance(x, np.ndarray) else x for x in arguments)
        return function(OBJECTS[arguments[0]] if takes_state else first, *rest)

    return call_function
