"""Random deterministic kernels: `generate_programs()` for Hypothesis, `from_seed(n)` for scripts.

They have no undefined behaviour, so any sanitizer fault or rule error on one is a false positive.
"""

import itertools
import random
from contextlib import contextmanager

import numpy as np
from hypothesis import strategies

from tests.differential.expressions import (
    BOOL,
    FLOATS,
    INPUT_LENGTH,
    INT,
    INTEGERS,
    UINT,
    ExpressionGenerator,
    Function,
    Type,
    Variable,
    format_quantised,
)

SUBGROUP_SIZE = 8  # lavapipe's
THREAD_COUNT, GROUP_COUNT, SLOT_COUNT = 16, 2, 8
SUBGROUP_COUNT = THREAD_COUNT // SUBGROUP_SIZE

_HEADER = f"""using namespace linalg;
struct Params {{ uint count; int bias; float scale; }};
[[vk::push_constant]] ConstantBuffer<Params> pc;
[[vk::binding(0)]] StructuredBuffer<uint> Words;
[[vk::binding(1)]] StructuredBuffer<float> Reals;
[[vk::binding(2)]] RWStructuredBuffer<uint> Out;
[[vk::binding(3)]] RWStructuredBuffer<uint> Totals;
[[vk::binding(4)]] RWStructuredBuffer<float> Tiles;
groupshared uint exchange[{THREAD_COUNT}];
groupshared half staged[{THREAD_COUNT // SUBGROUP_SIZE * 64}];
groupshared int2 kept[{THREAD_COUNT}][3];
static uint digest = 0;
static const CoopMatMatrixLayout ROWS = CoopMatMatrixLayout.RowMajor;
static const CoopMatMatrixLayout COLUMNS = CoopMatMatrixLayout.ColumnMajor;
typealias TileA = CoopMat<half, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixA>;
typealias TileB = CoopMat<half, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixB>;
typealias TileC = CoopMat<float, MemoryScope.Subgroup, 8, 8, CoopMatMatrixUse.MatrixAccumulator>;
void note(uint x) {{ digest = digest * 31u + x; }}
bool noted(uint x) {{ note(x); return x % 3u == 0u; }}
T second<T>(T a, T b) {{ return b; }}
"""
_GLOBALS = (
    Variable("pc.count", UINT, 0, False),
    Variable("pc.bias", INT, 0, False),
    Variable("pc.scale", Type("float"), 0, False),
    Variable("Words", UINT, INPUT_LENGTH, False),
    Variable("Reals", Type("float"), INPUT_LENGTH, False),
)


