"""Checks a run's arguments against a module, and lays them out in memory for any back end.

`bind_arguments` returns a `BoundArguments`, which describes memory as a list of `allocations` of bytes:

- `buffers[variable]` has one `ArgumentSlice` for a buffer global, or one per element for an array of buffers.
  Constant buffers are included, packed. An unused global without an argument has no entry.
- `push_constants[variable]` is a slice, and `specialisation_constants[variable]` a value.
- Arguments whose arrays overlap are slices of one allocation.
- A `T*` is a relocation: `allocation.relocations` lists (offset, target slice), and the back end stores its own address
  of the target in the 8 bytes there. A null pointer is 0, and has no relocation.

The caller's arrays are unchanged until `commit_results`, which a back end calls after a successful run. A back end may
modify `allocation.data`, a private copy, or upload `allocation.initial_bytes` and pass its results to `commit_results`.
"""

from collections.abc import Container, Mapping
from typing import Any, Self

import numpy as np

from coopdsl.diagnostics.source import Span
from coopdsl.ir import Const, Global, Module, scalars, types
from coopdsl.ir.enums import GlobalKind
from coopdsl.ir.layout import get_type_layout, has_storage
from coopdsl.ir.types import Array, Buffer, DataLayout, Struct, Type
from coopdsl.runtime.arguments.memory import (
    Allocation,
    ArgumentSlice,
    ByteArray,
    group_into_allocations,
    make_argument_error,
)
from coopdsl.runtime.arguments.names import (
    collect_parameters,
    collect_parameters_and_fields,
    get_uniform_block_type,
    quote_names,
    resolve_qualified_name,
)
from coopdsl.runtime.arguments.packing import ArgumentPacker, convert_scalar, make_unknown_field_error
from coopdsl.runtime.arguments.usage import get_resource_usage

_ABSENT: Any = object()


class BoundArguments:
    """`workgroup_size` has specialization constants applied."""

    def __init__(self) -> None:
        self.allocations: list[Allocation] = []
        self.buffers: dict[Global, list[ArgumentSlice]] = {}
        self.push_constants: dict[Global, ArgumentSlice] = {}
        self.specialisation_constants: dict[Global, scalars.Number] = {}
        self.workgroup_size: list[int] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        """Break the reference cycles between slices and allocations, which would keep large arrays alive."""
        for allocation in self.allocations:
            for argument in allocation.slices:
                vars(argument).clear()
            vars(allocation).clear()

    def pack_specialisation_data(self) -> bytes:
        """Encode each of `specialisation_constants` in 8 bytes."""
        return b"".join(
            scalars.encode_bits(value, types.get_element_type(variable.type)).to_bytes(8, "little")
            for variable, value in self.specialisation_constants.items()
        )

    def commit_results(self, results: Mapping[Allocation, ByteArray] | None = None) -> None:
        """Writes `results`, or else each writable allocation's `data`, into the caller's arrays: all, or none."""
        if results is None:
            results = {a: a.data for a in self.allocations if a.writable and "data" in vars(a)}
        changes = [
            (argument, content[argument.offset : argument.offset + argument.size])
            for allocation, content in results.items()
            for argument in allocation.slices
            if argument.writable
        ]
        for argument, content in changes:
            if argument.is_read_only and all(p.is_read_only or not p.writable for p in argument.allocation.slices):
                changed = content != argument.read_bytes()
                for offset, _ in argument.relocations:
                    changed[offset : offset + 8] = False
                if np.any(changed):
                    raise _make_read_only_error(argument)
        for argument, content in changes:
            if not argument.is_read_only:
                argument.write_bytes(content)


def _make_read_only_error(argument: ArgumentSlice) -> Exception:
    message = f"the kernel writes to `{argument.name}`, but its argument is read-only"
    return make_argument_error(message, argument.span, "pass a NumPy array that can be written, such as `np.array(x)`")


def bind_arguments(module: Module, arguments: Mapping[str, Any]) -> BoundArguments:
    """Raises RunError for a wrong name, dtype or size."""
    if not isinstance(arguments, Mapping):
        message = f"`arguments` must be a dict from names to values, not a {type(arguments).__name__}"
        raise make_argument_error(message, module.entry.span)
    return _ArgumentBinder(module, arguments).bound


def _nest_dotted_names(arguments: Mapping[str, Any], parameters: Container[str], module: Module) -> dict[str, Any]:
    """`{"pc.M": 1}` and `{"M": 1}` mean `{"pc": {"M": 1}}`."""
    span = module.entry.span
    tree = {key: value for key, value in arguments.items() if key in parameters and "." not in key}
    dotted_arguments = [(str(key), value) for key, value in arguments.items() if key not in tree]
    names = collect_parameters_and_fields(module) if dotted_arguments else {}
    try:
        dotted_arguments = [(resolve_qualified_name(key, names), value) for key, value in dotted_arguments]
    except LookupError as error:
        raise make_argument_error(str(error), span) from None
    for key, value in sorted(dotted_arguments, key=lambda pair: pair[0].count(".")):
        *path, last = key.split(".")
        level = tree
        for component in path:
            if not isinstance(level.get(component, {}), Mapping):
                raise make_argument_error(f"`{key}` is given, and so is its parent `{component}`", span)
            inner = level[component] = dict(level.get(component, {}))
            level = inner
        if last in level:
            raise make_argument_error(f"`{key}` is given twice", span)
        level[last] = value
    return tree


def _describe_expected_type(type: Type) -> str:
    return (
        f"a struct of {quote_names(field.name for field in type.fields)}" if isinstance(type, Struct) else f"`{type}`"
    )


