"""Options and diagnostic output shared by the subcommands that compile."""

import argparse
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
lazy from typing import Any, NoReturn, TextIO

lazy from rich.console import Console

from coopdsl.api.options import create_options
from coopdsl.diagnostics import (
    CompileAbort,
    CompileError,
    Diagnostic,
    DiagnosticError,
    escape_unprintable,
    find_closest_name,
    format_suggestion,
)
from coopdsl.diagnostics.source import Source
from coopdsl.diagnostics.source_files import decode_source
from coopdsl.target.environment import SPIRV_VERSIONS
from coopdsl.target.options import OptionError, Options
lazy from coopdsl.compiler.pipeline import check_pass_names
lazy from coopdsl.diagnostics.plain import format_json, format_short
lazy from coopdsl.diagnostics.pretty import render_diagnostics

_FORWARDED_OPTIONS = """
    include_dirs target_env scalar_layout subgroup_size optimize fast_math no_alias debug warnings_as_errors validate
""".split()
SLANGC_TARGETS = {"spirv": "spirv", "spirv-asm": "asm", "spirv-assembly": "asm"}
# slangc flags that select coopc's only behaviour.
_IGNORED_SLANGC_FLAGS = """
    -emit-spirv-directly -matrix-layout-column-major -ignore-capabilities -skip-spirv-validation -Wall -Wextra
    -Wpedantic -restrictive-capability-check
""".split()


class _Parser(ArgumentParser):
    def error(self, message: str) -> NoReturn:
        super().error(escape_unprintable(message))

    def parse_args(self, args: Any = None, namespace: Any = None) -> Any:
        return self._reject_unknown_arguments(*self.parse_known_args(args, namespace))

    def parse_intermixed_args(self, args: Any = None, namespace: Any = None) -> Any:
        return self._reject_unknown_arguments(*self.parse_known_intermixed_args(args, namespace))

    def _reject_unknown_arguments(self, args: Namespace, unknown: list[str]) -> Namespace:
        for argument in unknown:
            if argument.startswith("-"):
                suggestion = find_closest_name(argument.partition("=")[0], self._option_string_actions)
                help_text = format_suggestion(suggestion) or f"`{self.prog} --help` lists the options"
                self.error(f"unknown option `{argument}`; {help_text}")
        if unknown:
            self.error(f"unexpected argument `{unknown[0]}`")
        return args


def create_parser(command: str, description: str, epilog: str = "") -> ArgumentParser:
    vars(argparse)["_"] = str  # every message is in English, and searching for translations takes 2% of a compile
    # With a fixed width, argparse does not import shutil to query the terminal size.
    formatter = partial(RawDescriptionHelpFormatter, width=100, max_help_position=32)
    return _Parser(command, description=description, epilog=epilog, formatter_class=formatter, allow_abbrev=False)


def add_compile_options(parser: ArgumentParser) -> None:
    add: Callable[..., object] = parser.add_argument_group("the program").add_argument
    add_repeatable = partial(add, action="append", default=[])
    entry_help = "the entry point (default: the only one, else `main`)"
    add_repeatable("--entry", "-entry", dest="entries", metavar="NAME", help=entry_help)
    add_repeatable("-D", dest="defines", metavar="NAME[=VALUE]", help="define a macro")
    add_repeatable("-I", dest="include_dirs", metavar="DIR", help="add a search directory for includes and modules")

    add = parser.add_argument_group("the target").add_argument
    add("--device", metavar="PROFILE", help="lower the kernel for a device: a profile name, a .json file, or auto")
    environment_help = "vulkan1.1 to vulkan1.4 (default: vulkan1.3), or opencl"
    add("--target-env", choices=SPIRV_VERSIONS, default="vulkan1.3", metavar="ENV", help=environment_help)
    add("--spirv-ext", action="append", metavar="LIST", help="allowed extensions: +A,+B or all (default) or none")
    scalar_layout_help = "pack buffers and push constants with scalar block layout"
    add("--scalar-layout", action="store_true", help=scalar_layout_help)
    add("--subgroup-size", type=int, metavar="N", help="the subgroup size that the kernel will run with")
    add("-O", dest="optimize", type=int, choices=range(4), default=2, metavar="LEVEL", help="0, 1 or 2 (default)")
    choice_help = "set a tuning choice, as `coopc tune` reports it"
    add("--choice", dest="choices", type=parse_choice, action="append", default=[], metavar="NAME=N", help=choice_help)
    add("--fast-math", action="store_true", help="let the driver assume that there is no NaN, infinity or -0")
    add("--no-alias", action="store_true", help="guarantee that no written buffer overlaps another buffer")
    add("-g", dest="debug", action="store_true", help="embed the source and line information in the module")

    add = add_diagnostics_option(parser)
    allow_help = "suppress a rule; `undefined` suppresses all undefined-behaviour rules"
    add("--allow", action="append", default=[], metavar="NAME", help=allow_help)
    add("-Werror", dest="warnings_as_errors", action="store_true", help="treat warnings as errors")
    add("--validate", action="store_true", help="check the module with spirv-val")

    add = parser.add_argument_group("debugging the compiler").add_argument
    print_ir_help = "print the IR to stderr after PASS (A,B for several; all for each pass that changes it)"
    add("--print-ir-after", action="append", default=[], metavar="PASS", help=print_ir_help)

    # slangc's spellings
    add("-g0", dest="debug", action="store_false", default=False, help=SUPPRESS)
    add("-g1", "-g2", "-g3", dest="debug", action="store_true", help=SUPPRESS)
    add("-fvk-use-scalar-layout", "-force-glsl-scalar-layout", dest="scalar_layout", action="store_true", help=SUPPRESS)
    add("-fp-mode", dest="fast_math", type=_parse_floating_point_mode, default=False, help=SUPPRESS)
    add("-stage", choices=["compute"], help=SUPPRESS)
    add("-lang", choices=["slang", "hlsl"], help=SUPPRESS)
    add("-target", choices=SLANGC_TARGETS, help=SUPPRESS)
    add("-warnings-as-errors", dest="warnings_as_errors", type=_parse_warnings_as_errors, default=False, help=SUPPRESS)
    add("-profile", "-capability", "-warnings-disable", "-line-directive-mode", help=SUPPRESS)
    add(*_IGNORED_SLANGC_FLAGS, action="store_true", help=SUPPRESS)


