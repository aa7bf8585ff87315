"""Random matrix programs, over shapes, types, scopes and operations.

Values are small integers, so every order of summation gives the same result and outputs compare exactly.
"""

import random
from typing import NamedTuple

import ml_dtypes
import numpy as np

DTYPES = {
    "half": np.float16,
    "float": np.float32,
    "int": np.int32,
    "uint": np.uint32,
    "int8_t": np.int8,
    "uint8_t": np.uint8,
    "BFloat16": ml_dtypes.bfloat16,
    "FloatE4M3": ml_dtypes.float8_e4m3fn,
    "FloatE5M2": ml_dtypes.float8_e5m2,
}
PRODUCTS = [
    *[("half", "half", "float")] * 4,
    ("half", "half", "half"),
    ("float", "float", "float"),
    ("BFloat16", "BFloat16", "float"),
    ("FloatE4M3", "FloatE5M2", "float"),
    ("int8_t", "int8_t", "int"),
    ("uint8_t", "uint8_t", "uint"),
    ("uint8_t", "uint8_t", "int"),
    ("int8_t", "uint8_t", "int"),
]
EXTENTS = [[8, 16], [16, 32], [16, 32, 64], [7, 12, 13, 16, 24, 48]]
USES = ["MatrixA", "MatrixB", "MatrixAccumulator"]
CLAMP_MODES = ["Constant", "Constant", "ClampToEdge", "Repeat", "RepeatMirrored"]


class Matrix(NamedTuple):
    name: str
    element: str
    rows: int
    columns: int
    use: int


