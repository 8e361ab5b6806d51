"""Vectors of four floats. Sums have a fixed order, so results are the same on every processor."""

import operator
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_cpps.jit.array_type import get_pointer, set_alias_class
from stream_cpps.jit.interpreter import implemented_by

type Index = int | tuple[int, int]

LANE_COUNT = 4
_IR_TYPE = ir.VectorType(ir.DoubleType(), LANE_COUNT)


class _VectorType(types.Type):  # type: ignore[misc]
    pass


_VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, kind: models.PrimitiveModel(manager, kind, _IR_TYPE))


def _build_vector(builder: Any, lanes: Any) -> Any:
    vector = _IR_TYPE(None)
    for index, value in enumerate(lanes):
        vector = builder.insert_element(vector, value, cgutils.int32_t(index))
    return vector


def _broadcast_value(builder: Any, value: Any) -> Any:
    return value if value.type == _IR_TYPE else _build_vector(builder, [value] * LANE_COUNT)


def _lower_operator(instruction: str, _: Any, builder: Any, __: Any, arguments: Any) -> Any:
    return getattr(builder, instruction)(*(_broadcast_value(builder, x) for x in arguments))


for _name, _instruction in {"add": "fadd", "sub": "fsub", "mul": "fmul", "truediv": "fdiv"}.items():
    _operator = getattr(operator, _name)
    type_callable(_operator)(lambda _: lambda x, y: _VECTOR if _VECTOR in (x, y) else None)
    for _kinds in ((_VectorType,) * 2, (_VectorType, types.float64), (types.float64, _VectorType)):
        lower_builtin(_operator, *_kinds)(partial(_lower_operator, _instruction))


def _get_vector_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = get_pointer(context, builder, signature, arguments)
    return builder.bitcast(pointer, _IR_TYPE.as_pointer())


def _lower_store(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pointer = _get_vector_pointer(context, builder, signature, arguments)
    set_alias_class(builder, builder.store(arguments[2], pointer, align=8), signature.args[0].name)


def _lower_load(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = _get_vector_pointer(context, builder, signature, arguments)
    return set_alias_class(builder, builder.load(pointer, align=8), signature.args[0].name)


def _lower_sum(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    a, b, c, d = (builder.extract_element(arguments[0], cgutils.int32_t(i)) for i in range(4))
    return builder.fadd(builder.fadd(a, c), builder.fadd(b, d))


def _lower_sqrt(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    kind = ir.FunctionType(_IR_TYPE, [_IR_TYPE])
    return builder.call(
        cgutils.get_or_insert_function(builder.module, kind, "llvm.sqrt.v4f64"), arguments
    )


def _emit_select(builder: Any, *arguments: Any) -> Any:
    greater, lesser, first, second = (_broadcast_value(builder, x) for x in arguments)
    return builder.select(builder.fcmp_ordered(">", greater, lesser), first, second)


@implemented_by(_VECTOR, lambda _, builder, __, values: _broadcast_value(builder, values[0]))
def fill_vector(value: float) -> Any:
    return np.full(LANE_COUNT, value)


def _slice_lanes(index: Index) -> Any:
    *row, start = index if isinstance(index, tuple) else (index,)
    return (*row, slice(start, start + LANE_COUNT))


@implemented_by(_VECTOR, _lower_load)
def load_vector(array: Any, index: Index) -> Any:
    return array[_slice_lanes(index)]._data.copy()


@implemented_by(types.none, _lower_store)
def store_vector(array: Any, index: Index, vector: Any) -> None:
    array[_slice_lanes(index)] = vector


@implemented_by(_VECTOR, lambda _, builder, __, values: _build_vector(builder, values))
def create_vector(*lanes: float) -> Any:
    return np.array(lanes)


@implemented_by(types.float64, _lower_sum)
def sum_lanes(vector: Any) -> float:
    return (vector[0] + vector[2]) + (vector[1] + vector[3])  # type: ignore[no-any-return]


@implemented_by(types.float64, lambda _, builder, __, values: builder.extract_element(*values))
def get_lane(vector: Any, lane: int) -> float:
    return vector[lane]  # type: ignore[no-any-return]


@implemented_by(_VECTOR, _lower_sqrt)
def compute_sqrt(vector: Any) -> Any:
    return np.sqrt(vector)


@implemented_by(_VECTOR, lambda _, builder, __, values: _emit_select(builder, *values))
def select_if_greater(greater: Any, lesser: Any, first: Any, second: Any) -> Any:
    """Return `first` in the lanes where `greater` exceeds `lesser`, and `second` in the others."""
    return np.where(greater > lesser, first, second)


@implemented_by(_VECTOR, lambda _, builder, __, x: _emit_select(builder, x[1], x[0], *x))
def compute_minimum(first: Any, second: Any) -> Any:
    return np.where(first < second, first, second)


@implemented_by(_VECTOR, lambda _, builder, __, x: _emit_select(builder, *x, *x))
def compute_maximum(first: Any, second: Any) -> Any:
    return np.where(first > second, first, second)
