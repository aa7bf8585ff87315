"""Arithmetic on ranges of integers with known low bits. Results do not overflow until passed to `wrap_range`."""

from collections.abc import Callable, Sequence
from functools import cache

from coopdsl.ir import ops
from coopdsl.ir.ops import Op
from coopdsl.ir.scalars import cast_to_type, get_bounds
from coopdsl.ir.types import BOOL, Scalar

_MAX_MODULUS = 1 << 64


class Range:
    """`low <= x <= high`, and `x % modulus == residue`, where `modulus` is a power of two.

    `is_input_dependent` is a heuristic: the value is computed from memory or from another unknown source.
    """

    __slots__ = ("high", "is_input_dependent", "low", "modulus", "residue")

    def __init__(self, low: int, high: int, modulus: int, residue: int, is_input_dependent: bool) -> None:
        self.low = low
        self.high = high
        self.modulus = modulus
        self.residue = residue
        self.is_input_dependent = is_input_dependent

    @property
    def multiple(self) -> int:
        """The largest power of two known to divide the value."""
        return self.residue & -self.residue or self.modulus

    @property
    def constant(self) -> int | None:
        return self.low if self.low == self.high else None

    def __repr__(self) -> str:
        return f"<Range {self.low}..{self.high}, {self.residue} mod {self.modulus}>"


def create_constant_range(value: int) -> Range:
    return Range(value, value, _MAX_MODULUS, value % _MAX_MODULUS, False)


def create_range(low: int, high: int, modulus: int = 1, residue: int = 0, is_input_dependent: bool = False) -> Range:
    """An empty range arises only in code that cannot run, and becomes a single value."""
    if modulus == 1 and low < high:
        return Range(low, high, 1, 0, is_input_dependent)
    modulus = min(modulus, _MAX_MODULUS)
    low, high = low + (residue - low) % modulus, high - (high - residue) % modulus
    return (
        Range(low, high, modulus, residue % modulus, is_input_dependent) if low < high else create_constant_range(low)
    )


@cache
def create_full_range(type: Scalar, is_input_dependent: bool = True) -> Range:
    low, high = get_bounds(type)
    return Range(int(low), int(high), 1, 0, is_input_dependent)


def wrap_range(x: Range, type: Scalar) -> Range:
    full_range = create_full_range(type)
    if full_range.low <= x.low and x.high <= full_range.high:
        return x
    if x.modulus >> type.bits:
        return create_constant_range(int(cast_to_type(x.residue, type)))
    return create_range(full_range.low, full_range.high, x.modulus, x.residue, x.is_input_dependent)


def join_ranges(ranges: Sequence[Range], is_input_dependent: bool = False) -> Range:
    first = ranges[0]
    low, high, modulus = first.low, first.high, first.modulus
    for x in ranges:
        difference = x.residue - first.residue
        low, high, modulus = (
            min(low, x.low),
            max(high, x.high),
            min(modulus, x.modulus, difference & -difference or modulus),
        )
        is_input_dependent |= x.is_input_dependent
    return create_range(low, high, modulus, first.residue, is_input_dependent)


def narrow_range(x: Range, relation: Op, other: Range) -> Range:
    """Return `x` where `x <relation> other` is true, or for `rem` and `and`, where that result is zero."""
    low, high, modulus, residue = x.low, x.high, x.modulus, x.residue
    if relation in (ops.LT, ops.LE, ops.EQ):
        high = min(high, other.high - (relation is ops.LT))
    if relation in (ops.GT, ops.GE, ops.EQ):
        low = max(low, other.low + (relation is ops.GT))
    if other.low == other.high:
        if relation is ops.NE:
            low, high = low + (low == other.low), high - (high == other.low)
        elif relation is ops.REM or relation is ops.AND:
            divisor = other.low + (relation is ops.AND)
            if divisor & -divisor > modulus:
                modulus, residue = divisor & -divisor, 0
    return create_range(low, high, modulus, residue, x.is_input_dependent)


def add_ranges(a: Range, b: Range) -> Range:
    modulus = min(a.modulus, b.modulus)
    return create_range(
        a.low + b.low, a.high + b.high, modulus, a.residue + b.residue, a.is_input_dependent or b.is_input_dependent
    )


def negate_range(a: Range) -> Range:
    return create_range(-a.high, -a.low, a.modulus, -a.residue, a.is_input_dependent)


def multiply_ranges(a: Range, b: Range) -> Range:
    corners = (a.low * b.low, a.low * b.high, a.high * b.low, a.high * b.high)
    modulus = min(a.modulus * b.multiple, b.modulus * a.multiple)
    return create_range(
        min(corners), max(corners), modulus, a.residue * b.residue, a.is_input_dependent or b.is_input_dependent
    )


