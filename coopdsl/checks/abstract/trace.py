"""Traces one workgroup, with unknown or synthetic inputs, to find invocations that witness a fault.

Only the program slice is executed. Both arms of an input-dependent branch run, each under an `UnknownBranch`.
A loop whose exit depends on an input, or that exceeds the budget, is truncated, and what it writes becomes unknown.
With `skips_iterations`, a counted loop resumes at its last iteration instead.
"""

from collections import Counter
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress

from coopdsl.analysis.counted_loops import find_bounded_counter
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.checks.abstract import values
from coopdsl.checks.abstract.interpreter import AbstractInterpreter, UnknownBranch
from coopdsl.checks.abstract.slices import ProgramSlice
from coopdsl.checks.abstract.synthetic_inputs import SyntheticInputs
from coopdsl.checks.abstract.values import (
    EXACT,
    MAY_VARY,
    UNKNOWN_UNIFORM,
    UNKNOWN_VALUE,
    AbstractComposite,
    AbstractValue,
    ActiveInvocations,
    create_abstract_value,
)
from coopdsl.ir import Block, Inst, Module, Value, ops

# One step is an op on 16 non-uniform invocations. Over its budget, a trace runs two iterations of each loop.
LONG_BUDGET, MEDIUM_BUDGET, SHORT_BUDGET = 16_000, 2_000, 300
_ANY_ITERATION = 1 << 30


class _Path:
    def __init__(
        self,
        active: ActiveInvocations,
        branches: tuple[UnknownBranch, ...],
        variable_values: dict[Value, AbstractComposite],
    ) -> None:
        self.active = active
        self.unknown_branches = branches
        self.variable_values = variable_values


class _BudgetExceeded(Exception):
    pass


