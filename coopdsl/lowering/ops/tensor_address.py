"""Tensor layouts and views as arrays of uints, and their address formulas, from SPV_NV_tensor_addressing."""

from collections.abc import Sequence
from functools import reduce
from operator import add, and_, mul

from coopdsl.analysis import tensor_layouts
from coopdsl.analysis.tensor_layouts import UNCLIPPED, Arithmetic, TensorFields, TensorType
from coopdsl.ir import Inst, Value, ops, types
from coopdsl.ir.enums import ClampMode
from coopdsl.ir.types import U32, CoopMat, Scalar, TensorLayout, TensorView, Type
from coopdsl.lowering.index_expressions import IndexBuilder, IndexExpression


def get_tensor_storage_type(type: TensorType) -> Type:
    return types.make_array_type(U32, sum(map(len, tensor_layouts.get_default_fields(type))))


def _unpack_fields(builder: IndexBuilder, type: TensorType, value: Value) -> TensorFields:
    return tensor_layouts.unflatten_fields(type, map(builder.create_index, builder.extract_components(value)))


def _create_arithmetic(builder: IndexBuilder) -> Arithmetic:
    return Arithmetic(builder.create_index, add, mul, lambda size, block_size: (size + (block_size - 1)) // block_size)


def _compute_dense_strides(builder: IndexBuilder, extents: Sequence[IndexExpression]) -> list[IndexExpression]:
    return tensor_layouts.compute_dense_strides(extents, _create_arithmetic(builder))


def lower_tensor_setter(builder: IndexBuilder, inst: Inst, type: TensorType) -> Value:
    """Return the array of uints that a `tensor_create` or `tensor_set` yields."""
    arithmetic = _create_arithmetic(builder)
    if inst.op is ops.TENSOR_CREATE:
        fields = tensor_layouts.create_fields(type, arithmetic)
    else:
        fields = _unpack_fields(builder, type, inst.operand)
        arguments = [builder.create_index(argument) for argument in inst.arguments]
        fields = tensor_layouts.apply_setter(fields, inst.tensor_setter, arguments, arithmetic)
    values = [field.value for field in tensor_layouts.flatten_fields(fields)]
    return builder.emit_construct(get_tensor_storage_type(type), values)


class TensorAddress:
    """`operands` are the layout and the optional view, as arrays of uints; `operand_types` are their original types."""

    def __init__(
        self,
        builder: IndexBuilder,
        type: CoopMat,
        operands: Sequence[Value],
        operand_types: Sequence[Type],
        index_type: Scalar,
    ) -> None:
        assert isinstance(operand_types[0], TensorLayout)
        self.index_builder = builder
        self.type = type
        self.index_type = index_type
        self.clamp_mode = operand_types[0].clamp
        self.clamps_coordinates = self.clamp_mode not in (ClampMode.UNDEFINED, ClampMode.CONSTANT)  # on loads only
        self.layout = _unpack_fields(builder, operand_types[0], operands[0])
        self.view_type = operand_types[-1] if isinstance(operand_types[-1], TensorView) else None
        self.view = _unpack_fields(builder, self.view_type, operands[1]) if self.view_type else TensorFields((), ())
        self.may_clip = tuple(number.constant_value for number in self.view.clip) not in ((), UNCLIPPED)
        self.axes = self._find_matrix_axes()

    def _find_matrix_axes(self) -> tuple[int, int] | None:
        """Return the tensor axes of the matrix's rows and columns, if each maps directly to one axis of the slice."""
        view, spans = self.view_type, [span.constant_value for span in self.layout.spans]
        if self.may_clip or (view and (view.has_dimensions or view.rank != len(spans))):
            return None
        non_unit_axes = [axis for axis in (view.permutation if view else range(len(spans))) if spans[axis] != 1]
        return (
            (non_unit_axes[0], non_unit_axes[1])
            if [spans[axis] for axis in non_unit_axes] == [self.type.rows, self.type.columns]
            else None
        )

    def is_unclipped(self, row: IndexExpression, column: IndexExpression) -> IndexExpression:
        if not self.may_clip:
            return self.index_builder.create_boolean(True)
        clip: Sequence[IndexExpression] = self.view.clip
        top, height, left, width = clip
        return (top <= row) & (row - top < height) & (left <= column) & (column - left < width)

    def _compute_slice_coordinates(self, row: IndexExpression, column: IndexExpression) -> list[IndexExpression]:
        builder = self.index_builder
        if self.axes:
            coordinate_by_axis = dict(zip(self.axes, (row, column), strict=True))
            return [coordinate_by_axis.get(axis, builder.create_index(0)) for axis in range(len(self.layout.spans))]
        spans = [span.apply_op(ops.MAX, 1) for span in self.layout.spans]
        flat = row * self.type.columns + column
        if self.view_type:
            top, _, left, width = self.view.clip
            flat = (row - top) * width.apply_op(ops.MIN, self.type.columns) + (column - left)
            extents = self.view_type.select_spans(spans, builder.create_index(1))
            strides = _compute_dense_strides(builder, extents)
            if self.view_type.has_dimensions:
                extents, strides = [size.apply_op(ops.MAX, 1) for size in self.view.dimensions], list(self.view.strides)
            order = self.view_type.permutation
            inner = _compute_dense_strides(builder, [extents[axis] for axis in order])
            flat = reduce(
                add, [flat // size % extents[axis] * strides[axis] for axis, size in zip(order, inner, strict=True)]
            )
        return [flat // size % span for size, span in zip(_compute_dense_strides(builder, spans), spans, strict=True)]

    def compute_coordinates(
        self, row: IndexExpression, column: IndexExpression
    ) -> tuple[IndexExpression, list[IndexExpression]]:
        """Return whether an element is inside the tensor, and its coordinates. A negative one wraps to a large one."""
        coordinates = list(map(add, self._compute_slice_coordinates(row, column), self.layout.offsets, strict=False))
        bounds = [x < size for x, size in zip(coordinates, self.layout.dimensions, strict=True)]
        if self.clamp_mode is ClampMode.UNDEFINED:
            return self.index_builder.create_boolean(True), coordinates
        return reduce(and_, bounds), coordinates

    def compute_index(self, coordinates: Sequence[IndexExpression]) -> IndexExpression:
        terms = zip(coordinates, self.layout.block_sizes, self.layout.strides, strict=True)
        offsets: list[IndexExpression] = [x // size * stride.convert_to(self.index_type) for x, size, stride in terms]
        return reduce(add, offsets)

    def _clamp_coordinate(self, x: IndexExpression, size: IndexExpression) -> IndexExpression:
        builder = self.index_builder
        is_negative = builder.create_index(0x7FFFFFFF) < x
        if self.clamp_mode is ClampMode.CLAMP_TO_EDGE:
            return is_negative.emit_select(builder.create_index(0), x.apply_op(ops.MIN, size - 1))
        period = (size if self.clamp_mode is ClampMode.REPEAT else size * 2 - 2).apply_op(ops.MAX, 1)
        phase = is_negative.emit_select(period - 1 - ~x % period, x % period)
        return phase if self.clamp_mode is ClampMode.REPEAT else (phase < size).emit_select(phase, period - phase)

    def find_accessed_coordinates(
        self, row: IndexExpression, column: IndexExpression, is_load: bool
    ) -> tuple[IndexExpression, list[IndexExpression]]:
        """Whether the access touches memory for this element, and at which coordinates."""
        is_inside, coordinates = self.compute_coordinates(row, column)
        if is_load and self.clamps_coordinates:
            is_inside = reduce(and_, [~size.is_equal_to(0) for size in self.layout.dimensions])
            coordinates = list(map(self._clamp_coordinate, coordinates, self.layout.dimensions, strict=True))
        return is_inside & self.is_unclipped(row, column), coordinates
