"""Turns Python values and arrays into the bytes that a kernel reads."""

import dataclasses
import math
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coopdsl.diagnostics import RunError, format_count
from coopdsl.diagnostics.source import Span
from coopdsl.ir import scalars, types
from coopdsl.ir.layout import (
    get_array_stride,
    get_component_stride,
    get_stored_matrix_type,
    get_type_layout,
    has_storage,
    is_column_major,
)
from coopdsl.ir.types import DataLayout, Matrix, Pointer, Scalar, Struct, Type
from coopdsl.runtime.arguments.dtypes import (
    DtypeMismatchError,
    check_elements,
    collect_scalar_types,
    get_stored_scalar,
    is_field_compatible,
    is_raw_dtype,
    iter_scalar_offsets,
    unwrap_atomic,
)
from coopdsl.runtime.arguments.field_names import find_misplaced_field, list_field_paths
from coopdsl.runtime.arguments.memory import ArgumentSlice, ResidentArray, make_argument_error
from coopdsl.runtime.arguments.names import format_suggestions, quote_names

_BYTES_TYPES = (bytes, bytearray, memoryview)


def make_unknown_field_error(key: object, field_names: Collection[str], owner: str, span: Span) -> RunError:
    return make_argument_error(
        f"`{owner}` has no field `{key}`; {format_suggestions(str(key), field_names, field_names)}", span
    )


def convert_scalar(value: Any, type: Scalar, name: str, span: Span) -> scalars.Number:
    """Raise RunError if a float would round to infinity or zero, or an integer is out of range."""
    if isinstance(value, str) and value in type.cases:
        return type.cases[value]
    if isinstance(value, np.ndarray | np.generic) and value.size == 1:
        value = value.item()
    if not isinstance(value, int | float):
        cases = f" or one of {', '.join(type.cases)}" if type.cases else ""
        raise make_argument_error(
            f"`{name}` is `{type}`, so it takes a number{cases}, not {_describe_value(value)}", span
        )
    low, high = scalars.get_bounds(type)
    if type.is_float:
        return _round_float(value, type, name, span)
    if not low <= value <= high or value != int(value):
        value_text = "a number beyond 1e30" if abs(value) > 1e30 else value
        raise make_argument_error(
            f"`{name}` is `{type}`, so it takes an integer from {low} to {high}, not {value_text}", span
        )
    return scalars.cast_to_type(int(value), type)


def _round_float(value: float, type: Scalar, name: str, span: Span) -> scalars.Number:
    max_value = scalars.get_bounds(type)[1]
    try:
        rounded = scalars.cast_to_type(value, type)
    except OverflowError:
        raise make_argument_error(f"`{name}` is `{type}`, and the number is too large for it", span) from None
    if not (math.isfinite(rounded) or rounded == value or math.isnan(value)):
        raise make_argument_error(
            f"`{name}` is `{type}`, and {value:g} is too large for it: the limit is {max_value:g}", span
        )
    if value and not rounded:
        raise make_argument_error(f"`{name}` is `{type}`, and {value:g} is too small for it: it would round to 0", span)
    return rounded


def _describe_value(value: object) -> str:
    if isinstance(value, np.ndarray):
        return f"an array of shape {value.shape}"
    return f"`{value}`" if isinstance(value, str) or value is None else f"a {type(value).__name__}"


def _view_as_array(value: Any, name: str, span: Span) -> NDArray[Any] | ResidentArray:
    """Never copies, since the kernel's writes to a copy would be lost."""
    if isinstance(value, ResidentArray):
        return value
    if isinstance(value, np.ndarray):
        return np.asarray(value)  # a subclass may reshape in its own way
    if hasattr(value, "__dlpack__"):
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError) as error:
            raise make_argument_error(f"NumPy cannot share the memory of `{name}`: {error}", span) from None
    if not isinstance(value, np.generic):
        with suppress(TypeError):
            return np.asarray(memoryview(value))
    raise make_argument_error(f"`{name}` takes a NumPy array, not {_describe_value(value)}", span)


def _get_field_values(value: Any, type: Struct) -> Mapping[str, Any] | None:
    """Return a struct argument's values by field name, or None if it has another form, such as bytes."""
    names = [field.name for field in type.fields if has_storage(field.type)]
    if isinstance(value, Mapping):
        return value
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, tuple | list) and (hasattr(value, "_fields") or len(value) == len(names)):
        return dict(zip(getattr(value, "_fields", names), value, strict=True))
    return None


