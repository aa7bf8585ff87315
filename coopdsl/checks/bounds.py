"""The rule `out-of-bounds`, for indices, matrix accesses to shared memory, and matrix elements."""

from functools import partial

from coopdsl.analysis.addresses import TileFootprint, get_packed_size, iterate_indices
from coopdsl.analysis.intervals import Range
from coopdsl.analysis.origins import collect_dependencies, is_input_independent, is_loop_phi, is_selection
from coopdsl.checks.abstract.tensors import compute_tensor_extent
from coopdsl.checks.abstract.trace import WorkgroupTrace
from coopdsl.checks.candidate_sites import MAX_PROGRAM_BOUND, CandidateSites
from coopdsl.checks.checker import DISPATCH_BUILTINS, Checker, Findings, format_variable_name
from coopdsl.checks.preconditions import iterate_instruction_indices
from coopdsl.diagnostics import Diagnostic, format_count
from coopdsl.ir import (
    Const,
    Inst,
    Value,
    get_accessed_matrix_type,
    get_base_pointer,
    get_pointer_type,
    ops,
)
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.types import CoopMat, Type, Vector, count_components


class BoundsChecker(Checker):
    # A kernel that reads only GlobalInvocationId may be written for a single workgroup.
    workgroup_builtins = (Builtin.WORKGROUP_ID,)
    skips_iterations = True
    is_monotonic_in_inputs = True

    @staticmethod
    def is_caused_by_program(candidates: CandidateSites, inst: Inst) -> bool:
        """Return whether the program's arithmetic alone bounds the indices, as in `k % 3`, and no input does."""
        flow, indices = candidates.flow, [index for index, _ in iterate_instruction_indices(inst)]
        unbounded_dependencies = collect_dependencies(flow, indices, stop_at=(ops.REM, ops.AND))
        return (
            is_input_independent(collect_dependencies(flow, indices))
            and all(candidates.ranges.get_range(index, inst).high < MAX_PROGRAM_BOUND for index in indices)
            and not any(
                is_loop_phi(dependency) or is_selection(dependency) or _is_dispatch_builtin(dependency)
                for dependency in unbounded_dependencies
            )
            and _is_reachable_for_all_inputs(candidates, inst)
        )

    def visit_instruction(self, inst: Inst) -> None:
        if inst.op in ops.MATRIX_ACCESSES and get_pointer_type(inst.pointer).space is AddressSpace.SHARED:
            if inst.op in (ops.MAT_LOAD, ops.MAT_STORE):
                self._check_tile(inst, TileFootprint(inst))
            else:
                self._check_tensor_slice(inst)
        for index, aggregate in iterate_instruction_indices(inst):
            if isinstance(aggregate, CoopMat):
                continue
            indexes_variable = (
                inst.op is not ops.INDEX and get_pointer_type(get_base_pointer(inst.pointer)).pointee is aggregate
            )
            self._check_index(
                inst, index, aggregate, format_variable_name(inst.pointer, "") if indexes_variable else ""
            )

    def _find_out_of_range_value(self, value: Value, value_range: Range, limit: int) -> tuple[int, str] | None:
        """Return a number outside [0, `limit`) that `value` takes, and a qualifier such as "in invocation 3"."""
        if any(self.trace.workgroup_id) and self.trace.is_mask_input_dependent:
            return None  # the inputs may end the dispatch before this workgroup
        numbers = self.get_exact_values(value)
        if numbers is None:
            is_always_invalid = (value_range.low >= limit or value_range.high < 0) and not self.trace.is_repeated
            if not is_always_invalid:
                return None
            return (value_range.low, "or more") if value_range.low >= limit else (value_range.high, "or less")
        witness = self.find_witness(
            [not 0 <= number < limit for number in numbers], value_range.high < MAX_PROGRAM_BOUND
        )
        if witness is None:
            return None
        return numbers[witness], f"in invocation {self.trace.active[witness]}" * (len(set(numbers)) > 1)

    def _check_index(self, inst: Inst, index: Value, aggregate: Type, name: str) -> None:
        if (
            not count_components(aggregate)
            and isinstance(index, Const)
            and index.value < 0
            and not self.trace.is_repeated
        ):
            self.add_finding(
                inst,
                Diagnostic(
                    "out-of-bounds",
                    f"index {index.value} is out of bounds: a buffer index cannot be negative",
                    inst.span,
                ),
            )
        elif (length := count_components(aggregate)) and (
            invalid := self._find_out_of_range_value(index, self.ranges.get_range(index, inst), length)
        ):
            if not 0 <= invalid[0] < MAX_PROGRAM_BOUND and self._can_skip_first_iterations(inst, index):
                return
            name = name or ("the vector" if isinstance(aggregate, Vector) else "the array")
            message = f"index {invalid[0]} is out of bounds for {name}, which has {format_count(length, 'element')}"
            label = f"the index is {invalid[0]} {invalid[1]}".rstrip()
            self.add_finding(inst, Diagnostic("out-of-bounds", message, inst.span, label=label))

    def _can_skip_first_iterations(self, inst: Inst, index: Value) -> bool:
        """Return whether an input bounds a loop counter in `index` from below, as in `if (k > start) a[k - 1]`."""
        counters = filter(is_loop_phi, collect_dependencies(self.candidates.flow, [index]))
        return any(self.candidates.is_bounded_by_input(counter, inst, (ops.GT, ops.GE, ops.NE)) for counter in counters)

    def _check_tile(self, inst: Inst, tile: TileFootprint) -> None:
        if tile.is_checked:
            return
        root, strides = get_base_pointer(tile.pointer), self.get_exact_values(tile.stride)
        stride = min(strides) if strides else self.ranges.get_range(tile.stride, inst).low
        extent, size = tile.compute_extent(stride), get_packed_size(get_pointer_type(root).pointee)
        name = format_variable_name(root, "its array")
        invalid = self._find_out_of_range_value(
            tile.pointer, self.ranges.get_offset_range(tile.pointer, inst), size - extent + 1
        )
        start = invalid[0] // tile.pointee_size if invalid else 0
        if not invalid and tile.pointer.op is ops.ELEMENT:
            index, row = next(iterate_indices(tile.pointer))
            if stride % max(count_components(row), 1) == 0:  # each row of the tile is in its own row of the array
                return
            size, name = get_packed_size(row), f"an array in {name}"
            invalid = self._find_out_of_range_value(
                index, self.ranges.get_range(index, inst), (size - extent) // tile.pointee_size + 1
            )
            start = invalid[0] if invalid else 0
        if invalid:
            lines = format_count(tile.line_count, tile.line_name)
            label = f"{lines} with stride {stride}, from element {start} {invalid[1]}".rstrip()
            self._report_tile(inst, start + (extent - 1) // tile.pointee_size, name, size // tile.pointee_size, label)

    def _check_tensor_slice(self, inst: Inst) -> None:
        pointer, trace = inst.pointer, self.trace
        root, pointee_size = get_base_pointer(pointer), get_packed_size(get_pointer_type(pointer).pointee)
        size, ends = get_packed_size(get_pointer_type(root).pointee), []
        matrix = get_accessed_matrix_type(inst)
        for invocation, *_ in self.get_scope_instances(matrix.scope).values():
            get_constant = partial(self.get_exact_value, invocation)
            start, extent = (
                get_constant(pointer),
                compute_tensor_extent(inst, matrix, self.candidates.flow, get_constant),
            )
            ends.append(0 if start is None or extent is None else start + extent)
        if not trace.is_repeated and (min if trace.is_mask_input_dependent else max)(ends) > size:
            self._report_tile(
                inst, (max(ends) - 1) // pointee_size, format_variable_name(root, "its array"), size // pointee_size, ""
            )

    def _report_tile(self, inst: Inst, last_element: int, name: str, length: int, label: str) -> None:
        element_count = format_count(length, "element")
        message = f"out-of-bounds matrix access: it ends at element {last_element} of {name}, which has {element_count}"
        labels = [(span, "declared here") for span in [getattr(get_base_pointer(inst.pointer), "span", None)] if span]
        self.add_finding(inst, Diagnostic("out-of-bounds", message, inst.span, label=label, labels=labels))


class ElementIndexChecker(BoundsChecker):
    """Checks `m[i]`, assuming the largest `GetLength()` that any device gives the matrix type."""

    def __init__(self, candidates: CandidateSites, trace: WorkgroupTrace, findings: Findings) -> None:
        super().__init__(candidates, trace, findings)
        trace.get_matrix_length = candidates.get_max_length

    def visit_instruction(self, inst: Inst) -> None:
        index, type = next(iter(iterate_instruction_indices(inst)))
        assert isinstance(type, CoopMat)
        if invalid := self._find_out_of_range_value(
            index, self.ranges.get_range(index, inst), self.candidates.get_max_length(type)
        ):
            shape = f"{type.rows}x{type.columns}"
            if 0 <= invalid[0] < type.rows * type.columns:
                message = f"the element index is out of bounds: it reaches `GetLength()` of a {shape} matrix"
            else:
                message = f"element index {invalid[0]} is out of bounds for a {shape} matrix"
            diagnostic = Diagnostic(
                "out-of-bounds",
                message,
                inst.span,
                notes=["`m[i]` indexes only the elements that this invocation holds"],
                help="keep `i` below `GetLength()`",
            )
            self.add_finding(inst, diagnostic)


def _is_dispatch_builtin(value: Value) -> bool:
    return value.op is ops.BUILTIN and value.builtin in DISPATCH_BUILTINS


def _is_reachable_for_all_inputs(candidates: CandidateSites, inst: Inst) -> bool:
    """Return whether inputs control `inst` only through uniform trip counts and dispatch bounds like `id.x < n`."""
    flow, guard = candidates.flow, candidates.flow.dependence_by_value.get(inst)
    conditions: list[Value] = []
    while guard:
        for dependence in (guard, *guard.exits):
            if dependence.condition and dependence.inst and not _is_uniform_loop_exit(candidates, dependence.inst):
                conditions.append(dependence.condition)
        guard = guard.parent
    for condition in map(flow.get_definition, conditions):
        if condition.op in (ops.AND, ops.OR, ops.NOT):
            conditions += condition.args
        elif not is_input_independent(collect_dependencies(flow, [condition])):
            operand_dependencies = [collect_dependencies(flow, [operand]) for operand in condition.args]
            if not any(
                is_input_independent(operand) and any(map(_is_dispatch_builtin, operand))
                for operand in operand_dependencies
            ):
                return False
    return True


def _is_uniform_loop_exit(candidates: CandidateSites, inst: Inst) -> bool:
    return inst.op is ops.WHILE and candidates.uniformity.is_uniform(inst.condition, MemoryScope.WORKGROUP)
