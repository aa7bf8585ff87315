"""`coopc check`"""

from coopdsl.cli import common
from coopdsl.compiler.checking import check_all_entries
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import CompileError, Diagnostic


def main(arguments: list[str]) -> int:
    parser = common.create_parser(
        "coopc check", "Report errors and warnings, and write nothing. A file may have no entry point, or several."
    )
    parser.usage = "coopc check FILE... [options]"
    parser.add_argument("files", nargs="+", metavar="FILE", help="a .slang or .coop file, or - for standard input")
    common.add_compile_options(parser)
    args = parser.parse_intermixed_args(arguments)
    options = common.build_options(parser, args)
    diagnostics: list[Diagnostic] = []
    for path in args.files:
        try:
            diagnostics += check_all_entries(Compilation(common.resolve_source(path), options))
        except CompileError as error:  # the file cannot be read
            diagnostics += error.diagnostics
    common.print_diagnostics(diagnostics, args.diagnostics)
    return common.get_exit_status(diagnostics)
