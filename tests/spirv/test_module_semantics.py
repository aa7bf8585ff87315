"""What a module states about floating point, volatility, aliasing, alignment and barriers."""

import re

import numpy as np
import pytest

from coopdsl import RunError
from coopdsl.runtime.vulkan import find_device
from coopdsl.runtime.vulkan.device import Device
from coopdsl.target.profile import find_profile
from tests.support.compilation import compile_checked, run_coopc

MATRIX = """using namespace linalg; static const let rows = CoopMatMatrixLayout.RowMajor;
typealias Tile<T : ICoopElement> = CoopMat<T, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
"""


def make_source(body, declarations="", threads=1):
    entry = f"[numthreads({threads}, 1, 1)] void main(uint t : SV_GroupIndex) {{ {body} }}"
    return f"RWStructuredBuffer<float> X; {declarations}\n{entry}"


def count_opcode(kernel, opcode):
    return len(re.findall(rf"\b{opcode}\b", kernel.asm))


def get_decorations(kernel, name):
    (identifier,) = re.findall(rf'OpName (%\w+) "{name}"', kernel.asm)
    return set(re.findall(rf"OpDecorate {identifier} (\w+)", kernel.asm))


def get_uncontracted_opcodes(kernel):
    identifiers = re.findall(r"OpDecorate (%\w+) NoContraction", kernel.asm)
    return sorted(re.search(rf"{identifier} = (\w+)", kernel.asm)[1] for identifier in identifiers)


@pytest.mark.parametrize("optimize", [0, 2])
@pytest.mark.parametrize(
    ("body", "declarations"),
    [
        ("precise float s = X[0] + X[1]; precise float e = (s - X[0]) - X[1]; X[2] = e;", ""),
        ("float a = X[0], b = X[1]; precise float e = add(a, b) - a - b; X[2] = e;",
         "float add(float a, float b) { return a + b; }"),
        ("float a = X[0], b = X[1]; s = a + b; precise float e = s - a - b; X[2] = e;", "groupshared float s;"),
        ("float2 a = X[0], b = X[1]; precise float2 e = a + b - a - b; X[2] = e.y;", ""),
    ],
)  # fmt: skip
def test_precise_keeps_the_rounding_error(body, declarations, optimize):
    values = np.array([1e8, 1, 0], np.float32)
    compile_checked(make_source(body, declarations), optimize=optimize).run({"X": values}, on="vulkan")
    assert values[2] == -1


def test_precise_marks_only_its_backward_slice():
    body = """float total = 0;
        for (uint i = 0; i < uint(X[9]); i++) { if (X[i] - 1 > 0) total += X[i] / 4; }
        precise float result = total; X[0] = result; X[1] = X[2] * X[3] + X[4];"""
    assert get_uncontracted_opcodes(compile_checked(make_source(body))) == ["OpFAdd", "OpFMul", "OpFSub"]


@pytest.mark.parametrize("device", [None, "lavapipe", "generic"])
def test_precise_matrix_arithmetic_survives_fusion_and_lowering(device):
    body = """let a = Tile<float>.Load<rows>(X, 0, 8); let b = Tile<float>.Load<rows>(X, 64, 8);
        precise Tile<float> e = abs(abs(a) + b - a - b); e.Store<rows>(X, 128, 8);"""
    kernel = compile_checked(make_source(body, MATRIX, 32), device=device)
    opcodes = get_uncontracted_opcodes(kernel)
    assert opcodes.count("OpFSub") == count_opcode(kernel, "OpFSub") > 0
    assert opcodes.count("OpFAdd") == count_opcode(kernel, "OpFAdd") > 0


def test_precise_disables_contraction_on_opencl():
    body = "{} float e = X[0] * X[1] + X[2]; X[2] = e;"
    assert "ContractionOff" in compile_checked(make_source(body.format("precise")), target_env="opencl").asm
    assert "ContractionOff" not in compile_checked(make_source(body.format("")), target_env="opencl").asm


