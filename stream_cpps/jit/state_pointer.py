"""Pass every array of a state to compiled code as one integer.

Numba takes about 100 ns to unpack each array argument, and a tick touches twenty. So the arrays'
descriptors are kept in one table, and kernels read `state.name` through that table's address.
"""

import math
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import MappingProxyType
from typing import Any, NamedTuple, get_args, get_type_hints

import numpy as np
from numba import types
from numba.core import cgutils
from numba.core.typing.templates import AttributeTemplate
from numba.extending import (
    NativeValue,
    infer_getattr,
    lower_getattr_generic,
    models,
    register_model,
    unbox,
)
from numpy.typing import NDArray

from stream_cpps.jit import interpreter
from stream_cpps.jit.array_type import CACHE_LINE_BYTES, ArrayType, load_address
from stream_cpps.jit.record_pointer import get_row_type
from stream_cpps.jit.record_types import create_record, get_dtype


class TableLayout(NamedTuple):
    row_type: Any
    dimensions: tuple[str, ...]


@cache
def get_layout(state_class: type) -> dict[str, TableLayout]:
    """Read attributes declared as `Record`, or as `Annotated[Array1D[Row], "dimension"]`."""
    layout = {}
    for name, hint in get_type_hints(state_class, include_extras=True).items():
        array, *dimensions = get_args(hint) or (None,)
        layout[name] = TableLayout(get_args(array)[0] if array else hint, tuple(dimensions))
    return layout


@cache
def _create_default_rows(state_class: type) -> dict[str, NDArray[Any]]:
    return {name: create_record(row) for name, (row, _) in get_layout(state_class).items()}


class StatePointerType(types.Type):  # type: ignore[misc]
    def __init__(self, state_class: type) -> None:
        self.state_class = state_class
        super().__init__(state_class.__name__)

    def get_attribute_type(self, name: str) -> Any:
        row_type, dimensions = get_layout(self.state_class)[name]
        element = get_row_type(row_type)
        return ArrayType(element) if dimensions else element


register_model(StatePointerType)(models.OpaqueModel)
unbox(StatePointerType)(lambda _, address, c: NativeValue(c.pyapi.long_as_voidptr(address)))


@infer_getattr
class _StateAttributes(AttributeTemplate):  # type: ignore[misc]
    key = StatePointerType

    def generic_resolve(self, state: StatePointerType, name: str) -> Any:
        return state.get_attribute_type(name)


@lower_getattr_generic(StatePointerType)  # type: ignore[untyped-decorator]
def _lower_attribute(context: Any, builder: Any, state: Any, pointer: Any, name: str) -> Any:
    index = list(get_layout(state.state_class)).index(name)
    descriptor = cgutils.gep_inbounds(builder, pointer, 3 * 8 * index)
    is_array = isinstance(state.get_attribute_type(name), ArrayType)
    return descriptor if is_array else load_address(builder, descriptor)


def _lower_cast(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.inttoptr(values[-1], context.get_value_type(signature.return_type))


@interpreter.implemented_by(None, _lower_cast)
def cast_address[S](state: S, address: int) -> S:
    """Return the state at `address`, which has the same class as `state`."""
    return interpreter.OBJECTS[address]  # type: ignore[no-any-return]


def create_address_cast(state_type: StatePointerType) -> Callable[[int], Any]:
    """Return a function from an address to the state there, for code that has no state yet."""
    return interpreter.implemented_by(state_type, _lower_cast)(lambda x: interpreter.OBJECTS[x])


def _allocate_aligned(shape: tuple[int, ...], dtype: np.dtype[Any]) -> NDArray[Any]:
    """Return zeros that start at a cache line, so that few vectors and records straddle two."""
    buffer = np.zeros(math.prod(shape) * dtype.itemsize + CACHE_LINE_BYTES, np.uint8)
    return np.ndarray(shape, dtype, buffer, -buffer.ctypes.data % CACHE_LINE_BYTES)


class StateArrays:
    """Owns the arrays of a state. Pass `address` where an entry point takes the state.

    `initial_rows` gives, by table, the value of new rows if it is not the record's default.
    """

    def __init__(self, state_class: type, initial_rows: dict[str, NDArray[Any]]) -> None:
        self.layout = get_layout(state_class)
        self.initial_rows = _create_default_rows(state_class) | initial_rows
        self.capacity = {name: 0 for _, names in self.layout.values() for name in names}
        self._arrays: dict[str, NDArray[Any]] = {}
        self._descriptors = np.zeros((len(self.layout), 3), np.int64)
        self.address = self._descriptors.ctypes.data
        if interpreter.IS_ENABLED:
            self._view = interpreter.ArrayView(self._arrays)
            self.address = interpreter.register_object(self._view)
        self.reserve_capacity()

    def __getitem__(self, name: str) -> NDArray[Any]:
        return self._arrays[name]

    def set_record(self, name: str, fields: dict[str, Any]) -> None:
        self[name][...] = create_record(self.layout[name].row_type, **fields)

    def reset_rows(self, name: str, rows: NDArray[Any]) -> None:
        """Fill contiguous `rows` of a table with its initial row, or with a cycle of several."""
        # As bytes, since NumPy copies records field by field.
        initial = self.initial_rows[name].reshape(-1).view(np.uint8)
        rows.reshape(-1).view(np.uint8).reshape(-1, len(initial))[...] = initial

    def reserve_capacity(
        self, filled: Mapping[str, int] = MappingProxyType({}), /, **sizes: int
    ) -> None:
        """Enlarge the named dimensions to at least these sizes. Existing rows keep their values.

        `filled` gives, by dimension, a size beyond which nothing is in use, or needs copying.
        """
        capacity = self.capacity | {name: max(x, self.capacity[name]) for name, x in sizes.items()}
        arrays, descriptors = self._arrays.copy(), self._descriptors.copy()
        grown = {name for name in sizes if capacity[name] > self.capacity[name]}
        for index, (name, (row_type, dimensions)) in enumerate(self.layout.items()):
            if (old := arrays.get(name)) is not None and grown.isdisjoint(dimensions):
                continue
            shape = tuple(map(capacity.__getitem__, dimensions))
            array = _allocate_aligned(shape, get_dtype(row_type))
            # Untouched zero pages take no memory.
            if array.size and self.initial_rows[name].tobytes().strip(b"\0"):
                self.reset_rows(name, array)
            if old is not None and old.size:
                used = tuple(
                    slice(min(filled.get(x, n), n))
                    for x, n in zip(dimensions, old.shape, strict=True)
                )
                array[used] = old[used]
            arrays[name], descriptors[index] = array, (array.ctypes.data, *shape, 1, 1)[:3]
        # These statements contain no call, so no signal handler can run between them.
        self._descriptors[...], self.capacity = descriptors, capacity
        self._arrays |= arrays

    def get_columns(self, names: Iterable[str], sizes: dict[str, int]) -> dict[str, NDArray[Any]]:
        """Return a view of each stored field of these tables, cut to `sizes`, as "table.field"."""
        columns: dict[str, NDArray[Any]] = {}
        for name in names:
            row_type, dimensions = self.layout[name]
            used: Any = (*(slice(sizes.get(dimension)) for dimension in dimensions), ...)
            table, derived = self[name][used], getattr(row_type, "DERIVED_FIELDS", ())
            fields = [field for field in table.dtype.names or () if field not in derived]
            columns |= {f"{name}.{field}": table[field] for field in fields} or {name: table}
        return columns
