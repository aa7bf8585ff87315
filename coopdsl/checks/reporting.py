"""Runs each checker on its candidate sites, and sets each finding's severity by comparing subgroup sizes."""

from math import prod

from coopdsl.analysis.data_flow import ControlDependence
from coopdsl.checks.abstract.slices import ProgramSlice
from coopdsl.checks.arithmetic import ArithmeticChecker
from coopdsl.checks.barriers import DataRaceChecker
from coopdsl.checks.bounds import BoundsChecker, ElementIndexChecker
from coopdsl.checks.candidate_sites import CandidateSites, Check
from coopdsl.checks.checker import Certainty, Checker, Findings
from coopdsl.checks.convergence import ConvergenceChecker
from coopdsl.checks.guarantees import find_required_multiples
from coopdsl.checks.preconditions import get_required_scope
from coopdsl.checks.search import CounterexampleSearch
from coopdsl.checks.subgroup_sizes import list_subgroup_sizes
from coopdsl.checks.tiles import TileChecker
from coopdsl.checks.uninitialised_reads import UninitialisedReadChecker
from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.ir import Inst, list_call_sites, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import CoopMat

_CHECKERS: frozendict[Check, type[Checker]] = frozendict(
    {
        Check.CONVERGENCE: ConvergenceChecker,
        Check.BOUNDS: BoundsChecker,
        Check.ELEMENT_INDICES: ElementIndexChecker,
        Check.TILES: TileChecker,
        Check.ARITHMETIC: ArithmeticChecker,
        Check.INITIALISATION: UninitialisedReadChecker,
        Check.DATA_RACES: DataRaceChecker,
    }
)
_SUBGROUP_BUILTINS = (
    Builtin.NUM_SUBGROUPS,
    Builtin.SUBGROUP_ID,
    Builtin.SUBGROUP_LOCAL_INVOCATION_ID,
    Builtin.SUBGROUP_SIZE,
)
_MAX_TRACED_INVOCATIONS = 2048
_MAX_REPORTED = 200
_MAX_GUARDS_DERIVED = 8  # each takes tens of traces


def report_faults(candidates: CandidateSites, sink: DiagnosticSink) -> None:
    if prod(candidates.module.get_workgroup_size()) > _MAX_TRACED_INVOCATIONS:
        return
    for check, checker_class in _CHECKERS.items():
        if sites := candidates.sites_by_check.get(check):
            _RuleReporter(candidates, checker_class, ProgramSlice(candidates.module, sites)).report_findings(sink)


