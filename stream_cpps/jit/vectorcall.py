"""Python functions whose calls go straight to compiled code, for those made on every tick.

A Python frame around the call, or Numba's own wrapper, costs as much as the interval stage.
"""

import ctypes
from collections.abc import Callable, Sequence
from functools import cached_property
from types import FunctionType
from typing import Any, cast

from numba import types
from numba.core import cgutils

from stream_cpps.jit import interpreter
from stream_cpps.jit.compiler import CompiledFunction
from stream_cpps.jit.python_objects import OBJECT, call_c_function

MAX_ARGUMENT_COUNT = 9
COUNT_MASK = 2**63 - 1  # CPython passes a flag in the top bit of the count
_set_vectorcall = ctypes.PYFUNCTYPE(None, ctypes.py_object, ctypes.c_void_p)(
    ("PyFunction_SetVectorcall", ctypes.pythonapi)
)


class VectorcallFunction(CompiledFunction):
    """Decorates a function of (callable, arguments, positional_count, keyword_names)."""

    def __init__(self, function: Callable[[Any, Any, int, Any], Any]) -> None:
        super().__init__(function, (OBJECT, OBJECT, types.intp, OBJECT), no_cfunc_wrapper=False)

    def intercept_calls[F: Callable[..., Any]](self, target: F) -> F:
        """Decorate the function whose calls this takes, once `call_compiled` has been used.

        It stays an ordinary function, and gains the attribute `fallback`, which runs its body.
        """
        self._target = cast(Any, target)
        self._target.fallback = FunctionType(
            self._target.__code__, self._target.__globals__, argdefs=self._target.__defaults__
        )
        return target

    @cached_property
    def call_compiled(self) -> Callable[..., Any]:
        if interpreter.IS_ENABLED:
            call = interpreter.wrap_entry_point(self._function, takes_state=False)
            return lambda *arguments: call(self._target, arguments, len(arguments), ())
        symbol = self._compiled.fndesc.llvm_cfunc_wrapper_name
        _set_vectorcall(self._target, self._compiled.library.get_pointer_to_function(symbol))
        return self._target  # type: ignore[no-any-return]


def _get_element_pointer(builder: Any, array: Any, index: Any) -> Any:
    return builder.gep(builder.bitcast(array, array.type.as_pointer()), [index])


def _lower_allocation(context: Any, builder: Any, _: Any, values: Any) -> Any:
    api = context.get_python_api(builder)
    return builder.bitcast(cgutils.alloca_once(builder, api.pyobj, MAX_ARGUMENT_COUNT), api.pyobj)


@interpreter.implemented_by(OBJECT, _lower_allocation)
def allocate_arguments() -> list[Any]:
    """Return an uninitialised array of arguments, which lasts until the caller returns."""
    return [None] * MAX_ARGUMENT_COUNT


@interpreter.implemented_by(OBJECT, lambda _, b, __, x: b.load(_get_element_pointer(b, *x)))
def borrow_argument(arguments: Sequence[Any], index: int) -> Any:
    return arguments[index]


def _lower_set_argument(_: Any, builder: Any, __: Any, values: Any) -> None:
    builder.store(values[2], _get_element_pointer(builder, *values[:2]))


@interpreter.implemented_by(types.none, _lower_set_argument)
def set_argument(arguments: list[Any], index: int, value: Any) -> None:
    arguments[index] = value


def _lower_keyword_count(context: Any, builder: Any, _: Any, values: Any) -> Any:
    count = cgutils.alloca_once_value(builder, cgutils.intp_t(0))
    with builder.if_then(cgutils.is_not_null(builder, values[0])):
        builder.store(context.get_python_api(builder).tuple_size(values[0]), count)
    return builder.load(count)


@interpreter.implemented_by(types.intp, _lower_keyword_count)
def count_keywords(names: tuple[str, ...]) -> int:
    return len(names)


def _lower_keyword(context: Any, builder: Any, _: Any, values: Any) -> Any:
    api = context.get_python_api(builder)
    return call_c_function(api, "PyTuple_GetItem", api.pyobj, *values)


@interpreter.implemented_by(OBJECT, _lower_keyword)
def borrow_keyword(names: tuple[str, ...], index: int) -> str:
    return names[index]


def _lower_forward(context: Any, builder: Any, _: Any, values: Any) -> Any:
    api = context.get_python_api(builder)
    return call_c_function(api, "PyObject_Vectorcall", api.pyobj, *values)


@interpreter.implemented_by(OBJECT, _lower_forward)
def forward_call(
    function: Any, arguments: Sequence[Any], count: int, names: tuple[str, ...]
) -> Any:
    """Call a Python function with the arguments that a compiled one was given."""
    return function(*arguments[:count], **dict(zip(names, arguments[count:], strict=True)))
