"""The argument list of an OpenCL kernel, which the emitter, reflection and the runtime share."""

from collections.abc import Iterator
from typing import NamedTuple

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span
from coopdsl.ir import (
    Global,
    Module,
    get_pointer_type,
    ops,
    types,
    walk_block,
)
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.layout import (
    get_array_stride,
    get_stored_fields,
    get_stored_matrix_type,
    get_stored_type,
    get_type_layout,
)
from coopdsl.ir.types import U64, Array, Buffer, DataLayout, Matrix, Pointer, Struct, Type

_MAX_ARGUMENTS = 255


class KernelArgument(NamedTuple):
    """`kind` is buffer, size (of that buffer, in bytes), pointer or value. `path` indexes a push constant block."""

    kind: str
    name: str
    type: Type
    variable: Global
    path: tuple[int, ...] = ()
    offset: int = 0


def list_kernel_arguments(module: Module) -> list[KernelArgument]:
    """Return the entry point's parameters, then the globals, in order of declaration; then any buffer sizes."""
    keyed_arguments: list[tuple[tuple[bool, int], KernelArgument]] = []
    for variable in module.globals:
        if variable.kind is GlobalKind.BUFFER:
            if not isinstance(variable.type, Buffer):
                raise create_error(
                    "unsupported", "OpenCL has no arrays of buffers", variable.span, help="use an array of pointers"
                )
            keyed_arguments.append(
                (
                    _get_sort_key(module, variable, variable.span),
                    KernelArgument("buffer", variable.name, variable.type, variable),
                )
            )
        elif variable.kind is GlobalKind.PUSH:
            pointer_type = get_pointer_type(variable)
            assert pointer_type.layout
            for leaf in _flatten_argument(
                KernelArgument("value", "" if variable.is_implicit else variable.name, pointer_type.pointee, variable),
                pointer_type.layout,
            ):
                implicit_fields = (
                    pointer_type.pointee.fields
                    if variable.is_implicit and isinstance(pointer_type.pointee, Struct)
                    else []
                )
                span = implicit_fields[leaf.path[0]].span if implicit_fields else variable.span
                keyed_arguments.append((_get_sort_key(module, variable, span), leaf))
                if len(keyed_arguments) > _MAX_ARGUMENTS:
                    raise create_error(
                        "limit",
                        f"a kernel has at most {_MAX_ARGUMENTS} arguments",
                        variable.span,
                        help="pass it in a buffer",
                    )
    sized_buffers = {
        inst.pointer.handle
        for inst in walk_block(module.entry.body)
        if inst.op is ops.BUFFER_LENGTH and inst.pointer.op is ops.BUFFER_DATA
    }
    sizes = [
        KernelArgument("size", f"{variable.name}.size", U64, variable)
        for variable in module.globals
        if variable in sized_buffers
    ]
    return [argument for _, argument in sorted(keyed_arguments, key=lambda pair: pair[0])] + sizes


def _get_sort_key(module: Module, variable: Global, span: Span) -> tuple[bool, int]:
    return not variable.is_entry_parameter, span[1] if span[0] is module.entry.span[0] else -1


def _flatten_argument(argument: KernelArgument, layout: DataLayout) -> Iterator[KernelArgument]:
    type = get_stored_matrix_type(argument.type, layout) if isinstance(argument.type, Matrix) else argument.type
    if isinstance(type, Struct):
        for index, member in get_stored_fields(type).items():
            field, offset = type.fields[index], argument.offset + get_type_layout(type, layout).offsets[index]
            field_argument = argument._replace(
                name=f"{argument.name}.{field.name}".lstrip("."),
                type=field.type,
                path=(*argument.path, member),
                offset=offset,
            )
            yield from _flatten_argument(field_argument, layout.with_major_order(field.row_major))
    elif isinstance(type, Array):
        for index in range(types.count_components(type)):
            offset = argument.offset + index * get_array_stride(type.element, layout)
            yield from _flatten_argument(
                argument._replace(
                    name=f"{argument.name}[{index}]", type=type.element, path=(*argument.path, index), offset=offset
                ),
                layout,
            )
    else:
        yield (
            argument._replace(kind="pointer")
            if isinstance(type, Pointer)
            else argument._replace(type=get_stored_type(type, layout))
        )
