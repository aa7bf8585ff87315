"""Random programs, many of them faulty: the reference executor must confirm what the compiler proves."""

import os
import random
from collections import Counter

import numpy as np
import pytest

import coopdsl
from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.checks.checker import Checker
from coopdsl.compiler import pass_registry
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import DiagnosticSink
from coopdsl.diagnostics.source import Source
from coopdsl.ir import get_base_pointer, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import U32
from coopdsl.runtime.arguments.binding import bind_arguments
from coopdsl.runtime.reference.executor import execute_module
from coopdsl.target.options import Options
from tests.checks.rule_cases import build_program, collect_diagnostics
from tests.differential.programs import from_seed

SEEDS = range(int(os.environ.get("COOPC_RULES_SEEDS", 120)))
SUBGROUP_SIZE = 32
WORD_COUNT = 104
REACHED_FLAGS_OFFSET = 1024  # in `counters`; each hazard sets the flag of its line


class ProgramGenerator:
    """Writes one statement per line. Up to two conditions each test a dedicated word; the rest may test any input."""

    def __init__(self, seed, is_faulty):
        self.random = random.Random(seed)
        self.is_faulty = is_faulty
        self.workgroup_size = self.random.choice(["32", "64", "96", "16x4", "32x2"])
        self.lines = ["uint a = t, b = group.x, c = 3;", "float u; float items[4] = {};"]
        self.counters = []
        self.tested_word_count = 0
        self.append_block(3, 7)

    def generate_expression(self, depth=2):
        choose = self.random.choice
        if depth == 0 or self.random.random() < 0.25:
            sources = ["t", "local.x", "local.y", "id.x", "group.x", "WaveGetWaveIndex()", "WaveGetLaneIndex()"]
            sources += ["words[8 + t]"] * self.is_faulty
            return choose([*sources, *"abc", *self.counters * 3, "pc.n", "1u", "2u", "4u", "16u", "33u"])
        x, y, k = (
            self.generate_expression(depth - 1),
            self.generate_expression(depth - 1),
            choose([1, 2, 3, 4, 7, 8, 16, 31, 32, 64]),
        )
        expressions = [f"({x} + {y})", f"({x} - {y})", f"({x} * {k})", f"({x} / {k})", f"({x} % {k})", f"({x} & {k})"]
        expressions += [f"({x} >> {k % 7})", f"({x} << {k % 5})", f"min({x}, {y})", f"max({x}, {y})", f"({x} ^ {y})"]
        expressions += [f"({x} | {k})", f"({x} & ~{k}u)", f"({x} < {k} ? {y} : {k}u)", f"uint(int({x}) / {k})"]
        expressions += [f"uint((int({x}) - {k}) % {k + 1})", f"uint(uint8_t({x}))", f"WaveReadLaneFirst({x})"]
        return choose(expressions)

    def generate_condition(self):
        if self.random.random() < 0.15 and self.tested_word_count < 2:
            self.tested_word_count += 1
            return f"words[{self.tested_word_count}] != 0"
        relation = self.random.choice(["<", "<=", ">", ">=", "==", "!="])
        bound = self.random.choice([0, 1, 2, 16, 32, 40, *["pc.n"] * self.is_faulty])
        condition = f"{self.generate_expression(1)} {relation} {bound}"
        return (
            f"{condition} {self.random.choice(['&&', '||'])} {self.generate_condition()}"
            if self.random.random() < 0.2
            else condition
        )

    def append_block(self, depth, max_statement_count=3):
        for _ in range(self.random.randint(1, max_statement_count)):
            sample = self.random.random()
            if depth and sample < 0.2:
                self.append_compound_statement(f"if ({self.generate_condition()})", depth)
                if self.random.random() < 0.3:
                    self.append_compound_statement("else", depth)
            elif depth and sample < 0.35:
                i = f"i{len(self.lines)}"
                start, end = self.random.choice(
                    [("0", "4"), ("t", "70"), ("1", f"{self.generate_expression(0)} % 5"), ("t", "64")]
                )
                step = self.random.choice([16, 32, 64] if start == "t" else [1, 2])
                self.counters.append(i)
                self.append_compound_statement(
                    f"for (uint {i} = {start}; {i} < {end.replace('pc.n', 'b')}; {i} += {step})", depth
                )
                self.counters.pop()
            elif sample < 0.45:
                jump = self.random.choice(
                    ["break", "continue"] if self.counters else ["return" if self.is_faulty else ""]
                )
                self.lines.append(f"if ({self.generate_condition()}) {jump};")
            elif sample < 0.65 or not self.is_faulty:
                value = self.generate_expression().replace("pc.n", "c" if self.is_faulty else "pc.n")
                self.lines.append(f"{self.random.choice('abc')} {self.random.choice(['=', '+=', '^='])} {value};")
            else:
                hazard = self.generate_hazard(self.generate_expression())
                self.lines.append(f"counters[{REACHED_FLAGS_OFFSET} + __LINE__] = 1; {hazard}")

    def append_compound_statement(self, header, depth):
        self.lines.append(header + " {")
        self.append_block(depth - 1)
        self.lines.append("}")

    def generate_hazard(self, x):
        return self.random.choice(
            [
                "SYNC;",
                f"C(1).Store<ROWS>(result, {x} % 64 * 4, 16);",
                f"C(1).Store<ROWS>(result, WaveReadLaneFirst({x}) % 64, 16);",
                f"C(1).Store<ROWS>(result, 0, WaveReadLaneFirst({x}) % 8 * 4);",
                f"C(1).Store<ROWS>(s, WaveReadLaneFirst({x}) % 2 * 4, 16);",
                f"Wide({x}).Store<ROWS>(result, 0, 32);",
                f"flags[{x}] = 1;",
                f"result[t] = items[{x}];",
                "u = 1;",
                "result[t] = u;",
                f"counters[t] = {x} / 0;",
            ]
        )


