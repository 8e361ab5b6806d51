"""The rules that rank or size single symbols, and the no-trade region, on dicts."""

import math

WEIGHT_EPSILON = 1e-12


def compute_gross_weight(weights):
    return sum(map(abs, weights.values()))


def allocate_proportionally(keys, budget, get_cap):
    """Allocate `budget` in proportion to `keys`, redistributing any excess over a cap."""
    keys = {symbol: key for symbol, key in keys.items() if key}
    weights = {symbol: budget * key / sum(keys.values()) for symbol, key in keys.items()}
    for symbol, weight in weights.items():
        if weight > get_cap(symbol):
            rest = allocate_proportionally(keys | {symbol: 0}, budget - get_cap(symbol), get_cap)
            return rest | {symbol: get_cap(symbol)}
    return weights


def allocate_by_intervals(rule, book, assets, start_weights, hurdles, locked, budget):
    """Return the weights of the eligible `assets`. `hurdles` is each one's, as a return."""
    rule_name = type(rule).__name__
    sides, keys, uppers, get_cap = {}, {}, {}, book.get_cap
    for symbol, asset in assets.items():
        views = [(1, asset.lower, asset.upper), (-1, -asset.upper, -asset.lower)]
        options = []
        for side, lower, upper in views[: 1 + book.short]:
            bonus = hurdles[symbol] * (1 if side * start_weights.get(symbol, 0) > 0 else -1)
            key = side * asset.forecast if rule_name == "MaxForecast" else lower
            options.append((key + bonus, side, upper + bonus))
        keys[symbol], sides[symbol], uppers[symbol] = max(options)

    if rule_name == "EqualWeight":
        sizes = allocate_proportionally(dict.fromkeys(keys, 1), budget, get_cap)
    elif rule_name == "InverseWidth":
        inverse = {s: 1 / (a.upper - a.lower) for s, a in assets.items() if a.upper > a.lower}
        sizes = allocate_proportionally(inverse, budget, get_cap)
    elif rule_name == "Proportional":
        sizes = {symbol: max(key - rule.floor, 0) / rule.span for symbol, key in keys.items()}
        divisor = max(sum(sizes.values()) / budget, 1)
        sizes = {symbol: min(size / divisor, get_cap(symbol)) for symbol, size in sizes.items()}
    else:
        ranked = [s for s in sorted(keys, key=keys.get, reverse=True) if keys[s] > -math.inf]
        if rule_name == "HighReturnLowRisk" and rule.m > 1:
            m = rule.m
            while m < len(ranked) and sum(map(get_cap, ranked[:m])) < budget - WEIGHT_EPSILON:
                m += 1
            ranked = sorted(ranked[:m], key=uppers.get, reverse=True)
        k = getattr(rule, "k", 1)
        position_count = k - sum(min(get_cap(s) * k / (1 - book.reserve), 1) for s in locked)
        sizes = allocate_by_rank(ranked, position_count, budget, get_cap)
    return {symbol: sides[symbol] * size for symbol, size in sizes.items() if size}


def allocate_by_rank(ranked, position_count, budget, get_cap):
    sizes = dict.fromkeys(ranked if position_count > WEIGHT_EPSILON else [], 0)
    for max_increment in (budget / max(min(position_count, len(ranked)), 1), math.inf):
        for symbol, size in sizes.items():
            if (remaining := budget - sum(sizes.values())) > WEIGHT_EPSILON:
                sizes[symbol] = min(size + min(max_increment, remaining), get_cap(symbol))
    return sizes


def apply_no_trade_region(targets, retained, required_gross, relative_radius, min_residual):
    """Return the weights nearest to `retained` within the region around `targets`."""
    weights = {symbol: retained.get(symbol, 0) for symbol in retained | targets}

    def compute_trades():
        return {symbol: targets.get(symbol, 0) - weight for symbol, weight in weights.items()}

    # First reach `required_gross`, by purchases only or by sales only.
    if abs(shortfall := required_gross - compute_gross_weight(weights)) > WEIGHT_EPSILON:
        trades = {
            symbol: trade
            for symbol, trade in compute_trades().items()
            if shortfall * (abs(targets.get(symbol, 0)) - abs(weights[symbol])) > 0
        }
        for symbol, trade in trades.items():
            weights[symbol] += trade * abs(shortfall) / compute_gross_weight(trades)
    trades, radius = compute_trades(), relative_radius * compute_gross_weight(targets)
    if (distance := compute_gross_weight(trades)) <= radius:
        return weights
    weights = {s: targets.get(s, 0) - trade * radius / distance for s, trade in trades.items()}
    return {s: w for s, w in weights.items() if s in targets or abs(w) >= min_residual}
