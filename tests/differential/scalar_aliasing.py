"""Random loads, stores and atomics through bindings and pointers of several types that all refer to one array."""

import random

import numpy as np

from tests.differential.checks import run_as_written

INVOCATION_COUNT, REGION_BYTES = 8, 32  # each invocation has its own region
ELEMENTS = {  # the NumPy type, and the size in bytes
    "uint": (np.uint32, 4),
    "int": (np.int32, 4),
    "float": (np.float32, 4),
    "uint16_t": (np.uint16, 2),
    "uint8_t": (np.uint8, 1),
    "uint64_t": (np.uint64, 8),
    "uint4": (np.uint32, 16),
}
BUFFER_TYPES = [*["RWStructuredBuffer<{}>"] * 3, "StructuredBuffer<{}>", "uniform {}*", "RWByteAddressBuffer"]


class AliasingProgram:
    def __init__(self, seed):
        self.random = random.Random(seed)
        choice = self.random.choice
        self.data_seed, elements = self.random.getrandbits(32), self.random.sample(list(ELEMENTS), choice([1, 2, 3]))
        self.bindings = {f"b{index}": (choice(BUFFER_TYPES), choice(elements)) for index in range(choice([1, 2, 4]))}
        self.bindings["Memory"] = BUFFER_TYPES[0], "uint"
        self.counters = []
        self.source = "\n".join(
            [
                "uniform uint zero; RWStructuredBuffer<uint> Digests;",
                *(f"{buffer_type.format(element)} {name};" for name, (buffer_type, element) in self.bindings.items()),
                f"[numthreads({INVOCATION_COUNT}, 1, 1)] void main(uint invocation : SV_GroupIndex) {{",
                "uint digest = invocation, saved = 0;",
                *(self.format_statement(2) for _ in range(self.random.randint(4, 10))),
                "Digests[invocation] = digest + saved;",
                "}",
            ]
        )
        run_as_written(self.source, arguments := self.make_arguments())
        self.expected = {name: arguments[name] for name in ("Memory", "Digests")}

    def make_arguments(self):
        memory = np.random.default_rng(self.data_seed).integers(0x30, 0x40, INVOCATION_COUNT * REGION_BYTES, np.uint8)
        views = {name: memory.view(ELEMENTS[element][0]) for name, (_, element) in self.bindings.items()}
        return {"zero": 0, "Digests": np.zeros(INVOCATION_COUNT, np.uint32), **views}

    def format_index(self, element):
        length = REGION_BYTES // ELEMENTS[element][1]
        offset = self.random.choice(["0", "0", "0", "1", "zero", *self.counters, "digest"])
        return f"invocation * {length} + {offset} % {length}"

    def format_load(self):
        name, (buffer_type, element) = self.random.choice(list(self.bindings.items()))
        index, size = self.format_index(element), ELEMENTS[element][1]
        value = f"{name}.Load<{element}>(({index}) * {size})" if "Byte" in buffer_type else f"{name}[{index}]"
        return {"float": "asuint({})", "uint4": "{}." + self.random.choice("xxyw")}.get(element, "uint({})").format(
            value
        )

    def format_store(self):
        writable = [binding for binding in self.bindings.items() if not binding[1][0].startswith("Structured")]
        name, (buffer_type, element) = self.random.choice(writable)
        bits = self.random.choice(["digest", "saved", str(self.random.randrange(16)), f"{self.format_load()} + 1"])
        bits = f"({bits}) & 0x0F0F0F0F | 0x30303030"  # never part of a NaN, whose bits a device may change
        value = f"asfloat({bits})" if element == "float" else f"{element}({bits})"
        index, size = self.format_index(element), ELEMENTS[element][1]
        return (
            f"{name}.Store<{element}>(({index}) * {size}, {value});"
            if "Byte" in buffer_type
            else f"{name}[{index}] = {value};"
        )

    def format_statement(self, depth):
        match self.random.randrange(10 if depth else 8):
            case 0 | 1 | 2:
                return f"digest = digest * 31 + {self.format_load()};"
            case 3 | 4 | 5:
                return self.format_store()
            case 6:
                return f"saved = {self.format_load()};"
            case 7:
                return f"InterlockedXor(Memory[{self.format_index('uint')}], 0x01020304);"
            case 8:
                condition = self.random.choice(["zero == 0", "invocation % 2 == 0", f"{self.format_load()} % 2 == 0"])
                return f"if ({condition}) {{\n{self.format_block(depth - 1)}\n}}"
            case _:
                self.counters.append(counter := f"i{depth}")
                end, body = self.random.choice(["3", "3 + zero", "invocation % 4"]), self.format_block(depth - 1)
                self.counters.pop()
                return f"for (uint {counter} = 0; {counter} < {end}; {counter}++) {{\n{body}\n}}"

    def format_block(self, depth):
        return "\n".join(self.format_statement(depth) for _ in range(self.random.randint(1, 4)))
