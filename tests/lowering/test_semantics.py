"""Lowering keeps the meaning of the source: order of accesses, saturation, 64-bit addresses and subgroups."""

import mmap

import numpy as np
import pytest

from coopdsl.ir import ops, walk_block
from tests.support.compilation import ROOT, compile_checked

HEADER = """
typealias M<T : ICoopElement, let R : int, let C : int, let use : int = 2> =
    CoopMat<T, MemoryScope.SCOPE, R, C, CoopMatMatrixUse(use)>;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
"""
TARGETS = [
    *((device, "reference") for device in ("generic", "nvidia-khr", "amd-rdna3")),
    *((device, "vulkan") for device in ("lavapipe", "generic")),
]
on_each_target = pytest.mark.parametrize(("device", "backend"), TARGETS)
INTEGERS = {f"{sign}int{bits}_t": np.dtype(f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)}


def compile_body(declarations, body, device, scope="Workgroup", **options):
    source = f"{HEADER}{declarations}\n[numthreads(64, 1, 1)] void main() {{ {body} }}"
    return compile_checked(source, device=device, defines={"SCOPE": scope}, **options)


def count_barriers(block):
    return sum(inst.op is ops.BARRIER for inst in walk_block(block))


@on_each_target
@pytest.mark.parametrize("loop", ["for (uint i = 0; i < count; i++)", "[ForceUnroll] for (uint i = 0; i < 3; i++)"])
@pytest.mark.parametrize(
    "store",
    ["Store<ROWS>(Y, i * 160, 16)", "Store(Y, 0, TensorLayout<2>().Dimension(36, 16).Slice(10 * i, 16, 0, 16))"],
)
def test_overlapping_stores_keep_program_order(device, backend, loop, store):
    body = f"{loop} M<float, 16, 16>(float(i + 1)).{store};"
    result = np.zeros((36, 16), np.float32)
    compile_body("RWStructuredBuffer<float> Y; uniform uint count;", body, device).run(
        {"Y": result, "count": 3}, on=backend
    )
    np.testing.assert_array_equal(result[:, 3], [1] * 10 + [2] * 10 + [3] * 16)
    assert (result == result[:, :1]).all()


@on_each_target
@pytest.mark.parametrize(("source", "target"), [("float", "half"), ("half", "float")])
@pytest.mark.parametrize("memory", ["StructuredBuffer<S> X; RWStructuredBuffer<T> Y;", "uniform S* X; uniform T* Y;"])
def test_conversion_in_place_through_two_bindings(device, backend, source, target, memory):
    declarations = f"typealias S = {source}; typealias T = {target}; {memory}"
    body = "M<T, 32, 48>(M<S, 32, 48>.Load<ROWS>(X, 0, 48)).Store<ROWS>(Y, 0, 48);"
    storage = np.zeros(32 * 48, np.float32)
    views = {"float": storage, "half": storage.view(np.float16)[: storage.size]}
    views[source][:] = np.arange(storage.size)
    compile_body(declarations, body, device).run({"X": views[source], "Y": views[target]}, on=backend)
    np.testing.assert_array_equal(views[target], np.arange(storage.size))


def test_native_stores_are_ordered_and_a_loop_that_only_reads_gets_no_barrier():
    body = """for (uint tile = 0; tile < count; tile++) {
        var sum = M<float, 32, 32>(0);
        for (uint k = 0; k < count; k++) sum += M<float, 32, 32>.Load<ROWS>(X, 32 * k, 512);
        sum.Store<ROWS>(Y, 64 * tile, 32); }"""
    declarations = "StructuredBuffer<float> X; RWStructuredBuffer<float> Y; uniform uint count;"
    module = compile_body(declarations, body, "nvidia").module
    outer, inner = (inst.blocks[0] for inst in walk_block(module.entry.body) if inst.op is ops.LOOP)
    assert (count_barriers(outer), count_barriers(inner)) == (2, 0)


def test_only_the_programs_own_buffer_barriers_have_device_scope():
    body = "M<float, 32, 32>.Load<COLUMNS>(Y, 0, 32).Store<ROWS>(Y, 0, 32); DeviceMemoryBarrierWithGroupSync();"
    module = compile_body("RWStructuredBuffer<float> Y;", body, "nvidia").module
    barriers = [inst.barrier for inst in walk_block(module.entry.body) if inst.op is ops.BARRIER]
    assert [(barrier.orders_buffers, barrier.is_local) for barrier in barriers] == [(True, True), (True, False)]