@pytest.mark.parametrize("target_env", ["vulkan1.1", "vulkan1.3"])
@pytest.mark.parametrize(("type", "dtype"), [("half", np.float16), ("float", np.float32), ("double", np.float64)])
def test_special_values_are_preserved(type, dtype, target_env):
    source = f"""RWStructuredBuffer<{type}> X;
        [numthreads(1, 1, 1)] void main() {{
            {type} nan = X[0], inf = X[1], zero = X[2];
            X[0] = isnan(nan * 0) ? 1 : 0; X[1] = isnan(inf - inf) ? 1 : 0; X[2] = zero + 0; X[3] = inf * 0;
            X[4] = nan != nan ? 1 : 0; X[5] = 0 - X[5];
        }}"""
    values = np.array([np.nan, np.inf, -0.0, 0, 0, 0], dtype)
    compile_checked(source, target_env=target_env).run({"X": values}, on="vulkan")
    np.testing.assert_array_equal(values, [1, 1, 0, np.nan, 1, 0])
    assert not np.signbit(values[[2, 5]]).any()


@pytest.mark.parametrize("optimize", [0, 2])
def test_inverse_operations_do_not_cancel_a_nan(optimize):
    expressions = ["X[0] - X[0]", "a + -a", "a + b - a", "(b - a) + a", "a * b - a * b", "0 / (b + 2)"]
    expressions += ["sqrt(b) * sqrt(b)", "exp(log(b))", "exp2(log2(b))"]
    expressions += ["a - 1.0 * a", "a * b - b * a", "(a + a) - a * 2", "a * -1.0 + a", "max(a, a) - a", "mad(a, -1, a)"]
    expressions += ["(b < 0 ? a : 1) - (b < 0 ? a : 1)", "(b + 2) / 0.0"]
    expressions += ["(b < 0 ? 1.0 / 0.0 : 2) - (b < 0 ? 1.0 / 0.0 : 2)", "a - (a < a ? b : a)"]
    expressions += ["a * b + a * a", "b * a + 3 * a", "mad(a, b, a * 5)", "a * 7 - (-a) * b"]
    body = "float a = X[0], b = X[1];" + "".join(f"X[{i + 2}] = {text};" for i, text in enumerate(expressions))
    values = np.array([np.inf, -2, *[0] * len(expressions)], np.float32)
    compile_checked(make_source(body), optimize=optimize).run({"X": values}, on="vulkan")
    assert np.isnan(values[2:]).all(), values


@pytest.mark.parametrize("device", ["lavapipe-khr", "generic"])
@pytest.mark.parametrize("expression", ["m - m", "m + m - m * 2", "m - Tall.Load<rows>(X, 0, 16)"])
def test_lowered_matrices_do_not_cancel_a_nan(expression, device):
    declarations = "typealias Tall = CoopMat<float, MemoryScope.Subgroup, 32, 16, CoopMatMatrixUse.MatrixAccumulator>;"
    body = f"let m = Tall.Load<rows>(X, 0, 16); ({expression}).Store<rows>(X, 512, 16);"
    values = np.full(1024, np.inf, np.float32)
    kernel = compile_checked(make_source(body, MATRIX + declarations, 8), device=device, subgroup_size=8)
    kernel.run({"X": values}, on="vulkan")
    assert np.isnan(values[512:]).all()


def test_dot_products_and_softmax_stay_contractible():
    body = "X[0] = dot(V[0], V[1]) + dot(V[2], V[2]) + X[1] * X[2] + X[3] * X[4];"
    body += "float x = X[5] * X[6]; X[7] = exp2(x - max(x, X[8] * X[6]));"
    assert "NoContraction" not in compile_checked(make_source(body, "RWStructuredBuffer<float3> V;")).asm


def test_a_difference_of_independent_products_stays_contractible():
    assert (
        "NoContraction" not in compile_checked(make_source("float s = X[2]; X[0] = exp2(X[0] * s - X[1] * s) - 1;")).asm
    )


def test_float_controls_follow_the_options_and_the_profile(tmp_path):
    source = make_source("X[0] = float(double(X[1]) * 3);")
    assert compile_checked(source).reflection["properties"] == [
        f"shaderSignedZeroInfNanPreserveFloat{n}" for n in (32, 64)
    ]
    profile = {**find_profile("generic").data, "float_control_widths": [32]}
    assert compile_checked(source, device=profile).reflection["properties"] == ["shaderSignedZeroInfNanPreserveFloat32"]
    assert "SignedZero" not in compile_checked(source, fast_math=True).asm
    path = tmp_path / "kernel.slang"
    path.write_text(source)
    for flags, expected in ((["--fast-math"], False), (["-fp-mode", "fast"], False), (["-fp-mode", "precise"], True)):
        result = run_coopc(path, "--emit", "asm", "-o", "-", *flags, check=True)
        assert ("SignedZero" in result.stdout) == expected


