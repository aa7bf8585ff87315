"""What a module declares in each environment and with each set of extensions; disassembly and validation."""

import os
import shutil
import subprocess

import numpy as np
import pytest

from coopdsl.compiler.compilation import Compilation
from coopdsl.compiler.compiled_module import CompiledModule
from coopdsl.diagnostics.source import Source
from coopdsl.ir import make_uint, ops, types
from coopdsl.ir.attributes import Barrier, LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.target.options import Options
from tests.support.compilation import CASES_DIRECTORY, compile_checked, expect_compile_errors, run_coopc
from tests.support.spirv_words import DECORATE, SpirvReader

KHR, NV2, TENSORS = "SPV_KHR_cooperative_matrix", "SPV_NV_cooperative_matrix2", "SPV_NV_tensor_addressing"
EXT = "SPV_EXT_cooperative_matrix_maintenance1"
BASE = {1, 4466, 5345, 6022}  # Shader, SignedZeroInfNanPreserve, VulkanMemoryModel, CooperativeMatrixKHR
LOAD, STORE, MATRIX_LOAD, MATRIX_STORE = 61, 62, 4457, 4458
ALIGNED, AVAILABLE, VISIBLE, NON_PRIVATE = 0x2, 0x8, 0x10, 0x20
VALID_CASES = sorted(
    path for directory in ("kernels", "fixed", "pitfalls") for path in (CASES_DIRECTORY / directory).glob("*.slang")
)
BODY_LINE = 12


def make_source(body):
    return f"""
    using namespace linalg;
    typealias Tile<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse(use)>;
    typealias C = Tile<float, 2>;
    static const let ROWS = CoopMatMatrixLayout.RowMajor;
    StructuredBuffer<float> X; RWStructuredBuffer<float> Y; RWByteAddressBuffer bytes; groupshared float smem[256];
    struct Gmem {{ float* p; }}; ConstantBuffer<Gmem> gmem;
    [numthreads(32, 1, 1)]
    void main(uint i : SV_GroupIndex)
    {{
        var c = C.Load<ROWS>(X, 0, 16);
        {body};
        c.Store<ROWS>(Y, 0, 16);
    }}"""


REDUCE = "c = c.ReduceRow<16>(max)"
MAP = "c = c.MapElement((uint r, uint k, float x) => x + r)"
CONVERT = "Tile<float, 0>(c).Store<ROWS>(Y, 256, 16)"
TRANSPOSE = "c.Transpose().Store<ROWS>(Y, 256, 16)"
TENSOR = "c = C.Load(X, 0, TensorLayout<2>().Dimension(16, 16))"
DECODE = "c = C.Load(X, 0, TensorLayout<1>().Dimension(256), (float* p, uint[1] a, uint[1] b) => *p)"
# The capabilities and extensions that each body adds to `BASE`.
REQUIREMENTS = {
    "c = exp(c) % c": (set(), set()),
    "let unused = c.ReduceRow<16>(max)": (set(), set()),
    REDUCE: ({5430}, {NV2}),
    MAP: ({5432}, {NV2}),
    CONVERT: ({5431}, {NV2}),
    TRANSPOSE: ({5431}, {NV2}),
    TENSOR: ({5433, 5439}, {NV2, TENSORS}),
    DECODE: ({5433, 5434, 5439, 5347, 11}, {NV2, TENSORS}),
    "c[0] = c.GetCoordinate(0).x": ({5438}, {EXT}),
    "c = C(Tile<BFloat16, 2>(c))": ({5116, 5118}, {"SPV_KHR_bfloat16"}),
    "c = C(Tile<FloatE5M2, 2>(c))": ({4212, 4213}, {"SPV_EXT_float8"}),
    "c[0] = float(FloatE4M3(c[0]))": ({4212}, {"SPV_EXT_float8"}),
}


@pytest.mark.parametrize("body", REQUIREMENTS)
def test_a_module_declares_just_what_it_uses(body):
    reader = SpirvReader(compile_checked(make_source(body)))
    assert (reader.capabilities - BASE, reader.extensions - {KHR}) == REQUIREMENTS[body]


@pytest.mark.parametrize(
    ("body", "disabled_extension"),
    [(body, disabled_extension) for body in REQUIREMENTS for disabled_extension in sorted(REQUIREMENTS[body][1])],
)
def test_an_extension_that_is_off_is_named_at_the_operation(body, disabled_extension):
    (diagnostic,) = expect_compile_errors(
        make_source(body), spirv_ext=[KHR, *REQUIREMENTS[body][1] - {disabled_extension}]
    )
    assert (diagnostic.rule, diagnostic.line) == ("missing-extension", BODY_LINE)
    assert disabled_extension in diagnostic.message