def _is_address(value: Any, type: Type) -> bool:
    """Kernels also take addresses as `uint64_t`. An array of one integer is that number."""
    if type is types.U64 and isinstance(value, np.ndarray):
        return value.size != 1 or value.dtype.kind not in "iu"
    return type is types.U64 and isinstance(value, ResidentArray)


class ArgumentPacker:
    """Collects a slice for every array and block that it packs."""

    def __init__(self) -> None:
        self.slices: list[ArgumentSlice] = []

    def add_block(self, name: str, span: Span, size: int) -> ArgumentSlice:
        argument = ArgumentSlice(name, span, np.zeros(size, np.uint8))
        self.slices.append(argument)
        return argument

    def add_array(
        self, value: Any, element: Type | None, layout: DataLayout, writable: bool, name: str, span: Span
    ) -> ArgumentSlice:
        """If `element` is None, the array's dtype is not checked against a type."""
        if isinstance(value, list | tuple) and element:
            argument = self.add_block(name, span, len(value) * get_array_stride(element, layout))
            for index, item in enumerate(value):
                self.pack_value(
                    item, element, layout, argument, index * get_array_stride(element, layout), f"{name}[{index}]", span
                )
            assert isinstance(argument.array, np.ndarray)
            argument.array.flags.writeable, argument.writable = False, writable
            return argument
        array = _view_as_array(value, name, span)
        if array.dtype.hasobject or array.dtype.kind in "SUTmM" or not array.dtype.isnative:
            reason = "its bytes are in the wrong order" if not array.dtype.isnative else "it does not hold numbers"
            raise make_argument_error(f"`{name}` cannot take an array of {array.dtype}: {reason}", span)
        if isinstance(value, _BYTES_TYPES) and element and array.dtype == np.uint8:
            element = types.Struct(element.name, [types.Field("", element, row_major=layout.row_major)])
        try:
            repacking = check_elements(array.dtype, array.shape, element, layout) if element else None
        except DtypeMismatchError as mismatch:
            raise make_argument_error(f"`{name}` {mismatch.message}", span, mismatch.help_text) from None
        if isinstance(array, ResidentArray) and repacking:
            element_size = repacking.kernel_dtype.itemsize
            message = f"`{name}` is on the device, so its elements must already be padded to {element_size} bytes"
            raise make_argument_error(message, span)
        if writable and isinstance(array, np.ndarray) and array.flags.writeable and _has_internal_overlap(array):
            raise make_argument_error(f"the kernel may write to `{name}`, and the array's elements overlap", span)
        self.slices.append(argument := ArgumentSlice(name, span, array, writable, repacking))
        return argument

    def pack_value(
        self, value: Any, type: Type, layout: DataLayout, destination: ArgumentSlice, offset: int, name: str, span: Span
    ) -> None:
        content, type = destination.array, unwrap_atomic(type)
        assert isinstance(content, np.ndarray)
        if _is_address(value, type):
            destination.relocations.append((offset, self.add_array(value, None, layout, True, name, span)))
        elif isinstance(type, Scalar):
            bits = scalars.encode_bits(convert_scalar(value, type, name, span), type)
            size = get_stored_scalar(type, layout).size
            content.data[offset : offset + size] = bits.to_bytes(size, "little")
        elif isinstance(type, Pointer):
            if value is not None and not (isinstance(value, int) and value == 0):
                element = type.pointee if has_storage(type.pointee) else None
                target = self.add_array(value, element, type.layout or layout, type.is_writable, name, span)
                destination.relocations.append((offset, target))
        elif isinstance(type, Struct) and (fields := _get_field_values(value, type)) is not None:
            self._pack_fields(fields, type, layout, destination, offset, name, span)
        elif isinstance(type, Struct) or isinstance(value, _BYTES_TYPES):
            raw_bytes = self._read_raw_bytes(value, type, layout, name, span)
            content[offset : offset + len(raw_bytes)] = raw_bytes
        else:
            self._pack_components(value, type, layout, destination, offset, name, span)

    def _read_raw_bytes(self, value: Any, type: Type, layout: DataLayout, name: str, span: Span) -> NDArray[np.uint8]:
        array = np.asarray(value) if isinstance(value, np.void) else value
        is_record = isinstance(array, np.ndarray) and array.dtype.names
        is_array = isinstance(array, np.ndarray)
        if not isinstance(array, _BYTES_TYPES) and not (
            is_array
            and (
                is_raw_dtype(array.dtype)
                or all(
                    is_field_compatible(array.dtype, field_scalar)
                    for field_scalar in collect_scalar_types(type, layout)
                )
            )
        ):
            fields = ", ".join(field.name for field in type.fields) if isinstance(type, Struct) else ""
            actual_text = f"an array of {array.dtype}" if is_array else _describe_value(value)
            raise make_argument_error(f"`{name}` is `{type}`, so it takes a dict of {fields}, not {actual_text}", span)
        raw_bytes = (
            ArgumentPacker().add_array(array, type if is_record else None, layout, False, name, span).read_bytes()
        )
        size = get_type_layout(type, layout).size
        end = max(offset + scalar.size for offset, scalar in iter_scalar_offsets(type, layout))
        if not end <= len(raw_bytes) <= get_array_stride(type, layout):
            raise make_argument_error(f"`{name}` is `{type}`, of {size} bytes, and {len(raw_bytes)} were given", span)
        return raw_bytes[:size]

    def _pack_fields(
        self,
        value: Mapping[str, Any],
        type: Struct,
        layout: DataLayout,
        destination: ArgumentSlice,
        offset: int,
        name: str,
        span: Span,
    ) -> None:
        names = [field.name for field in type.fields]
        for key in value:
            if key not in names:
                raise make_unknown_field_error(key, names, name, span)
        if missing := [f.name for f in type.fields if f.name not in value and has_storage(f.type)]:
            raise make_argument_error(f"`{name}` needs a value for {quote_names(missing)}", span)
        for field, field_offset in zip(type.fields, get_type_layout(type, layout).offsets, strict=True):
            if has_storage(field.type):
                inner = layout.with_major_order(field.row_major)
                self.pack_value(
                    value[field.name],
                    field.type,
                    inner,
                    destination,
                    offset + field_offset,
                    f"{name}.{field.name}",
                    span,
                )

    def _pack_components(
        self, value: Any, type: Type, layout: DataLayout, destination: ArgumentSlice, offset: int, name: str, span: Span
    ) -> None:
        """A small matrix is given as its rows, however it is stored."""
        components = _get_components(value, type, name, span)
        if isinstance(type, Matrix):
            rows = [_get_components(row, type.row, f"{name}[{index}]", span) for index, row in enumerate(components)]
            components = [list(vector) for vector in (zip(*rows, strict=True) if is_column_major(layout) else rows)]
            type = get_stored_matrix_type(type, layout)
            components = [vector[0] if len(vector) == 1 else vector for vector in components]
        stride = get_component_stride(type, layout)
        for index, component in enumerate(components):
            self.pack_value(
                component,
                types.get_component_type(type),
                layout,
                destination,
                offset + index * stride,
                f"{name}[{index}]",
                span,
            )


