"""The words of OpenCL modules, from OpenCL C and Slang sources, including SPV_INTEL_joint_matrix."""

# ruff: noqa: E501 (one kernel fragment to a line)

import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.support.compilation import CASES_DIRECTORY, compile_checked, expect_compile_errors
from tests.support.spirv_words import SpirvReader

KHR, INTEL, NV2 = "SPV_KHR_cooperative_matrix", "SPV_INTEL_joint_matrix", "SPV_NV_cooperative_matrix2"
ADDRESSES, KERNEL, INT64, MATRIX = 4, 6, 11, 6022
TYPE_INT, PARAMETER = 21, 55

OPENCL_C = """
#define TILE(rows, columns, use) \\
    __attribute__((coop_mat(CLK_COOPERATIVE_MATRIX_SCOPE_SUBGROUP, rows, columns, CLK_COOPERATIVE_MATRIX_##use)))
typedef int TILE(12, 48, A) MatA;
typedef int TILE(48, 12, B) MatB;
typedef int TILE(12, 12, ACCUMULATOR) MatC;
MatC twice(MatC m) { return m + m; }
kernel void multiply(global int* c, global const int* a, global const int* b, global uint* length, ulong stride)
{
    MatC sum = coop_mat_init(0);
    MatA left = coop_mat_load(a, CLK_COOPERATIVE_MATRIX_LAYOUT_ROW_MAJOR, stride);
    MatB right;
    right = coop_mat_load(b, CLK_COOPERATIVE_MATRIX_LAYOUT_COLUMN_MAJOR, 48);
    length[get_global_id(0)] = coop_mat_length(left);
    sum = coop_mat_mulAdd(left, right, sum);
    BODY
    coop_mat_store(c, -(twice(sum) * 3 - sum), CLK_COOPERATIVE_MATRIX_LAYOUT_ROW_MAJOR, 12);
}"""
SLANG = """
using namespace linalg;
typealias Tile<let M : int, let N : int, let R : CoopMatMatrixUse> = CoopMat<int, MemoryScope.Subgroup, M, N, R>;
[numthreads(16, 1, 1)]
void multiply(uniform int* c, uniform int* a, uniform int* b, uniform uint* length, uniform uint stride)
{
    let left = Tile<12, 48, CoopMatMatrixUse.MatrixA>.Load<CoopMatMatrixLayout.RowMajor>(a, 0, stride);
    let right = Tile<48, 12, CoopMatMatrixUse.MatrixB>.Load<CoopMatMatrixLayout.ColumnMajor>(b, 0, 48);
    length[0] = left.GetLength();
    let sum = coopMatMulAdd<int, false>(left, right, Tile<12, 12, CoopMatMatrixUse.MatrixAccumulator>(0));
    sum.Store<CoopMatMatrixLayout.RowMajor>(c, 0, 12);
}"""


def compile_for_opencl(source, **options):
    return compile_checked(source, target_env="opencl", **options)


def translate_to_bitcode(kernel):
    """Run LLVM's SPIR-V translator. The bitcode's string table holds the names of the called functions."""
    translator = next(path for directory in os.get_exec_path() for path in Path(directory).glob("llvm-spirv*"))
    with tempfile.NamedTemporaryFile(suffix=".spv") as file:
        Path(file.name).write_bytes(kernel.spirv)
        command = [translator, "-r", "--spirv-target-env=SPV-IR", file.name, "-o", "-"]
        result = subprocess.run(command, capture_output=True)
    assert result.returncode == 0, result.stderr.decode()[:500]
    return result.stdout


