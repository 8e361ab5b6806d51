"""Read and create Python objects in compiled code that holds the GIL.

Each function's Python body says what its compiled form does. Arguments are borrowed references
and results are new ones, except that a container takes over the reference of what it is given.
"""

import math
import operator
from collections.abc import Callable
from functools import partial
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import NativeValue, box, models, register_model, unbox

from stream_cpps.jit.interpreter import implemented_by


class _ObjectType(types.Type):  # type: ignore[misc]
    pass


OBJECT = _ObjectType("PythonObject")
register_model(_ObjectType)(models.OpaqueModel)
unbox(_ObjectType)(lambda _, value, c: NativeValue(value))
box(_ObjectType)(lambda _, value, c: value)


def _calls_api[F](return_type: Any, emit: Callable[..., Any]) -> Callable[[F], F]:
    def lower_call(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return emit(context.get_python_api(builder), *arguments)

    return implemented_by(return_type, lower_call)


def call_c_function(api: Any, name: str, return_type: Any, *arguments: Any) -> Any:
    kind = ir.FunctionType(return_type, [argument.type for argument in arguments])
    return api.builder.call(cgutils.get_or_insert_function(api.module, kind, name), arguments)


def _get_item_pointer(api: Any, items: Any, index: Any) -> Any:
    """As CPython's PyList_GET_ITEM: the array's address follows the object's header and size."""
    builder, pointer = api.builder, api.pyobj.as_pointer()
    field = cgutils.gep_inbounds(builder, items, object.__basicsize__ + 8)
    return builder.gep(builder.load(builder.bitcast(field, pointer.as_pointer())), [index])


def _load_item(api: Any, items: Any, index: Any) -> Any:
    return api.builder.load(_get_item_pointer(api, items, index))


def _emit_set_item(api: Any, items: Any, index: Any, value: Any) -> None:
    with api.builder.if_then(cgutils.is_not_null(api.builder, items), likely=True):
        api.builder.store(value, _get_item_pointer(api, items, index))


def _emit_has_type(name: str, api: Any, value: Any) -> Any:
    """As CPython's Py_IS_TYPE: the type is the last word of the object's header."""
    field = cgutils.gep_inbounds(api.builder, value, object.__basicsize__ - 8)
    kind = api.builder.load(api.builder.bitcast(field, api.pyobj.as_pointer()))
    return api.builder.icmp_unsigned("==", kind, api.get_c_object(name))


def _emit_call(api: Any, function: Any, *values: Any) -> Any:
    builder, vector = api.builder, cgutils.alloca_once(api.builder, api.pyobj, len(values))
    for index, value in enumerate(values):
        builder.store(value, cgutils.gep(builder, vector, index))
    call = function, builder.bitcast(vector, api.pyobj), api.py_ssize_t(len(values))
    return call_c_function(api, "PyObject_Vectorcall", api.pyobj, *call, api.pyobj(None))


def _emit_call_for_int(api: Any, *call: Any) -> Any:
    result = cgutils.alloca_once_value(api.builder, api.py_ssize_t(-1))
    value = _emit_call(api, *call)
    with api.builder.if_then(cgutils.is_not_null(api.builder, value), likely=True):
        api.builder.store(_emit_unbox_int(api, value), result)
        api.decref(value)
    return api.builder.load(result)


def _emit_box(api: Any, number: Any) -> Any:
    is_float = number.type == api.double
    return api.float_from_double(number) if is_float else api.long_from_longlong(number)


def _emit_call_for_float(api: Any, function: Any, errors: Any, *numbers: Any) -> Any:
    builder, result = api.builder, cgutils.alloca_once_value(api.builder, api.double(math.nan))
    value = emit_checked_call(api, function, [_emit_box(api, x) for x in numbers])
    with builder.if_then(cgutils.is_not_null(builder, value), likely=True):
        builder.store(api.float_as_double(value), result)
        api.decref(value)
    error = call_c_function(api, "PyErr_GetRaisedException", api.pyobj)
    with builder.if_then(cgutils.is_not_null(builder, error), likely=False):
        builder.store(api.double(math.nan), result)
        api.list_append(errors, error)
        api.decref(error)
    return builder.load(result)


def emit_checked_call(api: Any, function: Any, values: list[Any]) -> Any:
    """Call `function` unless creating one of `values` failed, and release them."""
    builder, exist = api.builder, cgutils.true_bit
    result = cgutils.alloca_once_value(builder, api.pyobj(None))
    for value in values:
        exist = builder.and_(exist, cgutils.is_not_null(builder, value))
    with builder.if_then(exist, likely=True):
        builder.store(_emit_call(api, function, *values), result)
    for value in values:
        api.decref(value)
    return builder.load(result)


def _retain(api: Any, value: Any) -> Any:
    api.incref(value)
    return value


def _consume(api: Any, value: Any, function_name: str) -> Any:
    result = call_c_function(api, function_name, api.pyobj, value)
    api.decref(value)
    return result


def _emit_set_entry(api: Any, mapping: Any, keys: Any, index: Any, value: Any) -> None:
    boxed, builder = api.float_from_double(value), api.builder
    exist = builder.and_(*(cgutils.is_not_null(builder, x) for x in (mapping, boxed)))
    with builder.if_then(exist, likely=True):
        api.dict_setitem(mapping, _load_item(api, keys, index), boxed)
    api.decref(boxed)


def _emit_unbox_int(api: Any, value: Any) -> Any:
    # PyLong_AsLongLong takes a slow path for integers as large as timestamps.
    return call_c_function(api, "PyLong_AsSsize_t", api.py_ssize_t, value)


def _emit_has_error(api: Any) -> Any:
    return cgutils.is_not_null(api.builder, api.err_occurred())


def _emit_clear_error(api: Any) -> Any:
    builder, has_error = api.builder, _emit_has_error(api)
    with builder.if_then(has_error, likely=False):
        kind = api.get_c_object("PyExc_Exception")
        matches = call_c_function(api, "PyErr_ExceptionMatches", cgutils.int32_t, kind)
        with builder.if_then(cgutils.is_not_null(builder, matches)):
            api.err_clear()
    return has_error


def _emit_get_entry(api: Any, mapping: Any, key: Any) -> Any:
    value = call_c_function(api, "PyDict_GetItemWithError", api.pyobj, mapping, key)
    return api.builder.select(cgutils.is_null(api.builder, value), api.borrow_none(), value)


@_calls_api(types.boolean, lambda api, x: api.builder.icmp_unsigned("==", x, api.borrow_none()))
def is_none(value: Any) -> bool:
    return value is None


@_calls_api(OBJECT, lambda api: api.borrow_none())
def borrow_none() -> None:
    return None


@_calls_api(OBJECT, lambda api: api.make_none())
def get_none() -> Any:
    return None


@_calls_api(types.boolean, partial(_emit_has_type, "PyLong_Type"))
def is_int(value: Any) -> bool:
    return type(value) is int


@_calls_api(types.boolean, partial(_emit_has_type, "PyFloat_Type"))
def is_float(value: Any) -> bool:
    return type(value) is float


@_calls_api(types.boolean, partial(_emit_has_type, "PyList_Type"))
def is_list(value: Any) -> bool:
    return type(value) is list


@_calls_api(types.boolean, lambda api, value: cgutils.is_null(api.builder, value))
def is_null(value: Any) -> bool:
    """Return whether the compiled call that gave `value` raised an exception."""
    return False


@_calls_api(OBJECT, _retain)
def retain_object[T](value: T) -> T:
    return value


@_calls_api(types.none, lambda api, value: api.decref(value))
def release_object(value: Any) -> None:
    pass


def create_attribute_getter(name: str) -> Callable[[Any], Any]:
    """Return a function that gets this attribute. It interns `name` on its first call."""

    def emit_getter(api: Any, owner: Any) -> Any:
        builder, symbol = api.builder, api.module.get_unique_name(name)
        interned = cgutils.add_global_variable(api.module, api.pyobj, symbol)
        interned.initializer, interned.linkage = api.pyobj(None), "internal"
        with builder.if_then(cgutils.is_null(builder, builder.load(interned)), likely=False):
            text = api.context.insert_const_string(api.module, name)
            builder.store(
                call_c_function(api, "PyUnicode_InternFromString", api.pyobj, text), interned
            )
        return api.object_getattr(owner, builder.load(interned))

    return _calls_api(OBJECT, emit_getter)(lambda owner: getattr(owner, name))


@_calls_api(OBJECT, _emit_box)
def box_number(value: float) -> Any:
    return value if type(value) is int else float(value)


@_calls_api(OBJECT, _emit_call)
def call_function(function: Any, *arguments: Any) -> Any:
    return function(*arguments)


@_calls_api(types.int64, _emit_call_for_int)
def call_for_int(function: Any, *arguments: Any) -> int:
    """The compiled form returns -1 if the call raises."""
    return operator.index(function(*arguments))


@_calls_api(types.float64, _emit_call_for_float)
def call_for_float(function: Any, errors: list[BaseException], *numbers: float) -> float:
    """Return the result of a call, or NaN after appending what it raised to `errors`."""
    try:
        return math.fsum([function(*(x if type(x) is int else float(x) for x in numbers))])
    except BaseException as error:
        errors.append(error)
        return math.nan


@_calls_api(types.float64, lambda api, value: api.float_as_double(value))
def unbox_float(value: Any) -> float:
    return math.fsum([value])  # unlike float(), it rejects text


@_calls_api(types.int64, _emit_unbox_int)
def unbox_int(value: Any) -> int:
    return operator.index(value)


@_calls_api(types.boolean, _emit_clear_error)
def clear_error() -> bool:
    """Return whether an earlier compiled call failed, and clear its error, but not an interrupt."""
    return False


@_calls_api(types.boolean, _emit_has_error)
def has_error() -> bool:
    return False


@_calls_api(OBJECT, lambda api: api.get_null_object())
def propagate_error() -> Any:
    """Return what makes CPython raise the exception that an earlier compiled call set."""


@_calls_api(OBJECT, lambda api, items, index: _load_item(api, items, index))
def borrow_item(items: list[Any], index: int) -> Any:
    return items[index]


@_calls_api(OBJECT, lambda api, items, index: _retain(api, _load_item(api, items, index)))
def get_item(items: list[Any], index: int) -> Any:
    return items[index]


@_calls_api(OBJECT, _emit_get_entry)
def borrow_entry(mapping: dict[str, Any], key: Any) -> Any:
    return dict.get(mapping, key)


@_calls_api(OBJECT, lambda api, size: api.list_new(size))
def create_list(size: int) -> list[Any]:
    return [None] * size


@_calls_api(types.none, _emit_set_item)
def set_item(items: list[Any], index: int, value: Any) -> None:
    """Fill an empty entry of a new list."""
    items[index] = value


@_calls_api(OBJECT, lambda api, items: _consume(api, items, "PyList_AsTuple"))
def convert_to_tuple(items: list[Any]) -> tuple[Any, ...]:
    return tuple(items)


@_calls_api(OBJECT, lambda api: api.dict_new())
def create_dict() -> dict[str, float]:
    return {}


@_calls_api(types.none, _emit_set_entry)
def set_entry(mapping: dict[str, float], keys: list[str], index: int, value: float) -> None:
    mapping[keys[index]] = float(value)