class _RuleReporter:
    """Reports the findings of one checker class."""

    def __init__(self, candidates: CandidateSites, checker_class: type[Checker], slice: ProgramSlice) -> None:
        self.candidates, self.checker_class, self.slice = candidates, checker_class, slice
        self.findings_by_subgroup_size: dict[int, Findings] = {}

    def report_findings(self, sink: DiagnosticSink) -> None:
        causes: set[object] = set()
        for (inst, _), (diagnostic, certainty) in self._get_findings(self.candidates.subgroup_size).items():
            diagnostic.severity = "error" if certainty is Certainty.UNCONDITIONAL else "warning"
            calls = list_call_sites(inst)
            cause = self._get_root_cause(inst, diagnostic)
            if cause in causes or len(causes) > _MAX_REPORTED:
                continue
            if sink.is_suppressed(diagnostic, calls):
                if diagnostic.severity == "warning":  # `allow` covers every warning with this cause
                    causes.add(cause)
                continue
            causes.add(cause)
            if self._adjust_for_subgroup_sizes(inst, diagnostic):
                if certainty is not Certainty.UNCONDITIONAL:
                    self._add_guarantee_help(inst, diagnostic, derives_guard=len(causes) <= _MAX_GUARDS_DERIVED)
                diagnostic.labels += [
                    (span, "called from here") for span in calls[:-1][:3]
                ]  # the last is the entry point
                sink.add(diagnostic, calls)

    def _add_guarantee_help(self, inst: Inst, diagnostic: Diagnostic, derives_guard: bool) -> None:
        statement = f'if the inputs exclude this case, put `[allow("{diagnostic.rule}")]` before this statement'
        if derives_guard and self.checker_class is ConvergenceChecker:
            search = CounterexampleSearch(
                self.candidates, self.checker_class, self.slice, self.candidates.subgroup_size
            )
            if multiples := find_required_multiples(search, (inst, diagnostic.rule)):
                guarantee = " and ".join(f"`{name}` is a multiple of {size}" for name, size in multiples.items())
                condition = " || ".join(f"{name} % {size} != 0" for name, size in multiples.items())
                statement = (
                    f"if the host guarantees that {guarantee}, start the entry point with `if ({condition}) return;`"
                )
        diagnostic.help = f"{statement}; otherwise {diagnostic.help}" if diagnostic.help else statement

    def _get_root_cause(self, inst: Inst, diagnostic: Diagnostic) -> object:
        """Return a key for deduplication. All `divergent` findings under one branch share a key."""
        if diagnostic.rule == "divergent":
            for node in self.candidates.uniformity.iterate_causes(self.candidates.flow.dependence_by_value[inst]):
                if not isinstance(node, ControlDependence):
                    return node, get_required_scope(inst), diagnostic.severity
        return diagnostic.rule, diagnostic.span, diagnostic.severity

    def _get_findings(self, subgroup_size: int) -> Findings:
        if subgroup_size not in self.findings_by_subgroup_size:
            self.findings_by_subgroup_size[subgroup_size] = CounterexampleSearch(
                self.candidates, self.checker_class, self.slice, subgroup_size
            ).collect_findings()
        return self.findings_by_subgroup_size[subgroup_size]

    def _adjust_for_subgroup_sizes(self, inst: Inst, diagnostic: Diagnostic) -> bool:
        """Make `diagnostic` a warning if another subgroup size avoids the fault. Return whether to report it."""
        candidates = self.candidates
        other_findings = {
            subgroup_size: self._get_findings(subgroup_size).get((inst, diagnostic.rule))
            for subgroup_size in self._list_other_subgroup_sizes()
        }
        safe_sizes = [subgroup_size for subgroup_size, finding in other_findings.items() if finding is None]
        if (
            self.checker_class.requires_all_subgroup_sizes
            and not candidates.device
            and not set(safe_sizes).isdisjoint(candidates.plausible_subgroup_sizes)
        ):
            return False
        if any(not finding or finding.certainty is not Certainty.UNCONDITIONAL for finding in other_findings.values()):
            diagnostic.severity = "warning"
        if safe_sizes:
            size = safe_sizes[0]
            device_note = ", as on this device" if candidates.device else ""
            diagnostic.notes.append(
                f"this happens with subgroup size {candidates.subgroup_size}{device_note}, but not with {size}"
            )
            statement = (
                f"if the kernel is written for subgroup size {size}, put `[WaveSize({size})]` on the entry point"
            )
            diagnostic.help = f"{statement}; otherwise {diagnostic.help}" if diagnostic.help else statement
            return True
        if self._is_subgroup_size_assumed(inst):
            diagnostic.notes.append(
                f"the subgroup size is assumed to be {candidates.subgroup_size}; "
                "set it with `[WaveSize(n)]` or `--subgroup-size`"
            )
        return True

    def _list_other_subgroup_sizes(self) -> list[int]:
        candidates = self.candidates
        subgroup_sizes = candidates.valid_subgroup_sizes
        if self.checker_class.requires_all_subgroup_sizes and not self._is_subgroup_size_dependent():
            return []
        if candidates.device and not self.checker_class.requires_all_subgroup_sizes:
            # With matrices, lowering fixes the size at `candidates.subgroup_size`.
            subgroup_sizes = (
                [] if candidates.uses_matrices else list_subgroup_sizes(candidates.module, candidates.device, False)
            )
        return [subgroup_size for subgroup_size in subgroup_sizes if subgroup_size != candidates.subgroup_size]

    def _is_subgroup_size_assumed(self, inst: Inst) -> bool:
        if self.candidates.module.subgroup_size:
            return False
        return self._has_subgroup_builtins() or (
            self.checker_class is ConvergenceChecker and get_required_scope(inst) is MemoryScope.SUBGROUP
        )

    def _has_subgroup_builtins(self) -> bool:
        return not self.slice.builtins.isdisjoint(_SUBGROUP_BUILTINS)

    def _is_subgroup_size_dependent(self) -> bool:
        return self._has_subgroup_builtins() or any(
            value.op and (value.op.synchronises or value.op is ops.MAT_STORE or isinstance(value.type, CoopMat))
            for value in self.slice.entered
        )