@pytest.mark.parametrize("source", [OPENCL_C, SLANG], ids=["opencl-c", "slang"])
def test_int32_multiply(source):
    kernel = compile_for_opencl(source, defines={"BODY": ""}, spirv_ext="+" + KHR)
    reader = SpirvReader(kernel)
    assert reader.extensions == {KHR}
    assert reader.capabilities == {ADDRESSES, KERNEL, MATRIX, INT64}
    assert reader.find_single(14) == (2, 2)  # Physical64, OpenCL
    assert b"multiply\0" in kernel.spirv
    shapes = sorted(reader.get_constant_values(operands[2:]) for operands in reader.find_all(4456))
    assert shapes == [[3, 12, 12, 2], [3, 12, 48, 0], [3, 48, 12, 1]]
    assert reader.find_single(4459)[5] == 0xF
    assert all(signedness == 0 for *_, signedness in reader.find_all(TYPE_INT))
    wide = next(id for id, width, _ in reader.find_all(TYPE_INT) if width == 64)
    type_of = {o[1]: o[0] for opcode, o in reader.instructions if opcode in (43, 55, 61, 113)}
    assert [(type_of[load[4]], load[5:]) for load in reader.find_all(4457)] == [(wide, (0,))] * 2
    bitcode = translate_to_bitcode(kernel)
    assert all(f"CooperativeMatrix{name}KHR".encode() in bitcode for name in ("Load", "Length", "MulAdd", "Store"))


@pytest.mark.parametrize("source", [OPENCL_C, SLANG], ids=["opencl-c", "slang"])
def test_int32_multiply_names_the_extension_that_is_off(source):
    (diagnostic,) = expect_compile_errors(source, target_env="opencl", defines={"BODY": ""}, spirv_ext="none")
    assert diagnostic.rule == "missing-extension"
    assert KHR in diagnostic.message
    assert "load" in source.splitlines()[diagnostic.line - 1].lower()


def test_opencl_c_compiles_for_vulkan_too():
    source = OPENCL_C.replace("kernel void", "[numthreads(32, 1, 1)] kernel void")
    assert 4459 in SpirvReader(compile_checked(source, defines={"BODY": ""})).opcodes


@pytest.mark.parametrize(
    ("body", "rule"),
    [
        ("float TILE(12, 12, ACCUMULATOR) other = (float TILE(12, 12, ACCUMULATOR))sum;", "matrix-conversion"),
        ("typedef uint TILE(12, 12, ACCUMULATOR) Other; Other other = (Other)sum;", "matrix-conversion"),
        ("MatA other = sum;", "matrix-conversion"),
        ("bool TILE(12, 12, A) other;", "matrix-component"),
        ("float4 TILE(12, 12, A) other;", "matrix-component"),
        ("int TILE(stride, 12, A) other;", "not-constant"),
        ("int TILE(0, 12, A) other;", "matrix-shape"),
        ("int __attribute__((coop_mat(2, 12, 12, 0))) other;", "matrix-scope"),
        ("int __attribute__((coop_mat(3, 12, 12, 3))) other;", "matrix-use"),
        ("sum = coop_mat_mulAdd(right, left, sum);", "muladd-use"),
        ("sum = coop_mat_load(a, length[0], 12);", "not-constant"),
        ("sum = coop_mat_load(a, 7, 12);", "matrix-layout"),
    ],
)
def test_rules_of_opencl_c(body, rule):
    assert [
        diagnostic.rule for diagnostic in expect_compile_errors(OPENCL_C.replace("BODY", body), target_env="opencl")
    ] == [rule]


def test_a_matrix_is_never_a_kernel_argument():
    source = OPENCL_C.replace("ulong stride", "ulong stride, MatC matrix").replace("BODY", "")
    assert [diagnostic.rule for diagnostic in expect_compile_errors(source, target_env="opencl")] == ["matrix-storage"]


@pytest.mark.parametrize("name", ["gemm_simple", "gemm_shared", "q4_matmul"])
def test_vulkan_sources_are_kernels_too(name):
    kernel = compile_for_opencl(CASES_DIRECTORY / "kernels" / f"{name}.slang")
    assert SpirvReader(kernel).extensions == {KHR}
    assert b"CooperativeMatrixMulAddKHR" in translate_to_bitcode(kernel)


def make_intel_source(body):
    return f"""
    using namespace linalg;
    typealias Tile<T : ICoopElement, let use : int> = CoopMat<T, MemoryScope.Subgroup, 8, 16, CoopMatMatrixUse(use)>;
    typealias Square<T : ICoopElement> = CoopMat<T, MemoryScope.Subgroup, 16, 16, CoopMatMatrixUse.MatrixB>;
    typealias C = Tile<float, 2>;
    static const let ROWS = CoopMatMatrixLayout.RowMajor;
    static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
    groupshared float smem[128];
    [numthreads(16, 1, 1)] [WaveSize(16)]
    void main(uniform float* p, uniform half* h, uniform BFloat16* b, uniform uint n)
    {{
        var c = C.Load<ROWS>(p, 0, 16);
        {body};
        c.Store<ROWS>(p, 0, 16);
    }}"""


