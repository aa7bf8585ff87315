"""Map fusion, narrowing of reductions and hoisting of matrices preserve the results."""

import random

import numpy as np
import pytest

from coopdsl.ir import get_pointer_type, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.types import count_scalars
from coopdsl.target.environment import KHR
from coopdsl.target.profile import find_profile
from tests.support.compilation import CASES_DIRECTORY, compile_checked
from tests.support.optimiser import (
    assert_same_outputs,
    compile_before_and_after,
    find_instructions,
    find_loop_instructions,
)

ATTENTION = CASES_DIRECTORY / "kernels" / "attention_nv2.slang"


def build_source(body, rows=8, columns=8):
    return f"""using namespace linalg;
        StructuredBuffer<float> X; RWStructuredBuffer<float> R; uniform uint n;
        static const let ROWS = CoopMatMatrixLayout.RowMajor;
        typealias M = CoopMat<float, MemoryScope.Subgroup, {rows}, {columns}, CoopMatMatrixUse.MatrixAccumulator>;
        float larger(float a, float b) {{ return max(a, b); }}
        float plus(float a, float b) {{ return a + b; }}
        M tile(uint i) {{ return M.Load<ROWS>(X, i * {rows * columns}, {columns}); }}
        [numthreads(8, 1, 1)] void main() {{ let x = tile(0); let y = tile(1); var r = x;
            {body}
            r.Store<ROWS>(R, 0, {columns}); }}"""


def compile_and_compare(body, rows=8, columns=8, backends=("reference", "vulkan"), **options):
    before, after = compile_before_and_after(build_source(body, rows, columns), **options)
    x = np.random.default_rng(0).standard_normal((4, rows, columns)).astype(np.float32)
    for backend in backends:
        for n in (0, 3):
            arguments = {"X": x, "R": np.ones_like(x), "n": n}
            assert_same_outputs(before, after, arguments, tolerance=1e-5, on=backend, subgroup_size=8)
    return after


def count_element_loops(kernel):
    loops = [loop for loop in find_instructions(kernel, ops.LOOP) if loop.loop_hint is LoopHint.UNROLL]
    return len(loops) + len(find_instructions(kernel, ops.MAT_MAP))


@pytest.mark.parametrize(
    ("body", "expected_count"),
    [
        ("r = tanh(exp(x) * y + 1.0f);", 1),
        ("r = exp(x) + max(x, y);", 1),
        ("let e = exp(x); r = min(e * e, e);", 1),
        ("r = exp(x.MapElement((uint i, uint j, float v) => v + float(i) - float(j * n)) * 0.1f);", 1),
        ("r = abs(x).MapElement((uint i, uint j, float v) => { if (v > 1) return 1.0f; return v * n; });", 1),
        ("r = x * y + 1.0f;", 0),
        ("let e = exp(x); e.Store<ROWS>(R, 64, 8); r = tanh(e);", 2),
        ("let e = exp(x); if (n > 0) r = tanh(e);", 2),
        ("for (uint i = 0; i < n; i++) r += y; r = exp(r); r = tanh(r);", 1),
    ],
)
def test_chains_become_one_element_loop(body, expected_count):
    assert count_element_loops(compile_and_compare(body)) == expected_count


def test_a_map_that_reads_memory_is_not_fused():
    body = """let a = x.MapElement((uint i, uint j, float v) => v + R[64]);
        AllMemoryBarrierWithGroupSync(); y.Store<ROWS>(R, 64, 8); r = exp(a);"""
    assert count_element_loops(compile_and_compare(body)) == 2


def test_native_arithmetic_that_connects_no_maps_stays_native():
    kernel = compile_and_compare("r = tanh(exp(x - y));")
    assert [inst.type for inst in find_instructions(kernel, ops.SUB)] == [
        find_instructions(kernel, ops.MAT_LOAD)[0].type
    ]


def test_fusion_needs_no_further_extension():
    kernel = compile_checked(build_source("r = tanh(exp(x) * y);"))
    assert KHR in kernel.binary.extensions
    assert set(kernel.binary.extensions) == set(
        compile_checked(build_source("r = exp(x);"), optimize=0).binary.extensions
    )


def test_the_choice_turns_fusion_off():
    assert count_element_loops(compile_checked(build_source("r = tanh(exp(x));"), choices={"fuse": 0})) == 2


def test_an_invariant_matrix_is_hoisted():
    kernel = compile_and_compare("for (uint i = 0; i < n; i++) r = r * 0.5f + tile(n) * y;")
    assert not find_loop_instructions(kernel, ops.MAT_LOAD)


def test_a_matrix_load_is_not_hoisted_past_a_barrier():
    kernel = compile_and_compare("for (uint i = 0; i < n; i++) { r += tile(2); AllMemoryBarrierWithGroupSync(); }")
    assert find_loop_instructions(kernel, ops.MAT_LOAD)


def test_an_idempotent_reduction_of_a_reduced_matrix_is_removed():
    assert (
        len(
            find_instructions(
                compile_and_compare("r = (x.ReduceRow<8>(plus) * 2.0f).ReduceRow<8>(larger);"), ops.MAT_REDUCE
            )
        )
        == 1
    )


