"""`CheckerContext`, the state of one compilation, and `FunctionContext`, the state of one function."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
lazy from typing import Any

from coopdsl.diagnostics import CompileAbort, Diagnostic, DiagnosticSink, create_error
from coopdsl.diagnostics.source import NO_SPAN, Source, Span
from coopdsl.frontend.semantics.library import LibraryScope
from coopdsl.frontend.semantics.operands import LValue, Operand, ResolvedOverload
from coopdsl.frontend.semantics.scopes import Scope, Symbol
from coopdsl.frontend.syntax import ast
from coopdsl.frontend.syntax.files import SourceLoader
from coopdsl.ir import Block, Function, Global, Inst, TypeUse, Value
from coopdsl.ir.builder import Builder
from coopdsl.ir.ops import Op
from coopdsl.ir.types import Array, DataLayout, Field, Type
from coopdsl.support import limits

_MAX_LABELS = 6
# Descriptions of the library's internal constraints, for diagnostics.
_CONSTRAINT_DESCRIPTIONS = {
    "__CoopMat": "a cooperative matrix",
    "__TensorLayout": "a `TensorLayout`",
    "__Pointer": "a pointer",
    "__Scalar": "a scalar",
}


class CheckerContext:
    def __init__(self, files: SourceLoader, defines: Mapping[str, str], report: DiagnosticSink) -> None:
        self.files = files
        self.defines = defines
        self.report = report
        self.library = LibraryScope()
        self.modules: dict[Source, Scope] = {}
        self.exported: dict[Scope, list[Scope]] = {}
        self.exports: dict[str, list[Symbol]] = {}  # the definitions of `extern` declarations
        self.is_syntax_complete = True
        self.trees: dict[Source, list[ast.Statement]] = {}  # of files without errors; compiles may share them
        self.checks_unused = True  # whether declarations that the entry point does not reach are checked
        self.default_layout: DataLayout | None = None  # replaces std140 and std430 where the source names no layout
        # For the language server: each checked expression or local declaration, with its operand and scope. If this
        # is not None, checking continues after syntax errors.
        self.observed: list[tuple[ast.Expression | ast.Variable, Operand, Scope]] | None = None
        # The user's declarations, in source order. They are checked even if unused.
        self.declared: list[Symbol] = []
        self.deferred: list[tuple[ast.Statement, Scope]] = []
        self.extensions: list[tuple[ast.Record, Scope]] = []
        self.extensions_by_member: dict[str, list[tuple[ast.Record, Scope]]] = {}  # the key "" lists those with bases
        self.interface_members: set[str] = set()  # the names that any interface declares
        self.parameters: list[Symbol] = []
        # Declarations of an interface type that may hold more than one concrete type.
        self.existential_declarations: set[ast.Declaration] = set()
        self.precise_targets: set[Value | Field] = set()  # the variables, buffers and fields declared `precise`
        self.row_major_uses: set[Span] = set()  # the names that resolved to a `typedef row_major`
        # Results
        self.globals: list[Global] = []
        self.initialisers: list[Function] = []
        self.functions: list[Function] = []
        self.type_uses: list[TypeUse] = []
        self.operand_spans: dict[Inst, list[Span]] = {}
        self.type_aliases: dict[Type, str] = {}
        self.work_count = self.generic_instance_count = 0
        self.has_packs = self.has_interfaces = self.has_local_addresses = False  # each enables checks
        # Caches
        self.instances: dict[tuple[Any, ...], Any] = {}
        self.overload_cache: dict[tuple[Any, ...], ResolvedOverload] = {}
        self.query_cache: dict[tuple[Any, ...], Any] = {}  # miscellaneous; each query has its own key form
        self.operand_type_cache: dict[tuple[str, Type, Type], Type | None] = {}
        self.members: dict[tuple[Type, str], list[Symbol]] = {}
        self.extension_targets: dict[ast.Record, Type | None] = {}
        self.type_scopes: dict[tuple[Type, Scope], Scope] = {}
        self.instantiation_stack: list[tuple[Span, str]] = []  # the use site and name of each enclosing instance

    def format_type(self, type: Type) -> str:
        """Format `type` for a diagnostic: in backquotes, and with the user's alias for it if there is one."""
        if type in self.type_aliases:
            return f"`{self.type_aliases[type]}` ({type})"
        if isinstance(type, Array) and type.element in self.type_aliases:
            return f"`{type.name.replace(type.element.name, self.type_aliases[type.element])}`"
        return _CONSTRAINT_DESCRIPTIONS.get(type.name, f"`{type}`")

    def count_work(self, span: Span) -> None:
        """Increment `work_count`, and raise an error if it exceeds `limits.MAX_INSTRUCTIONS`."""
        self.work_count += 1
        if self.work_count > limits.MAX_INSTRUCTIONS:
            raise create_error(
                "limit", f"the program generates more than {limits.MAX_INSTRUCTIONS:,} instructions", span
            )

    def find_user_span(self, span: Span) -> Span:
        """Return `span`, or if it is in the library, the innermost use site in the user's code."""
        return next(
            (s for s in (span, *(use for use, _ in reversed(self.instantiation_stack))) if not s[0].is_library), span
        )

    def record_type_use(self, type: Type, span: Span, role: str = "", argument_spans: list[Span] | None = None) -> None:
        self.type_uses.append(TypeUse(type, self.find_user_span(span), role, argument_spans or ()))

    @contextmanager
    def enter_use_site(self, span: Span, instance: str = "") -> Iterator[None]:
        """Push `span` on the instantiation stack. `instance` is the name of the generic instance, if there is one."""
        if len(self.instantiation_stack) >= limits.MAX_CALL_DEPTH:
            message = f"calls or generic types nest more than {limits.MAX_CALL_DEPTH} deep"
            raise create_error("limit", message, span, help="check for a generic that instantiates itself recursively")
        self.generic_instance_count += bool(instance)
        if self.generic_instance_count > limits.MAX_GENERIC_INSTANCES:
            raise create_error(
                "limit", f"the program creates more than {limits.MAX_GENERIC_INSTANCES:,} instances of generics", span
            )
        self.instantiation_stack.append((span, instance))
        try:
            yield
        except CompileAbort as error:
            self.report_error(error)
            raise CompileAbort from None
        finally:
            self.instantiation_stack.pop()

    def report_error(self, error: CompileAbort) -> None:
        """Report `error` at a span in the user's code, with a label for each enclosing generic instantiation."""
        diagnostic = error.diagnostic
        if diagnostic is None:
            return
        diagnostic.span = self.find_user_span(diagnostic.span)
        chain = [(span, f"in `{name}`, used here") for span, name in reversed(self.instantiation_stack) if name]
        diagnostic.labels = [
            (span, text)
            for span, text in diagnostic.labels + chain
            if not span[0].is_library and span != diagnostic.span
        ][:_MAX_LABELS]
        self.report.add(diagnostic)

    def report_warning(self, rule: str, message: str, span: Span, help: str = "") -> None:
        self.report.add(Diagnostic(rule, message, span, help=help, severity="warning"))


