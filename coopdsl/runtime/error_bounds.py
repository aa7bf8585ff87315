"""Estimates the absolute rounding error of a float array's elements, so that cancellation near zero is not an error.

No estimate is a mean or a maximum of magnitudes, which outliers would raise for every other element.
"""

from math import prod

import numpy as np
from numpy.typing import NDArray

type FloatArray = NDArray[np.float64]

_OUTLIER_RATIO = 16
_ERROR_MARGIN = 8
_WINDOW_LENGTH = 16
_BATCH_LENGTH = 1 << 16


def compute_error_bounds(expected: FloatArray, errors: FloatArray, tolerance: float) -> FloatArray:
    """Return the largest accepted error of each element. `expected` is finite, and `errors` is not negative."""
    bounds = np.abs(expected) * tolerance
    is_close = errors <= bounds
    if is_close.all():
        return bounds
    scale = _estimate_scale(expected.reshape(-1))
    # Outliers may be the only non-zero values, so they give an expected zero no scale above 1.
    bounds += tolerance * np.where(expected == 0, min(scale, 1), scale)

    # An element may also have an error like those measured on the close elements, if its neighbours' scale explains it.
    # The scale is at least 1 here, since functions such as `tanh` have an absolute error.
    measured_error = _ERROR_MARGIN * errors.max(where=is_close, initial=0)
    candidates = np.flatnonzero((errors > bounds) & (errors <= measured_error))
    for start in range(0, len(candidates), _BATCH_LENGTH):
        indices = candidates[start : start + _BATCH_LENGTH]
        local_scales = np.maximum(_estimate_local_scales(expected, indices), max(scale, 1))
        bounds.flat[indices] += np.minimum(measured_error, tolerance * local_scales)
    return bounds


def _compute_variation(values: FloatArray) -> FloatArray:
    """Return each element's distance to zero or to a neighbour on the last axis, whichever is least.

    That is comparable to the magnitude for sums that can cancel, and small within a run of masked values.
    """
    variation = np.abs(values)
    distances = np.abs(np.diff(values))
    np.minimum(variation[..., 1:], distances, out=variation[..., 1:])
    np.minimum(variation[..., :-1], distances, out=variation[..., :-1])
    return variation


def _estimate_scale(values: FloatArray) -> float:
    """Return the typical magnitude of the smallest population in `values`, whatever share of them it has."""
    variation = _compute_variation(values)
    variation = np.unique(variation[variation > 0])
    if len(variation) < 2:
        return 0
    # Sums that cancel are uniform near zero: the k-th smallest of n is about k / n of their scale.
    estimates = variation / np.arange(1, len(variation) + 1) * len(variation)
    limit = _OUTLIER_RATIO * estimates[int(len(variation) > 2) :].min()
    return 3 * float(np.median(variation[variation <= limit]))  # about the mean magnitude, for a normal distribution


def _estimate_local_scales(values: FloatArray, indices: NDArray[np.intp]) -> FloatArray:
    """Return, for each flat index, the largest scale of the windows before and after it along any axis."""
    scales = np.zeros(len(indices))
    for axis, extent in enumerate(values.shape):
        stride = prod(values.shape[axis + 1 :])
        for direction in (-1, 1):
            offsets = direction * np.arange(1, _WINDOW_LENGTH + 1)
            coordinates = (indices // stride % extent)[:, None] + offsets
            is_inside = (coordinates >= 0) & (coordinates < extent)
            windows = np.where(is_inside, values.take(indices[:, None] + offsets * stride, mode="clip"), 0)
            variation = np.sort(_compute_variation(windows))
            # The lower quartile of the non-zero variations, where there are enough of them.
            nonzero_count = np.count_nonzero(variation, axis=1)
            ranks = np.minimum(_WINDOW_LENGTH - nonzero_count + nonzero_count // 4, _WINDOW_LENGTH - 1)
            quartiles = variation[np.arange(len(indices)), ranks]
            np.maximum(scales, 8 * quartiles * (nonzero_count >= 4), out=scales)
    return scales
