"""Map column names to fields."""

import re
import unicodedata
from functools import lru_cache

from stream_cpps.io.schema.aliases import FIELDS, IGNORED_WORDS

BAR_FIELDS = ("open", "high", "low", "close")
TIME_FIELDS = ("time", "date", "end")
SIDES = ("bid", "ask")
PRICE_FIELDS = {"adjusted", "price", "return", *BAR_FIELDS, *SIDES}
PRICE_FIELDS |= {f"{side}_{part}" for side in SIDES for part in BAR_FIELDS}


def split_words(name: str) -> list[str]:
    """Return the words of a name, in lower case and with no accents."""
    letters = (c for c in unicodedata.normalize("NFKD", name) if not unicodedata.combining(c))
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", "".join(letters))
    return re.findall(r"[^\W_]+", spaced.casefold().replace("\u0131", "i"))


def normalise_name(name: str) -> str:
    return "".join(split_words(name))


_FIELD_BY_ALIAS = {normalise_name(n): field for field in FIELDS for n in FIELDS[field].split()}
for _side in (*SIDES, "mid"):
    for _part in BAR_FIELDS:
        for _key in (_side + _part, _part + _side, _side + _part[0]):
            _FIELD_BY_ALIAS[_key] = f"{_side}_{_part}".removeprefix("mid_")
_RANKS = {key: rank for rank, key in enumerate(_FIELD_BY_ALIAS)}


@lru_cache(maxsize=4096)
def _match_alias(name: str) -> str:
    name = re.sub(r"^\d\d?[a-z]?\. ", "", name[:200])  # as in "4. close"
    for parts in (split_words(name), split_words(re.sub(r"[(\[].*", "", name))):
        no_unit = [word for word in parts if word == "price" or word not in IGNORED_WORDS]
        for candidate in (parts, no_unit, [word for word in parts if word not in IGNORED_WORDS]):
            if (key := "".join(candidate)) in _FIELD_BY_ALIAS:
                return key
    return ""


def get_field(name: str) -> str:
    """Return the field for which `name` is an alias, such as "close", or "" if unknown."""
    return _FIELD_BY_ALIAS.get(_match_alias(name), "")


def get_alias_rank(name: str) -> float:
    """Return the priority of `name` among the aliases of its field; lower is preferred."""
    key = _match_alias(name)
    return _RANKS[key] + (normalise_name(name) != key) / 2 if key else len(_RANKS)


def split_name(name: str) -> tuple[str, str]:
    """Return the field and the symbol in a name such as SPY.Close or Adj Close_SPY."""
    name = re.sub(r"^\('(.*)', '(.*)'\)$", r"\1 \2", name[:200])  # as pandas flattens a pair
    splits = [(name[: m.start()], name[m.end() :]) for m in re.finditer(r"[ ._:|-]+", name)]
    pairs = sorted([*splits, *(split[::-1] for split in splits)], key=lambda pair: len(pair[1]))
    fields = ((get_field(part), symbol) for part, symbol in pairs if symbol)
    return next((pair for pair in fields if pair[0] in PRICE_FIELDS), ("", ""))
