"""Reads emitted modules using the specifications' numbers, independently of the compiler's tables."""

import struct

EXTENSION, CAPABILITY, CONSTANT, DECORATE = 10, 17, 43, 71


class SpirvReader:
    def __init__(self, kernel):
        words = struct.unpack(f"<{len(kernel.spirv) // 4}I", kernel.spirv)
        self.version = words[1]
        self.instructions = []
        offset = 5
        while offset < len(words):
            self.instructions.append((words[offset] & 0xFFFF, words[offset + 1 : offset + (words[offset] >> 16)]))
            offset += words[offset] >> 16
        self.opcodes = {opcode for opcode, _ in self.instructions}
        self.capabilities = {operands[0] for operands in self.find_all(CAPABILITY)}
        self.extensions = {struct.pack(f"<{len(o)}I", *o).rstrip(b"\0").decode() for o in self.find_all(EXTENSION)}
        self.constants = {operands[1]: operands[2] for operands in self.find_all(CONSTANT)}

    def find_all(self, opcode):
        return [operands for actual_opcode, operands in self.instructions if actual_opcode == opcode]

    def find_single(self, opcode):
        (operands,) = self.find_all(opcode)
        return operands

    def get_constant_values(self, ids):
        return [self.constants[id] for id in ids]
