"""Selects the workgroups and the synthetic inputs with which one checker searches for a fault."""

from collections.abc import Callable, Iterator, Sequence
from math import isfinite, lcm, prod

from coopdsl.checks.abstract.slices import ProgramSlice
from coopdsl.checks.abstract.synthetic_inputs import SyntheticInputs
from coopdsl.checks.abstract.trace import MEDIUM_BUDGET, SHORT_BUDGET, WorkgroupTrace
from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.checks.checker import Checker, Findings
from coopdsl.ir import Const, Inst, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import Scalar

_FIRST_WORKGROUP = (0, 0, 0)
_MAX_WORKGROUP_ID = 65_534  # the largest that every device can dispatch
_MAX_ALIGNED_SIZE = 1 << 16
_MIN_ALIGNED_SIZE = 128  # a multiple of every subgroup size
_LARGE_SIZE = 4096
_UNALIGNED_SIZES = (17, 3, 1, 100, 0)
_MAX_VARIANTS = 3  # of later workgroups per axis, of constants to try, and of inputs to zero


class CounterexampleSearch:
    def __init__(
        self, candidates: CandidateSites, checker_class: type[Checker], slice: ProgramSlice, subgroup_size: int
    ) -> None:
        self.candidates, self.checker_class, self.slice, self.subgroup_size = (
            candidates,
            checker_class,
            slice,
            subgroup_size,
        )
        self.reached: set[Inst] = set()
        self.inconclusive: set[Inst] = set()
        self._visited_sites: set[Inst] = set()  # by earlier traces with unknown inputs

    def collect_findings(self) -> Findings:
        findings: Findings = {}
        workgroup_ids = self._trace_workgroups(findings)[:2]
        if self.checker_class.searches_with_synthetic_inputs and self.inconclusive:
            for key, finding in self._trace_with_inputs(self._create_aligned_inputs(), workgroup_ids).items():
                if finding.certainty and not (key in findings and findings[key].certainty):
                    findings[key] = finding
        if self.checker_class.confirms_by_sampling:
            self._confirm_or_refute_warnings(findings, workgroup_ids)
        else:
            self._add_warnings(findings, workgroup_ids)
        return findings

    def is_refuted(self, key: tuple[Inst, str], inputs: SyntheticInputs) -> bool:
        """Return whether `inputs` reach the site of `key` conclusively, and without that finding."""
        self.reached, self.inconclusive = set(), set()
        findings: Findings = {}
        self._trace_workgroups(findings, inputs)
        return key not in findings and key[0] in self.reached and key[0] not in self.inconclusive

    def _create_aligned_inputs(self) -> SyntheticInputs:
        """Return inputs that are multiples of the subgroup size, the workgroup size and the guards' moduli."""
        size = lcm(_MIN_ALIGNED_SIZE, prod(self.candidates.module.get_workgroup_size()))
        for modulus in self._list_moduli():
            size = multiple if (multiple := lcm(size, modulus)) <= _MAX_ALIGNED_SIZE else size
        return SyntheticInputs(size, (0, size, -size, 2 * size))

    def _list_moduli(self) -> list[int]:
        """Return the constants of uniform guards such as `if (n % 512 != 0) return;`, which inputs must pass."""
        moduli = [
            value.right.value + (value.op is ops.AND)
            for value in self.slice.computed
            if value.op in (ops.REM, ops.AND)
            and isinstance(value.right, Const)
            and value.right.value.__class__ is int
            and self.candidates.uniformity.is_uniform(value, MemoryScope.WORKGROUP)
        ]
        return [modulus for modulus in dict.fromkeys(moduli) if 1 < modulus <= _MAX_ALIGNED_SIZE]

    def _trace_with_inputs(self, inputs: SyntheticInputs, workgroup_ids: Sequence[Sequence[int]]) -> Findings:
        counterexamples: Findings = {}
        for workgroup_id in workgroup_ids:
            self._trace_workgroup(counterexamples, workgroup_id, inputs)
        return counterexamples

    def _trace_workgroup(
        self, findings: Findings, workgroup_id: Sequence[int], inputs: SyntheticInputs | None = None
    ) -> WorkgroupTrace:
        candidates = self.candidates
        trace = WorkgroupTrace(
            candidates.module,
            candidates.get_range_analysis(self.subgroup_size),
            self.slice,
            self.subgroup_size,
            workgroup_id,
            inputs,
        )
        trace.skips_iterations = self.checker_class.skips_iterations
        if inputs:
            trace.get_matrix_length = candidates.get_max_length
            trace.budget = MEDIUM_BUDGET if self.checker_class.searches_with_synthetic_inputs else SHORT_BUDGET
        trace.earlier_sites = self._visited_sites
        trace.run_workgroup(self.checker_class(candidates, trace, findings).visit_instruction)
        if not inputs:
            self._visited_sites.update(trace.first_visits)
        self.reached |= trace.reached
        self.inconclusive |= trace.inconclusive
        return trace

    def _trace_workgroups(self, findings: Findings, inputs: SyntheticInputs | None = None) -> list[Sequence[int]]:
        """Trace workgroup 0, its neighbours, and those where a comparison's result changes. Return their IDs."""
        first = self._trace_workgroup(findings, _FIRST_WORKGROUP, inputs)
        workgroup_ids: list[Sequence[int]] = [_FIRST_WORKGROUP]
        for axis in self.slice.find_used_axes(self.checker_class.workgroup_builtins):
            neighbour = self._trace_workgroup(findings, _create_workgroup_id(axis, 1), inputs)
            steps = [
                (distance, neighbour.comparison_distances.get(comparison, distance) - distance)
                for comparison, distance in first.comparison_distances.items()
            ]
            crossings = {-distance // step for distance, step in steps if step}
            later_coordinates = sorted(crossing for crossing in crossings if 1 < crossing <= _MAX_WORKGROUP_ID)[
                :_MAX_VARIANTS
            ]
            for crossing in later_coordinates:
                self._trace_workgroup(findings, _create_workgroup_id(axis, crossing), inputs)
            workgroup_ids += [_create_workgroup_id(axis, coordinate) for coordinate in (1, *later_coordinates)]
        return workgroup_ids

    def _confirm_or_refute_warnings(self, findings: Findings, workgroup_ids: Sequence[Sequence[int]]) -> None:
        """Replace each `POSSIBLE` finding with a counterexample, or delete it if conclusive traces find none."""
        unconfirmed = [key for key, finding in findings.items() if not finding.certainty]
        self.reached, self.inconclusive = set(), set()
        counterexamples = self._find_counterexamples(
            {inst for inst, _ in unconfirmed}, workgroup_ids, unconfirmed.__contains__
        )
        for key in unconfirmed:
            if key in counterexamples:
                findings[key] = counterexamples[key]
            elif key[0] in self.reached and key[0] not in self.inconclusive:
                del findings[key]

    def _add_warnings(self, findings: Findings, workgroup_ids: Sequence[Sequence[int]]) -> None:
        """Add counterexamples for the inconclusive sites at which the program itself would cause the fault."""
        inconclusive_sites = self.inconclusive - {inst for inst, _ in findings}
        sites = {inst for inst in inconclusive_sites if self.checker_class.is_caused_by_program(self.candidates, inst)}
        findings.update(self._find_counterexamples(sites, workgroup_ids, lambda key: key[0] in sites))

    def _find_counterexamples(
        self, sites: set[Inst], workgroup_ids: Sequence[Sequence[int]], is_requested: Callable[[tuple[Inst, str]], bool]
    ) -> Findings:
        """Try synthetic inputs until each of `sites` has a proved finding whose key satisfies `is_requested`."""
        counterexamples: Findings = {}
        for inputs in self._generate_inputs() if sites else ():
            for key, finding in self._trace_with_inputs(inputs, workgroup_ids).items():
                if finding.certainty and is_requested(key):
                    counterexamples.setdefault(key, finding)
            if sites <= {inst for inst, _ in counterexamples}:
                break
        return counterexamples

    def _generate_inputs(self) -> Iterator[SyntheticInputs]:
        if self.checker_class.is_monotonic_in_inputs:
            yield SyntheticInputs(_LARGE_SIZE, (_LARGE_SIZE,))
            return
        comparisons = [value for value in self.slice.computed if value.op and value.op.is_comparison]
        operand_values = [
            operand.value
            for comparison in comparisons
            for operand in comparison.args
            if isinstance(operand, Const) and isinstance(operand.type, Scalar)
        ]
        constants = [
            *dict.fromkeys(int(value) for value in operand_values if isfinite(value) and value not in (-1, 0, 1, 3))
        ]
        constants = constants[:_MAX_VARIANTS]
        buffer_values = (0, 1, -1, 2, 3, 17, *constants, *(2 * constant for constant in constants))
        yield from (SyntheticInputs(number, buffer_values) for number in _UNALIGNED_SIZES)
        yield self._create_aligned_inputs()
        yield from (
            SyntheticInputs(_UNALIGNED_SIZES[0], buffer_values, zeroed_index) for zeroed_index in range(_MAX_VARIANTS)
        )
        yield SyntheticInputs(_UNALIGNED_SIZES[0], buffer_values, is_sparse=True)
        yield from (
            SyntheticInputs(number, buffer_values) for number in (*constants, *self._list_moduli()[:_MAX_VARIANTS])
        )


def _create_workgroup_id(axis: int, coordinate: int) -> Sequence[int]:
    return [coordinate * (index == axis) for index in range(3)]
