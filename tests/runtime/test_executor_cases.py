"""The case kernels match NumPy on the reference executor, with no false positives."""

import numpy as np
import pytest

import coopdsl
from tests.support.compilation import CASES_DIRECTORY

GEMM_SIZES = [(64, 128, 96), (70, 45, 37), (1, 3, 1), (130, 68, 50)]


def make_random_halves(seed, *shape):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float16)


def to_float64(array):
    return array.astype(np.float64)


def compile_case(name, **options):
    return coopdsl.compile_file(CASES_DIRECTORY / "kernels" / f"{name}.slang", **options)


def count_tiles(size, tile):
    return -(-size // tile)


@pytest.mark.parametrize("beta", [0.0, 0.5])
def test_gemm_simple(beta):
    a, b, c = (
        make_random_halves(0, 48, 64),
        make_random_halves(1, 64, 32),
        make_random_halves(2, 48, 32).astype(np.float32),
    )
    expected = 2 * to_float64(a) @ to_float64(b) + beta * c
    sizes = {"M": 48, "N": 32, "K": 64, "alpha": 2.0, "beta": beta}
    compile_case("gemm_simple").run({"A": a, "B": b, "C": c, "pc": sizes}, groups=(2, 3, 1))
    np.testing.assert_allclose(c, expected, atol=1e-4)


@pytest.mark.parametrize("subgroup", [8, 32, 64])
@pytest.mark.parametrize(("m", "n", "k"), GEMM_SIZES)
def test_gemm_shared(m, n, k, subgroup):
    a, b, c = make_random_halves(0, m, k), make_random_halves(1, k, n), np.full((m, n), np.nan, np.float32)
    compile_case("gemm_shared", defines={"SUBGROUP": str(subgroup)}).run(
        {"A": a, "B": b, "C": c, "pc": {"M": m, "N": n, "K": k}},
        groups=(count_tiles(n, 64), count_tiles(m, 64), 1),
        subgroup_size=subgroup,
    )
    np.testing.assert_allclose(c, to_float64(a) @ to_float64(b), atol=1e-4)


@pytest.mark.parametrize(("m", "n", "k"), GEMM_SIZES)
def test_gemm_tensor(m, n, k):
    a, w, c = make_random_halves(0, m, k), make_random_halves(1, n, k), np.full((m, n), np.nan, np.float32)
    arguments = {"A": a, "W": w, "C": c, "pc": {"M": m, "N": n, "K": k}}
    compile_case("gemm_tensor").run(arguments, groups=(count_tiles(n, 64), count_tiles(m, 64), 1))
    np.testing.assert_allclose(c, to_float64(a) @ to_float64(w).T, atol=1e-4)


@pytest.mark.parametrize(
    ("original", "replacement", "rule"),
    [
        ("k0);\n        GroupMemoryBarrierWithGroupSync();", "k0);", "data-race"),
        ("}\n        GroupMemoryBarrierWithGroupSync();", "}", "data-race"),
        ("kTN);\n    GroupMemoryBarrierWithGroupSync();", "kTN);", "data-race"),
        ("}\n    GroupMemoryBarrierWithGroupSync();", "}", "data-race"),
        ("base = warp * kTM * kTN", "base = 0", "data-race"),
        (" && c < pc.N)", ")", "data-race"),
        ("origin.y + r < pc.M && ", "", "out-of-bounds"),
        ("sB[r * kLdB + c] = v;", "if (k0 + r < pc.K - 60) sB[r * kLdB + c] = v;", "uninitialised"),
        (" && (pc.N & 3) == 0", "", "misaligned"),
    ],
)
def test_injected_bug_in_gemm_shared_is_reported(original, replacement, rule):
    source = (CASES_DIRECTORY / "kernels" / "gemm_shared.slang").read_text()
    assert source.count(original) == 1
    m, n, k = 70, 67, 70
    arguments = {"A": make_random_halves(0, m, k), "B": make_random_halves(1, k, n), "C": np.zeros((m, n), np.float32)}
    with pytest.raises(coopdsl.RunError) as raised:
        coopdsl.compile(source.replace(original, replacement)).run(arguments | {"pc": {"M": m, "N": n, "K": k}}, (2, 2))
    assert raised.value.diagnostics[0].rule == rule


def test_q4_matmul():
    m, n, k = 64, 48, 96
    blocks = np.zeros((n, k // 32), [("scale", "f2"), ("offset", "f2"), ("codes", "u4", 4)])
    blocks["scale"], blocks["offset"] = make_random_halves(0, *blocks.shape), make_random_halves(1, *blocks.shape)
    blocks["codes"] = np.random.default_rng(2).integers(0, 1 << 32, (*blocks.shape, 4))
    codes = (blocks["codes"][..., None] >> 4 * np.arange(8) & 15).reshape(*blocks.shape, 32)
    weights = (to_float64(blocks["scale"])[..., None] * codes + to_float64(blocks["offset"])[..., None]).astype(
        np.float16
    )
    x, y = make_random_halves(3, m, k), np.zeros((m, n), np.float32)
    compile_case("q4_matmul").run({"X": x, "W": blocks, "Y": y, "pc": {"M": m, "N": n, "K": k}}, groups=(3, 2, 1))
    np.testing.assert_allclose(y, to_float64(x) @ to_float64(weights).reshape(n, k).T, atol=1e-3)


@pytest.mark.parametrize("causal", [0, 1])
@pytest.mark.parametrize(("queries", "keys"), [(64, 32), (45, 77), (1, 1)])
def test_attention(queries, keys, causal):
    q, k, v = (
        make_random_halves(0, 2, queries, 64),
        make_random_halves(1, 2, keys, 64),
        make_random_halves(2, 2, keys, 64),
    )
    o = np.full(q.shape, np.nan, np.float32)
    sizes = {"Lq": queries, "Lk": keys, "scale": 0.125, "causal": causal}
    compile_case("attention_nv2").run(
        {"Q": q, "K": k, "V": v, "O": o, "pc": sizes}, groups=(count_tiles(queries, 32), 2, 1)
    )
    scores = 0.125 * to_float64(q) @ to_float64(k).swapaxes(1, 2)
    if causal:
        scores[:, np.arange(keys) > np.arange(queries)[:, None]] = -np.inf
    weights = np.exp(scores - scores.max(axis=2, keepdims=True))
    np.testing.assert_allclose(o, weights / weights.sum(axis=2, keepdims=True) @ to_float64(v), atol=2e-3)


PITFALLS = {
    "captured_scalar": lambda x: x * x[0, 1],
    "elementwise_max": lambda x: np.maximum(x, 0),
    "epilogue_operators": lambda x: (2 * x + 1) / 4 - 3,
    "row_of_shared_array": lambda x: x.T,
    "tensor_load_into_array": lambda x: np.pad(x, ((0, 2), (0, 3)))[2:, 3:],
    "use_only_cast": lambda x: x @ np.ones((8, 8)),
    "widen_unsigned": lambda x: np.abs(x) + 200,
    "zeroed_array": lambda x: x,
}


@pytest.mark.parametrize("path", sorted((CASES_DIRECTORY / "pitfalls").glob("*.slang")), ids=lambda path: path.stem)
def test_pitfall(path):
    x, y = np.random.default_rng(0).integers(-20, 20, (8, 8)).astype(np.float32), np.zeros((8, 8), np.float32)
    coopdsl.compile_file(path).run({"X": x, "Y": y}, groups=(1, 1, 1), subgroup_size=8)
    np.testing.assert_array_equal(y, PITFALLS[path.stem](x))
