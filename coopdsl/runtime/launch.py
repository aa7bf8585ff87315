"""`Kernel.run`: selects the variant of a kernel for a back end, and runs it there."""

from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from copy import copy
from typing import Any

from coopdsl.diagnostics import CompileError, RunError, find_closest_name, format_suggestion
from coopdsl.diagnostics.codes import UNDEFINED_BEHAVIOUR
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.ir import Module
from coopdsl.runtime.arguments.binding import bind_arguments
from coopdsl.runtime.arguments.memory import make_argument_error
from coopdsl.runtime.backend import Backend, DeviceDescription, GroupCounts, RunResult, depends_on_subgroup_size
from coopdsl.runtime.device_selection import make_run_error
from coopdsl.target.environment import MATRIX_EXTENSIONS, SPIRV_VERSIONS, Target
from coopdsl.target.options import Options, get_subgroup_size_error
lazy from coopdsl.compiler.compiled_module import CompiledModule
lazy from coopdsl.runtime import opencl, vulkan
lazy from coopdsl.runtime.bounds.checked_run import find_guarded_variant
lazy from coopdsl.runtime.overlap import check_no_overlap
lazy from coopdsl.runtime.reference.executor import execute_module
lazy from coopdsl.target.profile import Profile

_DEVICE_OPTIONS = ("device", "repeat", "check_bounds")
_OPTIONS_BY_BACKEND = {
    "reference": ("loop_budget", "stats", "progress", "allow"),
    "vulkan": _DEVICE_OPTIONS,
    "opencl": _DEVICE_OPTIONS,
}


def launch_kernel(
    kernel: CompiledModule,
    arguments: Mapping[str, Any],
    groups: object,
    on: str,
    subgroup_size: int | None,
    fit: bool,
    options: dict[str, Any],
) -> RunResult:
    _check_options(on, subgroup_size, options, kernel.module)
    counts = parse_group_counts(groups, kernel.module)
    try:
        # Call `_get_device_variant` only from here: the `stacklevel` of its warnings must reach the caller of `run`.
        if on == "reference":
            if fit and kernel.options.device:
                environment = kernel.options.target.environment
                module = _get_device_variant(kernel, kernel.options.device, environment, subgroup_size).module
            elif fit:
                module = kernel.get_logical_module(subgroup_size if kernel.module.subgroup_size else None)
            else:
                module = kernel.module
            return _launch_on_reference(kernel, module, arguments, counts, subgroup_size, options)
        device = open_backend_device(on, options.get("device"))
        if fit:
            kernel = _get_device_variant(kernel, device.profile, device.environment, subgroup_size)
    except CompileError as error:
        raise RunError(error.diagnostics) from None
    if kernel.options.target.is_opencl != (on == "opencl"):
        message = f"the kernel was compiled for {kernel.options.target.environment}, so it cannot run on {on}"
        raise make_run_error("device-lacks", message, kernel.module.entry.span)
    size = _resolve_subgroup_size(kernel.module, subgroup_size)
    if size or (on == "vulkan" and depends_on_subgroup_size(kernel)):
        _check_rules_at_subgroup_size(kernel, size or device.profile.subgroup_sizes[0], device.name)
    repeat = options.get("repeat", 1)
    with ExitStack() as stack:
        bound, check = stack.enter_context(bind_arguments(kernel.module, arguments)), None
        if kernel.options.no_alias:
            check_no_overlap(bound)
        if options.get("check_bounds", fit) and all(counts):
            try:
                with raise_interpreter_limits():
                    variant = find_guarded_variant(kernel, bound, counts, size)
            except CompileError as error:
                raise RunError(error.diagnostics) from None
            if variant:
                bound, check = variant.bind_arguments(arguments, bound)
                kernel, bound = variant.kernel, stack.enter_context(bound)
        result = device.run_kernel(kernel, bound, counts, size, repeat, check)
    result.kernel = kernel
    return result


def _check_rules_at_subgroup_size(kernel: CompiledModule, size: int, device: str) -> None:
    """Raise RunError for undefined behaviour at subgroup size `size`, which a driver would not detect."""
    try:
        if size != kernel.options.subgroup_size:
            kernel.get_logical_module(size)
    except CompileError as error:
        faults = [d for d in error.diagnostics if d.severity == "error" and d.rule in UNDEFINED_BEHAVIOUR]
        for fault in faults:
            fault.help = f"{device} runs this with subgroups of {size}; was the kernel written for another size?"
        if faults:
            raise RunError(faults) from None


def list_backend_devices(backend_name: str) -> Sequence[DeviceDescription]:
    """Return the devices of `vulkan` or `opencl`, or raise RunError if it has none."""
    return opencl.list_devices() if backend_name == "opencl" else vulkan.list_devices()


