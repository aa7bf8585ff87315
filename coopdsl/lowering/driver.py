"""Runs the stages of device lowering. docs/guide/devices.md describes the native, tiled and emulated tiers."""

from functools import partial
from math import prod

from coopdsl.diagnostics import CompileAbort, create_error
from coopdsl.ir import Global, Module
from coopdsl.ir.cloning import clone_instructions
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import CoopMat
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.fragments import legalise_multiply_types
from coopdsl.lowering.hazard_barriers import insert_hazard_barriers
from coopdsl.lowering.layout_assignment import LayoutAssignment
from coopdsl.lowering.linearise_barriers import linearise_subgroup_barriers
from coopdsl.lowering.operations import OperationLowerer
from coopdsl.lowering.prefetch import overlap_with_multiply, prefetch_operands
from coopdsl.lowering.redundant_barriers import remove_redundant_barriers
from coopdsl.lowering.report import report_tiers
from coopdsl.lowering.shared_allocator import count_free_shared_bytes
from coopdsl.optimiser.dead_code import remove_dead_code
from coopdsl.target.context import PassContext
from coopdsl.target.matrix_support import MatrixSupport
from coopdsl.target.profile import Profile
lazy from coopdsl.lowering.pipeline_loops import pipeline_loops
lazy from coopdsl.lowering.virtual_subgroups import virtualise_subgroups

_BUDGET_SCALES = (1, 0.5, 0)


def convert_multiply_types(module: Module, context: PassContext) -> bool:
    """Gives each multiply-add a fragment's component types, and expands saturation that the device lacks."""
    assert context.options.device
    legalise_multiply_types(
        module.entry, MatrixSupport(context.options.device, context.capabilities, module, context.options.choices)
    )
    return True


def lower_matrices(module: Module, context: PassContext) -> bool:
    """Leaves only matrix types and ops that the device has, and describes each operation in `context.lowering`."""
    options, profile = context.options, context.options.device
    assert profile
    device = MatrixSupport(profile, context.capabilities, module, options.choices)
    original_body, declared_subgroup_size = module.entry.body, module.subgroup_size
    # Shared memory is allocated greedily in program order. On overflow, retry with the next smaller `budget_scale`.
    attempts = [(device, budget_scale) for budget_scale in _BUDGET_SCALES]
    if device.fragments:  # emulation needs less shared memory than one padded fragment per subgroup
        without_fragments = MatrixSupport(
            Profile({**profile.data, "fragments": [], "flexible": []}), context.capabilities, module, options.choices
        )
        attempts.append((without_fragments, 0))
    for attempt in attempts:
        module.entry.body = clone_instructions(original_body, {})
        try:
            lowerer = _lower_with_budget(attempt[0], context, attempt[1])
            break
        except CompileAbort as error:
            if attempt is attempts[-1] or not error.diagnostic or error.diagnostic.rule != "shared-memory":
                raise
    # With this quirk, a subgroup barrier already costs as much as a workgroup barrier.
    if "barriers_hold_all_subgroups" in profile.quirks and not device.fragments and not options.target.is_opencl:
        if module.subgroup_size and lowerer.assignment.types and virtualise_subgroups(module, module.subgroup_size):
            module.subgroup_size = declared_subgroup_size
    context.lowering = report_tiers(lowerer, device, context.sink)
    return True


def _lower_with_budget(device: MatrixSupport, context: PassContext, budget_scale: float) -> OperationLowerer:
    module, options, available_bytes = device.module, context.options, count_free_shared_bytes(device)
    budget = int(available_bytes * budget_scale)
    assign_layouts = partial(LayoutAssignment, device, budget, may_split_rows=budget_scale == 1)
    assignment = assign_layouts()
    should_prefetch = options.optimize > 1 and options.choices.get("prefetch", 1)
    pipelined = []
    if "version_loops" in context.changed_by:
        pipelined = pipeline_loops(module.entry, assignment, budget)
    prefetches = prefetch_operands(module.entry, assignment) if should_prefetch else []
    if prefetches or pipelined:
        remove_dead_code(module.entry)
        assignment = assign_layouts()
    if any(type.scope is MemoryScope.WORKGROUP for type in assignment.native_types):
        available_bytes -= device.profile.reserved_shared_bytes
    if (
        assignment.native_types
        or any(assignment.fragments.values())
        or any(type.scope is MemoryScope.SUBGROUP for type in assignment.types)
    ):
        module.subgroup_size = device.subgroup_size  # reflection states it, and runners pin it
    builder = LoweringBuilder(assignment, available_bytes, budget_scale)
    lowerer = OperationLowerer(
        builder,
        {
            variable: is_column_major
            for prefetch in prefetches
            for variable, is_column_major in prefetch.variables.items()
        },
        pipelined,
    )
    insert_hazard_barriers(module.entry, options.no_alias)
    if not assignment.is_all_native():
        _pin_workgroup_size(module)
        rewrite_function(module.entry, lowerer.lower_instruction)
        for prefetch in prefetches:
            overlap_with_multiply(prefetch, builder.staging_barriers.get(prefetch.multiply))
        module.entry.body[:0] = builder.prologue.block + builder.setup_block
        if options.optimize and builder.release_barriers:
            remove_redundant_barriers(module.entry, builder.release_barriers, builder.allocator.get_scopes())
    if "subgroups_run_in_step" in device.profile.quirks:
        module.has_lockstep_subgroups = True
    elif "barriers_hold_all_subgroups" in device.profile.quirks:
        linearise_subgroup_barriers(builder)
    builder.allocator.declare_globals(module)
    return lowerer


def verify_declared_types(declared: list[CoopMat], module: Module, profile: Profile) -> None:
    """Assert that `profile` supports each `declared` type, since using any other is undefined behaviour."""
    for type in declared:
        assert profile.has_type(type, prod(module.get_workgroup_size())), f"{type} was left for {profile.name}"


def _pin_workgroup_size(module: Module) -> None:
    module.declares_size = True
    for size in module.local_size:
        if isinstance(size, Global):
            message = "device lowering needs a constant workgroup size, but this one is a specialization constant"
            raise create_error("not-constant", message, size.span, help="use a macro and `-D`")
