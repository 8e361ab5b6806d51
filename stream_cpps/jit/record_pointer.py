"""A Numba type for a pointer to a record, whose loads and stores say which field they touch.

With Numba's own records, LLVM must assume that each store changes every field of every table.
"""

from functools import cache
from typing import Any

import numpy as np
from numba import from_dtype, types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    infer_getattr,
    lower_getattr_generic,
    lower_setattr_generic,
    models,
    register_model,
)

from stream_cpps.jit.array_type import FieldArrayType, load_scalar, mark_invariant, store_scalar
from stream_cpps.jit.record_types import get_dtype


class RecordPointerType(types.Type):  # type: ignore[misc]
    """A record class with `IS_CONSTANT = True` is one that no kernel writes.

    In a specialised entry point, the fields named in its `COMMON_VALUES` are those constants.
    """

    def __init__(self, record_class: type) -> None:
        self.record_class, self.size = record_class, get_dtype(record_class).itemsize
        super().__init__(record_class.__name__)

    @property
    def fields(self) -> Any:
        return get_dtype(self.record_class).fields

    def get_stored_type(self, name: str) -> Any:
        return _get_field_type(self.fields[name][0], f"{self.name}.{name}")

    def get_field_pointer(self, builder: Any, record: Any, name: str) -> Any:
        return cgutils.gep_inbounds(builder, record, self.fields[name][1])


register_model(RecordPointerType)(models.OpaqueModel)


def declare_specialisation_flag(module: Any) -> Any:
    """Return the global that says whether `COMMON_VALUES` hold. Each entry point defines it."""
    name = "stream_cpps.is_specialised"
    return module.globals.get(name) or cgutils.add_global_variable(module, cgutils.bool_t, name)


def has_common_values(record_class: Any, record: Any) -> bool:
    return all(record[name] == value for name, value in record_class.COMMON_VALUES.items())


@cache
def _get_field_type(dtype: np.dtype[Any], name: str) -> Any:
    element = from_dtype(dtype.base)
    return FieldArrayType(element, dtype.shape[0], name) if dtype.shape else element


@cache
def get_row_type(row_class: type) -> Any:
    dtype = get_dtype(row_class)
    return RecordPointerType(row_class) if dtype.names else from_dtype(dtype)


def _widen_integer(kind: Any) -> Any:
    """A kernel sees only int64, or each of its callees would be compiled for several widths."""
    return types.int64 if isinstance(kind, types.Integer) else kind


@infer_getattr
class _RecordAttributes(AttributeTemplate):  # type: ignore[misc]
    key = RecordPointerType

    def generic_resolve(self, record: RecordPointerType, name: str) -> Any:
        return _widen_integer(record.get_stored_type(name))


@lower_getattr_generic(RecordPointerType)  # type: ignore[untyped-decorator]
def load_field(context: Any, builder: Any, kind: RecordPointerType, record: Any, name: str) -> Any:
    stored, pointer = kind.get_stored_type(name), kind.get_field_pointer(builder, record, name)
    if isinstance(stored, FieldArrayType):
        return pointer
    load, value = load_scalar(context, builder, stored, pointer, f"{kind.name}.{name}")
    if getattr(kind.record_class, "IS_CONSTANT", False):
        mark_invariant(builder, load)
    if (common := getattr(kind.record_class, "COMMON_VALUES", {}).get(name)) is not None:
        flag = builder.load(declare_specialisation_flag(builder.module))
        value = builder.select(flag, value.type(common), value)
    return context.cast(builder, value, stored, _widen_integer(stored))


@lower_setattr_generic(RecordPointerType)  # type: ignore[untyped-decorator]
def _store_field(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (kind, value_type), (record, value) = signature.args, arguments
    assert not getattr(kind.record_class, "IS_CONSTANT", False), f"{kind}.{name} is constant"
    stored, pointer = kind.get_stored_type(name), kind.get_field_pointer(builder, record, name)
    value = context.cast(builder, value, value_type, stored)
    store_scalar(context, builder, stored, value, pointer, f"{kind.name}.{name}")