def compile_without_checks(source, patch):
    with patch.context() as inner:
        inner.setattr(pass_registry, "check_rules", lambda *_: False)
        return Compilation(source, Options(subgroup_size=SUBGROUP_SIZE)).run_front_end(needs_entry=True)


def run_module(module, words, n, allow, groups=(4, 3, 1)):
    dtypes = {"result": np.float32, "counters": np.uint32}
    arguments = {name: np.zeros(2048, dtype) for name, dtype in dtypes.items()}
    arguments |= {"words": np.array(words, np.uint32), "pc": {"n": n, "m": 0, "x": 0, "p": np.zeros(4, np.float32)}}
    execute_module(module, bind_arguments(module, arguments), groups, subgroup_size=SUBGROUP_SIZE, allow=allow)
    return arguments["counters"]


def list_inputs(trace):
    """Return the trace's synthetic inputs, or if it has none, inputs that cover the input-dependent branches."""
    if inputs := trace.synthetic_inputs:
        return [
            ([inputs.get_buffer_value(4 * i, U32) for i in range(WORD_COUNT)], inputs.values_by_name.get("`pc.n`", 0))
        ]
    buffer_contents = [range(WORD_COUNT), [0] * WORD_COUNT, [40] * WORD_COUNT]
    return [([0, *bits, *rest[3:]], n) for rest in buffer_contents for n in (5, 0, 1, 100) for bits in np.ndindex(2, 2)]


def reproduces_fault(module, source, diagnostic, trace):
    """Return whether a run faults at `diagnostic`, with all else suppressed. Return None if no run reaches its line."""
    start = source.text.rfind("\n", 0, diagnostic.span[1])
    other_spans = [(source, 0, start), (source, source.text.find("\n", diagnostic.span[1]), len(source.text))]
    allow = DiagnosticSink([rule for rule in coopdsl.diagnostics.codes.UNDEFINED_BEHAVIOUR if rule != diagnostic.rule])
    allow.suppressed_spans = [(span, diagnostic.rule) for span in other_spans]
    is_reached = trace.synthetic_inputs is not None
    for words, n in list_inputs(trace):
        try:
            is_reached |= run_module(module, words, n, allow, [coordinate + 1 for coordinate in trace.workgroup_id])[
                REACHED_FLAGS_OFFSET + diagnostic.line
            ]
        except coopdsl.RunError as error:
            return (error.diagnostics[0].rule, error.diagnostics[0].line) == (diagnostic.rule, diagnostic.line)
    return False if is_reached else None


