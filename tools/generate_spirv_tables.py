"""Writes coopdsl/spirv/grammar.py and features.py from SPIRV-Headers' grammar and the Vulkan registry.

Usage: python tools/generate_spirv_tables.py DIRECTORY_OF_SPIRV_CORE_GRAMMAR_JSON
"""

import json
import sys
from pathlib import Path

from vulkan_object import get_vulkan_object

from coopdsl.target.environment import EXT, EXTENSIONS, INTEL, NV2

OUTPUT = Path(__file__).parent.parent / "coopdsl" / "spirv" / "generated"
UNUSED_CLASSES = {"Image", "Pipe", "Device-Side_Enqueue", "Derivative", "Primitive", "Tensor", "Graph", "@exclude"}
KINDS = (
    "Capability AddressingModel MemoryModel ExecutionModel ExecutionMode StorageClass Decoration BuiltIn "
    "FPEncoding GroupOperation SourceLanguage MemoryAccess FunctionControl LoopControl SelectionControl "
    "CooperativeMatrixOperands CooperativeMatrixReduce TensorAddressingOperands "
    "FunctionParameterAttribute FPRoundingMode".split()
)
VALUE = ["IdResultType", "IdResult"]
ACCESS = ["IdRef?", "MemoryAccess?"]

# Missing from the published grammar: name -> (opcode, operands, capability).
ADDED_INSTRUCTIONS = {
    "CooperativeMatrixLoadCheckedINTEL": (6193, VALUE + ["IdRef"] * 6 + ACCESS, "CheckedInstructionsINTEL"),
    "CooperativeMatrixStoreCheckedINTEL": (6194, ["IdRef"] * 7 + ACCESS, "CheckedInstructionsINTEL"),
    "CooperativeMatrixConstructCheckedINTEL": (6195, VALUE + ["IdRef"] * 5, "CheckedInstructionsINTEL"),
    "CooperativeMatrixPrefetchINTEL": (6449, ["IdRef"] * 3 + ["LiteralInteger", "IdRef"] + ACCESS, "PrefetchINTEL"),
    "CooperativeMatrixGetElementCoordINTEL": (6440, VALUE + ["IdRef"] * 2, "InvocationInstructionsINTEL"),
    "CooperativeMatrixConvertUseEXT": (5293, VALUE + ["IdRef"], "ConversionsEXT"),
    "CooperativeMatrixGetCoordinateEXT": (5363, VALUE + ["IdRef"] * 2, "GetCoordinateEXT"),
}
ADDED_CAPABILITIES = {
    "CooperativeMatrixCheckedInstructionsINTEL": (6192, INTEL),
    "CooperativeMatrixPrefetchINTEL": (6411, INTEL),
    "PackedCooperativeMatrixINTEL": (6434, INTEL),
    "CooperativeMatrixInvocationInstructionsINTEL": (6435, INTEL),
    "CooperativeMatrixTF32ComponentTypeINTEL": (6436, INTEL),
    "CooperativeMatrixBFloat16ComponentTypeINTEL": (6437, INTEL),
    "CooperativeMatrixConversionsEXT": (5429, EXT),
    "CooperativeMatrixGetCoordinateEXT": (5438, EXT),
}
ADDED_ENUMERANTS = {
    "CooperativeMatrixOperands": {
        "MatrixAAndBTF32ComponentsINTEL": (0x20, "CooperativeMatrixTF32ComponentTypeINTEL"),
        "MatrixAAndBBFloat16ComponentsINTEL": (0x40, "CooperativeMatrixBFloat16ComponentTypeINTEL"),
        "MatrixCBFloat16ComponentsINTEL": (0x80, "CooperativeMatrixBFloat16ComponentTypeINTEL"),
        "MatrixResultBFloat16ComponentsINTEL": (0x100, "CooperativeMatrixBFloat16ComponentTypeINTEL"),
    },
    "Decoration": {"CooperativeMatrixTransposeEXT": (5440, "CooperativeMatrixConversionsEXT")},
    "CooperativeMatrixLayout": {
        "RowMajorKHR": (0, None),
        "ColumnMajorKHR": (1, None),
        "PackedINTEL": (2, "PackedCooperativeMatrixINTEL"),
    },
}
SHARED_WITH_EXT = {
    "CooperativeMatrixReductionsNV": "CooperativeMatrixReductionsEXT",
    "CooperativeMatrixPerElementOperationsNV": "CooperativeMatrixPerElementOperationsEXT",
}


def parse_entry(number, operands, item):
    major, _, minor = item.get("version", "1.0").partition(".")
    version = 0 if major == "None" else int(major) << 16 | int(minor) << 8
    extensions = tuple(name for name in item.get("extensions", ()) if name in EXTENSIONS)
    return number, tuple(operands), tuple(item.get("capabilities", ())), extensions, version


