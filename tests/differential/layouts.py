"""Random kernels that read and write every scalar of a random struct, so that their results depend on its layout."""

import random

import numpy as np

from coopdsl.ir import types
from coopdsl.ir.layout import get_array_stride
from coopdsl.runtime.arguments.binding import collect_parameters
from tests.differential.programs import Program

LAYOUTS = ("", ", Std140DataLayout", ", Std430DataLayout", ", ScalarDataLayout", ", CDataLayout")
_SCALARS = ("uint", "float", "int", "half", "uint16_t", "uint8_t", "double", "uint64_t", "bool")


class LayoutProgram(Program):
    groups = (1, 1, 1)
    outputs = ("Seen", "Out")

    def make_arguments(self, kernel):
        # No byte makes a float infinite, NaN or subnormal.
        content = np.random.default_rng(self.seed).integers(0x10, 0x70, _get_buffer_size(kernel, "In"), np.uint8)
        return {
            "In": content,
            "Out": np.zeros(_get_buffer_size(kernel, "Out"), np.uint8),
            "Seen": np.zeros(1024, np.float64),
        }


def _get_buffer_size(kernel, name):
    """Arrays are oversized, in case another compiler's layout is larger."""
    type, _ = collect_parameters(kernel.module)[name]
    if isinstance(type, types.Struct):
        return kernel.reflection["bindings"][0]["size"]
    element = type.pointee if isinstance(type, types.Pointer) else type.element
    return 16 * get_array_stride(element, type.layout) if isinstance(element, types.Struct) else 1 << 15


def from_seed(seed):
    generator, structs, lines = random.Random(seed), {}, []
    for level in range(generator.randint(1, 3)):
        fields = [_create_field(generator, f"f{index}", structs) for index in range(generator.randint(1, 4))]
        lines.append(f"struct S{level} {{ {' '.join(declaration for declaration, _ in fields)} }};")
        structs[f"S{level}"] = [path for _, paths in fields for path in paths]
    (name, paths), layout = structs.popitem(), generator.choice(LAYOUTS)
    source, load, destination, store = generator.choice(
        [
            (f"StructuredBuffer<{name}{layout}>", "In[1]", f"RWStructuredBuffer<{name}{layout}>", "Out[1] = value;"),
            (f"ConstantBuffer<{name}{layout}>", "In", f"RWStructuredBuffer<{name}>", "Out[1] = value;"),
            ("ByteAddressBuffer", f"In.Load<{name}>(at)", "RWByteAddressBuffer", "Out.Store(at, value);"),
            (f"uniform {name}*", "In[1]", f"uniform {name}*", "Out[1] = value;"),
        ]
    )
    lines += [f"{source} In;", f"{destination} Out;", "RWStructuredBuffer<double> Seen;"]
    lines += ['[shader("compute")] [numthreads(1, 1, 1)] void main()', "{"]
    # At a constant offset, slangc reads three-vectors from the wrong bytes.
    lines += ["    uint at = 8 + uint(Seen[0]);", f"    {name} value = {load};"]
    aggregate = generator.choice(["value", load])
    lines += [f"    Seen[{index}] = double({aggregate}{path});" for index, path in enumerate(paths[:1024])]
    # When it copies a struct, slangc does not normalise non-zero bool values.
    lines += [f"    value{path} = Seen[1023] >= 0 ? value{path} : false;" for path in paths if "_bool" in path]
    return LayoutProgram("\n".join([*lines, f"    {store}", "}", ""]), seed)


def _create_field(generator, name, structs):
    """Return the field's declaration, and the access path of each scalar in it."""
    kind, scalar = generator.randrange(6), generator.choice(_SCALARS)
    rows, columns = generator.randint(2, 4), generator.randint(2, 4)
    if kind == 0 and structs:
        type, paths = generator.choice(list(structs.items()))
    elif kind == 1:
        qualifier = generator.choice(["", "row_major ", "column_major "])
        type = f"{qualifier}{generator.choice(['float', 'half'])}{rows}x{columns}"
        paths = [f"[{row}][{column}]" for row in range(rows) for column in range(columns)]
    elif kind < 4:
        type, paths = f"{scalar}{rows}", [f".{axis}" for axis in "xyzw"[:rows]]
    else:
        type, paths = scalar, [""]
    name += "_bool" * type.startswith("bool")
    length = generator.choice([0, 0, 0, 1, 2, 3])
    indices = [f"[{index}]" for index in range(length)] or [""]
    declaration = f"{type} {name}{f'[{length}]' if length else ''};"
    return declaration, [f".{name}{index}{path}" for index in indices for path in paths]