def _get_components(value: Any, type: Type, name: str, span: Span) -> list[Any]:
    expected_count = types.count_components(type) or 1
    is_sequence = isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim > 0)
    if isinstance(type, Scalar) and not is_sequence:
        return [value]
    if not is_sequence or len(value) != expected_count:
        expected_text = format_count(expected_count, "row" if isinstance(type, Matrix) else "value")
        actual_text = len(value) if is_sequence else _describe_value(value)
        raise make_argument_error(f"`{name}` is `{type}`, so it takes {expected_text}, not {actual_text}", span)
    components = [(component,) for component in getattr(value, "_fields", ())]  # a named tuple
    if isinstance(type, types.Vector) and components:
        pairs = zip(components, list_field_paths(type), strict=True)
        if misplaced := find_misplaced_field(pairs, type):
            raise make_argument_error(f"`{name}` is `{type}`, and the tuple's {misplaced}", span)
    return list(value)


def _has_internal_overlap(array: NDArray[Any]) -> bool:
    """Return whether elements of `array` may share memory, as in a broadcast or a sliding window."""
    if array.flags.c_contiguous:
        return False
    covered_bytes = array.itemsize
    for stride, extent in sorted((abs(s), n) for s, n in zip(array.strides, array.shape, strict=True) if n > 1):
        if stride < covered_bytes:
            return True
        covered_bytes += stride * (extent - 1)
    return False
