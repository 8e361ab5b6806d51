"""skfolio's portfolios, walk-forward, and the accounts of their weights."""

import numpy as np
from panels import cache_on_disk
from skfolio.model_selection import WalkForward, cross_val_predict, online_predict
from skfolio.moments import EWCovariance, EWMu, LedoitWolf
from skfolio.optimization import HierarchicalRiskParity, MeanRisk, RiskBudgeting
from skfolio.prior import EmpiricalPrior

TEST_START = 252
REFIT_INTERVAL = 21  # days


@cache_on_disk
def fit_walk_forward(estimator_type, returns):
    """Return a row of weights per refit, from the Ledoit-Wolf covariance of the last year."""
    model = estimator_type(prior_estimator=EmpiricalPrior(covariance_estimator=LedoitWolf()))
    splitter = WalkForward(test_size=REFIT_INTERVAL, train_size=TEST_START, reduce_test=True)
    return np.array([each.weights for each in cross_val_predict(model, returns, cv=splitter)])


def predict_online(returns, test_size):
    """Return minimum-variance portfolios on an exponentially weighted covariance."""
    prior = EmpiricalPrior(mu_estimator=EWMu(), covariance_estimator=EWCovariance())
    model = MeanRisk(prior_estimator=prior)
    return online_predict(
        model, returns, warmup_size=TEST_START, test_size=test_size, reduce_test=True
    )


@cache_on_disk
def fit_online(returns):
    return np.array([each.weights for each in predict_online(returns, REFIT_INTERVAL)])


def simulate_accounts(targets, returns):
    """Return gross returns and turnover from `TEST_START` on. Weights drift between refits."""
    gross, turnover = np.zeros((2, len(returns) - TEST_START))
    weights = targets[0]  # as for the engine, the first purchase precedes the test
    for t, row in enumerate(returns[TEST_START:]):
        if t % REFIT_INTERVAL == 0:
            target = targets[t // REFIT_INTERVAL]
            turnover[t], weights = np.abs(target - weights).sum(), target
        gross[t] = weights @ row
        weights = weights * (1 + row) / (1 + gross[t])
    return gross, turnover


PEERS = {
    "skfolio minimum variance": lambda returns: fit_walk_forward(MeanRisk, returns),
    "skfolio minimum variance, online": fit_online,
    "skfolio HRP": lambda returns: fit_walk_forward(HierarchicalRiskParity, returns),
    "skfolio risk parity": lambda returns: fit_walk_forward(RiskBudgeting, returns),
}
