"""Simplification, breaks and dead code: random structured programs compared with Python, and the resulting IR."""

import random

import numpy as np
import pytest

from tests.support.compilation import compile_checked


class ControlFlowProgram:
    """A random function of nested loops, switches, branches and exits, as source text and as a Python closure."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.label_count = 0
        self.text, self.run = self.create_block(3, [], False)

    def create_block(self, depth, breakable, in_loop):
        statements = [self.create_statement(depth, breakable, in_loop) for _ in range(self.random.randint(1, 3))]

        def execute_statement(state):
            return next((exit for _, step in statements if (exit := step(state))), None)

        return "{ " + " ".join(text for text, _ in statements) + " }", execute_statement

    def create_statement(self, depth, breakable, in_loop):
        kind = self.random.choice(["update", "exit"] + ["if", "loop", "loop", "switch"] * (depth > 0))
        a, b, k = self.random.randrange(3), self.random.randrange(3), self.random.randrange(2, 9)
        return getattr(self, f"_create_{kind}")(depth - 1, breakable, in_loop, a, b, k)

    def _create_update(self, depth, breakable, in_loop, a, b, k):
        def execute_statement(v):
            v[a] = (v[b] * 3 + v[v[a] % 3 if k == 2 else a] + k) % 1009

        return f"v[{a}] = (v[{b}] * 3 + v[{f'v[{a}] % 3' if k == 2 else a}] + {k}) % 1009;", execute_statement

    def _create_exit(self, depth, breakable, in_loop, a, b, k):
        labelled = [f"break {label}" for label in breakable]
        exit = self.random.choice(["return", *labelled, *["break"] * bool(breakable), *["continue"] * in_loop])
        return f"if (v[{a}] % {k} == 1) {exit};", lambda v: exit if v[a] % k == 1 else None

    def _create_if(self, depth, breakable, in_loop, a, b, k):
        (first, run_then), (second, run_else) = (self.create_block(depth, breakable, in_loop) for _ in range(2))
        return f"if (v[{a}] < v[{b}] + {k}) {first} else {second}", lambda v: (
            run_then if v[a] < v[b] + k else run_else
        )(v)

    def _create_label(self):
        self.label_count += 1
        return f"l{self.label_count}"

    def _create_loop(self, depth, breakable, in_loop, a, b, k):
        label = self._create_label()
        text, body = self.create_block(depth, [*breakable, label], True)
        i, loop_kind = f"i{label}", self.random.randrange(4)
        loop_sources = [
            f"{label}: for (uint {i} = 0; {i} < 2; {i}++) {text}",
            f"{label}: [ForceUnroll] for (uint {i} = 0; {i} < 2; {i}++) {text}",
            f"uint {i} = 0; {label}: do {text} while (++{i} < 2);",
            f"uint {i} = v[{a}] % 3; {label}: while ({i}-- > 0) {text}",
        ]

        def execute_statement(v):
            for _ in range(v[a] % 3 if loop_kind == 3 else 2):
                exit = body(v)
                if exit not in (None, "continue"):
                    return None if exit in ("break", f"break {label}") else exit

        return loop_sources[loop_kind], execute_statement

    def _create_switch(self, depth, breakable, in_loop, a, b, k):
        label = self._create_label()
        (first, run_first), (second, run_second), (third, run_third) = (
            self.create_block(depth, [*breakable, label], in_loop) for _ in range(3)
        )

        def execute_statement(v):
            steps = {0: [run_first, run_second], 3: [run_first, run_second], 1: [run_second]}.get(v[a] % 4, [run_third])
            exit = next((exit for step in steps if (exit := step(v))), None)
            return None if exit in ("break", f"break {label}") else exit

        cases = f"case 0: case 3: {first} case 1: {second} break; default: {third}"
        return f"{label}: switch (v[{a}] % 4) {{ {cases} }}", execute_statement


@pytest.mark.parametrize(("optimize", "on"), [(0, "vulkan"), (1, "vulkan"), (2, "vulkan"), (2, "opencl")])
def test_random_control_flow(optimize, on):
    programs = [ControlFlowProgram(seed + 100 * optimize) for seed in range(12)]
    x = np.random.default_rng(0).integers(0, 1009, (16, 3)).astype(np.uint32)
    x[0] = [5, 77, 300]
    source = "StructuredBuffer<uint[3]> X; RWStructuredBuffer<uint[3]> R;\n"
    source += "".join(f"void f{n}(inout uint v[3]) {program.text}\n" for n, program in enumerate(programs))
    calls = "".join(
        f"{{ var v = X[i]; f{n}(v); R[{17 * n} + i] = v; uint known[3] = {{ 5, 77, 300 }}; f{n}(known); "
        f"if (i == 0) R[{17 * n + 16}] = known; }}\n"
        for n in range(len(programs))
    )
    source += f"[numthreads(16, 1, 1)] void main(uint i : SV_GroupIndex) {{ {calls} }}"
    results = np.zeros((len(programs), 17, 3), np.uint32)
    kernel = compile_checked(source, optimize=optimize, target_env="opencl" if on == "opencl" else "vulkan1.3")
    kernel.run({"X": x, "R": results}, groups=(1, 1, 1), on=on)
    for program, actual in zip(programs, results, strict=True):
        expected = [*x.tolist(), x[0].tolist()]
        for state in expected:
            program.run(state)
        assert actual.tolist() == expected, program.text


def list_op_names(body, declarations="", **options):
    source = f"RWStructuredBuffer<int> R; uniform int n; {declarations} [numthreads(8, 1, 1)] void main() {{ {body} }}"
    lines = (
        line.split(" = ")[-1].split()
        for line in compile_checked(source, allow=["undefined"], **options).ir.splitlines()
    )
    return [tokens[0].split("[")[0] for tokens in lines]


def test_calls_constant_branches_and_forced_loops_leave_one_store():
    body = "int sum = 0; [ForceUnroll] for (int i = 0; i < 4; i++) sum += pick(i); R[0] = sum;"
    ops = list_op_names(body, "int pick(int i) { if (i == 2) return 10; return i; }", optimize=0)
    assert ops.count("store") == 1
    assert {"call", "if", "loop", "region", "var", "add"}.isdisjoint(ops)


def test_equal_values_are_computed_once_but_buffers_are_read_again():
    ops = list_op_names("R[0] = n * n + R[1]; R[2] = n * n + R[1];", optimize=1)
    assert (ops.count("mul"), ops.count("load")) == (1, 3)


def test_an_early_return_needs_no_region():
    ops = list_op_names("R[0] = f(n);", "int f(int x) { if (x < 0) return R[1]; if (x > 9) return R[2]; return R[3]; }")
    assert "region" not in ops


def test_dead_code_is_removed_and_side_effects_remain():
    dead = "int unused[4]; for (int i = 0; i < n; i++) unused[i & 3] = R[i] * WaveActiveSum(i);"
    ops = list_op_names(dead + "int old; InterlockedAdd(R[0], 1, old); GroupMemoryBarrierWithGroupSync();", optimize=0)
    assert {"loop", "var", "mul", "wave_fold", "store"}.isdisjoint(ops)
    assert {"atomic", "barrier"} <= set(ops)


@pytest.mark.parametrize("name", ["split_conversions", "structurise_breaks", "legalise_for_opencl", "hoist_lengths"])
def test_a_legalisation_pass_with_nothing_to_do_reports_no_change(name, capsys):
    source = """RWStructuredBuffer<float> R; [numthreads(8, 1, 1)] void main(uint i : SV_GroupIndex)
        { R[i] = float(i) + CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA>.GetLength(); }"""
    compile_checked(source, target_env="opencl", print_ir_after=[name])
    assert f"IR after {name} (unchanged)" in capsys.readouterr().err
