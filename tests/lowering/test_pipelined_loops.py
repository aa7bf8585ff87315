"""Random K loops match NumPy exactly, on every profile with fragments. COOPC_SEEDS=START:END selects the seeds."""

import os
import random

import numpy as np
import pytest

from coopdsl.target.profile import find_profile, list_profile_names
from tests.support.compilation import compile_checked

SEEDS = range(*map(int, os.environ.get("COOPC_SEEDS", "0:1").split(":")))
PROFILES = [name for name in list_profile_names() if find_profile(name).fragments]
DTYPES = {"half": np.float16, "float": np.float32, "int8_t": np.int8, "int": np.int32}
BLOCK_DTYPES = {
    "Q4Block": np.dtype([("scale", "f2"), ("offset", "f2"), ("codes", "u4", 4)]),
    "Q8Block": np.dtype([("scale", "f2"), ("codes", "i1", 32)]),
}


class Operand:
    """A matrix of small integers, so that every sum is exact, with the code that loads a tile of it."""

    def __init__(self, name, rng, element, shape, tile, origin, addressing):
        self.name, use = name, "A" if name == "A" else "B"
        numbers = np.random.default_rng(rng.getrandbits(32))
        self.values = numbers.integers(-3, 4, shape)
        if addressing in BLOCK_DTYPES:
            self.argument = self.quantise(numbers, BLOCK_DTYPES[addressing])
            self.declaration = f"StructuredBuffer<{addressing}> {name};"
            self.load = f"quantised({name}, K, N).load<{tile[0]}, {tile[1]}, CoopMatMatrixUse.MatrixB>(k, column)"
            return
        stored = rng.choice(["half", "half", "float", "int8_t"]) if element == "half" else element
        self.declaration = rng.choice([f"StructuredBuffer<{stored}> {name};"] * 3 + [f"uniform {stored}* {name};"])
        is_transposed = rng.random() < 0.5
        self.argument = np.ascontiguousarray(self.values.T if is_transposed else self.values, DTYPES[stored])
        type_arguments = f"{tile[0]}, {tile[1]}, CoopMatMatrixUse.Matrix{use}"
        extents = ("M", "K") if use == "A" else ("K", "N")
        (outer, inner), (major, minor), (height, width) = (
            pair[::-1] if is_transposed else pair for pair in (extents, origin, tile)
        )
        layout = f"<CoopMatMatrixLayout.{'Column' if is_transposed else 'Row'}Major>"
        tensor = f"().Dimension({outer}, {inner}).Slice({major}, {height}, {minor}, {width})"
        tensor += ", SwappedAxes()" * is_transposed
        call = {
            "clamped": f"Load({name}, 0, ZeroPadded{tensor})",
            "checked": f"LoadChecked{layout}({name}, 0, {inner}, {', '.join(origin + extents)})",
            "unclamped": f"Load({name}, 0, TensorLayout<2>{tensor})",
            "unchecked": f"Load{layout}({name}, {major} * {inner} + {minor}, {inner})",
        }[addressing]
        self.load = f"Tile<{element}, {type_arguments}>(Tile<{stored}, {type_arguments}>.{call})"

    def quantise(self, numbers, dtype):
        depth, width = self.values.shape
        blocks = np.zeros((width, -(-depth // 32)), dtype)
        blocks["scale"] = numbers.integers(-2, 3, blocks.shape)
        if "offset" in dtype.names:
            codes = numbers.integers(0, 16, (*blocks.shape, 32))
            blocks["offset"] = numbers.integers(-8, 8, blocks.shape)
            blocks["codes"] = (codes.reshape(*blocks.shape, 4, 8) << np.arange(0, 32, 4)).sum(-1)
            weights = blocks["scale"][..., None] * codes + blocks["offset"][..., None]
        else:
            blocks["codes"] = numbers.integers(-128, 128, (*blocks.shape, 32))
            weights = blocks["scale"][..., None].astype(int) * blocks["codes"]
        self.values = weights.reshape(width, -1)[:, :depth].T.astype(int)
        return blocks


def assert_random_loop_matches_numpy(seed, profile, backend):
    rng, is_small = random.Random(seed), profile.startswith("lavapipe")
    element, sum_type = rng.choice([("half", "float")] * 3 + [("int8_t", "int")])
    height, width = (rng.choice([16, 32] if is_small else [64, 128]) for _ in range(2))
    depth, thread_count = (
        rng.choice([16, 32] if is_small else [32, 64]),
        rng.choice([16, 32] if is_small else [128, 256]),
    )
    is_ragged = rng.random() < 0.6
    m, n, k = (
        size * count + is_ragged * rng.choice([0, 16, 16, 16, 16, 32, 8, 3])
        for size, count in ((height, 1), (width, rng.randint(1, 2)), (depth, rng.randint(1, 5)))
    )
    kinds = ["clamped", "clamped", "checked"] + ["unclamped", "unchecked"] * (not is_ragged)
    a = Operand("A", rng, element, (m, k), (height, depth), ("row", "k"), rng.choice(kinds))
    kinds += list(BLOCK_DTYPES) * (element == "half")
    rights = [
        Operand(name, rng, element, (k, n), (depth, width), ("k", "column"), rng.choice(kinds))
        for name in ["B", "G"][: rng.choice([1, 1, 2])]
    ]
    repeat_count = rng.choice([1, 1, 2])
    source = f"""
    import kernels;
    {" ".join(operand.declaration for operand in [a, *rights])}
    RWStructuredBuffer<{sum_type}> C;
    uniform uint M, N, K, repeatCount;

    [numthreads({thread_count}, 1, 1)]
    void main(uint2 group : SV_GroupID)
    {{
        let row = group.y * {height};
        let column = group.x * {width};
        var sum = SumTile<{sum_type}, {height}, {width}>(0);
        uint stepCount = 0;
        for (uint repeat = 0; repeat < repeatCount; repeat++)
            for (uint k = 0; k < K; k += {depth}, stepCount++)
            {{
                let left = {a.load};
                {" ".join(f"sum = coopMatMulAdd(left, {right.load}, sum);" for right in rights)}
            }}
        rowMajor(C, M, N).store(sum + {sum_type}(stepCount), row, column);
    }}"""
    choices = {"stages": rng.choice([1, 2]), "transpose": rng.choice([0, 1]), "tiled": 1, "version": 1}
    kernel = compile_checked(source, device=profile, choices=choices, allow=["emulated"])
    c = np.zeros((m, n), DTYPES[sum_type])
    arguments = {operand.name: operand.argument for operand in [a, *rights]}
    arguments |= {"C": c, "M": m, "N": n, "K": k, "repeatCount": repeat_count}
    kernel.run(arguments, (-(-n // width), -(-m // height)), on=backend, fit=False)
    expected = repeat_count * (sum(a.values @ right.values for right in rights) + -(-k // depth))
    np.testing.assert_array_equal(c, expected, err_msg=f"{choices} {m}x{n}x{k} {source}")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("profile", PROFILES)
def test_random_loop_on_the_executor(profile, seed):
    assert_random_loop_matches_numpy(f"{profile} {seed}", profile, "reference")


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("index", range(3))
def test_random_loop_on_lavapipe(index, seed):
    assert_random_loop_matches_numpy(f"{index} {seed}", "lavapipe-khr", "vulkan")


def run_library_matmul(device, size, right="rowMajor(B, K, N)", right_element="half", **choices):
    """Return the executor's counts for one workgroup, whose K has `size` elements."""
    source = f"""
    import kernels;
    StructuredBuffer<half> A;
    StructuredBuffer<{right_element}> B;
    RWStructuredBuffer<float> C;

    [numthreads(128, 1, 1)]
    void main(uint2 group : SV_GroupID, uniform uint M, uniform uint N, uniform uint K)
    {{
        matmul(rowMajor(A, M, K), {right}, rowMajor(C, M, N), group);
    }}"""
    dtype = BLOCK_DTYPES.get(right_element)
    b = np.zeros((128, size // 32), dtype) if dtype else np.zeros((size, 128), np.float16)
    arguments = {"A": np.zeros((128, size), np.float16), "B": b, "C": np.zeros((128, 128), np.float32)}
    kernel = compile_checked(source, device=device, choices=choices)
    return kernel.run(arguments | {"M": 128, "N": 128, "K": size}, stats=True).stats


@pytest.mark.parametrize("device", ["amd-rdna3", "nvidia-khr"])
@pytest.mark.parametrize(("stage_count", "barriers_per_step"), [(1, 2), (2, 1)])
def test_two_stages_need_one_barrier_per_step(device, stage_count, barriers_per_step):
    short, long = (run_library_matmul(device, size, stages=stage_count) for size in (64, 160))
    assert long["barriers"] - short["barriers"] == 3 * barriers_per_step
    assert long["bank_conflicts"] == 0


@pytest.mark.parametrize(("block", "word_bytes"), [("Q4Block", 4), ("Q8Block", 2)])
def test_each_quantised_block_is_read_once_in_words(block, word_bytes):
    stats = run_library_matmul("amd-rdna3", 96, "quantised(B, K, N)", block)
    assert stats["buffers"]["B"]["reads"] == {word_bytes: 128 * 3 * BLOCK_DTYPES[block].itemsize // word_bytes}
    assert stats["bank_conflicts"] == 0


@pytest.mark.parametrize(("block_size", "first", "span"), [(48, 0, "48"), (48, 16, "48"), (32, 8, "depth")])
def test_decoder_runs_stay_within_their_block(block_size, first, span):
    """Blocks whose size is no power of two, tiles that start inside a block, and a span that is not a constant."""
    size = 96 if block_size == 48 else 128  # the tile's height and width, and the thread count
    source = f"""
    import kernels;
    struct Block {{ half values[{block_size}]; }};
    StructuredBuffer<half> A;
    StructuredBuffer<Block> B;
    RWStructuredBuffer<float> C;

    [numthreads({size}, 1, 1)]
    void main(uniform uint first, uniform uint K, uniform uint depth)
    {{
        var sum = SumTile<float, {size}, {size}>(0);
        let layout = ZeroPadded().BlockSize(1, {block_size}).Dimension({size}, K);
        for (uint k = first; k < K; k += {block_size})
            sum = coopMatMulAdd(
                rowMajor(A, {size}, K).load<{size}, {block_size}, CoopMatMatrixUse.MatrixA>(0, k),
                Tile<half, {block_size}, {size}, CoopMatMatrixUse.MatrixB>.Load<Block>(
                    B, 0, layout.Slice(0, {size}, k, {span}), SwappedAxes(),
                    (Block* block, uint[2] position, uint[2] local) => block->values[local[1]]),
                sum);
        rowMajor(C, {size}, {size}).store(sum, 0, 0);
    }}"""
    a, b = np.random.default_rng(0).integers(-3, 4, (2, size, 4 * block_size)).astype(np.float16)
    c = np.zeros((size, size), np.float32)
    blocks = b.view([("values", "f2", block_size)])
    arguments = {"A": a, "B": blocks, "C": c, "first": first, "K": 4 * block_size, "depth": block_size}
    compile_checked(source, device="nvidia-khr").run(arguments)
    np.testing.assert_array_equal(c, a[:, first:].astype(int) @ b[:, first:].astype(int).T)
