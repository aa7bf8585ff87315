"""Runs SPIRV-Tools' validator."""

import re
import shutil
import struct
import subprocess
from functools import cache

from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.source import Span
from coopdsl.spirv.disassembler import iterate_instructions
from coopdsl.spirv.generate import Binary
from coopdsl.spirv.generated.grammar import ENUMS, INSTRUCTIONS
from coopdsl.target.environment import INTEL, Target

_MIN_VALIDATOR_VERSION = (2026, 4)
_INSTALL_HELP = (
    f"install SPIRV-Tools {_MIN_VALIDATOR_VERSION[0]}.{_MIN_VALIDATOR_VERSION[1]} or later "
    "(conda-forge: `spirv-tools`), and put it on the PATH"
)
_LAYOUT_FLAGS = {
    "scalarBlockLayout": "--scalar-block-layout",
    "uniformBufferStandardLayout": "--uniform-buffer-standard-layout",
}


@cache
def _check_validator_version(validator: str) -> str:
    try:
        match = re.search(rb"(\d{4})\.(\d+)", subprocess.run([validator, "--version"], capture_output=True).stdout)
    except OSError:
        match = None
    if not match:
        return "does not run"
    return f"{match[0].decode()} is too old" if (int(match[1]), int(match[2])) < _MIN_VALIDATOR_VERSION else ""


def validate_binary(binary: Binary, target: Target, span: Span) -> list[Diagnostic]:
    validator = shutil.which("spirv-val") or ""
    if reason := _check_validator_version(validator) if validator else "is missing":
        return [
            Diagnostic("no-validator", f"cannot validate: SPIRV-Tools' `spirv-val` {reason}", span, help=_INSTALL_HELP)
        ]
    spirv, unchecked = _strip_intel_instructions(binary.spirv) if INTEL in binary.extensions else (binary.spirv, [])
    # The validator's OpenCL environments stop at SPIR-V 1.2.
    environment = f"spv1.{binary.version >> 8 & 0xFF}" if target.is_opencl else target.environment
    flags = [flag for feature, flag in _LAYOUT_FLAGS.items() if feature in binary.features]
    result = subprocess.run([validator, "--target-env", environment, *flags, "-"], input=spirv, capture_output=True)
    diagnostics = []
    if result.returncode:
        summary, *details = (result.stderr + result.stdout).decode("utf-8", "replace").strip().splitlines() or [""]
        help_text = "this is a bug in coopc; please report it, with the program"
        diagnostics.append(
            Diagnostic(
                "invalid-spirv", f"spirv-val rejects the module: {summary}", span, notes=details[:6], help=help_text
            )
        )
    if unchecked:
        message = f"spirv-val does not support {INTEL}, so these were not checked: {', '.join(unchecked)}"
        diagnostics.append(
            Diagnostic("not-validated", message, span, notes=["the rest of the module was checked without them"])
        )
    return diagnostics


def _strip_intel_instructions(spirv: bytes) -> tuple[bytes, list[str]]:
    """Return the module with `OpUndef` for each INTEL instruction, and the names of the removed tokens."""
    opcodes = {
        entry[0]: (f"Op{name}", "IdResult" in entry[1]) for name, entry in INSTRUCTIONS.items() if "INTEL" in name
    }
    capabilities = {entry[0]: name for name, entry in ENUMS["Capability"].items() if INTEL in entry[3]}
    words = list(struct.unpack_from("<5I", spirv))
    removed: dict[str, None] = {}
    for opcode, operands in iterate_instructions(spirv):
        if opcode == INSTRUCTIONS["Capability"][0] and operands[0] in capabilities:
            removed[capabilities[operands[0]]] = None
            operands = (ENUMS["Capability"]["CooperativeMatrixKHR"][0],)
        elif opcode == INSTRUCTIONS["CooperativeMatrixMulAddKHR"][0] and len(operands) > 5:
            operands = (*operands[:5], operands[5] & 0x1F)
        elif opcode in opcodes:
            name, has_result = opcodes[opcode]
            removed[name] = None
            if not has_result:
                continue
            opcode, operands = INSTRUCTIONS["Undef"][0], operands[:2]
        words += [len(operands) + 1 << 16 | opcode, *operands]
    return struct.pack(f"<{len(words)}I", *words), list(removed)
