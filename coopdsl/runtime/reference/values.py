"""The executor's representation of a value for many invocations at once.

Every array starts with three lane axes: workgroup, subgroup and lane. An axis along which the value is known to be
uniform has length 1, so uniform work is done once. Further axes index arrays, vectors and matrices. A struct is a tuple
of its fields, even inside an array. A cooperative matrix has length 1 along the lane axes that its scope spans.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from coopdsl.analysis.tensor_layouts import flatten_fields, get_default_fields
from coopdsl.ir import Const, types
from coopdsl.ir.types import (
    CoopMat,
    Scalar,
    Struct,
    TensorLayout,
    TensorView,
    Type,
    count_components,
    get_component_type,
)
from coopdsl.runtime.arguments import dtypes

type LaneArray = np.ndarray[Any, np.dtype[Any]]
type LaneIndex = tuple[int, ...]
type ValueTree = Any  # a LaneValue, or a tuple of trees

UNIFORM_SHAPE = (1, 1, 1)
FULL_MASK: LaneArray = np.ones(UNIFORM_SHAPE, bool)
UNINITIALISED = -1  # the poison tag of storage that has never been written
UINT_DTYPE_BY_SIZE: dict[int, np.dtype[Any]] = {size: np.dtype(f"u{size}") for size in (1, 2, 4, 8)}

_LANE_SLICES = (slice(None),) * 3


class LaneValue:
    """Scalars of one type. A nonzero `poison` tag marks an uninitialised scalar, and identifies its read."""

    __slots__ = ("data", "poison")

    def __init__(self, data: LaneArray, poison: LaneArray | None = None) -> None:
        self.data = data
        self.poison = poison

    def map_arrays(self, transform: Callable[[LaneArray], LaneArray]) -> LaneValue:
        return LaneValue(transform(self.data), None if self.poison is None else transform(self.poison))

    def materialise_poison(self) -> LaneArray:
        return np.zeros(UNIFORM_SHAPE + self.data.shape[3:], np.int64) if self.poison is None else self.poison


@lru_cache(maxsize=1024)
def get_lane_dtype(type: Type) -> np.dtype[Any]:
    """Return the dtype of the scalars of `type`. Physical pointers and buffer handles are uint64 addresses."""
    scalar = types.find_element_type(type)
    if scalar is types.BOOL:
        return np.dtype(bool)
    return dtypes.get_storage_dtype(scalar.underlying_type) if scalar else UINT_DTYPE_BY_SIZE[8]


def view_as_unsigned(data: LaneArray) -> LaneArray:
    return data.view(UINT_DTYPE_BY_SIZE[data.itemsize])


def find_unsigned_max(data: LaneArray) -> int:
    """Return the maximum of the integers in `data`, reinterpreted as unsigned."""
    flat = view_as_unsigned(data).ravel()
    return int(flat.item(flat.argmax()))  # `max` has several times the call overhead


def make_uniform(number: object, dtype: Any) -> LaneArray:
    return np.array(number, dtype).reshape(UNIFORM_SHAPE)


def append_axes(data: LaneArray, axis_count: int) -> LaneArray:
    """Append axes of length 1 to `data` until it has `axis_count` axes."""
    return data if data.ndim == axis_count else data.reshape(data.shape + (1,) * (axis_count - data.ndim))


def broadcast_trailing_axes(data: LaneArray, trailing_shape: tuple[int, ...]) -> LaneArray:
    """Broadcast the axes that follow the lane axes to `trailing_shape`."""
    return (
        data
        if data.shape[3:] == trailing_shape
        else np.broadcast_to(append_axes(data, 3 + len(trailing_shape)), data.shape[:3] + trailing_shape)
    )


def get_element(data: LaneArray, index: LaneIndex) -> Any:
    """Return the scalar at `index`, an index into a shape that `data` broadcasts to."""
    index += (0,) * (data.ndim - len(index))
    return data[tuple(i if size > 1 else 0 for i, size in zip(index, data.shape, strict=False))]


def map_leaves(function: Callable[..., Any], *trees: ValueTree) -> ValueTree:
    if isinstance(trees[0], tuple):
        return tuple(map_leaves(function, *components) for components in zip(*trees, strict=True))
    return function(*trees)


def iter_leaves(tree: ValueTree) -> Iterator[Any]:
    if isinstance(tree, tuple):
        for component in tree:
            yield from iter_leaves(component)
    else:
        yield tree


def build_tree(
    type: Type, make_leaf: Callable[[Type, tuple[int, ...]], Any], trailing_shape: tuple[int, ...] = ()
) -> ValueTree:
    """Build the tree for `type`. `make_leaf` receives each leaf's type and its enclosing array and vector lengths."""
    if isinstance(type, Struct):
        return tuple(build_tree(field.type, make_leaf, trailing_shape) for field in type.fields)
    if isinstance(type, TensorLayout | TensorView):
        return tuple(make_leaf(types.U32, trailing_shape) for _ in flatten_fields(get_default_fields(type)))
    if isinstance(type, types.Array | types.Vector | types.Matrix):
        return build_tree(get_component_type(type), make_leaf, (*trailing_shape, count_components(type)))
    return make_leaf(type, trailing_shape)


