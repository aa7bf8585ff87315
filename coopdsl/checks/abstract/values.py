"""The abstract domain: a value in each invocation of one workgroup, as far as it is known without the inputs."""

import operator
from collections.abc import Callable, Sequence
from enum import IntEnum
lazy from typing import Any

from coopdsl.ir import ops, scalars
from coopdsl.ir.ops import Op
from coopdsl.ir.types import Scalar


class ValueKind(IntEnum):
    """What an invocation's key says about its value, from most to least precise."""

    EXACT = 0  # the key is the value
    UNIFORM_PLUS_OFFSET = 1  # the value is the key plus an unknown uniform term, which is a multiple of `multiple`
    DISTINCT = 2  # different keys mean different values, except for degenerate inputs such as a factor of zero
    MAY_VARY = 3  # values may differ where keys do
    UNKNOWN = 4


EXACT, UNIFORM_PLUS_OFFSET, DISTINCT, MAY_VARY, UNKNOWN_KIND = ValueKind

type ActiveInvocations = Sequence[int]
_PYTHON_OPERATORS: dict[Op, Callable[..., int]] = {
    **{op: scalars.VALUE_FUNCTIONS[op.name] for op in (ops.ADD, ops.SUB, ops.MUL, ops.AND, ops.OR, ops.XOR)},
    **{ops.DIV: operator.floordiv, ops.REM: operator.mod, ops.SHR: operator.rshift, ops.CONVERT: int},
}


class AbstractValue:
    """`keys` is by invocation, or None if all have `key`. `exact_values` has the invocations with a known value."""

    __slots__ = ("cached_keys", "exact_values", "key", "keys", "kind", "multiple")

    def __init__(self, kind: ValueKind, key: Any, keys: dict[int, Any] | None = None, multiple: int = 1) -> None:
        self.kind = kind
        self.key = key
        self.keys = keys
        self.multiple = multiple
        self.exact_values: dict[int, Any] | None = None
        self.cached_keys: tuple[ActiveInvocations, list[Any]] = (), []  # the last call of `get_keys`

    def get_keys(self, active: ActiveInvocations) -> list[Any]:
        keys, key = self.keys, self.key
        if not keys:
            return [key] * len(active)
        if active != self.cached_keys[0]:
            self.cached_keys = active, [keys.get(invocation, key) for invocation in active]
        return self.cached_keys[1]

    @property
    def may_vary(self) -> bool:
        return self.kind is UNKNOWN_KIND or self.keys is not None


UNKNOWN_UNIFORM = AbstractValue(UNIFORM_PLUS_OFFSET, 0)  # an input with the same value in all invocations
UNKNOWN_VALUE = AbstractValue(UNKNOWN_KIND, 0)
# A composite is a tuple of its components, or one `AbstractValue` that describes each of them.
type AbstractComposite = AbstractValue | tuple[AbstractComposite, ...]


def create_abstract_value(
    kind: ValueKind, active: ActiveInvocations, keys: list[Any], multiple: int = 1
) -> AbstractValue:
    if kind is UNKNOWN_KIND:
        return UNKNOWN_VALUE
    if keys.count(keys[0]) != len(keys):
        result = AbstractValue(kind, keys[0], dict(zip(active, keys, strict=True)), multiple)
        result.cached_keys = active, keys
        return result
    return AbstractValue(kind, keys[0], None, multiple) if kind <= UNIFORM_PLUS_OFFSET else UNKNOWN_UNIFORM


def get_component(aggregate: AbstractComposite, index: int) -> AbstractComposite:
    return aggregate if isinstance(aggregate, AbstractValue) else aggregate[index]


def apply_unknown_function(
    operands: Sequence[AbstractComposite], active: ActiveInvocations, best_kind: ValueKind = MAY_VARY
) -> AbstractValue:
    """Return the result of an op that is not modelled. Pass `DISTINCT` as `best_kind` if the op is injective."""
    flattened = [
        operand if isinstance(operand, AbstractValue) else apply_unknown_function(operand, active, best_kind)
        for operand in operands
    ]
    kind = max([best_kind, *(operand.kind for operand in flattened)])
    varying = [operand.get_keys(active) for operand in flattened if operand.keys]
    if kind is UNKNOWN_KIND or not varying:
        return UNKNOWN_VALUE if kind is UNKNOWN_KIND else UNKNOWN_UNIFORM
    return create_abstract_value(kind, active, list(map(hash, zip(*varying, strict=True))))


