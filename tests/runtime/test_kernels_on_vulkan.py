"""The sample kernels on Vulkan, against NumPy. COOPC_VULKAN_DEVICE selects the device."""

import numpy as np
import pytest

from coopdsl.api.options import resolve_profile
from coopdsl.ir.types import F16, F32
from tests.support.compilation import CASES_DIRECTORY, compile_checked

BLOCK = np.dtype([("scale", "f2"), ("offset", "f2"), ("codes", "u4", 4)])


@pytest.fixture(scope="module")
def fragment():
    """The device's first multiply-add of halves into floats."""
    return next(f for f in resolve_profile("auto", None).fragments if (f.a, f.c) == (F16, F32))


def compile_sample(name, fragment, **options):
    subgroup_size = resolve_profile("auto", None).subgroup_sizes[0]
    defines = {"TM": fragment.m, "TN": fragment.n, "TK": fragment.k, "SUBGROUP": subgroup_size}
    return compile_checked(CASES_DIRECTORY / "kernels" / f"{name}.slang", defines=defines, **options)


def generate_normal(seed, *shape, dtype=np.float16):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


@pytest.fixture(params=[False, True], ids=["as written", "fitted"])
def fit(request):
    return request.param


@pytest.mark.parametrize("optimize", [0, 2])
def test_gemm_simple(fit, fragment, optimize):
    m, n, k = 3 * fragment.m, 5 * fragment.n, 7 * fragment.k
    a, b, c = generate_normal(1, m, k), generate_normal(2, k, n), generate_normal(3, m, n, dtype=np.float32)
    expected = 1.5 * (a.astype(float) @ b.astype(float)) - 0.25 * c
    constants = {"M": m, "N": n, "K": k, "alpha": 1.5, "beta": -0.25}
    kernel = compile_sample("gemm_simple", fragment, optimize=optimize)
    kernel.run({"A": a, "B": b, "C": c, "pc": constants}, (5, 3), on="vulkan", fit=fit)
    np.testing.assert_allclose(c, expected, atol=1e-3)


def test_q4_matmul(fit, fragment):
    m, n, k = 4 * fragment.m, 3 * fragment.n, 96
    x, y = generate_normal(4, m, k), np.zeros((m, n), np.float32)
    w = np.zeros((n, k // 32), BLOCK)
    w["scale"], w["offset"] = generate_normal(5, *w.shape) / 8, generate_normal(6, *w.shape)
    w["codes"] = np.random.default_rng(7).integers(0, 1 << 32, (*w.shape, 4))
    codes = (w["codes"][..., None] >> np.arange(0, 32, 4) & 15).reshape(*w.shape, 32).astype(np.float32)
    weights = (w["scale"][..., None] * codes + w["offset"][..., None]).astype(np.float16).reshape(n, k)
    arguments = {"X": x, "W": w, "Y": y, "pc": {"M": m, "N": n, "K": k}}
    compile_sample("q4_matmul", fragment).run(arguments, (3, 2), on="vulkan", fit=fit)
    np.testing.assert_allclose(y, x.astype(float) @ weights.astype(float).T, atol=1e-3)


@pytest.mark.parametrize(("m", "n", "k"), [(64, 96, 48), (37, 50, 23), (1, 3, 2)])
def test_gemm_shared(fit, fragment, m, n, k):
    a, b, c = generate_normal(8, m, k), generate_normal(9, k, n), np.full((m, n), np.nan, np.float32)
    arguments = {"A": a, "B": b, "C": c, "pc": {"M": m, "N": n, "K": k}}
    groups = (-(-n // (4 * fragment.n)), -(-m // (4 * fragment.m)))
    compile_sample("gemm_shared", fragment).run(arguments, groups, on="vulkan", fit=fit)
    np.testing.assert_allclose(c, a.astype(float) @ b.astype(float), atol=1e-3)
