"""Annotated classes as NumPy record types, so that mypy checks what Numba compiles."""

import sys
from functools import cache
from typing import Annotated, Any, Protocol, get_args, get_origin, get_type_hints

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]
IntArray = NDArray[np.int64]
Int32 = Annotated[int, np.int32]
Int8 = Annotated[int, np.int8]


class Array1D[Row](Protocol):
    """A one-dimensional array in a kernel. A negative index does not wrap around."""

    def __getitem__(self, index: int) -> Row: ...
    def __setitem__(self, index: int, row: Row) -> None: ...
    def __len__(self) -> int: ...


class Array2D[Row](Protocol):
    """A two-dimensional array in a kernel."""

    def __getitem__(self, index: tuple[int, int]) -> Row: ...
    def __setitem__(self, index: tuple[int, int], row: Row) -> None: ...
    def __len__(self) -> int: ...


@cache
def get_dtype(kind: Any) -> np.dtype[Any]:
    """Return the dtype of a scalar, of `Annotated[FloatArray, length]`, or of a record class."""
    if kind in (int, float, bool):
        return np.dtype({int: np.int64, float: np.float64, bool: np.bool_}[kind])
    if get_origin(kind) is Annotated:
        base, detail = get_args(kind)
        element = np.int64 if base == IntArray else np.float64
        return np.dtype(detail) if base is int else np.dtype((element, (detail,)))
    fields = get_type_hints(kind, include_extras=True)
    return np.dtype([(name, get_dtype(field)) for name, field in fields.items()], align=True)


def create_record(kind: Any, **values: Any) -> NDArray[Any]:
    """Return one record that holds `values`, else the class's defaults, else zeros.

    A string value names an integer code in the module that defines `kind`.
    """
    record, codes = np.zeros((), get_dtype(kind)), vars(sys.modules[kind.__module__])
    defaults = {name: getattr(kind, name, 0) for name in record.dtype.names or ()}
    for name, value in (defaults | values).items():
        record[name] = codes[value] if isinstance(value, str) else value
    return record
