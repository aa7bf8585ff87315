"""Runs matmul.slang and checks it against NumPy: python examples/matmul.py [reference|vulkan|opencl]"""

import sys
from pathlib import Path

import numpy as np

import coopdsl

on = sys.argv[1] if len(sys.argv) > 1 else "reference"
m, n, k = 48, 32, 80
generator = np.random.default_rng(0)
a = generator.standard_normal((m, k)).astype(np.float16)
b = generator.standard_normal((k, n)).astype(np.float16)
c = np.zeros((m, n), np.float32)

kernel = coopdsl.compile_file(Path(__file__).with_suffix(".slang"))
kernel.run({"A": a, "B": b, "C": c, "N": n, "K": k}, groups=(n // 16, m // 16, 1), on=on)

expected = a.astype(np.float32) @ b.astype(np.float32)
np.testing.assert_allclose(c, expected, atol=1e-3)
print(f"matmul matches NumPy; the largest error is {np.abs(c - expected).max():.1e}")