def check_intel_kernel(body, capability, function):
    """Check that `body` needs exactly `capability` and translates to a call of `function`. Return its reader."""
    kernel = compile_for_opencl(make_intel_source(body), spirv_ext=[KHR, INTEL])
    reader = SpirvReader(kernel)
    assert {number for number in reader.capabilities if number > 6000} == {MATRIX, capability}
    assert reader.extensions == {KHR, INTEL}
    assert [diagnostic.rule for diagnostic in kernel.diagnostics if diagnostic.rule == "not-validated"]
    assert function.encode() in translate_to_bitcode(kernel)
    if capability != 6437:  # without it, SPV_KHR_bfloat16 supplies the type
        (error,) = expect_compile_errors(make_intel_source(body), target_env="opencl", spirv_ext=[KHR])
        assert INTEL in error.message
        assert error.line == 13
    return reader


def test_checked_load():
    reader = check_intel_kernel("c = C.LoadChecked<COLUMNS>(p, 0, 40, 3, 5, 30, 20)", 6192, "LoadCheckedINTEL")
    assert reader.get_constant_values(reader.find_single(6193)[3:9]) == [3, 5, 1, 30, 20, 40]


def test_checked_store():
    reader = check_intel_kernel("c.StoreChecked<ROWS>(p, 0, 40, 3, 5, 30, 20)", 6192, "StoreCheckedINTEL")
    _, x, y, matrix, *rest = reader.find_single(6194)
    assert matrix == reader.find_single(4457)[1]
    assert reader.get_constant_values([x, y, *rest[:4]]) == [3, 5, 0, 30, 20, 40]


def test_checked_construct():
    reader = check_intel_kernel("c += C.FillChecked(2.0, 3, 5, 30, 20)", 6192, "ConstructCheckedINTEL")
    assert reader.get_constant_values(reader.find_single(6195)[2:]) == [3, 5, 30, 20, 0x40000000]


def test_prefetch():
    reader = check_intel_kernel("C.Prefetch<COLUMNS, 2>(p, 128, 40)", 6411, "PrefetchINTEL")
    _, rows, columns, level, layout, stride = reader.find_single(6449)
    assert (level, reader.get_constant_values([rows, columns, layout, stride])) == (2, [8, 16, 1, 40])


def test_packed_layout():
    body = "c = coopMatMulAdd(Tile<half, 0>(1), Square<half>.Load<CoopMatMatrixLayout.Packed>(h, 0, 32), c)"
    reader = check_intel_kernel(body, 6434, "LoadKHR")
    assert reader.get_constant_values(reader.find_all(4457)[1][3:5]) == [2, 32]


@pytest.mark.parametrize(
    "body", ["c[n] = c.GetCoordinate(n).y", "c = c.MapElement((uint r, uint k, float x) => x + r * k)"]
)
def test_element_coordinates(body):
    reader = check_intel_kernel(body, 6435, "GetElementCoordINTEL")
    assert len(reader.find_single(6440)) == 4


def test_tf32_operands():
    body = "c = coopMatMulAdd(Tile<TFloat32, 0>.Load<ROWS>(p, 0, 16), Square<TFloat32>.Load<ROWS>(p, 0, 16), c)"
    assert check_intel_kernel(body, 6436, "MulAddKHR").find_single(4459)[5] == 0x20


@pytest.mark.parametrize(
    ("result", "accumulator", "bits"),
    [("float", "float", 0x40), ("float", "BFloat16", 0xC0), ("BFloat16", "BFloat16", 0x1C0)],
)
def test_bfloat16_operands(result, accumulator, bits):
    operands = "Tile<BFloat16, 0>.Load<ROWS>(b, 0, 16), Square<BFloat16>.Load<ROWS>(b, 0, 16)"
    reader = check_intel_kernel(
        f"c = C(coopMatMulAdd<{result}, false>({operands}, Tile<{accumulator}, 2>(c)))", 6437, "MulAddKHR"
    )
    assert reader.find_single(4459)[5] == bits
    assert all(len(operands) == 2 for operands in reader.find_all(22))  # 16-bit integers, and no float with an encoding


