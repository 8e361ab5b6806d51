"""Peer methods for an interval on the next return.

Each takes one symbol's returns and gives `{alpha: (lower, upper)}`, where row t is the interval
for `returns[t]`, with no look-ahead. Rows before `TEST_START` are not scored.
"""

import warnings

import numpy as np
import polars as pl
from arch import arch_model
from mapie.regression import TimeSeriesRegressor
from river import conf, linear_model
from scipy import signal, stats
from sklearn.linear_model import LinearRegression
from sortedcontainers import SortedList

from stream_cpps import conformal_quantile

TEST_START = 1000
ALPHAS = (0.1, 0.01)


def _allocate_bounds(returns):
    return {alpha: np.full((2, len(returns)), np.nan) for alpha in ALPHAS}


def predict_garch(returns):
    """AR(1)-GJR-GARCH(1,1) with Student-t errors, refitted every 250 steps on the last 2,500."""
    bounds, params = _allocate_bounds(returns), None
    scale = returns[:TEST_START].std()  # the optimiser needs values near 1
    for start in range(TEST_START, len(returns), 250):
        first = max(start - 2500, 0)
        values = returns[first : start + 250] / scale
        model = arch_model(values, mean="AR", lags=1, p=1, o=1, q=1, dist="t", rescale=False)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            fit = model.fit(last_obs=start - first, disp="off", show_warning=False)
            # The optimiser sometimes diverges. Keep the last converged parameters then.
            if params is None or (fit.convergence_flag == 0 and abs(fit.params["Const"]) < 1):
                params = fit.params
            prediction = model.forecast(params.to_numpy(), start=start - first - 1, reindex=False)
        mean, variance = prediction.mean.to_numpy()[:-1, 0], prediction.variance.to_numpy()[:-1, 0]
        nu = params["nu"]
        for alpha in ALPHAS:
            half_width = stats.t.ppf(1 - alpha / 2, nu) * np.sqrt(variance * (nu - 2) / nu)
            bounds[alpha][:, start : start + 250] = scale * np.array(
                [mean - half_width, mean + half_width]
            )
    return bounds


def _compute_ewma_volatility(returns):
    """Return RiskMetrics' volatility of each return, from the returns before it."""
    initial = np.mean(returns[:100] ** 2)
    variances, _ = signal.lfilter([0.06], [1, -0.94], returns[:-1] ** 2, zi=[0.94 * initial])
    return np.sqrt(np.r_[initial, variances])


def predict_ewma(returns):
    """RiskMetrics: a zero mean, a variance with decay 0.94, and normal quantiles."""
    volatility = _compute_ewma_volatility(returns)
    return {alpha: np.outer([1, -1], stats.norm.ppf(alpha / 2) * volatility) for alpha in ALPHAS}


def predict_filtered_historical_simulation(returns):
    """Quantiles of the last 1,000 returns over their EWMA volatility, times the current one."""
    volatility = _compute_ewma_volatility(returns)
    residuals = pl.Series(returns / volatility).shift()
    return {
        alpha: [
            volatility * residuals.rolling_quantile(level, "linear", TEST_START).to_numpy()
            for level in (alpha / 2, 1 - alpha / 2)
        ]
        for alpha in ALPHAS
    }


def _fit_ar1(returns):
    lagged = np.r_[0.0, returns[:-1]][:, None]
    return lagged, LinearRegression().fit(lagged[: TEST_START // 2], returns[: TEST_START // 2])


def predict_split_conformal(returns):
    """AR(1) fitted on 500 steps, with a half-width fixed by the next 500."""
    lagged, model = _fit_ar1(returns)
    forecast = model.predict(lagged)
    scores = np.abs(returns - forecast)[TEST_START // 2 : TEST_START]
    half_widths = {alpha: conformal_quantile(scores, alpha) for alpha in ALPHAS}
    return {
        alpha: (forecast - half_width, forecast + half_width)
        for alpha, half_width in half_widths.items()
    }


def predict_plain_aci(returns):
    """No forecast or scale, 1,000 scores, gamma 0.05 alpha, the largest score for infinity."""
    abs_returns, bounds = np.abs(returns).tolist(), {}
    for alpha in ALPHAS:
        window, alpha_t, half_widths = (
            SortedList(abs_returns[:100]),
            alpha,
            np.full(len(abs_returns), np.nan),
        )
        for t in range(100, len(abs_returns)):
            rank = int(np.ceil((len(window) + 1) * (1 - alpha_t)))
            half_widths[t] = half_width = window[min(max(rank, 1), len(window)) - 1]
            alpha_t += 0.05 * alpha * (alpha - (abs_returns[t] > half_width))
            window.add(abs_returns[t])
            if t >= 1000:
                window.remove(abs_returns[t - 1000])
        bounds[alpha] = -half_widths, half_widths
    return bounds


def predict_river_jackknife(returns):
    """river's `RegressionJackknife` over a linear regression on the last return."""
    bounds, scale = _allocate_bounds(returns), returns[:TEST_START].std()
    for alpha in ALPHAS:
        model = conf.RegressionJackknife(linear_model.LinearRegression(), 1 - alpha)
        inputs = {"last": 0.0}
        for t, scaled_return in enumerate((returns / scale).tolist()):
            interval = model.predict_one(inputs, with_interval=True)
            bounds[alpha][:, t] = scale * interval.lower, scale * interval.upper
            model.learn_one(inputs, scaled_return)
            inputs = {"last": scaled_return}
    return bounds


def iterate_mapie_intervals(returns, alpha):
    """Yield MAPIE's out-of-sample ACI intervals: AR(1) fitted on 500 steps, gamma 0.05 alpha."""
    lagged, fitted = _fit_ar1(returns)
    model = TimeSeriesRegressor(fitted, method="aci", cv="prefit")
    model.fit(lagged[TEST_START // 2 : TEST_START], returns[TEST_START // 2 : TEST_START])
    for t in range(TEST_START, len(returns)):
        x, y = lagged[t : t + 1], returns[t : t + 1]
        yield model.predict(x, confidence_level=1 - alpha, allow_infinite_bounds=True)[1].ravel()
        model.adapt_conformal_inference(x, y, gamma=0.05 * alpha, confidence_level=1 - alpha)
        model.update(x, y)


def predict_mapie_aci(returns):
    bounds = _allocate_bounds(returns)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        for alpha in ALPHAS:
            bounds[alpha][:, TEST_START:] = np.array(
                list(iterate_mapie_intervals(returns, alpha))
            ).T
    return bounds
