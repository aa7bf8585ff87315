"""Queries on integer types and constants."""

from coopdsl.ir import Const, Value, get_pointer_type
from coopdsl.ir.types import Scalar, Type, count_components

UINT32_MAX = 0xFFFFFFFF
INT32_MAX = 0x7FFFFFFF


def get_integer_width(type: Type) -> int:
    """Return the bit width of a scalar integer type, and 0 for any other type."""
    return type.bits if isinstance(type, Scalar) and type.is_integer else 0


def get_constant_integer(value: Value) -> int | None:
    if isinstance(value, Const) and isinstance(value.type, Scalar) and value.type.is_integer:
        number: int = value.value
        return number
    return None


def get_in_bounds_index(element: Value) -> int | None:
    """Return the index of an `element` instruction, if it is a constant within the bounds of the aggregate."""
    index = get_constant_integer(element.index)
    is_in_bounds = index is not None and 0 <= index < count_components(get_pointer_type(element.base).pointee)
    return index if is_in_bounds else None
