"""The entry point of SPIR-V emission."""

from coopdsl.ir import Global, Module
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat
from coopdsl.spirv import arithmetic, control_flow, invocations, matrices, memory  # noqa: F401 (registers handlers)
from coopdsl.spirv.emitter import Emitter
from coopdsl.spirv.vulkan import VulkanEmitter
from coopdsl.target.context import PassContext
lazy from coopdsl.spirv.opencl import OpenCLEmitter


class Binary:
    """A module's bytes and its device requirements. `features` are those that no capability implies."""

    def __init__(self, emitter: Emitter) -> None:
        self.spirv = emitter.assembler.to_bytes()
        self.device = emitter.options.device
        self.version = emitter.assembler.version
        self.capabilities = list(emitter.assembler.capabilities)
        self.extensions = list(emitter.assembler.extensions)
        self.matrix_types: list[CoopMat] = emitter.declarations.matrix_types
        self.features = list(emitter.features)
        self.features += ["cooperativeMatrixWorkgroupScope"] * any(
            type.scope is MemoryScope.WORKGROUP for type in self.matrix_types
        )
        self.float_control_widths = emitter.float_control_widths
        self.padded_variables = emitter.padded_variables
        self.used_globals: set[Global] = set(emitter.global_ids)


def generate_spirv(module: Module, context: PassContext) -> Binary:
    emitter_class = OpenCLEmitter if context.capabilities.is_opencl else VulkanEmitter
    emitter = emitter_class(module, context)
    emitter.emit_module()
    return Binary(emitter)
