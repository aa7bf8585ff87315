"""Parses a kernel's arguments, grid and device from the command line, for `coopc run`, `bench` and `tune`."""

import os
import re
import zipfile
import zlib
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from math import prod
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from coopdsl.cli import common
from coopdsl.cli.crashes import report_driver_crashes
from coopdsl.cli.formulas import AMBIGUOUS, evaluate_extents, evaluate_formula
from coopdsl.diagnostics import DiagnosticError, DiagnosticSink
from coopdsl.diagnostics.source import NO_SPAN, Source
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.frontend.syntax.preprocessor import preprocess_source
from coopdsl.ir import Module, scalars, types
from coopdsl.ir.layout import has_storage
from coopdsl.ir.types import Array, Buffer, Pointer, Scalar, Struct, Type
from coopdsl.runtime.arguments.dtypes import (
    build_element_dtype,
    get_homogeneous_scalar,
    get_storage_dtype,
    unwrap_atomic,
)
from coopdsl.runtime.arguments.names import collect_parameters_and_fields, resolve_qualified_name
from coopdsl.runtime.arguments.packing import convert_scalar
from coopdsl.runtime.backend import GroupCounts
from coopdsl.runtime.launch import adapt_options_to_device, open_backend_device, parse_group_counts
from coopdsl.target.options import OptionError, Options

INPUTS_HELP = """\
inputs:
  data.npz              every array in it, each under its own name
  A.npy, A=weights.npy  an array for the buffer or pointer A
  A=random:64x32        random numbers of A's type; also zeros:, ones: and range:
  A=1,2,3               those numbers
  M=64, pc.M=64         a uniform, a push constant or a specialization constant; v=1,2,3 is a vector

Shapes, values and --groups may be formulas of the constants and the macros, as in
A=random:M,K --groups N/16,M/16. Sizes are rounded up."""

_FILL_MODES = ("random", "zeros", "ones", "range")
_PATH_SEGMENT = re.compile(r"\[(\d+)\]|([^.\[\]]+)")


class CheckedProgram(Protocol):
    """The members of `Kernel` that input parsing needs."""

    @property
    def source(self) -> Source: ...

    @property
    def module(self) -> Module: ...

    @property
    def options(self) -> Options: ...


class KernelInput(NamedTuple):
    """`path` locates it in the nested arguments; `value` is its command-line text or an array from a file."""

    name: str
    path: tuple[str | int, ...]
    type: Type
    value: Any


def add_input_options(parser: ArgumentParser) -> None:
    parser.add_argument("inputs", nargs="*", metavar="INPUT", help="the kernel's arguments: see below")
    parser.add_argument("--groups", default="1", metavar="X,Y,Z", help="workgroup counts (default: 1)")
    parser.add_argument("--gpu", metavar="INDEX|NAME", help="the device, as `coopc devices` lists them")
    parser.add_argument("--seed", type=int, default=0, metavar="N", help="the seed of random inputs (default: 0)")
    parser.epilog = "\n\n".join(filter(None, [INPUTS_HELP, parser.epilog]))


def parse_arguments(parser: ArgumentParser, arguments: list[str]) -> Namespace:
    """Parse `arguments`, treating `--groups 2 1 1` as `--groups 2,1,1`. No input can be a bare number."""
    merged: list[str] = []
    for argument in arguments:
        if argument.isdecimal() and merged[-2:-1] == ["--groups"]:
            merged[-1] += f",{argument}"
        else:
            merged.append(argument)
    return parser.parse_intermixed_args(merged)


def run_command(parser: ArgumentParser, args: Namespace, command: Callable[[Namespace, Options], int]) -> int:
    """Call `command` with options adapted to the device, and return the exit status: 2 for an invalid input."""
    on_device = args.on != "reference"
    # When running on a device, `auto` means that device.
    device_name = None if args.device == "auto" and on_device else args.device
    options = common.build_options(parser, Namespace(**{**vars(args), "device": device_name}))
    try:
        if not on_device:
            return command(args, options)
        options = adapt_options_to_device(options, open_backend_device(args.on, args.gpu))
        with report_driver_crashes(args.diagnostics):
            return command(args, options)
    except DiagnosticError as error:
        common.print_diagnostics(error.diagnostics, args.diagnostics)
        is_usage_error = any(diagnostic.rule == "bad-argument" for diagnostic in error.diagnostics)
        return 2 if is_usage_error else common.get_exit_status(error.diagnostics)


