"""CCIPCA on standardised errors, read as a dense correlation matrix."""

import numpy as np

FACTOR_COUNT = 5


class FactorModel:
    """It reads and writes the `loadings` and `residual_variance` of assets."""

    def __init__(self):
        self.norms, self.update_count = [], 0  # the norm of each factor at its last update

    def add_assets(self, new_assets, modelled):
        for asset in new_assets:
            asset.loadings, asset.residual_variance = np.zeros(FACTOR_COUNT), 0.4
            if modelled:
                asset.loadings[0] = np.mean([other.loadings[0] for other in modelled])
                asset.residual_variance = np.mean([other.residual_variance for other in modelled])

    def update_factors(self, modelled, errors):
        """`errors` maps the observed assets to their errors, in half-widths."""
        gains = np.array([max(1 - 2 ** (-1 / 125), 1 / (10 + a.error_count)) for a in errors])
        for asset in errors:
            asset.error_count += 1
        if len(errors) < max(2, len(modelled) / 3):
            self.update_count += len(errors) == len(modelled) == 1
            return
        x, observed = np.clip(list(errors.values()), -3, 3), [modelled.index(a) for a in errors]
        factors, self.norms = np.array([asset.loadings for asset in modelled]).T, []
        for j, v in enumerate(factors[: len(modelled)]):
            if v @ v < 1e-20:
                v[:] = 0.01 * np.cos(np.pi * j * (np.arange(len(v)) + 0.5) / len(v))
            score = regress_on_factor(x, v, observed) * np.linalg.norm(v)
            v[observed] = (1 - gains) * v[observed] + gains * score * x
            x = x - regress_on_factor(x, v, observed) * v[observed]
            self.norms.append(np.linalg.norm(v))
        for asset, loadings in zip(modelled, factors.T, strict=True):
            asset.loadings = loadings
        for asset, gain, residual in zip(errors, gains, x, strict=True):
            asset.residual_variance += gain * (residual**2 + 1e-12 - asset.residual_variance)
        self.update_count += 1

    def compute_correlation(self, assets):
        """Return the correlation matrix. An asset that is not modelled is independent."""
        b, d = np.zeros((len(assets), len(self.norms))), np.ones(len(assets))
        for i, asset in enumerate(assets):
            if asset.is_modelled():
                b[i] = asset.loadings[: len(self.norms)] / np.sqrt(self.norms)
                d[i] = asset.residual_variance
        covariance = b @ b.T + np.diag(d)
        deviations = np.sqrt(covariance.diagonal())
        return covariance / np.outer(deviations, deviations)


def regress_on_factor(x, v, observed):
    return v[observed] @ x / max(v[observed] @ v[observed], 0.1 * (v @ v))
