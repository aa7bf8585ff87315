"""Finds the 8-bit and 16-bit types that need only a storage capability, not an arithmetic one.

SPV_KHR_8bit_storage and SPV_KHR_16bit_storage allow such a type in buffers and push constants, and allow a scalar or
vector of it to be loaded, stored and converted in width. The emitted instructions are checked against that list.
"""

from collections.abc import Iterator, Sequence

from coopdsl.spirv.assembler import Assembler, split_instructions
from coopdsl.spirv.generated.grammar import ENUMS, INSTRUCTIONS

_NARROW_TYPES = frozendict(Float16=("TypeFloat", 16), Int16=("TypeInt", 16), Int8=("TypeInt", 8))
_STORAGE_CAPABILITIES = ("StorageBuffer{}BitAccess", "UniformAndStorageBuffer{}BitAccess", "StoragePushConstant{}")
_STORAGE_CLASSES = {
    ENUMS["StorageClass"][name][0] for name in ("StorageBuffer", "PhysicalStorageBuffer", "Uniform", "PushConstant")
}
_AGGREGATE_DECLARATIONS = ("TypeArray", "TypeRuntimeArray", "TypeStruct")
_ALLOWED_INSTRUCTIONS = ("Load", "Store", "FConvert", "SConvert", "UConvert")


def find_unneeded_capabilities(assembler: Assembler) -> list[str]:
    """Return the declared arithmetic capabilities whose types a storage capability already covers."""
    return [
        capability
        for capability, (declaration, width) in _NARROW_TYPES.items()
        if capability in assembler.capabilities
        and any(pattern.format(width) in assembler.capabilities for pattern in _STORAGE_CAPABILITIES)
        and _is_storage_only(assembler, declaration, width)
    ]


def _is_storage_only(assembler: Assembler, declaration: str, width: int) -> bool:
    names = {opcode: name for name, opcode in assembler.opcodes.items()}
    value_types: set[int] = set()  # narrow scalars and vectors
    narrow_ids: set[int] = set()  # those types, the aggregates that contain them, and values of them
    for section in (assembler.declarations, assembler.functions):
        for opcode, operands in split_instructions(section):
            name = names[opcode]
            if name == declaration and operands[1] == width and (name == "TypeInt" or len(operands) == 2):
                value_types.add(operands[0])  # a float with a third operand has an encoding and its own capability
                narrow_ids.add(operands[0])
            elif narrow_ids.isdisjoint(operands) or narrow_ids.isdisjoint(_iterate_ids(name, operands)):
                continue
            elif name == "TypeVector" or name in _AGGREGATE_DECLARATIONS:
                narrow_ids.add(operands[0])
                if name == "TypeVector":
                    value_types.add(operands[0])
            elif name == "TypePointer" and operands[1] in _STORAGE_CLASSES:
                continue
            elif name not in _ALLOWED_INSTRUCTIONS:
                return False
            elif operands[0] in value_types:
                narrow_ids.add(operands[1])
            elif operands[0] in narrow_ids:  # a load of an aggregate
                return False
    return True


def _iterate_ids(name: str, operands: Sequence[int]) -> Iterator[int]:
    """Yield the operands that are ids, not literals. The last operand kind of an instruction may repeat."""
    kinds = INSTRUCTIONS[name][1]
    return (word for index, word in enumerate(operands) if kinds[min(index, len(kinds) - 1)].startswith("Id"))
