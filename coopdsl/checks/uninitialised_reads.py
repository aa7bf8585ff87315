"""The rule `uninitialised`: a scalar or a matrix must be written before it is read."""

from coopdsl.analysis.data_flow import ControlDependence
from coopdsl.analysis.initialisation import UninitialisedMask, get_leaf_mask, list_leaf_offsets
from coopdsl.checks.abstract.trace import WorkgroupTrace
from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.checks.checker import Checker, Findings, format_variable_name
from coopdsl.diagnostics import Diagnostic
from coopdsl.diagnostics.source import Span
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, list_call_sites, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.types import CoopMat, Scalar, contains_type


class UninitialisedReadChecker(Checker):
    """Counts every store that may have executed, so the remaining leaves are certainly uninitialised."""

    workgroup_builtins = (Builtin.WORKGROUP_ID,)
    confirms_by_sampling = True

    def __init__(self, candidates: CandidateSites, trace: WorkgroupTrace, findings: Findings) -> None:
        super().__init__(candidates, trace, findings)
        self.initialisation = candidates.initialisation
        self.uses: dict[Inst, list[UninitialisedMask]] = {}
        for use, uninitialised in self.initialisation.uses:
            self.uses.setdefault(use, []).append(uninitialised)
        self.written_leaves: dict[Value, dict[int, int]] = {}  # the leaves of each variable, by invocation
        self.uninitialised_leaves: dict[Value, dict[int, int]] = {}  # the leaves of each load, by invocation

    def visit_instruction(self, inst: Inst) -> None:
        for uninitialised in self.uses.get(inst, ()):
            self._check_use(inst, uninitialised)
        if inst.op is ops.VAR:
            self.written_leaves[inst] = dict.fromkeys(self.trace.all_invocations, 0)
        elif inst.op in (ops.LOAD, ops.STORE) and (written := self.written_leaves.get(get_base_pointer(inst.pointer))):
            leaf_mask, unwritten = get_leaf_mask(get_pointer_type(inst.pointer).pointee), {}
            if inst.op is ops.STORE and (copied := self.initialisation.uninitialised.get(inst.stored_value)):
                leaf_mask &= ~copied.on_all_paths
            self.trace.step_count += len(self.trace.active) // 8
            for invocation, starts in self._list_leaf_offsets(inst.pointer):
                if inst.op is ops.STORE:
                    written[invocation] |= sum(leaf_mask << start for start in starts)
                else:
                    unwritten[invocation] = leaf_mask if starts else 0
                    for start in starts:
                        unwritten[invocation] &= ~written[invocation] >> start
            self.uninitialised_leaves[inst] = unwritten

    def _list_leaf_offsets(self, pointer: Value) -> list[tuple[int, list[int]]]:
        def list_offsets(invocation: int) -> list[int]:
            def get_index_bounds(index: Value) -> tuple[int, int]:
                number = self.get_exact_value(invocation, index)
                return (0, 1 << 32) if number is None else (number, number)

            return list_leaf_offsets(pointer, get_index_bounds)

        active = self.trace.active
        common = None if self.trace.get_abstract_value(pointer).keys else list_offsets(active[0])
        return [(invocation, list_offsets(invocation) if common is None else common) for invocation in active]

    def _check_use(self, use: Inst, uninitialised: UninitialisedMask) -> None:
        load = uninitialised.load
        assert load
        if uninitialised.on_all_paths:
            is_entirely_uninitialised = self.initialisation.uninitialised[load].on_all_paths == get_leaf_mask(load.type)
            self._report_read(
                use,
                load,
                "is read before it is initialised"
                if is_entirely_uninitialised
                else "is read while partly uninitialised",
                "",
                is_entirely_uninitialised,
            )
            return
        unwritten, shift = self.uninitialised_leaves.get(load, {}), uninitialised.shift or 0
        masks = [unwritten.get(invocation, 0) for invocation in self.trace.active]
        witness = self.find_witness([bool(mask >> shift & uninitialised.after_loops) for mask in masks])
        if witness is not None and uninitialised.shift is not None:
            label = "" if all(masks) else f"it is uninitialised in invocation {self.trace.active[witness]}"
            self._report_read(
                use, load, "is read before it is initialised", label, masks[witness] == get_leaf_mask(load.type)
            )
        elif (
            uninitialised.skipped
            and uninitialised.skipped_at
            and not self.trace.synthetic_inputs
            and not self._is_guarded(use, uninitialised.skipped_at)
        ):
            self._report_read(
                use, load, "may be read before it is initialised", "only one arm of a branch initialises it", False
            )

    def _is_guarded(self, use: Inst, since: ControlDependence) -> bool:
        """Return whether an input-dependent branch after `since` may skip `use` whenever the store is skipped."""
        guard: ControlDependence | None = self.candidates.flow.dependence_by_value[use]
        while guard and guard.first_index > since.first_index:
            if (
                guard.inst
                and guard.inst.op is ops.IF
                and self.ranges.get_range(guard.inst.condition).is_input_dependent
            ):
                return True
            guard = guard.parent
        return False

    def _report_read(self, use: Inst, load: Inst, description: str, label: str, is_proved: bool) -> None:
        variable = get_base_pointer(load.pointer)
        assert isinstance(variable, Inst)
        is_matrix = contains_type(get_pointer_type(variable).pointee, CoopMat)
        # `CoopMat()` loads from an unnamed variable; report the use of its result instead.
        read = load if variable.variable_name and not load.span[0].is_library else use
        call_site = None if read.span in self.candidates.out_parameter_reads else _find_inout_call_site(variable, read)
        labels = [(variable.span, "declared here without an initialiser")] * (variable.span != read.span)
        diagnostic = Diagnostic(
            "uninitialised",
            f"{format_variable_name(variable, 'this matrix' if is_matrix else 'this value')} {description}",
            call_site or read.span,
            label=label,
            labels=labels + [(read.span, "the call reads it here")] * bool(call_site),
            help="initialise it, for example with `fill(0)`; `CoopMat()` does not"
            if is_matrix
            else "initialise it first",
        )
        self.add_finding(read, diagnostic, is_proved)


def _find_inout_call_site(variable: Inst, read: Inst) -> Span | None:
    """Return the call that passes the scalar or matrix `variable` as `inout` to the function that reads it."""
    calls = list_call_sites(read)
    depth = len(calls) - len(list_call_sites(variable))
    if depth < 1 or not isinstance(get_pointer_type(variable).pointee, Scalar | CoopMat):
        return None
    # A static has no call chain and is not passed; a temporary has no name.
    return calls[depth - 1] if variable.calls and variable.variable_name else None
