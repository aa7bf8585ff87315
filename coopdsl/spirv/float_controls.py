"""Adapts a finished module to a device that cannot preserve NaN, infinity and signed zero at every width."""

import struct
from collections.abc import Collection

from coopdsl.spirv.assembler import encode_string
from coopdsl.spirv.disassembler import iterate_instructions
from coopdsl.spirv.generate import Binary
from coopdsl.spirv.generated.grammar import ENUMS, INSTRUCTIONS
from coopdsl.target.environment import FLOAT_CONTROLS

_EXECUTION_MODE_NAME = "SignedZeroInfNanPreserve"


def restrict_float_controls(binary: Binary, supported_widths: Collection[int]) -> bytes:
    """Return the module without its execution modes for widths outside `supported_widths`."""
    unsupported_widths = set(binary.float_control_widths).difference(supported_widths)
    if not unsupported_widths:
        return binary.spirv
    removed_modes = {(ENUMS["ExecutionMode"][_EXECUTION_MODE_NAME][0], width) for width in unsupported_widths}
    removed_declarations = []
    if len(unsupported_widths) == len(binary.float_control_widths):
        removed_declarations = [
            (INSTRUCTIONS["Capability"][0], (ENUMS["Capability"][_EXECUTION_MODE_NAME][0],)),
            (INSTRUCTIONS["Extension"][0], tuple(encode_string(FLOAT_CONTROLS))),
        ]
    words = list(struct.unpack_from("<5I", binary.spirv))
    for opcode, operands in iterate_instructions(binary.spirv):
        is_removed_mode = opcode == INSTRUCTIONS["ExecutionMode"][0] and operands[1:] in removed_modes
        if not is_removed_mode and (opcode, operands) not in removed_declarations:
            words += [len(operands) + 1 << 16 | opcode, *operands]
    return struct.pack(f"<{len(words)}I", *words)
