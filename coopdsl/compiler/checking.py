"""Finds a file's errors and warnings, at each of its entry points, for `coopc check` and the editor."""

from copy import copy

from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics import Diagnostic, create_file_span
from coopdsl.diagnostics.internal_errors import convert_to_diagnostics
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics.entry import list_entry_points
from coopdsl.frontend.syntax.ast import Statement
lazy from coopdsl.frontend.semantics.reachability import DeclarationIndex


def check_all_entries(compilation: Compilation) -> list[Diagnostic]:
    return _check_compilation(compilation) + check_other_entries(compilation)


def check_other_entries(first: Compilation) -> list[Diagnostic]:
    """Check the entry points that `first`, already checked, did not select. Shared code is reported for each."""
    if first.options.entry or not first.program.is_syntax_complete or first.source not in first.program.modules:
        return []
    names = dict.fromkeys(symbol.name for symbol in list_entry_points(first.program, first.source))
    if len(names) < 2:
        return []
    index = DeclarationIndex(first.program)
    return [
        diagnostic
        for name in names
        if name != "main"
        for diagnostic in _check_entry(first, name, index.select_trees(name))
    ]


def _check_entry(
    first: Compilation, name: str, trees: dict[Source, list[Statement]], checks_unused: bool = False
) -> list[Diagnostic]:
    """`first` has parsed the files, and checked the declarations that `trees` omits."""
    options = copy(first.options)
    options.entry = name
    compilation = Compilation(first.source, options)
    program = compilation.program
    program.files, program.trees, program.checks_unused = first.program.files, trees, checks_unused
    diagnostics = _check_compilation(compilation)
    if not checks_unused and any(diagnostic.rule == "limit" for diagnostic in diagnostics):
        # A long call chain stays within the depth limit only if its functions are checked in source order.
        return _check_entry(first, name, trees, checks_unused=True)
    return diagnostics


def _check_compilation(compilation: Compilation) -> list[Diagnostic]:
    try:
        if module := compilation.run_front_end(needs_entry=False):
            compilation.run_back_end(module)
    except Exception as error:
        return convert_to_diagnostics(error, create_file_span(compilation.source.name))
    return compilation.get_warnings()
