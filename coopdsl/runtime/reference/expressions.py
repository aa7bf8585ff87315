"""Element-wise ops and composites."""

import numpy as np

from coopdsl.diagnostics import format_count
from coopdsl.ir import Inst, get_convergence_scope, get_pointer_type, ops, types
from coopdsl.ir.types import CoopMat, get_element_type
from coopdsl.runtime.reference import arithmetic
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.frame import Frame, Handler, describe_pointer, register_handler, register_handler_factory
from coopdsl.runtime.reference.module_analysis import get_matrix_scope
from coopdsl.runtime.reference.storage import DeferredIndexCheck
from coopdsl.runtime.reference.values import (
    LaneArray,
    LaneValue,
    ValueTree,
    build_subscript,
    find_unsigned_max,
    get_element,
    get_lane_dtype,
    make_composite,
    map_leaves,
    merge_poison,
    prune_poison,
    select_where,
)


@register_handler_factory(*(ops.BY_NAME[name] for name in arithmetic.ELEMENTWISE_FUNCTIONS))
def _prepare_elementwise(dispatch: Dispatch, inst: Inst) -> Handler:
    op, operands = inst.op, inst.args
    element, scope = get_element_type(operands[0].type), get_convergence_scope(inst)
    function = arithmetic.get_elementwise_function(op.name, element)
    is_integer_division = (op is ops.DIV or op is ops.REM) and element.is_integer
    stats = dispatch.stats if element.is_float and (op is ops.FMA or op is ops.MUL) else None

    def execute_checked(frame: Frame, inst: Inst) -> LaneValue:
        values = [frame.values[arg] for arg in operands]
        if scope:
            frame.require_convergence(inst, scope)
        if is_integer_division:
            _check_divisor(frame, inst, *values)
        data = function(*[value.data for value in values])
        if stats:
            stats.counts["scalar_multiplies"] += frame.count_active(scope) * data[0, 0, 0].size
        for value in values:
            if value.poison is not None:
                return LaneValue(data, _propagate_poison(inst, values, data))
        return LaneValue(data)

    if len(operands) != 2 or scope or is_integer_division or stats:
        return execute_checked
    left, right = inst.left, inst.right

    def execute_unchecked(frame: Frame, inst: Inst) -> LaneValue:
        a, b = frame.values[left], frame.values[right]
        return (
            LaneValue(function(a.data, b.data))
            if a.poison is None and b.poison is None
            else execute_checked(frame, inst)
        )

    return execute_unchecked


def _propagate_poison(inst: Inst, values: list[LaneValue], data: LaneArray) -> LaneArray | None:
    """Merge the operands' poison, except that `false && x`, `true

    x` and `0 & x` do not depend on x.
    """
    poison = merge_poison([value.poison for value in values], data.shape[3:])
    assert poison is not None
    if inst.op is ops.AND or inst.op is ops.OR:
        for value in values:
            is_absorbing = (value.data if inst.op is ops.AND else ~value.data) == 0
            poison = np.where(is_absorbing & (value.materialise_poison() == 0), 0, poison)
        return prune_poison(poison)
    return poison


def _check_divisor(frame: Frame, inst: Inst, dividend: LaneValue, divisor: LaneValue) -> None:
    if divisor.data.all():
        return
    # An uninitialised divisor, such as padding, only poisons the result.
    index = frame.find_first_active((divisor.data == 0) & (divisor.materialise_poison() == 0))
    if index is not None:
        symbol = "/" if inst.op is ops.DIV else "%"
        element = f" at element {index[3:]}" if isinstance(inst.type, CoopMat) else ""
        expression = f"{get_element(dividend.data, index)} {symbol} 0"
        message = f"integer division by zero: {frame.describe_invocation(index)} computes {expression}{element}"
        frame.report_fault("division-by-zero", inst, message, "the divisor is 0")


@register_handler(ops.SELECT)
def _execute_select(frame: Frame, inst: Inst) -> ValueTree:
    condition, if_true, if_false = frame.values[inst.condition], frame.values[inst.if_true], frame.values[inst.if_false]
    data = condition.data
    if scope := get_matrix_scope(inst.type):
        frame.require_convergence(inst, scope)
        if inst.condition.type is types.BOOL:
            data = frame.require_uniform(
                inst, frame.require_initialised(inst, condition, "chooses a matrix"), scope, "the condition"
            )
            condition = LaneValue(data)
    if data.size == 1 and condition.poison is None:
        return if_true if data else if_false

    def select_leaf(a: LaneValue, b: LaneValue) -> LaneValue:
        value = select_where(data, a, b)
        return LaneValue(value.data, merge_poison([value.poison, condition.poison], value.data.shape[3:]))

    return map_leaves(select_leaf, if_true, if_false)


@register_handler_factory(ops.CONVERT)
def _prepare_convert(dispatch: Dispatch, inst: Inst) -> Handler:
    operand, scope = inst.operand, get_convergence_scope(inst)
    source, target = get_element_type(operand.type).underlying_type, get_element_type(inst.type).underlying_type

    def execute_convert(frame: Frame, inst: Inst) -> LaneValue:
        if scope:
            frame.require_convergence(inst, scope)
        value = frame.values[operand]
        return LaneValue(arithmetic.convert_array(value.data, source, target), value.poison)

    return execute_convert