def test_a_kernel_without_matrices_declares_nothing():
    plain = "RWStructuredBuffer<float> Y; [numthreads(1, 1, 1)] void main() { Y[0] = sqrt(Y[1]); }"
    reader = SpirvReader(compile_checked(plain, spirv_ext="none", target_env="vulkan1.1"))
    assert (reader.capabilities, reader.extensions) == ({1}, set())


@pytest.mark.parametrize(
    ("body", "capability", "opcode"),
    [
        (REDUCE, 5430, 5366),
        (MAP, 5432, 5369),
        (CONVERT, 5429, 5293),
        (TRANSPOSE, 5429, 5293),
        ("c = C(Tile<float, 1>.Load<ROWS>(X, 0, 16))", 5429, 5293),
    ],
)
def test_maintenance1_replaces_nv(body, capability, opcode):
    reader = SpirvReader(compile_checked(make_source(body), spirv_ext=[KHR, EXT]))
    assert (reader.capabilities - BASE, reader.extensions) == ({capability}, {KHR, EXT})
    transposed = [target for target, decoration, *_ in reader.find_all(DECORATE) if decoration == 5440]
    assert transposed == [reader.find_single(opcode)[1]] * (body == TRANSPOSE)


@pytest.mark.parametrize("extensions", [[KHR, EXT], [KHR, NV2]])
def test_change_of_use_with_every_kind_of_component_change(extensions):
    casts = [
        f"Tile<{t}, {use}>(Tile<{s}, {2 - use}>(c[0]))"
        for s in ("half", "int", "uint8_t")
        for t in ("float", "uint")
        for use in (0, 2)
    ]
    body = "".join(f"{cast}.Store<ROWS>(bytes, 0, 16);" for cast in casts)
    assert SpirvReader(compile_checked(make_source(body), spirv_ext=extensions, allow=["undefined"])).extensions == set(
        extensions
    )


@pytest.mark.parametrize(
    ("environment", "version"), [("vulkan1.1", 3), ("vulkan1.2", 5), ("vulkan1.3", 6), ("vulkan1.4", 6)]
)
@pytest.mark.parametrize("name", ["gemm_simple", "gemm_shared", "q4_matmul"])
def test_environments(name, environment, version):
    reader = SpirvReader(compile_checked(CASES_DIRECTORY / "kernels" / f"{name}.slang", target_env=environment))
    assert reader.version == 0x10000 | version << 8
    assert ("SPV_KHR_vulkan_memory_model" in reader.extensions) == (version < 5)


@pytest.mark.parametrize("environment", ["vulkan1.1", "vulkan1.2"])
def test_nv_needs_a_newer_environment(environment):
    (diagnostic,) = expect_compile_errors(make_source(REDUCE), target_env=environment)
    assert (diagnostic.rule, diagnostic.line) == ("target-env", BODY_LINE)
    without_coordinates = make_source("c = c.MapElement((uint r, uint k, float x) => gmem.p[0] * x)")
    assert NV2 not in SpirvReader(compile_checked(without_coordinates, target_env=environment)).extensions


@pytest.mark.parametrize("environment", ["vulkan1.1", "vulkan1.2", "vulkan1.3"])
def test_a_workgroup_sized_by_specialization_constants(environment):
    text = """RWStructuredBuffer<uint> Y;
        [vk::constant_id(0)] const int width = 2; [vk::constant_id(1)] const uint height = 1;
        [numthreads(width, height, 1)] void main(uint i : SV_GroupIndex) { Y[i] = WorkgroupSize().x; }"""
    kernel, written = compile_checked(text, target_env=environment), np.zeros(8, np.uint32)
    kernel.run({"Y": written, "width": 3, "height": 2}, on="vulkan", fit=False)
    assert written.tolist() == [3] * 6 + [0] * 2
    assert reassemble_listing(kernel)[20:] == kernel.spirv[20:]