class _ArgumentBinder:
    def __init__(self, module: Module, arguments: Mapping[str, Any]) -> None:
        parameters = collect_parameters(module)
        self.arguments = _nest_dotted_names(arguments, parameters, module)
        self.usage = get_resource_usage(module)
        self.packer = ArgumentPacker()
        self.bound = bound = BoundArguments()
        self.missing_names: list[str] = []
        for name, value in self.arguments.items():
            self._check_names(value, name, parameters, module.entry.span)
        for variable in module.globals:
            if variable.kind is GlobalKind.SPECIALIZATION:
                self._bind_specialisation_constant(variable)
            elif variable.kind in (GlobalKind.BUFFER, GlobalKind.PUSH):
                self._bind_resource(variable)
        if self.missing_names:
            help_text = "; ".join(
                f"`{name}` is {_describe_expected_type(parameters[name][0])}" for name in self.missing_names
            )
            raise make_argument_error(
                f"the kernel needs a value for {quote_names(self.missing_names)}",
                parameters[self.missing_names[0]][1],
                help_text,
            )
        bound.allocations = group_into_allocations(self.packer.slices)
        for size in module.local_size:
            bound.workgroup_size.append(size.value if isinstance(size, Const) else self._get_workgroup_extent(size))

    def _get_workgroup_extent(self, size: Any) -> int:
        width = int(self.bound.specialisation_constants[size])
        if width < 1:
            raise make_argument_error(
                f"`{size.name}` is a workgroup size, so it must be positive; got {width}", size.span
            )
        return width

    def _check_names(self, argument: Any, name: str, parameters: Mapping[str, Any], span: Span) -> None:
        """Check the field names of a struct that contains only buffers. `ArgumentPacker` checks other structs."""
        if name in parameters:
            return
        if not isinstance(argument, Mapping):
            raise make_argument_error(f"`{name}` holds buffers, so it takes a dict of them", span)
        fields = dict.fromkeys(
            full[len(name) + 1 :].split(".")[0] for full in parameters if full.startswith(f"{name}.")
        )
        for key, value in argument.items():
            if key not in fields:
                raise make_unknown_field_error(key, fields, name, span)
            self._check_names(value, f"{name}.{key}", parameters, span)

    def _get_argument(self, name: str, is_required: bool) -> Any:
        value: Any = self.arguments
        for component in name.split("."):
            value = value.get(component, _ABSENT) if isinstance(value, Mapping) else _ABSENT
        if value is _ABSENT and is_required:
            self.missing_names.append(name)
        return value

    def _bind_specialisation_constant(self, variable: Global) -> None:
        value = self._get_argument(variable.name, False)
        assert variable.default
        self.bound.specialisation_constants[variable] = (
            variable.default.value
            if value is _ABSENT
            else convert_scalar(value, types.get_element_type(variable.type), variable.name, variable.span)
        )

    def _bind_resource(self, variable: Global) -> None:
        name, span, type = variable.name, variable.span, variable.type
        contents = get_uniform_block_type(variable)
        if contents and variable.is_implicit:
            slices = [self._pack_loose_uniforms(variable, *contents)]
        elif (value := self._get_argument(name, variable in self.usage.used_globals)) is _ABSENT:
            return
        elif contents:
            slices = [self._pack_block(value, *contents, name, span)]
        elif isinstance(type, Array):
            is_sequence = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 1)
            if not is_sequence or not len(value) or len(value) != (type.length or len(value)):
                raise make_argument_error(
                    f"`{name}` is `{type}`, so it takes a list of {type.length or 'some'} arrays", span
                )
            slices = [
                self._bind_buffer(item, variable, type.element, f"{name}[{index}]") for index, item in enumerate(value)
            ]
        else:
            slices = [self._bind_buffer(value, variable, type, name)]
        if variable.kind is GlobalKind.PUSH:
            self.bound.push_constants[variable] = slices[0]
        else:
            self.bound.buffers[variable] = slices

    def _pack_block(self, value: Any, type: Type, layout: DataLayout, name: str, span: Span) -> ArgumentSlice:
        block = self.packer.add_block(name, span, get_type_layout(type, layout).size)
        self.packer.pack_value(value, type, layout, block, 0, name, span)
        return block

    def _pack_loose_uniforms(self, variable: Global, type: Type, layout: DataLayout) -> ArgumentSlice:
        assert isinstance(type, Struct)
        size, _, offsets = get_type_layout(type, layout)
        block = self.packer.add_block(variable.name, variable.span, size)
        for index, field in enumerate(type.fields):
            value = self._get_argument(field.name, self.usage.reads_field(variable, index))
            if value is not _ABSENT and has_storage(field.type):
                inner = layout.with_major_order(field.row_major)
                self.packer.pack_value(value, field.type, inner, block, offsets[index], field.name, field.span)
        return block

    def _bind_buffer(self, value: Any, variable: Global, type: Type, name: str) -> ArgumentSlice:
        assert isinstance(type, Buffer)
        if type.is_uniform:
            return self._pack_block(value, type.element, type.layout, name, variable.span)
        is_written = type.is_writable and variable in self.usage.written_globals
        element = None if type.kind == "bytes" else type.element
        argument = self.packer.add_array(value, element, type.layout, is_written, name, variable.span)
        # In an array of buffers only some may be written, which `commit_results` checks.
        if is_written and argument.is_read_only and type is variable.type:
            raise _make_read_only_error(argument)
        return argument