def _apply_pointwise(
    kind: ValueKind,
    function: Callable[..., Any],
    operands: Sequence[AbstractValue],
    active: ActiveInvocations,
    multiple: int = 1,
) -> AbstractValue:
    for operand in operands:
        if operand.keys:
            return create_abstract_value(
                kind,
                active,
                list(map(function, *(operand.get_keys(active) for operand in operands), strict=False)),
                multiple,
            )
    return create_abstract_value(kind, active, [function(*(operand.key for operand in operands))], multiple)


def get_scalar_function(op: Op, type: Scalar, source_type: Scalar) -> Callable[..., Any]:
    if op is ops.CONVERT:
        return lambda x: scalars.convert_scalar(x, source_type, type)
    if op is ops.BITCAST:
        return lambda x: scalars.decode_bits(scalars.encode_bits(x, source_type), type)
    if op.name in scalars.BIT_FUNCTIONS:
        return lambda *xs: scalars.cast_to_type(scalars.BIT_FUNCTIONS[op.name](*xs, type.bits), type)
    function = scalars.VALUE_FUNCTIONS[op.name]
    return function if op.is_comparison else lambda *xs: scalars.cast_to_type(function(*xs), type)


def _apply_without_overflow(
    op: Op, type: Scalar, source_type: Scalar, operands: Sequence[AbstractValue], active: ActiveInvocations
) -> AbstractValue | None:
    """The fast path for index arithmetic. Return None unless Python's integer operators give the right result."""
    function = _PYTHON_OPERATORS.get(op)
    if function is None or not type.is_integer or not source_type.is_integer:
        return None
    columns = [operand.get_keys(active) if operand.keys else [operand.key] for operand in operands]
    if op in (ops.DIV, ops.REM, ops.SHR) and (min(map(min, columns)) < 0 or (op is ops.SHR and max(columns[1]) > 7)):
        return None
    length = max(map(len, columns))
    keys = list(map(function, *(column * (length // len(column)) for column in columns), strict=False))
    low, high = scalars.get_bounds(type)
    return create_abstract_value(EXACT, active, keys) if low <= min(keys) and max(keys) <= high else None


def apply_op(
    op: Op, type: Scalar, source_type: Scalar, operands: Sequence[AbstractValue], active: ActiveInvocations
) -> AbstractValue:
    """Apply an element-wise `op` to scalars. `source_type` is the type of the last operand."""
    kind = max([operand.kind for operand in operands])
    if kind is EXACT:
        try:
            return _apply_without_overflow(op, type, source_type, operands, active) or _apply_pointwise(
                EXACT, get_scalar_function(op, type, source_type), operands, active
            )
        except ArithmeticError, ValueError, KeyError:
            return UNKNOWN_VALUE
    left, right = operands[0], operands[-1]
    if op in (ops.AND, ops.OR) and type.kind == "bool":
        for known, other in ((left, right), (right, left)):
            if known.kind is EXACT and not known.keys:
                return other if bool(known.key) == (op is ops.AND) else known
    if (
        kind is UNIFORM_PLUS_OFFSET
        and source_type.is_integer
        and len(operands) < 3
        and (result := _apply_to_uniform_plus_offset(op, type, left, right, active))
    ):
        return result
    is_widening = op is ops.CONVERT and type.kind != "bool" and type.is_float >= source_type.is_float
    if op in (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.SHL, ops.BITCAST) or is_widening:
        cancels = op is not ops.MUL and left is not right and left.keys and right.keys and left.kind == right.kind
        return apply_unknown_function(operands, active, MAY_VARY if cancels else DISTINCT)
    if op in (ops.DIV, ops.SHR) and type.is_integer and left.keys:  # the divisor may be the subgroup size
        return UNKNOWN_VALUE
    return apply_unknown_function(operands, active)


def _apply_to_uniform_plus_offset(
    op: Op, type: Scalar, left: AbstractValue, right: AbstractValue, active: ActiveInvocations
) -> AbstractValue | None:
    multiple = min(operand.multiple for operand in (left, right) if operand.kind is UNIFORM_PLUS_OFFSET)
    if op in (ops.ADD, ops.SUB) or (op is ops.CONVERT and type.is_integer and type.bits >= 32):
        return _apply_pointwise(
            UNIFORM_PLUS_OFFSET,
            get_scalar_function(op, type, type),
            [left] if op is ops.CONVERT else [left, right],
            active,
            multiple,
        )
    if op in (ops.LT, ops.GE, ops.GT, ops.LE):
        sign = 1 if op in (ops.LT, ops.GE) else -1
        return _apply_pointwise(MAY_VARY, lambda x, y: sign * (x - y) // multiple, [left, right], active)
    if op in (ops.MUL, ops.AND) and left.kind is EXACT and not left.keys:
        left, right = right, left
    if right.kind is not EXACT or right.keys or (op in (ops.SHL, ops.SHR) and not 0 <= right.key < type.bits):
        return None
    factor = 1 << right.key if op in (ops.SHL, ops.SHR) else right.key
    if op in (ops.MUL, ops.SHL):
        kind, multiple = (UNIFORM_PLUS_OFFSET, multiple * (factor & -factor)) if factor else (EXACT, 1)
        return _apply_pointwise(kind, get_scalar_function(op, type, type), [left, right], active, multiple)
    if op in (ops.DIV, ops.SHR) and factor > 0 and multiple % factor == 0:
        return _apply_pointwise(UNIFORM_PLUS_OFFSET, lambda x: x // factor, [left], active, multiple // factor)
    if op is ops.AND and 0 <= factor < multiple:
        return _apply_pointwise(EXACT, lambda x: x & factor, [left], active)
    if op is ops.AND:
        return _apply_pointwise(MAY_VARY, lambda x: x // (factor & -factor), [left], active)
    if op is ops.REM and factor > 0 and not type.is_signed:
        return _apply_pointwise(DISTINCT if multiple % factor else EXACT, lambda x: x % factor, [left], active)
    return None


def merge_paths(
    paths: Sequence[tuple[ActiveInvocations, AbstractComposite]],
    active: ActiveInvocations,
    conditions: Sequence[AbstractValue],
) -> AbstractComposite:
    """Merge the values of `paths` by invocation. Paths may overlap where the unknown `conditions` select one."""
    first = paths[0][1]
    if all(value is first for _, value in paths):
        return first
    if length := max(len(value) if isinstance(value, tuple) else 0 for _, value in paths):
        return tuple(
            merge_paths([(invocations, get_component(value, i)) for invocations, value in paths], active, conditions)
            for i in range(length)
        )
    values = [(invocations, value) for invocations, value in paths if isinstance(value, AbstractValue)]
    kind = max(value.kind for _, value in values)
    keys_by_invocation: dict[int, dict[Any, None]] = {invocation: {} for invocation in active}
    for invocations, value in values:
        for invocation, key in zip(invocations, value.get_keys(invocations), strict=True):
            keys_by_invocation[invocation][key if value.kind is EXACT else (id(value), key)] = None
    if kind is EXACT and all(len(keys) == 1 for keys in keys_by_invocation.values()):
        return create_abstract_value(EXACT, active, [next(iter(keys)) for keys in keys_by_invocation.values()])
    merged = apply_unknown_function(
        [
            create_abstract_value(max(kind, MAY_VARY), active, [tuple(keys) for keys in keys_by_invocation.values()]),
            *conditions,
        ],
        active,
    )
    result = AbstractValue(merged.kind, merged.key, merged.keys)
    result.exact_values = {
        invocation: key
        for invocation, (key, *other_keys) in keys_by_invocation.items()
        if not other_keys and not isinstance(key, tuple)
    }
    return result
