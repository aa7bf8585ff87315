"""Element-wise arithmetic on matrices: the native instruction where there is one, else a loop."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked, expect_compile_errors
from tests.support.matrix_kernels import MATRIX_PRELUDE, check_expressions, make_random_tiles, run_matrix_kernel
from tests.support.spirv_words import SpirvReader

KHR_ONLY = {"spirv_ext": "+SPV_KHR_cooperative_matrix"}
LOOP_MERGE = 246


def make_common_cases(x, y):
    return {
        "x + y": x + y,
        "x - y": x - y,
        "x * y": x * y,
        "-x": -x,
        "x * s": x * 3,
        "s * x": x * 3,
        "x + s": x + 3,
        "s - x": 3 - x,
        "M(2) * M(s) + x": x + 6,
        "var m = x;; m += y;; m *= s;; m -= 1;; m *= y;; m": ((x + y) * 3 - 1) * y,
        "x.add(y).mul(y).neg()": -((x + y) * y),
        "min(x, y)": np.minimum(x, y),
        "max(x, y)": np.maximum(x, y),
        "max(s, x)": np.maximum(3, x),
        "max(x, x)": x,
        "clamp(x, 1, s)": np.clip(x, 1, 3),
        "abs(x)": abs(x),
        "mad(x, y, s)": x * y + 3,
        "three > 2 ? x : y": x,
        "select(three > 3, x, y)": y,
        "var m = x;; for (int k = 0; k < m.getCount(); k++) m[k] += y[k] * s;; m": x + y * 3,
    }


@pytest.mark.parametrize(("type", "kind"), [("float", "C"), ("half", "C"), ("half", "A"), ("half", "B")])
def test_floats(type, kind):
    inputs = make_random_tiles(type) / 4
    inputs[1] = abs(inputs[1]) + 0.5
    x, y = inputs.astype(float)
    expected = {
        **make_common_cases(x, y),
        "x / y": x / y,
        "s / y": 3 / y,
        "var m = x;; m /= s;; m": x / 3,
        "x % s": np.fmod(x, 3),
        "x % T(2)": np.fmod(x, 2),
        "exp(x)": np.exp(x),
        "exp2(x) + log(y) + log2(y)": 2**x + np.log(y) + np.log2(y),
        "tanh(x)": np.tanh(x),
        "sqrt(y) - rsqrt(y)": y**0.5 - y**-0.5,
        "floor(x) + ceil(x) * 4": np.floor(x) + np.ceil(x) * 4,
        "round(x)": np.rint(x),
        "pow(y, x)": y**x,
        "fma(x, y, x)": x * y + x,
        "lerp(x, y, 0.25)": x + (y - x) / 4,
        "saturate(x)": np.clip(x, 0, 1),
    }
    check_expressions(expected, type, inputs, kind, tolerance=4e-3 if type == "half" else 1e-5, **KHR_ONLY)


@pytest.mark.parametrize(("type", "kind"), [("int", "C"), ("uint", "C"), ("int8_t", "A"), ("uint8_t", "B")])
def test_integers(type, kind):
    x, y = inputs = make_random_tiles(type, low=-100, high=100)
    y[y == 0] = 7
    remainder = np.fmod(x, y)
    expected = {
        **make_common_cases(x, y),
        "x / y": (x - remainder) // y,
        "x % y": remainder,
        "x / s": (x - np.fmod(x, 3)) // 3,
        "x & y": x & y,
        "x | s": x | 3,
        "x ^ y": x ^ y,
        "~x": ~x,
        "x << s": x << 3,
        "x >> (y & 7)": x >> (y & 7),
        "var m = x;; m >>= 1;; m %= y;; m": np.fmod(x >> 1, y),
    }
    check_expressions(expected, type, inputs, kind, **KHR_ONLY)


def test_comparisons_are_lexicographic():
    body = """let x = C<float>.Load<ROWS>(X, 0, 8); let y = x + 1; var z = x; z[z.getCount() - 1] += 1;
        bool holds[] = { x == x, x != y, x < y, x <= x, y > x, y >= x, x < z, !(x == z), !(y < z), !(x < x) };
        for (int k = 0; k < 10; k++) R[i * 10 + k] = holds[k];"""
    results = np.zeros(80, np.int32)
    run_matrix_kernel(
        "StructuredBuffer<float> X; RWStructuredBuffer<int> R;", body, {"X": make_random_tiles("float"), "R": results}
    )
    assert results.all()


def make_source(type, expression):
    return f"""{MATRIX_PRELUDE} RWStructuredBuffer<{type}> R; [numthreads(8, 1, 1)] void main()
        {{ let x = C<{type}>.Load<ROWS>(R, 0, 8); let y = C<{type}>.Load<ROWS>(R, 64, 8);
        ({expression}).Store<ROWS>(R, 0, 8); }}"""


@pytest.mark.parametrize("type", ["float", "half", "int", "uint"])
def test_native_instructions_need_no_loop(type):
    assert LOOP_MERGE not in SpirvReader(compile_checked(make_source(type, "-(x + y) * y / x - 2 * x"))).opcodes


@pytest.mark.parametrize(("type", "expression"), [("float", "x % y"), ("int", "x << y"), ("BFloat16", "x + y")])
def test_other_arithmetic_is_a_loop_that_needs_no_other_matrix_extension(type, expression):
    reader = SpirvReader(compile_checked(make_source(type, expression)))
    assert LOOP_MERGE in reader.opcodes
    assert not any("NV" in name or "EXT" in name for name in reader.extensions)


@pytest.mark.parametrize(
    ("type", "expression", "rule"),
    [
        ("float", "x + C<half>(y)", "matrix-operands"),
        ("float", "max(x, A<float>(y))", "matrix-operands"),
        ("int", "x * 0.5", "matrix-operands"),
        ("float", "x & y", "bad-operands"),
    ],
)
def test_mismatched_operands_are_rejected(type, expression, rule):
    assert [diagnostic.rule for diagnostic in expect_compile_errors(make_source(type, expression))] == [rule]