def get_operand_kinds(operands):
    return [operand["kind"] + operand.get("quantifier", "") for operand in operands]


def create_entry(number, operands, capability, extensions=()):
    return number, tuple(operands), (capability,) if capability else (), extensions, 0


def read_grammar(directory):
    core = json.loads((directory / "spirv.core.grammar.json").read_text())
    enums = {
        kind["kind"]: {
            item["enumerant"]: parse_entry(
                int(str(item["value"]), 0), get_operand_kinds(item.get("parameters", ())), item
            )
            for item in kind["enumerants"]
        }
        for kind in core["operand_kinds"]
        if kind["kind"] in KINDS
    }
    capabilities = enums["Capability"] = {
        name: entry for name, entry in enums["Capability"].items() if entry[3] or entry[4]
    }
    for name, (number, extension) in ADDED_CAPABILITIES.items():
        capabilities[name] = create_entry(number, (), "CooperativeMatrixKHR", (extension,))
    for name in SHARED_WITH_EXT:
        capabilities[name] = (*capabilities[name][:3], (NV2, EXT), 0)

    def filter_reachable(table):
        return {
            name: entry
            for name, entry in table.items()
            if any(capability in capabilities for capability in entry[2]) or not entry[2]
        }

    enums = {kind: table if kind == "Capability" else filter_reachable(table) for kind, table in enums.items()}
    for kind, table in ADDED_ENUMERANTS.items():
        enums.setdefault(kind, {}).update(
            {name: create_entry(number, (), capability) for name, (number, capability) in table.items()}
        )
    instructions = filter_reachable(
        {
            item["opname"][2:]: parse_entry(item["opcode"], get_operand_kinds(item.get("operands", ())), item)
            for item in core["instructions"]
            if item["class"] not in UNUSED_CLASSES
        }
    )
    for name, (number, operands, capability) in ADDED_INSTRUCTIONS.items():
        instructions[name] = create_entry(number, operands, f"CooperativeMatrix{capability}")
    extended = {}
    for name in ("GLSL.std.450", "OpenCL.std"):
        file = directory / f"extinst.{name.lower()}{'.100' * (name == 'OpenCL.std')}.grammar.json"
        extended[name] = {item["opname"]: item["opcode"] for item in json.loads(file.read_text())["instructions"]}
    masks = tuple(
        kind["kind"] for kind in core["operand_kinds"] if kind["category"] == "BitEnum" and kind["kind"] in KINDS
    )
    return instructions, enums, extended, masks


def read_features(capabilities):
    """For each capability, the (Vulkan extension or version, feature) pairs of which any one enables it."""
    registry = {item.name: item.enable for item in get_vulkan_object().spirv}
    features = {}
    for name in capabilities:
        enables = registry.get(SHARED_WITH_EXT.get(name, name), [])
        pairs = [
            (enable.requires.split(",")[-1] if enable.requires else "VK_VERSION_1_0", enable.feature)
            for enable in enables
            if enable.feature
        ]
        if pairs:
            features[name] = tuple(dict.fromkeys(pairs))
    return features


def format_table(rows, indent="    "):
    return "{\n" + "".join(f"{indent}{name!r}: {value!r},\n" for name, value in rows.items()) + indent[4:] + "}"


def main():
    instructions, enums, extended, masks = read_grammar(Path(sys.argv[1]))
    head = '"""{}\n\nGenerated by tools/generate_spirv_tables.py.\n"""\n\n# ruff: noqa: E501\n# fmt: off\n'
    enum_rows = "".join(f"    {kind!r}: {format_table(rows, ' ' * 8)},\n" for kind, rows in enums.items())
    (OUTPUT / "grammar.py").write_text(
        head.format("SPIR-V's numbers and requirements, from Khronos's SPIRV-Headers.")
        + "# Number, operand kinds, capabilities (any one), extensions (any one), "
        + "first version that has it (0: none).\n"
        + "Entry = tuple[int, tuple[str, ...], tuple[str, ...], tuple[str, ...], int]\n\n"
        + f"INSTRUCTIONS: dict[str, Entry] = {format_table(instructions)}\n"
        + f"ENUMS: dict[str, dict[str, Entry]] = {{\n{enum_rows}}}\n"
        + f"MASKS = {masks!r}\nEXTENDED: dict[str, dict[str, int]] = {format_table(extended)}\n"
    )
    (OUTPUT / "features.py").write_text(
        head.format("Vulkan features by capability, from Khronos's registry.")
        + "# Any one (extension or version, feature) enables the capability.\n"
        + f"FEATURES: dict[str, tuple[tuple[str, str], ...]] = {format_table(read_features(enums['Capability']))}\n"
    )


if __name__ == "__main__":
    main()