def read_inputs(kernel: CheckedProgram, args: Namespace) -> tuple[dict[str, Any], GroupCounts]:
    """A later input replaces an earlier one of the same name. Raises OptionError."""
    inputs = _parse_inputs(kernel.module, args.inputs, with_arrays=True)
    variables = _build_formula_scope(kernel, inputs, args)
    arguments: dict[str, Any] = {}
    for kernel_input in inputs:
        _insert_argument(arguments, kernel_input, _evaluate_input(kernel_input, variables, args.seed))
    return arguments, parse_group_counts(evaluate_extents(args.groups, variables), kernel.module)


def list_input_files(module: Module, specs: list[str]) -> dict[str, dict[str, str | None]]:
    """Return, for the real path of each input file, the arguments that it supplies and their archive members."""
    parameter_types = collect_parameters_and_fields(module)
    files: dict[str, dict[str, str | None]] = {}
    for spec in specs:
        for name, value in _parse_input_argument(spec):
            if isinstance(value, partial):
                path, member = value.args
                argument_name = _format_path(_resolve_argument_path(name, parameter_types, spec)[0])
                files.setdefault(os.path.realpath(path), {})[argument_name] = member
    return files


def _format_path(path: tuple[str | int, ...]) -> str:
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)[1:]


def read_groups(kernel: CheckedProgram, args: Namespace) -> GroupCounts:
    """Evaluate `--groups` with the macros of `kernel`."""
    return parse_group_counts(evaluate_extents(args.groups, collect_formula_variables(kernel, args)), kernel.module)


def collect_formula_variables(kernel: CheckedProgram, args: Namespace) -> dict[str, Any]:
    return _build_formula_scope(kernel, _parse_inputs(kernel.module, args.inputs, with_arrays=False), args)


def _parse_inputs(module: Module, specs: list[str], with_arrays: bool) -> list[KernelInput]:
    parameter_types = collect_parameters_and_fields(module)
    inputs: dict[str, KernelInput] = {}
    for spec in specs:
        for name, value in _parse_input_argument(spec):
            path, type = _resolve_argument_path(name, parameter_types, spec)
            if callable(value):
                if not with_arrays and isinstance(type, Buffer | Pointer):
                    continue
                value = value()
            qualified_name = _format_path(path)
            inputs[qualified_name] = KernelInput(qualified_name, path, type, value)
    return list(inputs.values())


def _parse_input_argument(spec: str) -> Iterator[tuple[str, Any]]:
    """Yield each argument name in `spec` with its text, or with a function that loads its array."""
    name, equals, text = spec.partition("=")
    if not equals or not re.fullmatch(r"[\w.\[\]]+", name):
        name, text = "", spec
    if text.lower().endswith(".npy"):
        yield name or os.path.basename(text)[:-4], partial(_load_numpy_file, text, None)
    elif text.lower().endswith(".npz"):
        members = _load_numpy_file(text, ...)
        if name and name not in members and len(members) != 1:
            raise OptionError(f"`{text}` has no array `{name}`; it has {', '.join(members)}")
        for member in [name if name in members else members[0]] if name else members:
            yield name or member, partial(_load_numpy_file, text, member)
    elif name:
        yield name, text
    else:
        raise OptionError(f"`{spec}` is not an input: write NAME=VALUE, or name a .npy or .npz file")


def _load_numpy_file(path: str, member: Any) -> Any:
    """Return a .npy file's array if `member` is None, an archive's member names if it is `...`, else that member."""
    try:
        with open(path, "rb") as file:
            if member is None:
                return np.lib.format.read_array(file, allow_pickle=False)
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                return archive.files if member is ... else np.asarray(archive[member])
    except OSError as error:
        raise OptionError(f"cannot read `{path}`: {error.strerror or error}") from None
    except (ValueError, EOFError, MemoryError, zipfile.BadZipFile, zlib.error) as error:
        raise OptionError(f"cannot read `{path}` as a NumPy file: {error}") from None


