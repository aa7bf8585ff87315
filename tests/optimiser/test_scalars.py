"""Each scalar pass applies where expected, and -O1 and -O2 give the same results as -O0."""

import random

import numpy as np
import pytest

from coopdsl.ir import get_pointer_type, ops
from coopdsl.ir.types import Array, Struct
from tests.support.compilation import compile_checked
from tests.support.optimiser import (
    assert_same_outputs,
    compile_before_and_after,
    find_instructions,
    find_loop_instructions,
    run_on_copies,
)

THREAD_COUNT = 8
BOUNDARY_VALUES = [0, 1, 7, 8, 0x7FFFFFFF, 0x80000000, 0xFFFFFFFE, 0xFFFFFFFF]


def build_source(body, declarations=""):
    return f"""StructuredBuffer<uint> X; RWStructuredBuffer<uint> R; uniform uint n; uniform uint d; {declarations}
        [numthreads({THREAD_COUNT}, 1, 1)] void main(uint t : SV_GroupIndex) {{ uint x = X[t]; {body} }}"""


def create_arguments(n=5, d=3):
    values = np.array(BOUNDARY_VALUES + list(range(100, 156)), np.uint32)
    return {"X": values, "R": np.arange(8 * THREAD_COUNT, dtype=np.uint32), "n": n, "d": d}


def compile_and_compare(body, declarations="", cases=((5, 3), (0, 0))):
    before, after = compile_before_and_after(build_source(body, declarations))
    for n, d in cases:
        assert_same_outputs(before, after, create_arguments(n, d))
    assert_same_outputs(before, after, create_arguments(*cases[0]), on="vulkan")
    return after


def find_aggregate_variables(kernel):
    return [v for v in find_instructions(kernel, ops.VAR) if isinstance(get_pointer_type(v).pointee, Array | Struct)]


def test_invariants_are_hoisted():
    kernel = compile_and_compare("uint s = 0; for (uint i = 0; i < n; i++) s += (x * n) ^ i; R[t] = s;")
    assert not find_loop_instructions(kernel, ops.MUL)


def test_a_division_and_a_load_are_hoisted_under_the_loop_guard():
    kernel = compile_and_compare("uint s = 0; for (uint i = 0; i < n; i++) s += (x / d + X[n - 1]) ^ i; R[t] = s;")
    assert not find_loop_instructions(kernel, ops.DIV, ops.ELEMENT)


def test_a_guarded_division_stays():
    body = "uint s = 0; for (uint i = 0; i < n; i++) if (d != 0) s += x / d; R[t] = s;"
    assert find_loop_instructions(compile_and_compare(body, cases=[(3, 0), (3, 2)]), ops.DIV)


def test_a_load_stays_in_a_loop_that_stores():
    before, after = compile_before_and_after(build_source("for (uint i = 0; i < n; i++) R[8 + t] = X[8 + t] + 1;"))
    for kernel in (before, after):
        shared = np.zeros(16, np.uint32)
        kernel.run({"X": shared, "R": shared, "n": 5, "d": 0}, fit=False)
        assert list(shared[8:]) == [5] * 8


@pytest.mark.parametrize(("modifier", "stays_in_loop"), [("globallycoherent", True), ("", False)])
def test_a_coherent_load_stays_in_its_loop(modifier, stays_in_loop):
    body = "uint s = 0; for (uint i = 0; i < n; i++) s += F[d]; R[t] = s;"
    kernel = compile_checked(build_source(body, f"{modifier} RWStructuredBuffer<uint> F;"))
    assert bool(find_loop_instructions(kernel, ops.ELEMENT)) == stays_in_loop


def test_small_branches_become_selects():
    kernel = compile_and_compare("uint a = x, b; if (x > 7) { a = x + d; b = 1; } else b = n; R[t] = a * b;")
    assert not find_instructions(kernel, ops.IF)


def test_a_branch_that_guards_undefined_behaviour_stays():
    assert find_instructions(
        compile_and_compare("uint a = 0; if (d != 0) a = x / d; if (x < 9) a += X[x]; R[t] = a;"), ops.IF
    )


