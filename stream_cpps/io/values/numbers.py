"""Parse formatted numbers: 1234.5, "1,234.5", 1.234,5, $ 1 234.5, (0.5%)."""

import re
from collections.abc import Iterable, Sequence

import polars as pl

from stream_cpps.io.options import format_option
from stream_cpps.io.raw_table import LINE, ErrorFactory, RawTable, format_cell
from stream_cpps.io.schema.aliases import CURRENCIES, MISSING

_OTHER_MARK = {".": ",", ",": "."}
_CURRENCY = rf"(?:[A-Z]{{0,2}}[$€£¥₹₩₽₺₿]|(?i:{'|'.join(sorted(CURRENCIES, key=len)[::-1])}))"
_NUMBER_LIKE = re.compile(
    rf"[-+\u2212(]?{_CURRENCY}?\s?[-+\u2212]?[.,]?\d[\d.,'\u2019\s]*([eE][-+]?\d+)?(%|{_CURRENCY})?[-)]?"
)
_AMBIGUOUS = r"^[-+]?[1-9]\d{0,2}[.,]\d{3}$"


def is_number(cell: str) -> bool:
    return len(cell) < 100 and bool(_NUMBER_LIKE.fullmatch(cell))


def _matches_mark(text: pl.Series, mark: str) -> pl.Series:
    """Return whether each cell is a well-formed number with `mark` as its decimal mark."""
    separators = _OTHER_MARK[mark], " ", "'\u2019"
    groups = "|".join(f"(?:[{s}][0-9]{{2,3}})*[{s}][0-9]{{3}}" for s in separators)
    number = rf"(?:[0-9]*|[1-9][0-9]{{0,2}}(?:{groups}))(?:[{mark}][0-9]*)?(?:[eE][-+]?[0-9]+)?"
    return text.str.contains(f"^[-+]?(?:{number}|(?i:inf|infinity))$")


def _strip_units(text: pl.Series) -> pl.Series:
    """Return numbers without their currency or percent sign, and with a plain minus in front."""
    text = text.str.normalize("NFKC").str.replace_all(f"{_CURRENCY} ?|%", "").str.strip_chars()
    return text.str.replace(r"^(?:\((.+)\)|(.+)-|\u2212(.+))$", "-${1}${2}${3}")


def _parse_grouped(text: pl.Series, mark: str) -> pl.Series:
    digits = text.str.replace_many([*f"{_OTHER_MARK[mark]} '\u2019", mark], ["", "", "", "", "."])
    return digits.cast(pl.Float64, strict=False).set(~_matches_mark(text, mark), None)


def _parse_with_units(text: pl.Series, mark: str) -> pl.Series:
    divisor = 1 + 99 * text.str.contains("%", literal=True).cast(pl.Int8)
    return _parse_grouped(_strip_units(text), mark) / divisor


def parse_numbers(cells: pl.Series, mark: str, make_error: ErrorFactory) -> pl.Series:
    """Return `cells` as floats, null where missing. Raise for an invalid cell."""
    if cells.dtype.is_numeric():
        return cells.cast(pl.Float64).fill_nan(None)
    text = cells.cast(pl.String)
    # The marks are swapped, so that 1.234 fails here and is left for the full grammar.
    plain = text.str.replace_many(_OTHER_MARK) if mark == "," else text
    numbers = plain.cast(pl.Float64, strict=False)
    for parse in (_parse_grouped, _parse_with_units):  # each is slower than the one before
        if numbers.null_count() == text.null_count():
            return numbers.fill_nan(None)
        unparsed = (numbers.is_null() & text.is_not_null()).arg_true()
        numbers.scatter(unparsed, parse(text.gather(unparsed).str.strip_chars(" $"), mark))
    unparsed = (numbers.is_null() & text.is_not_null()).arg_true()
    words = text.gather(unparsed).str.strip_chars().str.to_lowercase()
    for row in unparsed.filter(~words.is_in(MISSING) & ~words.str.starts_with("#n/a "))[:1]:
        cause = f"is not a number with a decimal {'point' if mark == '.' else 'comma'}"
        raise make_error(row, f"{format_cell(text[row])} {cause}. Correct it, or leave it empty.")
    return numbers.fill_nan(None)


def _concat_text_columns(block: pl.DataFrame, columns: Iterable[int]) -> pl.Series:
    texts = [cells for cells in map(block.to_series, columns) if cells.dtype == pl.String]
    return pl.concat(texts) if texts else pl.Series([], dtype=pl.String)


def _detect_mark(text: pl.Series) -> str:
    """Return the decimal mark if it is unambiguous, as in 1,5 and 1.234,5 but not 1,234."""
    text = _strip_units(text.filter(text.str.contains_any([".", ","])))
    ambiguous = text.str.contains(_AMBIGUOUS)
    votes = {mark: (_matches_mark(text, mark) & ~ambiguous).sum() for mark in ".,"}
    mark = max(votes, key=votes.__getitem__)
    # One typo, 86,7 among many like 86.655, must not make the point a thousands separator.
    against = (ambiguous & text.str.contains(_OTHER_MARK[mark], literal=True)).sum()
    has_both = (text.str.contains(r"\..*,|,.*\.") & _matches_mark(text, mark)).any()
    return mark if votes[mark] > (0 if has_both else against) else ""


def infer_decimal_mark(table: RawTable, prices: Sequence[int], is_day_first: bool) -> str:
    """Infer one decimal mark for the file, scanning until a number is unambiguous."""
    default_mark, marks, example = "," if table.separator == ";" else ".", set(), None
    if all(table.sample.to_series(column).dtype != pl.String for column in prices):
        return default_mark
    # Whole numbers beside 1.002, or a currency sign, suggest thousands. So may the dates.
    hints_thousands = is_day_first and table.separator not in ",;"
    for block in table.scan_blocks():
        text = _concat_text_columns(block, prices)
        if mark := _detect_mark(text.head(5000)) or _detect_mark(text[5000:]):
            return mark
        hints_thousands = hints_thousands or text.str.contains(r"^\D*\d{1,3}\D*$|\p{Sc}").any()
        marked = text.str.contains_any([".", ","]).arg_true()
        ambiguous = marked.filter(_strip_units(text.gather(marked)).str.contains(_AMBIGUOUS))
        marks |= set(text.gather(ambiguous).str.extract(r"\d([.,])").unique())
        if len(ambiguous) and not example:
            example = block[LINE][ambiguous[0] % len(block)], format_cell(text[ambiguous[0]])
    if not example:
        return default_mark
    others = _concat_text_columns(table.sample, set(range(len(table.names))) - set(prices))
    if mark := _detect_mark(others.str.strip_chars_end("KMB")):
        return mark
    if marks == {default_mark} and not hints_thousands:
        return default_mark
    advice = f"Give the decimal mark, point or comma, as in {format_option('decimal', 'point')}."
    raise table.make_error(example[0], f"{example[1]} may have decimals or thousands. {advice}")