def open_backend_device(backend_name: str, selector: object) -> Backend:
    """Open a device of `vulkan` or `opencl`. `selector` is an index, a substring of a name, an open device or None."""
    return opencl.open_device(selector) if backend_name == "opencl" else vulkan.open_device(selector)


def adapt_options_to_device(options: Options, device: Backend) -> Options:
    """Return `options` for compiling directly for `device`. An explicit `options.device` is kept."""
    options = copy(options)
    options.device = options.device or device.profile
    options.target = options.device.restrict_target(_select_target(options.target, device.environment))
    return options


def _select_target(target: Target, environment: str) -> Target:
    """Return `target` if a device whose newest environment is `environment` supports it, else retarget it."""
    if target.is_opencl == (environment == "opencl") and target.max_spirv_version <= SPIRV_VERSIONS[environment]:
        return target
    return Target(environment, target.extensions)


def _get_device_variant(
    kernel: CompiledModule, profile: Profile, environment: str, subgroup_size: int | None
) -> CompiledModule:
    """Return `kernel`, recompiled for the device if necessary. An explicit `options.device` is kept."""
    options, target = kernel.options, _select_target(kernel.options.target, environment)
    uses_matrices = kernel.binary.matrix_types or not set(MATRIX_EXTENSIONS).isdisjoint(kernel.binary.extensions)
    # OpenCL's profiles also have quirks about subgroups.
    uses_subgroups = environment == "opencl" and depends_on_subgroup_size(kernel)
    device = options.device or (profile if uses_matrices or uses_subgroups else None)
    if subgroup_size is None or subgroup_size == kernel.module.subgroup_size:
        subgroup_size = options.subgroup_size
    if (device, target, subgroup_size) == (options.device, options.target, options.subgroup_size):
        return kernel
    return kernel.get_variant(device, device.restrict_target(target) if device else target, subgroup_size)


def _launch_on_reference(
    kernel: CompiledModule,
    module: Module,
    arguments: Mapping[str, Any],
    groups: GroupCounts,
    size: int | None,
    options: dict[str, Any],
) -> RunResult:
    profile = kernel.options.device
    size = _resolve_subgroup_size(module, size) or (profile.subgroup_sizes[0] if profile else None)
    if kernel.options.no_alias:
        with bind_arguments(module, arguments) as bound:
            check_no_overlap(bound)
    allow = Options(allow=options.get("allow", ())).allow
    return run_reference(module, arguments, groups, size, **{**options, "allow": allow}, compiled_with=kernel.report)


def run_reference(
    module: Module, arguments: Mapping[str, Any], groups: GroupCounts, subgroup_size: int | None, **options: Any
) -> RunResult:
    """Runs any module, logical or lowered, on the executor."""
    size = subgroup_size or module.subgroup_size or 32
    with bind_arguments(module, arguments) as bound:
        stats = execute_module(module, bound, groups, subgroup_size=size, **options)
    return RunResult("the reference executor", size, [], stats)


def _resolve_subgroup_size(module: Module, requested: int | None) -> int | None:
    if requested and module.subgroup_size not in (None, requested):
        message = f"the kernel was compiled for subgroups of {module.subgroup_size}, not {requested}"
        raise make_run_error("subgroup-size", message, module.entry.span)
    return requested or module.subgroup_size


def _is_integer(number: Any) -> bool:
    return hasattr(number, "__index__") and not isinstance(number, bool) and not getattr(number, "ndim", 0)


def parse_group_counts(groups: Any, module: Module) -> GroupCounts:
    counts = list(groups) if isinstance(groups, list | tuple) or getattr(groups, "ndim", 0) > 0 else [groups]
    if not 1 <= len(counts) <= 3 or not all(_is_integer(count) and 0 <= count < 1 << 32 for count in counts):
        message = f"`groups` must be one to three integers from 0 to 2^32 - 1, not {groups!r}"
        raise make_argument_error(message, module.entry.span)
    x, y, z, *_ = *map(int, counts), 1, 1
    return x, y, z


def _check_options(on: str, subgroup_size: object, options: Mapping[str, Any], module: Module) -> None:
    span = module.entry.span
    if not isinstance(on, str) or on not in _OPTIONS_BY_BACKEND:
        raise make_argument_error(f"`on` must be one of {', '.join(_OPTIONS_BY_BACKEND)}, not `{on}`", span)
    known_options = ("subgroup_size", "fit", *_OPTIONS_BY_BACKEND[on])
    for name in options:
        if name not in known_options:
            message = f"a run on {on} has no option `{name}`; the options are {', '.join(known_options)}"
            raise make_argument_error(message, span, format_suggestion(find_closest_name(name, known_options)))
    if error := get_subgroup_size_error(subgroup_size):
        raise make_argument_error(error, span)
    repeat = options.get("repeat", 1)
    if not _is_integer(repeat) or not 1 <= repeat <= 100_000:
        raise make_argument_error(f"`repeat` must be an integer from 1 to 100000, not {repeat!r}", span)
