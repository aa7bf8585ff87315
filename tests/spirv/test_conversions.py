"""Conversions between every pair of component types, `bit_cast` and `saturate_cast`, checked by running them."""

import numpy as np
import pytest

import coopdsl
from coopdsl.ir import scalars, types
from tests.support.compilation import compile_checked, expect_compile_errors
from tests.support.numeric_types import (
    DTYPES,
    FLOAT_DTYPES,
    INTEGER_DTYPES,
    SMALL_FLOAT_DTYPES,
    format_literal,
    make_random_integers,
)
from tests.support.spirv_words import SpirvReader

ARITHMETIC_TYPES = [*INTEGER_DTYPES, *FLOAT_DTYPES]
COUNT = 12
# The accumulators that lavapipe has, and its A matrices.
ACCUMULATORS, OPERANDS = ["half", "float", "int", "uint"], ["half", "int8_t", "uint8_t"]


def make_samples(source, count=COUNT):
    """Floats are in the range of every signed integer type; `format_operand` covers the unsigned ones."""
    if source in INTEGER_DTYPES:
        return make_random_integers(source, count)
    return np.random.default_rng(2).uniform(-127, 127, count).astype(DTYPES[source])


def format_operand(source, target, name):
    return f"abs({name})" if source in FLOAT_DTYPES and target[0] == "u" else name


def convert_values(values, source, target):
    with np.errstate(over="ignore"):
        return (abs(values) if source in FLOAT_DTYPES and target[0] == "u" else values).astype(DTYPES[target])


def saturate_values(values, target):
    if target in INTEGER_DTYPES:
        limits = np.iinfo(DTYPES[target])
        exact = [0 if v != v else int(min(max(v, limits.min), limits.max)) for v in values.tolist()]
        return np.array(exact, DTYPES[target])
    largest = float(np.finfo(DTYPES[target]).max)
    exact = [v if v != v else min(max(v, -largest), largest) for v in values.tolist()]
    return np.array(exact, values.dtype if values.dtype.kind != "f" else np.float64).astype(DTYPES[target])


def run_for_each_target(source, values, operand_kind, cast, on="vulkan", targets=ARITHMETIC_TYPES):
    """`cast(target, vector_type, operand)` returns the source of the conversion."""
    width = 2 if operand_kind == "vector" else 1
    stores = "".join(f"to_{t}[i] = {cast(t, f'vector<{t}, {width}>', 'x')};\n" for t in targets)
    calls = (
        "".join(f"convert({i}, {format_literal(source, v)});" for i, v in enumerate(values))
        if operand_kind == "constant"
        else ""
    )
    kernel = compile_checked(
        f"""StructuredBuffer<vector<{source}, {width}>> X;
        {"".join(f"RWStructuredBuffer<vector<{t}, {width}>> to_{t};" for t in targets)}
        void convert(uint i, vector<{source}, {width}> x) {{ {stores} }}
        [numthreads({1 if calls else len(values) // width}, 1, 1)]
        void main(uint i : SV_GroupIndex) {{ {calls or "convert(i, X[i]);"} }}""",
        target_env="opencl" if on == "opencl" else "vulkan1.3",
    )
    results = {t: np.zeros(len(values), DTYPES[t]) for t in targets}
    kernel.run({"X": values, **{f"to_{t}": array for t, array in results.items()}}, groups=(1, 1, 1), on=on)
    return results


@pytest.mark.parametrize(
    ("source", "operand_kind", "on"),
    [
        (source, operand_kind, "vulkan")
        for source in ARITHMETIC_TYPES
        for operand_kind in ("scalar", "vector", "constant")
    ]
    + [("int8_t", "scalar", "opencl"), ("uint16_t", "vector", "opencl"), ("float", "scalar", "opencl")],
)
def test_cast(source, operand_kind, on):
    values = make_samples(source)
    results = run_for_each_target(
        source, values, operand_kind, lambda t, V, x: f"{V}({format_operand(source, t, x)})", on
    )
    for target, actual in results.items():
        np.testing.assert_array_equal(actual, convert_values(values, source, target), target)


@pytest.mark.parametrize("operand_kind", ["scalar", "constant"])
@pytest.mark.parametrize("source", ARITHMETIC_TYPES)
def test_saturate_cast(source, operand_kind):
    with np.errstate(over="ignore"):
        extremes = np.array(
            [np.nan, np.inf, -np.inf, 1e30, -1e30, 2.0**31, -(2.0**31), 2.0**32, 2.0**63, 255.9, -128.9, 7e4]
        )
        values = extremes.astype(DTYPES[source]) if source in FLOAT_DTYPES else make_samples(source)
    for target, actual in run_for_each_target(
        source, values, operand_kind, lambda t, V, x: f"saturate_cast<{t}>({x})"
    ).items():
        np.testing.assert_array_equal(actual, saturate_values(values, target), target)


