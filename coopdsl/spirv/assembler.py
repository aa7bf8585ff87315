"""Assembles a module's words, and derives its capabilities, extensions and version from the instructions."""

import struct
from collections.abc import Iterable, Iterator, Sequence

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import NO_SPAN
from coopdsl.spirv.generated.grammar import ENUMS, EXTENDED, INSTRUCTIONS, Entry
from coopdsl.target.environment import EXT, NV2, NV_TENSORS, Target

MAGIC = 0x07230203
_MAX_WORDS = 0xFFFF
_MAX_IDS = 0x3FFFFF
_MIN_KERNEL_VERSION = 0x10200
# The grammar does not record the versions that extensions themselves require.
_EXTENSION_VERSIONS = {NV2: 0x10600, NV_TENSORS: 0x10600, EXT: 0x10300, "SPV_KHR_cooperative_matrix": 0x10300}


def encode_string(text: str) -> list[int]:
    encoded = text.replace("\0", "\ufffd").encode("utf-8", "replace")
    encoded += bytes(4 - len(encoded) % 4)
    return list(struct.unpack(f"<{len(encoded) // 4}I", encoded))


def split_instructions(words: Sequence[int], offset: int = 0) -> Iterator[tuple[int, tuple[int, ...]]]:
    """Yield the opcode and operands of each instruction in `words`, starting at `offset`."""
    while offset < len(words):
        end = offset + (words[offset] >> 16)
        yield words[offset] & 0xFFFF, tuple(words[offset + 1 : end])
        offset = end


class Assembler:
    """`span` and `error_context` identify the operation being emitted, for errors about missing target features."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self.version = _MIN_KERNEL_VERSION if target.is_opencl else target.max_spirv_version
        self.span = NO_SPAN
        self.error_context = "this operation"
        self.capabilities: dict[str, None] = {}
        self.extensions: dict[str, None] = {}
        self.imports: list[int] = []
        self.header: list[int] = []  # the memory model, the entry point and its modes
        self.strings: list[int] = []
        self.names: list[int] = []
        self.decorations: list[int] = []
        self.declarations: list[int] = []
        self.functions: list[int] = []
        self._id_bound = 1
        self.opcodes: dict[str, int] = {}  # of the instructions that the module uses
        self._implied_capabilities: set[str] = set()
        self._interned_ids: dict[tuple[object, ...], int] = {}

    def allocate_id(self) -> int:
        self._id_bound += 1
        return self._id_bound - 1

    def get_opcode(self, name: str) -> int:
        return self.opcodes.setdefault(name, self._require_entry(INSTRUCTIONS[name]))

    def write_instruction(self, section: list[int], name: str, operands: Sequence[int]) -> None:
        opcode = self.opcodes.get(name) or self.get_opcode(name)
        if len(operands) >= _MAX_WORDS:
            raise create_error("limit", f"this needs a SPIR-V instruction of more than {_MAX_WORDS:,} words", self.span)
        section.append(len(operands) + 1 << 16 | opcode)
        section += operands

    def declare_unique(self, name: str, *operands: int, type: int = 0, distinct: object = None) -> int:
        """Return the id of a type or constant, declaring it once for each `distinct` key."""
        key = (name, type, operands, distinct)
        if key not in self._interned_ids:
            result = self._interned_ids[key] = self.allocate_id()
            self.write_instruction(self.declarations, name, [type, result, *operands] if type else [result, *operands])
        return self._interned_ids[key]

    def get_enumerant(self, kind: str, name: str) -> int:
        return self._require_entry(ENUMS[kind][name])

    def get_mask(self, kind: str, names: Iterable[str]) -> int:
        return sum(self.get_enumerant(kind, name) for name in names)

    def add_decoration(self, target: int, name: str, *operands: int) -> None:
        self.write_instruction(
            self.decorations, "Decorate", [target, self.get_enumerant("Decoration", name), *operands]
        )

    def add_member_decoration(self, target: int, member: int, name: str, *operands: int) -> None:
        self.write_instruction(
            self.decorations, "MemberDecorate", [target, member, self.get_enumerant("Decoration", name), *operands]
        )

    def add_debug_name(self, target: int, text: str) -> None:
        self.write_instruction(self.names, "Name", [target, *encode_string(text)])

    def get_string_id(self, text: str) -> int:
        return self._intern_string(self.strings, "String", text)

    def import_instruction_set(self, name: str) -> int:
        if name.startswith("NonSemantic") and self.version < 0x10600:
            self.require_extension(("SPV_KHR_non_semantic_info",))
        return self._intern_string(self.imports, "ExtInstImport", name)

    def _intern_string(self, section: list[int], instruction: str, text: str) -> int:
        if (instruction, text) not in self._interned_ids:
            self._interned_ids[instruction, text] = self.allocate_id()
            self.write_instruction(section, instruction, [self._interned_ids[instruction, text], *encode_string(text)])
        return self._interned_ids[instruction, text]

    def get_extended_instruction(self, library: str, name: str) -> tuple[int, int]:
        return self.import_instruction_set(library), EXTENDED[library][name]

    def require_capability(self, name: str) -> None:
        """Declare a capability that the grammar does not imply, such as one for a type's width or a storage class."""
        if name not in self.capabilities:
            self._enable_capability(ENUMS["Capability"][name])
            self.capabilities[name] = None

    def _enable_capability(self, capability: Entry) -> None:
        self._require_availability(capability)
        for name in capability[2]:
            self._implied_capabilities.add(name)
            self._enable_capability(ENUMS["Capability"][name])

    def require_extension(self, choices: tuple[str, ...]) -> None:
        name = next(filter(self.target.has_extension, choices), None)
        if name is None:
            raise self.target.make_missing_extension_error(choices, self.error_context, self.span)
        self.require_version(_EXTENSION_VERSIONS.get(name, 0), name)
        self.extensions[name] = None

    def require_version(self, version: int, extension: str = "") -> None:
        if version > self.target.max_spirv_version:
            requirement = f"SPIR-V 1.{version >> 8 & 0xFF}"
            if extension:
                requirement = f"{extension} and therefore {requirement}"
            message = f"{self.error_context} needs {requirement}, which `{self.target.environment}` lacks"
            raise create_error("target-env", message, self.span, help="use `--target-env vulkan1.3` or later")
        self.version = max(self.version, version)

    def _require_entry(self, entry: Entry) -> int:
        capabilities = entry[2]
        if capabilities and not any(
            name in self.capabilities or name in self._implied_capabilities for name in capabilities
        ):
            self.require_capability(capabilities[0])
        self._require_availability(entry)
        return entry[0]

    def _require_availability(self, entry: Entry) -> None:
        _, _, _, extensions, version = entry
        if extensions and not 0 < version <= self.version:
            self.require_extension(extensions)
        elif version > self.version:
            self.require_version(version)

    def to_bytes(self) -> bytes:
        if self._id_bound > _MAX_IDS:
            raise create_error("limit", f"the module needs more than {_MAX_IDS:,} SPIR-V ids", self.span)
        words = [MAGIC, self.version, 0, self._id_bound, 0]
        for name in self.capabilities:
            self.write_instruction(words, "Capability", [ENUMS["Capability"][name][0]])
        for name in self.extensions:
            self.write_instruction(words, "Extension", encode_string(name))
        for section in (self.imports, self.header, self.strings, self.names, self.decorations, self.declarations):
            words += section
        return struct.pack(f"<{len(words) + len(self.functions)}I", *words, *self.functions)