def test_short_loops_unroll_and_their_arrays_are_split():
    kernel = compile_and_compare("""uint a[3][2];
        for (int i = 0; i < 3; i++) for (int j = 0; j <= 1; j++) a[i][j] = X[i * 2 + j];
        for (uint k = 0; k < n; k++) for (int i = 0; i < 3; i++) for (int j = 0; j < i; j++) a[i][j] += a[j][1] * x;
        R[t] = a[1][0] + a[2][1];""")
    assert len(find_instructions(kernel, ops.LOOP)) == 1
    assert not find_aggregate_variables(kernel)


@pytest.mark.parametrize(("end", "loop_count"), [(24, 0), (20, 1)])
def test_a_strided_loop_unrolls_if_every_invocation_has_the_same_trip_count(end, loop_count):
    kernel = compile_and_compare(f"for (uint i = t; i < {end}; i += {THREAD_COUNT}) R[i] = X[i] + n;")
    assert len(find_instructions(kernel, ops.LOOP)) == loop_count


@pytest.mark.parametrize(
    ("header", "loop_count"),
    [
        ("int i = 3; i >= 0; i--", 0),
        ("uint i = 6; i > 0; i -= 2", 0),
        ("uint i = 0; i != 6; i += 2", 0),
        ("int i = 2; -2 != i; i--", 0),
        ("uint i = 0xFFFFFFFEu; i != 2; i++", 1),
        ("uint i = 0; i != 0x40000000u; i += 0x60000000u", 1),
        ("uint i = 0x60000000u; i > 0x10000000u; i -= 0x70000000u", 1),
        ("uint i = 3; i < 4; i--", 1),
    ],
)
def test_a_loop_that_counts_down_or_tests_equality_unrolls_unless_it_wraps(header, loop_count):
    assert len(find_instructions(compile_and_compare(f"for ({header}) R[t] = R[t] * 3 + i;"), ops.LOOP)) == loop_count


def test_nothing_is_assumed_of_a_workgroup_whose_size_the_host_chooses():
    source = """RWStructuredBuffer<uint> R;
        [shader("compute")] void main(uint t : SV_GroupIndex) { R[t] = t % 4 + uint(t < 2); }"""
    assert len(find_instructions(compile_checked(source, target_env="opencl"), ops.AND, ops.LT)) == 2


def test_the_loop_attribute_keeps_a_loop():
    assert find_instructions(compile_and_compare("[loop] for (uint i = 0; i < 2; i++) R[t] += i;"), ops.LOOP)


def test_a_copied_argument_needs_no_array():
    declarations = "struct S { uint v[4]; uint at(uint i) { return v[i]; } };"
    kernel = compile_and_compare("S s = {{x, n, d, 9}}; R[t] = s.at(t & 3) + s.at(n & 3);", declarations)
    assert not find_aggregate_variables(kernel)


def has_local_copy(body, length):
    """Compare the results across levels, and return whether a local aggregate remains.

    `W` and `V` are bound to the same memory.
    """
    source = f"""static const uint N = {length};
        struct Pair {{ uint2 v; uint w[2]; }};
        struct Block {{ uint d; uint q[N]; Pair p[2]; uint at(uint i) {{ return q[i % N] + d; }} }};
        StructuredBuffer<Block, ScalarDataLayout> W; RWStructuredBuffer<uint> V, R; uniform uint n;
        typealias M = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
        [numthreads({THREAD_COUNT}, 1, 1)] void main(uint t : SV_GroupIndex) {{ uint q = t * (N + 9) + 1; {body} }}"""
    kernels, results = compile_before_and_after(source), []
    for kernel, backend in zip((*kernels, kernels[1]), ("reference", "reference", "vulkan"), strict=True):
        memory, result = np.arange(THREAD_COUNT * (length + 9), dtype=np.uint32), np.zeros(THREAD_COUNT, np.uint32)
        kernel.run({"W": memory, "V": memory, "R": result, "n": 3}, on=backend, fit=False, subgroup_size=8)
        results.append(result.tolist())
    assert results[0] == results[1] == results[2]
    return bool(find_aggregate_variables(kernels[1]))


