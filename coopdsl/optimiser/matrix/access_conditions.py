"""The conditions under which a tensor or checked access needs no bounds check, and the access that then replaces it."""

from functools import partial
from math import prod

from coopdsl.analysis.integers import get_constant_integer
from coopdsl.analysis.tensor_layouts import Arithmetic, TensorFields, evaluate_setters, list_setters
from coopdsl.ir import (
    Inst,
    Value,
    get_accessed_matrix_type,
    get_pointer_type,
    make_number,
    make_uint,
    ops,
)
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, ClampMode, MatrixLayout
from coopdsl.ir.types import U32, U64, CoopMat, TensorLayout, TensorView, make_tensor_layout_type

_ALIGNMENT_BYTES = 16
_MAX_SETTERS = 64


class VersionedAccess:
    """An access and its conditions, which are on uints that are visible at the access."""

    def __init__(self, inst: Inst) -> None:
        self.inst = inst
        self.is_store = inst.op in ops.WRITES_THROUGH_POINTER
        self.matrix_type: CoopMat = get_accessed_matrix_type(inst)
        self.alignment = _ALIGNMENT_BYTES // self.matrix_type.element.size
        self.bounds: list[tuple[Value, int, Value]] = []  # offset + span <= extent
        self.aligned_values: list[Value] = []  # each must be a multiple of `alignment`
        self.equalities: list[tuple[Value, int]] = []

    def list_operands(self) -> list[Value]:
        bounds = [value for offset, _, extent in self.bounds for value in (offset, extent)]
        return bounds + self.aligned_values + [value for value, _ in self.equalities]

    def mask_alignment(self, builder: Builder, value: Value) -> Value:
        """The mask does not change `value`, but shows the driver that it may use wide accesses."""
        return builder.apply_op(ops.AND, value, make_uint(-self.alignment)) if value in self.aligned_values else value

    def emit_unchecked_access(self, builder: Builder) -> Inst:
        raise NotImplementedError


def analyse_access(builder: Builder, inst: Inst) -> VersionedAccess | None:
    """Return None if the access has no faster version. May emit dead arithmetic."""
    if inst.op is ops.TENSOR_LOAD or inst.op is ops.TENSOR_STORE:
        type = inst.tensor_layout.type
        assert isinstance(type, TensorLayout)
        fields = _emit_layout_fields(builder, inst.tensor_layout, type)
        tensor_access = fields and _TensorAccess(inst, type, fields)
        return tensor_access if tensor_access and tensor_access.find_conditions() else None
    if (inst.op is ops.MAT_LOAD or inst.op is ops.MAT_STORE) and inst.bounds:
        checked_access = _CheckedAccess(inst)
        return checked_access if checked_access.find_conditions(builder) else None
    return None


def _emit_layout_fields(builder: Builder, layout: Value, type: TensorLayout) -> TensorFields | None:
    """Return None unless all setters of `layout` are known, set its dimensions, and set only constant block sizes."""
    setters = list_setters(layout, max_length=_MAX_SETTERS) or []
    if not any(setter.tensor_setter is TensorSetter.DIMENSION for setter in setters):
        return None
    for setter in setters:
        if setter.tensor_setter is TensorSetter.BLOCK_SIZE and not all(map(get_constant_integer, setter.arguments)):
            return None
    apply = builder.apply_op

    def divide_rounding_up(extent: Value, block_size: Value) -> Value:
        return apply(ops.DIV, apply(ops.ADD, extent, apply(ops.SUB, block_size, make_uint(1))), block_size)

    arithmetic = Arithmetic(make_uint, partial(apply, ops.ADD), partial(apply, ops.MUL), divide_rounding_up)
    return evaluate_setters(type, setters, lambda value: builder.emit_convert(value, U32), arithmetic)


