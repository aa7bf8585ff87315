"""Checks a kernel against a device's capabilities. A driver may crash or miscompute on a module that exceeds them."""

from collections.abc import Collection, Sequence
from math import prod

from coopdsl.diagnostics import RunError
from coopdsl.diagnostics.source import Span
from coopdsl.ir import get_matrix_type, ops, walk_block
from coopdsl.ir.enums import MemoryScope
from coopdsl.runtime.device_selection import check_workgroup, make_run_error
from coopdsl.runtime.vulkan import bindings as vk
from coopdsl.runtime.vulkan.physical_device import PhysicalDevice
from coopdsl.spirv.requirements import collect_instruction_features, requires_flexible_dimensions
from coopdsl.target.environment import MATRIX_EXTENSIONS, SPIRV_VERSIONS
lazy from coopdsl.compiler.compiled_module import CompiledModule

_SUBGROUP_OPERATIONS = {
    "GroupNonUniform": vk.SUBGROUP_FEATURE_BASIC_BIT,
    "GroupNonUniformVote": vk.SUBGROUP_FEATURE_VOTE_BIT,
    "GroupNonUniformArithmetic": vk.SUBGROUP_FEATURE_ARITHMETIC_BIT,
    "GroupNonUniformBallot": vk.SUBGROUP_FEATURE_BALLOT_BIT,
    "GroupNonUniformShuffle": vk.SUBGROUP_FEATURE_SHUFFLE_BIT,
    "GroupNonUniformShuffleRelative": vk.SUBGROUP_FEATURE_SHUFFLE_RELATIVE_BIT,
    "GroupNonUniformClustered": vk.SUBGROUP_FEATURE_CLUSTERED_BIT,
    "GroupNonUniformQuad": vk.SUBGROUP_FEATURE_QUAD_BIT,
}
_RECOMPILE_HELP = "compile it for this device with `--device auto`, or with no device, so that `run` recompiles it"


def check_kernel(
    physical: PhysicalDevice,
    features: Collection[str],
    kernel: CompiledModule,
    size: Sequence[int],
    subgroup_size: int | None,
) -> int:
    """Return the subgroup size that `kernel` will run with, or raise RunError."""
    binary, profile, span = kernel.binary, physical.profile, kernel.module.entry.span
    if binary.version > SPIRV_VERSIONS[f"vulkan1.{physical.minor_version}"]:
        message = (
            f"{physical.name} has Vulkan 1.{physical.minor_version}, too old for SPIR-V 1.{binary.version >> 8 & 0xFF}"
        )
        raise make_run_error(
            "device-lacks", message, span, f"compile with `--target-env vulkan1.{physical.minor_version}`"
        )
    extensions = [name for name in binary.extensions if name in MATRIX_EXTENSIONS and name not in profile.extensions]
    # Reflection's list is for the kernel's own profile; these three depend on the device that runs it.
    required_features = collect_instruction_features(binary)
    if requires_flexible_dimensions(kernel.module, binary, [profile]):
        required_features.append("cooperativeMatrixFlexibleDimensions")
    if binary.matrix_types and binary.version < 0x10600:
        required_features.append("computeFullSubgroups")
    if (subgroup_size or binary.matrix_types) and len(physical.subgroup_sizes) > 1:
        required_features.append("subgroupSizeControl")
    missing = extensions + [name for name in required_features if name not in features]
    missing += [
        name for name in binary.capabilities if _SUBGROUP_OPERATIONS.get(name, 0) & ~physical.subgroup_operations
    ]
    missing = missing or physical.find_unsupported_capabilities(binary.capabilities)
    if missing:
        is_matrix_feature = extensions or any("Matrix" in name for name in missing)
        message = f"{physical.name} lacks {', '.join(missing)}, which the kernel needs"
        raise make_run_error("device-lacks", message, span, _RECOMPILE_HELP if is_matrix_feature else "")
    shared_bytes = kernel.reflection["shared_bytes"]
    if any(type.scope is MemoryScope.WORKGROUP for type in binary.matrix_types):
        shared_bytes += profile.reserved_shared_bytes
    check_workgroup(profile, size, physical.limits.maxComputeWorkGroupSize, shared_bytes, span)
    _check_matrices(physical, kernel, prod(size))
    return _select_subgroup_size(physical, kernel, size, subgroup_size)


def _check_matrices(physical: PhysicalDevice, kernel: CompiledModule, invocations: int) -> None:
    profile = physical.profile
    supported = [
        f"{f.m}x{f.n}x{f.k} of {f.a} to {f.result}{' and its multiples' * f.flexible}"
        for f in profile.iter_usable_fragments(invocations)
    ]

    def make_unsupported_error(description: str, span: Span) -> RunError:
        notes = [f"it has {'; '.join(dict.fromkeys(supported))}"] if supported else []
        return make_run_error("device-lacks", f"{physical.name} has no {description}", span, _RECOMPILE_HELP, notes)

    instructions = list(walk_block(kernel.module.entry.body)) if kernel.binary.matrix_types else []
    for type in kernel.binary.matrix_types:
        if not profile.has_type(type, invocations):
            spans = (inst.span for inst in instructions if inst.type is type)
            raise make_unsupported_error(f"matrix `{type}`", next(spans, kernel.module.entry.span))
    for inst in instructions:
        if inst.op is ops.MAT_MULADD:
            a, b, c, result = matrices = list(map(get_matrix_type, (inst.left, inst.right, inst.addend, inst)))
            if not profile.has_multiply_add(matrices, inst.is_saturating, invocations):
                operands = f"{a.element} x {b.element} + {c.element} to {result.element}"
                description = (
                    f"{'saturating ' * inst.is_saturating}{a.rows}x{b.columns}x{a.columns} multiply-add of {operands}"
                )
                raise make_unsupported_error(description, inst.span)


def _select_subgroup_size(
    physical: PhysicalDevice, kernel: CompiledModule, size: Sequence[int], requested: int | None
) -> int:
    span = kernel.module.entry.span
    supported = (physical.profile if kernel.binary.matrix_types else physical).subgroup_sizes
    size_list = " or ".join(map(str, supported))
    if requested and requested not in supported:
        help_text = f"compile with `--subgroup-size {supported[0]}`"
        raise make_run_error(
            "device-lacks", f"{physical.name} has subgroups of {size_list}, not {requested}", span, help_text
        )
    sizes = [requested] if requested else supported
    pinnable = [candidate for candidate in sizes if physical.can_require_subgroup_size(candidate, prod(size))]
    if not pinnable and len(supported) > 1 and (requested or kernel.binary.matrix_types):
        message = (
            f"{physical.name} allows at most {physical.max_subgroup_count} subgroups of a fixed size per workgroup"
        )
        raise make_run_error("device-lacks", message, span)
    sizes = pinnable or sizes
    dividing = [candidate for candidate in sizes if size[0] % candidate == 0]
    if kernel.binary.matrix_types and not dividing:
        message = f"matrices need full subgroups, but X size {size[0]} is not a multiple of {requested or size_list}"
        raise make_run_error("device-lacks", message, span)
    return dividing[0] if kernel.binary.matrix_types else sizes[0]