@pytest.mark.parametrize("axis", ["Row", "Column"])
@pytest.mark.parametrize(
    "body",
    [
        "var s = M(0.0f); for (uint i = 0; i < n; i++) s = s * 0.5f + exp(tile(i).REDUCE(larger)); r = x - s;",
        "r = (x.REDUCE(larger) + y.REDUCE(plus)).REDUCE(plus);",
        "r = (x.REDUCE(larger) * 3.0f).MapElement((uint i, uint j, float v) => v + float(i));",
        "r = (x.REDUCE(larger) * 3.0f).MapElement((uint i, uint j, float v) => v + float(j));",
        "r = x.REDUCE(plus) * 2.0f; if (n > 0) r = y; r = r.REDUCE(larger);",
    ],
)
def test_reduction_results_are_narrowed(body, axis):
    body = body.replace("REDUCE", f"Reduce{axis}<32>")
    kernel = compile_and_compare(body, 32, 32, backends=["reference"], device="lavapipe", choices={"narrow": 1})
    assert any(type.rows * type.columns == 8 * 32 for type in kernel.binary.matrix_types)


def test_without_a_matrix_unit_a_reduction_result_is_a_vector():
    body = """var s = M(0.0f);
        for (uint i = 0; i < n; i++) s = exp(max(s, tile(i).ReduceRow<32>(larger)) * 0.1f);
        r -= s;"""
    kernel = compile_and_compare(body, 32, 32, backends=["reference"], device="generic")
    variables = [variable for variable in find_instructions(kernel, ops.VAR) if variable.variable_name == "s"]
    scalar_counts = [count_scalars(get_pointer_type(variable).pointee) for variable in variables]
    assert sum(scalar_counts) == 32 // 8


def test_with_no_device_no_new_shape_is_declared():
    before, after = (compile_checked(ATTENTION, optimize=level, choices={"narrow": 1}) for level in (0, 2))
    assert set(after.binary.matrix_types) <= set(before.binary.matrix_types)


@pytest.mark.parametrize("device", [None, "nvidia", "generic"])
@pytest.mark.parametrize(("queries", "keys", "causal"), [(64, 96, 0), (45, 77, 0), (70, 70, 1)])
def test_attention(device, queries, keys, causal):
    random = np.random.default_rng(1)
    q, k, v = (random.standard_normal((2, length, 64)).astype(np.float16) for length in (queries, keys, keys))
    constants = {"Lq": queries, "Lk": keys, "scale": 0.125, "causal": causal}
    arguments = {"Q": q, "K": k, "V": v, "O": np.zeros(q.shape, np.float32), "pc": constants}
    before, after = compile_before_and_after(ATTENTION, device=device)
    actual = assert_same_outputs(before, after, arguments, (-(-queries // 32), 2), tolerance=1e-5)["O"]
    scores = q.astype(float) @ k.astype(float).transpose(0, 2, 1) * 0.125
    weights = np.exp(scores) * (np.tri(queries, keys) if causal else 1)
    np.testing.assert_allclose(actual, weights / weights.sum(-1, keepdims=True) @ v.astype(float), atol=2e-3)


def generate_body(seed):
    """Element-wise ops, maps and reductions over three variables, with values that stay small."""
    choice = random.Random(seed).choice

    def generate_expression(depth):
        if not depth:
            return choice(["r", "s", "s", "u", "u", "x", "M(0.5f)", "M(float(n))", "y.ReduceRow<16>(larger)"])
        a, b = generate_expression(depth - 1), generate_expression(choice([0, depth - 1]))
        term = choice(["1.0f", "float(i)", "float(j)", "X[n]"])
        return choice(
            [
                f"({a} {choice('+-')} {b})",
                f"(tanh({a}) * {b})",
                f"max({a}, {b})",
                f"{a}.MapElement((uint i, uint j, float v) => v * 0.5f + {term})",
                f"{a}.Reduce{choice(['Row', 'Row', 'Column'])}<16>(larger)",
                f"({a}.Reduce{choice(['Row', 'Column'])}<16>(plus) * 0.0625f)",
            ]
        )

    def generate_statement():
        assignment = " ".join(f"{choice('rsu')} = {generate_expression(choice([1, 2]))};" for _ in range(2))
        return f"{choice(['', 'if (n > 1)', 'for (uint k = 0; k < n; k++)'])} {{ {assignment} }}"

    return (
        f"var s = M(0.0f); var u = x.ReduceRow<16>(larger); {generate_statement()} {generate_statement()} r += s - u;"
    )


@pytest.mark.parametrize("seed", range(25))
def test_random_matrix_programs_agree(seed):
    # A device like lavapipe, but whose reductions of every shape are native.
    device = {**find_profile("lavapipe").data, "quirks": []}
    before, after = compile_before_and_after(
        build_source(generate_body(seed), 16, 16), device=device, choices={"narrow": 1}
    )
    x = np.random.default_rng(seed).standard_normal((2, 16, 16)).astype(np.float32)
    for n in (0, 2):
        assert_same_outputs(before, after, {"X": x, "R": np.ones_like(x), "n": n}, tolerance=1e-4)
