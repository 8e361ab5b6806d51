"""JSON Lines and JSON documents, with records at any depth."""

import json
import re
from collections.abc import Iterator
from itertools import batched
from typing import Any

import polars as pl

from stream_cpps.errors import InputError
from stream_cpps.io.formats.sources import BLOCK_CHARACTERS, Source
from stream_cpps.io.raw_table import SAMPLE_ROWS, NoRowsError, RawTable, check_width, rows_to_block
from stream_cpps.io.schema.column_names import TIME_FIELDS, get_alias_rank, get_field
from stream_cpps.io.values.date_formats import is_timestamp

type Record = dict[Any, Any]
_PRICES = ("adjusted", "close", "price")
_decode_json = json.JSONDecoder(parse_float=str, parse_constant=str).decode  # Python writes NaN


def _flatten_object(value: Record, prefix: str = "") -> Record:
    """Return the scalars and arrays in nested objects, keyed by their paths."""
    leaves: Record = {}
    for key, item in value.items():
        path, inner = prefix + key, item[0] if isinstance(item, list) and len(item) == 1 else item
        leaves |= _flatten_object(inner, f"{path}.") if isinstance(inner, dict) else {path: item}
    return leaves


def _get_time(value: Record) -> Any:
    """Return the time of a record, or the times of an object that has an array for each column."""
    times = (item for key, item in value.items() if key == "t" or get_field(key) in TIME_FIELDS)
    return next((time for time in times if not _has_records(time)), None)


def _has_records(value: Any) -> bool:
    if not isinstance(value, dict):
        return isinstance(value, list) and any(isinstance(item, list | dict) for item in value[:1])
    is_series = is_timestamp(next(iter(value), "")) or isinstance(_get_time(value), list)
    return is_series or any(map(_has_records, value.values()))


def _find_records(value: Any, context: Record, names: list[str], zone: str) -> Iterator[Record]:
    """Yield the records in `value`. `context` has the symbol, if an enclosing object names it."""
    if isinstance(value, list) and _has_records(value):
        for item in value:
            yield from _find_records(item, context, names, zone)
    elif isinstance(value, list):
        yield context | {names[i] if names[i:] else i: cell for i, cell in enumerate(value)}
    elif not isinstance(value, dict):
        raise TypeError(f"expected an object or an array, got {value!r:.60}")
    elif is_timestamp(next(iter(value), "")):  # keyed by time
        for time, item in value.items():
            cells = _flatten_object(item) if isinstance(item, dict) else {"price": item}
            yield context | {f"time ({zone})" if zone and ":" in time else "time": time} | cells
    elif not _has_records(value) or (
        isinstance(_get_time(value), str | int) and any(get_field(k) in _PRICES for k in value)
    ):
        yield context | (_flatten_object(value) if _get_time(value) else value)
    else:
        children = [key for key, item in value.items() if _has_records(item)]
        count = len(times) if isinstance(times := _get_time(value), list) else 0
        paths = _flatten_object({k: v for k, v in value.items() if count or k not in children})
        leaves = {path.rpartition(".")[2].strip().lower(): item for path, item in paths.items()}
        symbol = leaves.get("symbol") or leaves.get("ticker") or leaves.get("instrument")
        context = {"symbol": symbol} if isinstance(symbol, str) else context
        if count:  # an array for each column
            arrays = {k: v for k, v in leaves.items() if isinstance(v, list) and len(v) == count}
            yield from (context | {k: v[i] for k, v in arrays.items()} for i in range(count))
            return
        names = leaves.get("columns") or leaves.get("column_names") or names
        zone = leaves.get("time zone", zone)
        # Sibling series are the fields of one symbol if one is a price, and otherwise symbols.
        keys = sorted((key for key in children if not key.isupper()), key=get_alias_rank)
        prices = [key for key in keys if key == "data" or get_field(key.rstrip("s")) in _PRICES]
        for key in prices[:1] or children:
            is_symbol = key.isupper() or not (prices or context or len(children) == 1)
            inner = {"symbol": key} if is_symbol else context
            yield from _find_records(value[key], inner, names, zone)


def read_json_table(source: Source, encoding: str) -> RawTable:
    prefix = source.read_bytes(BLOCK_CHARACTERS).replace(b"\0", b"")
    is_lines = re.match(rb"[^{\[]*\{.*\}\s*\n\s*\S", prefix)

    def read_records() -> Iterator[tuple[int, Record]]:
        location = source.name
        try:
            if not is_lines:
                data = source.read_bytes()
                text = data.decode(json.detect_encoding(data) if encoding == "utf-8" else encoding)
                yield from enumerate(_find_records(_decode_json(text), {}, [], ""), 1)
                return
            for first_line, block in source.read_text_blocks(encoding):
                for line, text in enumerate(block.split("\n"), first_line):
                    location = f"{source.name}, line {line}"
                    values = _find_records(_decode_json(text.strip() or "{}"), {}, [], "")
                    yield from ((line, record) for record in values if record)
        except (json.JSONDecodeError, UnicodeError, TypeError, RecursionError) as error:
            raise InputError(f"{location} is not valid JSON records: {error}.") from None

    keys = list({key: None for _, record in read_records() for key in record})
    check_width(source.name, len(keys))
    if not keys:
        raise NoRowsError(f"{source.name} has no records.")

    def read_blocks() -> Iterator[pl.DataFrame]:
        for batch in batched(read_records(), max(2**19 // len(keys), SAMPLE_ROWS), strict=False):
            rows = [(n, ["" if r.get(k) is None else str(r[k]) for k in keys]) for n, r in batch]
            yield rows_to_block(rows, len(keys))

    names = keys if all(isinstance(key, str) for key in keys) else [""] * len(keys)
    sample, unit = next(read_blocks()).head(SAMPLE_ROWS), "line" if is_lines else "row"
    return RawTable(source.name, source.symbol, "JSON", names, sample, read_blocks, unit=unit)
