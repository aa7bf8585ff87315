"""The rules `misaligned` and `overlapping-rows`, on the offset and stride of a matrix access."""

from collections.abc import Callable

from coopdsl.analysis.addresses import TileFootprint, decompose_byte_offset, get_packed_size
from coopdsl.analysis.intervals import Range, create_constant_range, multiply_ranges
from coopdsl.analysis.origins import collect_dependencies, is_input_independent, is_selection
from coopdsl.checks.candidate_sites import MIN_NEGATIVE_STRIDE, TENSOR_ALIGNMENT, CandidateSites
from coopdsl.checks.checker import DISPATCH_BUILTINS, Checker
from coopdsl.diagnostics import Diagnostic, format_count
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.enums import AddressSpace


class TileChecker(Checker):
    requires_all_subgroup_sizes = False
    workgroup_builtins = DISPATCH_BUILTINS

    @staticmethod
    def is_caused_by_program(candidates: CandidateSites, inst: Inst) -> bool:
        """Return whether inputs only select among offsets and strides that the program computes."""
        operands = [index for index, _ in decompose_byte_offset(inst.pointer)[1]]
        operands += [inst.stride] if inst.op in (ops.MAT_LOAD, ops.MAT_STORE) else []
        dependencies = collect_dependencies(candidates.flow, operands)
        return is_input_independent(dependencies) and any(map(is_selection, dependencies))

    def visit_instruction(self, inst: Inst) -> None:
        pointer = inst.pointer
        if inst.op in (ops.TENSOR_LOAD, ops.TENSOR_STORE):
            self._check_offset(inst, pointer, TENSOR_ALIGNMENT)
            return
        tile = TileFootprint(inst)
        stride = self.ranges.get_range(tile.stride, inst)
        if stride.low >= MIN_NEGATIVE_STRIDE and stride.high < 2 * MIN_NEGATIVE_STRIDE:
            message = f"the stride is {stride.high - 2 * MIN_NEGATIVE_STRIDE}, but strides are unsigned"
            self.add_finding(
                inst, Diagnostic("out-of-bounds", message, inst.span), not self.trace.is_after_second_iteration
            )
        elif tile.is_store:
            self._check_overlap(inst, tile, stride)
        if tile.type.is_opencl:  # OpenCL's alignment is device-defined
            return
        self._check_offset(inst, pointer, tile.alignment)
        pitch = multiply_ranges(stride, create_constant_range(tile.pointee_size))
        self._check_alignment(inst, "stride", tile.stride, tile.pointee_size, pitch, tile.alignment)

    def _check_offset(self, inst: Inst, pointer: Value, alignment: int) -> None:
        root = get_base_pointer(pointer)
        # Assume that a pointer from the host is aligned like a buffer. A computed one has unknown alignment.
        if get_pointer_type(root).space is not AddressSpace.PHYSICAL or (
            root.op is ops.LOAD and get_pointer_type(root.pointer).space in (AddressSpace.PUSH, AddressSpace.UNIFORM)
        ):
            self._check_alignment(inst, "offset", pointer, 1, self.ranges.get_offset_range(pointer, inst), alignment)

    def _find_invalid_value(self, inst: Inst, value: Value, is_invalid: Callable[[int], bool]) -> int | None:
        """Test the first active invocation of each subgroup; `varying-operand` covers non-uniform values."""
        numbers, subgroup_size = self.get_exact_values(value) or [], self.trace.subgroup_size
        self.trace.record_site(inst, not numbers)
        first_by_subgroup = {
            invocation // subgroup_size: number
            for invocation, number in reversed(list(zip(self.trace.active, numbers, strict=False)))
        }
        invalid = [number for number in first_by_subgroup.values() if is_invalid(number)]
        if self.trace.synthetic_inputs:  # assume that 0 and negative values are sentinels, which the host avoids
            invalid = [number for number in invalid if 0 < number < MIN_NEGATIVE_STRIDE]
        return (
            invalid[-1]
            if invalid and (len(invalid) == len(first_by_subgroup) or not self.trace.is_mask_input_dependent)
            else None
        )

    def _check_alignment(
        self, inst: Inst, operand_name: str, value: Value, scale: int, value_range: Range, alignment: int
    ) -> None:
        if (
            number := self._find_invalid_value(inst, value, lambda number: number * scale % alignment != 0)
        ) is not None:
            description = f"is {format_count(number * scale, 'byte')}, which is not"
        elif value_range.residue % alignment:
            remainder = format_count(value_range.residue % alignment, "byte")
            description = f"is {remainder} past a multiple of {min(value_range.modulus, alignment)}, so it is never"
        else:
            return
        pointee_size = get_packed_size(get_pointer_type(inst.pointer).pointee)
        diagnostic = Diagnostic(
            "misaligned",
            f"misaligned matrix access: the {operand_name} {description} a multiple of {alignment}",
            inst.span,
            notes=["on a device, a misaligned matrix access gives wrong values and no error"],
            help=f"make the {operand_name} a multiple of {format_count(alignment // pointee_size, 'element')}"
            * (0 < pointee_size <= alignment),
        )
        self.add_finding(inst, diagnostic, not self.trace.is_after_second_iteration)

    def _check_overlap(self, inst: Inst, tile: TileFootprint, value_range: Range) -> None:
        min_stride = -(-tile.line_bytes // tile.pointee_size) if tile.line_count > 1 else 1
        stride = self._find_invalid_value(inst, tile.stride, lambda number: number < min_stride)
        if stride is None and value_range.high >= min_stride:
            return
        description = f"at most {value_range.high}" if stride is None else stride
        diagnostic = Diagnostic(
            "overlapping-rows",
            f"the stride is {description}, so the {tile.line_name}s of this store overlap",
            inst.span,
            label=f"each {tile.line_name} occupies {format_count(min_stride, 'element')}",
            help=f"use a stride of at least {min_stride}",
        )
        self.add_finding(inst, diagnostic, not self.trace.is_after_second_iteration)