def add_diagnostics_option(parser: ArgumentParser) -> Callable[..., object]:
    """Add `--diagnostics`, and return the `add_argument` method of its group."""
    add = parser.add_argument_group("errors and warnings").add_argument
    format_help = "rich (default), short or json"
    add("--diagnostics", choices=("rich", "short", "json"), default="rich", metavar="FORMAT", help=format_help)
    return add


def parse_choice(text: str) -> tuple[str, int]:
    name, _, number = text.partition("=")
    if not (name and number.isdecimal()):
        raise ArgumentTypeError(f"expected NAME=N with a non-negative integer N, not `{text}`")
    return name, int(number)


def _parse_floating_point_mode(text: str) -> bool:
    """Returns the value of `fast_math`."""
    if text not in ("fast", "precise", "default"):
        raise ArgumentTypeError(f"expected `fast`, `precise` or `default`, not `{text}`")
    return text == "fast"


def _parse_warnings_as_errors(text: str) -> bool:
    if text != "all":
        raise ArgumentTypeError("slangc's warning numbers are not supported; write `all`")
    return True


def _split_comma_lists(lists: list[str]) -> list[str]:
    return [name for names in lists for name in names.split(",")]


def build_options(parser: ArgumentParser, args: Namespace) -> Options:
    """Return the compile options in `args`. Exit with status 2 if they are invalid."""
    if len(set(args.entries)) > 1:
        parser.error("a module has one entry point; run coopc once for each")
    entry_name = args.entries[0] if args.entries else None
    defines = {
        name: value if equals else None for name, equals, value in (text.partition("=") for text in args.defines)
    }
    keywords = {name: getattr(args, name) for name in _FORWARDED_OPTIONS}
    keywords["spirv_ext"] = ",".join(args.spirv_ext or ["all"])
    keywords["allow"] = _split_comma_lists(args.allow)
    keywords["print_ir_after"] = pass_names = _split_comma_lists(args.print_ir_after)
    try:
        if pass_names:
            check_pass_names(pass_names)
        return create_options(entry_name, defines, args.device, choices=dict(args.choices), **keywords)
    except DiagnosticError as error:
        if isinstance(error, OptionError) and args.diagnostics != "json":
            parser.error(error.diagnostics[0].message)
        print_diagnostics(error.diagnostics, args.diagnostics)
        parser.exit(2)


def resolve_source(path: str) -> Source | str:
    """Return the `source` argument of `Compilation`: standard input for `-`, otherwise `path`."""
    try:
        return decode_source("<stdin>", sys.stdin.buffer.read()) if path == "-" else path
    except CompileAbort as abort:
        raise CompileError(filter(None, [abort.diagnostic])) from None


def print_diagnostics(diagnostics: Sequence[Diagnostic], diagnostics_format: str) -> None:
    """Print `diagnostics` to stderr without duplicates, such as those of a shared include. Print nothing if empty."""
    if not diagnostics:
        return
    diagnostics = list({(str(diagnostic), *diagnostic.notes): diagnostic for diagnostic in diagnostics}.values())
    with suppress(OSError):  # if stderr is unwritable, the exit status still reports the failure
        if diagnostics_format == "rich":
            print_renderable(render_diagnostics(diagnostics), sys.stderr, soft_wrap=True, end="")
        else:
            sys.stderr.write((format_json if diagnostics_format == "json" else format_short)(diagnostics))


def print_renderable(renderable: object, stream: TextIO, width: int | None = None, **print_options: Any) -> None:
    """Print a rich renderable. `width` applies only if `stream` is not a terminal.

    The output is captured and written here, because rich handles a broken pipe by exiting.
    """
    console = Console(file=stream, width=None if stream.isatty() else width)
    with console.capture() as capture:
        console.print(renderable, **print_options)
    stream.write(capture.get())


def get_exit_status(diagnostics: Sequence[Diagnostic]) -> int:
    """Return 2 for a usage error (a bad option or an unreadable file), 1 for any other error, otherwise 0."""
    errors = [diagnostic for diagnostic in diagnostics if diagnostic.severity == "error"]
    return 2 if any(error.rule in ("bad-option", "cannot-open") for error in errors) else int(bool(errors))
