"""Tensor loads and stores, with their decoders."""

from collections.abc import Sequence

from coopdsl.ir import Inst, Value, get_pointer_type
from coopdsl.ir.enums import ClampMode
from coopdsl.ir.types import UNSIGNED, CoopMat, Type
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layout_assignment import get_tensor_operands
from coopdsl.lowering.layouts import BlockedLayout, DistributedMatrix
from coopdsl.lowering.ops.addressing import Addressing, AxisBound, DenseAccess, emit_guarded_value
from coopdsl.lowering.ops.decoders import inline_decoder
from coopdsl.lowering.ops.tensor_address import TensorAddress


class TensorAddressing(Addressing, TensorAddress):
    def __init__(self, builder: LoweringBuilder, type: CoopMat, inst: Inst, operand_types: Sequence[Type]) -> None:
        Addressing.__init__(self, builder, type, inst.pointer)
        TensorAddress.__init__(self, builder, type, get_tensor_operands(inst), operand_types, self.memory.index_type)
        self.inst = inst

    def locate_element(self, row: IndexExpression, column: IndexExpression) -> tuple[IndexExpression, IndexExpression]:
        is_written, coordinates = self.find_accessed_coordinates(row, column, is_load=False)
        return is_written, self.compute_index(coordinates)

    def load_element(self, row: IndexExpression, column: IndexExpression) -> Value:
        """Clipped elements are not read; the caller selects them from the load's `fallback`."""
        is_read, coordinates = self.find_accessed_coordinates(row, column, is_load=True)

        def read_element() -> Value:
            return (
                self._decode_element(coordinates)
                if self.inst.blocks
                else self.memory.load_component(self.compute_index(coordinates))
            )

        return emit_guarded_value(self.builder, is_read, read_element, self.get_out_of_bounds_value())

    def _decode_element(
        self, coordinates: Sequence[IndexExpression], axis: int = 0, axis_offset: IndexExpression | int = 0
    ) -> Value:
        """Decode the element at `axis_offset` from `coordinates` on `axis`, which must be in the same block."""
        return self._decode_elements(coordinates, axis, [axis_offset])[0]

    def _decode_elements(
        self, coordinates: Sequence[IndexExpression], axis: int, axis_offsets: Sequence[IndexExpression | int]
    ) -> list[Value]:
        pairs = list(zip(coordinates, self.layout.block_sizes, strict=True))
        blocks, first = [x // block for x, block in pairs], [x % block for x, block in pairs]
        if len(axis_offsets) == self.layout.block_sizes[axis].constant_value:  # a whole block
            first[axis] = self.builder.create_index(0)
        local_coordinates = [[*first[:axis], first[axis] + offset, *first[axis + 1 :]] for offset in axis_offsets]
        index = self.compute_index(coordinates)
        return inline_decoder(self.builder, self.inst, self.memory, index, blocks, local_coordinates)

    def can_decode_run(self, length: int, is_column_major: bool) -> bool:
        """Whether `length` adjacent elements of an interior load, from a multiple of `length` on, share a block."""
        if not self.inst.blocks or not self.axes or self.axes[not is_column_major] != 1 or len(self.layout.spans) != 2:
            return False
        sizes = self.layout.block_sizes[1], self.layout.spans[1]
        return all((size.constant_value or 1) % length == 0 for size in sizes)

    def decode_run(self, row: IndexExpression, column: IndexExpression, length: int) -> list[Value]:
        return self._decode_elements(self.compute_coordinates(row, column)[1], 1, range(length))

    def can_decode_vectors(self, layout: BlockedLayout) -> IndexExpression:
        """Whether each vector lies in one block and does not straddle the tensor's edge."""
        if not (self.inst.blocks and self.axes and layout.vector_width > 1 and not self.clamps_coordinates):
            return self.builder.create_boolean(False)
        axis = self.axes[not layout.is_column_major]
        offset, size, block = self.layout.offsets[axis], self.layout.dimensions[axis], self.layout.block_sizes[axis]
        combined: IndexExpression = offset | size
        is_block_divisible: IndexExpression = block.is_multiple_of(layout.vector_width)
        return is_block_divisible & combined.is_multiple_of(layout.vector_width)

    def decode_vectors(self, result: DistributedMatrix, layout: BlockedLayout) -> None:
        """Compute the block's address once per vector, so that per-block loads, such as a scale, are not repeated."""
        assert self.axes
        builder = self.builder
        with builder.iterate_vectors(self.type, layout) as (slot, row, column):
            vector = builder.access_element(result.variable, slot.value)
            builder.emit_store(
                vector, builder.emit_splat(self.get_out_of_bounds_value(), get_pointer_type(vector).pointee)
            )
            is_inside, coordinates = self.compute_coordinates(row, column)
            with builder.emit_if(is_inside), builder.emit_loop(layout.vector_width) as step:
                element = self._decode_element(coordinates, self.axes[not layout.is_column_major], step)
                builder.emit_store(builder.access_element(vector, step.value), element)

    def get_out_of_bounds_value(self) -> Value:
        builder, element = self.builder, self.type.element
        return builder.emit_bitcast(
            builder.emit_convert(self.layout.clamp_value[0].value, UNSIGNED[element.bits]), element
        )

    def get_dense_access(self) -> DenseAccess | None:
        layout = self.layout
        if not self.axes or self.inst.blocks or any(block.constant_value != 1 for block in layout.block_sizes):
            return None
        outer, inner = sorted(self.axes)
        bounds = list(
            map(
                AxisBound,
                layout.offsets,
                [span.constant_value or 1 for span in layout.spans],
                layout.dimensions,
                strict=False,
            )
        )
        bounds.append(bounds.pop(inner))
        dense = DenseAccess(
            layout.strides[inner].is_equal_to(1),
            self.compute_index([self.memory.widen_offset(offset) for offset in layout.offsets]),
            layout.strides[outer].convert_to(self.index_type),
            self.axes[0] == inner,
            () if self.clamp_mode is ClampMode.UNDEFINED else bounds,
        )
        return dense.require_in_bounds() if self.clamps_coordinates else dense