def _resolve_argument_path(
    name: str, parameter_types: dict[str, Type], spec: str
) -> tuple[tuple[str | int, ...], Type]:
    head = name.partition("[")[0]
    try:
        qualified_name = resolve_qualified_name(
            head, parameter_types, "" if spec.startswith(f"{name}=") else f" (from `{spec}`)"
        )
    except LookupError as error:
        raise OptionError(str(error)) from None
    if qualified_name not in parameter_types:
        raise OptionError(f"`{qualified_name}` holds buffers; give each of them as `{qualified_name}.NAME=VALUE`")
    path: list[str | int] = [*qualified_name.split(".")]
    type = parameter_types[qualified_name]
    for index, field in _PATH_SEGMENT.findall(name[len(head) :]):
        fields = {member.name: member.type for member in type.fields} if isinstance(type, Struct) else {}
        if index and isinstance(type, Array) and len(index) < 10 and int(index) < (type.length or 0):
            type = type.element
        elif field in fields:
            type = fields[field]
        else:
            raise OptionError(
                f"`{name}` is not an element or field of `{head}`, which is `{parameter_types[qualified_name]}`"
            )
        path.append(field or int(index))
    return tuple(path), type


def _build_formula_scope(kernel: CheckedProgram, inputs: list[KernelInput], args: Namespace) -> dict[str, Any]:
    """Return the variables of formulas: specialization constant defaults, macros and scalar inputs."""
    variables: dict[str, Any] = {v.name: v.default.value for v in kernel.module.globals if v.default}
    variables |= _expand_macros(kernel, " ".join([*args.inputs, args.groups, vars(args).get("flops") or ""]))
    constants: dict[str, set[Any]] = {}
    for kernel_input in inputs:
        if isinstance(kernel_input.type, Scalar) and isinstance(kernel_input.value, str):
            constants.setdefault(str(kernel_input.path[-1]), set()).add(
                kernel_input.type.cases.get(kernel_input.value, kernel_input.value)
            )
        elif isinstance(kernel_input.type, Scalar) and kernel_input.value.size == 1:
            constants.setdefault(str(kernel_input.path[-1]), set()).add(kernel_input.value.item())
    for name, values in constants.items():
        values.discard(name)
        if values:  # `a.n=1 b.n=2` makes `n` ambiguous, which is an error only if a formula uses it
            variables[name] = values.pop() if len(values) == 1 else AMBIGUOUS
    return variables


def _expand_macros(kernel: CheckedProgram, formulas: str) -> dict[str, str]:
    """Return the expansion, at the end of the source, of each macro that `formulas` may reference."""
    options, marker = kernel.options, '"formula"'
    identifiers = re.findall(r"[A-Za-z_]\w*", f"{formulas} {formulas.replace('x', ' ')}", re.ASCII)
    macro_names = list(dict.fromkeys([*options.defines, *identifiers]))
    probe = Source(
        kernel.source.name, kernel.source.text + "\n\n" + "".join(f"{marker} {name} " for name in macro_names)
    )
    tokens = preprocess_source(
        probe, SourceLoader(options.include_dirs, options.includes), options.defines, DiagnosticSink()
    )
    expansions = " ".join(token.text for token in tokens).split(marker)[::-1]
    macros = {name: text.strip() for name, text in zip(reversed(macro_names), expansions, strict=False)}
    # Integer division in a macro truncates.
    return {name: text if "." in text else text.replace("/", "//") for name, text in macros.items() if text != name}


