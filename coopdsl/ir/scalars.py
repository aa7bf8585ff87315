"""What each op means on scalars represented as Python numbers. The constant folder uses it.

Integers wrap, division truncates, a remainder takes the dividend's sign, and floats round to nearest, ties to even.
A function raises ArithmeticError or ValueError where the result is undefined or best left to the device.
"""

import math
import operator
import struct
from collections.abc import Callable
lazy from typing import Any

from coopdsl.ir.types import BF16, BOOL, E4M3, E5M2, F16, F32, F64, TF32, Scalar

Number = int | float

_MAX_FINITE = {F16: 65504.0, F32: 3.4028234663852886e38, BF16: 3.3895313892515355e38, E4M3: 448.0, E5M2: 57344.0}
_MAX_FINITE |= {TF32: _MAX_FINITE[F32], F64: 1.7976931348623157e308}


def get_bounds(type: Scalar) -> tuple[Number, Number]:
    """The least and the greatest finite value."""
    if type.is_float:
        return -_MAX_FINITE[type], _MAX_FINITE[type]
    if type is BOOL:
        return 0, 1
    return (-(1 << type.bits - 1), (1 << type.bits - 1) - 1) if type.is_signed else (0, (1 << type.bits) - 1)


def get_exponent_bias(type: Scalar) -> int:
    return (1 << type.bits - type.fraction_bits - 2) - 1


def cast_to_type(value: Number, type: Scalar) -> Number:
    """The value of `type` that an exact result becomes."""
    if type.is_integer:
        value = int(value) & (1 << type.bits) - 1
        return value - (1 << type.bits) if type.is_signed and value >> type.bits - 1 else value
    if not type.is_float:
        return bool(value)
    if value and math.isfinite(value) and type is not F64:
        step = max(math.frexp(value)[1] - 1, 1 - get_exponent_bias(type)) - type.fraction_bits
        value = math.copysign(_round_to_multiple(value, step) * 2.0**step, value)
    if abs(value) > _MAX_FINITE[type]:
        return math.nan if type is E4M3 else math.copysign(math.inf, value)
    return float(value)


def _round_to_multiple(value: Number, step: int) -> int:
    if isinstance(value, int) and step > 0:  # a wide integer would round twice if it were converted to a double first
        integer, remainder = divmod(value, 1 << step)
        return integer + (2 * remainder + (integer & 1) > 1 << step)
    return round(math.ldexp(value, -step))


def convert_scalar(value: Number, source: Scalar, target: Scalar) -> Number:
    if source.is_float and target.is_integer and not get_bounds(target)[0] <= int(value) <= get_bounds(target)[1]:
        raise OverflowError
    if target in (BF16, E4M3, E5M2):
        value = cast_to_type(value, F32)
    return cast_to_type(value, target)


def encode_bits(value: Number, type: Scalar) -> int:
    if not type.is_float:
        return int(value) & (1 << type.bits) - 1
    if type.bits >= 32:
        return int.from_bytes(struct.pack("<f" if type.bits == 32 else "<d", value), "little")
    sign = (math.copysign(1, value) < 0) << type.bits - 1
    if not math.isfinite(value):
        infinity = (1 << type.bits - 1) - (1 << type.fraction_bits)
        return sign | (0x7F if type is E4M3 else infinity | math.isnan(value) << type.fraction_bits - 1)
    min_exponent = 1 - get_exponent_bias(type)
    exponent = max(math.frexp(value)[1] - 1, min_exponent) if value else min_exponent
    return sign | (exponent - min_exponent << type.fraction_bits) + int(
        math.ldexp(abs(value), type.fraction_bits - exponent)
    )


def decode_bits(bits: int, type: Scalar) -> Number:
    if not type.is_float:
        return cast_to_type(bits, type)
    exponent, fraction = divmod(bits & (1 << type.bits - 1) - 1, 1 << type.fraction_bits)
    sign = -1.0 if bits >> type.bits - 1 else 1.0
    if exponent == 2 * get_exponent_bias(type) + 1 and (type is not E4M3 or fraction == 7):
        if fraction:
            raise ValueError("a NaN's payload would be lost")
        return sign * math.inf
    integer = fraction + (bool(exponent) << type.fraction_bits)
    return sign * math.ldexp(integer, max(exponent, 1) - get_exponent_bias(type) - type.fraction_bits)


def _divide_scalars(a: Any, b: Any) -> Any:
    if isinstance(a, int):
        return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)
    if b == 0:
        return math.copysign(math.inf, a) * math.copysign(1, b) if a and a == a else math.nan
    return a / b


def _preserve_sign(function: Callable[[float], int]) -> Callable[[float], float]:
    return lambda x: math.copysign(function(x), x)


def _ignore_nan(function: Callable[[Any, Any], Any]) -> Callable[[Any, Any], Any]:
    return lambda a, b: b if a != a else a if b != b else function(a, b)


VALUE_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "div": _divide_scalars,
    "rem": lambda a, b: a - b * _divide_scalars(a, b) if isinstance(a, int) else math.fmod(a, b),
    "neg": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": lambda a: not a if isinstance(a, bool) else ~a,
    **{name: getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
    "select": lambda condition, a, b: a if condition else b,
    "abs": abs,
    "min": _ignore_nan(min),
    "max": _ignore_nan(max),
    "floor": _preserve_sign(math.floor),
    "ceil": _preserve_sign(math.ceil),
    "trunc": _preserve_sign(math.trunc),
    "round": _preserve_sign(round),
    "rsqrt": lambda x: 1 / math.sqrt(x),
    "fma": lambda a, b, c: a * b + c,
    **{
        name: getattr(math, name)
        for name in (
            "sqrt exp exp2 log log2 pow sin cos tan asin acos atan atan2 sinh cosh tanh asinh acosh atanh isnan "
            "isinf".split()
        )
    },
}


def _check_shift_count(count: int, bits: int) -> int:
    if not 0 <= count < bits:
        raise OverflowError
    return count


# These also receive the first operand's width.
BIT_FUNCTIONS: dict[str, Callable[..., int]] = {
    "shl": lambda a, b, bits: a << _check_shift_count(b, bits),
    "shr": lambda a, b, bits: a >> _check_shift_count(b, bits),
    "countbits": lambda a, bits: a.bit_count(),
    "reversebits": lambda a, bits: int(f"{a:0{bits}b}"[::-1], 2),
    "highest_bit": lambda a, bits: a.bit_length() - 1,
}