@pytest.mark.parametrize(("device", "backend"), [(None, "reference"), *TARGETS[1:4]])
@pytest.mark.parametrize(
    "types",
    [
        ("int8_t", "int8_t", "int32_t", "int32_t"),
        ("uint8_t", "uint8_t", "uint32_t", "uint32_t"),
        ("int8_t", "int8_t", "int16_t", "int16_t"),
        ("int8_t", "uint8_t", "uint32_t", "uint32_t"),
        ("int16_t", "int16_t", "int32_t", "int32_t"),
        ("int32_t", "uint32_t", "int32_t", "int32_t"),
        ("int8_t", "int8_t", "uint64_t", "int64_t"),
        ("int64_t", "int32_t", "int64_t", "uint64_t"),
    ],
    ids="-".join,
)
def test_saturation_clamps_the_exact_sum_once(device, backend, types):
    generator = np.random.default_rng(0)

    def create_operand(name, shape):
        """Values span all magnitudes, so that some sums saturate and some cancel."""
        limits, dtype = np.iinfo(INTEGERS[name]), INTEGERS[name]
        values = generator.integers(limits.min, limits.max, shape, dtype, endpoint=True)
        return values >> generator.choice([0, limits.bits // 2, limits.bits - 2], (shape[0], 1)).astype(dtype)

    a, b = create_operand(types[0], (16, 48)), create_operand(types[1], (32, 48))
    c, result = create_operand(types[2], (16, 32)), np.zeros((16, 32), INTEGERS[types[3]])
    c[::2, ::3], c[1::2, ::3] = np.iinfo(c.dtype).max - 50, np.iinfo(c.dtype).min + 50
    b[::2, 24:], a[:, 24:] = b[::2, :24], -a[:, :24] if a.dtype.kind == "i" else a[:, 24:]
    declarations = "StructuredBuffer<{}> A; StructuredBuffer<{}> B; StructuredBuffer<{}> C; RWStructuredBuffer<{}> D;"
    body = """coopMatMulAdd<{3}, true>(M<{0}, 16, 48, 0>.Load<ROWS>(A, 0, 48),
        M<{1}, 48, 32, 1>.Load<COLUMNS>(B, 0, 48), M<{2}, 16, 32>.Load<ROWS>(C, 0, 32)).Store<ROWS>(D, 0, 32);"""
    kernel = compile_body(declarations.format(*types), body.format(*types), device)
    kernel.run({"A": a, "B": b, "C": c, "D": result}, on=backend)
    exact, limits = a.astype(object) @ b.T.astype(object) + c.astype(object), np.iinfo(result.dtype)
    assert result.tolist() == np.clip(exact, limits.min, limits.max).tolist()


@pytest.mark.parametrize("device", ["generic", "nvidia-khr"])
@pytest.mark.parametrize(
    "load",
    [
        "Load(X, 0, TensorLayout<2, CoopMatClampMode.Constant>().Dimension(row + 16, 32).Slice(row, 16, 0, 16))",
        "Load(X, 0, TensorLayout<2, CoopMatClampMode.Constant>().Dimension(row + 16, 32).Slice(row, 16, 1, 16))",
        "LoadChecked<ROWS>(X, 0, 32, row, 0, row + 16, 32)",
    ],
)
def test_addresses_do_not_wrap_at_2_to_the_32_elements(device, load):
    body = f"M<uint8_t, 16, 16, 0>.{load}.Store<ROWS>(Y, 0, 16);"
    declarations = "uniform Ptr<uint8_t, Access.Read> X; RWStructuredBuffer<uint8_t> Y; uniform uint row;"
    kernel = compile_body(declarations, body, device)
    result = np.zeros((16, 16), np.uint8)
    # The memory is reserved but never touched, and so stays unmapped.
    source = np.frombuffer(mmap.mmap(-1, (1 << 32) + 512, flags=mmap.MAP_PRIVATE), np.uint8)
    source[1 << 32 :] = 7
    source.flags.writeable = False
    kernel.run({"X": source, "Y": result, "row": 1 << 27})
    assert (result == 7).all()


def test_a_generic_module_is_correct_at_any_subgroup_size():
    kernel = compile_checked(ROOT / "examples" / "matmul.slang", device="generic")
    assert kernel.reflection["subgroup_size"] is None
    a, b = (np.random.default_rng(0).standard_normal(shape).astype(np.float16) for shape in ((32, 48), (48, 64)))
    for options in ({"on": "vulkan"}, {"subgroup_size": 4}, {"subgroup_size": 64}):
        c = np.zeros((32, 64), np.float32)
        kernel.run({"A": a, "B": b, "C": c, "N": 64, "K": 48}, (4, 2), fit=False, **options)
        np.testing.assert_allclose(c, a.astype(np.float32) @ b, atol=1e-3)


def test_subgroups_of_a_generic_module_may_take_different_paths():
    body = """let wave = WaveGetWaveIndex();
        for (uint i = 0; i <= wave; i++)
            (M<float, 16, 16>.Load<ROWS>(Y, 256 * wave, 16).ReduceRow<16>(max) + 1).Store<ROWS>(Y, 256 * wave, 16);"""
    values = np.random.default_rng(0).integers(0, 99, (2, 16, 16)).astype(np.float32)
    expected = np.broadcast_to(values.max(axis=2, keepdims=True) + [[[1]], [[2]]], values.shape)
    compile_body("RWStructuredBuffer<float> Y;", body, "generic", "Subgroup").run({"Y": values}, on="vulkan", fit=False)
    np.testing.assert_array_equal(values, expected)