class WorkgroupTrace(AbstractInterpreter):
    """Adds structured control flow to the interpreter."""

    def __init__(
        self,
        module: Module,
        ranges: RangeAnalysis,
        slice: ProgramSlice,
        subgroup_size: int,
        workgroup_id: Sequence[int],
        synthetic_inputs: SyntheticInputs | None,
    ) -> None:
        super().__init__(module, ranges, slice, subgroup_size, workgroup_id, synthetic_inputs)
        self.reached: set[Inst] = set()
        self.inconclusive: set[Inst] = set()  # sites whose operands or control flow were unknown
        self.first_visits: dict[Inst, tuple[UnknownBranch, ...]] = {}  # the branches at each site's first visit
        self.earlier_sites: Collection[Inst] = ()  # the sites that earlier workgroups visited
        self._is_recording = True  # false once a trace with synthetic inputs exceeds its budget
        self.budget = LONG_BUDGET
        self.skips_iterations = False
        self._skipped_iterations = 0
        self._stored_variables = ranges.flow.stored_variables
        self._has_unknown_branch = False
        self._incoming_paths: dict[Inst, list[_Path]] = {}
        self._jumps: list[tuple[Inst | None, tuple[UnknownBranch, ...]]] = []
        self._unknown_branch_counts = Counter(slice.earlier_copy_counts)
        self._visit_site: Callable[[Inst], None] = lambda inst: None

    def run_workgroup(self, visit_site: Callable[[Inst], None]) -> None:
        """Execute the slice, and call `visit_site` before each site."""
        self._visit_site = visit_site
        with suppress(_BudgetExceeded):
            self._run_block(self.module.entry.body)

    def record_site(self, site: Inst, is_inconclusive: bool) -> None:
        if self._is_recording:
            (self.inconclusive if is_inconclusive else self.reached).add(site)

    @property
    def is_repeated(self) -> bool:
        """Whether inputs may skip this visit, and still allow an earlier visit to the same instruction."""
        return any(branch.previous_visit_count for branch in self.unknown_branches)

    @property
    def is_after_second_iteration(self) -> bool:
        """Whether inputs may skip this visit, and still allow two iterations of a loop."""
        return any(branch.previous_visit_count > 1 for branch in self.unknown_branches)

    def is_visit_optional(self, site: Inst) -> bool:
        """Return whether inputs or the workgroup count can omit the current visit and still execute `site`."""
        if self.synthetic_inputs or self.is_repeated or site in self.earlier_sites:
            return True
        return not set(self.unknown_branches).issubset(self.first_visits.get(site, self.unknown_branches))

    def _run_block(self, block: Block) -> None:
        entered, computed, sites = self.slice.entered, self.slice.computed, self.slice.sites
        self.step_count += len(block) // 16
        if self.step_count > 2 * LONG_BUDGET + 16 * self.slice.instruction_count:
            raise _BudgetExceeded
        for inst in block:
            if inst not in entered:
                continue
            if not self.active:
                return
            self.step_count += 1
            op = inst.op
            if inst in sites:
                self.record_site(inst, self._has_unknown_branch)
                self.first_visits.setdefault(inst, self.unknown_branches)
                self._visit_site(inst)
            if op is ops.IF:
                self._run_branch(inst)
            elif op is ops.WHILE:
                (continuing, branches), (self.active, self.unknown_branches) = self._split_invocations(inst)
                self._record_jump(inst.target)
                self.active, self.unknown_branches = continuing, branches
            elif op is ops.BREAK or op is ops.RETURN:
                self._record_jump(inst.target if op is ops.BREAK else None)
            elif op is ops.VAR:
                self._values[inst] = UNKNOWN_VALUE
            elif inst in computed and op not in ops.ADDRESSING:
                if inst.blocks:
                    self._run_construct(inst)
                elif op in ops.WRITES_THROUGH_POINTER:
                    self._evaluate_write(inst)
                else:
                    result = self._values[inst] = self._evaluate_instruction(inst)
                    if not isinstance(result, AbstractValue) or result.keys:
                        self.step_count += len(self.active) // 16

    def _split_invocations(self, inst: Inst) -> list[tuple[ActiveInvocations, tuple[UnknownBranch, ...]]]:
        """Return the active invocations and unknown branches for a true condition, then for a false one."""
        true_invocations, false_invocations, condition = self._evaluate_condition(inst.condition, inst)
        if len(true_invocations) + len(false_invocations) == len(self.active):
            return [(true_invocations, self.unknown_branches), (false_invocations, self.unknown_branches)]
        previous_visit_count = self._unknown_branch_counts[inst] + self._skipped_iterations
        self._has_unknown_branch = True
        self._unknown_branch_counts[inst] += 1
        return [
            (invocations, (*self.unknown_branches, UnknownBranch(inst, condition, previous_visit_count)))
            for invocations in (true_invocations, false_invocations)
        ]

    def _snapshot_path(self, construct: Inst) -> _Path:
        self.step_count += len(self._stored_variables[construct]) // 16
        variable_values = {
            variable: self._values.get(variable, UNKNOWN_VALUE) for variable in self._stored_variables[construct]
        }
        return _Path(self.active, self.unknown_branches, variable_values)

    def _record_jump(self, target: Inst | None) -> None:
        if self.active:
            self._jumps.append((target, self.unknown_branches))
            if target in self._incoming_paths:
                self._incoming_paths[target].append(self._snapshot_path(target))
        self.active = ()

    def _run_branch(self, inst: Inst) -> None:
        entry_path, first_jump_index, paths = self._snapshot_path(inst), len(self._jumps), []
        for block, (active, branches) in zip(inst.blocks, self._split_invocations(inst), strict=True):
            if active:
                self.active, self.unknown_branches = active, branches
                self._values.update(entry_path.variable_values)
                self._run_block(block)
                paths += [self._snapshot_path(inst)] * bool(self.active)
        self._join_paths(inst, entry_path, paths, first_jump_index)

    def _run_construct(self, inst: Inst) -> None:
        entry_path, first_jump_index = self._snapshot_path(inst), len(self._jumps)
        paths = self._incoming_paths[inst] = []
        if inst.op is ops.REGION:
            self._run_block(inst.blocks[0])
            self._record_jump(inst)
        elif inst.op is ops.LOOP:
            self._run_loop(inst)
        else:
            self._values[inst] = UNKNOWN_UNIFORM
            self._invalidate_loop_state(inst)
            paths.append(self._snapshot_path(inst))
            self._run_block(inst.blocks[0])
        del self._incoming_paths[inst]
        self._jumps[first_jump_index:] = [jump for jump in self._jumps[first_jump_index:] if jump[0] is not inst]
        self._join_paths(inst, entry_path, paths, first_jump_index)

    def _run_loop(self, loop: Inst) -> None:
        outer_branch_count, iteration_count, unknown_iteration_count, may_skip = (
            len(self.unknown_branches),
            0,
            0,
            self.skips_iterations,
        )
        while self.active:
            self._run_block(loop.blocks[0])
            iteration_count += 1
            unknown_iteration_count += len(self.unknown_branches) > outer_branch_count
            if self.active and (
                unknown_iteration_count == 2 or (iteration_count > 1 and self.step_count > self.budget)
            ):
                if may_skip and not unknown_iteration_count and self._skip_to_last_iteration(loop):
                    iteration_count, may_skip = 0, False
                    continue
                self._is_recording &= not self.synthetic_inputs or unknown_iteration_count == 2
                self._invalidate_loop_state(loop)
                self._run_block(loop.blocks[0])
                return

    def _skip_to_last_iteration(self, loop: Inst) -> bool:
        """Return whether `loop` is counted. If so, advance its counter, and make all else that it writes unknown."""
        counter = find_bounded_counter(self.ranges, loop)
        current = counter and self._values[counter.variable]
        if not counter or not isinstance(current, AbstractValue) or current.kind is not EXACT:
            return False
        counter_values = current.get_keys(self.active)
        skipped = max(0, min((counter.last_value - value) // counter.step for value in counter_values))
        if skipped:
            self._values.update(dict.fromkeys(self._stored_variables[loop], UNKNOWN_VALUE))
            self._memory.clear()
            self._skipped_iterations = _ANY_ITERATION
            self._values[counter.variable] = create_abstract_value(
                EXACT, self.active, [value + skipped * counter.step for value in counter_values]
            )
        return True

    def _invalidate_loop_state(self, inst: Inst) -> None:
        """Make the state represent an arbitrary iteration of the loop or callback `inst`."""
        self._values.update(dict.fromkeys(self._stored_variables[inst], UNKNOWN_VALUE))
        self._memory.clear()
        self.unknown_branches += (UnknownBranch(inst, UNKNOWN_VALUE, _ANY_ITERATION),)
        self._has_unknown_branch = True

    def _join_paths(self, inst: Inst, entry_path: _Path, paths: list[_Path], first_jump_index: int) -> None:
        """Merge `paths` after `inst`. The unknown branches of jumps past `inst` stay in effect."""
        outer_branch_count = len(entry_path.unknown_branches)
        open_branches = {
            branch.inst: branch
            for _, branches in self._jumps[first_jump_index:]
            for branch in branches[outer_branch_count:]
        }
        self.unknown_branches = (*entry_path.unknown_branches, *open_branches.values())
        self.step_count += len(self.unknown_branches) // 16
        if len(paths) == 1 and not paths[0].unknown_branches[outer_branch_count:]:
            self.active = paths[0].active
            self._values.update(paths[0].variable_values)
            return
        self.step_count += len(paths) * len(entry_path.active) // 16
        self.active = active = sorted({invocation for path in paths for invocation in path.active})
        if not active:
            return
        conditions = list(
            {branch.condition: None for path in paths for branch in path.unknown_branches[outer_branch_count:]}
        )
        if open_branches and any(
            len(path.active) < len(active) and path.unknown_branches[outer_branch_count:] for path in paths
        ):
            members = [set(path.active) for path in paths]
            path_counts = create_abstract_value(
                MAY_VARY,
                active,
                [sum(invocation in path_invocations for path_invocations in members) for invocation in active],
            )
            self.unknown_branches += (UnknownBranch(inst, path_counts, 0),)
        for variable in entry_path.variable_values:
            self._values[variable] = values.merge_paths(
                [(path.active, path.variable_values[variable]) for path in paths], active, conditions
            )