@pytest.mark.parametrize("length", [6, 40, 300])
@pytest.mark.parametrize(
    "body",
    [
        "R[t] = W[t].at(t) + W[t].at(n);",
        "let b = W[t]; uint s = b.q[1]; for (uint i = 0; i < n; i++) s += b.at(i + t) * b.p[i & 1].w[t & 1]; R[t] = s;",
        "let b = W[t]; uint s = 0; if (t > 2) s = b.q[n]; R[t] = s + b.q[n] + b.p[t & 1].v[n & 1];",
        "let b = W[1]; R[t] = uint(M(0).MapElement((uint r, uint c, float x) => float(b.at(n + r / 8)))[0]);",
    ],
)
def test_a_copied_block_is_read_from_its_buffer(body, length):
    assert not has_local_copy(body, length)


@pytest.mark.parametrize("length", [6, 40])
@pytest.mark.parametrize(
    "body",
    [
        "let b = W[t]; V[q + n] = 1000; R[t] = b.at(n);",
        "let b = W[t]; uint s = 0; for (uint i = 0; i < n; i++) { s += b.at(i); V[q + i + 1] = 0; } R[t] = s;",
        "var b = W[t]; b.q[t % N] = 1000; R[t] = b.at(n);",
        "var b = W[0]; if (t > 2) b = W[t]; R[t] = b.at(n);",
    ],
)
def test_a_copy_that_may_differ_from_its_buffer_stays(body, length):
    assert has_local_copy(body, length)


def test_equal_tables_become_one():
    declarations = "uint at(uint v[6], uint i) { return v[i]; }"
    kernel = compile_and_compare("uint v[6] = {x, n, d, 9, 8, t}; R[t] = at(v, t % 6) + at(v, n % 6);", declarations)
    assert len(find_aggregate_variables(kernel)) == 1


def test_a_table_that_changes_is_not_shared():
    compile_and_compare("""uint v[6] = {x, n, d, 9, 8, t}; uint w[6] = v; uint r = w[t % 6];
        v[n] = 77; R[t] = r + w[(t + 1) % 6] * 3 + v[t % 6];""")


def test_dead_stores_are_removed():
    kernel = compile_and_compare(
        "uint s = 1; s = x; for (uint i = 0; i < n; i++) { s += i; s *= 3; } s += 2; R[t] = s;"
    )
    assert len(find_instructions(kernel, ops.STORE)) == 5  # `s` and `i` before and in the loop, and the result


def test_powers_of_two_need_no_division():
    kernel = compile_and_compare("R[t] = x / 8 + x % 16 + uint(int(t) / 2) + asuint(float(x) / 4.0f);")
    assert not find_instructions(kernel, ops.DIV, ops.REM)


def test_negative_numbers_and_inexact_reciprocals_keep_their_division():
    kernel = compile_and_compare("R[t] = uint(int(x) / 8 + int(x) % 4) + asuint(float(x) / 3.0f);")
    assert len(find_instructions(kernel, ops.DIV, ops.REM)) == 3


def test_each_level_enables_more_passes():
    source = build_source("uint s = 0; for (uint i = 0; i < 3; i++) s += X[i] / 4; R[t] = s;")
    kernels = [compile_checked(source, optimize=level) for level in range(3)]
    assert [len(find_instructions(kernel, ops.DIV, ops.LOOP)) for kernel in kernels] == [2, 1, 0]


def test_a_long_chain_does_not_exhaust_the_stack():
    source = build_source("[ForceUnroll] for (uint i = 0; i < 8000; i++) x = x * n + d; R[t] = x & 7;")
    kernel = compile_checked(source, verify_each=False, validate=False)
    assert list(run_on_copies(kernel, create_arguments(1, 0))["R"][:THREAD_COUNT]) == [
        value & 7 for value in BOUNDARY_VALUES
    ]


