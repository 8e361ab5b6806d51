"""Infer the timestamp format of a table once, and parse its blocks."""

import re
from concurrent.futures import ThreadPoolExecutor
from datetime import date
from functools import partial

import polars as pl

from stream_cpps.common.timestamps import DAY, SECOND, infer_epoch_unit
from stream_cpps.io.options import EPOCH_UNITS, ReaderOptions, format_option
from stream_cpps.io.raw_table import LINE, RawTable, format_as_text, format_cell, is_majority
from stream_cpps.io.schema.column_names import get_field
from stream_cpps.io.values import date_formats, time_zones
from stream_cpps.io.values.date_formats import TimestampFormat, infer_format, is_date

_MAX_NANOSECONDS = 9_200_000_000 * SECOND  # the years 1678 to 2261, within which ns fit 64 bits
_YEAR_1980, _YEAR_2100, _SERIAL_OF_1970 = 3652 * DAY, 47_482 * DAY, 25_569
_SLICE_ROWS, _MAX_FORMATS = 250_000, 64  # a slice may mix a few fractions and offsets
_NUMBER, _SHORT_DATE = re.compile(r"-?\d+([.,]\d*)?"), re.compile(r"\d{6}( |$)")
_SUGGESTED_CLOCKS = "", " %H%M%S", " %H%M", " %H:%M:%S", " %H:%M"
_SUGGESTED_FORMATS = [day + clock for day in ("%d%m%Y", "%m%d%Y") for clock in _SUGGESTED_CLOCKS]
_SUGGESTED_FORMATS += ["%Y", "%Y%j", "%m/%Y", "%YM%m", "%b-%y"]