def test_validation_says_what_it_could_not_check():
    kernel = compile_for_opencl(make_intel_source("c = C.LoadChecked<ROWS>(p, 0, 40, 3, 5, 30, 20)"))
    (warning,) = kernel.diagnostics
    assert INTEL in warning.message
    assert "OpCooperativeMatrixLoadCheckedINTEL" in warning.message


def test_listing_of_intel_tokens_reassembles(tmp_path):
    body = """c = C.LoadChecked<ROWS>(p, 0, 40, 3, 5, 30, 20); C.Prefetch<ROWS, 1>(p, 0, 16); c[n] = c.GetCoordinate(n).x;
        c = coopMatMulAdd(Tile<TFloat32, 0>(1), Square<TFloat32>(2), c)"""
    kernel = compile_for_opencl(make_intel_source(body))
    command = ["spirv-as", "--preserve-numeric-ids", "--target-env", "spv1.3", "-", "-o", "-"]
    assert subprocess.run(command, input=kernel.asm.encode(), capture_output=True).stdout[20:] == kernel.spirv[20:]


@pytest.mark.parametrize(
    ("body", "opcode"),
    [
        ("c = c.ReduceRow<16>(max)", 5366),
        ("c = c.MapElement((uint r, uint k, float x) => x * p[r] + n + smem[k])", 5369),
        ("Tile<float, 0>(c).Store<ROWS>(p, 128, 16)", 5293),
        ("c.Transpose().Store<ROWS>(p, 128, 8)", 5390),
        ("c = C.Load(smem, 0, TensorLayout<2>().Dimension(8, 16))", 5367),
    ],
)
def test_nv_instructions_in_a_kernel(body, opcode):
    reader = SpirvReader(compile_for_opencl(make_intel_source(body), allow=["undefined"]))
    assert opcode in reader.opcodes
    assert NV2 in reader.extensions
    assert INTEL not in reader.extensions


def test_tensor_load_from_global_memory_asks_for_a_device():
    (diagnostic,) = expect_compile_errors(
        make_intel_source("c = C.Load(p, c, TensorLayout<2>().Dimension(8, 16))"), target_env="opencl"
    )
    assert "--device" in diagnostic.message


def test_pointer_arguments_need_no_casts():
    reader = SpirvReader(compile_for_opencl(OPENCL_C, defines={"BODY": ""}))
    assert reader.find_single(4458)[0] == reader.find_all(PARAMETER)[0][1]
    assert reader.opcodes.isdisjoint((117, 120, 124))  # ConvertPtrToU, ConvertUToPtr, Bitcast


@pytest.mark.parametrize("options", [{"optimize": 0, "debug": True}, {}], ids=str)
def test_filled_matrices_are_not_constants(options):
    body = "C zeros[2][2] = {}; zeros[n][0] = c; static const C table[2] = { C(1), C(2) }; c = zeros[0][n] + table[n]"
    kernel = compile_for_opencl(make_intel_source(body), **options)
    assert SpirvReader(kernel).opcodes.isdisjoint((44, 46))  # ConstantComposite, ConstantNull
    assert b"CompositeConstruct" in translate_to_bitcode(kernel)


def test_a_coherent_access_is_volatile():
    kernel = compile_for_opencl(make_intel_source("c += C.LoadCoherent<ROWS>(p, 128, 16, MemoryScope.Device)"))
    assert [load[5:] for load in SpirvReader(kernel).find_all(4457)] == [(0,), (1,)]
    assert b"LoadKHR" in translate_to_bitcode(kernel)


def test_an_element_of_a_matrix_in_an_array():
    assert b"AccessChain" in translate_to_bitcode(
        compile_for_opencl(make_intel_source("C both[2] = { c, c }; both[n][n] = 1; c = both[0]"))
    )