class JumpTarget:
    """A loop or switch. `continue` leaves `continue_target`; `deferred_count` is the number of enclosing `defer`s."""

    def __init__(self, break_target: Inst, continue_target: Inst | None, label: str, deferred_count: int) -> None:
        self.break_target = break_target
        self.continue_target = continue_target
        self.label = label
        self.deferred_count = deferred_count


class FunctionContext(Builder):
    """Checks and emits the code of one function, or of one expression outside any."""

    def __init__(self, checker: CheckerContext, scope: Scope, function: Function | None = None) -> None:
        super().__init__(function.body if function else Block(), function.span if function else NO_SPAN)
        self.checker = checker
        self.scope = scope
        self.function = function
        self.result: Type | None = function.result if function else None  # None until a lambda's first `return`
        self.constructed: LValue | None = None  # what an `__init` returns
        self.outer: FunctionContext | None = None  # of a lambda
        self.captured: dict[Symbol, tuple[Value, Operand]] = {}
        self.prologue = Block()  # of a lambda: copies the captured values to variables
        self.jump_targets: list[JumpTarget] = []
        self.deferred: list[tuple[ast.Statement, Scope]] = []
        self.unknown_names: set[str] = set()  # already reported
        self.declaration_spans: dict[str, Span] = {}  # where each local was last declared, in scope or not
        # Variables of an interface type that have held one concrete type so far. The key None is the result.
        self.interface_declarations: dict[Value | None, ast.Declaration] = {}
        self.expansion: tuple[int, int | None] | None = None  # under `expand`: the index, and the length once known
        self.returns_precise = self.is_in_defer = False
        # For `dependent_types`. None where no type can depend on a constraint.
        self.checked_nodes: dict[ast.Expression, tuple[Operand, Scope]] | None = None
        self.callees: dict[ast.Call, ResolvedOverload] = {}
        self.last_callee: ResolvedOverload | None = None
        self.is_reachable = True
        self.is_generic = False  # if set, unreachable code is not checked: it may be valid only for other arguments
        self.has_failed = False
        self.needs_recheck = False  # see `existentials.restart_as_existential`
        self.depth = 0

    def append_op(self, op: Op, type: Type, args: list[Value], attr: Any = None) -> Inst:
        self.checker.count_work(self.span)
        return Builder.append_op(self, op, type, args, attr)  # `super()` would double the call overhead

    @contextmanager
    def enter_conditional_block(self, block: Block, may_run: bool) -> Iterator[None]:
        """Like `insertion_point`, but the code is marked unreachable unless `may_run` is true."""
        outer = self.block, self.is_reachable
        self.block, self.is_reachable = block, self.is_reachable and may_run
        try:
            yield
        finally:
            self.block, self.is_reachable = outer

    @contextmanager
    def enter_scope(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer
