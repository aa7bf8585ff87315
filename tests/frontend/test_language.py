"""Programs in many styles compile, validate, and give the right values on a device."""

import json

import numpy as np
import pytest

from tests.support.compilation import compile_checked
from tests.support.language_cases import LANGUAGE_DIRECTORY, read_host_interface, read_programs, read_sections

PROGRAMS = read_programs()
M, N, K = 32, 48, 64
SIZES = f"static const uint M = {M}, N = {N}, K = {K};\n"


def collect_observations(kernel, on):
    """Run `kernel`, and return (line, actual, expected) for each EXPECT that was executed."""
    observed = np.zeros(1000, np.float64)
    observed[0] = 1
    extra_buffers = {name: np.zeros(4, np.int32) for name in ("left", "right") if f" {name};" in kernel.source.text}
    kernel.run({"observed": observed, **extra_buffers}, groups=(1, 1, 1), on=on)
    return [tuple(row) for row in observed[1:].reshape(-1, 3).tolist() if row[0]]


@pytest.mark.parametrize("name", PROGRAMS)
def test_program_gives_its_expected_values(name):
    source = PROGRAMS[name]
    kernel = compile_checked(source, include_dirs=[str(LANGUAGE_DIRECTORY)])
    assert not kernel.diagnostics
    rows = collect_observations(kernel, "vulkan")
    assert len(rows) == source.count("EXPECT(") - 1
    assert [row for row in rows if row[1] != row[2]] == []


@pytest.mark.parametrize("name", read_sections("products"))
def test_matrix_product(name):
    source = read_sections("products")[name]
    random = np.random.default_rng(1)
    if "int8_t" in source:
        a, b = (random.integers(-128, 128, shape, np.int8) for shape in ((M, K), (K, N)))
    else:
        a, b = (random.standard_normal(shape).astype(np.float16) for shape in ((M, K), (K, N)))
    c = np.zeros((M, N), np.int32 if "int8_t" in source else np.float32)
    compile_checked(SIZES + source).run(
        {"A": a, "B": b, "C": c}, groups=(N // 16, M // 16, 1), on="vulkan", subgroup_size=8
    )
    np.testing.assert_allclose(c, a.astype(np.float64) @ b.astype(np.float64), atol=0.02)


@pytest.mark.parametrize("name", read_sections("attention"))
def test_causal_attention(name):
    random = np.random.default_rng(2)
    q, keys, v = (random.standard_normal((rows, K)).astype(np.float16) for rows in (M, N, N))
    result = np.zeros((M, K), np.float32)
    arguments = {"Q": q, "Keys": keys, "V": v, "O": result}
    compile_checked(SIZES + read_sections("attention")[name]).run(
        arguments, groups=(M // 8, 1, 1), on="vulkan", subgroup_size=8
    )
    weights = np.exp(q.astype(np.float64) @ keys.T / np.sqrt(K)) * np.tri(M, N)
    np.testing.assert_allclose(result, weights @ v / weights.sum(1, keepdims=True), atol=0.01)


@pytest.mark.parametrize("name", read_sections("interfaces"))
def test_bindings_and_offsets_equal_slangc(name):
    """interfaces.json holds `read_host_interface` of slangc 2026.14.1's output for each program."""
    recorded = json.loads((LANGUAGE_DIRECTORY / "interfaces.json").read_text())
    assert (
        read_host_interface(
            compile_checked(read_sections("interfaces")[name], include_dirs=[str(LANGUAGE_DIRECTORY)]).spirv
        )
        == recorded[name]
    )


def test_user_matrix_operator_overrides_builtin():
    source = """
    typealias Tile = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
    RWStructuredBuffer<float> output;
    Tile operator+(Tile a, float b) { return a + Tile(10 * b); }
    Tile operator*(Tile a, int b) { return a * float(b); }
    [numthreads(8, 1, 1)] void main() { ((Tile(1) + 2) * 3).Store<CoopMatMatrixLayout.RowMajor>(output, 0, 8); }
    """
    output = np.zeros(64, np.float32)
    compile_checked(source).run({"output": output}, subgroup_size=8)
    assert set(output) == {63}


@pytest.mark.parametrize("on", ["reference", "vulkan"])
def test_partitions_quads_and_clusters_of_a_wave(on):
    source = """
    RWStructuredBuffer<uint4> output;
    [numthreads(8, 1, 1)] void main()
    {
        let lane = WaveGetLaneIndex();
        let mask = WaveMatch(lane % 3);
        output[lane] = uint4(WaveMultiSum(lane, mask), WaveMultiPrefixSum(lane, mask),
                             WaveClusteredRotate(lane, 1, 4), QuadAny(lane == 5) + 2 * QuadAll(lane != 5));
    }
    """
    output = np.zeros((8, 4), np.uint32)
    compile_checked(source).run({"output": output}, on=on, subgroup_size=8)
    assert output.tolist() == [
        [sum(range(i % 3, 8, 3)), sum(range(i % 3, i, 3)), i // 4 * 4 + (i + 1) % 4, 2 - i // 4] for i in range(8)
    ]


def test_opencl_c_pointer_syntax_is_accepted():
    source = """
    __constant int OFFSET = 4;
    float second(local const float* p) { return p[1]; }
    kernel void copy(constant float* source, global float* restrict target)
    {
        local float staged[8];
        local float* upper = staged + OFFSET;
        const global float* const fixed = source;
        source += 1;
        staged[1] = fixed[1];
        upper[1] = source[1];
        sub_group_barrier(CLK_LOCAL_MEM_FENCE);
        target[(long long)0] = 10 * second(staged) + second(upper);
    }
    """
    target = np.zeros(1, np.float32)
    compile_checked(source, target_env="opencl").run({"source": np.arange(4, dtype=np.float32), "target": target})
    assert target[0] == 12


def test_uniform_initialiser_is_a_warning():
    (diagnostic,) = compile_checked("uniform float scale = 2; [numthreads(1, 1, 1)] void main() { }").diagnostics
    assert "never used" in diagnostic.message


def test_wide_atomics_on_bytes_and_aligned_pointers():
    source = """
    [numthreads(1, 1, 1)]
    void main(RWByteAddressBuffer bytes, uniform ConstBufferPointer<uint2> source, uniform uint2* old)
    {
        uint64_t wide;
        float narrow;
        half small;
        bytes.InterlockedAdd64(0, loadAligned<8>(source).y);
        bytes.InterlockedCompareExchangeU64(0, 7, 9, wide);
        bytes.InterlockedExchangeFloat(8, 2.0, narrow);
        bytes.InterlockedAddF16(12, 1.5h, small);
        storeAligned<8>(old, uint2(wide, narrow));
    }
    """
    words, old = np.array([2, 0, np.float32(3).view(np.uint32), 0], np.uint32), np.zeros(2, np.uint32)
    compile_checked(source).run({"bytes": words, "source": np.array([0, 5], np.uint32), "old": old})
    assert (words[0], words.view(np.float32)[2], words.view(np.float16)[6], *old) == (9, 2, 1.5, 7, 3)


def test_printf_takes_string_literals(capsys):
    compile_checked('[numthreads(1, 1, 1)] void main() { printf("%d%% %-4s|%s %u\\n", 5, "of", "9%d", 7u); }').run({})
    assert "5% of  |9%d 7\n" in "".join(capsys.readouterr())