class _TensorAccess(VersionedAccess):
    def __init__(self, inst: Inst, type: TensorLayout, fields: TensorFields) -> None:
        super().__init__(inst)
        self.rank = type.rank
        self.is_clamped = type.clamp is not ClampMode.UNDEFINED
        self.fields = fields

    def find_conditions(self) -> bool:
        """Reject a view or spans that reshape the tile: the access would be no faster without the clamp."""
        shape = [self.matrix_type.rows, self.matrix_type.columns]
        if view := self.inst.tensor_view:
            assert isinstance(view.type, TensorView)
            if view.type.has_dimensions or view.type.rank != self.rank or view.op is not ops.TENSOR_CREATE:
                return False
            shape = shape[::-1] if view.type.permutation == (1, 0) else shape
        if self.rank == 2:
            self.equalities = list(zip(self.fields.spans, shape, strict=True))
            self.fields = self.fields._replace(spans=[make_uint(extent) for extent in shape])
        fields = self.fields
        spans = [get_constant_integer(span) or 0 for span in fields.spans]
        if prod(spans) != prod(shape):
            return False
        if self.is_clamped:
            self.bounds = list(zip(fields.offsets, spans, fields.dimensions, strict=True))
        if self.inst.blocks:  # a decoder reads memory itself, so alignment does not matter
            return self.is_clamped
        *outer_strides, inner_stride = fields.strides
        self.equalities.append((inner_stride, 1))
        self.fields = fields._replace(strides=[*outer_strides, make_uint(1)])
        self.aligned_values = [*outer_strides, fields.offsets[-1]]
        return spans[-1] % self.alignment == 0 and all(get_constant_integer(size) == 1 for size in fields.block_sizes)

    def emit_unchecked_access(self, builder: Builder) -> Inst:
        inst, fields, type = self.inst, self.fields, make_tensor_layout_type(self.rank, ClampMode.UNDEFINED)
        offsets = [self.mask_alignment(builder, offset) for offset in fields.offsets]
        layout: Value = builder.append_op(ops.TENSOR_CREATE, type, [])
        for setter, arguments in (
            (TensorSetter.BLOCK_SIZE, fields.block_sizes if inst.blocks else []),
            (TensorSetter.DIMENSION, fields.dimensions),
            (TensorSetter.STRIDE, [self.mask_alignment(builder, stride) for stride in fields.strides]),
            (TensorSetter.SLICE, [value for pair in zip(offsets, fields.spans, strict=True) for value in pair]),
        ):
            layout = builder.append_op(ops.TENSOR_SET, type, [layout, *arguments], setter) if arguments else layout
        unchecked = builder.append_op(inst.op, inst.type, list(inst.args))
        unchecked.tensor_layout = layout
        return unchecked


class _CheckedAccess(VersionedAccess):
    def find_conditions(self, builder: Builder) -> bool:
        inst, layout = self.inst, self.inst.matrix_access.layout
        pointer, pointer_type = inst.pointer, get_pointer_type(inst.pointer)
        if layout is MatrixLayout.PACKED or pointer_type.pointee is not self.matrix_type.element:
            return False
        self.stride = builder.emit_convert(inst.stride, U32)
        row, column, height, width = (builder.emit_convert(value, U32) for value in inst.bounds)
        self.bounds = [(row, self.matrix_type.rows, height), (column, self.matrix_type.columns, width)]
        self.major_index, self.minor_index = (row, column) if layout is MatrixLayout.ROW_MAJOR else (column, row)
        if pointer_type.space is AddressSpace.PHYSICAL:
            element_size = make_number(U64, self.matrix_type.element.size)
            start_index = builder.apply_op(ops.DIV, builder.emit_bitcast(pointer, U64), element_size)
        elif pointer.op is ops.ELEMENT and pointer.base.op not in ops.ADDRESSING:
            start_index = pointer.index
        else:
            return False
        self.aligned_values = [self.stride, self.minor_index, builder.emit_convert(start_index, U32)]
        return inst.stride.type is U32

    def emit_unchecked_access(self, builder: Builder) -> Inst:
        stride, minor_index = self.mask_alignment(builder, self.stride), self.mask_alignment(builder, self.minor_index)
        distance = builder.apply_op(ops.ADD, builder.apply_op(ops.MUL, self.major_index, stride), minor_index)
        inst, pointer = self.inst, builder.offset_pointer(self.inst.pointer, distance)
        unchecked = builder.append_op(inst.op, inst.type, list(inst.args), inst.matrix_access)
        unchecked.pointer, unchecked.stride, unchecked.bounds = pointer, stride, []
        return unchecked
