"""Compiled copies from records to msgspec structs and to columns, by field name."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, get_args

import msgspec
from numba import types
from numba.core import cgutils

from stream_cpps.jit.interpreter import ArrayView, implemented_by
from stream_cpps.jit.python_objects import OBJECT, emit_checked_call
from stream_cpps.jit.record_pointer import load_field


def _get_scalar_type(field: msgspec.structs.FieldInfo) -> Any:
    """Return int, float or bool, or None for a field that holds an object."""
    kind = get_args(field.type)[0] if type(None) in get_args(field.type) else field.type
    return kind if kind in (int, float, bool) else None


def _box_field(api: Any, field: msgspec.structs.FieldInfo, value: Any) -> Any:
    builder, kind = api.builder, _get_scalar_type(field)
    if kind is float:
        is_missing = builder.fcmp_unordered("uno", value, value)
        create = partial(api.float_from_double, value)
    else:
        value = builder.sext(value, api.longlong)
        is_missing = builder.icmp_signed("<", value, value.type(0))
        create = partial(api.long_from_longlong, value)
    if kind is bool:
        create = partial(api.bool_from_long, builder.trunc(value, api.long))
    if field.type is kind:
        return create()
    boxed = cgutils.alloca_once(builder, api.pyobj)
    with builder.if_else(is_missing) as branches:
        for branch, emit in zip(branches, (api.make_none, create), strict=True):
            with branch:
                builder.store(emit(), boxed)
    return builder.load(boxed)


def _load_field(context: Any, builder: Any, kinds: Any, records: Any, name: str) -> Any:
    kind, record = next(
        pair for pair in zip(kinds, records, strict=True) if name in getattr(pair[0], "fields", ())
    )
    return load_field(context, builder, kind, record, name)


def create_constructor(struct_class: Any, boxed_fields: Sequence[str] = ()) -> Callable[..., Any]:
    """Return a function of (class, *records, *objects) that builds a `struct_class`.

    Scalar fields come from the records' fields of the same name; an optional one is None where
    the record holds NaN or a negative code. The others take `objects` in order, as do
    those in `boxed_fields`.
    """
    fields = msgspec.structs.fields(struct_class)
    kinds = {x.name: None if x.name in boxed_fields else _get_scalar_type(x) for x in fields}

    def lower_constructor(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        api, pairs = context.get_python_api(builder), zip(signature.args, arguments, strict=True)
        objects = iter([value for kind, value in pairs if kind == OBJECT][1:])
        load = partial(_load_field, context, builder, signature.args, arguments)
        values = [
            _box_field(api, field, load(field.name)) if kinds[field.name] else next(objects)
            for field in fields
        ]
        return emit_checked_call(api, arguments[0], values)

    @implemented_by(OBJECT, lower_constructor)
    def construct_struct(cls: Any, *arguments: Any) -> Any:
        records = [x for x in reversed(arguments) if isinstance(x, ArrayView)]
        record = {name: x[name] for x in records for name in x._data.dtype.names}
        values, remaining = [], (x for x in arguments if not isinstance(x, ArrayView))
        for field in fields:
            value = record[field.name] if (kind := kinds[field.name]) else next(remaining)
            is_missing = kind and field.type is not kind and (
                math.isnan(value) if kind is float else value < 0
            )  # fmt: skip
            values.append(None if is_missing else kind(value) if kind else value)
        return cls(*values)

    return construct_struct


def create_column_writer(names: Sequence[str]) -> Callable[[Any, Any, int], None]:
    """Return a function of (record, columns, row) that copies these float fields to a row."""

    def lower_writer(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        kind = signature.args[1]
        columns = context.make_array(kind)(context, builder, arguments[1])
        for index, name in enumerate(names):
            indexes = [cgutils.intp_t(index), arguments[2]]
            pointer = cgutils.get_item_pointer(context, builder, kind, columns, indexes)
            builder.store(_load_field(context, builder, signature.args, arguments, name), pointer)

    @implemented_by(types.none, lower_writer)
    def write_columns(record: Any, columns: Any, row: int) -> None:
        for index, name in enumerate(names):
            columns[index, row] = record[name]

    return write_columns
