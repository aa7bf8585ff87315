"""Every pass, as `function(module, context) -> changed`. A pass is imported when it first runs."""

# ruff: noqa: F401 (the runner looks them up by name)
lazy from coopdsl.checks.check_module import check_rules
lazy from coopdsl.lowering.driver import convert_multiply_types, lower_matrices
lazy from coopdsl.lowering.flatten_shared_arrays import flatten_shared_arrays
lazy from coopdsl.lowering.version_loops import version_loops
lazy from coopdsl.optimiser.cleanup import inline_calls, simplify_module
lazy from coopdsl.optimiser.copy_elimination import eliminate_buffer_copies
lazy from coopdsl.optimiser.dead_code import eliminate_dead_code
lazy from coopdsl.optimiser.dead_stores import remove_dead_stores
lazy from coopdsl.optimiser.if_conversion import convert_branches_to_selects
lazy from coopdsl.optimiser.licm import hoist_invariants
lazy from coopdsl.optimiser.matrix.fusion import fuse_maps
lazy from coopdsl.optimiser.matrix.guarded_licm import hoist_under_guard
lazy from coopdsl.optimiser.matrix.narrow_reductions import narrow_reduction_types
lazy from coopdsl.optimiser.matrix.tensor_induction_variables import create_tensor_induction_variables
lazy from coopdsl.optimiser.matrix.unroll_k_loop import unroll_k_loops
lazy from coopdsl.optimiser.matrix.versioning import version_accesses
lazy from coopdsl.optimiser.promote_local_arrays import promote_single_store_arrays
lazy from coopdsl.optimiser.rematerialise_builtins import rematerialise_builtin_reads
lazy from coopdsl.optimiser.scalar_replacement import split_aggregates
lazy from coopdsl.optimiser.strength_reduction import reduce_strength
lazy from coopdsl.optimiser.unroll_short import disable_driver_unrolling, unroll_short_loops
lazy from coopdsl.spirv.legalise.clamp_values import encode_clamp_values
lazy from coopdsl.spirv.legalise.conversions import fuse_conversions, split_conversions, unify_mapped_types
lazy from coopdsl.spirv.legalise.elementwise import expand_maps, hoist_lengths, map_unsupported_arithmetic
lazy from coopdsl.spirv.legalise.opencl_builtins import legalise_for_opencl
lazy from coopdsl.spirv.legalise.pointers import encode_handles, split_handle_variables
lazy from coopdsl.spirv.legalise.precise import propagate_precise
lazy from coopdsl.spirv.legalise.shared_memory_expansion import expand_through_shared_memory
lazy from coopdsl.spirv.legalise.small_floats import emulate_conversions, widen_arithmetic
lazy from coopdsl.spirv.legalise.structurise_breaks import structurise_breaks
lazy from coopdsl.spirv.legalise.zero_init import zero_uninitialised_variables