@pytest.mark.parametrize(("index", "varies"), [("i & 1", True), ("group.x", False)])
def test_a_varying_index_into_buffers_is_marked(index, varies):
    text = f"""RWStructuredBuffer<uint> Y[2];
        [numthreads(4, 1, 1)] void main(uint i : SV_GroupIndex, uint3 group : SV_GroupID)
        {{ Y[{index}][i] += 5; }}"""
    kernel, written = compile_checked(text), [np.zeros(4, np.uint32), np.zeros(5, np.uint32)]
    reader = SpirvReader(kernel)
    assert sum(decoration == 5300 for _, decoration, *_ in reader.find_all(DECORATE)) == 2 * varies
    assert (5308 in reader.capabilities) == varies
    kernel.run({"Y": written}, on="vulkan")
    assert written[1].tolist() == [0, 5 * varies, 0, 5 * varies, 0]


@pytest.mark.parametrize(("hint", "control"), [("", 0), ("dont_unroll", 2), ("driver_unroll", 1)])
def test_hints_that_leave_a_loop_to_the_driver(hint, control):
    compilation = Compilation(Source("test.slang", "[numthreads(1, 1, 1)] void main() {}"), Options())

    def append_loop(module):
        builder = Builder(module.entry.body)
        with builder.create_counted_loop(make_uint(4), hint=LoopHint(hint)):
            builder.append_op(ops.BARRIER, types.VOID, [], Barrier(MemoryScope.WORKGROUP, orders_shared=True))

    compilation.options.optimize = 0
    reader = SpirvReader(CompiledModule(compilation, append_loop))
    assert (reader.find_single(246)[2], len(reader.find_all(224))) == (control, 1)


@pytest.mark.parametrize(("is_local", "expected"), [(False, MemoryScope.DEVICE), (True, MemoryScope.WORKGROUP)])
def test_a_local_barrier_has_its_execution_scope_as_memory_scope(is_local, expected):
    compilation = Compilation(Source("test.slang", "[numthreads(1, 1, 1)] void main() {}"), Options())

    def append_barrier(module):
        barrier = Barrier(MemoryScope.WORKGROUP, orders_buffers=True, is_local=is_local)
        Builder(module.entry.body).append_op(ops.BARRIER, types.VOID, [], barrier)

    reader = SpirvReader(CompiledModule(compilation, append_barrier))
    assert reader.get_constant_values(reader.find_single(224)[:2]) == [MemoryScope.WORKGROUP, expected]


@pytest.mark.parametrize("environment", ["vulkan1.3", "opencl"])
@pytest.mark.parametrize("index", ["-1", "int8_t(-2)", "-3ll", "1000", "0xFFFFFFFFu", "1ull << 40"])
def test_a_constant_index_out_of_range_is_still_valid(index, environment):
    body = f"""static const float table[2] = {{ 1, 2 }}; float list[2] = {{ X[0], X[1] }}; float2 pair = X[i];
        [ForceUnroll] for (var k = {index}; k == ({index}); k++)
            if (X[2] > 0)
            {{ list[k] = 1; pair[k] = 2; smem[k] = Y[k] + table[k] + pair[k]; c[k] = list[i] + pair[i]; }}"""
    assert (
        MATRIX_STORE
        in SpirvReader(compile_checked(make_source(body), allow=["undefined"], target_env=environment)).opcodes
    )


def list_memory_operands(reader, opcode):
    """For each access with memory operands, return the mask, and any alignment and scope value."""
    start = {LOAD: 3, STORE: 2, MATRIX_LOAD: 5, MATRIX_STORE: 4}[opcode]
    accesses = [operands[start:] for operands in reader.find_all(opcode) if operands[start:]]
    return [
        (*access[:-1], reader.constants[access[-1]]) if access[0] & (AVAILABLE | VISIBLE) else access
        for access in accesses
    ]


def test_shared_accesses_carry_the_memory_models_flags():
    sync = "GroupMemoryBarrierWithGroupSync()"
    reader = SpirvReader(
        compile_checked(
            make_source(f"c.Store<ROWS>(smem, 0, 16); {sync}; smem[i] += 1; {sync}; c = C.Load<ROWS>(smem, 0, 16)")
        )
    )
    assert (
        list_memory_operands(reader, LOAD) == list_memory_operands(reader, MATRIX_LOAD) == [(VISIBLE | NON_PRIVATE, 2)]
    )
    assert (
        list_memory_operands(reader, STORE)
        == list_memory_operands(reader, MATRIX_STORE)
        == [(AVAILABLE | NON_PRIVATE, 2)]
    )


