"""Every operator and maths function, run on scalars, on vectors, and on constants that the compiler folds."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked
from tests.support.numeric_types import DTYPES, FLOAT_DTYPES, INTEGER_DTYPES, format_literal, make_random_integers

COUNT = 24
OPERAND_KINDS = ["scalar", "vector", "constant"]


def evaluate_expressions(type, expressions, inputs, operand_kind, on="vulkan"):
    """Return a row of results for each expression in x, y and z, whose type V is a vector of T."""
    wide = "double" if type in FLOAT_DTYPES else "int64_t"
    width = 3 if operand_kind == "vector" else 1
    stores = "".join(
        f"R[{row * COUNT // width} + i] = vector<{wide}, {width}>({text});\n" for row, text in enumerate(expressions)
    )
    if operand_kind == "constant":
        columns = enumerate(zip(*inputs, strict=True))
        calls = "".join(
            f"compute({i}, {', '.join(format_literal(type, v) for v in column)});\n" for i, column in columns
        )
    else:
        loads = (f"V({', '.join(f'{name}[i * {width} + {k}]' for k in range(width))})" for name in "XYZ")
        calls = f"compute(i, {', '.join(loads)});"
    source = f"""
        typedef {type} T; typedef vector<T, {width}> V; typedef vector<uint, {width}> U; typedef vector<int, {width}> I;
        StructuredBuffer<T> X; StructuredBuffer<T> Y; StructuredBuffer<T> Z;
        RWStructuredBuffer<vector<{wide}, {width}>, ScalarDataLayout> R;
        V increment(V v, int step) {{ [ForceUnroll] for (int i = 0; i < step; i++) ++v; V old = v--; return old + v; }}
        V compound(V v, V w) {{ v += w; v *= w; v -= T(1); return v; }}
        V mantissa(V v) {{ I e; return frexp(v, e); }}
        I exponent(V v) {{ I e; frexp(v, e); return e; }}
        V sumModf(V v) {{ V integer; let fraction = modf(v, integer); return fraction * T(2) + integer; }}
        V sineLessCosine(V v) {{ V s, c; sincos(v, s, c); return s - c; }}
        void compute(uint i, V x, V y, V z) {{ {stores} }}
        [numthreads({1 if operand_kind == "constant" else COUNT // width}, 1, 1)]
        void main(uint i : SV_GroupIndex) {{ {calls} }}"""
    if type in INTEGER_DTYPES:
        source = "\n".join(line for line in source.split("\n") if not line.lstrip().startswith(FLOAT_HELPERS))
    kernel = compile_checked(source, target_env="opencl" if on == "opencl" else "vulkan1.3")
    results = np.zeros((len(expressions), COUNT), DTYPES[wide])
    kernel.run({**dict(zip("XYZ", inputs, strict=True)), "R": results}, groups=(1, 1, 1), on=on)
    return dict(zip(expressions, results, strict=True))


FLOAT_HELPERS = ("V mantissa", "I exponent", "V sumModf", "V sine")
COMPARISONS = {
    "x < y": lambda x, y, z: x < y,
    "x <= y": lambda x, y, z: x <= y,
    "x > y": lambda x, y, z: x > y,
    "x >= y": lambda x, y, z: x >= y,
    "x == y": lambda x, y, z: x == y,
    "x != y": lambda x, y, z: x != y,
    "!x": lambda x, y, z: not x,
    "x < y && y < z": lambda x, y, z: x < y < z,
    "x < y || y < z": lambda x, y, z: x < y or y < z,
    "(x < y) ^ (y < z)": lambda x, y, z: (x < y) != (y < z),
    "(x < y) == (y < z)": lambda x, y, z: (x < y) == (y < z),
    "and(x < y, y < z)": lambda x, y, z: x < y < z,
    "or(x < y, y < z)": lambda x, y, z: x < y or y < z,
    "x < y ? y : z": lambda x, y, z: y if x < y else z,
    "select(x > y, x, z)": lambda x, y, z: x if x > y else z,
}
ARITHMETIC = {
    "x + y": lambda x, y, z: x + y,
    "x - y": lambda x, y, z: x - y,
    "x * y": lambda x, y, z: x * y,
    "-x": lambda x, y, z: -x,
    "+x": lambda x, y, z: x,
    "x.add(y).sub(z).neg()": lambda x, y, z: z - (x + y),
    "increment(x, 2)": lambda x, y, z: 2 * x + 3,
    "compound(x, y)": lambda x, y, z: (x + y) * y - 1,
    "abs(x)": lambda x, y, z: abs(x),
    "min(x, y)": lambda x, y, z: min(x, y),
    "max(x, y)": lambda x, y, z: max(x, y),
    "min3(x, y, z)": lambda x, y, z: min(x, y, z),
    "max3(x, y, z)": lambda x, y, z: max(x, y, z),
    "median3(x, y, z)": lambda x, y, z: sorted([x, y, z])[1],
    "clamp(x, min(y, z), max(y, z))": lambda x, y, z: sorted([x, y, z])[1],
    "mad(x, y, z)": lambda x, y, z: x * y + z,
    "V(sign(x))": lambda x, y, z: int(x > 0) - int(x < 0),
}


def make_integer_cases(bits):
    mask = (1 << bits) - 1

    def divide_truncating(x, y):
        return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)

    def extract_bit_field(x, offset, count, signed):
        value = x >> offset & (1 << count) - 1
        return value - (1 << count) if signed and count and value >> count - 1 else value

    return {
        "x / y": lambda x, y, z: divide_truncating(x, y),
        "x % y": lambda x, y, z: x - y * divide_truncating(x, y),
        "x / T(8)": lambda x, y, z: divide_truncating(x, 8),
        "x % T(8)": lambda x, y, z: x - 8 * divide_truncating(x, 8),
        "x & y": lambda x, y, z: x & y,
        "x | y": lambda x, y, z: x | y,
        "x ^ y": lambda x, y, z: x ^ y,
        "~x": lambda x, y, z: ~x,
        f"x << (z & T({bits - 1}))": lambda x, y, z: x << z % bits,
        f"x >> (U(z) & {bits - 1})": lambda x, y, z: x >> z % bits,
        "V(countbits(x))": lambda x, y, z: (x & mask).bit_count(),
        "reversebits(x)": lambda x, y, z: int(f"{x & mask:0{bits}b}"[::-1], 2),
        "V(I(firstbithigh(x)))": lambda x, y, z: (~x if x < 0 else x).bit_length() - 1,
        "V(I(firstbitlow(x)))": lambda x, y, z: (x & -x).bit_length() - 1,
        "bitfieldExtract(x, U(y) & 3, U(z) & 3) & T(7) & ~(~T(0) << (z & T(3)))": lambda x, y, z: extract_bit_field(
            x, y & 3, z & 3, False
        ),
        "bitfieldExtract(x, 2, 5)": lambda x, y, z, signed=False: extract_bit_field(x, 2, 5, signed),
        f"bitfieldExtract(x, 0, {bits})": lambda x, y, z: x,
        "bitfieldInsert(x, y, 1, U(z) & 7)": lambda x, y, z: x & ~((2 << (z & 7)) - 2) | y << 1 & (2 << (z & 7)) - 2,
        f"bitfieldInsert(x, y, 0, {bits})": lambda x, y, z: y,
    }


def check_integers(type, operand_kind, on):
    limits = np.iinfo(DTYPES[type])
    x, y, z = (make_random_integers(type, COUNT, seed) for seed in range(3))
    y[:] = np.roll(y, 7)
    y[-3:], y[-6:-3] = x[-3:], [3, 1, 100]
    y[(y == 0) | ((y == -1) & (x == limits.min))] = 5
    cases = {**COMPARISONS, **ARITHMETIC, **make_integer_cases(limits.bits)}
    for text, actual in evaluate_expressions(type, list(cases), (x, y, z), operand_kind, on).items():
        extra = [limits.min < 0] * (text == "bitfieldExtract(x, 2, 5)")
        exact = [int(cases[text](*map(int, operands), *extra)) for operands in zip(x, y, z, strict=True)]
        wrapped = np.array([value % 2**64 for value in exact], np.uint64).astype(DTYPES[type])
        np.testing.assert_array_equal(actual, wrapped.astype(np.int64), text)


@pytest.mark.parametrize("operand_kind", OPERAND_KINDS)
@pytest.mark.parametrize("type", INTEGER_DTYPES)
def test_integers(type, operand_kind):
    check_integers(type, operand_kind, "vulkan")


@pytest.mark.parametrize(("type", "operand_kind"), [("int8_t", "vector"), ("int", "scalar"), ("uint64_t", "scalar")])
def test_integers_on_opencl(type, operand_kind):
    check_integers(type, operand_kind, "opencl")


def compute_smoothstep(t):
    t = np.clip(t, 0, 1)
    return t * t * (3 - 2 * t)


# x is from -4 to 4, y from 0.5 to 2.5 and z from -0.9 to 0.9.
ALGEBRAIC = {
    "x / y": lambda x, y, z: x / y,
    "x % y": lambda x, y, z: np.fmod(x, y),
    "fmod(x, -y)": lambda x, y, z: np.fmod(x, y),
    "fma(x, y, z)": lambda x, y, z: x * y + z,
    "floor(x)": lambda x, y, z: np.floor(x),
    "ceil(x)": lambda x, y, z: np.ceil(x),
    "trunc(x)": lambda x, y, z: np.trunc(x),
    "round(x)": lambda x, y, z: np.rint(x),
    "rint(x)": lambda x, y, z: np.rint(x),
    "frac(x) + fract(z)": lambda x, y, z: x % 1 + z % 1,
    "sqrt(y)": lambda x, y, z: np.sqrt(y),
    "rsqrt(y)": lambda x, y, z: y**-0.5,
    "rcp(y)": lambda x, y, z: 1 / y,
    "fabs(x) + fmin(x, z) * fmax(y, z)": lambda x, y, z: abs(x) + min(x, z) * max(y, z),
    "saturate(x)": lambda x, y, z: np.clip(x, 0, 1),
    "lerp(x, y, z)": lambda x, y, z: x + (y - x) * z,
    "step(y, x)": lambda x, y, z: x >= y,
    "smoothstep(-y, y, x)": lambda x, y, z: compute_smoothstep((x + y) / (2 * y)),
    "degrees(z)": lambda x, y, z: np.degrees(z),
    "radians(x)": lambda x, y, z: np.radians(x),
    "fdim(x, y)": lambda x, y, z: max(x - y, 0),
    "copysign(y, z)": lambda x, y, z: np.copysign(y, z),
    "ldexp(y, I(x))": lambda x, y, z: np.ldexp(y, int(x)),
    "mantissa(x)": lambda x, y, z: np.frexp(x)[0],
    "exponent(x)": lambda x, y, z: np.frexp(x)[1],
    "sumModf(x)": lambda x, y, z: 2 * np.modf(x)[0] + np.modf(x)[1],
}
TRANSCENDENTAL = {
    **{f"{name}(x)": lambda x, y, z, f=name: getattr(np, f)(x) for name in "exp exp2 sin cos sinh cosh tanh".split()},
    **{f"{name}(y)": lambda x, y, z, f=name: getattr(np, f)(y) for name in "log log2 log10".split()},
    **{f"a{name}(z)": lambda x, y, z, f=name: getattr(np, "arc" + f)(z) for name in "sin cos tan sinh tanh".split()},
    "tan(z)": lambda x, y, z: np.tan(z),
    "acosh(y + T(1))": lambda x, y, z: np.arccosh(y + 1),
    "exp10(z)": lambda x, y, z: 10**z,
    "pow(y, x)": lambda x, y, z: y**x,
    "atan2(z, x)": lambda x, y, z: np.arctan2(z, x),
    "ldexp(y, z)": lambda x, y, z: y * 2**z,
    "sineLessCosine(x)": lambda x, y, z: np.sin(x) - np.cos(x),
}


def check_floats(type, operand_kind, on):
    random = np.random.default_rng(1)
    inputs = [random.uniform(*bounds, COUNT).astype(DTYPES[type]) for bounds in ((-4, 4), (0.5, 2.5), (-0.9, 0.9))]
    inputs[0][:6] = [0, 0.5, 1.5, -2.5, 2, -1]
    inputs[1][4] = 2
    cases = {**COMPARISONS, **ARITHMETIC, **ALGEBRAIC, **(TRANSCENDENTAL if type != "double" or on != "vulkan" else {})}
    for text, actual in evaluate_expressions(type, list(cases), inputs, operand_kind, on).items():
        expected = [float(cases[text](*map(float, operands))) for operands in zip(*inputs, strict=True)]
        # Vulkan allows its inverse trigonometry thousands of units in the last place.
        tolerance = {"half": 1e-2, "float": 5e-4 if text in TRANSCENDENTAL else 2e-6, "double": 1e-12}[type]
        np.testing.assert_allclose(actual, expected, tolerance, tolerance, err_msg=text)


@pytest.mark.parametrize("operand_kind", OPERAND_KINDS)
@pytest.mark.parametrize("type", FLOAT_DTYPES)
def test_floats(type, operand_kind):
    check_floats(type, operand_kind, "vulkan")


@pytest.mark.parametrize(("type", "operand_kind"), [("half", "scalar"), ("float", "vector"), ("double", "scalar")])
def test_floats_on_opencl(type, operand_kind):
    check_floats(type, operand_kind, "opencl")


@pytest.mark.parametrize("operand_kind", OPERAND_KINDS)
@pytest.mark.parametrize("type", FLOAT_DTYPES)
def test_nan_and_infinity(type, operand_kind):
    x = np.resize(np.array([np.nan, np.inf, -np.inf, -0.0, 1.5], DTYPES[type]), COUNT)
    y = np.resize(np.array([2, np.nan, np.inf], DTYPES[type]), COUNT)
    expected = {
        "isnan(x)": np.isnan(x),
        "isinf(x)": np.isinf(x),
        "isfinite(x)": np.isfinite(x),
        "x != y": x != y,
        "x == y": x == y,
        "x < y": x < y,
        "!(x >= y)": ~(x >= y),
        "min(x, y)": np.fmin(x, y),
        "max(x, y)": np.fmax(x, y),
    }
    for text, actual in evaluate_expressions(type, list(expected), (x, y, y), operand_kind).items():
        np.testing.assert_array_equal(actual, expected[text], text)
