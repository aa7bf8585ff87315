"""Matches NumPy dtypes against a kernel's types."""

from collections.abc import Iterator
from functools import lru_cache
from itertools import islice
from math import prod
from typing import Any, NamedTuple

import numpy as np
lazy import ml_dtypes

from coopdsl.ir import types
from coopdsl.ir.layout import (
    get_array_stride,
    get_component_stride,
    get_stored_matrix_type,
    get_stored_type,
    get_type_layout,
    has_storage,
)
from coopdsl.ir.types import DataLayout, Matrix, Pointer, Scalar, Struct, Type
from coopdsl.runtime.arguments.field_names import FieldPath, find_misplaced_field, list_field_paths

Dtype = np.dtype[Any]
type Leaf = tuple[int, Scalar]  # a scalar and, before it, its byte offset
_ML_DTYPES = {types.BF16: "bfloat16", types.E4M3: "float8_e4m3fn", types.E5M2: "float8_e5m2"}

_BYTE_BOOL = Scalar("bool", "uint", 8)  # as `CDataLayout` stores one


class DtypeMismatchError(Exception):
    """`message` completes a sentence that starts with the argument's name."""

    def __init__(self, message: str, help_text: str = "") -> None:
        self.message = message
        self.help_text = help_text


class Repacking(NamedTuple):
    """An element's layout on the host and in the kernel. Corresponding fields are contiguous ranges of data bytes."""

    host_dtype: Dtype
    kernel_dtype: Dtype


class _HostLeaf(NamedTuple):
    offset: int
    dtype: Dtype
    path: FieldPath


def get_storage_dtype(scalar: Scalar) -> Dtype:
    """Return the dtype of `scalar` in a buffer, where a `bool` takes 4 bytes."""
    if scalar in _ML_DTYPES:
        dtype: Dtype = np.dtype(getattr(ml_dtypes, _ML_DTYPES[scalar]))
        return dtype
    return np.dtype(f"{'f' if scalar.is_float else 'i' if scalar.is_signed else 'u'}{scalar.size}")


def get_stored_scalar(type: Type, layout: DataLayout) -> Scalar:
    """Return the in-memory type of a pointer, or of an element of a scalar, vector or small matrix."""
    scalar = types.find_element_type(type) or types.U64
    return _BYTE_BOOL if scalar is types.BOOL and get_stored_type(scalar, layout) is types.U8 else scalar


def unwrap_atomic(type: Type) -> Type:
    """To the host, an `Atomic<T>` is a `T`."""
    is_atomic = isinstance(type, Struct) and [field.name for field in type.fields] == ["__value"]
    return types.get_component_type(type) if is_atomic else type


def build_element_dtype(type: Type, layout: DataLayout) -> Dtype:
    """Return the dtype for an array of `type`. A small matrix has its storage order."""
    type = unwrap_atomic(type)
    if isinstance(type, Scalar | Pointer):
        return get_storage_dtype(get_stored_scalar(type, layout))
    if isinstance(type, Struct):
        fields = [
            pair
            for pair in zip(type.fields, get_type_layout(type, layout).offsets, strict=True)
            if has_storage(pair[0].type)
        ]
        formats = [build_element_dtype(field.type, layout.with_major_order(field.row_major)) for field, _ in fields]
        offsets = [offset for _, offset in fields]
        ends = [offset + dtype.itemsize for offset, dtype in zip(offsets, formats, strict=True)]
        size = max(get_type_layout(type, layout).size, *ends)
        return np.dtype(
            {"names": [f.name for f, _ in fields], "formats": formats, "offsets": offsets, "itemsize": size}
        )
    type = get_stored_matrix_type(type, layout) if isinstance(type, Matrix) else type
    component = build_element_dtype(types.get_component_type(type), layout)
    return np.dtype((component.base, (types.count_components(type), *component.shape)))


def get_homogeneous_scalar(type: Type) -> Scalar | None:
    """Return the scalar type of all elements of `type`, or None if it contains a struct or a pointer."""
    while isinstance(type, types.Array):
        type = type.element
    return types.find_element_type(unwrap_atomic(type))


