"""Compares the output arrays of two runs."""

from collections.abc import Container, Iterator, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopdsl.runtime.arguments.memory import view_as_bytes
from coopdsl.runtime.error_bounds import compute_error_bounds

# Relative tolerances by dtype. They allow for summation order, which differs between devices.
TOLERANCES = {
    "float64": 1e-9,
    "float32": 1e-4,
    "float16": 1e-2,
    "bfloat16": 4e-2,
    "float8_e4m3fn": 0.13,
    "float8_e5m2": 0.26,
}
_NARROW_INPUT_TOLERANCE = 2e-3  # a kernel with narrow floats probably has half-precision intermediates


def is_bitwise_equal(left: NDArray[Any], right: NDArray[Any]) -> bool:
    """Struct padding is ignored."""
    pairs = zip(_iter_field_arrays("", left), _iter_field_arrays("", right), strict=True)
    return all(np.array_equal(view_as_bytes(first), view_as_bytes(second)) for (_, first), (_, second) in pairs)


class ArrayDifference:
    """The difference between two arrays. NaNs compare equal, and integers must match exactly.

    `error_ratios` is each element's error divided by its bound (see `compute_error_bounds`); above 1 is a mismatch.
    `max_error` is the largest error among the mismatches if there are any, else among all elements.
    """

    def __init__(self, name: str, actual: NDArray[Any], expected: NDArray[Any], tolerance: float) -> None:
        self.name = name
        self.actual, self.expected = actual, expected = np.atleast_1d(actual), np.atleast_1d(expected)
        self.error_ratios: NDArray[np.float64] = np.broadcast_to(0.0, actual.shape)
        self.mismatch_count, self.max_error, self.max_error_index = 0, 0.0, (0,) * actual.ndim
        if not is_bitwise_equal(actual, expected):
            with np.errstate(all="ignore"):
                self._measure_errors(tolerance)

    def _measure_errors(self, tolerance: float) -> None:
        """Computes in place where possible, since the arrays may be large."""
        actual, expected = self.actual, self.expected
        if expected.dtype.kind in "iub":
            high, low = (select(actual, expected).astype(np.uint64) for select in (np.maximum, np.minimum))
            errors, bounds = (high - low).astype(np.float64), np.zeros(1)
        else:
            errors, bounds = actual.astype(np.float64), expected.astype(np.float64)
            is_equal = (errors == bounds) | (np.isnan(errors) & np.isnan(bounds))
            errors -= bounds
            np.abs(errors, out=errors)
            errors[np.isnan(errors)] = np.inf
            errors[is_equal] = 0
            bounds[~np.isfinite(bounds)] = 0
            bounds = compute_error_bounds(bounds, errors, tolerance)
        is_mismatch = (errors > bounds) | np.isinf(errors)
        self.mismatch_count = int(np.count_nonzero(is_mismatch))
        self.max_error = float(errors.max(where=is_mismatch if self.mismatch_count else True, initial=0))
        is_largest = (errors == self.max_error) & (is_mismatch if self.mismatch_count else True)
        self.max_error_index = tuple(map(int, np.unravel_index(is_largest.argmax(), actual.shape)))
        self.error_ratios = np.divide(errors, bounds, out=errors, where=errors > 0)

    def __str__(self) -> str:
        if not self.max_error:
            return f"{self.name}: identical"
        summary = f"{self.mismatch_count} of {self.actual.size} elements differ" if self.mismatch_count else "agrees"
        values = f"{self.actual[self.max_error_index]!s}, expected {self.expected[self.max_error_index]!s}"
        return f"{self.name}: {summary}; largest error {self.max_error:.3g} at {list(self.max_error_index)} ({values})"


def iter_arrays(value: Any, name: str = "") -> Iterator[tuple[str, NDArray[Any]]]:
    """Yield each array in a run's arguments, with its qualified name."""
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from iter_arrays(item, f"{name}.{key}".lstrip("."))
    elif isinstance(value, list | tuple):
        for index, item in enumerate(value):
            yield from iter_arrays(item, f"{name}[{index}]")
    elif hasattr(value, "__array__") and not isinstance(value, np.generic):
        yield name, np.asarray(value)


def _iter_field_arrays(name: str, array: NDArray[Any]) -> Iterator[tuple[str, NDArray[Any]]]:
    for field in array.dtype.names or ():
        yield from _iter_field_arrays(f"{name}.{field}", array[field])
    if not array.dtype.names:
        yield name, np.ascontiguousarray(array)[..., None].view(np.uint8) if array.dtype.type is np.void else array


def has_finite_change(before: NDArray[Any], after: NDArray[Any]) -> bool:
    """Return whether any element of `after` is finite and differs from `before`."""
    pairs = zip(_iter_field_arrays("", before), _iter_field_arrays("", after), strict=True)
    return any(np.any((old != new) & np.isfinite(new)) for (_, old), (_, new) in pairs)


def compare_arguments(
    actual: Mapping[str, Any],
    expected: Mapping[str, Any],
    tolerance: float | None = None,
    only: Container[str] | None = None,
) -> list[ArrayDifference]:
    """Compare each array, or those named in `only`. A structured array gives one result per field."""
    expected_arrays = dict(iter_arrays(expected))
    is_narrow = any(array.itemsize < 4 and array.dtype.name in TOLERANCES for array in expected_arrays.values())
    differences = []
    for name, array in iter_arrays(actual):
        if only is None or name in only:
            for (label, actual_field), (_, expected_field) in zip(
                _iter_field_arrays(name, array), _iter_field_arrays(name, expected_arrays[name]), strict=True
            ):
                default_tolerance = max(
                    TOLERANCES.get(expected_field.dtype.name, 0), _NARROW_INPUT_TOLERANCE * is_narrow
                )
                differences.append(
                    ArrayDifference(
                        label, actual_field, expected_field, default_tolerance if tolerance is None else tolerance
                    )
                )
    return differences
