"""The stored part of a pipeline's state, as named arrays."""

from typing import Any

from numpy.typing import NDArray

from stream_cpps.core.conformal import bank
from stream_cpps.core.portfolio.factor_model import PERSISTENT_ROW_COUNT
from stream_cpps.core.state import PersistentState
from stream_cpps.engine.pipeline import BUFFERS, Pipeline
from stream_cpps.jit.state_pointer import get_layout

type Arrays = dict[str, NDArray[Any]]


def get_leading_rows(column: NDArray[Any], shape: tuple[int, ...]) -> NDArray[Any]:
    index: Any = (*map(slice, shape), ...)
    return column[index]  # type: ignore[no-any-return]


def get_sizes(pipeline: Pipeline) -> dict[str, int]:
    """Return the used size of each dimension that has spare rows."""
    sizes = {name: int(pipeline.cursors[name]) for name in BUFFERS}
    sizes |= {"signal_steps": sizes["steps"], "symbols": len(pipeline.symbols)}
    sizes |= {
        "assets": int(pipeline.state["rounds"]["asset_count"]),
        "vector_rows": PERSISTENT_ROW_COUNT,
    }
    return sizes | pipeline.series.compute_sizes(pipeline.series.count)


def get_columns(pipeline: Pipeline) -> Arrays:
    """Return a view of each stored field, without spare rows."""
    columns = pipeline.state.get_columns(get_layout(PersistentState), get_sizes(pipeline))
    banks = {"portfolio": pipeline.portfolio_bank.get_columns(bank.TABLES, {})}
    if pipeline.signal_bank:
        count = pipeline.series.count_signal_calibrators(pipeline.series.count)
        sizes = {"calibrators": count, "windows": count}
        banks["signal"] = pipeline.signal_bank.arrays.get_columns(bank.TABLES, sizes)
    return columns | {
        f"{prefix}_{name}": x for prefix, each in banks.items() for name, x in each.items()
    }


def reserve_stored_sizes(pipeline: Pipeline, sizes: dict[str, int]) -> None:
    """Set the used sizes of a new pipeline, so that `get_columns` has that many rows."""
    state = pipeline.state
    pipeline.series.grow_tables(sizes["series"] + 1)
    state["clock"]["series_count"], state["rounds"]["asset_count"] = (
        sizes["series"],
        sizes["assets"],
    )
    for name in BUFFERS:
        pipeline.cursors[name] = sizes[name]
    pipeline.reserve_steps(0)
    pipeline.reserve_portfolio()
