"""Random programs whose matrix loads and stores overlap, through aliased bindings, pointers and shared memory.

A program gets a barrier only where the executor reports a race in it as written, so lowering must order all the rest.
Every byte in memory is in [0x30, 0x3F], which is a normal number in every float type, so results compare bit for bit.
"""

import random
import re
from typing import NamedTuple

import numpy as np

import coopdsl
from tests.differential.checks import run_as_written
from tests.support.lowering_programs import DTYPES, USES

UNSIGNED_TYPES = {1: "uint8_t", 2: "uint16_t", 4: "uint"}
SHARED_ELEMENT_SIZES = {"uint": 4, "float": 4, "half": 2, "uint4": 16}
ACCUMULATORS = {"half": "float", "BFloat16": "float", "float": "float", "int8_t": "int"}
OPERANDS = {"float": "half", "half": "half", "int": "int8_t"}
REGION_BYTES = 8192  # per subgroup
OUTPUT_TILE_BYTES = 4096
MAX_ITERATIONS = 3


class Tile(NamedTuple):
    element: str
    rows: int
    columns: int
    use: int
    scope: str


def get_size(element):
    return np.dtype(DTYPES[element]).itemsize


def format_type(tile):
    return f"CoopMat<{tile.element}, MemoryScope.{tile.scope}, {tile.rows}, {tile.columns}, {USES[tile.use]}>"


def format_from_bits(element, bits):
    return f"bit_cast<{element}>({UNSIGNED_TYPES[get_size(element)]}(scramble({bits})))"


def format_to_bits(element, value):
    return f"uint(bit_cast<{UNSIGNED_TYPES[get_size(element)]}>({value}))"