def get_matrix_shape(type: Type) -> tuple[int, ...]:
    return (type.rows, type.columns) if isinstance(type, CoopMat) else ()


def make_zeros(type: Type) -> ValueTree:
    return build_tree(
        type,
        lambda leaf, trailing_shape: LaneValue(
            broadcast_trailing_axes(make_uniform(0, get_lane_dtype(leaf)), trailing_shape + get_matrix_shape(leaf))
        ),
    )


def evaluate_constant(value: Const) -> ValueTree:
    type = value.type
    if value.value is None:
        return make_zeros(type)
    if isinstance(type, CoopMat):
        return LaneValue(broadcast_trailing_axes(evaluate_constant(value.value).data, get_matrix_shape(type)))
    if isinstance(type, Scalar | types.Pointer):
        return LaneValue(make_uniform(value.value, get_lane_dtype(type)))
    return make_composite(type, [evaluate_constant(component) for component in value.value])


def make_composite(type: Type, components: Sequence[ValueTree]) -> ValueTree:
    return tuple(components) if isinstance(type, Struct) else map_leaves(_stack_values, *components)


def _stack_values(*values: LaneValue) -> LaneValue:
    def stack_arrays(arrays: list[LaneArray]) -> LaneArray:
        shape = np.broadcast_shapes(*{array.shape for array in arrays})
        stacked = allocate_component_major((*shape[:3], len(arrays), *shape[3:]), 1, arrays[0].dtype)
        for position, array in enumerate(arrays):
            stacked[:, :, :, position] = array
        return stacked

    is_initialised = all(value.poison is None for value in values)
    return LaneValue(
        stack_arrays([value.data for value in values]),
        None if is_initialised else stack_arrays([value.materialise_poison() for value in values]),
    )


def select_active(active: LaneArray, *arrays: LaneArray) -> list[LaneArray]:
    """Broadcast `arrays` together, and return their `active` elements as flat arrays."""
    shape = np.broadcast(active, *arrays).shape
    broadcast = [array if array.shape == shape else _copy_broadcast(array, shape) for array in arrays]
    if active.all():
        return [array.ravel() for array in broadcast]
    active = _copy_broadcast(active, shape)
    return [array[active] for array in broadcast]


def _copy_broadcast(array: LaneArray, shape: tuple[int, ...]) -> LaneArray:
    result = np.empty(shape, array.dtype)
    result[...] = array
    return result


def allocate_component_major(shape: tuple[int, ...], axis_count: int, dtype: np.dtype[Any]) -> LaneArray:
    """Allocate an array in which the `axis_count` axes after the lane axes are outermost in memory."""
    end = 3 + axis_count
    order = (axis_count, axis_count + 1, axis_count + 2, *range(axis_count), *range(end, len(shape)))
    return np.empty(shape[3:end] + shape[:3] + shape[end:], dtype).transpose(order)


def select_where(condition: LaneArray, if_true: LaneValue, if_false: LaneValue) -> LaneValue:
    condition = append_axes(condition, if_true.data.ndim)
    is_initialised = if_true.poison is None and if_false.poison is None
    poison = (
        None
        if is_initialised
        else prune_poison(np.where(condition, if_true.materialise_poison(), if_false.materialise_poison()))
    )
    return LaneValue(np.where(condition, if_true.data, if_false.data), poison)


def prune_poison(poison: LaneArray) -> LaneArray | None:
    return poison if poison.any() else None


def merge_poison(poisons: Sequence[LaneArray | None], trailing_shape: tuple[int, ...]) -> LaneArray | None:
    """Return the poison of a result that depends on values with these `poisons`."""
    result = None
    for tags in poisons:
        if tags is not None:
            tags = broadcast_trailing_axes(tags, trailing_shape)
            result = tags if result is None else np.maximum(result, tags)
    return result


def build_subscript(shape: tuple[int, ...], indices: Sequence[int | LaneArray]) -> tuple[Any, ...]:
    """Return the NumPy subscript that applies each invocation's `indices` to an array of `shape`."""
    for index in indices:
        if index.__class__ is not int:
            return (*np.indices(shape[:3], sparse=True), *indices)
    return (*_LANE_SLICES, *indices)
