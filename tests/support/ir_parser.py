"""Parses the text that `coopdsl.ir.printer` writes, except struct, small matrix and tensor types and `printf`."""

import re
from enum import Enum
from typing import get_args

from coopdsl.diagnostics.source import NO_SPAN
from coopdsl.ir import FALSE, TRUE, Block, Function, Global, Inst, Module, Param, make_constant, make_number, ops, types
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.enums import AddressSpace, GlobalKind

SCALARS = {scalar.name: scalar for scalar in types.SCALARS}
SCOPES = {name: value for value, name in types.SCOPE_NAMES.items()}
USES = {name: value for value, name in types.USE_NAMES.items()}
GLOBAL = re.compile(r"(\w+) @(\w+): (.+?)(?: set (\d+) binding (\d+))?")
KERNEL = re.compile(r"kernel (\w+) threads\((.*)\) \{")
INSTRUCTION = re.compile(
    r"(?:(?P<name>%\w+) = )?(?P<op>\w+)(?:\[(?P<attribute>.*?)\])?(?P<operands>.*?)(?: : (?P<type>.*?))?"
    r"(?P<block> \{(?: \((?P<params>.*)\))?)?"
)


def split_list(text):
    """Split at the commas that are outside all brackets."""
    items, depth = [""], 0
    for character in text:
        depth += (character in "(<") - (character in ")>")
        if character == "," and not depth:
            items.append("")
        else:
            items[-1] += character
    return [item.strip() for item in items if item.strip()]


def parse_type(text):
    if match := re.fullmatch(r"(local|shared|storage|uniform|push) (.*)\*", text):
        space = AddressSpace(match[1])
        layout = None if space in (AddressSpace.LOCAL, AddressSpace.SHARED) else types.STD430
        return types.make_pointer_type(parse_type(match[2]), space, layout)
    if text.endswith("*"):
        return types.make_physical_pointer_type(parse_type(text[:-1]))
    if match := re.fullmatch(r"(.*?)\[(\d*)\]((?:\[\d*\])*)", text):
        return types.make_array_type(parse_type(match[1] + match[3]), int(match[2]) if match[2] else None)
    if match := re.fullmatch(r"(RW)?StructuredBuffer<(.*)>", text):
        return types.make_buffer_type(parse_type(match[2]), "structured", types.STD430, bool(match[1]))
    if match := re.fullmatch(r"CoopMat<(.*)>", text):
        element, scope, rows, columns, use = split_list(match[1])
        return types.make_coopmat_type(SCALARS[element], SCOPES[scope], int(rows), int(columns), USES[use])
    return SCALARS.get(text) or types.make_vector_type(SCALARS[text[:-1]], int(text[-1]))


def parse_module(text):
    """Values may have any names, such as `%sum`; the printer numbers them."""
    lines = iter(line for raw_line in text.splitlines() if (line := raw_line.partition("//")[0].strip()))
    parser = Parser(lines)
    module = Module(Function("", []))
    while not (kernel := KERNEL.fullmatch(line := next(lines))):
        kind, name, type_text, descriptor_set, binding = GLOBAL.fullmatch(line).groups()
        variable = parser.values[f"@{name}"] = Global(GlobalKind(kind), name, parse_type(type_text))
        variable.set, variable.binding = int(descriptor_set or 0), int(binding or 0)
        module.globals.append(variable)
    module.entry.name, module.declares_size = kernel[1], True
    module.local_size = [parser.parse_value(size) for size in split_list(kernel[2])]
    parser.parse_block(module.entry.body)
    return module


class Parser:
    def __init__(self, lines):
        self.lines = lines
        self.values = {"true": TRUE, "false": FALSE}

    def parse_block(self, block):
        """Return the line that closes the block."""
        while not (line := next(self.lines)).startswith("}"):
            block.append(self.parse_instruction(INSTRUCTION.fullmatch(line)))
        return line

    def parse_instruction(self, match):
        op = ops.BY_NAME[match["op"]]
        operands = [self.parse_value(operand) for operand in split_list(match["operands"])]
        attribute = self.parse_attribute(ops.get_attribute_class(op), op.attribute, match["attribute"] or "")
        result_type = parse_type(match["type"]) if match["type"] else types.VOID
        inst = self.values[match["name"]] = Inst(op, result_type, operands, attribute, NO_SPAN, None)
        if match["block"]:
            inst.blocks = [Block(), Block()] if op is ops.IF else [Block()]
            inst.blocks[0].params = [self.parse_parameter(text) for text in split_list(match["params"] or "")]
            if self.parse_block(inst.blocks[0]) == "} else {":
                self.parse_block(inst.blocks[1])
        return inst

    def parse_parameter(self, text):
        name, type_text = text.split(": ")
        self.values[name] = Param(parse_type(type_text))
        return self.values[name]

    def parse_value(self, text):
        if text in self.values:
            return self.values[text]
        if re.fullmatch(r"-?\d+", text):
            return make_number(types.I32, int(text))
        type_text, contents = re.fullmatch(r"([^(]+)\((.*)\)", text).groups()
        constant_type = parse_type(type_text)
        if isinstance(constant_type, types.Scalar):
            return make_number(constant_type, (float if constant_type.is_float else int)(contents))
        components = tuple(map(self.parse_value, split_list(contents)))
        return make_constant(
            constant_type, components[0] if isinstance(constant_type, types.CoopMat) else components or None
        )

    def parse_attribute(self, attribute_class, name, text):
        if alternatives := get_args(attribute_class):  # `X | None`
            return self.parse_attribute(alternatives[0], name, text) if text else None
        if hasattr(attribute_class, "_fields"):
            texts = {item.partition("=")[0]: item.rpartition("=")[2] for item in split_list(text)}
            fields = attribute_class.__annotations__.items()
            return attribute_class(*(self.parse_attribute(each, field, texts.get(field, "")) for field, each in fields))
        if issubclass(attribute_class, Enum):
            return attribute_class[text.upper()] if text else LoopHint.NONE
        parsers = {bool: name.__eq__, int: int, str: str, Inst: self.values.get, types.CoopMat: parse_type}
        return parsers[attribute_class](text) if attribute_class in parsers else None
