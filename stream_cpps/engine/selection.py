"""The Python side of selection: candidates, caps, and the user's own rule."""

import math
from collections.abc import Collection, Mapping
from itertools import compress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stream_cpps import config
from stream_cpps.config.settings import Settings
from stream_cpps.errors import SettingsError
from stream_cpps.jit.state_pointer import StateArrays

_TOLERANCE = 1e-9  # on a user's sum of weights


def validate_universe(settings: Settings, symbols: Collection[str]) -> None:
    """Raise `SettingsError` if the requested weights cannot be met with `symbols`."""
    book = settings.book
    named = {f"Candidate {i}": weights for i, weights in enumerate(settings.given_candidates, 1)}
    for owner, weights in (named | {"Book(caps=...)": book.caps}).items():
        for symbol in weights:
            if symbol not in symbols:
                known = ", ".join(map(repr, sorted(symbols)[:12]))
                raise SettingsError(
                    f"{owner} names {symbol!r}, which has not ticked. The symbols include {known}."
                )
    if book.cash:
        return
    for owner, weights in named.items():
        if (total := sum(map(abs, weights.values()))) < 1 - _TOLERANCE:
            raise SettingsError(
                f"{owner} holds {total:g}, and cash=False requires 1. "
                "Make its weights sum to 1, or allow cash."
            )
    caps, subject = sorted(map(book.get_cap, symbols)), f"the {len(symbols)} symbols"
    if mixes := settings.random_mixes:
        caps, subject = caps[: mixes.size], f"a random mix of {mixes.size}"
    if sum(caps) < 1 - book.reserve - _TOLERANCE:
        raise SettingsError(
            f"The caps of {subject} sum to {sum(caps):g}, but with cash=False the portfolio must "
            f"hold {1 - book.reserve:g}. Raise the caps, or allow cash."
        )


def draw_candidates(settings: Settings, symbols: list[str]) -> list[dict[str, float]]:
    """Return the weights of each candidate portfolio, as fractions of the invested amount."""
    candidates, book = list(settings.given_candidates), settings.book
    if mixes := settings.random_mixes:
        random, size = np.random.default_rng(mixes.seed), min(mixes.size, len(symbols))
        names = sorted(symbols)
        for _ in range(mixes.count):
            members = [names[i] for i in random.choice(len(names), size, replace=False)]
            caps = np.array([min(book.get_cap(name) / (1 - book.reserve), 1) for name in members])
            weights = _apply_caps(random.dirichlet(np.ones(size)), caps)
            candidates.append(dict(zip(members, weights.tolist(), strict=True)))
    return [{name: weight for name, weight in each.items() if weight} for each in candidates]


def _apply_caps(weights: NDArray[Any], caps: NDArray[Any]) -> NDArray[Any]:
    """Clip `weights` to `caps`, and distribute the excess in proportion to the slack."""
    weights = np.minimum(weights, caps)
    slack, excess = caps - weights, 1 - weights.sum()
    return caps if slack.sum() <= max(excess, 0) else weights + slack * (excess / slack.sum())


def call_selector(state: StateArrays, symbols: list[str], settings: Settings) -> None:
    """Set the targets that the user's rule returns. If that fails, the round has no decision."""
    assert isinstance(settings.selector, config.Custom)
    state["portfolio"]["awaiting_callback"] = state["portfolio"]["is_rebalancing"] = False
    count = int(state["rounds"]["asset_count"])
    positions, assets = state["positions"][:count], state["assets"][:count]
    columns = [assets[name].tolist() for name in ("round_forecast", "round_lower", "round_upper")]
    slots = {symbols[index]: slot for slot, index in enumerate(assets["symbol"].tolist())}
    named = zip(slots, map(config.Outlook, *columns, strict=True), strict=True)
    outlooks = dict(compress(named, assets["is_eligible"].tolist()))
    held = {name: x for name, x in zip(slots, positions["weight"].tolist(), strict=True) if x}
    # The rule gets copies, which it may edit and return.
    argument = config.Round(int(state["rounds"]["time"]), {**outlooks}, {**held})
    targets = _validate_targets(settings.selector.rule(argument), outlooks, held, settings.book)
    is_locked, caps, column = positions["is_locked"], assets["max_weight"], positions["target"]
    for symbol, weight in targets.items():  # NumPy's fixed costs would dominate a small round
        if not is_locked.item(slot := slots[symbol]):
            column[slot] = math.copysign(min(abs(weight), caps.item(slot)), weight)
    state["portfolio"]["is_rebalancing"] = True


def _validate_targets(
    requested: Any, eligible: Collection[str], held: Mapping[str, float], book: config.Book
) -> dict[str, float]:
    """Return the `requested` weights if `book` allows them. Drift is not a violation."""
    if not hasattr(requested, "items"):
        raise SettingsError(
            f"Your rule returned {requested!r:.80}. Return a dict of symbol to weight."
        )
    weights = {}
    for symbol, weight in requested.items():
        if not hasattr(weight, "__float__") or not math.isfinite(weight):
            cause = "A weight must be a finite number"
        elif not weight:
            continue
        elif symbol not in eligible and symbol not in held:
            cause = "It is neither held nor among the round's outlooks"
        elif abs(weight) > book.get_cap(symbol) + _TOLERANCE and weight != held.get(symbol):
            cause = f"Its cap is {book.get_cap(symbol):g}"
        elif weight < 0 and not book.short:
            cause = "Allow short positions with Book(short=True)"
        else:
            weights[symbol] = float(weight)
            continue
        raise SettingsError(f"Your rule requested {weight!r:.80} of {symbol!r}. {cause}.")
    total, drifted = (sum(map(abs, each.values())) for each in (weights, held))
    investable = 1 - book.reserve
    minimum = 0 if book.cash or not eligible else min(investable, drifted or investable)
    maximum = investable * book.leverage
    if not minimum - _TOLERANCE <= total <= max(maximum, drifted) + _TOLERANCE:
        limit = f"at least {minimum:g} (cash=False)" if total < minimum else f"at most {maximum:g}"
        raise SettingsError(
            f"Your rule's absolute weights sum to {total:g}; expected {limit}. "
            "Book(leverage=...) raises the maximum."
        )
    return weights
