"""Resolve which columns contain the time, the symbol and the prices."""

import re
from collections.abc import Iterable

from stream_cpps.errors import InputError
from stream_cpps.io.options import ReaderOptions, format_option
from stream_cpps.io.raw_table import SAMPLE_ROWS, RawTable, is_majority
from stream_cpps.io.schema import aliases, column_names, headerless
from stream_cpps.io.schema.column_names import BAR_FIELDS, PRICE_FIELDS, SIDES, TIME_FIELDS
from stream_cpps.io.schema.time_columns import find_time_columns
from stream_cpps.io.values.numbers import is_number
from stream_cpps.io.values.timestamps import TimestampParser

type Roles = dict[str, int]
_TICKER = re.compile(r"(?!DATE|TIME)\^?[A-Z0-9]{1,4}([.=-][A-Z]{1,3})?")


class ColumnRoles:
    """The column indexes of each role.

    series: for each symbol in the header, or else for "", the columns of price, or bid and ask;
        of high and low, or those of bid and ask; and of close, if only the price is adjusted.
    prices: all columns of `series`. extras: columns that are passed through under these names.
    """

    def __init__(self, table: RawTable, options: ReaderOptions) -> None:
        self._table, self._options, self._names = table, options, [n.strip() for n in table.names]
        self._keys = list(map(column_names.normalise_name, self._names))
        self._explicit = {role: self._find_columns(text) for role, text in options.columns.items()}
        self._fields, self._groups = self._classify_names(), table.groups or [""] * len(self._names)
        self.unused, self.reason = list(range(len(self._names))), "by name"
        if not (time := self._explicit.get("time") or find_time_columns(table, self._fields)):
            raise self._make_error("no single column contains times", "time=NAME,price=NAME")
        self.time = self._assign_columns(time[: len(aliases.CALENDAR)])
        self.time_parser = TimestampParser(table, self.time, options)
        self.extras = {n: c for c, n in enumerate(self._names) if n in ("forecast", "seq")}
        self._assign_columns(self.extras.values())
        self.extras |= {name: self._find_columns(name)[0] for name in options.features}
        self.symbol = self._assign_columns(self._explicit.get("symbol") or self._find_symbol())
        self._apply_explicit_roles()
        self.series = self._resolve_by_name()
        self._assign_columns(self.extras.values())
        if len(self.series) == 1 and not self.symbol and self.reason == "by name":
            self._check_not_wide()
        self.series = self.series or self._resolve_unnamed()
        if self.symbol and len(self.series) > 1:
            raise self._make_error("more than one column could be the price")
        self.prices = self._assign_columns(c for s in self.series.values() for c in s.values())
        self.has_bars = any(field.endswith((*BAR_FIELDS, "adjusted")) for field in self._fields)
        self.is_symbol_certain = bool(self.symbol) and self.reason in ("by name", "as given")

    def _make_error(self, cause: str, example: str = "price=NAME") -> InputError:
        listed = self._table.format_columns(*range(len(self._names)))
        advice = f"Give columns by name or number, as in {format_option('columns', example)}."
        return InputError(f"{self._table.name}: {cause}. It has {listed}. {advice}")

    def _find_columns(self, text: str) -> list[int]:
        for names, target in ((self._names, text), (self._keys, column_names.normalise_name(text))):
            if found := [column for column, name in enumerate(names) if name and name == target]:
                return found
        if text.isdecimal() and 1 <= int(text) <= len(self._names):
            return [int(text) - 1]
        if "+" in text:
            return [c for part in text.split("+") for c in self._find_columns(part.strip())]
        listed = self._table.format_columns(*range(len(self._names)))
        raise InputError(f"{self._table.name} has no column {text!r}. It has {listed}.")

    def _classify_names(self) -> list[str]:
        fields = list(map(column_names.get_field, self._names))
        if {"time", "price"} <= set(self._names):  # the engine's own names come before any other
            fields = ["other" if field in ("adjusted", "close") else field for field in fields]
        letters = next((m for m in aliases.LETTER_ALIASES if m.keys() <= set(self._names)), {})
        fields = [letters.get(name, field) for name, field in zip(self._names, fields, strict=True)]
        if {"high", "low"} <= set(fields) or set(SIDES) <= set(fields):
            return fields
        # Among tickers, LOW, OI and TS are tickers too.
        tickers = [c for c, name in enumerate(self._names) if _TICKER.fullmatch(name)]
        known = [c for c in tickers if fields[c] and self._is_numeric(c)]
        unknown_count = sum(not fields[c] and self._is_numeric(c) for c in tickers)
        is_long = any(f == "symbol" and not self._is_fractional(c) for c, f in enumerate(fields))
        for column in known if unknown_count and not is_long else []:
            if fields[column] in TIME_FIELDS:
                is_ticker = self._is_fractional(column)
            else:  # unless it is the price, or a count such as a volume
                cells = self._table.get_cells(column, SAMPLE_ROWS)
                is_count = cells and all(map(str.isdigit, cells))
                is_field = is_count or fields[column] in ("adjusted", "close", "price", "return")
                is_ticker = unknown_count >= len(known) or not is_field
            fields[column] = "" if is_ticker else fields[column]
        return fields

    def _is_numeric(self, column: int) -> bool:
        cells = self._table.get_cells(column, 9) or self._table.get_cells(column, SAMPLE_ROWS)
        return not cells or is_majority(is_number, cells)

    def _is_fractional(self, column: int) -> bool:
        cells = self._table.get_cells(column, SAMPLE_ROWS)
        return any(re.fullmatch(r"\D{0,3}[\d.,]{0,8}[.,]\d*[1-9]\d*", cell) for cell in cells)

    def _get_unused(self, *fields: str) -> list[int]:
        """Return the unassigned columns of `fields`, in order of alias rank."""
        found = [column for column in self.unused if self._fields[column] in fields]
        return sorted(found, key=lambda column: column_names.get_alias_rank(self._names[column]))

    def _assign_columns(self, columns: Iterable[int]) -> list[int]:
        assigned = dict.fromkeys(columns)
        self.unused = [column for column in self.unused if column not in assigned]
        return list(assigned)

    def _find_symbol(self) -> list[int]:
        if not any(self._names):
            return headerless.find_symbol_column(self._table, self.unused)
        has_prices = self._get_unused(*PRICE_FIELDS)
        named = self._get_unused("symbol") if len(self.unused) > 1 else []
        return [column for column in named if has_prices or not self._is_fractional(column)][:1]

    def _apply_explicit_roles(self) -> None:
        """Override the fields inferred from names with the `columns` option."""
        explicit = {role: found for role, found in self._explicit.items() if role in PRICE_FIELDS}
        closes = {self._fields[c] for c in explicit.get("price", [])} & {"close", "adjusted"}
        if "price" in explicit or explicit.keys() >= set(SIDES):
            dropped = PRICE_FIELDS - ({"high", "low", "close", *closes} if closes else set())
            self._fields = ["" if field in dropped else field for field in self._fields]
            self.reason = "as given"
        for role, found in explicit.items():
            is_close = role == "price" and self._fields[found[0]] in closes
            field = self._fields[found[0]] if is_close else role
            self._fields = ["" if known == field else known for known in self._fields]
            for column in found:
                self._fields[column] = field
                if len(found) > 1 and not self._groups[column]:
                    self._groups[column] = self._names[column]

    def _select_roles(self, found: Roles) -> Roles:
        """Select the price columns among the fields of one symbol."""
        if "return" in found and (self._options.returns or self._options.percent):
            return {"price": found["return"]}
        sides = {s: found[field] for s in SIDES for field in (s, f"{s}_close") if field in found}
        best = next((field for field in ("adjusted", "close", "price") if field in found), "")
        if best and len(sides) == 2:
            # In a log of orders, the price is that of an order, which may never trade.
            trades = [c for c in self._table.get_cells(found[best], SAMPLE_ROWS) if c.strip("0.,")]
            is_order = best == "price" and self._get_unused("action")
            best = "" if is_order or 2 * len(trades) <= len(self._table.sample) else best
        if best:
            parts = ["high", "low", "close"][: 3 if best == "adjusted" else 2]
            if not found.keys() >= set(parts):
                return {"price": found[best]}
            # A high that rarely changes is the running high of the session, not of one bar.
            highs, closes = (self._table.sample[:, found[field]] for field in ("high", best))
            is_session = self.reason == "by name" and 10 * highs.n_unique() < closes.n_unique()
            return {"price": found[best]} | {part: found[part] for part in parts if not is_session}
        if len(sides) == 2:
            parts = [f"{side}_{part}" for side in SIDES for part in ("high", "low")]
            return sides | {part: found[part] for part in parts if found.keys() >= set(parts)}
        fallback = next(iter(sides.values()), found.get("return"))
        return {} if fallback is None else {"price": fallback}

    def _resolve_by_name(self) -> dict[str, Roles]:
        found: dict[str, Roles] = {}
        for column in self._get_unused(*PRICE_FIELDS):
            roles = found.setdefault(self._groups[column], {})
            first = roles.setdefault(self._fields[column], column)
            ranks = {column_names.get_alias_rank(self._names[c]) for c in (first, column)}
            if first != column and len(ranks) == 1:
                raise self._make_error(f"two columns are named like {self._names[first][:60]!r}")
        ordered = sorted(found, key=lambda symbol: min(found[symbol].values()))
        return {symbol: roles for symbol in ordered if (roles := self._select_roles(found[symbol]))}

    def _check_not_wide(self) -> None:
        """Raise or report if the named price may be one of several symbols: date,spx,vix,nav."""
        fields = [self._fields[column] for column in self.unused]
        if {"high", "low"} <= set(fields):
            return
        short = [c for c in self.unused if 0 < len(self._names[c]) < 5 and self._is_numeric(c)]
        is_short = set(self._get_unused(*PRICE_FIELDS)) <= set(short)
        if is_short and sum(not self._fields[c] for c in short) > 1 and "bid" not in fields:
            example = "price=" + "+".join(str(column + 1) for column in short)
            raise self._make_error("one column could be the price, or each a symbol", example)
        others = filter(self._is_fractional, self._get_unused("", "other", "value"))
        ignored = [column for column in others if headerless.has_prices(self._table, [column])]
        if titles := self._table.format_columns(*ignored):
            self._table.notes.append(f"ignored {titles} (--columns price=A+B reads several)")

    def _resolve_unnamed(self) -> dict[str, Roles]:
        """Find the prices when no column has the plain name of a price."""
        if not any(self._names):
            self.reason = "by their values"
            times = self.time_parser.parse_block(self._table.sample)
            for field, column in headerless.infer_fields(self._table, self.unused, times).items():
                self._fields[column] = field
            if series := self._resolve_by_name():
                return series
            raise self._make_error("there is no header, and no evident price", "price=NUMBER")
        if len(self._get_unused(*BAR_FIELDS)) > 1:
            raise self._make_error("there are bars, but no column is named as their close")
        fields = self._fields[:]
        for c in self._get_unused(""):
            self._fields[c], self._groups[c] = column_names.split_name(self._names[c])
        if not (series := self._resolve_by_name()):
            self._fields = fields
            series = self._resolve_by_elimination()
        columns = [min(roles.values()) for roles in series.values()]
        if not all(map(str.isupper, series)) and headerless.has_bars(self._table, columns, 20):
            raise self._make_error("these look like bars, but none is named as the close")
        return series

    def _resolve_by_elimination(self) -> dict[str, Roles]:
        """Use the numeric columns that have no other known role."""
        numeric = [c for c in self.unused if self._is_numeric(c) and not self._is_counter(c)]
        remaining = [c for c in numeric if self._fields[c] in ("", "value", "symbol", *TIME_FIELDS)]
        has_labels = not all(map(self._is_numeric, self.unused))  # a wide table has none
        if not self.symbol and not has_labels:
            # A field's name is a symbol too, if its values behave like those of the others.
            expected = not remaining or headerless.has_prices(self._table, remaining[:1])
            others = filter(self._is_fractional, set(numeric) - set(remaining))
            similar = [c for c in others if headerless.has_prices(self._table, [c]) == expected]
            remaining = sorted(remaining + similar)
        values = [column for column in remaining if self._fields[column] == "value"]
        if self.symbol or (values and (len(remaining) == 1 or has_labels)):
            remaining, self.reason = values or remaining, "as the only candidate"
            if len(remaining) == 1:
                return {"": {"price": remaining[0]}}
        times = self._table.sample[:, self.time]
        is_long = self.symbol or (has_labels and 2 * times.n_unique() <= len(times))
        if not remaining or (is_long and len(remaining) > 1):
            raise self._make_error("no column is named as the price")
        names = [self._names[column] for column in remaining]
        if len(set(names)) < len(names):
            raise self._make_error(f"two columns are named {max(names, key=names.count)!r}")
        self.reason = "as each column of numbers is named for a symbol"
        return {self._names[column]: {"price": column} for column in remaining}

    def _is_counter(self, column: int) -> bool:
        if (key := self._keys[column]) in aliases.ROW_NUMBERS and self._names[column]:
            return is_majority(str.isdigit, self._table.get_cells(column))
        return bool(re.fullmatch(r"(unnamed|duplicated)\d+|.*volume.*|", key))
