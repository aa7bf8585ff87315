"""Computes the address of each element of a strided or checked matrix access. `tensors` adds tensor layouts."""

from collections.abc import Callable, Sequence
from functools import reduce
from operator import and_

from coopdsl.ir import Value, make_zero
from coopdsl.ir.enums import MatrixLayout
from coopdsl.ir.types import CoopMat
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.ops.component_memory import ComponentMemory
from coopdsl.support.named_tuple import NamedTuple


class AxisBound(NamedTuple):
    """The `length` indices from `start` on one axis. Those below `limit` are in bounds."""

    start: IndexExpression
    length: int
    limit: IndexExpression

    def is_in_bounds(self) -> IndexExpression:
        return (self.start <= self.limit) & (
            IndexExpression(self.start.builder, self.length) <= self.limit - self.start
        )

    def is_vector_aligned(self, vector_width: int) -> IndexExpression:
        return self.is_in_bounds() | (self.start | self.limit).is_multiple_of(vector_width)


class DenseAccess(NamedTuple):
    """If `condition` holds, lines start at `origin`, `stride` components apart. `bounds[-1]` is the minor axis."""

    condition: IndexExpression
    origin: IndexExpression
    stride: IndexExpression
    is_column_major: bool
    bounds: Sequence[AxisBound]

    def add_conditions(self, *conditions: IndexExpression) -> DenseAccess:
        return self._replace(condition=reduce(and_, conditions, self.condition))

    def require_in_bounds(self) -> DenseAccess:
        return self.add_conditions(*map(AxisBound.is_in_bounds, self.bounds))._replace(bounds=())

    def compute_index(self, row: IndexExpression, column: IndexExpression) -> IndexExpression:
        major_index, minor_index = (column, row) if self.is_column_major else (row, column)
        return self.origin + major_index * self.stride + minor_index


class Addressing:
    """If `assumes_alignment`, the language requires a dense access to be aligned, so no run-time test is emitted."""

    assumes_alignment = False

    def __init__(self, builder: LoweringBuilder, type: CoopMat, pointer: Value) -> None:
        self.builder = builder
        self.type: CoopMat = type
        self.memory = ComponentMemory(builder, pointer, type.element)

    def locate_element(self, row: IndexExpression, column: IndexExpression) -> tuple[IndexExpression, IndexExpression]:
        """Return whether a store writes the element, and its component index in memory."""
        raise NotImplementedError

    def load_element(self, row: IndexExpression, column: IndexExpression) -> Value:
        raise NotImplementedError

    def get_out_of_bounds_value(self) -> Value:
        """Return the value that a load yields for an out-of-bounds element."""
        return make_zero(self.type.element)

    def get_dense_access(self) -> DenseAccess | None:
        raise NotImplementedError


def is_in_checked_bounds(
    row: IndexExpression, column: IndexExpression, bounds: Sequence[IndexExpression]
) -> IndexExpression:
    """A negative row or column wraps to a large one, and so lies outside."""
    top, left, height, width = bounds
    return (top + row < height) & (left + column < width)


class StridedAddressing(Addressing):
    def __init__(
        self,
        builder: LoweringBuilder,
        type: CoopMat,
        pointer: Value,
        layout: MatrixLayout,
        stride: Value,
        bounds: Sequence[Value],
    ) -> None:
        super().__init__(builder, type, pointer)
        self.layout = layout
        self.stride = self.memory.convert_to_component_count(
            builder.create_index(stride).convert_to(self.memory.index_type)
        )
        self.checked_bounds = [builder.create_index(value) for value in bounds]
        self.assumes_alignment = not bounds

    def locate_element(self, row: IndexExpression, column: IndexExpression) -> tuple[IndexExpression, IndexExpression]:
        is_present = self.builder.create_boolean(True)
        if self.checked_bounds:
            is_present, row, column = (
                is_in_checked_bounds(row, column, self.checked_bounds),
                self.checked_bounds[0] + row,
                self.checked_bounds[1] + column,
            )
        if self.layout is MatrixLayout.PACKED:
            packing = 4 // self.type.element.size
            return is_present, row // packing * self.stride + column * packing + row % packing
        return (
            is_present,
            column * self.stride + row if self.layout is MatrixLayout.COLUMN_MAJOR else row * self.stride + column,
        )

    def load_element(self, row: IndexExpression, column: IndexExpression) -> Value:
        is_present, index = self.locate_element(row, column)
        return emit_guarded_value(
            self.builder, is_present, lambda: self.memory.load_component(index), self.get_out_of_bounds_value()
        )

    def get_dense_access(self) -> DenseAccess | None:
        if self.layout is MatrixLayout.PACKED:
            return None
        is_column_major = self.layout is MatrixLayout.COLUMN_MAJOR
        bounds = list(
            map(
                AxisBound,
                self.checked_bounds[:2],
                (self.type.rows, self.type.columns),
                self.checked_bounds[2:],
                strict=False,
            )
        )
        top, left = map(self.memory.widen_offset, self.checked_bounds[:2] or [self.builder.create_index(0)] * 2)
        origin = left * self.stride + top if is_column_major else top * self.stride + left
        return DenseAccess(
            self.builder.create_boolean(True),
            origin,
            self.stride,
            is_column_major,
            bounds[::-1] if is_column_major else bounds,
        )


def emit_guarded_value(
    builder: LoweringBuilder, condition: IndexExpression, emit_value: Callable[[], Value], fallback: Value
) -> Value:
    if condition.constant_value:
        return emit_value()
    result = builder.create_variable(fallback.type, "", fallback)
    with builder.emit_if(condition):
        builder.emit_store(result, emit_value())
    return builder.emit_load(result)
