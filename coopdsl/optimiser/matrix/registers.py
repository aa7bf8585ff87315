"""Estimates the register use of matrices, and says which types and accesses are native on the device."""

from functools import cached_property
from math import prod

from coopdsl.ir import Module, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.ops import Op
from coopdsl.ir.types import Array, CoopMat, Type
from coopdsl.target.context import PassContext
lazy from coopdsl.target.matrix_support import MatrixSupport

_DEFAULT_SUBGROUP_SIZE = 32


class RegisterModel:
    def __init__(self, module: Module, context: PassContext) -> None:
        self.module = module
        self.options = context.options
        self.capabilities = context.capabilities

    @cached_property
    def device(self) -> MatrixSupport | None:
        options = self.options
        if options.device is None:
            return None
        return MatrixSupport(options.device, self.capabilities, self.module, options.choices)

    def is_native(self, type: Type) -> bool:
        """Return False for a matrix that device lowering will split into fragments or scalars."""
        return not isinstance(type, CoopMat) or not self.device or self.device.has_type(type)

    def estimate_register_count(self, type: Type) -> int:
        """Estimate the 32-bit registers per invocation that the matrices in a value of `type` occupy."""
        if isinstance(type, Array):
            return (type.length or 0) * self.estimate_register_count(type.element)
        if not isinstance(type, CoopMat):
            return sum(map(self.estimate_register_count, type.get_component_types()))
        module, profile = self.module, self.options.device
        if type.scope is MemoryScope.WORKGROUP:
            invocation_count = prod(module.get_workgroup_size())
        else:
            default_size = profile.subgroup_sizes[0] if profile else _DEFAULT_SUBGROUP_SIZE
            invocation_count = module.subgroup_size or default_size
        return -(-type.rows * type.columns * type.element.size // (4 * invocation_count))


def list_versioned_ops(module: Module, context: PassContext) -> list[Op]:
    """Return the access ops whose bounds the driver checks. Device lowering versions the others itself."""
    capabilities, summary = context.capabilities, context.get_summary(module)
    access_ops = [ops.MAT_LOAD, ops.MAT_STORE] if summary.has_checked_accesses and capabilities.has_joint_matrix else []
    if capabilities.has_tensor_addressing:
        access_ops += summary.ops & {ops.TENSOR_LOAD, ops.TENSOR_STORE}
    is_enabled = access_ops and context.options.choices.get("version", 1)
    return access_ops if is_enabled and all(map(RegisterModel(module, context).is_native, summary.matrix_types)) else []