def test_a_device_without_float_controls_gets_no_execution_mode(monkeypatch):
    physical = find_device()
    monkeypatch.setattr(physical.profile, "float_control_widths", [])
    kernel = compile_checked(make_source("X[0] += 1; float inf = X[1]; X[1] = inf * 0;"), target_env="vulkan1.1")
    values = np.array([2, np.inf], np.float32)
    with Device(physical) as device:
        kernel.run({"X": values}, on="vulkan", device=device)
    assert values.tolist() == [3, 0]  # lavapipe folds `inf * 0` only without the execution mode


@pytest.mark.parametrize(("function", "reference"), [("round", np.rint), ("trunc", np.trunc)])
def test_rounding_of_doubles(function, reference):
    magnitudes = [0, 1e-300, 0.2, np.nextafter(0.5, 0), 0.5, 1.5, 2.5, 3.7, 2**25 + 0.5, 2**25 + 1.5, 2**40 + 1.25]
    magnitudes += [2**52 - 0.5, 2**52 + 1, 1e300, np.inf, np.nan]
    values = np.concatenate([magnitudes, np.negative(magnitudes)])
    expected = reference(values)
    source = f"""RWStructuredBuffer<double2> X;
        [numthreads(16, 1, 1)] void main(uint t : SV_GroupIndex) {{ X[t] = {function}(X[t]); }}"""
    compile_checked(source).run({"X": values.reshape(16, 2)}, on="vulkan")
    np.testing.assert_array_equal(values, expected)
    np.testing.assert_array_equal(np.signbit(values[expected == 0]), np.signbit(expected[expected == 0]))


@pytest.mark.parametrize("target_env", ["vulkan1.3", "opencl"])
@pytest.mark.parametrize("matrix_store", ["", "Tile<float>(1).Store<rows>(X, 64, 8);"])
@pytest.mark.parametrize("declaration", ["volatile RWStructuredBuffer<float> V;", "volatile groupshared float V[4];"])
def test_volatile_accesses_are_all_emitted(declaration, matrix_store, target_env):
    body = f"""V[0] = 1; V[0] = 1; float sum = V[0] + V[0];
        [loop] for (uint i = 0; i < uint(X[1]); i++) sum += V[0];
        X[t] = sum; {matrix_store}"""
    assembly = compile_checked(make_source(body, MATRIX + declaration, 8), target_env=target_env).asm
    assert len(re.findall("OpStore .*Volatile", assembly)) == 2
    assert [len(re.findall("OpLoad .*Volatile", section)) for section in assembly.split("OpLoopMerge")] == [2, 1]


def test_an_unused_volatile_load_is_emitted():
    kernel = compile_checked(make_source("float unused = V[0]; X[0] = 1;", "volatile RWStructuredBuffer<float> V;"))
    assert len(re.findall("OpLoad .*Volatile", kernel.asm)) == 1


def test_a_flattened_shared_array_stays_volatile():
    body = "Tile<float>(1).Store<rows>(&V[0][0], 8); GroupMemoryBarrierWithGroupSync(); X[t] = V[t][0];"
    kernel = compile_checked(make_source(body, MATRIX + "volatile groupshared float V[8][8];", 8), device="generic")
    assert len(re.findall("OpLoad .*Volatile", kernel.asm)) == 1


@pytest.mark.parametrize("on", ["reference", "vulkan"])
def test_no_alias_refuses_overlapping_arguments(on):
    kernel = compile_checked(make_source("X[0] = S[0];", "StructuredBuffer<float> S;"), no_alias=True)
    values = np.arange(32, dtype=np.float32)
    with pytest.raises(RunError, match="overlap"):
        kernel.run({"X": values, "S": values[16:]}, on=on)
    assert values[0] == 0
    kernel.run({"X": values[:16], "S": values[16:]}, on=on)
    assert values[0] == 16


