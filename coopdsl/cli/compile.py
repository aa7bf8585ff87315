"""`coopc FILE...`"""

import os
import sys
from argparse import ArgumentParser, Namespace

from coopdsl.cli import common
from coopdsl.cli.main import SUBCOMMANDS
from coopdsl.compiler import outputs
from coopdsl.compiler.compiled_module import CompiledModule
from coopdsl.diagnostics import Diagnostic, create_file_span, escape_unprintable, find_closest_name
from coopdsl.diagnostics.internal_errors import convert_to_diagnostics
from coopdsl.support.atomic_write import STANDARD_OUTPUT
from coopdsl.support.version import __version__
from coopdsl.target.options import Options
lazy from coopdsl.compiler.compilation import Compilation

_DESCRIPTION = """\
Compile Slang compute kernels with cooperative matrices to SPIR-V, for Vulkan or OpenCL.

examples:
  coopc gemm.slang                             write gemm.spv
  coopc gemm.slang -DTILE=16 -o small.spv      define a macro and name the output
  coopc gemm.slang --device amd-rdna3          lower matrix operations for one GPU
  coopc check gemm.slang                       only report errors and warnings"""
_EXIT_STATUS_HELP = "exit status: 0 on success, 1 for errors in the program, 2 for a usage error"


def _create_parser() -> ArgumentParser:
    commands = "".join(f"  coopc {argument:<9}{summary}\n" for argument, (_, summary) in SUBCOMMANDS.items())
    parser = common.create_parser(
        "coopc", _DESCRIPTION, f"other commands (each has its own --help):\n{commands}\n{_EXIT_STATUS_HELP}"
    )
    parser.usage = "coopc FILE... [options]\n       coopc COMMAND [--help]"
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .slang or .coop file, or - for standard input")
    parser.add_argument("--version", "-version", "-v", "-V", action="version", version=f"coopc {__version__}")
    add = parser.add_argument_group("output").add_argument
    add("-o", "--output", metavar="OUT", help="the output, or - (default: the source's stem, in the current directory)")
    format_help = "spirv, asm, ir, header or reflection (default: by OUT's suffix)"
    add("--emit", choices=outputs.SUFFIX_BY_FORMAT, metavar="FORMAT", help=format_help)
    add("--reflect", "-reflection-json", metavar="FILE", help="also write bindings and requirements, as JSON")
    add("--depfile", "-depfile", metavar="FILE", help="also write the files that were read, for Make or Ninja")
    add("--lowering-report", action="store_true", help="report how each matrix operation was lowered for --device")
    common.add_compile_options(parser)
    return parser


def _resolve_output_paths(parser: ArgumentParser, args: Namespace, output_format: str) -> list[str]:
    explicit_paths = [path for path in (args.output, args.reflect, args.depfile) if path is not None]
    if explicit_paths and len(args.files) > 1:
        parser.error("-o, --reflect and --depfile take one input")
    if "" in explicit_paths:
        parser.error("an output path is empty")
    if args.depfile and args.output == STANDARD_OUTPUT:
        parser.error("--depfile needs an output file to name, not `-o -`")
    stems = ["stdin" if path == "-" else outputs.get_stem(path) for path in args.files]
    paths = [args.output or stem + outputs.SUFFIX_BY_FORMAT[output_format] for stem in stems]
    real_paths = [os.path.realpath(path) for path in (*paths, args.reflect, args.depfile) if path]
    real_paths = [path for path in real_paths if path != os.devnull]
    if len(set(real_paths)) < len(real_paths):
        parser.error("two outputs would have the same name")
    return paths


def _reject_misplaced_command(parser: ArgumentParser, argument: str) -> None:
    """Exit if `argument` is alphabetic and names no file, since it is then a misplaced or misspelt subcommand."""
    if argument.isalpha() and not os.path.exists(argument):
        if argument in SUBCOMMANDS:
            parser.error(f"the command comes before its options, as in `coopc {argument} --help`")
        suggestion = find_closest_name(argument, SUBCOMMANDS)
        help_text = f"did you mean `coopc {suggestion}`?" if suggestion else "to compile, write `coopc FILE.slang`"
        parser.error(f"there is no file or command `{argument}`; {help_text}")


def main(arguments: list[str]) -> int:
    parser = _create_parser()
    if arguments[:1] == ["compile"]:  # the default subcommand may be named explicitly
        arguments = arguments[1:]
    if not arguments:
        parser.exit(2, parser.format_help())
    if not arguments[0].startswith("-"):  # before the subcommand's options are rejected as unknown
        _reject_misplaced_command(parser, arguments[0])
    args = parser.parse_intermixed_args(arguments)
    _reject_misplaced_command(parser, args.files[0])
    options = common.build_options(parser, args)
    output_format = (
        args.emit or common.SLANGC_TARGETS.get(args.target) or outputs.infer_output_format(args.output or "") or "spirv"
    )
    diagnostics: list[Diagnostic] = []
    for path, output in zip(args.files, _resolve_output_paths(parser, args, output_format), strict=True):
        diagnostics += _compile_file(path, output, output_format, options, args)
    common.print_diagnostics(diagnostics, args.diagnostics)
    return common.get_exit_status(diagnostics)


def _compile_file(path: str, output: str, output_format: str, options: Options, args: Namespace) -> list[Diagnostic]:
    warnings: list[Diagnostic] = []
    try:
        kernel = CompiledModule(Compilation(common.resolve_source(path), options))
        warnings = kernel.diagnostics
        inputs = list(kernel.dependencies)
        if args.device and args.device.lower().endswith(".json"):
            inputs.append(args.device)
        files = {}
        if args.depfile:
            files[args.depfile] = outputs.render_depfile(output, inputs)
        if args.reflect:
            files[args.reflect] = outputs.render_output(kernel, "reflection", args.reflect)
        # The main output is written last, so that it exists only if all other outputs do.
        files[output] = outputs.render_output(kernel, output_format, output)
        outputs.write_outputs(files, [*inputs, *args.files])
    except Exception as error:
        return warnings + convert_to_diagnostics(error, create_file_span(path))
    if args.lowering_report:
        lines = kernel.lowering or ["nothing was lowered" + ("" if args.device else ": no --device was named")]
        print(*map(escape_unprintable, lines), sep="\n", file=sys.stderr if STANDARD_OUTPUT in files else sys.stdout)
    return warnings