def test_buffers_exchanged_across_a_barrier_carry_the_memory_models_flags():
    reader = SpirvReader(
        compile_checked(make_source("Y[256 + i] = i; AllMemoryBarrierWithGroupSync(); c += C.Load<ROWS>(Y, 256, 0)"))
    )
    assert list_memory_operands(reader, MATRIX_LOAD) == [(NON_PRIVATE,), (VISIBLE | NON_PRIVATE, 2)]  # X may alias Y
    assert list_memory_operands(reader, STORE) == [(AVAILABLE | NON_PRIVATE, 2)]


def test_without_matrices_an_exchanged_buffer_is_coherent():
    text = """RWStructuredBuffer<float> Y; uniform float* p; [numthreads(8, 1, 1)] void main(uint i : SV_GroupIndex)
        { M[i] = i; DeviceMemoryBarrierWithGroupSync(); M[8 + i] = M[7 - i]; }"""
    assert 23 in [operands[1] for operands in SpirvReader(compile_checked(text, defines={"M": "Y"})).find_all(DECORATE)]
    assert list_memory_operands(SpirvReader(compile_checked(text, defines={"M": "p"})), LOAD) == [
        (ALIGNED | VISIBLE | NON_PRIVATE, 4, 2)
    ]


@pytest.mark.parametrize(("scope", "number"), [("Device", 1), ("Workgroup", 2), ("QueueFamily", 5)])
def test_coherent_accesses(scope, number):
    arguments = f"<ROWS>(gmem.p, 0, 16, MemoryScope.{scope})"
    reader = SpirvReader(compile_checked(make_source(f"c += C.LoadCoherent{arguments}; c.StoreCoherent{arguments}")))
    assert list_memory_operands(reader, MATRIX_LOAD) == [(ALIGNED | VISIBLE | NON_PRIVATE, 4, number)]
    assert list_memory_operands(reader, MATRIX_STORE) == [(ALIGNED | AVAILABLE | NON_PRIVATE, 4, number)]
    assert (5346 in reader.capabilities) == (scope == "Device")


def test_aligned_states_only_what_is_known():
    reader = SpirvReader(
        compile_checked(make_source("c += C(Tile<half, 2>.Load<ROWS>((half*)gmem.p, uint(X[0]), 16))"))
    )
    assert list_memory_operands(reader, MATRIX_LOAD) == [(ALIGNED, 2)]


def reassemble_listing(kernel):
    command = ["spirv-as", "--preserve-numeric-ids", "--target-env", f"spv1.{kernel.spirv[5]}", "-", "-o", "-"]
    result = subprocess.run(command, input=kernel.asm.encode(), capture_output=True)
    assert result.returncode == 0, result.stderr.decode()
    return result.stdout


@pytest.mark.parametrize("path", VALID_CASES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_listing_reassembles(path):
    kernel = compile_checked(path, debug=path.parent.name == "kernels")
    assert reassemble_listing(kernel)[20:] == kernel.spirv[20:]


@pytest.mark.parametrize("environment", ["vulkan1.3", "opencl"])
def test_listing_keeps_special_constants_and_text(environment):
    text = """RWByteAddressBuffer b; // a quote ", a backslash \\ and é
    [vk::constant_id(3)] const int16_t k = -7;
    [numthreads(1, 1, 1)] void main()
    {
        b.Store(0, float4(-0.0, 1e-42, 1.0 / 0.0, 0.1)); b.Store(16, half4(-0.0, 6e-8, 0.0 / 0.0, 0.1));
        b.Store(24, double2(1e-310l, -0.1l)); b.Store(40, int8_t2(-128, 127)); b.Store(42, k * int16_t(-3));
        b.Store(48, -5ll); b.Store(56, 0xFFFFFFFFFFFFFFFFull); b.Store(64, BFloat16(-1.5)); b.Store(66, FloatE4M3(3));
        printf("\\"%d\\" \\\\ ; %f\\n", k, 2.0);
    }"""
    kernel = compile_checked(text, debug=True, target_env=environment)
    assert reassemble_listing(kernel)[20:] == kernel.spirv[20:]


def test_debug_information_adds_lines_and_changes_no_code():
    plain, debug = (SpirvReader(compile_checked(make_source(MAP), debug=flag)) for flag in (False, True))
    assert {BODY_LINE - 1, BODY_LINE, BODY_LINE + 1} <= {line for _, line, _ in debug.find_all(8)}
    about_source = (3, 5, 7, 8)
    assert 8 not in plain.opcodes
    assert [op for op, _ in debug.instructions if op not in about_source] == [
        op for op, _ in plain.instructions if op not in about_source
    ]


@pytest.mark.parametrize(("name", "flags"), [("attention_nv2", ["-g"]), ("q4_matmul", ["--target-env", "opencl"])])
def test_bytes_are_the_same_in_any_process_and_directory(name, flags, tmp_path):
    outputs = []
    for seed, directory in enumerate([tmp_path / "a", tmp_path / "b" / "c"]):
        directory.mkdir(parents=True)
        path = shutil.copy(CASES_DIRECTORY / "kernels" / f"{name}.slang", directory)
        path_argument = path if seed else f"{name}.slang"
        assert (
            run_coopc(path_argument, *flags, cwd=directory, env={**os.environ, "PYTHONHASHSEED": str(seed)}).returncode
            == 0
        )
        outputs.append((directory / f"{name}.spv").read_bytes())
    assert outputs[0] == outputs[1]


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        (None, "is missing"),
        ("#!/bin/sh\necho SPIRV-Tools v2025.1 unknown hash", "2025.1 is too old"),
        ("#!/bin/sh\nexit 3", "does not run"),
        ("not a program", "does not run"),
    ],
)
def test_validation_needs_a_recent_validator(script, expected, tmp_path, monkeypatch):
    if script:
        (tmp_path / "spirv-val").write_text(script)
        (tmp_path / "spirv-val").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    (diagnostic,) = expect_compile_errors(make_source(""))
    assert expected in diagnostic.message
    assert "SPIRV-Tools 2026.4" in diagnostic.help


