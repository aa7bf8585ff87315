"""The transfer function of tensor setters, on optional ints."""

import pytest

from coopdsl.analysis.tensor_layouts import (
    OPTIONAL_INT_ARITHMETIC,
    apply_setter,
    create_fields,
    flatten_fields,
    unflatten_fields,
)
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.enums import ClampMode
from coopdsl.ir.types import make_tensor_layout_type, make_tensor_view_type

LAYOUT = make_tensor_layout_type(3, ClampMode.CONSTANT)
VIEW = make_tensor_view_type(3, True, (2, 0, 1))


def apply_setters(type, *calls):
    fields = create_fields(type, OPTIONAL_INT_ARITHMETIC)
    for setter, arguments in calls:
        fields = apply_setter(fields, TensorSetter(setter), arguments, OPTIONAL_INT_ARITHMETIC)
    return fields


def test_strides_count_blocks_rounded_up():
    assert apply_setters(LAYOUT, ("BlockSize", [1, 2, 32]), ("Dimension", [7, 5, 65])).strides == [9, 3, 1]


def test_slices_accumulate_offsets_until_the_next_dimension():
    calls = [("Dimension", [8, 8, 8]), ("Slice", [1, 4, 2, 4, 3, 4]), ("Slice", [1, 2, 0, 1, 1, 3])]
    fields = apply_setters(LAYOUT, *calls)
    assert (fields.offsets, fields.spans) == ([2, 2, 4], [2, 1, 3])
    fields = apply_setters(LAYOUT, *calls, ("Dimension", [4, 5, 6]))
    assert (fields.offsets, fields.spans) == ([0, 0, 0], [4, 5, 6])


def test_an_unknown_extent_affects_only_outer_strides():
    assert apply_setters(VIEW, ("Dimension", [2, None, 4])).strides == [None, 4, 1]


@pytest.mark.parametrize("type", [LAYOUT, VIEW], ids=["layout", "view"])
def test_flattening_is_reversible(type):
    fields = apply_setters(type, ("Dimension", [2, 3, 4]))
    assert unflatten_fields(type, flatten_fields(fields)) == fields
