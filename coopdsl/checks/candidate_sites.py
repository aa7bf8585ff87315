"""Finds the instructions that static analysis cannot prove safe. Every compile runs this; most find none."""

from collections import defaultdict
from enum import Enum, auto
from functools import cached_property
from itertools import islice
from math import prod

from coopdsl.analysis.addresses import TileFootprint, get_packed_size, iterate_indices
from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.elements import compute_max_length
from coopdsl.analysis.initialisation import InitialisationAnalysis
from coopdsl.analysis.ranges import AlignedInputRangeAnalysis, Range, RangeAnalysis
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.checks.preconditions import (
    get_required_scope,
    iterate_instruction_indices,
    list_per_invocation_operands,
    list_undefined_operands,
)
from coopdsl.checks.subgroup_sizes import DEFAULT_SUBGROUP_SIZE, list_subgroup_sizes
from coopdsl.diagnostics.source import Span
from coopdsl.ir import Const, Global, Inst, Module, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.enums import AddressSpace, GlobalKind, MemoryScope
from coopdsl.ir.types import CoopMat, count_components
lazy from coopdsl.analysis.origins import collect_dependencies, is_input_independent
lazy from coopdsl.checks.shared_memory_hazards import SharedMemoryHazards
lazy from coopdsl.target.profile import Profile

TENSOR_ALIGNMENT = 16
MAX_PROGRAM_BOUND = 1 << 24  # a larger upper bound comes from the type, not from the program
MIN_NEGATIVE_STRIDE = 1 << 31  # a negative `int`, as a `uint`
_MEMORY_ACCESS_OPS = frozenset((*ops.READS_THROUGH_POINTER, *ops.WRITES_THROUGH_POINTER))
_MATRIX_STORES = (ops.MAT_STORE, ops.TENSOR_STORE)
_UPPER_BOUND_OPS = (ops.LT, ops.LE)
_PARTIAL_OPS = (ops.DIV, ops.REM, ops.SHL, ops.SHR)


class Check(Enum):
    """One member for each `Checker` class, which is imported only if it has candidate sites."""

    CONVERGENCE = auto()
    BOUNDS = auto()
    ELEMENT_INDICES = auto()
    TILES = auto()
    ARITHMETIC = auto()
    INITIALISATION = auto()
    DATA_RACES = auto()