def test_a_decoders_block_has_its_padding():
    decoder = "(Block* p, uint[1] a, uint[1] b) => p.wide * p.narrow"
    block = "struct Block { float wide; half narrow; };"
    reader = SpirvReader(
        compile_checked(block + make_source(f"c = C.Load(X, 0, TensorLayout<1>().Dimension(256), {decoder})"))
    )
    pointee = {id: pointee for id, _, pointee in reader.find_all(32)}[reader.find_all(55)[0][0]]
    ((element, length),) = [rest for id, *rest in reader.find_all(28) if id == pointee]
    assert (element, 32, 0) in reader.find_all(21)
    assert reader.constants[length] == 2


def make_nested_branches(depth):
    """Each function nests a hundred or fewer, and calls the one before it."""
    sizes = [100] * (depth // 100) + [depth % 100]
    functions = [f"void f{i + 1}() {{ {'if (R[1] > 0) ' * size} f{i}(); }}" for i, size in enumerate(sizes)]
    return f"""RWStructuredBuffer<int> R; void f0() {{ R[0] = 1; }} {" ".join(functions)}
        [numthreads(1, 1, 1)] void main() {{ f{len(sizes)}(); }}"""


def test_nesting_past_spirvs_limit_is_an_error():
    assert [diagnostic.rule for diagnostic in expect_compile_errors(make_nested_branches(1030), verify_each=False)] == [
        "limit"
    ]


def test_a_callback_captures_more_values_than_a_function_has_parameters():
    count = 260
    text = f"""RWStructuredBuffer<float> R; StructuredBuffer<float> X;
        typealias M = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
        [numthreads(8, 1, 1)] void main() {{
            {"".join(f"let v{i} = X[{i}];" for i in range(count))}
            M(0).MapElement((uint r, uint c, float x) => {"+".join(f"v{i}" for i in range(count))} + r)
                .Store<CoopMatMatrixLayout.RowMajor>(R, 0, 8); }}"""
    values, result = np.arange(count, dtype=np.float32), np.zeros((8, 8), np.float32)
    compile_checked(text).run({"X": values, "R": result}, on="vulkan", fit=False)
    np.testing.assert_array_equal(result, np.tile(values.sum() + np.arange(8)[:, None], 8))
    assert [diagnostic.rule for diagnostic in expect_compile_errors(text, target_env="opencl")] == ["limit"]


def test_lanes_are_counted_with_a_ballot():
    text = """RWStructuredBuffer<uint> R; [numthreads(8, 1, 1)]
        void main(uint t : SV_GroupIndex) { R[t] = WavePrefixCountBits(R[t] > 0) + 10 * WaveActiveCountBits(t > 4); }"""
    kernel, result = compile_checked(text), np.array([1, 0, 1, 1, 0, 0, 1, 0], np.uint32)
    kernel.run({"R": result}, on="vulkan", fit=False)
    assert result.tolist() == [30, 31, 31, 32, 33, 33, 33, 34]
    assert "GroupNonUniformArithmetic" not in kernel.asm
