"""Noise that is alike in successive rows of a log, as a first-order autoregression."""

import numpy as np

FEWEST_BLOCKS = 16


def autocorrelation(errors: np.ndarray, fitted: np.ndarray | float = 0) -> np.ndarray:
    """Of each column with itself one row later, at least 0. A fit of so many smooth curves has taken some away."""
    count = len(errors)
    found = (errors[1:] * errors[:-1]).sum(0) / ((errors**2).sum(0) + 1e-300)
    return (found + (fitted * (1 + found) + 2 * found) / count).clip(0, 1 - 2 / max(count, 2))


def whitened(values: np.ndarray, correlation: np.ndarray | float) -> np.ndarray:
    """What is new in each row, by the Prais-Winsten transformation."""
    return np.concatenate([values[:1] * np.sqrt(1 - correlation**2), values[1:] - correlation * values[:-1]])


def serial_variances(
    influence: np.ndarray, errors: np.ndarray, fitted: np.ndarray
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Estimates of the variance of k weighted sums of the noise, each with its degrees of freedom.

    The weights `influence` are (k, N, n), the `errors` (N, n), and each state's have lost `fitted` degrees of freedom.
    A slow drift hides under independent noise, so sums over ever longer blocks of rows are asked too.
    """
    found, width = [_variance(influence, errors, fitted)], 4
    while len(firsts := np.arange(0, len(errors), width)) >= max(FEWEST_BLOCKS, 3 * fitted.max()):
        sums = np.add.reduceat(errors, firsts)
        if (autocorrelation(sums) > 2.5 / np.sqrt(len(sums))).any():
            found.append(_variance(np.add.reduceat(influence, firsts, axis=1) / width, sums, fitted))
        width *= 4
    return found


def _variance(influence: np.ndarray, errors: np.ndarray, fitted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    from scipy.signal import lfilter  # it is slow to load, and only logs need it

    spare, correlation = np.maximum(len(errors) - fitted, 1), autocorrelation(errors, np.minimum(fitted, 8))
    shocks = whitened(errors, correlation) / np.sqrt(spare)
    # A shock lives on in the later rows, so its weight is the sum of theirs, fading.
    columns = zip(np.moveaxis(influence[:, ::-1], 2, 0), correlation, strict=True)
    weights = np.stack([lfilter([1], [1, -fade], column) for column, fade in columns], axis=2)
    weights[:, -1] /= np.sqrt(1 - correlation**2)
    covariance = shocks.T @ shocks
    shares = (weights**2).sum(1) * covariance.diagonal() + 1e-300
    # The error of the estimated correlation matters only as far as successive weights are alike.
    alike = np.array([autocorrelation(weight) for weight in weights])
    freedom = spare / (1 + 2 * alike**2 * (1 + correlation) / (1 - correlation))
    return ((weights @ covariance) * weights).sum((1, 2)), shares.sum(1) / (shares / freedom).sum(1)