class RandomMatrixProgram:
    """One to four subgroups of `subgroup_size` invocations. At subgroup scope each writes its own output slice."""

    def __init__(self, seed, subgroup_size):
        self.random = random.Random(seed)
        self.data = np.random.default_rng(self.random.getrandbits(32))
        self.scope = self.random.choice(["Subgroup", "Workgroup"])
        max_extent = 4 * subgroup_size  # larger matrices only increase the driver's compile time
        self.extents = [extent for extent in self.random.choice(EXTENTS) if extent <= max_extent]
        self.subgroup_count = self.random.choice([1, 2, 2, 3, 4])
        self.globals, self.lines, self.arrays, self.name_count = [], [], {}, 0
        self.has_early_return = False
        result = self.create_first_matrix()
        for _ in range(self.random.randint(1, 4)):
            result = self.random.choice(self.get_steps())(result)
        self.emit_store(result)
        self.source = "\n".join(
            [
                "uniform uint zero;",
                *self.globals,
                f"[numthreads({self.subgroup_count * subgroup_size}, 1, 1)] void main() {{",
                f"let slice = {'WaveGetWaveIndex()' if self.scope == 'Subgroup' else '0u'};",
                *self.lines,
                "}",
            ]
        )

    def create_first_matrix(self):
        return self.emit_product(*self.random.choice(PRODUCTS))

    def get_steps(self):
        steps = [
            self.emit_arithmetic,
            self.emit_cast,
            self.emit_map,
            self.emit_reduction,
            self.emit_transpose,
            self.emit_loop_carried_update,
        ]
        return [*steps, self.emit_branch, self.emit_chained_product, self.emit_shared_round_trip]

    def fill_padding(self, array, size, stride, height, width):
        """A subclass may overwrite what is outside `height` x `width` in each `size` elements of `array`."""

    def make_arguments(self):
        return {"zero": 0, **{name: array.copy() for name, array in self.arrays.items()}}

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def format_type(self, matrix):
        shape = f"{matrix.rows}, {matrix.columns}"
        return f"CoopMat<{matrix.element}, MemoryScope.{self.scope}, {shape}, CoopMatMatrixUse.{USES[matrix.use]}>"

    def define_matrix(self, template, expression, **changes):
        matrix = template._replace(name=self.create_name("m"), **changes)
        self.lines.append(f"let {matrix.name} = {expression.replace('@', self.format_type(matrix))};")
        return matrix

    def format_number(self, value):
        """Return source for `value`: a literal, or an expression that is known only at run time."""
        return self.random.choice([f"{value}", f"({value} + zero)"])

    def declare_buffer(self, element, length, writable):
        name = self.create_name("b")
        kind = self.random.choice([f"StructuredBuffer<{element}>"] * 3 + ["ByteAddressBuffer", None])
        self.globals.append(f"{'RW' * writable}{kind} {name};" if kind else f"uniform {element}* {name};")
        self.arrays[name] = self.data.integers(0 if element[0] == "u" else -2, 3, length).astype(DTYPES[element])
        return name

    def generate_access(self, matrix, is_store, slot="slice"):
        """Return the source of a load or store call."""
        choose, verb = self.random.choice, "Store" if is_store else "Load"
        is_column_major = choose([False, True])
        line_count, length = (matrix.columns, matrix.rows) if is_column_major else (matrix.rows, matrix.columns)
        layout = f"CoopMatMatrixLayout.{'ColumnMajor' if is_column_major else 'RowMajor'}"
        kind = choose(
            ["plain", "checked", "tensor", "tensor"] if length in (8, 16, 32, 48, 64) else ["checked", "tensor"]
        )
        top, left = choose([(0, 0), (0, 0), (16, 16), (3, 5), (5, 8)])
        height, width = max(1, line_count + choose([0, 16, 16, -3])), max(1, length + choose([0, 16, 16, -5, -8]))
        stride = length + choose([0, 16]) if kind == "plain" else width + choose([0, 0, 1])
        size = -(-max(height, line_count) * stride // 16) * 16
        buffer = self.declare_buffer(matrix.element, (self.subgroup_count + 3) * size, is_store)
        self.fill_padding(
            self.arrays[buffer], size, stride, *((line_count, length) if kind == "plain" else (height, width))
        )
        memory = f"{buffer}, {slot} * {size}"
        stride, height, width = map(self.format_number, (stride, height, width))
        if kind == "plain":
            return f"{verb}<{layout}>({memory}, {stride})"
        if kind == "checked":
            bounds = (left, top, width, height) if is_column_major else (top, left, height, width)
            return f"{verb}Checked<{layout}>({memory}, {stride}, {', '.join(map(str, bounds))})"
        tensor = f"TensorLayout<2, CoopMatClampMode.{choose(CLAMP_MODES)}>()"
        tensor += f".Dimension({height}, {width}).Stride({stride}, 1)"
        top, left = top - choose([0, 0, 0, 4]), left - choose([0, 0, 0, 8])
        tensor += f".Slice({top}, {choose([line_count, line_count, self.format_number(line_count)])}, {left}, {length})"
        tensor += choose(["", f".ClampValue({matrix.element}(1))"])
        view = f"TensorView<2, false, {'1, 0' if is_column_major else '0, 1'}>()" + choose(
            ["", "", "", ".Clip(1, 5, 2, 99)"]
        )
        return f"{verb}({memory}, {tensor}, {view})"

    def emit_load(self, matrix, slot="slice"):
        return self.define_matrix(matrix, f"@.{self.generate_access(matrix, False, slot)}")

    def emit_store(self, matrix):
        self.lines.append(f"{matrix.name}.{self.generate_access(matrix, True)};")

    def emit_product(self, a, b, c):
        m, n, k = (self.random.choice(self.extents) for _ in range(3))
        start = self.random.choice([self.emit_load, lambda matrix: self.define_matrix(matrix, "@(1)")])(
            Matrix("", c, m, n, 2)
        )
        saturates = str(c == "int" and self.random.random() < 0.3).lower()
        steps = self.format_number(self.random.choice([1, 1, 2, 3, "(3 - slice % 3)"]))
        self.lines += [f"var sum = {start.name};", f"for (uint k = 0; k < {steps}; k++) {{"]
        left, right = self.emit_load(Matrix("", a, m, k, 0), "(slice + k)"), self.emit_load(Matrix("", b, k, n, 1), "k")
        self.lines.append(f"sum = coopMatMulAdd<{c}, {saturates}>({left.name}, {right.name}, sum); }}")
        return self.define_matrix(start, "sum")

    def emit_chained_product(self, matrix):
        """Use `matrix` as the A operand of another multiply-add, as attention does."""
        left = self.define_matrix(matrix, f"@(clamp({matrix.name}, 0, 2))", element="half", use=0)
        right = self.emit_load(Matrix("", "half", matrix.columns, self.random.choice(self.extents), 1))
        result = Matrix("", "float", matrix.rows, right.columns, 2)
        return self.define_matrix(result, f"coopMatMulAdd({left.name}, {right.name}, @(0))")

    def emit_branch(self, matrix):
        """Make subgroups diverge."""
        merged = self.create_name("v")
        self.lines += [f"var {merged} = {matrix.name};", "if (slice % 2 == zero) {"]
        self.lines.append(f"{merged} = {self.emit_map(self.emit_arithmetic(matrix)).name}; }}")
        self.has_early_return |= self.random.random() < 0.5 and self.scope == "Subgroup"
        self.lines += ["if (slice == 1 + zero) return;"] * self.has_early_return
        return self.define_matrix(matrix, merged)

    def emit_shared_round_trip(self, matrix):
        """Store to shared memory row-major, and load it back column-major."""
        stride = -(-matrix.columns // 16) * 16
        size = matrix.rows * stride
        if size * self.subgroup_count > 1024 or self.has_early_return:
            return matrix
        array = self.create_name("g")
        self.globals.append(f"groupshared {matrix.element} {array}[{self.subgroup_count * size}];")
        memory = f"({array}, slice * {size}, {stride})"
        self.lines += [
            f"{matrix.name}.Store<CoopMatMatrixLayout.RowMajor>{memory};",
            "GroupMemoryBarrierWithGroupSync();",
        ]
        return self.define_matrix(
            matrix, f"@.Load<CoopMatMatrixLayout.ColumnMajor>{memory}", rows=matrix.columns, columns=matrix.rows
        )

    def emit_arithmetic(self, matrix):
        other = self.emit_load(matrix).name
        template = self.random.choice(["{} + {}", "{} - {} * 2", "max({}, {})", "{} % (abs({}) + 2)"])
        return self.define_matrix(matrix, template.format(matrix.name, other))

    def emit_cast(self, matrix):
        element = self.random.choice(["float", "half", "int"])
        source = f"clamp({matrix.name}, 0, 100)" if matrix.element == "uint" else matrix.name
        return self.define_matrix(matrix, f"@({source})", element=element, use=self.random.choice([0, 1, 2, 2]))

    def emit_map(self, matrix):
        other = self.emit_load(matrix._replace(element=self.random.choice([matrix.element, "int8_t"])))
        parameters = f"uint r, uint c, {matrix.element} x, {other.element} y"
        callback = f"({parameters}) => {matrix.element}(int(x) + int(y) + int(r % 5 + c))"
        return self.define_matrix(matrix, f"makeTuple({matrix.name}, {other.name}).MapElement({callback})")

    def emit_reduction(self, matrix):
        matrix = self.define_matrix(matrix, f"@({matrix.name})", use=2)
        extent, fold = self.random.choice(self.extents), self.random.choice(["min", "max"])
        variants = [
            (f"ReduceRow<{extent}>", {"columns": extent}),
            (f"ReduceColumn<{extent}>", {"rows": extent}),
            (f"ReduceRowAndColumn<{extent}, 8>", {"rows": extent, "columns": 8}),
        ]
        if matrix.rows % 2 == matrix.columns % 2 == 0:
            variants.append(("Reduce2x2", {"rows": matrix.rows // 2, "columns": matrix.columns // 2}))
        method, shape = self.random.choice(variants)
        return self.define_matrix(matrix, f"{matrix.name}.{method}({fold})", **shape)

    def emit_transpose(self, matrix):
        return self.define_matrix(matrix, f"{matrix.name}.Transpose()", rows=matrix.columns, columns=matrix.rows, use=1)

    def emit_loop_carried_update(self, matrix):
        """Pass `matrix` through an array in a struct, a loop and element indexing."""
        struct, state = self.create_name("S"), self.create_name("s")
        self.globals.append(f"struct {struct} {{ int steps; {self.format_type(matrix)} pair[2]; }}")
        self.lines += [
            f"{struct} {state} = {{}};",
            f"for (uint i = 0; i < 3 + zero; i++) {state}.pair[i % 2] += {matrix.name};",
            f"for (uint i = 0; i < {state}.pair[1].GetLength(); i++) {state}.pair[1][i] += {matrix.element}(1);",
        ]
        return self.define_matrix(matrix, f"{state}.pair[0] - {state}.pair[1]")
