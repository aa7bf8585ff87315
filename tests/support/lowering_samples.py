"""Inputs and NumPy reference results for the sample kernels and pitfalls, at their default 16x16x16 tiles."""

import re

import numpy as np

from tests.support.compilation import CASES_DIRECTORY

KERNEL_PATHS = sorted((CASES_DIRECTORY / "kernels").iterdir())
PITFALL_PATHS = sorted((CASES_DIRECTORY / "pitfalls").iterdir())
BLOCK = np.dtype([("scale", "f2"), ("offset", "f2"), ("codes", "u4", 4)])
random = np.random.default_rng(0)


def generate_normal(*shape, dtype=np.float16):
    return random.standard_normal(shape).astype(dtype)


def create_nan_array(*shape):
    return np.full(shape, np.nan, np.float32)


def count_tiles(length, size):
    return -(-length // size)


def create_gemm_simple_case(has_partial_tiles):
    m, n, k = 32, 48, 80
    a, b, c = generate_normal(m, k), generate_normal(k, n), generate_normal(m, n, dtype=np.float32)
    arguments = {"A": a, "B": b, "C": c, "pc": {"M": m, "N": n, "K": k, "alpha": 1.5, "beta": -0.25}}
    return arguments, (n // 16, m // 16), c, 1.5 * (a.astype(float) @ b) - 0.25 * c


def create_gemm_shared_case(has_partial_tiles):
    m, n, k = (67, 71, 37) if has_partial_tiles else (64, 128, 64)
    a, b, c = generate_normal(m, k), generate_normal(k, n), create_nan_array(m, n)
    arguments = {"A": a, "B": b, "C": c, "pc": {"M": m, "N": n, "K": k}}
    return arguments, (count_tiles(n, 64), count_tiles(m, 64)), c, a.astype(float) @ b


def create_gemm_tensor_case(has_partial_tiles):
    m, n, k = (67, 131, 37) if has_partial_tiles else (70, 128, 72)
    a, w, c = generate_normal(m, k), generate_normal(n, k), create_nan_array(m, n)
    arguments = {"A": a, "W": w, "C": c, "pc": {"M": m, "N": n, "K": k}}
    return arguments, (count_tiles(n, 64), count_tiles(m, 64)), c, a.astype(float) @ w.T


def create_q4_matmul_case(has_partial_tiles):
    m, n, k = 32, 48, 64
    x, y, w = generate_normal(m, k), create_nan_array(m, n), np.zeros((n, k // 32), BLOCK)
    w["scale"], w["offset"] = generate_normal(*w.shape) / 8, generate_normal(*w.shape)
    w["codes"] = random.integers(0, 1 << 32, (*w.shape, 4))
    codes = (w["codes"][..., None] >> np.arange(0, 32, 4) & 15).reshape(*w.shape, 32).astype(np.float32)
    weights = (w["scale"][..., None] * codes + w["offset"][..., None]).astype(np.float16).reshape(n, k)
    arguments = {"X": x, "W": w, "Y": y, "pc": {"M": m, "N": n, "K": k}}
    return arguments, (n // 16, m // 32), y, x.astype(float) @ weights.T


def create_attention_nv2_case(has_partial_tiles):
    heads, queries, keys = (2, 37, 45) if has_partial_tiles else (1, 32, 64)
    q, k, v, o = (
        generate_normal(heads, queries, 64),
        generate_normal(heads, keys, 64),
        generate_normal(heads, keys, 64),
        create_nan_array(heads, queries, 64),
    )
    scores = q.astype(float) @ k.swapaxes(1, 2) / 8
    if has_partial_tiles:
        scores = np.where(np.tri(queries, keys), scores, -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    constants = {"Lq": queries, "Lk": keys, "scale": 1 / 8, "causal": int(has_partial_tiles)}
    arguments = {"Q": q, "K": k, "V": v, "O": o, "pc": constants}
    return arguments, (count_tiles(queries, 32), heads), o, weights / weights.sum(-1, keepdims=True) @ v


def check_kernel(path, kernel, backend):
    for has_partial_tiles in (False, True):
        arguments, groups, output, expected = globals()[f"create_{path.stem}_case"](has_partial_tiles)
        kernel.run(arguments, groups, on=backend)
        np.testing.assert_allclose(output, expected, atol=5e-3)


def check_pitfall(path, kernel, backend):
    """Each pitfall has its expected result as a NumPy expression, in a `// Y =` comment."""
    x, y = random.integers(-20, 20, (8, 8)).astype(np.float32), create_nan_array(8, 8)
    x[0, 0] = 4
    kernel.run({"X": x, "Y": y}, on=backend)
    np.testing.assert_array_equal(y, eval(re.search(r"// Y = (.*)", path.read_text())[1]))
