"""A Numba type for an array that a kernel reaches through its descriptor: address and shape."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from stream_cpps.jit.interpreter import implemented_by

CACHE_LINE_BYTES = 64
_MAX_PREFETCH_BYTES = 3 * CACHE_LINE_BYTES
_WORD = ir.IntType(64)
_ROW_COUNT, _COLUMN_COUNT = 1, 2  # the words of a descriptor that follow the address


class ArrayType(types.Type):  # type: ignore[misc]
    """`name` is its alias class: arrays with different names never overlap."""

    def __init__(self, element: Any, name: str = "") -> None:
        self.element = element
        super().__init__(name or f"Array({element})")


class FieldArrayType(ArrayType):
    """An array within a record. Its value is the address of its first element."""

    def __init__(self, element: Any, length: int, name: str) -> None:
        self.length = length
        super().__init__(element, name)


register_model(ArrayType)(models.OpaqueModel)
register_model(FieldArrayType)(models.OpaqueModel)


def mark_invariant(builder: Any, load: Any) -> Any:
    """Declare that only Python changes the loaded value, so that no store forces a reload."""
    load.set_metadata("invariant.load", builder.module.add_metadata([]))
    return load


def set_alias_class(builder: Any, access: Any, name: str) -> Any:
    """Declare that a load or store overlaps none of another class, as LLVM's TBAA metadata."""
    add_node = builder.module.add_metadata
    node = add_node([name, add_node(["stream_cpps"]), _WORD(0)])
    access.set_metadata("tbaa", add_node([node, node, _WORD(0)]))
    return access


def load_scalar(context: Any, builder: Any, kind: Any, pointer: Any, name: str) -> tuple[Any, Any]:
    """Return the load instruction and the value."""
    pointer = builder.bitcast(pointer, context.get_data_type(kind).as_pointer())
    load = set_alias_class(builder, builder.load(pointer), name)
    return load, builder.trunc(load, cgutils.bool_t) if kind == types.boolean else load


def store_scalar(
    context: Any, builder: Any, kind: Any, value: Any, pointer: Any, name: str
) -> None:
    value = context.get_value_as_data(builder, kind, value)
    pointer = builder.bitcast(pointer, value.type.as_pointer())
    set_alias_class(builder, builder.store(value, pointer), name)


def _is_scalar(element: Any) -> bool:
    return isinstance(element, types.Number | types.Boolean)


def _load_word(builder: Any, descriptor: Any, index: int) -> Any:
    words = builder.bitcast(descriptor, _WORD.as_pointer())
    return mark_invariant(builder, builder.load(cgutils.gep_inbounds(builder, words, index)))


def load_address(builder: Any, descriptor: Any) -> Any:
    pointer = builder.bitcast(descriptor, cgutils.voidptr_t.as_pointer())
    return mark_invariant(builder, builder.load(pointer))


def get_pointer(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    """Return a pointer to the element named by a call's first two arguments, array and index."""
    (array, index_type), (descriptor, index) = signature.args[:2], arguments[:2]
    if isinstance(index_type, types.BaseTuple):
        index = context.cast(builder, index, index_type, types.UniTuple(types.intp, 2))
        row, column = cgutils.unpack_tuple(builder, index)
    else:
        row, column = context.cast(builder, index, index_type, types.intp), _WORD(0)
    is_field = isinstance(array, FieldArrayType)
    if context.enable_boundscheck:
        length = _WORD(array.length) if is_field else _load_word(builder, descriptor, _ROW_COUNT)
        cgutils.do_boundscheck(context, builder, row, length)
    if isinstance(index_type, types.BaseTuple):
        column_count = _load_word(builder, descriptor, _COLUMN_COUNT)
        if context.enable_boundscheck:
            cgutils.do_boundscheck(context, builder, column, column_count)
        row = builder.add(builder.mul(row, column_count, flags=["nsw"]), column, flags=["nsw"])
    if _is_scalar(array.element):
        element = context.get_data_type(array.element)
    else:
        element = ir.ArrayType(cgutils.int8_t, array.element.size)
    base = descriptor if is_field else load_address(builder, descriptor)
    pointer = builder.gep(builder.bitcast(base, element.as_pointer()), [row], inbounds=True)
    return builder.bitcast(pointer, cgutils.voidptr_t)


def _overload_builtin(function: Any, typer: Any, *argument_types: Any) -> Callable[[Any], Any]:
    type_callable(function)(lambda _: typer)
    return lower_builtin(function, ArrayType, *argument_types)  # type: ignore[no-any-return]


@_overload_builtin(len, lambda array: types.intp if isinstance(array, ArrayType) else None)
def _lower_length(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
    return _load_word(builder, arguments[0], _ROW_COUNT)


@_overload_builtin(
    operator.getitem,
    lambda array, _: array.element if isinstance(array, ArrayType) else None,
    types.Any,
)
def _lower_get(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    pointer = get_pointer(context, builder, signature, arguments)
    array = signature.args[0]
    if not _is_scalar(array.element):
        return pointer
    return load_scalar(context, builder, array.element, pointer, array.name)[1]


@_overload_builtin(
    operator.setitem,
    lambda array, _, __: types.none if isinstance(array, ArrayType) else None,
    types.Any,
    types.Any,
)
def _lower_set(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    array, pointer = signature.args[0], get_pointer(context, builder, signature, arguments)
    value = context.cast(builder, arguments[2], signature.args[2], array.element)
    if _is_scalar(array.element):
        store_scalar(context, builder, array.element, value, pointer, array.name)
    else:
        cgutils.raw_memcpy(builder, pointer, value, _WORD(array.element.size), 1)


def _lower_shift(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    source = get_pointer(context, builder, signature, arguments)
    target = builder.gep(source, [builder.mul(arguments[3], _WORD(8))])
    cgutils.raw_memmove(builder, target, source, arguments[2], 8)


@implemented_by(types.none, _lower_shift)
def shift_values(array: Any, first: tuple[int, int], count: int, offset: int) -> None:
    """Move `count` floats, from index `first` on, by `offset` columns."""
    row, start = first
    array[row, start + offset : start + offset + count] = array[row, start : start + count]


def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
    pointer = get_pointer(context, builder, signature, arguments)
    flags = [cgutils.int32_t(flag) for flag in (1, 3, 1)]  # write, high locality, data cache
    kind = ir.FunctionType(ir.VoidType(), [pointer.type, *[cgutils.int32_t] * 3])
    function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    element = signature.args[0].element
    size = 1 if _is_scalar(element) else min(element.size, _MAX_PREFETCH_BYTES)
    for offset in sorted({*range(0, size, CACHE_LINE_BYTES), size - 1}):
        builder.call(function, [cgutils.gep_inbounds(builder, pointer, offset), *flags])


@implemented_by(types.none, _lower_prefetch)
def prefetch_element(array: Any, index: int | tuple[int, int]) -> None:
    """Start loading an element, or the first lines of a large one, into this core's cache."""
