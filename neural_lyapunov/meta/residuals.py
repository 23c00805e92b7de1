"""Whether what a fit leaves over is noise, or shows that no member of the family made the data."""

import numpy as np
from scipy.special import chdtrc, fdtrc

from ..errors import UnexplainedSamplesError
from .correlation import autocorrelation, whitened
from .misfit import Misfit

FALSE_ALARM = 1e-4  # the chance that samples of a true member are called unexplained
COLOURED = 1e-3  # that chance for coloured noise and one pattern. Less would let faults of the model pass for noise.


def _patterns(x: np.ndarray) -> list[np.ndarray]:
    """Spaces of polynomials in the states, each small enough to leave samples over."""
    count, n = x.shape
    z = (x - x.mean(0)) / (x.std(0) + 1e-300)
    products = [z[:, [i]] * z[:, i:] for i in range(n)]
    spaces = [[z], [z, z**2, z**3], [z, *products], [z, *products, z**3, z**4, z**5]]
    spaces += [[z[:, [i]] ** np.arange(1, 6)] for i in range(n)]
    patterns = [np.hstack([np.ones((count, 1)), *columns]) for columns in spaces]
    return [pattern for pattern in patterns if pattern.shape[1] <= count - max(3, count // 4)]


def _chance(error: np.ndarray, rest: np.ndarray, size: int) -> float:
    """That a pattern of this size leaves so little of even noise, by the F test."""
    spare, left = len(error) - size, rest @ rest + 1e-300
    return fdtrc(size, spare, max(error @ error - left, 0) / size / (left / spare))


def _follows(error: np.ndarray, pattern: np.ndarray, least: float, serial: bool) -> bool:
    """Whether that chance is below `least`. In a log, the pattern must also explain more than coloured noise does."""
    rest, size = error - pattern @ np.linalg.lstsq(pattern, error, rcond=None)[0], pattern.shape[1]
    if not (follows := _chance(error, rest, size) < least) or not serial:
        return follows
    return _chance(whitened(error, autocorrelation(error)), whitened(rest, autocorrelation(rest)), size) < COLOURED


def _drifts(error: np.ndarray, state: np.ndarray) -> bool:
    """Whether the errors are so slow that the log holds few independent ones, or slow and as large as the motion."""
    count, correlation = len(error), float(autocorrelation(error))
    few, large = count * (1 - correlation) < 4 * (1 + correlation), error.std() > 0.3 * state.std()
    return correlation > 4.5 / np.sqrt(count) and (few or (large and correlation > 0.8))


def require_noise_like(misfit: Misfit, point: np.ndarray, stated: bool) -> None:
    """The errors of the best point must be no larger than a `stated` noise, and no smooth function of the states.

    Errors that may be rounding pass whatever their form. So do those of a log that are far below a stated noise.
    """
    family, (count, n), predicted = misfit.family, misfit.x.shape, misfit.predicted(point[None])[0]
    context, refusal = point[: misfit.k], f"No member of the family explains the {misfit.subject}"
    for row in np.flatnonzero(
        ~np.isfinite(family.rates(predicted if misfit.serial else misfit.x, context[None])[0]).all(1)
    ):
        raise UnexplainedSamplesError(f"{refusal}: f is undefined at row {row}.")
    columns, variances = misfit.noise_shapes(point)
    patterns, shapes = _patterns(columns), np.sqrt(variances / (variances.mean(1, keepdims=True) + 1e-300) + 0.01)
    least = FALSE_ALARM / n / (len(patterns) + 1 + misfit.serial)
    harmless = np.maximum(misfit.rounding, misfit.noise / 3 * (stated and misfit.serial))
    for i, (state, error) in enumerate(zip(family.system.state_names, (misfit.y - predicted).T, strict=True)):
        if (size := np.sqrt((error**2).mean())) <= harmless[i]:
            continue
        alike = float(autocorrelation(error)) ** 2 * misfit.serial
        freedom = count * (1 - alike) / (1 + alike)
        if stated and chdtrc(freedom, freedom * (size / misfit.noise[i]) ** 2) < least:
            cause = f"exceed the stated noise of {misfit.noise[i]:.3g}"
        elif all(
            any(_follows(error / shape, pattern / shape[:, None], least, misfit.serial) for pattern in patterns)
            for shape in shapes[..., i]
        ):
            cause = "follow a pattern in the states" + " or in time" * misfit.serial
        elif misfit.serial and _drifts(error, misfit.x[:, i]):
            cause = "drift too slowly to be told from a fault of the model"
        else:
            continue
        suspects = "the model, the units of time and states, and that nothing else acted on the plant"
        raise UnexplainedSamplesError(
            f"{refusal}. At the best fit, {family.describe(context)}, the errors in {misfit.column(state)} "
            f"are about {size:.3g}, largest in row {np.abs(error).argmax()}, and {cause}. "
            f"Check {suspects if misfit.serial else 'the samples and the model'}, or let more parameters vary."
        )
