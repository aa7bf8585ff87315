"""What a module may use: its environment and the allowed extensions."""

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.diagnostics.source import Span

# Vulkan gets the newest version that the environment has; OpenCL the oldest that the module needs.
SPIRV_VERSIONS = {
    "vulkan1.1": 0x10300,
    "vulkan1.2": 0x10500,
    "vulkan1.3": 0x10600,
    "vulkan1.4": 0x10600,
    "opencl": 0x10600,
}

KHR = "SPV_KHR_cooperative_matrix"
NV2 = "SPV_NV_cooperative_matrix2"
NV_TENSORS = "SPV_NV_tensor_addressing"
EXT = "SPV_EXT_cooperative_matrix_maintenance1"
INTEL = "SPV_INTEL_joint_matrix"
BFLOAT16 = "SPV_KHR_bfloat16"
FLOAT8 = "SPV_EXT_float8"
FLOAT_CONTROLS = "SPV_KHR_float_controls"

MATRIX_EXTENSIONS = (KHR, NV2, NV_TENSORS, EXT, INTEL, BFLOAT16, FLOAT8)  # the ones that a profile decides
EXTENSIONS = (
    *MATRIX_EXTENSIONS,
    "SPV_NV_cooperative_matrix_decode_vector",
    "SPV_INTEL_bfloat16_conversion",
    "SPV_INTEL_tensor_float32_conversion",
    "SPV_KHR_vulkan_memory_model",
    "SPV_KHR_physical_storage_buffer",
    "SPV_KHR_storage_buffer_storage_class",
    "SPV_KHR_8bit_storage",
    "SPV_KHR_16bit_storage",
    "SPV_KHR_non_semantic_info",
    FLOAT_CONTROLS,
    "SPV_EXT_descriptor_indexing",
    "SPV_EXT_shader_atomic_float_add",
    "SPV_EXT_shader_atomic_float16_add",
    "SPV_EXT_shader_atomic_float_min_max",
)
_DEVICE_HELP = "name a device with `--device`, and coopc lowers the operation for it"


class Target:
    def __init__(self, environment: str, extensions: frozenset[str]) -> None:
        self.environment = environment
        self.extensions = extensions
        self.is_opencl = environment == "opencl"
        self.max_spirv_version = SPIRV_VERSIONS[environment]

    def has_extension(self, extension: str) -> bool:
        return extension in self.extensions and extension != (EXT if self.is_opencl else INTEL)

    def make_missing_extension_error(self, extensions: tuple[str, ...], operation: str, span: Span) -> CompileAbort:
        """The error for something that needs one of `extensions`, none of which the target has."""
        usable = [name for name in extensions if name != (EXT if self.is_opencl else INTEL)]
        if not usable:
            message = f"{operation} needs {extensions[0]}, which `{self.environment}` does not have, or `--device`"
            return create_error("needs-device", message, span, help=_DEVICE_HELP)
        help_text = f"add `+{usable[0]}` to `--spirv-ext`, or name a device with `--device` to do without it"
        return create_error(
            "missing-extension",
            f"{operation} needs the extension {' or '.join(usable)}, which is not allowed",
            span,
            help=help_text,
        )


def make_device_required_error(operation: str, span: Span) -> CompileAbort:
    message = f"there is no instruction for {operation}, so it needs `--device`"
    return create_error("needs-device", message, span, help=_DEVICE_HELP)


def make_dynamic_resource_error(span: Span) -> CompileAbort:
    message = "which buffer or shared array this uses must be known at compile time"
    help_text = "branch around each use, or use an array of buffers or a pointer"
    return create_error("dynamic-resource", message, span, help=help_text)
