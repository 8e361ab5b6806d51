"""The rules that use the factor model, on a dense covariance matrix."""

import numpy as np

from tests.reference.allocation import WEIGHT_EPSILON, allocate_proportionally


def compute_shrunk_correlation(universe, symbols, shrinkage):
    correlation = universe.compute_correlation(symbols)
    return (1 - shrinkage) * correlation + shrinkage * np.eye(len(symbols))


def compute_covariance(universe, symbols, shrinkage=0.02):
    sigmas = np.array([universe.assets[symbol].smoothed_width for symbol in symbols])
    return compute_shrunk_correlation(universe, symbols, shrinkage) * np.outer(sigmas, sigmas)


def invest_cash(weights, cash, limits):
    """Add `cash` to `weights` pro rata, and what `limits` leave of it to all equally."""
    for keys in (weights, dict.fromkeys(weights, 1)):
        if cash > WEIGHT_EPSILON:
            headroom = {symbol: max(limits[symbol] - w, 0) for symbol, w in weights.items()}
            purchases = allocate_proportionally(keys, cash, headroom.get)
            weights = weights | {
                s: limits[s] if purchase == headroom[s] else weights[s] + purchase
                for s, purchase in purchases.items()
                if purchase
            }
            cash -= sum(purchases.values())
    return weights


def maximise_lower_bound(universe, max_weight, get_cap, start_weights, costs, locked, budget):
    """Return the weights of the symbols in `costs`, after a few pairwise descent steps."""
    symbols = [*costs, *locked]
    covariance = compute_covariance(universe, symbols)
    max_weight = max_weight or max(0.25, 2 / max(len(symbols), 1))
    limits = {symbol: min(max_weight, get_cap(symbol)) for symbol in costs}
    start = {symbol: start_weights.get(symbol, 0) for symbol in costs}
    weights = {symbol: max(0, min(weight, get_cap(symbol))) for symbol, weight in start.items()}
    invested, step_count = sum(weights.values()), 8
    if invested > budget + WEIGHT_EPSILON:
        weights = {symbol: weight * budget / invested for symbol, weight in weights.items()}
    weights = invest_cash(weights, budget - invested, limits)
    if not invested:
        costs, step_count = dict.fromkeys(costs, 0), 5 * len(universe.assets) + 100
    for _ in range(step_count):
        w = np.array([*weights.values(), *locked.values()])
        if not (width := np.sqrt(w @ covariance @ w)):
            break
        gradient = dict(zip(symbols, covariance @ w / width, strict=True))
        buy_slopes = {
            s: gradient[s] + (costs[s] if weight >= start[s] else -costs[s])
            for s, weight in weights.items()
            if weight < limits[s] - 1e-15  # quantities and weights convert with rounding error
        }
        sell_slopes = {
            s: gradient[s] + (costs[s] if weight > start[s] else -costs[s])
            for s, weight in weights.items()
            if weight > 0
        }
        if not (buy_slopes and sell_slopes):
            break
        min_slope, max_slope = min(buy_slopes.values()), max(sell_slopes.values())
        if (gain := max_slope - min_slope) <= 0.001 * width:
            break
        buyer = next(s for s, slope in buy_slopes.items() if slope < min_slope + 1e-9 * width)
        seller = next(s for s, slope in sell_slopes.items() if slope > max_slope - 1e-9 * width)
        direction = np.array([(s == buyer) - (s == seller) for s in symbols])
        ceiling = min(x for x in (limits[buyer], start[buyer]) if x > weights[buyer])
        floor = max(x for x in (0, start[seller]) if x < weights[seller])
        headroom, holding = ceiling - weights[buyer], weights[seller] - floor
        amount = min(gain * width / (direction @ covariance @ direction), headroom, holding)
        weights[buyer] = ceiling if amount == headroom else weights[buyer] + amount
        weights[seller] = floor if amount == holding else weights[seller] - amount
    return weights


def update_risk_parity(universe, exposures):
    """Return `exposures`, moved toward the x with x[i] * (correlation @ x)[i] = 1."""
    symbols = [
        s for s, a in universe.assets.items() if a.width and a.is_live and not a.step.is_suspect
    ]
    off_diagonal = compute_shrunk_correlation(universe, symbols, 0.3) - np.eye(len(symbols))
    x = np.array([exposures.get(symbol, 1.0) for symbol in symbols])
    for _ in range(3 if exposures.keys() >= set(symbols) else 60):
        others = off_diagonal @ x
        x = np.sqrt(x * (np.sqrt(others**2 + 4) - others) / 2)
    return exposures | dict(zip(symbols, x, strict=True))