@pytest.mark.parametrize("operand_kind", ["scalar", "vector", "constant"])
@pytest.mark.parametrize("source", ARITHMETIC_TYPES)
def test_bit_cast(source, operand_kind):
    values = make_samples(source if source in FLOAT_DTYPES else "int8_t").astype(DTYPES[source])
    if source in INTEGER_DTYPES:  # patterns that are ordinary numbers as floats too
        values = (values | 1 << 8 * values.itemsize - 3) & ~values.dtype.type(1 << 8 * values.itemsize - 2)
    targets = [t for t in ARITHMETIC_TYPES if DTYPES[t].itemsize == values.itemsize]
    results = run_for_each_target(source, values, operand_kind, lambda t, V, x: f"bit_cast<{V}>({x})", targets=targets)
    assert all(actual.tobytes() == values.tobytes() for actual in results.values())


def make_matrix_source(source, source_use, targets, cast):
    stores = "".join(f"{cast(t, f'M<{t}, {use}>')}.Store<ROWS>(R{i}, 0, 8);\n" for i, (t, use) in enumerate(targets))
    return f"""
        typealias M<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse(use)>;
        static const let ROWS = CoopMatMatrixLayout.RowMajor;
        StructuredBuffer<{source}> X;
        {"".join(f"RWStructuredBuffer<{t}> R{i};" for i, (t, _) in enumerate(targets))}
        [numthreads(8, 1, 1)] void main() {{ let x = M<{source}, {source_use}>.Load<ROWS>(X, 0, 8); {stores} }}"""


def run_matrices(source, use, targets, cast, values):
    results = [np.zeros(64, DTYPES[target]) for target, _ in targets]
    arguments = {"X": values, **{f"R{i}": array for i, array in enumerate(results)}}
    compile_checked(make_matrix_source(source, use, targets, cast)).run(
        arguments, groups=(1, 1, 1), on="vulkan", fit=False
    )
    return zip((target for target, _ in targets), results, strict=True)


LAVAPIPE_MATRIX_TYPES = [(type, 2) for type in ACCUMULATORS] + [(type, use) for type in OPERANDS for use in (0, 1)]


@pytest.mark.parametrize(("source", "use"), LAVAPIPE_MATRIX_TYPES)
def test_matrix_cast(source, use):
    values = make_samples(source, 64)
    for target, actual in run_matrices(
        source, use, LAVAPIPE_MATRIX_TYPES, lambda t, M: f"{M}({format_operand(source, t, 'x')})", values
    ):
        np.testing.assert_array_equal(actual, convert_values(values, source, target), target)


@pytest.mark.parametrize("source", ACCUMULATORS)
def test_matrix_saturate_cast(source):
    values = make_samples(source, 64)
    if source in FLOAT_DTYPES:
        values[:5] = [np.nan, np.inf, -np.inf, 60000, -60000]
    for target, actual in run_matrices(source, 2, LAVAPIPE_MATRIX_TYPES, lambda t, M: f"saturate_cast<{M}>(x)", values):
        np.testing.assert_array_equal(actual, saturate_values(values, target), target)


@pytest.mark.parametrize("source", ["float", "int", "uint"])
def test_matrix_bit_cast(source):
    values = make_samples("float", 64).view(DTYPES[source])
    for _, actual in run_matrices(source, 2, LAVAPIPE_MATRIX_TYPES[1:4], lambda t, M: f"bit_cast<{M}>(x)", values):
        assert actual.tobytes() == values.tobytes()


@pytest.mark.parametrize("target_env", ["vulkan1.3", "opencl"])
@pytest.mark.parametrize("source", [*DTYPES, "TFloat32"])
def test_every_pair_of_matrices_validates(source, target_env):
    targets = [(target, use) for target in [*DTYPES, "TFloat32"] for use in (2, 1)]
    for cast in (lambda t, M: f"{M}(x)", lambda t, M: f"saturate_cast<{M}>(x)"):
        kernel = compile_checked(make_matrix_source(source, 2, targets, cast), target_env=target_env)
        assert len(SpirvReader(kernel).find_all(4458)) == len(targets)


def test_change_of_component_and_use_is_one_instruction():
    kernel = compile_checked(
        make_matrix_source("float", 2, [("half", 0)], lambda t, M: "M<half, 2>(x).convertUse<CoopMatMatrixUse(0)>()")
    )
    assert len(SpirvReader(kernel).find_all(4456)) == 2
    assert len(SpirvReader(kernel).find_all(115)) == 1


def test_matrices_never_convert_implicitly():
    source = make_matrix_source("float", 2, [("half", 2)], lambda t, M: f"{M} y = x; y")
    assert [diagnostic.rule for diagnostic in expect_compile_errors(source)] == ["matrix-conversion"]


def list_bit_patterns(name):
    return np.arange(1 << 8 * DTYPES[name].itemsize, dtype=np.uint32)


def decode_all_patterns(name):
    with np.errstate(invalid="ignore"):
        return list_bit_patterns(name).astype(f"u{DTYPES[name].itemsize}").view(DTYPES[name]).astype(np.float32)