@lru_cache(256)
def check_elements(dtype: Dtype, shape: tuple[int, ...], element: Type, layout: DataLayout) -> Repacking | None:
    """Raise DtypeMismatchError unless the array holds complete `element`s. Return None if it needs no repacking."""
    if dtype.names:
        return _match_fields(dtype, element, layout)
    stride, count, size = get_array_stride(element, layout), types.count_scalars(element), dtype.itemsize * prod(shape)
    if scalar := get_homogeneous_scalar(element):
        scalar = get_stored_scalar(scalar, layout)
        if not _can_represent(dtype, scalar) and not (scalar is types.BOOL and dtype.kind == "b"):
            expected_dtype = get_storage_dtype(scalar)
            raise DtypeMismatchError(
                f"holds `{element}`, so it takes an array of {expected_dtype}, not {dtype}",
                f"convert the values with `.astype({'ml_dtypes' if scalar in _ML_DTYPES else 'np'}.{expected_dtype})`, "
                "or keep the bits with `.view`",
            )
    elif not is_raw_dtype(dtype) and not any(
        is_field_compatible(dtype, field_scalar) for field_scalar in collect_scalar_types(element, layout)
    ):
        raise _make_field_mismatch_error(
            f"holds `{element}`, which has no {dtype}; it takes a structured array", element, layout
        )
    has_every_scalar = scalar or all(
        is_field_compatible(dtype, field_scalar) for field_scalar in collect_scalar_types(element, layout)
    )
    is_unpadded = dtype.kind == "b" or (has_every_scalar and _has_element_shaped_axes(shape, element, layout))
    if is_unpadded and stride != count * dtype.itemsize:
        fields = [(index * dtype.itemsize, dtype.itemsize) for index in range(count)]
        return _build_repacking(count * dtype.itemsize, fields, element, layout, size)
    _check_size_multiple(size, stride, element)
    return None


def _has_element_shaped_axes(shape: tuple[int, ...], element: Type, layout: DataLayout) -> bool:
    """Whether the last axes count an element's scalars, as in (n, 3) for `float3`."""
    stored_vector_type = get_stored_matrix_type(element, layout).element if isinstance(element, Matrix) else element
    counts = (types.count_scalars(element), types.count_scalars(stored_vector_type))
    return any(prod(shape[axis:]) in counts for axis in range(1, len(shape)))


def collect_scalar_types(type: Type, layout: DataLayout) -> set[Scalar]:
    if isinstance(type, Struct):
        return {
            scalar
            for component in filter(has_storage, type.get_component_types())
            for scalar in collect_scalar_types(component, layout)
        }
    return (
        collect_scalar_types(type.element, layout)
        if isinstance(type, types.Array)
        else {get_stored_scalar(type, layout)}
    )


def is_raw_dtype(dtype: Dtype) -> bool:
    """Return whether an array of `dtype` may hold the bytes of any struct."""
    return dtype.type is np.void or (dtype.kind == "u" and dtype.itemsize <= 4)


def is_field_compatible(dtype: Dtype, scalar: Scalar) -> bool:
    """Return whether `dtype` can supply a field of type `scalar`. Signedness is ignored, since structs mix both."""
    return _can_represent(dtype, scalar) or (dtype.kind in "iu" and scalar.is_integer and dtype.itemsize == scalar.size)


def _check_size_multiple(size: int, stride: int, element: Type) -> None:
    if stride and size % stride:
        raise DtypeMismatchError(
            f"holds `{element}` of {stride} bytes each, and the array's {size} bytes are not a multiple of that"
        )


def _can_represent(dtype: Dtype, scalar: Scalar) -> bool:
    """A small float may also be passed as raw bits, which is how a `.npy` file stores it."""
    if dtype.itemsize != scalar.size:
        return False
    if scalar in _ML_DTYPES:
        return dtype.kind == "u" or dtype.type is np.void or dtype.name == _ML_DTYPES[scalar]
    if scalar is _BYTE_BOOL:
        return dtype.kind in "biu"
    return dtype.kind in "iu" if scalar is types.BOOL else dtype == get_storage_dtype(scalar)


def _match_fields(dtype: Dtype, element: Type, layout: DataLayout) -> Repacking | None:
    """Match the scalars in order, at any offsets. If `dtype` has explicit padding, the offsets must match too."""
    host_leaves, kernel_leaves = list(_iter_host_leaves(dtype, 0, ())), list(iter_scalar_offsets(element, layout))
    stride, kernel_paths = get_array_stride(element, layout), list(list_field_paths(element))
    misplaced = None
    if len(host_leaves) == len(kernel_leaves):
        pairs = list(zip(host_leaves, kernel_leaves, strict=True))
        if all(
            _can_represent(h.dtype, scalar) or (h.dtype.kind == "b" and scalar is types.BOOL)
            for h, (_, scalar) in pairs
        ):
            misplaced = find_misplaced_field(
                zip((leaf.path for leaf in host_leaves), kernel_paths, strict=True), element
            )
            if not misplaced:
                fields = [(leaf.offset, leaf.dtype.itemsize) for leaf in host_leaves]
                if dtype.itemsize == stride and fields == [(offset, scalar.size) for offset, scalar in kernel_leaves]:
                    return None
                return _build_repacking(dtype.itemsize, fields, element, layout, 0)
    if not misplaced and dtype.itemsize == stride and _covers_leaves(host_leaves, kernel_leaves):
        path_at = {
            byte: path
            for (offset, scalar), path in zip(kernel_leaves, kernel_paths, strict=True)
            for byte in range(offset, offset + scalar.size)
        }
        # The raw bytes of a nested struct include its padding.
        paths = [(leaf.path, path_at.get(leaf.offset, ())) for leaf in host_leaves]
        data_paths = {host_path for host_path, kernel_path in paths if kernel_path}
        if not (
            misplaced := find_misplaced_field((pair for pair in paths if pair[1] or pair[0] not in data_paths), element)
        ):
            return None
    message = f"the array's {misplaced}" if misplaced else f"the array's fields differ from that type's: {dtype}"
    raise _make_field_mismatch_error(f"holds `{element}`, and {message}", element, layout)