@register_handler(ops.BITCAST)
def _execute_bitcast(frame: Frame, inst: Inst) -> LaneValue:
    target = inst.type
    value: LaneValue = frame.values[inst.operand]
    if isinstance(target, CoopMat):
        frame.require_convergence(inst, target.scope)
    dtype = get_lane_dtype(target)
    if dtype.itemsize == value.data.itemsize:
        return LaneValue(value.data.view(dtype), value.poison)
    trailing_shape = (target.length,) if isinstance(target, types.Vector) else ()

    def flatten_components(data: LaneArray) -> LaneArray:
        return np.ascontiguousarray(data).reshape(*data.shape[:3], -1)

    data = flatten_components(value.data).view(dtype).reshape(value.data.shape[:3] + trailing_shape)
    if value.poison is None:
        return LaneValue(data)
    byte_poison = np.repeat(flatten_components(value.poison), value.data.itemsize, axis=3)
    return LaneValue(data, byte_poison.reshape(*byte_poison.shape[:3], *trailing_shape, -1).max(axis=-1))


@register_handler(ops.CONSTRUCT)
def _execute_construct(frame: Frame, inst: Inst) -> ValueTree:
    return make_composite(inst.type, [frame.values[arg] for arg in inst.arguments])


@register_handler(ops.EXTRACT)
def _execute_extract(frame: Frame, inst: Inst) -> ValueTree:
    composite = frame.values[inst.composite]
    return (
        composite[inst.component_index]
        if isinstance(inst.composite.type, types.Struct)
        else _extract_component(composite, inst.component_index)
    )


@register_handler(ops.INDEX)
def _execute_index(frame: Frame, inst: Inst) -> ValueTree:
    composite = frame.values[inst.composite]
    length = types.count_components(inst.composite.type) or composite.data.shape[3]
    position, index_checks = clamp_index(frame, inst, length)
    run_index_checks(frame, inst, index_checks)
    if (scope := get_matrix_scope(inst.type)) and not isinstance(position, int):
        position = frame.require_uniform(inst, position, scope, "the index of a matrix")
    return _extract_component(composite, position)


def _extract_component(composite: ValueTree, position: int | LaneArray) -> ValueTree:
    def extract_from_leaf(value: LaneValue) -> LaneValue:
        data, leaf_poison = value.data, value.poison
        poison = (
            None if leaf_poison is None else prune_poison(leaf_poison[build_subscript(leaf_poison.shape, [position])])
        )
        return LaneValue(data[build_subscript(data.shape, [position])], poison)

    return map_leaves(extract_from_leaf, composite)


def clamp_index(frame: Frame, inst: Inst, length: int | None) -> tuple[int | LaneArray, tuple[DeferredIndexCheck, ...]]:
    """Return `inst.index` clamped to [0, length), and a deferred check if it is out of range or poisoned."""
    value: LaneValue = frame.values[inst.index]
    if value.data.size == 1 and value.poison is None and 0 <= (number := value.data.item()) < (length or 1 << 31):
        return number, ()
    data = value.data.astype(np.int64)
    is_out_of_bounds = length is not None and find_unsigned_max(data) >= length
    index_checks = (DeferredIndexCheck(inst, value, length),) if is_out_of_bounds or value.poison is not None else ()
    if length is not None and is_out_of_bounds:
        data = np.minimum(np.maximum(data, 0), length - 1)
    return data.item() if data.size == 1 else data, index_checks


def run_index_checks(frame: Frame, inst: Inst, index_checks: tuple[DeferredIndexCheck, ...]) -> LaneArray:
    """Run `index_checks` for `inst`. Return the active mask, less the invocations whose fault was suppressed."""
    active = frame.mask
    for source, value, length in index_checks:
        data = frame.require_initialised(inst, value, "is an index")
        is_out_of_bounds = (
            np.zeros_like(data, bool) if length is None else data.astype(np.int64).view(np.uint64) >= length
        )
        if (index := frame.find_first_active(is_out_of_bounds)) is not None:
            message = (
                f"{frame.describe_invocation(index)} uses index {get_element(data, index)} of "
                f"{_describe_indexed_value(source)}, which has {format_count(length or 0, 'element')}"
            )
            frame.report_fault("out-of-bounds", inst, message, f"the index is {get_element(data, index)}")
            active = active & ~is_out_of_bounds
    return active


def _describe_indexed_value(inst: Inst) -> str:
    type: types.Type
    if inst.op is ops.ELEMENT:
        type, description = get_pointer_type(inst.base).pointee, describe_pointer(inst.base)
    else:
        type = inst.queried_matrix if inst.op is ops.MAT_COORDINATE else inst.composite.type
        description = f"a `{type}`"
    return f"its share of {description}" if isinstance(type, CoopMat) else description