def list_rounding_cases(name):
    """Each value of the type, each tie between two, and the floats next to those."""
    values = np.unique(decode_all_patterns(name)[np.isfinite(decode_all_patterns(name))]).astype(np.float64)
    values = np.append(values, 2 * values[-1] - values[-2])
    with np.errstate(over="ignore"):
        points = np.concatenate([values, (values[1:] + values[:-1]) / 2]).astype(np.float32)
        neighbours = [np.nextafter(points, np.float32(direction)) for direction in (np.inf, -np.inf)]
    return np.concatenate([points, *neighbours, np.array([np.nan, np.inf, -np.inf, -0.0, 3e38, -1e9], np.float32)])


def assert_same_floats(actual, expected):
    np.testing.assert_array_equal(actual, expected)
    assert (np.signbit(actual) == np.signbit(expected))[~np.isnan(expected)].all()


@pytest.mark.parametrize("name", SMALL_FLOAT_DTYPES)
def test_small_floats_by_bits(name):
    kernel = compile_checked(f"""
        RWStructuredBuffer<float> decoded; StructuredBuffer<float> X; RWStructuredBuffer<uint> encoded;
        [numthreads(64, 1, 1)] void main(uint i : SV_DispatchThreadID)
        {{
            if (i < decoded.getCount()) decoded[i] = __decodeFloat<{name}>(i);
            if (i < X.getCount()) encoded[i] = __encodeFloat<{name}>(X[i]);
        }}""")
    x = list_rounding_cases(name)
    arguments = {"decoded": np.zeros_like(decode_all_patterns(name)), "X": x, "encoded": np.zeros(len(x), np.uint32)}
    kernel.run(arguments, groups=(len(x) // 64 + 1, 1, 1), on="vulkan")
    assert_same_floats(arguments["decoded"], decode_all_patterns(name))
    assert_same_floats(decode_all_patterns(name)[arguments["encoded"]], x.astype(DTYPES[name]).astype(np.float32))


@pytest.mark.parametrize("name", SMALL_FLOAT_DTYPES)
def test_small_floats_fold_as_they_run(name):
    type = next(type for type in types.SMALL_FLOATS if type.name == name)
    x = list_rounding_cases(name)[:: -37 if name == "BFloat16" else 1]
    bits = [scalars.encode_bits(scalars.convert_scalar(value, types.F32, type), type) for value in x.tolist()]
    expected = x.astype(DTYPES[name]).astype(np.float32)
    assert_same_floats(decode_all_patterns(name)[bits], expected)
    numbers = [(pattern, value) for pattern, value in zip(bits, expected.tolist(), strict=True) if value == value]
    assert all(scalars.decode_bits(pattern, type) == value for pattern, value in numbers)


SMALL_ARITHMETIC = """
    StructuredBuffer<T> X; StructuredBuffer<T> Y; RWStructuredBuffer<T> R; RWStructuredBuffer<int> integers;
    groupshared T smem[16];
    [numthreads(16, 1, 1)] void main(uint i : SV_GroupIndex)
    {
        smem[i] = Y[i];
        let x = X[i]; let y = smem[i];
        R[i] = x * y + x;
        R[16 + i] = x < y ? -x : max(y, T(0.3));
        let pair = vector<T, 2>(x, y) / T(3);
        R[32 + i] = select(pair > T(0), pair, -pair)[i & 1];
        integers[i] = int(x) + int(half(y)) + int(T(i));
    }"""


@pytest.mark.parametrize("name", SMALL_FLOAT_DTYPES)
def test_small_float_arithmetic_rounds_each_step(name):
    x, y = np.random.default_rng(3).uniform(-9, 9, (2, 16)).astype(DTYPES[name])
    result, integers, T = np.zeros((3, 16), DTYPES[name]), np.zeros(16, np.int32), DTYPES[name].type
    for target_env in ("vulkan1.1", "opencl"):
        compile_checked(SMALL_ARITHMETIC, defines={"T": name}, target_env=target_env)
    kernel = compile_checked(SMALL_ARITHMETIC, defines={"T": name})
    kernel.run({"X": x, "Y": y, "R": result, "integers": integers}, groups=(1, 1, 1), on="vulkan")
    expected = [x * y + x, np.where(x < y, -x, np.maximum(y, T(0.3))), abs(np.where(np.arange(16) & 1, y, x) / T(3))]
    np.testing.assert_array_equal(result.astype(np.float32), np.array(expected, np.float32))
    np.testing.assert_array_equal(integers, x.astype(int) + y.astype(int) + np.arange(16).astype(T).astype(int))


def test_bit_cast_keeps_the_size():
    with pytest.raises(coopdsl.CompileError, match="needs types of equal size"):
        compile_checked(
            "RWStructuredBuffer<uint> R; [numthreads(1, 1, 1)] void main() { R[0] = bit_cast<uint16_t>(R[1]); }"
        )