def _covers_leaves(host_leaves: list[_HostLeaf], kernel_leaves: list[Leaf]) -> bool:
    """Return whether each kernel scalar is at the offset of a host field of its type, or within raw bytes."""
    dtype_at = {leaf.offset: leaf.dtype for leaf in host_leaves}
    raw_kind_at = {
        byte: leaf.dtype.kind
        for leaf in host_leaves
        if is_raw_dtype(leaf.dtype)
        for byte in range(leaf.offset, leaf.offset + leaf.dtype.itemsize)
    }

    def is_covered(offset: int, scalar: Scalar) -> bool:
        kinds = {raw_kind_at.get(byte) for byte in range(offset, offset + scalar.size)}
        is_typed = offset in dtype_at and _can_represent(dtype_at[offset], scalar)
        is_unsigned = offset in dtype_at and dtype_at[offset] == f"u{scalar.size}"
        return is_typed or kinds == {"V"} or (not scalar.is_float and (is_unsigned or None not in kinds))

    return all(is_covered(*leaf) for leaf in kernel_leaves)


def _make_field_mismatch_error(message: str, element: Type, layout: DataLayout) -> DtypeMismatchError:
    descriptions = [
        f"{get_storage_dtype(scalar)} at {offset}"
        for offset, scalar in islice(iter_scalar_offsets(element, layout), 13)
    ]
    descriptions[12:] = ["..."] * (len(descriptions) > 12)
    return DtypeMismatchError(
        message, f"an element has {get_array_stride(element, layout)} bytes: {', '.join(descriptions)}"
    )


def _build_repacking(
    host_stride: int, fields: list[tuple[int, int]], element: Type, layout: DataLayout, size: int
) -> Repacking:
    _check_size_multiple(size, host_stride, element)
    ranges: list[tuple[int, int, int]] = []  # the host's offset, the kernel's, and the width
    for (host_offset, width), (offset, _) in zip(fields, iter_scalar_offsets(element, layout), strict=True):
        if ranges and host_offset - ranges[-1][0] == offset - ranges[-1][1] == ranges[-1][2]:
            host_offset, offset, previous_width = ranges.pop()
            width += previous_width
        ranges.append((host_offset, offset, width))
    common = {"names": list(map(str, range(len(ranges)))), "formats": [f"V{width}" for *_, width in ranges]}
    host, kernel = (
        np.dtype({**common, "offsets": [byte_range[side] for byte_range in ranges], "itemsize": stride})  # type: ignore[call-overload]
        for side, stride in enumerate((host_stride, get_array_stride(element, layout)))
    )
    return Repacking(host, kernel)


def iter_scalar_offsets(type: Type, layout: DataLayout, offset: int = 0) -> Iterator[Leaf]:
    """Each scalar of a value with its offset, in the order of memory."""
    if isinstance(type, Scalar | Pointer):
        yield offset, get_stored_scalar(type, layout)
    elif isinstance(type, Struct):
        for field, field_offset in zip(type.fields, get_type_layout(type, layout).offsets, strict=True):
            yield from iter_scalar_offsets(field.type, layout.with_major_order(field.row_major), offset + field_offset)
    else:
        type = get_stored_matrix_type(type, layout) if isinstance(type, Matrix) else type
        for index in range(types.count_components(type)):
            yield from iter_scalar_offsets(
                types.get_component_type(type), layout, offset + index * get_component_stride(type, layout)
            )


def _iter_host_leaves(dtype: Dtype, offset: int, path: FieldPath) -> Iterator[_HostLeaf]:
    if dtype.names and dtype.fields:
        for name in dtype.names:
            yield from _iter_host_leaves(dtype.fields[name][0], offset + dtype.fields[name][1], (*path, name))
    elif dtype.subdtype:
        for element_offset in range(0, dtype.itemsize, max(dtype.base.itemsize, 1)):
            yield from _iter_host_leaves(dtype.base, offset + element_offset, path)
    else:
        yield _HostLeaf(offset, dtype, path)
