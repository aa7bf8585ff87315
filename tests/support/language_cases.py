"""The programs in tests/data/language: each file holds several, each under a `//// name` line."""

import re

from tests.support.compilation import ROOT

LANGUAGE_DIRECTORY = ROOT / "tests" / "data" / "language"

# A program defines `test()`. `one` is 1, but only at run time, so that not everything is folded.
HARNESS = """
RWStructuredBuffer<double> observed;
static int one;
static int recorded = 0;
void record(double line, double actual, double expected)
{
    observed[recorded + 1] = line; observed[recorded + 2] = actual; observed[recorded + 3] = expected; recorded += 3;
}
[numthreads(1, 1, 1)] void main() { one = int(observed[0]); test(); }
"""
EXPECT_MACRO = "#define EXPECT(actual, expected) record(__LINE__, double(actual), double(expected))\n"


def read_sections(name):
    fields = re.split(
        r"^//// (.*)\n", (LANGUAGE_DIRECTORY / f"{name}.slang").read_text(encoding="utf-8"), flags=re.MULTILINE
    )
    return dict(zip(fields[1::2], fields[2::2], strict=True))


def read_programs():
    files = ("preprocessor", "expressions", "statements", "functions", "types", "abstractions")
    return {title: EXPECT_MACRO + text + HARNESS for file in files for title, text in read_sections(file).items()}


def read_host_interface(spirv):
    """Return the field offsets of each binding and push-constant block in `spirv`, and the specialization ids."""
    words = memoryview(spirv).cast("I").tolist()
    definitions, decorations, offsets, names, variables, index = {}, {}, {}, {}, [], 5
    while index < len(words):
        opcode, operands = words[index] & 0xFFFF, words[index + 1 : index + (words[index] >> 16)]
        index += words[index] >> 16
        if opcode in (28, 29, 30, 32):  # arrays, structs and pointers
            definitions[operands[0]] = opcode, operands[1:]
        elif opcode == 71:
            decorations[operands[0], operands[1]] = operands[2:3]
        elif opcode == 72 and operands[2] in (7, 35):  # MatrixStride, Offset
            offsets[tuple(operands[:3])] = operands[3]
        elif opcode == 5:
            names[operands[0]] = b"".join(w.to_bytes(4, "little") for w in operands[1:]).rstrip(b"\0").decode()
        elif opcode == 59 and operands[2] in (2, 9, 12):
            variables.append(operands)

    def collect_offsets(type, start):
        """Return the byte offset of each field of `type`, and of each array's second element."""
        opcode, components = definitions.get(type, (0, []))
        if opcode == 30:
            starts = [start + offsets.get((type, member, 35), 0) for member in range(len(components))]
            columns = {first + offsets.get((type, member, 7), 0) for member, first in enumerate(starts)}
            return columns.union(*map(collect_offsets, components, starts, strict=False))
        if opcode in (28, 29):
            return collect_offsets(components[0], start) | {start + stride for stride in decorations.get((type, 6), [])}
        return {start}

    interface = {}
    for pointer, variable, storage in variables:
        slot = "push" if storage == 9 else f"{decorations[variable, 34][0]}.{decorations[variable, 33][0]}"
        slot += " " + re.split("[._]", names[variable])[-1] if storage == 12 else ""
        interface[slot] = sorted(collect_offsets(definitions[pointer][1][1], 0))
    ids = sorted(value[0] for (_, decoration), value in decorations.items() if decoration == 1)
    return dict(sorted(interface.items())) | ({"ids": ids} if ids else {})