class CandidateSites:
    """`sites_by_check` has the instructions that each checker must visit. `subgroup_size` is the assumed size."""

    def __init__(self, module: Module, device: Profile | None, out_parameter_reads: list[Span]) -> None:
        self.out_parameter_reads = out_parameter_reads  # these are reported in the callee, not at the call
        self.module = module
        self.device = device
        self.flow = flow = DataFlow(module.entry)
        self.uses_matrices = any(
            value.type.__class__ is CoopMat or value.op in _MATRIX_STORES for value in flow.dependence_by_value
        )
        self.valid_subgroup_sizes = list_subgroup_sizes(module, None, self.uses_matrices)
        self.subgroup_size = module.subgroup_size or DEFAULT_SUBGROUP_SIZE
        if device:
            self.subgroup_size = list_subgroup_sizes(module, device, self.uses_matrices)[0]
        # Assume that a per-subgroup array is not written for a size that leaves a single subgroup.
        self.plausible_subgroup_sizes = [
            size for size in self.valid_subgroup_sizes if size < prod(module.get_workgroup_size())
        ]
        self._other_subgroup_sizes = () if module.subgroup_size or device else self.plausible_subgroup_sizes
        self._ranges_by_subgroup_size: dict[int, RangeAnalysis] = {}
        self.ranges = self.get_range_analysis(self.subgroup_size)
        self.uniformity = Uniformity(module, flow, self.subgroup_size)
        self.initialisation = InitialisationAnalysis(flow, self.ranges)
        self.shared_variables: dict[Global, None] = {}
        self.sites_by_check: defaultdict[Check, dict[Inst, None]] = defaultdict(dict)
        for inst in flow.dependence_by_value:
            if isinstance(inst, Inst):
                self._classify_instruction(inst)
        if self.shared_variables and prod(module.get_workgroup_size()) > 1:
            hazards = SharedMemoryHazards(module, self.uniformity)
            if unordered := hazards.find_unordered_variables():
                self._add_variable_accesses(Check.DATA_RACES, unordered)
                self.sites_by_check[Check.DATA_RACES].update(dict.fromkeys(hazards.barriers))
        if uses := self.initialisation.uses:
            loads = [uninitialised.load for _, uninitialised in uses if uninitialised.load]
            self._add_variable_accesses(Check.INITIALISATION, {get_base_pointer(load.pointer) for load in loads})
            self.sites_by_check[Check.INITIALISATION].update(dict.fromkeys([*loads, *(use for use, _ in uses)]))

    def _classify_instruction(self, inst: Inst) -> None:
        op, sites = inst.op, self.sites_by_check
        is_access = op in _MEMORY_ACCESS_OPS and (pointer := inst.pointer).op is not ops.VAR
        if is_access or op is ops.INDEX or op is ops.MAT_COORDINATE:
            if is_access and isinstance(root := get_base_pointer(pointer), Global) and root.kind is GlobalKind.SHARED:
                self.shared_variables[root] = None
            if self._can_be_out_of_bounds(inst, self.subgroup_size) and all(
                self._can_be_out_of_bounds(inst, size) for size in self._other_subgroup_sizes
            ):
                sites[Check.BOUNDS][inst] = None
            if self._can_exceed_length(inst):
                sites[Check.ELEMENT_INDICES][inst] = None
            if op in ops.MATRIX_ACCESSES and self._can_be_misaligned(inst):
                sites[Check.TILES][inst] = None
        elif op in _PARTIAL_OPS and list_undefined_operands(inst):
            sites[Check.ARITHMETIC][inst] = None
        if (op.has_side_effects or inst.type.__class__ is CoopMat) and (scope := get_required_scope(inst)):
            if not self.is_converged(inst, scope) or self.list_divergent_operands(inst, scope):
                sites[Check.CONVERGENCE][inst] = None

    def is_converged(self, inst: Inst, scope: MemoryScope) -> bool:
        """Exempt loads, and stores to a local declared under divergent control: element access may copy a matrix."""
        if inst.op is ops.LOAD or self.uniformity.is_converged(inst, scope):
            return True
        variable = get_base_pointer(inst.pointer) if inst.op is ops.STORE else None
        return isinstance(variable, Inst) and not self.uniformity.is_converged(variable, scope)

    def list_divergent_operands(self, inst: Inst, scope: MemoryScope) -> list[Value]:
        return [arg for arg in list_per_invocation_operands(inst) if not self.uniformity.is_uniform(arg, scope)]

    def get_range_analysis(self, subgroup_size: int) -> RangeAnalysis:
        if subgroup_size not in self._ranges_by_subgroup_size:
            self._ranges_by_subgroup_size[subgroup_size] = RangeAnalysis(self.module, self.flow, subgroup_size)
        return self._ranges_by_subgroup_size[subgroup_size]

    def _can_be_out_of_bounds(self, inst: Inst, subgroup_size: int) -> bool:
        ranges = self.get_range_analysis(subgroup_size)
        for index, aggregate in iterate_instruction_indices(inst):
            if isinstance(aggregate, CoopMat):
                continue
            if length := count_components(aggregate):
                value_range = ranges.get_range(index, inst)
                is_unbounded = value_range.high >= MAX_PROGRAM_BOUND and 0 <= value_range.low < length
                if _can_exceed_range(value_range, length) and not (
                    is_unbounded and self.is_bounded_by_input(index, inst, _UPPER_BOUND_OPS)
                ):
                    return True
            elif isinstance(index, Const) and index.value < 0:  # out of bounds for any buffer length
                return True
        if inst.op not in ops.MATRIX_ACCESSES or get_pointer_type(inst.pointer).space is not AddressSpace.SHARED:
            return False
        if inst.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE):
            return True
        tile = TileFootprint(inst)
        stride = ranges.get_range(tile.stride, inst)
        extent = tile.compute_extent(stride.low if stride.is_input_dependent else stride.high)
        max_offset = get_packed_size(get_pointer_type(get_base_pointer(tile.pointer)).pointee) - extent
        if tile.is_checked or _can_exceed_range(ranges.get_offset_range(tile.pointer, inst), max_offset + 1):
            return not tile.is_checked
        return any(
            _can_exceed_range(ranges.get_range(index, inst), (get_packed_size(row) - extent) // tile.pointee_size + 1)
            for index, row in islice(iterate_indices(tile.pointer), 1)
        )

    def is_bounded_by_input(self, value: Value, inst: Inst, relations: tuple[ops.Op, ...]) -> bool:
        """Return whether `inst` executes only if `value` has one of `relations` to an input."""
        constraints = self.ranges.get_constraints(value, self.flow.dependence_by_value[inst])
        return any(
            relation in relations and self.ranges.get_range(limit).is_input_dependent
            for _, relation, limit in constraints
        )

    def get_max_length(self, type: CoopMat) -> int:
        known_size = self.subgroup_size if self.module.subgroup_size or self.device else None
        return compute_max_length(type, known_size, prod(self.module.get_workgroup_size()))

    def _can_exceed_length(self, inst: Inst) -> bool:
        for index, aggregate in islice(iterate_instruction_indices(inst), 1):
            if isinstance(aggregate, CoopMat):
                for _, relation, limit in self.ranges.get_constraints(index, self.flow.dependence_by_value[inst]):
                    bound = self.flow.strip_integer_conversions(limit)
                    if relation is ops.LT and bound.op is ops.MAT_LENGTH and bound.queried_matrix is aggregate:
                        return False
                value_range = self.ranges.get_range(index, inst)
                return value_range.low < 0 or value_range.high >= self.get_max_length(aggregate)
        return False

    @cached_property
    def _aligned_input_ranges(self) -> RangeAnalysis:
        return AlignedInputRangeAnalysis(self.module, self.flow, self.subgroup_size)

    def _can_be_misaligned(self, inst: Inst) -> bool:
        """Return whether `inst` may be misaligned or have overlapping rows, assuming that inputs are aligned."""
        ranges, pointer = self._aligned_input_ranges, inst.pointer
        if inst.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE):
            return ranges.get_alignment(pointer, inst) < TENSOR_ALIGNMENT
        tile = TileFootprint(inst)
        if tile.is_checked:
            return False
        stride = ranges.get_range(tile.stride, inst)
        may_overlap = tile.is_store and stride.low * tile.pointee_size < tile.line_bytes
        if may_overlap and stride.is_input_dependent and stride.high * tile.pointee_size >= tile.line_bytes:
            may_overlap = is_input_independent(collect_dependencies(self.flow, [tile.stride]))
        return (
            may_overlap
            or stride.low >= MIN_NEGATIVE_STRIDE
            or min(ranges.get_alignment(pointer, inst), stride.multiple * (tile.pointee_size & -tile.pointee_size))
            < tile.alignment
        )

    def _add_variable_accesses(self, check: Check, variables: set[Value]) -> None:
        for inst in self.flow.dependence_by_value:
            if (
                isinstance(inst, Inst)
                and (get_base_pointer(inst.pointer) if inst.op in _MEMORY_ACCESS_OPS else inst) in variables
            ):
                self.sites_by_check[check][inst] = None


def _can_exceed_range(value_range: Range, count: int) -> bool:
    """Return whether a value may be outside [0, `count`). If it depends on an input, its whole range must be."""
    if value_range.is_input_dependent:
        return value_range.high < 0 or value_range.low >= count
    return value_range.low < 0 or value_range.high >= count