def _scale_to_nanoseconds(counts: pl.Series, unit: int | pl.Series) -> pl.Series:
    """Return counts of a unit as ns, and null for any that would overflow."""
    fits = counts.is_between(-_MAX_NANOSECONDS // unit, _MAX_NANOSECONDS // unit)
    return (counts if fits.all() else counts.set(~fits, None)) * unit


def _parse_format(text: pl.Series, time_format: TimestampFormat) -> pl.Series:
    parse_datetimes = partial(text.str.to_datetime, time_format.pattern, strict=False)
    # Straight to ns, polars would wrap a year such as 202 or 9999 round into a plausible one.
    datetimes = parse_datetimes(time_unit="us")
    if "%y" in time_format.pattern:
        future = (datetimes.dt.year() > date.today().year + 1).fill_null(False)
        datetimes = datetimes.dt.offset_by("-100y").zip_with(future, datetimes)
    times = _scale_to_nanoseconds(datetimes.to_physical(), 1000)
    if time_format.has_nanoseconds:
        times += parse_datetimes(time_unit="ns").to_physical() % 1000
    return times - time_format.offset if time_format.offset else times


class TimestampParser:
    """Parses a timestamp, a date and a time of day, or calendar fields, as times in `zone`."""

    def __init__(self, table: RawTable, columns: list[int], options: ReaderOptions) -> None:
        self._table, self._columns, self._options = table, columns, options
        self._format: TimestampFormat | None = None
        self._unit, self._order, self._has_words, self.zone = 1, "", False, options.zone
        clocks = table.get_cells(columns[-1], len(table.sample)) if len(columns) == 2 else []
        digits = max((len(clock) for clock in clocks if clock.isdigit()), default=0)
        self._clock_digits = 9 if digits > 6 else digits + digits % 2
        cells = self._extract_cells(table.sample).drop_nulls()
        self._is_unit_fixed, name = bool(options.time_format), table.names[columns[-1]]
        if cells.dtype.is_temporal() or not len(cells):
            self.description, is_zoned = "stored as times", getattr(cells.dtype, "time_zone", None)
        elif options.as_given and name == "time" and cells.dtype.is_integer():
            unit = options.integer_time_unit or infer_epoch_unit(cells.sort()[0])
            self._unit = EPOCH_UNITS.get(options.time_format, unit)
            self.description, self._is_unit_fixed, is_zoned = "integers", True, True
        else:
            is_zoned = self._infer_format(cells.cast(pl.String).str.strip_chars())
        self.zone = "" if is_zoned else self.zone or time_zones.find_zone_in_name(name)
        if not is_zoned:
            self.description += f", in {self.zone}" if self.zone else ", taken as UTC"

    def parse_block(self, block: pl.DataFrame) -> pl.Series:
        """Return ns since the epoch, and null for a timestamp that does not match the format."""
        if self._format and len(block) > _SLICE_ROWS:  # series operations use one thread each
            with ThreadPoolExecutor(pl.thread_pool_size()) as pool:
                return pl.concat(pool.map(self.parse_block, block.iter_slices(_SLICE_ROWS)))
        if (cells := self._extract_cells(block)).dtype.is_temporal():
            unit = EPOCH_UNITS.get(getattr(cells.dtype, "time_unit", ""), DAY)
            return _scale_to_nanoseconds(cells.to_physical().cast(pl.Int64), unit)
        return self._parse_text(cells, self._format) if self._format else self._parse_epochs(cells)

    def _extract_cells(self, block: pl.DataFrame) -> pl.Series:
        cells, *others = map(block.to_series, self._columns)
        cells = format_as_text(cells) if cells.dtype.is_float() or others[1:] else cells
        if len(others) > 1:  # calendar fields, from the year down
            for mark, field in zip("-- ::", others, strict=False):
                cells += mark + format_as_text(field).str.strip_chars().str.zfill(2)
            return cells + ":00" if len(others) == 3 else cells
        if others:
            day = cells.dt.date() if cells.dtype.is_temporal() else cells
            parts = day.cast(pl.String).str.strip_chars(), self._format_time_of_day(others[0])
            cells = pl.select(pl.concat_str(parts, separator=" ")).to_series()
        if self._has_words:
            cells = cells.cast(pl.String).str.replace(date_formats.WEEKDAY, "")
            words = cells.str.extract(date_formats.WORD, 0).fill_null("")
            months = {word: date_formats.get_month_abbreviation(word) for word in words.unique()}
            translated = pl.lit(cells).str.replace(date_formats.WORD, pl.lit(words.replace(months)))
            return pl.select(translated).to_series()
        return cells

    def _format_time_of_day(self, cells: pl.Series) -> pl.Series:
        if cells.dtype == pl.Time:
            return cells.dt.to_string("%H:%M:%S%.f")
        if not (digits := self._clock_digits):
            return cells.cast(pl.String).str.strip_chars()
        text = format_as_text(cells).str.strip_chars().str.zfill(digits)  # 93000 is 09:30:00
        return text.set(text.str.len_bytes() > digits, None) + ("00" if digits == 2 else "")

    def _infer_format(self, text: pl.Series) -> bool:
        """Select the format, and return whether it determines the UTC offset."""
        if "%" in (given := self._options.time_format):
            self._format = TimestampFormat("", given, has_nanoseconds="f" in given)
            self.description = given
            return "z" in given
        text = text.filter(has_digit) if (has_digit := text.str.contains(r"\d")).any() else text
        cells = text.head(50).to_list()
        predicate = _SHORT_DATE.match if is_majority(_SHORT_DATE.match, cells) else is_date
        if given or (is_majority(_NUMBER.fullmatch, cells) and not is_majority(predicate, cells)):
            unit = given or self._infer_unit(text, list(filter(_NUMBER.fullmatch, cells)))
            self._unit = EPOCH_UNITS.get(unit, DAY)
            self.description = "spreadsheet days" if unit == "serial" else f"{unit} since 1970"
            return unit != "serial"
        orders = self._infer_date_orders(example := next(filter(predicate, cells), ""))
        if not orders or not (time_format := infer_format(example, orders[0])):
            raise self._make_error(text[0], "time_format", _suggest_formats(text))
        if len(orders) > 1:
            raise self._make_error(example, "date_order", orders)
        zone = time_format.zone_name
        if zone and not self.zone and not ("/" in zone and time_zones.is_zone(zone)):
            raise self._make_error(example, "zone", ["America/Chicago", "another IANA name"])
        self._order, self._format, self.zone = orders[0], time_format, self.zone or zone
        self._has_words = "%b" in time_format.pattern or example[0].isalpha()
        self.description = time_format.pattern
        return time_format.offset is not None

    def _make_error(self, cell: str, option: str, values: list[str]) -> Exception:
        sample, example = self._table.sample, format_option(option, [*values, "PATTERN"][0])
        row = self._extract_cells(sample).cast(str).str.contains(cell, literal=True).arg_max()
        cause = f"the {option.replace('_', ' ')} of {format_cell(cell)} cannot be inferred"
        advice = f"Give {' or '.join(values) or 'a strptime pattern'}, as in {example}."
        return self._table.make_error(sample[LINE][row or 0], f"{cause}. {advice}")

    def _infer_date_orders(self, example: str) -> list[str]:
        """Return the orders in which most dates are valid, scanning until at most one remains."""
        orders, blocks = date_formats.list_date_orders(example), self._table.scan_blocks()
        orders = [order for order in orders if order == self._options.date_order] or orders
        dates = {o: TimestampFormat("", f.date) for o in orders if (f := infer_format(example, o))}
        while len(orders) > 1 and (block := next(blocks, None)) is not None:
            cells = self._extract_cells(block).cast(pl.String)
            days = cells.str.extract(r"(\d+[-/.] ?\d+[-/.] ?\d+|\d{6})").unique(maintain_order=True)
            parsed = {o: _parse_format(days, dates[o]).drop_nulls() // DAY for o in orders}
            count = max(*map(len, parsed.values()), (days.count() + 1) // 2)
            steps = {o: int(p.diff().abs().sum()) for o, p in parsed.items() if len(p) == count}
            if count > 12 and steps.get("ym", 10**9) <= 31 * count:  # the last pair cycles to 12
                return ["ym"]
            orders = list(steps)
            # With days taken for years, 24/01/15 and 24/01/16 are a year apart.
            if (year_first := steps.pop("ymd", 0)) and steps:
                if year_first > 1.5 * min(steps.values()):
                    orders.remove("ymd")
                elif 5 * year_first < min(steps.values()) and "ym" not in steps:
                    return ["ymd"]
        return orders

    def _infer_unit(self, text: pl.Series, cells: list[str]) -> str:
        magnitudes = sorted(abs(float(cell.replace(",", "."))) for cell in cells)
        median = magnitudes[len(magnitudes) // 2]
        if magnitudes[0] <= 1 and all(map(str.isdigit, cells)):
            return "ns"  # steps counted from 0 or 1
        if 10_000 < median < 80_000 and get_field(self._table.names[self._columns[0]]) == "date":
            return "serial"
        if median < 10**7 or (median < 10**8 and _suggest_formats(text) != ["s"]):
            raise self._make_error(text[0], "time_format", _suggest_formats(text))
        return next((u for u, ns in EPOCH_UNITS.items() if median * ns < _MAX_NANOSECONDS), "ns")

    def _parse_text(self, cells: pl.Series, primary: TimestampFormat) -> pl.Series:
        times = _parse_format(text := cells.cast(pl.String), primary)
        unparsed = times.is_null().arg_true()
        for _ in range(_MAX_FORMATS):
            rest = text.gather(unparsed).str.strip_chars()
            formats = (infer_format(cell, self._order) for cell in rest.drop_nulls())
            variant = next(filter(None, formats), primary) if primary.date else primary
            # Fractions and offsets may vary from row to row. The date and the kind of zone may not.
            kinds = {(f.date, f.offset is None, f.zone_name) for f in (primary, variant)}
            if len(kinds) > 1 or not (parsed := _parse_format(rest, variant)).count():
                break
            times.scatter(unparsed, parsed)
            unparsed = unparsed.filter(parsed.is_null())
        return times

    def _parse_epochs(self, cells: pl.Series) -> pl.Series:
        counts, fractions = cells.cast(pl.Int64, strict=False), None
        if counts.null_count() != cells.null_count():
            parts = cells.cast(pl.String).str.extract_groups(r"^\s*((-?)\d+)(?:[.,](\d*))?\s*$")
            integers, sign, decimals = parts.struct.unnest()
            counts = integers.cast(pl.Int64, strict=False)
            fractions = (sign + "0." + decimals.fill_null("")).cast(pl.Float64, strict=False)
        extremes = pl.Series([counts.min(), counts.max()], dtype=pl.Int64)
        is_modern = _is_modern(extremes, self._unit).all()
        is_fixed = is_modern or self._is_unit_fixed or self._unit == DAY
        unit = self._unit if is_fixed else _infer_row_units(counts, self._unit)
        times = counts * unit if is_modern else _scale_to_nanoseconds(counts, unit)
        if fractions is not None:
            times += (fractions * unit).round().cast(pl.Int64)
        if self._unit == DAY:  # a float holds a spreadsheet day to about a millisecond
            return (times - _SERIAL_OF_1970 * DAY + 500_000) // 10**6 * 10**6
        if is_fixed or self._unit == 1:
            return times
        is_truncated = times.is_between(0, 365 * DAY) & (times % (60 * SECOND) != 0)  # in 1970
        return times.set(is_truncated, None)


def _is_modern(counts: pl.Series, unit: int) -> pl.Series:
    return counts.is_between(_YEAR_1980 // unit, _YEAR_2100 // unit)


def _infer_row_units(counts: pl.Series, default: int) -> int | pl.Series:
    """Return each row's unit, for concatenated downloads between which the unit changes."""
    units = counts * 0 + sum(_is_modern(counts, u).cast(pl.Int64) * u for u in EPOCH_UNITS.values())
    # In a series that runs through the 1970s, a count in ms can look like a later one in s.
    return units.replace(0, default) if (units == 0).sum() <= 1 + len(units) / 20 else default


def _suggest_formats(text: pl.Series) -> list[str]:
    """Return the values of `time_format` that read nearly all of `text` as 1800 to 2100."""
    years = {f: text.str.to_datetime(f, strict=False).dt.year() for f in _SUGGESTED_FORMATS}
    numbers = text.cast(pl.Float64, strict=False)
    years |= {"serial": 1900 + numbers / 365, "s": 1970 + numbers / (365 * 86_400)}
    return [f for f, year in years.items() if year.is_between(1800, 2100).sum() > 0.9 * len(text)]
