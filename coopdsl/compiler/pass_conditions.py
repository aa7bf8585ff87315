"""When each pass of the pipeline has work to do."""

from itertools import takewhile

from coopdsl.compiler.pass_runner import PassFunction
from coopdsl.ir import Module, ops
from coopdsl.ir.ops import Op
from coopdsl.target.context import PassContext
lazy from coopdsl.lowering.k_loops import list_k_loops
lazy from coopdsl.optimiser.matrix.registers import list_versioned_ops

_PASSES_THAT_EXPOSE_FOLDS = {
    "split_aggregates",
    "unroll_k_loops",
    "reduce_strength",
    "promote_single_store_arrays",
    "convert_branches_to_selects",
}


def _require_ops(*required: Op) -> PassFunction:
    return lambda module, context: context.get_summary(module).ops.issuperset(required)


has_branches: PassFunction = _require_ops(ops.IF)
has_loops: PassFunction = _require_ops(ops.LOOP)
has_loops_and_barriers: PassFunction = _require_ops(ops.LOOP, ops.BARRIER)
has_maps: PassFunction = _require_ops(ops.MAT_MAP)
has_matrix_lengths: PassFunction = _require_ops(ops.MAT_LENGTH)
has_precise_markers: PassFunction = _require_ops(ops.PRECISE)
has_reductions: PassFunction = _require_ops(ops.MAT_REDUCE)
has_tensor_layouts: PassFunction = _require_ops(ops.TENSOR_SET)
has_variables: PassFunction = _require_ops(ops.VAR)


def has_device(module: Module, context: PassContext) -> bool:
    return context.options.device is not None


def is_opencl(module: Module, context: PassContext) -> bool:
    return context.capabilities.is_opencl


def has_integer_floats(module: Module, context: PassContext) -> bool:
    return bool(context.capabilities.integer_float_types)


def has_variables_to_zero(module: Module, context: PassContext) -> bool:
    return bool(context.variables_to_zero)


def converts_matrices(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).converts_matrices


def has_mapped_arithmetic(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).map_count > 0


def has_casts(module: Module, context: PassContext) -> bool:
    return not context.get_summary(module).ops.isdisjoint((ops.CONVERT, ops.BITCAST))


def may_need_portable_expansion(module: Module, context: PassContext) -> bool:
    summary = context.get_summary(module)
    return not has_device(module, context) and (
        summary.converts_matrices
        or summary.has_checked_accesses
        or summary.has_packed_accesses
        or not summary.ops.isdisjoint((ops.MAT_TRANSPOSE, ops.MAT_FILL_CHECKED))
    )


def has_aggregates(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).has_aggregate_variables


def has_aggregates_that_hide_matrices(module: Module, context: PassContext) -> bool:
    """Where no matrix pass would gain, splitting waits for the scalar passes, which saves a simplification."""
    summary = context.get_summary(module)
    has_matrix_work = summary.has_checked_accesses or ops.TENSOR_CREATE in summary.ops
    return summary.has_aggregate_variables and (
        has_matrix_work or has_device(module, context) or has_maps_or_reductions(module, context)
    )


def has_maps_or_reductions(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).map_count > 1 or has_reductions(module, context)


def can_fuse_maps(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).map_count > 1 and bool(context.options.choices.get("fuse", 1))


def has_versioned_accesses(module: Module, context: PassContext) -> bool:
    summary = context.get_summary(module)
    has_candidates = summary.has_checked_accesses or ops.TENSOR_CREATE in summary.ops
    return has_candidates and bool(list_versioned_ops(module, context))


def has_sliding_layouts(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).loads_tensor_layouts and has_versioned_accesses(module, context)


def has_lowered_loops(module: Module, context: PassContext) -> bool:
    return has_device(module, context) and has_loops(module, context)


def has_k_loops(module: Module, context: PassContext) -> bool:
    device, choices = context.options.device, context.options.choices
    if not (device and device.fragments and choices.get("prefetch", 1)):
        return False
    if not choices.get("version", "slow_unrolling" not in device.quirks):  # it would double the driver's compile time
        return False
    return ops.MAT_MULADD in context.get_summary(module).ops and bool(list_k_loops(module))


def can_unroll_steps(module: Module, context: PassContext) -> bool:
    return ops.TENSOR_LOAD in context.get_summary(module).ops or "unroll" in context.options.choices


def copies_arrays(module: Module, context: PassContext) -> bool:
    return context.get_summary(module).copies_arrays


def needs_simplification(module: Module, context: PassContext) -> bool:
    since_last = takewhile(lambda name: name != "simplify_module", reversed(context.changed_by))
    return not _PASSES_THAT_EXPOSE_FOLDS.isdisjoint(since_last)


def has_slow_unrolling(module: Module, context: PassContext) -> bool:
    device = context.options.device
    return device is not None and "slow_unrolling" in device.quirks and has_loops(module, context)
