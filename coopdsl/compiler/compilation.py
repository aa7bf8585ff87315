"""One compilation: the front end, the pipeline's passes and the emitter."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial

from coopdsl.compiler.pass_runner import run_passes
from coopdsl.compiler.pipeline import ANALYSIS, CODE_GENERATION, check_pass_names
from coopdsl.diagnostics import CompileAbort, Diagnostic, DiagnosticSink, create_file_span
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.diagnostics.source import Source
from coopdsl.frontend.semantics.checker import call_library, check_program
from coopdsl.frontend.semantics.context import CheckerContext
from coopdsl.frontend.semantics.layout_checks import check_layouts
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.ir import Module
from coopdsl.spirv.generate import Binary, generate_spirv
from coopdsl.target.context import PassContext
from coopdsl.target.options import Options
lazy from coopdsl.lowering.driver import verify_declared_types
lazy from coopdsl.spirv.validation import validate_binary


class Compilation:
    """One source under one set of options. Each stage raises CompileError if the program has errors."""

    def __init__(self, source: Source | str, options: Options) -> None:
        """`source` is the text, or a path to read it from."""
        self.options = options
        check_pass_names(options.print_ir_after)
        self.report = DiagnosticSink(options.allow, options.warnings_as_errors)
        self.program = CheckerContext(
            SourceLoader(options.include_dirs, options.includes), options.defines, self.report
        )
        self.program.default_layout = options.data_layout
        self.context = PassContext(options, self.report, partial(call_library, self.program))
        with self._collect_diagnostics():
            self.source = self.program.files.open_source(source) if isinstance(source, str) else source

    def run_front_end(self, needs_entry: bool) -> Module | None:
        """Check the program, and return it as one function whose matrix ops are not yet lowered."""
        program, options = self.program, self.options
        with self._collect_diagnostics():
            module = check_program(program, self.source, options.entry, needs_entry, options.target.is_opencl)
            for diagnostic in check_layouts(
                program.functions, program.type_uses, program.operand_spans, program.format_type
            ):
                self.report.add(diagnostic)
            self.report.raise_on_errors()
            if module:
                module.subgroup_size = options.subgroup_size or module.subgroup_size
                self.context.source_functions = program.functions
                run_passes(ANALYSIS, module, self.context)
        return module

    def run_back_end(self, module: Module) -> Binary:
        """Optimise and lower an analysed module in place, and emit it."""
        options = self.options
        with self._collect_diagnostics():
            run_passes(CODE_GENERATION, module, self.context)
            binary = generate_spirv(module, self.context)
            if options.device:
                verify_declared_types(binary.matrix_types, module, options.device)
            if options.validate:
                for diagnostic in validate_binary(binary, options.target, create_file_span(self.source.name)):
                    self.report.add(diagnostic)
        return binary

    @contextmanager
    def _collect_diagnostics(self) -> Iterator[None]:
        try:
            with raise_interpreter_limits():
                yield
        except CompileAbort as abort:
            self.report.add(abort)
        self.report.raise_on_errors()

    def get_warnings(self) -> list[Diagnostic]:
        return self.report.list_diagnostics()
