"""What every pass receives beside the module."""

from collections.abc import Callable, Sequence

from coopdsl.diagnostics import DiagnosticSink
from coopdsl.ir import Function, Inst, Module, Value
from coopdsl.ir.builder import Builder
from coopdsl.ir.summary import ModuleSummary
from coopdsl.ir.types import Type
from coopdsl.target.capabilities import Capabilities
from coopdsl.target.options import Options

type LibraryCall = Callable[[Builder, str, Sequence[Value], Sequence[Type]], Value]
# These add no work for other passes, so the summary from before them still covers the module.
_SUMMARY_PRESERVING_PASSES = {
    "convert_branches_to_selects",
    "disable_driver_unrolling",
    "hoist_invariants",
    "promote_single_store_arrays",
    "reduce_strength",
    "rematerialise_builtin_reads",
    "remove_dead_stores",
    "simplify_module",
    "split_aggregates",
    "unroll_k_loops",
}


class PassContext:
    """`call_library` emits a call of a prelude function, from its name, arguments and generic arguments."""

    def __init__(self, options: Options, report: DiagnosticSink, call_library: LibraryCall) -> None:
        self.options = options
        self.capabilities = Capabilities(options.target, options.device)
        self.sink = report
        self.call_library = call_library
        self.source_functions: Sequence[Function] = ()  # as the front end left them, before inlining
        self.changed_by: list[str] = []  # the names of the passes that have changed the module, in order
        self._summary: ModuleSummary | None = None

        # Results that one pass leaves for a later stage
        self.variables_to_zero: dict[Value, bool] = {}  # and whether the `uninitialised` rule is suppressed for each
        self.lowering: list[str] = []  # how each matrix operation was lowered
        self.full_subgroup_ops: set[Inst] = set()  # on OpenCL, the wave ops that every lane reaches

    @property
    def is_lowered(self) -> bool:
        return "lower_matrices" in self.changed_by

    def get_summary(self, module: Module) -> ModuleSummary:
        self._summary = self._summary or ModuleSummary(module)
        return self._summary

    def record_change(self, pass_name: str) -> None:
        self.changed_by.append(pass_name)
        if pass_name not in _SUMMARY_PRESERVING_PASSES:
            self._summary = None
