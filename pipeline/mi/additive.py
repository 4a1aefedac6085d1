"""One column as a multiple of another plus noise of any shape. That finds hard edges, which smoothing blurs."""

from collections.abc import Callable

import numpy as np

CELLS = 128
# Where the noise's distribution function has its knots.
SHARES = np.array([0, 0.003, 0.02, 0.08, 0.2, 0.35, 0.5, 0.65, 0.8, 0.92, 0.98, 0.997, 1])
SLOPES = np.linspace(-4, 4, 81)  # in standard errors from least squares
EXTREMES = 200  # residuals at each end, which decide the narrowest band


def _knots(values: np.ndarray) -> np.ndarray:
    ordered = np.sort(values)
    return ordered[np.rint(SHARES * (len(values) - 1)).astype(int)]


def _entropy(values: np.ndarray) -> float:
    return float(np.diff(SHARES) @ np.log(np.maximum(np.diff(_knots(values)), 1e-12) / np.diff(SHARES)))


def best_slope(cause: np.ndarray, effect: np.ndarray) -> tuple[float, float]:
    """The nats that it promises, and the slope: of least squares, or of the narrowest band that holds all rows."""
    centred = cause - cause.mean()
    spread = max(float(centred @ centred), 1e-30)
    plain = float(centred @ effect) / spread
    noise = effect - plain * cause
    order = noise.argsort()
    ends = np.concatenate([order[:EXTREMES], order[-EXTREMES:]])
    slopes = plain + SLOPES * noise.std() / np.sqrt(spread)
    narrowest = slopes[np.ptp(effect[ends] - slopes[:, None] * cause[ends], axis=1).argmin()]
    return max((_entropy(effect) - _entropy(effect - slope * cause), slope) for slope in (plain, float(narrowest)))


def additive(
    cause: np.ndarray, effect: np.ndarray, slope: float
) -> Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """A function of new causes and effects: each cause's cell, and (cells, effects) of p(effect | cell) / p(effect)."""
    knots, edges = _knots(effect - slope * cause), np.quantile(cause, np.linspace(0, 1, CELLS + 1))
    # New rows fall a little past the extremes of the old.
    knots[[0, -1]] += 4 * (knots[[0, -1]] - knots[[1, -2]]) / max(4, SHARES[1] * len(cause))
    edges += 1e-9 * np.arange(CELLS + 1)  # ties would leave cells without width

    def ratios(causes: np.ndarray, effects: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        below = np.interp(effects[:, None] - slope * edges, knots, SHARES)
        density = np.abs(np.diff(below)) / np.diff(edges) + 1e-30
        return np.searchsorted(edges[1:-1], causes), (density / density.mean(1, keepdims=True)).T

    return ratios
