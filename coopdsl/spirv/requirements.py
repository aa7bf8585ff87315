"""The device features and pipeline state that a module requires of its host."""

from collections.abc import Sequence
from math import prod

from coopdsl.ir import Module, get_matrix_type, ops, walk_block
from coopdsl.spirv.generate import Binary
from coopdsl.spirv.generated.features import FEATURES
lazy from coopdsl.target.profile import Profile, find_profile, list_profile_names


def collect_features(module: Module, binary: Binary) -> list[str]:
    """Return every Vulkan feature that creating the module's pipeline needs."""
    features, device = collect_instruction_features(binary), binary.device
    subgroup_size = get_assumed_subgroup_size(module, binary)
    if binary.matrix_types:
        profiles = [device] if device else list(map(find_profile, list_profile_names()))
        if requires_flexible_dimensions(module, binary, profiles):
            features.append("cooperativeMatrixFlexibleDimensions")
    if subgroup_size and (device is None or device.pins_subgroup_size):
        features.append("subgroupSizeControl")
    if requires_full_subgroups(module, binary, subgroup_size):
        features.append("computeFullSubgroups")
    return sorted(features)


def collect_instruction_features(binary: Binary) -> list[str]:
    """Of several features that enable a capability, return the one that the emitter named, else the first."""
    features = dict.fromkeys(binary.features)
    for capability in binary.capabilities:
        choices = [feature for _, feature in FEATURES.get(capability, ())]
        if choices and features.keys().isdisjoint(choices):
            features[choices[0]] = None
    return sorted(features)


def get_assumed_subgroup_size(module: Module, binary: Binary) -> int | None:
    """Return the subgroup size that the checks assumed for wave operations; the driver may default to another."""
    device = binary.device
    if module.subgroup_size or device is None or not any("Group" in name for name in binary.capabilities):
        return module.subgroup_size
    if device.name == "generic":  # this profile matches any device
        return None
    width = module.get_workgroup_size()[0]
    return next((size for size in device.subgroup_sizes if width % size == 0), device.subgroup_sizes[0])


def requires_full_subgroups(module: Module, binary: Binary, subgroup_size: int | None) -> bool:
    """Vulkan allows the flag only if the workgroup's X dimension is a multiple of the subgroup size."""
    if subgroup_size:
        return module.get_workgroup_size()[0] % subgroup_size == 0
    return bool(binary.matrix_types)


def requires_flexible_dimensions(module: Module, binary: Binary, profiles: Sequence[Profile]) -> bool:
    """Return whether some of `profiles` support the module's matrices, but none with only its fixed shapes."""
    if not binary.matrix_types:
        return False
    invocation_count = prod(module.get_workgroup_size())
    multiply_adds = {
        (tuple(map(get_matrix_type, (inst.left, inst.right, inst.addend, inst))), inst.is_saturating)
        for inst in walk_block(module.entry.body)
        if inst.op is ops.MAT_MULADD
    }

    def can_run_module(profile: Profile) -> bool:
        return all(profile.has_type(type, invocation_count) for type in binary.matrix_types) and all(
            profile.has_multiply_add(list(types), saturating, invocation_count) for types, saturating in multiply_adds
        )

    candidates = list(filter(can_run_module, profiles))
    return bool(candidates) and not any(
        can_run_module(Profile({**profile.data, "flexible": []})) for profile in candidates
    )
