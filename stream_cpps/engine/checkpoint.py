"""An engine as bytes: a line that names the format, a SHA-256, and a MessagePack body.

The body holds the settings, the symbols, and each field of each stored table as a named array.
A field that a file lacks starts from its default, so a new field needs no migration.
"""

import hashlib
import pickle
from typing import Any

import msgspec
import numpy as np
from msgspec.structs import replace

from stream_cpps import config
from stream_cpps.config.settings import Settings
from stream_cpps.engine.migrations import format_1, pickles
from stream_cpps.engine.pipeline import BUFFERS, Pipeline
from stream_cpps.engine.reconfiguration import SettingsChanges, apply_changes, copy_symbol_settings
from stream_cpps.engine.state_validation import validate_state
from stream_cpps.engine.stored_columns import (
    Arrays,
    get_columns,
    get_leading_rows,
    reserve_stored_sizes,
)
from stream_cpps.errors import CheckpointError

MAGIC = b"stream-cpps checkpoint "
VERSION = 2


class _Array(msgspec.Struct, array_like=True):
    dtype: str
    shape: tuple[int, ...]
    data: memoryview


class _Body(msgspec.Struct):
    settings: dict[str, Any]
    symbols: list[str]
    arrays: dict[str, _Array]
    pickled_models: bytes | None = None


def pickle_models(pipeline: Pipeline) -> bytes | None:
    """Return, by setting, the user's model and its hook's state. No class of ours is pickled."""
    models = {
        name: (getattr(pipeline.settings, name).model, hook.get_state())
        for name, hook in pipeline.model_hooks.items()
    }
    try:
        return pickle.dumps(models) if models else None
    except (pickle.PicklingError, AttributeError, TypeError) as error:
        raise CheckpointError(
            f"This engine cannot be saved, because its model cannot be pickled ({error}). "
            "Replace lambdas with functions defined at module level."
        ) from None


def encode_checkpoint(pipeline: Pipeline) -> bytes:
    pipeline.series.evict_dead()
    arrays = {
        name: _Array(column.dtype.str, column.shape, memoryview(column.tobytes()))
        for name, column in get_columns(pipeline).items()
    }
    body = _Body(pipeline.settings.to_builtins(), pipeline.symbols, arrays, pickle_models(pipeline))
    encoded = msgspec.msgpack.encode(body)
    return b"%s%d\n%s%s" % (MAGIC, VERSION, hashlib.sha256(encoded).digest(), encoded)


def _verify_envelope(data: bytes, source: str) -> tuple[int, memoryview]:
    """Return the format version and the encoded body."""
    header, newline, _ = data[:64].partition(b"\n")
    version = header.removeprefix(MAGIC)
    if not (header.startswith(MAGIC) and newline and version.isdigit()):
        raise CheckpointError(
            f"{source} is not a checkpoint: expected header {MAGIC!r}, got {header[:24]!r}."
        )
    if not 1 <= int(version) <= VERSION:
        raise CheckpointError(
            f"{source} has format version {int(version)}, and this release reads 1 to {VERSION}. "
            "Upgrade stream-cpps."
        )
    rest = memoryview(data)[len(header) + 1 :]
    if hashlib.sha256(rest[32:]).digest() != rest[:32]:
        raise CheckpointError(
            f"{source} is corrupt or truncated: its checksum does not match. Restore a copy."
        )
    return int(version), rest[32:]


def _restore_settings(
    settings: Settings, source: str, changes: SettingsChanges, models: Any
) -> Settings:
    """Return the stored settings with the user's code, which is not stored with them."""
    code = {
        name: replace(getattr(settings, name), model=model) for name, (model, _) in models.items()
    }
    if isinstance(settings.selector, config.Custom):
        if "selector" not in changes:
            raise CheckpointError(
                f"{source} was saved with your own rule. Give it again: load(path, selector=rule)."
            )
        code["selector"] = lambda _: {}  # replaced by `changes`
    return replace(settings, **code)


def _load_arrays(pipeline: Pipeline, arrays: Arrays, is_partial: bool) -> None:
    """Raise `ValueError` if `arrays` do not fit the settings, or hold an invalid index."""
    sizes = {name: int(arrays.get(f"cursors.{name}", 0)) for name in BUFFERS}
    sizes |= {
        "series": int(arrays["clock.series_count"]),
        "assets": int(arrays["rounds.asset_count"]),
    }
    for name, size in sizes.items():
        if size and not any(
            len(x) == size for key, x in arrays.items() if key.startswith(f"{name}.")
        ):
            raise ValueError(f"{name} does not have the stated {size} rows")
    reserve_stored_sizes(pipeline, sizes)
    columns = get_columns(pipeline)
    for name, array in arrays.items():
        if name not in columns:
            raise ValueError(f"unknown array {name}")
        column = get_leading_rows(columns[name], array.shape) if is_partial else columns[name]
        if column.shape != array.shape:
            raise ValueError(f"{name} has shape {array.shape}, expected {column.shape}")
        column[...] = array
    validate_state(pipeline)


def decode_checkpoint(
    data: bytes, source: str, changes: SettingsChanges, allow_pickle: bool
) -> Pipeline:
    version, encoded = _verify_envelope(data, source)
    try:
        body = msgspec.msgpack.decode(encoded, type=_Body)
        arrays = {
            name: np.frombuffer(array.data, array.dtype).reshape(array.shape)
            for name, array in body.arrays.items()
        }
        if version == 1:
            arrays = format_1.migrate_checkpoint(arrays, body.settings, encoded)
        settings = msgspec.convert(body.settings, Settings)
    except (ValueError, TypeError, LookupError) as error:
        raise CheckpointError(f"{source} cannot be read ({error}). Upgrade stream-cpps.") from None
    if body.pickled_models and not allow_pickle:
        raise CheckpointError(
            f"{source} holds pickled river models, and unpickling can run any code. "
            "If you trust the file, use load(path, allow_pickle=True)."
        )
    unpickle = pickles.load_models if version == 1 else pickle.loads
    models = unpickle(body.pickled_models) if body.pickled_models else {}
    pipeline = Pipeline(_restore_settings(settings, source, changes, models), body.symbols)
    for name, (_, saved) in models.items():
        (hook := pipeline.model_hooks[name]).set_state(saved)
        if version == 1:  # they were stored by symbol
            hook.learners = {
                len(pipeline.state["candidates"]) + i: x for i, x in hook.learners.items()
            }
    try:
        if len(set(body.symbols)) < len(body.symbols):
            raise ValueError("a symbol is listed twice")
        _load_arrays(pipeline, arrays, is_partial=version == 1)
    except (ValueError, TypeError, LookupError) as error:
        raise CheckpointError(
            f"{source} is inconsistent ({error}). Upgrade stream-cpps, or restore a copy."
        ) from None
    copy_symbol_settings(pipeline)
    return apply_changes(pipeline, changes) if changes else pipeline
