"""The NumPy dtype of each numeric type of the language, and literals of those types."""

import ml_dtypes
import numpy as np

INTEGER_DTYPES = {
    f"{sign}int{'' if bits == 32 else f'{bits}_t'}": np.dtype(f"{sign}int{bits}")
    for sign in ("", "u")
    for bits in (8, 16, 32, 64)
}
FLOAT_DTYPES = {"half": np.dtype("float16"), "float": np.dtype("float32"), "double": np.dtype("float64")}
SMALL_FLOAT_DTYPES = {
    "BFloat16": np.dtype(ml_dtypes.bfloat16),
    "FloatE4M3": np.dtype(ml_dtypes.float8_e4m3fn),
    "FloatE5M2": np.dtype(ml_dtypes.float8_e5m2),
}
DTYPES = INTEGER_DTYPES | FLOAT_DTYPES | SMALL_FLOAT_DTYPES


def format_literal(type, value):
    if type in INTEGER_DTYPES:
        return f"{type}({int(value) % 2**64}ull)"
    if not np.isfinite(float(value)):
        return f"{type}({0.0 if np.isnan(float(value)) else np.sign(float(value))} / 0.0)"
    return f"{type}({float(value)!r}l)"


def make_random_integers(type, count, seed=0):
    """Return `count` random integers, of which the first five are the edge cases of `type`."""
    limits = np.iinfo(INTEGER_DTYPES[type])
    values = np.random.default_rng(seed).integers(limits.min, limits.max, count, INTEGER_DTYPES[type], endpoint=True)
    values[:5] = [limits.min, limits.max, 0, 1, -1 if limits.min else limits.max // 2 + 1]
    return values
