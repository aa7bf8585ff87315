"""Outliers hide no wrong element from `--compare` and `coopc tune`, and rounding differences still pass."""

import json

import numpy as np
import pytest

from coopdsl.cli.main import main
from coopdsl.runtime.compare import compare_arguments

ROW_SUMS = """
StructuredBuffer<float> x;
RWStructuredBuffer<float> y;
[numthreads(64, 1, 1)]
void main(uint row : SV_DispatchThreadID, uniform uint n)
{
    float sum = 0;
    for (uint i = 0; i < n / WIDTH * WIDTH; i++)
        sum += x[row * n + i];
    y[row] = row >= UNMASKED ? SENTINEL : sum;
}
"""


def get_difference(actual, expected, dtype=np.float32):
    return compare_arguments({"x": np.asarray(actual).astype(dtype)}, {"x": np.asarray(expected).astype(dtype)})[0]


def multiply_in_two_orders(a, b, dtype=np.float32):
    """Return a product accumulated in `dtype`, 8 terms at a time, and the exact product."""
    total = np.zeros((len(a), b.shape[1]), dtype)
    for k in range(0, len(b), 8):
        total += (a[:, k : k + 8] @ b[k : k + 8]).astype(dtype)
    return total, a @ b


@pytest.mark.parametrize("masked_share", [0.001, 0.5, 0.9, 0.99])
@pytest.mark.parametrize("scale", [1e-6, 1, 30])
@pytest.mark.parametrize("kind", ["constant", "largest", "additive", "varied", "infinite", "nan"])
def test_outliers_hide_no_wrong_element(kind, scale, masked_share):
    random = np.random.default_rng(1)
    values = scale * random.standard_normal((48, 80))
    outliers = {
        "constant": -1e9,
        "largest": np.finfo(np.float32).min,
        "additive": values - 1e4 * scale,
        "varied": 1e9 * random.standard_normal(values.shape),
        "infinite": -np.inf,
        "nan": np.nan,
    }[kind]
    is_masked = random.random(values.shape) < masked_share
    expected = np.where(is_masked, outliers, values)
    actual = expected.copy()
    index = tuple(np.argwhere(~is_masked)[7])
    actual[index] += 0.01 * scale
    difference = get_difference(actual, expected)
    assert (difference.mismatch_count, difference.max_error_index) == (1, index)


@pytest.mark.parametrize("step", [2, 64])
def test_outliers_with_rounding_errors_hide_no_wrong_element(step):
    expected = np.random.default_rng(2).standard_normal(64)
    expected[::step] *= 1e9
    actual = expected * (1 + 1e-6)
    actual[33] += 0.01
    difference = get_difference(actual, expected)
    assert (difference.mismatch_count, difference.max_error_index) == (1, (33,))


@pytest.mark.parametrize("expected", [[0, -1e9], [1, -1e9], [5, 5, 5, 1e9], [0, 1e9, 0, 3e9, 0, 7e9], [2] + [1e9] * 99])
def test_few_distinct_values(expected):
    assert get_difference([expected[0] + 0.01, *expected[1:]], expected).mismatch_count == 1


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("dtype", [np.float32, np.float16])
@pytest.mark.parametrize("kind", ["plain", "relu", "gelu", "masked", "rows", "flat_rows", "columns", "inverse"])
def test_rounding_differences_of_a_product_pass(kind, dtype, seed):
    random = np.random.default_rng(seed)
    a, b = random.standard_normal((96, 128)), random.standard_normal((128, 200))
    if kind in ("rows", "flat_rows"):
        a *= 10 ** random.uniform(-3, 3, (96, 1))
    elif kind == "columns":
        b *= 10 ** random.uniform(-3, 3, 200)
    elif kind == "inverse":
        b = np.linalg.pinv(a)
    epilogue = {
        "relu": lambda x: np.maximum(x, 0),
        "gelu": lambda x: 0.5 * x * (1 + np.tanh(0.7978846 * (x + 0.044715 * x * x * x))),
        "masked": lambda x: np.where(np.tri(96, 200, dtype=bool), x, -6e4),
        "flat_rows": np.ravel,
    }.get(kind, np.asarray)
    with np.errstate(over="ignore"):
        actual, expected = map(epilogue, multiply_in_two_orders(a, b, dtype))
    assert get_difference(actual, expected, dtype).mismatch_count == 0


def test_rounding_differences_of_causal_attention_pass():
    q, k, v = np.random.default_rng(3).standard_normal((3, 512, 64)).astype(np.float16)
    weights = np.exp(np.where(np.tri(512, dtype=bool), q.astype(float) @ k.T / 8, -np.inf))
    actual, expected = (
        {"v": v, "o": (w @ v.astype(float) / weights.sum(1, keepdims=True)).astype(np.float32)}
        for w in (weights.astype(np.float16), weights)
    )
    assert [difference.mismatch_count for difference in compare_arguments(actual, expected)] == [0, 0]


def test_a_single_cancelled_sum_passes():
    assert get_difference([1, 2.5, -3, 2e-7], [1, 2.5, -3, 0]).mismatch_count == 0


def tune_row_sums(directory, *arguments):
    (directory / "sums.slang").write_text(ROW_SUMS)
    inputs = "x=random:64,n y=zeros:64 n=64 --try WIDTH=16,48,128 --search macros --repeat 1 --json".split()
    return main(["tune", str(directory / "sums.slang"), *inputs, *arguments])


@pytest.mark.parametrize("unmasked_count", [63, 2])
def test_tune_discards_wrong_candidates_beside_outliers(tmp_path, capsys, unmasked_count):
    assert tune_row_sums(tmp_path, "-DSENTINEL=-1e9", f"-DUNMASKED={unmasked_count}") == 0
    candidates = json.loads(capsys.readouterr().out)["candidates"]
    assert [candidate["defines"]["WIDTH"] for candidate in candidates if not candidate["problem"]] == ["16"]


def test_tune_refuses_a_reference_without_finite_results(tmp_path, capsys):
    assert tune_row_sums(tmp_path, "-DSENTINEL=1.#INF", "-DUNMASKED=0") == 2
    assert "infinite or NaN" in capsys.readouterr().err