class OrderingProgram:
    def __init__(self, seed, subgroup_size):
        self.random = random.Random(seed)
        choose = self.choose
        self.subgroup_size, self.data_seed = subgroup_size, self.random.getrandbits(32)
        self.scopes = choose(["Subgroup"], ["Workgroup"], ["Workgroup"], ["Subgroup", "Workgroup"])
        self.memories = choose(["buffer"], ["buffer"], ["shared"], ["buffer", "shared"])
        self.subgroup_count = choose(1, 2, 2, 2 if "shared" in self.memories else 4)
        self.invocation_count = self.subgroup_count * subgroup_size
        self.memory_bytes = REGION_BYTES * (self.subgroup_count if "Subgroup" in self.scopes else 1)
        self.shared_element = choose(*SHARED_ELEMENT_SIZES)
        self.shared_length = (
            self.memory_bytes // SHARED_ELEMENT_SIZES[self.shared_element] if "shared" in self.memories else 1
        )
        self.bindings, self.lines, self.variables, self.counters = {}, [], [], []
        self.name_count = self.output_count = 0
        self.tiles = [self.create_tile() for _ in range(choose(1, 1, 2, 3))]
        self.column_major_choices = choose([False], [True], [False, True], [False, True])
        for _ in range(self.random.randint(2, 5)):
            self.emit_statement(2)
        self.emit_outputs(0)
        self.insert_required_barriers()

    def choose(self, *options):
        return self.random.choice(options)

    def create_name(self, prefix):
        self.name_count += 1
        return f"{prefix}{self.name_count}"

    def create_tile(self):
        element = self.choose("float", "float", "half", "half", "int", "int8_t", "BFloat16")
        shape = self.choose((16, 16), (16, 16), (8, 8), (32, 16), (16, 32), (32, 32), (12, 7), (13, 24))
        return Tile(element, *shape, self.choose(0, 1, 2, 2), self.choose(*self.scopes))

    def format_number(self, value):
        return self.choose(f"{value}u", f"({value}u + zero)")

    def make_arguments(self):
        memory = np.random.default_rng(self.data_seed).integers(0x30, 0x40, self.memory_bytes, np.uint8)
        shared = memory[::-1].copy()
        return {
            "zero": 0,
            "Memory": memory.view(np.uint32),
            "SharedCopy": shared.view(DTYPES[self.shared_element.removesuffix("4")]),
            "Output": np.zeros(self.subgroup_count * max(self.output_count, 1) * OUTPUT_TILE_BYTES // 4, np.uint32),
            **{name: memory.view(DTYPES[element]) for name, (_, element) in self.bindings.items()},
        }

    def get_binding(self, element, writes):
        """Return the name of a new or existing binding of the array behind `Memory`."""
        buffer_types = [f"RWStructuredBuffer<{element}>"] * 3 + ["RWByteAddressBuffer", f"uniform {element}*"]
        buffer_types += [f"StructuredBuffer<{element}>"] * (not writes)
        matches = [
            name
            for name, (buffer_type, binding_element) in self.bindings.items()
            if binding_element == element and buffer_type in buffer_types
        ]
        pair = [name for name in matches if self.bindings[name] == self.bindings[matches[0]]][:2]
        if len(pair) == 2 and self.random.random() < 0.3:
            return f"(zero == 1 ? {pair[0]} : {pair[1]})"
        if matches and self.random.random() < 0.6:
            return self.choose(*matches)
        name = self.create_name("b")
        self.bindings[name] = self.choose(*buffer_types), element
        return name

    def format_access(self, tile, writes):
        """Return a call of a load or a store. In a loop, it advances by fewer rows than the tile may have."""
        choose, size, verb = self.choose, get_size(tile.element), "Store" if writes else "Load"
        is_column_major = choose(*self.column_major_choices)
        major, minor = (tile.columns, tile.rows) if is_column_major else (tile.rows, tile.columns)
        layout = f"CoopMatMatrixLayout.{'ColumnMajor' if is_column_major else 'RowMajor'}"
        stride_bytes = -(-minor * size // 16) * 16 + choose(0, 0, 0, 16)
        if choose(*self.memories) == "shared":
            memory, unit = "shared_memory", SHARED_ELEMENT_SIZES[self.shared_element]
        else:
            memory, unit = self.get_binding(tile.element, writes), size
        row = str(choose(0, 0, 0, 1, 4))
        if self.counters:
            counter, step = choose(*self.counters), self.format_number(choose(0, 1, 5, 8))
            row = choose(*[f"{counter} * {step}"] * 3, f"min({counter} * 16, 11 + zero)", f"(2 - {counter}) * 7", row)
        region = f"subgroup * {REGION_BYTES // unit} + " * (tile.scope == "Subgroup")
        base, stride = f"{memory}, {region}{choose(0, 0, 0, 16, 64) // unit}", self.format_number(stride_bytes // unit)
        height, width = self.format_number(major + choose(16, 16, 3, -3)), self.format_number(minor - choose(0, 0, 3))
        kind = choose(*["plain"] * 3 * (minor * size % 16 == 0), *["checked"] * (unit == size), "tensor")
        if kind == "plain":
            return f"{verb}<{layout}>({base} + {row} * {stride}, {stride})"
        if kind == "checked":
            window = f"0, {row}, {width}, {height}" if is_column_major else f"{row}, 0, {height}, {width}"
            return f"{verb}Checked<{layout}>({base}, {stride}, {window})"
        tensor = f"TensorLayout<2, CoopMatClampMode.{choose('Constant', 'ClampToEdge')}>().Dimension({height}, {width})"
        tensor += f".Stride({stride_bytes // size}, 1).Slice({row}, {major}, {choose(0, 0, 0, 1)}, {minor})"
        return f"{verb}({base}, {tensor}{', TensorView<2, false, 1, 0>()' * is_column_major})"

    def define_matrix(self, tile, expression):
        name = self.create_name("m")
        self.lines.append(f"var {name} = {expression};")
        self.variables.append((name, tile))
        return name

    def emit_load(self):
        tile = self.choose(*self.tiles)
        self.define_matrix(tile, f"{format_type(tile)}.{self.format_access(tile, False)}")

    def format_value(self):
        """Return an expression and its tile: a splat, a pattern, or something computed from a loaded matrix."""
        tile, salt = self.choose(*self.tiles), " + ".join([str(self.random.randrange(99)), *self.counters])
        if not self.variables or self.random.random() < 0.3:
            splat = f"{format_type(tile)}({format_from_bits(tile.element, salt)})"
            pattern = format_from_bits(tile.element, f"r * 64 + c + {salt}")
            return self.choose(splat, f"{splat}.MapElement((uint r, uint c, {tile.element} x) => {pattern})"), tile
        name, source = self.choose(*self.variables)
        if self.random.random() < 0.3:
            return name, source
        if self.random.random() < 0.5:
            name, source = self.format_product(name, source)
        tile = source._replace(element=self.choose(source.element, tile.element))
        value = format_from_bits(tile.element, f"{format_to_bits(source.element, 'y')} + {salt}")
        callback = f"(uint r, uint c, {tile.element} x, {source.element} y) => {value}"
        return f"makeTuple({format_type(tile)}(0), {name}).MapElement({callback})", tile

    def format_product(self, name, tile):
        """Use the matrix in a multiply-add, which changes how lowering distributes it. Every sum is exact."""
        if tile.use == 2 and tile.element in OPERANDS:
            a = tile._replace(element=OPERANDS[tile.element], columns=16, use=0)
            b = a._replace(rows=16, columns=tile.columns, use=1)
            return f"coopMatMulAdd({format_type(a)}({a.element}(zero)), {format_type(b)}(1), {name})", tile
        if tile.use == 2 or tile.element not in ACCUMULATORS:
            return name, tile
        extent = tile.rows if tile.use else tile.columns
        other = format_type(tile._replace(rows=extent, columns=extent, use=1 - tile.use))
        callback = f"(uint r, uint c, {tile.element} x) => {tile.element}(float((r + 1) % {extent} == c))"
        permutation, result = (
            f"{other}(0).MapElement({callback})",
            tile._replace(element=ACCUMULATORS[tile.element], use=2),
        )
        operands = f"{permutation}, {name}" if tile.use else f"{name}, {permutation}"
        return f"coopMatMulAdd({operands}, {format_type(result)}(0))", result

    def emit_store(self):
        value, tile = self.format_value()
        self.lines.append(f"{value}.{self.format_access(tile, True)};")

    def emit_reload(self):
        """Assign a variable of an enclosing block, so that a loaded matrix is carried around a loop."""
        if not self.variables:
            return self.emit_load()
        name, tile = self.choose(*self.variables)
        self.lines.append(f"{name} = {format_type(tile)}.{self.format_access(tile, False)};")

    def emit_scalar_update(self):
        element = f"Memory[subgroup * {REGION_BYTES // 4 * ('Subgroup' in self.scopes)} + {self.format_scalar_index()}]"
        self.lines.append(f"{element} = scramble({element});")

    def emit_barrier(self):
        """A barrier that may cover too little memory, too few invocations, or only some paths."""
        barriers = ["GroupMemoryBarrierWithWaveSync", "AllMemoryBarrierWithWaveSync", "AllMemoryBarrier"]
        barriers += ["GroupMemoryBarrierWithGroupSync", "DeviceMemoryBarrierWithGroupSync"] * (
            "Workgroup" in self.scopes
        )
        self.lines.append(f"{self.choose('', 'if (zero == 1) ')}{self.choose(*barriers)}();")

    def format_scalar_index(self):
        return "WaveGetLaneIndex() * 3" if "Subgroup" in self.scopes else "invocation"

    def emit_outputs(self, first_index):
        """Store each variable from `first_index` on into its own tile of `Output`, and end its scope."""
        for name, tile in self.variables[first_index:]:
            if self.random.random() < 0.5:
                size = get_size(tile.element)
                index = f"{self.output_count * self.subgroup_count}{' + subgroup' * (tile.scope == 'Subgroup')}"
                tensor = f"TensorLayout<2>().Dimension({tile.rows}, {tile.columns})"
                self.lines.append(f"{name}.Store(Output, ({index}) * {OUTPUT_TILE_BYTES // size}, {tensor});")
                self.output_count += 1
        del self.variables[first_index:]

    def emit_block(self, header, depth):
        variable_count = len(self.variables)
        self.lines.append(f"{header} {{")
        for _ in range(self.choose(1, 1, 2, 3)):
            self.emit_statement(depth)
        self.emit_outputs(variable_count)
        self.lines.append("}")

    def emit_statement(self, depth):
        kind = self.random.randrange(10 if depth else 7)
        is_subgroup_only = self.scopes == ["Subgroup"]
        if self.counters and self.random.random() < 0.1:
            self.lines.append(
                f"if ({self.counters[-1]} == {self.format_number(1)}) {self.choose('break', 'continue')};"
            )
        if kind < 7:
            rare = self.choose(self.emit_reload, self.emit_reload, self.emit_scalar_update, self.emit_barrier)
            (self.emit_load, self.emit_load, *[self.emit_store] * 4, rare)[kind]()
        elif kind == 7:
            conditions = ["zero == 0", "zero == 1", *(f"{counter} != 1" for counter in self.counters)]
            self.emit_block(f"if ({self.choose(*conditions, *['subgroup % 2 == 0'] * is_subgroup_only)})", depth - 1)
            if self.random.random() < 0.3:
                self.emit_block("else", depth - 1)
        else:
            counter, count = self.create_name("i"), self.choose(2, MAX_ITERATIONS)
            attribute = self.choose("", "", "[ForceUnroll] ", "[loop] ")
            ends = [count, f"{count} + zero", *[f"{count} - subgroup % 2"] * is_subgroup_only]
            end = count if "Unroll" in attribute else self.choose(*ends)
            self.counters.append(counter)
            self.emit_block(f"{attribute}for (uint {counter} = 0; {counter} < {end}; {counter}++)", depth - 1)
            self.counters.pop()

    def format_header(self):
        element, length = self.shared_element, self.shared_length
        return [
            *(f"static const let {use} = CoopMatMatrixUse.{use};" for use in USES),
            "uniform uint zero; RWStructuredBuffer<uint> Memory; RWByteAddressBuffer Output;",
            f"RWStructuredBuffer<{element}> SharedCopy; groupshared {element} shared_memory[{length}];",
            *(f"{buffer_type} {name};" for name, (buffer_type, _) in self.bindings.items()),
            "uint scramble(uint x) { x *= 0x9E3779B9; return (x ^ x >> 15 ^ x >> 28) & 0x0F0F0F0F | 0x30303030; }",
            f"[numthreads({self.invocation_count}, 1, 1)] void main(uint invocation : SV_GroupIndex) {{",
            "let subgroup = WaveGetWaveIndex();",
            self.format_shared_copy("shared_memory[i] = SharedCopy[i]") + " AllMemoryBarrierWithGroupSync();",
        ]

    def format_shared_copy(self, assignment):
        return f"for (uint i = invocation; i < {self.shared_length}; i += {self.invocation_count}) {assignment};"

    def insert_required_barriers(self):
        """Set `source`, and `expected` to the arguments after a run of the program as written."""
        header = self.format_header()
        footer = [
            "GroupMemoryBarrierWithGroupSync();",
            self.format_shared_copy("SharedCopy[i] = shared_memory[i]"),
            "}",
        ]
        barrier = f"AllMemoryBarrierWith{'Wave' if self.scopes == ['Subgroup'] else 'Group'}Sync();"
        while True:
            self.source, arguments = "\n".join([*header, *self.lines, *footer]), self.make_arguments()
            try:
                run_as_written(self.source, arguments, self.subgroup_size)
                self.expected = {name: arguments[name] for name in ("Memory", "SharedCopy", "Output")}
                return
            except (coopdsl.CompileError, coopdsl.RunError) as error:
                race = re.search(r":(\d+):\d+: error\[E0507\]", str(error))
                index = int(race[1]) - 1 - len(header) if race else -1
                assert index in range(len(self.lines)) and barrier not in self.lines[index], f"{error}\n{self.source}"
                self.lines[index] = f"{barrier} {self.lines[index]}"