def test_bindings_are_aliased_unless_the_user_opts_out():
    source = make_source("X[0] = S[0]; X[1] = S[0];", "StructuredBuffer<float> S;")
    kernel = compile_checked(source)
    assert get_decorations(kernel, "X") == get_decorations(kernel, "S") == {"Aliased", "Binding", "DescriptorSet"}
    kernel = compile_checked(source, no_alias=True)
    assert "Aliased" not in kernel.asm and "NonWritable" in get_decorations(kernel, "S")


def test_a_binding_may_alias_a_pointer_or_its_own_array():
    assert "Aliased" in get_decorations(compile_checked(make_source("X[0] = *p;", "uniform float* p;")), "X")
    assert "Aliased" in get_decorations(
        compile_checked(make_source("B[0][0] = B[1][0];", "RWStructuredBuffer<int> B[2];")), "B"
    )
    assert "Aliased" not in compile_checked(make_source("X[0] = X[1];")).asm


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("float x = S[t]; AllMemoryBarrierWithGroupSync(); X[7 - t] = x;", "NonPrivatePointer"),
        ("X[7 - t] = 1; AllMemoryBarrierWithGroupSync(); X[8 + t] = S[t];", "MakePointerVisible|NonPrivatePointer"),
    ],
)
def test_a_read_only_alias_is_ordered_by_a_barrier(body, expected):
    source = make_source(body + "Tile<float>(1).Store<rows>(X, 64, 8);", MATRIX + "StructuredBuffer<float> S;", 8)
    assert re.findall(r"OpLoad %\w+ %\w+ (\S+)", compile_checked(source).asm) == [expected]


def test_the_optimiser_keeps_a_load_after_a_store_through_a_pointer():
    body = "[loop] for (uint i = 0; i < n; i++) *p = S[0] + 1;"
    kernel = compile_checked(make_source(body, "StructuredBuffer<float> S; uniform float* p; uniform uint n;"))
    values = np.zeros(1, np.float32)
    kernel.run({"S": values, "p": values, "n": 5}, on="vulkan")
    assert values[0] == 5


def test_shared_matrix_storage_comes_first_and_is_padded():
    declarations = MATRIX + "groupshared uint flag; groupshared half first[67]; groupshared float second[64];"
    body = """if (t == 0) flag = 3;
        Tile<half>(1).Store<rows>(first, 0, 8); Tile<float>(2).Store<rows>(second, 0, 8);
        GroupMemoryBarrierWithGroupSync(); X[t] = first[8 * t] + second[8 * t] + flag;"""
    source = make_source(body, declarations, 8)
    kernel = compile_checked(source)
    identifiers = re.findall(r"(%\w+) = OpVariable %\w+ Workgroup", kernel.asm)
    assert [re.search(rf'OpName {i} "(\w+)"', kernel.asm)[1] for i in identifiers] == ["first", "second", "flag"]
    assert kernel.reflection["shared_bytes"] == 144 + 256 + 4
    values = np.zeros(8, np.float32)
    kernel.run({"X": values}, on="vulkan", fit=False)
    assert (values == 6).all()
    assert "Alignment" in get_decorations(compile_checked(source, target_env="opencl"), "first")


@pytest.mark.parametrize(
    ("declaration", "expected_scope"),
    [("RWStructuredBuffer<float> Y;", 2), ("globallycoherent RWStructuredBuffer<float> Y;", 1)],
)
def test_opencl_barrier_scope_and_semantics(declaration, expected_scope):
    source = make_source("Y[t] = 1; barrier(CLK_GLOBAL_MEM_FENCE); X[t] = Y[7 - t];", declaration, 8)
    assembly = compile_checked(source, target_env="opencl").asm
    operands = re.search("OpControlBarrier (.*)", assembly)[1].split()
    values = [int(re.search(rf"{operand} = OpConstant %\w+ (\d+)", assembly)[1]) for operand in operands]
    assert values == [2, expected_scope, 0x310]


def test_cancellation_is_found_past_the_analysis_budget():
    steps = "".join(f"v = lerp(v.yzwx, sin(v), {index}.5) + dot(v, v);" for index in range(200))
    source = f"""RWStructuredBuffer<float4> f;
    [numthreads(1, 1, 1)] void main() {{ float4 v = f[0]; {steps} f[0] = v; float4 x = f[1]; f[2] = x - x; }}"""
    listing = compile_checked(source).asm
    last_difference = re.findall(r"(%\w+) = OpFSub", listing)[-1]
    assert f"OpDecorate {last_difference} NoContraction" in listing