def _divide_ranges(a: Range, b: Range) -> Range | None:
    if a.low < 0 or b.low < 0 or not b.high:
        return None
    is_input_dependent = a.is_input_dependent or b.is_input_dependent
    if b.low == b.high and a.modulus % b.low == 0:
        return create_range(a.low // b.low, a.high // b.low, a.modulus // b.low, a.residue // b.low, is_input_dependent)
    return create_range(a.low // b.high, a.high // max(b.low, 1), is_input_dependent=is_input_dependent)


def _compute_remainder(a: Range, b: Range) -> Range | None:
    if b.low < 0 or not b.high:
        return None
    if a.low >= 0 and a.high < b.low:
        return a
    low, high = max(1 - b.high, min(a.low, 0)), min(b.high - 1, max(a.high, 0))
    return create_range(low, high, min(a.modulus, b.multiple), a.residue, a.is_input_dependent or b.is_input_dependent)


def _compute_bitwise_and(a: Range, b: Range) -> Range | None:
    highs = [x.high for x in (a, b) if x.low >= 0]
    low, high = (0, min(highs)) if highs else (-_MAX_MODULUS, _MAX_MODULUS)
    modulus = max(min(a.modulus, b.modulus), a.multiple, b.multiple)
    return create_range(low, high, modulus, a.residue & b.residue, a.is_input_dependent or b.is_input_dependent)


def _compute_or_xor(a: Range, b: Range, residue: int, low: int) -> Range | None:
    if a.low < 0 or b.low < 0:
        return None
    high = min((1 << max(a.high, b.high).bit_length()) - 1, a.high + b.high)
    return create_range(low, high, min(a.modulus, b.modulus), residue, a.is_input_dependent or b.is_input_dependent)


def _compute_min_max(select: Callable[[int, int], int], a: Range, b: Range) -> Range:
    joined = join_ranges([a, b])
    return create_range(
        select(a.low, b.low), select(a.high, b.high), joined.modulus, joined.residue, joined.is_input_dependent
    )


def _create_boolean_range(is_certain: bool, is_possible: bool, a: Range, b: Range) -> Range:
    return create_range(
        int(is_certain), int(is_possible), is_input_dependent=a.is_input_dependent or b.is_input_dependent
    )


def _compare_equal(a: Range, b: Range) -> Range:
    is_possible = a.low <= b.high and b.low <= a.high and (a.residue - b.residue) % min(a.modulus, b.modulus) == 0
    return _create_boolean_range(a.low == a.high == b.low == b.high, is_possible, a, b)


_TRANSFER_FUNCTIONS: dict[Op, Callable[..., Range | None]] = {
    ops.ADD: add_ranges,
    ops.SUB: lambda a, b: add_ranges(a, negate_range(b)),
    ops.NEG: negate_range,
    ops.MUL: multiply_ranges,
    ops.DIV: _divide_ranges,
    ops.REM: _compute_remainder,
    ops.AND: _compute_bitwise_and,
    ops.OR: lambda a, b: _compute_or_xor(a, b, a.residue | b.residue, max(a.low, b.low)),
    ops.XOR: lambda a, b: _compute_or_xor(a, b, a.residue ^ b.residue, 0),
    ops.MIN: lambda a, b: _compute_min_max(min, a, b),
    ops.MAX: lambda a, b: _compute_min_max(max, a, b),
    ops.LT: lambda a, b: _create_boolean_range(a.high < b.low, a.low < b.high, a, b),
    ops.LE: lambda a, b: _create_boolean_range(a.high <= b.low, a.low <= b.high, a, b),
    ops.GT: lambda a, b: _create_boolean_range(a.low > b.high, a.high > b.low, a, b),
    ops.GE: lambda a, b: _create_boolean_range(a.low >= b.high, a.high >= b.low, a, b),
    ops.EQ: _compare_equal,
    ops.NE: lambda a, b: add_ranges(create_constant_range(1), negate_range(_compare_equal(a, b))),
    ops.SELECT: lambda c, a, b: a if c.low else join_ranges([a, b], c.is_input_dependent) if c.high else b,
    ops.BITCAST: lambda a: a,
}


def apply_op(op: Op, type: Scalar, operands: list[Range]) -> Range | None:
    """Return None if nothing is known about the result."""
    a, b = operands[0], operands[-1]
    if op is ops.SHL or op is ops.SHR:
        if b.low < 0 or b.high >= type.bits:
            return None
        factor = create_range(1 << b.low, 1 << b.high, 1 << b.low, 0, b.is_input_dependent)
        return multiply_ranges(a, factor) if op is ops.SHL else _divide_ranges(a, factor)
    if op is ops.NOT:
        return add_ranges(create_constant_range(1 if type is BOOL else -1), negate_range(a))
    if op is ops.CONVERT:
        return _TRANSFER_FUNCTIONS[ops.NE](a, create_constant_range(0)) if type is BOOL else a
    transfer = _TRANSFER_FUNCTIONS.get(op)
    return transfer(*operands) if transfer else None
