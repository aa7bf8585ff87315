"""The extent in memory of a tensor load or store."""

from collections.abc import Callable
from math import prod

from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.tensor_layouts import OPTIONAL_INT_ARITHMETIC, evaluate_setters, flatten_fields, list_setters
from coopdsl.ir import Inst, Value
from coopdsl.ir.enums import ClampMode
from coopdsl.ir.types import CoopMat, TensorLayout, TensorView


def compute_tensor_extent(
    inst: Inst, matrix: CoopMat, flow: DataFlow, get_constant: Callable[[Value], int | None]
) -> int | None:
    """Return the bytes from the pointer of `inst` to the end of its last element.

    Return None unless `matrix` covers exactly a constant slice, with no blocks, decoder or reshaping view.
    """
    layout, view = inst.tensor_layout.type, inst.tensor_view
    assert isinstance(layout, TensorLayout)
    setters = list_setters(inst.tensor_layout, flow.get_definition)
    if setters is None or inst.blocks:
        return None
    if view is not None:
        assert isinstance(view.type, TensorView)
        if view.type.rank != layout.rank or list_setters(view, flow.get_definition) != []:
            return None
    fields = evaluate_setters(layout, setters, get_constant, OPTIONAL_INT_ARITHMETIC)
    if None in flatten_fields(fields) or set(fields.block_sizes) != {1} or not any(fields.dimensions):
        return None
    sizes, strides, offsets, spans = (
        [number for number in field if number is not None]
        for field in (fields.dimensions, fields.strides, fields.offsets, fields.spans)
    )
    if prod(spans) != matrix.rows * matrix.columns:
        return None
    last_element, is_clamped = 0, layout.clamp is not ClampMode.UNDEFINED
    for size, stride, offset, span in zip(sizes, strides, offsets, spans, strict=True):
        if not 0 <= offset < (size if is_clamped else 1 << 31):
            return None
        last_element += stride * (min(offset + span, size) - 1 if is_clamped else offset + span - 1)
    return (last_element + 1) * matrix.element.size