class ProgramGenerator:
    """Loops, branches and arithmetic in the patterns that the passes match, with no undefined behaviour."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.counters = []

    def generate_constant(self):
        return f"{self.random.choice([1, 2, 3, 4, 7, 8, 15, 16, 24, 255, 0x80000000, 0xFFFFFFF8])}u"

    def generate_expression(self, depth=3):
        choice = self.random.choice
        if not depth or self.random.random() < 0.15:
            return choice(
                ["a", "b", "c", "t", "x", "n", self.generate_constant(), *(f"uint({i})" for i in self.counters * 2)]
            )
        left, right = self.generate_expression(depth - 1), self.generate_expression(depth - 1)
        return choice(
            [
                f"({left} {choice('+-*&|^+')} {right})",
                f"({left} {choice('+*/%&')} {self.generate_constant()})",
                f"({left} * 8u + {self.random.randrange(10)}u)",
                f"({left} {choice(['<<', '>>'])} {self.random.randrange(1, 5)}u)",
                f"uint(int({left}) {choice(['/', '%', '>>'])} {choice([1, 2, 4, 6])})",
                f"uint({choice(['min', 'max'])}(int({left}), int({right})))",
                f"({left} / ({right} | 1u))",
                f"{choice(['v', 'w', 'X'])}[{left} & 3u]",
                f"R[t * 8 + ({left} & 1u)]",
                f"({self.generate_condition(depth - 1)} ? {left} : {right})",
            ]
        )

    def generate_condition(self, depth=2):
        cast = self.random.choice(["uint", "int"])
        left, comparison = self.generate_expression(depth), self.random.choice(["<", ">=", "<=", "!="])
        return f"{cast}({left}) {comparison} {cast}({self.generate_expression(0)})"

    def generate_statements(self, depth):
        return " ".join(self.generate_statement(depth) for _ in range(self.random.randint(1, 3)))

    def generate_statement(self, depth):
        choice, sample = self.random.choice, self.random.random()
        if depth and sample < 0.35:
            type, name = choice(["uint", "int"]), f"i{len(self.counters)}"
            start, end = choice(["0", "1", "t", *self.counters]), choice(["0", "3", "4", "8", "16", "n"])
            test, step = f"{name} + {choice('012')} {choice(['<', '<='])} {type}({end})", choice([1, 2, 3, 8])
            self.counters.append(name)
            body = self.generate_statements(depth - 1)
            self.counters.pop()
            if sample > 0.28:
                test = f"{name} {choice(['>', '>='])} int({start})"
                return f"for (int {name} = int({end}); {test}; {name} -= {step}) {{ {body} }}"
            if sample < 0.05:
                return f"{{ {type} {name} = {type}({start}); do {{ {name} += {step}; {body} }} while ({test}); }}"
            return f"for ({type} {name} = {type}({start}); {test}; {name} += {step}) {{ {body} }}"
        if depth and sample < 0.55:
            other = choice(["", f"else {{ {self.generate_statements(depth - 1)} }}"])
            return f"if ({self.generate_condition()}) {{ {self.generate_statements(depth - 1)} }} {other}"
        if self.counters and sample > 0.92:
            return f"if ({self.generate_condition()}) {choice(['break', 'continue'])};"
        if 0.88 < sample <= 0.92:
            return choice(["w = v;", "v = w;"])
        target = choice(
            ["a", "b", "c", "a", "b", f"v[{self.generate_expression(0)} & 3u]", "v[1]", "R[t * 8]", "R[t * 8 + 1]"]
        )
        return f"{target} {choice(['=', '+='])} {self.generate_expression(choice([1, 1, 2, 3]))};"

    def generate_source(self):
        return build_source(f"""uint a = x, b = t, c = d; uint v[4] = {{x, 1, n, t}}; uint w[4] = v;
            {self.generate_statements(3)} {self.generate_statements(3)} {self.generate_statements(2)}
            R[t * 8 + 2] = a; R[t * 8 + 3] = b; R[t * 8 + 4] = c; R[t * 8 + 5] = v[x & 3] ^ w[t & 3];""")


@pytest.mark.parametrize("seed", range(40))
def test_random_programs_agree_at_every_level(seed):
    source = ProgramGenerator(seed).generate_source()
    before, *others = (compile_checked(source, optimize=level, validate=level == 2) for level in range(3))
    for after in others:
        for n in (0, 5):
            assert_same_outputs(before, after, create_arguments(n))
