"""Formats a module as text that spirv-as assembles back to the same instructions."""

import struct
from collections.abc import Iterator

from coopdsl.spirv.assembler import split_instructions
from coopdsl.spirv.generated.grammar import ENUMS, EXTENDED, INSTRUCTIONS, MASKS

_INSTRUCTIONS_BY_OPCODE = {entry[0]: (name, entry[1]) for name, entry in reversed(INSTRUCTIONS.items())}
_ENUMERANTS = {kind: {entry[0]: (name, entry) for name, entry in table.items()} for kind, table in ENUMS.items()}
_FLOAT_FORMATS = frozendict({16: ("<e", 9, 2.0**-14), 32: ("<f", 9, 2.0**-126), 64: ("<d", 17, 2.0**-1022)})
_PAIR_OPERAND_KINDS = {"PairLiteralIntegerIdRef": ["LiteralInteger", "IdRef"], "PairIdRefIdRef": ["IdRef", "IdRef"]}


def iterate_instructions(spirv: bytes) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the opcode and operands of each instruction after the module's five-word header."""
    return split_instructions(struct.unpack(f"<{len(spirv) // 4}I", spirv), 5)


def disassemble_module(spirv: bytes) -> str:
    """spirv-as lacks SPV_INTEL_joint_matrix, so its instructions are raw words, with their name in a comment."""
    disassembler = _Disassembler()
    lines: list[str] = []
    needs_raw_words = False
    for text, raw, is_variadic in reversed(
        [disassembler.format_instruction(*instruction) for instruction in iterate_instructions(spirv)]
    ):
        # spirv-as would parse raw words as further operands of a variadic instruction before them.
        needs_raw_words = not text or (needs_raw_words and is_variadic)
        lines.append(raw if needs_raw_words else text)
    return "\n".join(["; SPIR-V", f"; Version: {spirv[6]}.{spirv[5]}", "; Generator: coopc", *reversed(lines), ""])


class _Disassembler:
    def __init__(self) -> None:
        self.number_types: dict[int, tuple[str, tuple[int, ...]]] = {}
        self.instruction_sets: dict[int, dict[int, str]] = {}

    def format_instruction(self, opcode: int, operands: tuple[int, ...]) -> tuple[str, str, bool]:
        """Return the symbolic text (empty if spirv-as lacks it), the raw text, and whether operands may follow."""
        name, kinds = _INSTRUCTIONS_BY_OPCODE[opcode]
        operand_texts = list(self._format_operands(list(kinds), list(operands), operands))
        if name in ("TypeInt", "TypeFloat"):
            self.number_types[operands[0]] = name, operands[1:]
        elif name == "ExtInstImport":
            self.instruction_sets[operands[0]] = {
                number: word for word, number in EXTENDED.get(operand_texts[1].strip('"'), {}).items()
            }
        unknown = [
            word
            for text in (name, *operand_texts)
            if text[0] != '"'
            for word in text.split("|")
            if word.endswith("INTEL")
        ]
        # Ids stay symbolic, since spirv-as renumbers them.
        words = " ".join(
            text if text[0] == "%" else f"!{word}" for text, word in zip(operand_texts, operands, strict=False)
        )
        raw = f"{'':15}!{len(operands) + 1 << 16 | opcode} {words} ; Op{' '.join(dict.fromkeys([name, *unknown]))}"
        result = f"{operand_texts.pop(kinds.index('IdResult'))} = " if "IdResult" in kinds else ""
        text = f"{result:>15}{' '.join([f'Op{name}', *operand_texts])}"
        return "" if unknown else text, raw, bool(kinds) and kinds[-1][-1] in "?*"

    def _format_operands(self, kinds: list[str], words: list[int], operands: tuple[int, ...]) -> Iterator[str]:
        words.reverse()
        while words:
            kind = kinds[0][:-1] if kinds[0][-1] == "*" else kinds.pop(0).rstrip("?")
            if kind in _PAIR_OPERAND_KINDS:
                kinds[:0] = _PAIR_OPERAND_KINDS[kind]
            elif kind == "LiteralString":
                yield _format_string(words)
            elif kind == "LiteralContextDependentNumber":
                yield self._format_number(operands[0], operands[2:])
                return
            elif kind in ENUMS:
                word = words.pop()
                values = [1 << bit for bit in range(32) if word >> bit & 1] if kind in MASKS and word else [word]
                kinds[:0] = [parameter for value in values for parameter in _ENUMERANTS[kind][value][1][1]]
                yield "|".join(_ENUMERANTS[kind][value][0] for value in values)
            elif kind == "LiteralSpecConstantOpInteger":
                kinds.append("IdRef*")
                yield _INSTRUCTIONS_BY_OPCODE[words.pop()][0]
            elif kind == "LiteralExtInstInteger":
                word = words.pop()
                yield self.instruction_sets[operands[2]].get(word, str(word))
            else:
                yield f"{'%' * kind.startswith('Id')}{words.pop()}"

    def _format_number(self, type: int, words: tuple[int, ...]) -> str:
        name, (width, *type_operands) = self.number_types[type]
        bits = sum(word << 32 * index for index, word in enumerate(words)) & (1 << width) - 1
        if name == "TypeInt":
            return str(bits - (bits >> width - 1 << width) * type_operands[0])
        if not type_operands:  # a further operand is an FPEncoding
            code, digits, min_normal = _FLOAT_FORMATS[width]
            value = struct.unpack(code, bits.to_bytes(width // 8, "little"))[0]
            if value == 0 or min_normal <= abs(value) < float("inf"):
                return f"{value:.{digits}g}"
        return " ".join(f"!{word:#x}" for word in words)


def _format_string(words: list[int]) -> str:
    encoded = b""
    while not encoded.endswith(b"\0"):
        encoded += words.pop().to_bytes(4, "little")
    return '"' + encoded.rstrip(b"\0").decode().replace("\\", "\\\\").replace('"', '\\"') + '"'
