"""The order of all passes. `pass_registry` imports each, and `pass_conditions` says when it has work to do."""

from coopdsl.compiler import pass_conditions as when
from coopdsl.compiler.pass_runner import Pass
from coopdsl.target.options import OptionError

_SIMPLIFY, _DCE = ("simplify_module",), ("eliminate_dead_code",)

# From the front end's functions to one checked function with whole matrix ops, which the reference executor runs.
ANALYSIS = (
    Pass("inline_calls"),
    Pass("split_handle_variables", then=_SIMPLIFY, max_rounds=256),
    Pass("encode_handles", then=_SIMPLIFY),
    Pass("propagate_precise", when.has_precise_markers),
    Pass("check_rules"),
    Pass("zero_uninitialised_variables", when.has_variables_to_zero),
    Pass("encode_clamp_values", when.has_tensor_layouts),
)

CODE_GENERATION = (
    Pass("eliminate_dead_code"),
    Pass("fuse_conversions", when.converts_matrices),
    # Optimise whole matrices
    Pass("unroll_short_loops", when.has_loops, level=2, then=_SIMPLIFY + _DCE, max_rounds=3),
    Pass("split_aggregates", when.has_aggregates_that_hide_matrices, level=2, then=_SIMPLIFY + _DCE),
    Pass("remove_dead_stores", when.has_maps_or_reductions, level=2, then=_DCE),
    Pass("narrow_reduction_types", when.has_reductions, level=2, then=_DCE),
    Pass("fuse_maps", when.can_fuse_maps, level=2, then=_SIMPLIFY + _DCE),
    Pass("hoist_under_guard", when.has_loops, level=2),
    Pass("remove_dead_stores", when.has_sliding_layouts, level=2),
    Pass("create_tensor_induction_variables", when.has_sliding_layouts, level=2, then=_SIMPLIFY + _DCE),
    Pass("version_accesses", when.has_versioned_accesses, level=2, then=_SIMPLIFY),
    Pass("eliminate_dead_code", when.has_versioned_accesses, level=2),
    # Lower for the device; without one, only as far as every device allows
    Pass("flatten_shared_arrays", when.has_device),
    Pass("convert_multiply_types", when.has_device, then=_DCE),
    Pass("version_loops", when.has_k_loops, level=2, then=_DCE),
    Pass("lower_matrices", when.has_device),
    Pass("expand_through_shared_memory", when.may_need_portable_expansion),
    # Legalise arithmetic and conversions
    Pass("map_unsupported_arithmetic", when.has_mapped_arithmetic),
    Pass("unify_mapped_types", when.has_maps),
    Pass("widen_arithmetic"),
    Pass("split_conversions", when.has_casts),
    Pass("emulate_conversions", when.has_integer_floats, then=(*_SIMPLIFY, "split_conversions")),
    Pass("expand_maps", when.has_maps),
    Pass("hoist_lengths", when.has_matrix_lengths),
    # Optimise what will be emitted
    Pass("unroll_short_loops", when.has_lowered_loops, level=2, then=_SIMPLIFY + _DCE, max_rounds=3),
    Pass("split_aggregates", when.has_aggregates, level=1),
    Pass("unroll_k_loops", when.can_unroll_steps, level=2),
    Pass("reduce_strength", level=1),
    Pass("simplify_module", when.copies_arrays, level=1),
    Pass("eliminate_buffer_copies", when.copies_arrays, level=1, then=_DCE),
    Pass("promote_single_store_arrays", when.has_aggregates, level=1),
    Pass("convert_branches_to_selects", when.has_branches, level=1),
    Pass("hoist_invariants", when.has_loops, level=1),
    Pass("simplify_module", when.needs_simplification, level=1),
    Pass("remove_dead_stores", when.has_variables, level=1),
    Pass("disable_driver_unrolling", when.has_slow_unrolling, level=1),
    Pass("rematerialise_builtin_reads", when.has_loops_and_barriers, level=1),
    Pass("eliminate_dead_code"),
    # Legalise control flow and built-in functions
    Pass("structurise_breaks"),
    Pass("legalise_for_opencl", when.is_opencl),
)


def check_pass_names(names: list[str]) -> None:
    known = dict.fromkeys(["all", *(each.name for each in ANALYSIS + CODE_GENERATION)])
    for name in names:
        if name not in known:
            raise OptionError(f"unknown pass `{name}`; the passes are {', '.join(known)}", name, known)