def test_proved_faults_reproduce_on_the_executor(monkeypatch):
    confirmed, unconfirmed, traces, add_finding = Counter(), [], {}, Checker.add_finding

    def record_trace(checker, inst, diagnostic, is_proved=True):
        if is_proved:
            traces[diagnostic] = checker.trace
        add_finding(checker, inst, diagnostic, is_proved)

    monkeypatch.setattr(Checker, "add_finding", record_trace)
    for seed in SEEDS:
        generator = ProgramGenerator(seed, is_faulty=True)
        source = Source("test.slang", build_program(generator.workgroup_size, "\n".join(generator.lines)))
        proved = [d for d in collect_diagnostics(source.text, subgroup_size=SUBGROUP_SIZE) if d in traces]
        module = compile_without_checks(source, monkeypatch)
        for inst in coopdsl.ir.walk_block(module.entry.body):
            inst.calls = None
        for diagnostic in proved:
            outcome = reproduces_fault(module, source, diagnostic, traces[diagnostic])
            if outcome:
                confirmed.update(
                    [diagnostic.rule, *["with synthetic inputs"] * bool(traces[diagnostic].synthetic_inputs)]
                )
            elif outcome is False:
                unconfirmed.append((seed, str(diagnostic)))
    assert unconfirmed == []
    assert len(confirmed) == 8, confirmed


def test_ranges_and_uniformity_hold_on_the_executor(monkeypatch):
    fact_counts = Counter()
    for seed in SEEDS:
        generator = ProgramGenerator(seed, is_faulty=False)
        results = [*"abc", generator.generate_expression(3), generator.generate_expression(3)]
        stores = [f"if (all(group == uint3(3, 2, 0))) counters[{128 * i} + t] = r{i};" for i in range(len(results))]
        lines = [*generator.lines, *(f"let r{i} = {text};" for i, text in enumerate(results)), *stores]
        module = compile_without_checks(
            Source("test.slang", build_program(generator.workgroup_size, "\n".join(lines))), monkeypatch
        )
        flow = DataFlow(module.entry)
        ranges, uniformity = RangeAnalysis(module, flow), Uniformity(module, flow)
        stored = [
            i.stored_value
            for i in flow.dependence_by_value
            if i.op is ops.STORE and get_base_pointer(i.pointer).op is ops.BUFFER_DATA
        ]
        output = run_module(module, [0, seed & 1, seed & 2], seed * 0x9E3779B1 % (1 << seed % 33), ["data-race"])
        for value, row in zip(stored, output.reshape(-1, 128)[:, : np.prod(module.get_workgroup_size())], strict=False):
            value_range = ranges.get_range(value)
            assert all(
                value_range.low <= x <= value_range.high and x % value_range.modulus == value_range.residue
                for x in row.tolist()
            ), seed
            fact_counts.update(bounded=value_range.high < 1 << 31, multiple=value_range.multiple > 1)
            for scope, size in ((MemoryScope.SUBGROUP, SUBGROUP_SIZE), (MemoryScope.WORKGROUP, len(row))):
                if uniformity.is_uniform(value, scope):
                    assert (row.reshape(-1, size) == row[::size, None]).all(), seed
                    fact_counts[scope] += 1
    assert min(fact_counts.values()) > len(SEEDS) // 4, fact_counts


@pytest.mark.parametrize("seed", range(len(SEEDS) // 4))
def test_programs_without_faults_get_no_diagnostics(seed):
    assert collect_diagnostics(from_seed(seed).source) == []


@pytest.mark.parametrize(
    "body",
    [
        "C(1).Store(s, 0, TensorLayout<2>().Dimension(32, 16).Slice(1, 16, 0, 16));",
        "float items[3000]; for (int k = 0; k <= 3000; k++) items[k] = 0; result[t] = items[pc.n];",
        "for (uint k = 0; k < pc.n; k++) flags[k % 3 * 32 + t] = 0;",
        "if (id.x < pc.n) flags[t * 3] = 0;",
        "C(1).Store<ROWS>(result, pc.n > 9 ? 2 : 0, 16);",
        "s[t] = 1; if (pc.n < 9) SYNC; result[t] = s[31 - t];",
    ],
)
def test_faults_that_random_programs_miss_reproduce_on_the_executor(body, monkeypatch):
    source = build_program(32, body)
    (diagnostic,) = collect_diagnostics(source)
    with pytest.raises(coopdsl.RunError) as error:
        run_module(compile_without_checks(Source("test.slang", source), monkeypatch), [0], 32, [], (1, 1, 1))
    assert (error.value.diagnostics[0].rule, error.value.diagnostics[0].line) == (diagnostic.rule, diagnostic.line)
