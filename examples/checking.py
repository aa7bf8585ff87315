"""Helpers for the examples. Each example takes one optional argument: reference (the default), vulkan or opencl."""

import sys
from pathlib import Path

import numpy as np

import coopdsl

ON = sys.argv[1] if len(sys.argv) > 1 else "reference"
generator = np.random.default_rng(0)


def compile_example(script, **options):
    """Compile the .slang file that has the stem of `script`."""
    return coopdsl.compile_file(Path(script).with_suffix(".slang"), **options)


def create_random(*shape, dtype=np.float16, scale=1.0):
    return (scale * generator.standard_normal(shape)).astype(dtype)


def count_tiles(size, tile):
    return -(-size // tile)


def check_result(name, result, expected, tolerance):
    np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    print(f"{name} matches NumPy; the largest error is {np.abs(result - expected).max():.1e}")


def compute_attention(q, k, v, scale, visible=True):
    """`visible` is a boolean mask of shape (queries, keys)."""
    scores = np.where(visible, scale * q.astype(float) @ k.astype(float).swapaxes(-1, -2), -np.inf)
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v.astype(float)