def _evaluate_input(kernel_input: KernelInput, variables: dict[str, Any], seed: int) -> Any:
    type, value = kernel_input.type, kernel_input.value
    if (
        type is types.U64
        and isinstance(value, str)
        and value.startswith(tuple(f"{fill_mode}:" for fill_mode in _FILL_MODES))
    ):
        raise OptionError(f"`{kernel_input.name}` is a `uint64_t`, which has no pointee type; pass a .npy file")
    if not isinstance(type, Buffer | Pointer):
        is_case = isinstance(value, str) and isinstance(type, Scalar) and type.cases and value.isidentifier()
        return (
            evaluate_formula(value, variables)
            if isinstance(value, str) and not (is_case and value not in variables)
            else value
        )
    element = type.element if isinstance(type, Buffer) else type.pointee
    if not isinstance(value, str):
        scalar = None if getattr(type, "kind", "") == "bytes" else get_homogeneous_scalar(element)
        is_bits = value.dtype.type is np.void and not value.dtype.names  # NumPy saves bf16 and fp8 as void
        if is_bits and scalar in (types.BF16, types.E4M3, types.E5M2) and scalar and value.itemsize == scalar.size:
            return value.view(get_storage_dtype(scalar))
        return value
    if value == "null" and isinstance(type, Pointer):
        return None
    fill_mode, colon, shape = value.partition(":")
    if not colon and ("," in value or value.startswith("[")) and (scalar := get_homogeneous_scalar(element)):
        return _convert_number_list(evaluate_formula(value, variables), scalar, kernel_input.name)
    if not colon or fill_mode not in _FILL_MODES:
        syntaxes = ", ".join(f"{fill_mode}:SHAPE" for fill_mode in _FILL_MODES)
        raise OptionError(
            f"`{kernel_input.name}` is `{type}`, so it takes a .npy file, {syntaxes} or 1,2,3; not `{value}`"
        )
    if ":" in shape:
        raise OptionError(
            f"`{value}` needs no type, which the kernel states: write `{fill_mode}:{shape.split(':')[0]}`"
        )
    dtype = build_element_dtype(element if has_storage(element) else types.U8, type.layout or types.SCALAR_LAYOUT)
    try:
        array = np.zeros(sizes := evaluate_extents(shape, variables), dtype)
        # Seeded per array, so that adding an input does not change the others.
        _fill_array(array, element, fill_mode, np.random.default_rng([abs(seed), *kernel_input.name.encode()]))
    except OptionError:
        raise
    except MemoryError, ValueError:
        raise OptionError(f"cannot allocate {prod(sizes)} elements for `{kernel_input.name}`") from None
    return array


def _convert_number_list(numbers: Any, scalar: Scalar, name: str) -> NDArray[Any]:
    values = np.array(numbers, object)
    converted = [convert_scalar(number, scalar, name, NO_SPAN) for number in values.flat]
    return np.array(converted, get_storage_dtype(scalar)).reshape(values.shape)


def _fill_array(array: NDArray[Any], type: Type, fill_mode: str, generator: np.random.Generator) -> None:
    while isinstance(type, Array):
        type = type.element
    type = unwrap_atomic(type)
    if isinstance(type, Struct):
        for field in type.fields:
            if has_storage(field.type):
                _fill_array(array[field.name], field.type, fill_mode, generator)
        return
    scalar = types.find_element_type(type)
    if scalar is None or fill_mode == "zeros":
        return  # pointers stay null
    if (
        fill_mode == "range"
        and scalar is not types.BOOL
        and array.size - 1 > (largest := scalars.get_bounds(scalar)[1])
    ):
        raise OptionError(f"`range:` would count to {array.size - 1}, and the largest `{scalar}` is {largest:g}")
    with np.errstate(over="ignore"):
        if fill_mode != "random":
            array[...] = 1 if fill_mode == "ones" else np.arange(array.size).reshape(array.shape)
        elif scalar.is_float:
            array[...] = generator.random(array.shape, np.float64 if scalar.bits == 64 else np.float32) * 2 - 1
        elif scalar is types.BOOL or scalar.cases:
            array[...] = generator.choice(list(scalar.cases.values()) or [0, 1], array.shape)
        else:
            array[...] = generator.integers(-100 if scalar.is_signed else 0, 101, array.shape, np.int8)


def _insert_argument(arguments: dict[str, Any], kernel_input: KernelInput, value: Any) -> None:
    container: Any = arguments
    for step, next_step in zip(kernel_input.path, (*kernel_input.path[1:], None), strict=True):
        if not isinstance(container, list if isinstance(step, int) else dict):
            raise OptionError(f"`{kernel_input.name}` conflicts with an input for the aggregate that contains it")
        if isinstance(step, int):
            assert isinstance(container, list)
            container += [None] * (step + 1 - len(container))
        with suppress(KeyError):
            if next_step is not None and container[step] is not None:
                container = container[step]
                continue
        container[step] = value if next_step is None else [] if isinstance(next_step, int) else {}
        container = container[step]
