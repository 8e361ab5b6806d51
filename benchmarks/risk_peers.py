"""Peer methods for one-day VaR and expected shortfall.

Row t of `exposures` is held over row t of `returns`. Each method returns `(VaR, expected
shortfall)` for the rows from `TEST_START` on, each from earlier returns only.
"""

import warnings
from itertools import pairwise

import numpy as np
from arch import arch_model
from panels import cache_on_disk
from scipy import stats
from skfolio.moments import RegimeAdjustedEWCovariance

TEST_START = 500
ALPHA = 0.01


def compute_student_t_risk(mean, deviation, nu):
    quantile, scale = stats.t.ppf(1 - ALPHA, nu), deviation * np.sqrt((nu - 2) / nu)
    tail_mean = stats.t.pdf(quantile, nu) * (nu + quantile**2) / (nu - 1) / ALPHA
    return np.array([scale * quantile - mean, scale * tail_mean - mean])


def _forecast_garch(pnl, train_count):
    """Fit GJR-GARCH(1,1)-t to the first `train_count` values. Return the risk of the others."""
    scale = pnl[:train_count].std()  # the optimiser needs values near 1
    model = arch_model(pnl / scale, mean="Zero", p=1, o=1, q=1, dist="t", rescale=False)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fit = model.fit(last_obs=train_count, disp="off", show_warning=False)
        variance = fit.forecast(start=train_count - 1, reindex=False).variance.to_numpy()[:-1, 0]
    return compute_student_t_risk(0.0, scale * np.sqrt(variance), fit.params["nu"])


@cache_on_disk
def predict_garch(returns, exposures):
    """Fitted to the realised P&L of up to 2,500 days, every 250 days."""
    pnl = (returns * exposures).sum(axis=1)
    return np.hstack([
        _forecast_garch(pnl[max(start - 2500, 0) : start + 250], min(start, 2500))
        for start in range(TEST_START, len(pnl), 250)
    ])  # fmt: skip


@cache_on_disk
def predict_refitted_garch(returns, exposures):
    """Fitted to the current positions' hypothetical P&L: at each change, and every 250 days."""
    changes = np.flatnonzero(np.diff(exposures[TEST_START:], axis=0).any(axis=1)) + TEST_START + 1
    bounds = sorted({*changes.tolist(), *range(TEST_START, len(returns), 250), len(returns)})
    return np.hstack([
        _forecast_garch(returns[max(start - 2500, 0) : end] @ exposures[start], min(start, 2500))
        for start, end in pairwise(bounds)
    ])  # fmt: skip


@cache_on_disk
def predict_riskmetrics(returns, exposures):
    """An exponentially weighted covariance with decay 0.94, and normal quantiles."""
    decay = 0.06 * 0.94 ** np.arange(250)[::-1]
    rows = range(TEST_START, len(returns))
    deviation = np.sqrt([decay @ (returns[t - 250 : t] @ exposures[t]) ** 2 for t in rows])
    quantile = stats.norm.ppf(1 - ALPHA)
    return np.outer([quantile, stats.norm.pdf(quantile) / ALPHA], deviation)


@cache_on_disk
def predict_historical_simulation(returns, exposures):
    """The current positions' losses on the last 250 days."""
    rows = range(TEST_START, len(returns))
    losses = np.array([returns[t - 250 : t] @ -exposures[t] for t in rows])
    value_at_risk = np.quantile(losses, 1 - ALPHA, axis=1, method="weibull")
    return np.array([value_at_risk, np.mean(losses, 1, where=losses >= value_at_risk[:, None])])


def create_skfolio_covariance():
    return RegimeAdjustedEWCovariance(half_life=20, corr_half_life=125)


@cache_on_disk
def _compute_skfolio_covariances(returns):
    model, covariances = create_skfolio_covariance().partial_fit(returns[:TEST_START]), []
    for t in range(TEST_START, len(returns)):
        covariances.append(model.covariance_.astype(np.float32))
        model.partial_fit(returns[t : t + 1])
    return np.array(covariances)


def predict_skfolio(returns, exposures):
    """`RegimeAdjustedEWCovariance`, updated every day, with Student-t(5) quantiles."""
    held, covariances = exposures[TEST_START:], _compute_skfolio_covariances(returns)
    variance = np.einsum("ti,tij,tj->t", held, covariances, held)
    return compute_student_t_risk(0.0, np.sqrt(variance), 5)


PEERS = {
    "GJR-GARCH-t on realised P&L": predict_garch,
    "GJR-GARCH-t, refitted at each change": predict_refitted_garch,
    "RiskMetrics": predict_riskmetrics,
    "Historical simulation": predict_historical_simulation,
    "skfolio": predict_skfolio,
}
