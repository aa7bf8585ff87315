"""Gives each K loop that will be pipelined an interior copy, whose loads need no bounds or alignment test."""

from coopdsl.ir import Inst, Module, Value, get_pointer_type, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.lowering.k_loops import list_k_loops
from coopdsl.lowering.layout_assignment import LayoutAssignment
from coopdsl.lowering.shared_allocator import count_free_shared_bytes
from coopdsl.lowering.staging_plans import find_decoder_run_length, plan_staging
from coopdsl.optimiser.matrix.access_conditions import VersionedAccess
from coopdsl.optimiser.matrix.versioning import Versioner
from coopdsl.target.context import PassContext
from coopdsl.target.matrix_support import MatrixSupport


def version_loops(module: Module, context: PassContext) -> bool:
    """The original loop follows the copy, and runs edge tiles, misaligned rows and a partial last step."""
    assert context.options.device
    device = MatrixSupport(context.options.device, context.capabilities, module, context.options.choices)
    assignment = LayoutAssignment(device, count_free_shared_bytes(device))
    loads = {
        load
        for k_loop in list_k_loops(module)
        if plan_staging(k_loop, assignment) and not any(map(_needs_wide_offsets, k_loop.loads.values()))
        for load in k_loop.loads.values()
    }
    if not loads:
        return False
    versioner = _KLoopVersioner(module, loads)
    rewrite_function(module.entry, versioner.split_loop)
    rewrite_function(module.entry, versioner.replace_interior_load)
    return True


def _needs_wide_offsets(load: Inst) -> bool:
    """The unchecked form of a checked load has a 32-bit offset, which could wrap behind a pointer."""
    is_checked = load.op is ops.MAT_LOAD and bool(load.bounds)
    return is_checked and get_pointer_type(load.pointer).space is AddressSpace.PHYSICAL


class _KLoopVersioner(Versioner):
    splits_proven_loops = True

    def __init__(self, module: Module, loads: set[Inst]) -> None:
        super().__init__(module, (ops.MAT_LOAD, ops.TENSOR_LOAD))
        self.loads = loads

    def analyse_access(self, builder: Builder, inst: Inst) -> VersionedAccess | None:
        if inst not in self.loads and inst not in self.interior_accesses:
            return None
        access = super().analyse_access(builder, inst)
        if access and inst.blocks:
            access.alignment = find_decoder_run_length(inst)
            access.aligned_values = [offset for offset, _, _ in access.bounds[-1:]]
        return access

    def replace_interior_load(self, builder: Builder, inst: Inst) -> Value | None:
        load = self.replace_access(builder, inst) if inst in self.interior_accesses else None
        if isinstance(load, Inst) and load.op is ops.TENSOR_LOAD:
            load.is_interior = True
        return load
