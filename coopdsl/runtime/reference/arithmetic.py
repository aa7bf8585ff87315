"""The element-wise ops of `ir.scalars`, on arrays. An undefined result that is not a fault is deterministic."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coopdsl.ir import ops, scalars, types
from coopdsl.ir.attributes import Combiner
from coopdsl.ir.types import Scalar
from coopdsl.runtime.reference.values import LaneArray, get_lane_dtype, view_as_unsigned

type ArrayFunction = Callable[..., Any]

# For large arrays, a table lookup is faster than NumPy's conversion.
_HALF_TO_FLOAT_TABLE = np.arange(1 << 16, dtype=np.uint16).view(np.float16).astype(np.float32)
_MIN_TABLE_LOOKUP_SIZE = 1024


def _compute_remainder(a: LaneArray, b: LaneArray) -> Any:
    if a.dtype.kind == "u" and b.size == 1:
        return a - a // b * b  # NumPy divides by a scalar much faster than it computes `fmod`
    return np.fmod(a, b)


def _compute_quotient(a: LaneArray, b: LaneArray) -> Any:
    if a.dtype.kind == "i":
        return (a - np.fmod(a, b)) // b
    return a // b if a.dtype.kind == "u" else a / b


def _make_masked_shift(function: ArrayFunction) -> ArrayFunction:
    return lambda a, b: function(a, b & 8 * a.itemsize - 1)


def _reverse_bits(a: LaneArray) -> LaneArray:
    for width in (1, 2, 4, 8, 16):
        low = 0xFFFFFFFF // ((1 << width) + 1)
        a = (a & low) << width | a >> width & low
    return a


def _make_widened_function(function: ArrayFunction) -> ArrayFunction:
    """Wrap `function` to compute in a wider float type and round the result to the operand type."""

    def apply_widened(*operands: LaneArray) -> Any:
        dtype = operands[0].dtype
        if dtype.kind in "iu":
            return function(*operands)
        wide_dtype = np.longdouble if dtype == np.float64 else np.float64
        return function(*(operand.astype(wide_dtype) for operand in operands)).astype(dtype)

    return apply_widened


_NUMPY_NAMES = {"pow": "power", **{f"a{name}": f"arc{name}" for name in "sin cos tan tan2 sinh cosh tanh".split()}}

ELEMENTWISE_FUNCTIONS: dict[str, ArrayFunction] = {
    **{name: scalars.VALUE_FUNCTIONS[name] for name in "add sub mul neg and or xor eq ne lt le gt ge".split()},
    **{name: getattr(np, name) for name in "abs floor ceil trunc sqrt isnan isinf".split()},
    **{op.name: _make_widened_function(getattr(np, _NUMPY_NAMES.get(op.name, op.name))) for op in ops.TRANSCENDENTAL},
    "div": _compute_quotient,
    "rem": _compute_remainder,
    "not": np.invert,
    "shl": _make_masked_shift(np.left_shift),
    "shr": _make_masked_shift(np.right_shift),
    "min": np.fmin,
    "max": np.fmax,
    "round": np.rint,
    "fma": _make_widened_function(scalars.VALUE_FUNCTIONS["fma"]),
    "rsqrt": _make_widened_function(lambda x: 1 / np.sqrt(x)),
    "countbits": lambda a: np.bitwise_count(a).astype(a.dtype),
    "reversebits": _reverse_bits,
    "highest_bit": lambda a: (np.frexp(a.astype(np.float64))[1] - 1).astype(a.dtype),
}

REDUCTION_UFUNCS: frozendict[Combiner, np.ufunc] = frozendict(
    {
        Combiner.ADD: np.add,
        Combiner.MUL: np.multiply,
        Combiner.MIN: np.fmin,
        Combiner.MAX: np.fmax,
        Combiner.AND: np.bitwise_and,
        Combiner.OR: np.bitwise_or,
        Combiner.XOR: np.bitwise_xor,
    }
)


def get_elementwise_function(name: str, element: Scalar) -> ArrayFunction:
    function = ELEMENTWISE_FUNCTIONS[name]

    def apply_in_float32(*operands: LaneArray) -> Any:
        result = function(*(operand.astype(np.float32) for operand in operands))
        return result if result.dtype == bool else result.astype(operands[0].dtype)

    return apply_in_float32 if element in types.SMALL_FLOATS else function


def convert_array(data: LaneArray, source: Scalar, target: Scalar) -> LaneArray:
    """Convert `data` from `source` to `target`. Float-to-integer conversion saturates, and maps NaN to 0."""
    dtype = get_lane_dtype(target)
    if data.dtype == dtype:
        return data
    if source is types.F16 and data.size > _MIN_TABLE_LOOKUP_SIZE:
        data = _HALF_TO_FLOAT_TABLE.take(view_as_unsigned(data))
    if source in types.SMALL_FLOATS or target in types.SMALL_FLOATS:
        data = data.astype(np.float32)
    if not (source.is_float and target.is_integer):
        return data.astype(dtype, copy=False)
    minimum, maximum = scalars.get_bounds(target)
    wide = data.astype(np.float64)
    too_large = wide >= float(maximum + 1)
    clamped = np.where(too_large | np.isnan(wide), 0, np.maximum(wide, float(minimum))).astype(dtype)
    return np.where(too_large, dtype.type(maximum), clamped)


def multiply_add_matrices(
    a: LaneArray, b: LaneArray, c: LaneArray, element_types: list[Scalar], is_saturating: bool
) -> LaneArray:
    """Return `a @ b + c`. Floats are accumulated in float64 and rounded once.

    `element_types` lists the element types of `a`, `b`, `c` and the result.
    """
    result_type = element_types[3]
    if result_type.is_float:
        if element_types[0] is types.TF32:
            a, b = ((view_as_unsigned(x) & 0xFFFFE000).view(np.float32) if x.dtype == np.float32 else x for x in (a, b))
        return convert_array(
            _convert_to_float64(a) @ _convert_to_float64(b) + _convert_to_float64(c), types.F64, result_type
        )
    if a.itemsize + b.itemsize <= 4:  # exact in doubles, which multiply much faster
        product = (_convert_to_float64(a) @ _convert_to_float64(b)).astype(np.int64)
    else:
        product_dtype = object if is_saturating else np.int64  # the product must not wrap before it saturates
        product = a.astype(product_dtype) @ b.astype(product_dtype)
    if not is_saturating:
        return np.asarray(product + c.astype(np.int64)).astype(get_lane_dtype(result_type))
    addend = c.astype(object if max(result_type.bits, element_types[2].bits) == 64 else product.dtype)
    return np.asarray(np.clip(product + addend, *scalars.get_bounds(result_type))).astype(get_lane_dtype(result_type))


def _convert_to_float64(data: LaneArray) -> LaneArray:
    return data.astype(np.float64, order="C")
