"""What generated code may use, computed once from the target and the device's profile."""

from coopdsl.ir.types import BF16, SMALL_FLOATS
from coopdsl.target.environment import BFLOAT16, EXT, FLOAT8, FLOAT_CONTROLS, INTEL, KHR, NV2, NV_TENSORS, Target
lazy from coopdsl.target.profile import Profile

_SPIRV_1_6 = 0x10600


class Capabilities:
    """Without a profile, every feature of an allowed extension counts as present."""

    def __init__(self, target: Target, profile: Profile | None) -> None:
        def has_feature(name: str) -> bool:
            return profile is None or f"cooperativeMatrix{name}" in profile.features

        self.is_opencl = target.is_opencl
        self.has_float_controls = target.has_extension(FLOAT_CONTROLS)

        # Families of matrix instructions
        self.has_matrices = target.has_extension(KHR)
        self.has_nv_matrix2 = nv = target.has_extension(NV2) and target.max_spirv_version >= _SPIRV_1_6
        self.has_maintenance1 = target.has_extension(EXT)
        self.prefers_maintenance1 = ext = self.has_maintenance1 and not target.has_extension(NV2)
        self.has_joint_matrix = intel = target.has_extension(INTEL)

        # Types
        self.has_flexible_dimensions = nv and has_feature("FlexibleDimensions")
        self.has_workgroup_scope = nv and has_feature("WorkgroupScope")
        missing_floats = [
            type for type in SMALL_FLOATS if not target.has_extension(BFLOAT16 if type is BF16 else FLOAT8)
        ]
        # Small floats that are emitted as unsigned integers: those that the device lacks, and Intel's bf16.
        self.integer_float_types = missing_floats if profile else [BF16] * intel

        # Operations
        self.has_tensor_addressing = nv and target.has_extension(NV_TENSORS) and has_feature("TensorAddressing")
        self.has_block_loads = nv and has_feature("BlockLoads")
        self.has_use_conversions = (nv or ext) and has_feature("Conversions")
        self.has_combined_conversions = nv and has_feature("Conversions")  # of the use and the component at once
        self.has_reductions = (nv or ext) and has_feature("Reductions") and not target.is_opencl
        self.has_maps_with_coordinates = intel or ((nv or ext) and has_feature("PerElementOperations"))
        self.has_coordinates = intel or (self.has_maintenance1 and has_feature("GetCoordinate"))