class Program:
    """Run it with `subgroup_size=SUBGROUP_SIZE`. `outputs` names the arguments that it writes."""

    groups = (GROUP_COUNT, 1, 1)
    subgroup_size = SUBGROUP_SIZE
    outputs = ("Out", "Totals", "Tiles")

    def __init__(self, source, seed):
        self.source = source
        self.seed = seed

    def make_arguments(self, kernel=None):
        """Fresh arrays, with the same contents each time."""
        generator = np.random.default_rng(self.seed)
        words = generator.integers(0, 1 << 32, INPUT_LENGTH, np.uint32) >> generator.choice(
            [0, 24, 29], INPUT_LENGTH
        ).astype(np.uint32)
        return {
            "pc": {"count": int(generator.integers(6)), "bias": int(generator.integers(-99, 99)), "scale": 1.5},
            "Words": words,
            "Reals": generator.integers(-32, 33, INPUT_LENGTH).astype(np.float32) / 2,
            "Out": np.zeros((GROUP_COUNT * THREAD_COUNT, SLOT_COUNT), np.uint32),
            "Totals": np.zeros((4, 4), np.uint32),
            "Tiles": np.zeros((GROUP_COUNT * THREAD_COUNT // SUBGROUP_SIZE, 8, 8), np.float32),
        }

    def compute_results(self, kernel, **options):
        arguments = self.make_arguments(kernel)
        kernel.run(arguments, groups=self.groups, subgroup_size=SUBGROUP_SIZE, **options)
        return {name: arguments[name] for name in self.outputs}

    def __repr__(self):
        return f"Program(r'''\n{self.source}''', {self.seed})"


class ProgramGenerator(ExpressionGenerator):
    def __init__(self, draw_below, matrices):
        super().__init__(draw_below)
        self.matrices = matrices
        self.lines = []
        self.structs = []
        self.objects = []  # the name and struct type of each struct variable
        self.procedures = []
        self.name_count = self.indent = self.loop_depth = 0
        self.result = None  # the result type of the current function if it is pure, and so may not call `note`
        self.may_return = False

    def generate_program(self):
        for _ in range(self.draw_below(2)):
            self.emit_struct()
        for _ in range(self.draw_below(4)):
            self.emit_function()
        self.variables = [*_GLOBALS, *(Variable(name, UINT, 0, False) for name in ("group.x", "lane", "id.x"))]
        self.result, self.may_return, self.counters = None, False, ["group.x", "id.x", "lane"]
        entry = "void main(uint3 id : SV_DispatchThreadID, uint3 group : SV_GroupID, uint lane : SV_GroupIndex)"
        with self.emit_block(f'[shader("compute")] [numthreads({THREAD_COUNT}, 1, 1)] {entry}'):
            self.emit_line("uint own = Words[id.x];")
            self.emit_line("for (int k = 0; k < 3; k++) kept[lane][k] = int2(k, int(own));")
            slots = Variable(f"Out[id.x * {SLOT_COUNT} + 2 + #]", UINT, SLOT_COUNT - 2)
            self.variables += [slots, Variable("kept[lane]", Type("int", 2), 3), Variable("own", UINT)]
            if self.matrices:
                self.emit_line("TileC tile = TileC(1.0f);")
            for _ in range(2 + self.draw_below(5)):
                self.choose(
                    self.emit_statement, self.emit_collective, self.emit_collective, self.emit_loop, self.emit_statement
                )(3)
            if self.matrices:
                self.emit_line(f"tile.Store<ROWS>(Tiles, (group.x * {SUBGROUP_COUNT} + WaveGetWaveIndex()) * 64, 8);")
            self.emit_line(f"Out[id.x * {SLOT_COUNT}] = digest;")
            self.may_return = True
            self.emit_statement(2)
            for variable in self.variables[len(_GLOBALS) + 3 :]:
                self.emit_digest_updates(variable)
            self.emit_line(f"Out[id.x * {SLOT_COUNT} + 1] = digest;")
        return Program(_HEADER + "\n".join(self.lines) + "\n", self.draw_below(1000))

    def emit_line(self, text):
        self.lines.append("    " * self.indent + text)

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    @contextmanager
    def emit_block(self, head, tail=""):
        self.emit_line(f"{head} {{")
        self.indent += 1
        lengths = [(scoped, len(scoped)) for scoped in (self.variables, self.counters, self.objects)]
        yield
        for scoped, length in lengths:
            del scoped[length:]
        self.indent -= 1
        self.emit_line(f"}}{tail}")

    def emit_struct(self):
        fields = [
            Variable(self.create_name("m"), self.choose_type(), self.choose(0, 0, 2, 3))
            for _ in range(1 + self.draw_below(3))
        ]
        name = self.create_name("S")
        with self.emit_block(f"struct {name}", ";"):
            for field in fields:
                self.emit_line(f"{_format_declaration(field)};")
            self.variables, self.may_return, self.result = [*_GLOBALS, *fields], True, None
            with self.emit_block("[mutating] void change()"):
                self.emit_statements(1)
        self.structs.append((name, fields))

    def emit_function(self):
        """Either pure, for expressions; or with effects, and then called only as a statement."""
        name, is_pure = self.create_name("f"), self.draw_below(2)
        parameters = [Variable(self.create_name("p"), self.choose_type()) for _ in range(1 + self.draw_below(3))]
        self.variables, self.may_return = [*_GLOBALS, *parameters], True
        self.result = self.choose_type() if is_pure else None
        parameter_list = ", ".join(map(_format_declaration, parameters))
        with self.emit_block(
            f"{self.result} {name}({parameter_list})" if is_pure else f"void {name}(inout {parameter_list})"
        ):
            self.emit_statements(2)
            if is_pure:
                self.emit_line(f"return {self.format_expression(self.result, 2)};")
        (self.functions if is_pure else self.procedures).append(
            Function(name, self.result, [p.type for p in parameters])
        )

    # Per-invocation statements

    def emit_statements(self, depth):
        for _ in range(1 + self.draw_below(3)):
            self.emit_statement(depth)

    def emit_statement(self, depth):
        simple = (
            self.emit_declaration,
            self.emit_assignment,
            self.emit_assignment,
            self.emit_assignment,
            self.emit_effect,
            self.emit_effect,
            self.emit_jump,
        )
        nested = (
            (self.emit_branch, self.emit_branch, self.emit_loop, self.emit_loop, self.emit_switch) if depth > 0 else ()
        )
        self.choose(*simple, *nested)(depth - 1)

    def format_initialiser(self, variable):
        if not variable.size:
            return self.format_expression(variable.type, 2)
        return f"{{ {', '.join(self.format_expression(variable.type, 1) for _ in range(variable.size))} }}"

    def emit_declaration(self, depth):
        name = self.create_name("v")
        if self.structs and not self.draw_below(3):
            struct, fields = self.choose(*self.structs)
            self.emit_line(f"{struct} {name} = {{ {', '.join(map(self.format_initialiser, fields))} }};")
            self.objects.append((name, struct))
            if self.draw_below(2):
                self.emit_line(f"{struct} {name}copy = {name};")
                self.objects.append((f"{name}copy", struct))
                self.variables += [field._replace(name=f"{name}copy.{field.name}") for field in fields]
            self.variables += [field._replace(name=f"{name}.{field.name}") for field in fields]
        else:
            variable = Variable(name, self.choose_type(), self.choose(0, 0, 0, 2, 5))
            self.emit_line(f"{_format_declaration(variable)} = {self.format_initialiser(variable)};")
            self.variables.append(variable)

    def emit_assignment(self, depth):
        if self.objects and not self.draw_below(3):
            name, struct = self.choose(*self.objects)
            other = self.choose(*(other for other, other_struct in self.objects if other_struct == struct))
            copy = f"{name} = {self.format_expression(BOOL, 1)} ? {other} : {name};"
            return self.emit_line(copy if self.result else self.choose(f"{name}.change();", copy))
        variable = self.choose(*reversed([variable for variable in self.variables if variable.writable]))
        target, type = self.format_lvalue(variable), variable.type
        if type.length > 1 and self.draw_below(2):
            start = self.draw_below(type.length)
            swizzle = ("xyzw"[: type.length] * 2)[start : start + 1 + self.draw_below(2)]
            target, type = f"{target}.{swizzle}", Type(type.scalar, len(swizzle))
        operator = self.choose("=", "+=", "^=", "-=", "*=", "|=") if type.scalar in INTEGERS else "="
        self.emit_line(f"{target} {operator} {self.format_expression(type)};")

    def emit_digest_updates(self, variable):
        type = variable.type
        for element in [variable.format_element(index) for index in range(variable.size)] or [variable.name]:
            for swizzle in [f".{axis}" for axis in "xyzw"[: type.length]] if type.length > 1 else [""]:
                text = element + swizzle
                self.emit_line(f"note(uint({f'int({text} * {type.scalar}(2))' if type.scalar in FLOATS else text}));")
                if INTEGERS.get(type.scalar) == 64:
                    self.emit_line(f"note(uint({text} >> 32));")

    def emit_effect(self, depth):
        effect_index = self.draw_below(5)
        if self.result:
            self.emit_assignment(depth)
        elif effect_index == 1 and self.procedures:
            procedure = self.choose(*self.procedures)
            first, *others = procedure.parameters
            variable = Variable(self.create_name("v"), first)
            self.emit_line(f"{_format_declaration(variable)} = {self.format_initialiser(variable)};")
            self.emit_line(
                f"{procedure.name}({', '.join([variable.name, *(self.format_expression(t, 2) for t in others)])});"
            )
            self.variables.append(variable)
            self.emit_digest_updates(variable)
        elif effect_index == 2:
            row = self.draw_below(4)  # each row has its own operation, so that their order does not matter
            kind = ("Add", "Max", "Xor", "Or")[row]
            self.emit_line(
                f"Interlocked{kind}(Totals[{4 * row} + {self.format_index(4, 2)}], {self.format_expression(UINT, 2)});"
            )
        elif effect_index == 3:
            test, call = self.format_expression(BOOL, 2), f"noted({self.format_expression(UINT, 2)})"
            lazy = self.choose(f"{test} && {call}", f"{test} || {call}", f"{test} ? {call} : true")
            self.emit_line(f"if ({lazy}) note(1);")
        elif effect_index == 4:
            self.emit_digest_updates(self.choose(*reversed(self.variables[len(_GLOBALS) :])))
        else:
            self.emit_line(f"note({self.format_expression(UINT)});")

    def format_condition(self):
        """Prefer conditions on counters, since a random expression is rarely divergent."""
        if self.counters and self.draw_below(2):
            return f"{self.format_address(1)} {self.choose('% 3u == 0u', '< 8u', '> pc.count', '!= 4u')}"
        return self.format_expression(BOOL, 2)

    def emit_jump(self, depth):
        jumps = ["break", "continue"] * bool(self.loop_depth) + ["return"] * self.may_return
        if not jumps:
            return self.emit_assignment(depth)
        jump = self.choose(*jumps)
        value = f" {self.format_expression(self.result, 2)}" if jump == "return" and self.result else ""
        self.emit_line(f"if ({self.format_condition()}) {jump}{value};")

    def emit_branch(self, depth):
        with self.emit_block(f"if ({self.format_condition()})"):
            self.emit_statements(depth)
        if self.draw_below(2):
            with self.emit_block("else"):
                self.emit_statements(depth)

    def emit_loop(self, depth):
        counter, kind = self.create_name("i"), self.draw_below(7)
        end = self.choose(f"{self.draw_below(5)}u", "pc.count", f"{self.format_expression(UINT, 1)} % 5u")
        start, step = self.choose("0u", *self.counters), self.choose(16, 8, 11)
        if kind >= 4:
            self.emit_line(f"uint {counter} = 0;")
        head, tail = (
            (f"for (uint {counter} = 0; {counter} < {end}; {counter}++)", ""),
            (
                f"[unroll] for (uint {counter} = {self.draw_below(3)}; "
                f"{counter} < {self.draw_below(6)}; {counter} += 2)",
                "",
            ),
            (f"for (uint {counter} = {start}; {counter} < {self.choose(32, 16, 21, 40)}; {counter} += {step})", ""),
            (f"for (int {counter} = int({end}) - 1; {counter} >= {self.choose(0, -1)}; {counter}--)", ""),
            (f"while ({counter}++ < {end})", ""),
            ("do", f" while (++{counter} < {end});"),
            ("while (true)", ""),
        )[kind]
        self.loop_depth += 1
        with self.emit_block(head, tail):
            if kind == 6:
                self.emit_line(f"if (++{counter} > {end}) break;")
            self.variables.append(Variable(counter, INT if kind == 3 else UINT, 0, False))
            self.counters += [counter] * (kind != 3)
            self.emit_statements(depth)
        self.loop_depth -= 1

    def emit_switch(self, depth):
        with self.emit_block(f"switch ({self.format_expression(UINT, 2)} % 5u)"):
            for label in ("case 0:", "case 1: case 3:", "default:")[self.draw_below(2) :]:
                with self.emit_block(label):
                    self.emit_statements(depth - 1)
                if label == "default:" or self.draw_below(4):
                    self.emit_line("break;")

    # Statements that require workgroup-uniform control flow

    def emit_collective(self, depth):
        emitters = (
            self.emit_wave_operation,
            self.emit_shared_exchange,
            *[self.emit_matrix_operation] * (2 * self.matrices),
            *[self.emit_uniform_control] * (depth > 1),
        )
        self.choose(*emitters)(depth - 1)

    def emit_uniform_control(self, depth):
        counter = self.create_name("u")
        loop = f"for (uint {counter} = 0; {counter} < pc.count; {counter}++)"
        with self.emit_block(self.choose(loop, "if (group.x == 0)", "if (pc.bias > 0)")):
            for _ in range(1 + self.draw_below(2)):
                self.choose(self.emit_collective, self.emit_statement)(depth)

    def emit_wave_operation(self, depth):
        value = self.format_expression(UINT, 2)
        reduction = self.choose("ActiveSum", "ActiveMax", "ActiveMin", "ActiveBitXor", "PrefixSum", "ReadLaneFirst")
        call = self.choose(
            f"Wave{reduction}({value})",
            f"WaveReadLaneAt({value}, {self.draw_below(SUBGROUP_SIZE)})",
            f"WaveActiveBallot({value} % 3u == 0u).x",
            f"uint(WaveActiveAnyTrue({value} % 7u == 0u))",
        )
        condition = "true" if "ReadLaneAt" in call else self.format_condition()  # the source lane must be active
        self.emit_line(self.choose(f"own ^= {call};", f"if ({condition}) note({call});"))

    def emit_shared_exchange(self, depth):
        self.emit_line(f"exchange[lane] = {self.format_expression(UINT, 2)};")
        self.emit_line("GroupMemoryBarrierWithGroupSync();")
        self.emit_line(f"own += exchange[{self.format_index(THREAD_COUNT, 2)}];")
        self.emit_line("GroupMemoryBarrierWithGroupSync();")

    def emit_matrix_operation(self, depth):
        kind, layout = self.draw_below(4), self.choose("ROWS", "COLUMNS")
        if kind == 0:
            self.emit_line(f"tile = tile {self.choose('+', '-')} TileC.Load<{layout}>(Reals, 0, 8) * pc.scale;")
        elif kind == 1:
            self.emit_line(
                f"for (int e = 0; e < TileC.GetLength(); e++) tile[e] = {format_quantised('tile[e]', Type('float'))};"
            )
        else:
            with self.emit_block("for (uint e = 0; e < 8; e++)"):
                self.variables.append(Variable("e", UINT, 0, False))
                self.emit_line(f"staged[lane * 8 + e] = {self.format_expression(Type('half'), 2)};")
            self.emit_line("GroupMemoryBarrierWithGroupSync();")
            a, b = f"TileA.Load<{layout}>(staged, WaveGetWaveIndex() * 64, 8)", "TileB.Load<ROWS>(staged, 0, 8)"
            self.emit_line(f"tile = coopMatMulAdd<float, false>({a}, {b}, tile);")
            self.emit_line("GroupMemoryBarrierWithGroupSync();")


def _format_declaration(variable):
    return f"{variable.type} {variable.name}{f'[{variable.size}]' if variable.size else ''}"


def from_seed(seed, matrices=True):
    return ProgramGenerator(random.Random(seed).randrange, matrices).generate_program()


@strategies.composite
def generate_programs(draw, matrices=True):
    """Choices come from a seeded generator, but Hypothesis can zero runs of 16 of them, so that failures shrink.

    Drawing each choice from Hypothesis would be slow, and would produce mostly tiny programs.
    """
    seeded = random.Random(draw(strategies.integers(0, 1 << 32)))
    run_flags = draw(strategies.lists(strategies.integers(0, 15), min_size=64, max_size=64))
    positions = itertools.count()

    def draw_below(count):
        choice, position = seeded.randrange(count), next(positions)
        return choice if position < 8 or run_flags[position // 16 % len(run_flags)] else 0

    return ProgramGenerator(draw_below, matrices).generate_program()
