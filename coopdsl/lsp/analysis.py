"""One compilation of an editor buffer, with the nodes and symbols recorded during it."""

import logging
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property
from typing import NamedTuple

from coopdsl.compiler.checking import check_other_entries
from coopdsl.compiler.compilation import Compilation
from coopdsl.compiler.outputs import get_stem
from coopdsl.diagnostics import CompileAbort, CompileError, Diagnostic, DiagnosticSink
from coopdsl.diagnostics.internal_errors import convert_to_diagnostics
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.diagnostics.source import Source, Span
from coopdsl.frontend.semantics.checker import check_program
from coopdsl.frontend.semantics.operands import Operand
from coopdsl.frontend.semantics.scopes import Scope
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.frontend.syntax.lexer import Token, tokenise_source
from coopdsl.frontend.syntax.macros import MacroTable
from coopdsl.frontend.syntax.parser import parse_file
from coopdsl.frontend.syntax.preprocessor import preprocess_source
from coopdsl.ir import Module
from coopdsl.target.options import Options

_SYNTAX_CODES = ("E00", "E01", "W01")


class CheckedNode(NamedTuple):
    """A checked expression or local declaration. Generic code is recorded once for each instance."""

    node: ast.Expression | ast.Variable
    operand: Operand
    scope: Scope


class MacroDefinition(NamedTuple):
    name_span: Span
    definition: str


class DocumentAnalysis:
    """No stage runs until `run_front_end` or `resolve_names` is called."""

    def __init__(self, source: Source, options: Options) -> None:
        self.source = source
        self.options = options
        self._compilation = Compilation(source, options)
        self.program = self._compilation.program
        self.program.observed = []
        self._analysed_module: Module | None = None
        self._internal_errors: list[Diagnostic] = []
        self._other_entry_diagnostics: list[Diagnostic] | None = None

    def run_front_end(self) -> None:
        """Run the stages of `coopc check` that precede lowering."""

        def analyse_source() -> None:
            self._analysed_module = self._compilation.run_front_end(needs_entry=False)

        self._run_stage(analyse_source)

    def run_back_end(self) -> None:
        """Run lowering and code generation, and check the other entry points. This can be much slower."""
        module, self._analysed_module = self._analysed_module, None
        if module:
            self._run_stage(lambda: self._compilation.run_back_end(module))
        if self._other_entry_diagnostics is None:
            self._other_entry_diagnostics = check_other_entries(self._compilation)

    def resolve_names(self) -> DocumentAnalysis:
        """Run only name resolution and type checking."""
        is_opencl = self.options.target.is_opencl
        self._run_stage(lambda: check_program(self.program, self.source, self.options.entry, False, is_opencl))
        return self

    def _run_stage(self, stage: Callable[[], object]) -> None:
        try:
            with suppress(CompileError, CompileAbort), raise_interpreter_limits():
                stage()
        except Exception as error:  # the nodes recorded before the error remain usable
            logging.exception("internal error")
            self._internal_errors = convert_to_diagnostics(error, (self.source, 0, 0))

    def collect_diagnostics(self) -> list[Diagnostic]:
        """If error recovery dropped declarations, return only syntax diagnostics: the others may be cascades."""
        diagnostics = (
            self.program.report.list_diagnostics() + self._internal_errors + (self._other_entry_diagnostics or [])
        )
        distinct = {str(diagnostic): diagnostic for diagnostic in diagnostics}.values()
        return [
            diagnostic
            for diagnostic in distinct
            if self.program.is_syntax_complete or diagnostic.code.startswith(_SYNTAX_CODES)
        ]

    def analyse_text(self, text: str) -> DocumentAnalysis:
        return DocumentAnalysis(Source(self.source.name, text), self.options).resolve_names()

    def depends_on(self, path: str) -> bool:
        return any(source.name == path for source in self.source_files)

    @cached_property
    def source_files(self) -> list[Source]:
        """The document's source, followed by every file that it may include or import."""
        sources = [self.source]
        for source in sources:
            sources += [
                other
                for _, other in self.iter_file_references(source)
                if other.name not in {visited.name for visited in sources}
            ]
        return sources

    def iter_file_references(self, source: Source) -> Iterator[tuple[Span, Source]]:
        """The files that `source` includes or imports, each with the line that does so."""
        for line in _tokenise_lines(source):
            span = (source, line[0].span[1], line[-1].span[2])
            words = [token.text for token in line]
            if words[:2] == ["#", "include"]:
                with suppress(CompileAbort):
                    if included := self.program.files.find_source("".join(words[2:])[1:-1], source):
                        yield span, included
            elif not {"import", "__import", "__include"}.isdisjoint(words[:2]):
                stem = "".join(words[1:]).split(";")[0].strip('"').removesuffix(".slang").split(".")[-1]
                for module in self.program.modules:
                    if _normalise_module_name(module.name) == _normalise_module_name(stem):
                        yield span, module

    @cached_property
    def macros(self) -> dict[str, MacroDefinition]:
        """Each macro's definition: the project's, else the one active at the end of the file, else the first."""
        active_positions = {
            (token.span[0].name, token.span[1])
            for macro in self._preprocessed[1].defined.values()
            for token in macro.body
        }
        macros: dict[str, MacroDefinition] = {}
        for source in self.source_files:
            for line in _tokenise_lines(source):
                if [token.text for token in line[:2]] == ["#", "define"] and len(line) > 2:
                    if line[2].text not in macros or (source.name, line[-1].span[1]) in active_positions:
                        macros[line[2].text] = MacroDefinition(
                            line[2].span, source.text[line[0].span[1] : line[-1].span[2]]
                        )
        for name, value in self.options.defines.items():
            name_span = macros[name].name_span if name in macros else (Source("", ""), 0, 0)
            macros[name] = MacroDefinition(name_span, f"#define {name} {value}")
        return macros

    @cached_property
    def tokens(self) -> list[Token]:
        return tokenise_source(self.source)

    @cached_property
    def _preprocessed(self) -> tuple[list[Token], MacroTable]:
        """The preprocessed tokens and macro table. On a preprocessor error, the raw tokens without directives."""
        files, macros = SourceLoader(self.options.include_dirs, self.options.includes), MacroTable()
        try:
            with raise_interpreter_limits():
                return preprocess_source(self.source, files, self.options.defines, DiagnosticSink(), macros), macros
        except CompileError, CompileAbort:
            return [token for line in _tokenise_lines(self.source) if line[0].kind != "#" for token in line], macros

    @cached_property
    def declarations(self) -> list[ast.Statement]:
        with suppress(CompileError, CompileAbort), raise_interpreter_limits():
            return parse_file(self._preprocessed[0], (self.source, 0, 0), DiagnosticSink())[0]
        return []

    @cached_property
    def checked_nodes(self) -> list[CheckedNode]:
        return [CheckedNode(*entry) for entry in self.program.observed or () if entry[0].span[0] is self.source]

    @property
    def module_scope(self) -> Scope:
        return self.program.modules.get(self.source, self.program.library)


def _normalise_module_name(path: str) -> str:
    return get_stem(path).replace("-", "_")


def _tokenise_lines(source: Source) -> list[list[Token]]:
    lines: list[list[Token]] = []
    for token in tokenise_source(source):
        if token.starts_line:
            lines.append([])
        lines[-1].append(token)
    return lines
