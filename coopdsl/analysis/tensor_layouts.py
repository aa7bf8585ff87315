"""The fields of tensor layouts and views, and how each setter changes them, as in SPV_NV_tensor_addressing.

The functions are generic over the number type: the checks use optional ints, the optimiser and lowering use emitted
IR, and the reference executor uses arrays.
"""

from collections.abc import Callable, Iterable, Sequence
from itertools import islice
lazy from typing import Any

from coopdsl.ir import Value, ops
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.types import TensorLayout, TensorView
from coopdsl.support.named_tuple import NamedTuple

UNCLIPPED = (0, 0xFFFFFFFF, 0, 0xFFFFFFFF)

type Number = Any  # not a type parameter, since a generic class imports `typing`
type TensorType = TensorLayout | TensorView


class Arithmetic(NamedTuple):
    """The unsigned 32-bit operations that the setters need, on numbers of type `Number`."""

    make_constant: Callable[[int], Number]
    add: Callable[[Number, Number], Number]
    multiply: Callable[[Number, Number], Number]
    divide_rounding_up: Callable[[Number, Number], Number]


class TensorFields(NamedTuple):
    """The state of a layout or a view. A field that its type does not have is empty."""

    dimensions: Sequence[Number]
    strides: Sequence[Number]
    block_sizes: Sequence[Number] = ()  # layouts only, as are the next three
    offsets: Sequence[Number] = ()
    spans: Sequence[Number] = ()
    clamp_value: Sequence[Number] = ()  # one number
    clip: Sequence[Number] = ()  # views only: first row, row count, first column, column count


def get_default_fields(type: TensorType) -> TensorFields:
    zeros = (0,) * type.rank
    if isinstance(type, TensorView):
        return TensorFields(zeros, zeros, clip=UNCLIPPED)
    return TensorFields(zeros, zeros, (1,) * type.rank, zeros, zeros, (0,))


def flatten_fields(fields: TensorFields) -> list[Number]:
    return [number for field in fields for number in field]


def unflatten_fields(type: TensorType, numbers: Iterable[Number]) -> TensorFields:
    """The inverse of `flatten_fields`."""
    remaining = iter(numbers)
    return TensorFields(*(list(islice(remaining, len(field))) for field in get_default_fields(type)))


def create_fields(type: TensorType, arithmetic: Arithmetic) -> TensorFields:
    """Return the result of `tensor_create`."""
    return unflatten_fields(type, map(arithmetic.make_constant, flatten_fields(get_default_fields(type))))


def apply_setter(
    fields: TensorFields, setter: TensorSetter, arguments: Sequence[Number], arithmetic: Arithmetic
) -> TensorFields:
    """Return the result of `tensor_set`."""
    match setter:
        case TensorSetter.DIMENSION:
            extents = list(arguments)
            if fields.block_sizes:  # a layout's strides count blocks, and its slice becomes the whole tensor
                extents[1:] = map(arithmetic.divide_rounding_up, extents[1:], fields.block_sizes[1:], strict=True)
                fields = fields._replace(offsets=[arithmetic.make_constant(0)] * len(arguments), spans=arguments)
            return fields._replace(dimensions=arguments, strides=compute_dense_strides(extents, arithmetic))
        case TensorSetter.SLICE:
            offsets = list(map(arithmetic.add, fields.offsets, arguments[::2], strict=True))
            return fields._replace(offsets=offsets, spans=arguments[1::2])
        case TensorSetter.STRIDE:
            return fields._replace(strides=arguments)
        case TensorSetter.BLOCK_SIZE:
            return fields._replace(block_sizes=arguments)
        case TensorSetter.CLAMP_VALUE:
            return fields._replace(clamp_value=arguments)
        case TensorSetter.CLIP:
            return fields._replace(clip=arguments)


def compute_dense_strides(extents: Sequence[Number], arithmetic: Arithmetic) -> list[Number]:
    """Return, for each axis, the product of the extents after it."""
    strides = [arithmetic.make_constant(1)]
    for extent in extents[:0:-1]:
        strides.insert(0, arithmetic.multiply(extent, strides[0]))
    return strides


def list_setters(
    tensor: Value, resolve: Callable[[Value], Value] = lambda value: value, max_length: int | None = None
) -> list[Value] | None:
    """Return the `tensor_set` instructions that built `tensor`, in order.

    Return None unless the chain reaches a `tensor_create` within `max_length` setters. `resolve` maps each operand to
    its definition, as `DataFlow.get_definition` does.
    """
    setters: list[Value] = []
    tensor = resolve(tensor)
    while tensor.op is ops.TENSOR_SET and len(setters) != max_length:
        setters.append(tensor)
        tensor = resolve(tensor.operand)
    return setters[::-1] if tensor.op is ops.TENSOR_CREATE else None


def evaluate_setters(
    type: TensorType, setters: Iterable[Value], evaluate: Callable[[Value], Number], arithmetic: Arithmetic
) -> TensorFields:
    """Return the fields after `setters`. `evaluate` converts each of their arguments to a number."""
    fields = create_fields(type, arithmetic)
    for setter in setters:
        fields = apply_setter(fields, setter.tensor_setter, list(map(evaluate, setter.arguments)), arithmetic)
    return fields


def _propagate_unknown(operation: Callable[[int, int], int]) -> Callable[[int | None, int | None], int | None]:
    return lambda left, right: None if left is None or right is None else operation(left, right)


# None is an unknown number. Results do not wrap, so that a caller can detect overflow.
OPTIONAL_INT_ARITHMETIC: Arithmetic = Arithmetic(
    int,
    _propagate_unknown(int.__add__),
    _propagate_unknown(int.__mul__),
    _propagate_unknown(lambda extent, block_size: -(-extent // max(block_size, 1))),
)
