"""The valid subgroup sizes of a kernel, and the rule `subgroup-size`."""

from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.ir import Const, Module
lazy from coopdsl.target.profile import Profile

DEFAULT_SUBGROUP_SIZE = 32  # of the reference executor and of most devices
_COMMON_SIZES = (32, 16, 8, 4, 64)


def list_subgroup_sizes(module: Module, device: Profile | None, uses_matrices: bool) -> list[int]:
    """Return the valid sizes, the preferred first. Matrices need a size that divides the workgroup's X dimension."""
    if module.subgroup_size:
        return [module.subgroup_size]
    sizes = device.subgroup_sizes if device else _COMMON_SIZES
    divisors = [size for size in sizes if module.get_workgroup_size()[0] % size == 0]
    return divisors if divisors and (uses_matrices or device) else list(sizes)


def check_full_subgroups(module: Module, sink: DiagnosticSink) -> None:
    """Check a kernel that uses matrices. A size from a specialization constant is checked at run time."""
    subgroup_size, size_x = module.subgroup_size, module.local_size[0]
    if subgroup_size and module.declares_size and isinstance(size_x, Const) and size_x.value % subgroup_size:
        message = (
            f"matrices require full subgroups, but the workgroup's X size, {size_x.value}, "
            f"is not a multiple of the subgroup size, {subgroup_size}"
        )
        help_text = (
            f"make the first size in `numthreads` a multiple of {subgroup_size}, or specify another subgroup size"
        )
        sink.add(Diagnostic("subgroup-size", message, module.entry.span, help=help_text))
