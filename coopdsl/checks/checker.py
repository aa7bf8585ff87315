"""The base class of the checkers, and the findings that they record."""

from enum import IntEnum

from coopdsl.checks.abstract.trace import WorkgroupTrace
from coopdsl.checks.abstract.values import EXACT
from coopdsl.checks.abstract.waves import group_by_scope_instance
from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.diagnostics import Diagnostic
from coopdsl.ir import Inst, Value, get_base_pointer, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import MemoryScope
from coopdsl.support.named_tuple import NamedTuple

DISPATCH_BUILTINS = (Builtin.WORKGROUP_ID, Builtin.GLOBAL_INVOCATION_ID)
_MAX_INPUTS_SHOWN = 4


class Certainty(IntEnum):
    POSSIBLE = 0  # a trace could not exclude the fault
    INPUT_DEPENDENT = 1  # some inputs cause it, and others may execute the instruction without it
    UNCONDITIONAL = 2  # every run that reaches the instruction faults


class Finding(NamedTuple):
    diagnostic: Diagnostic
    certainty: Certainty


type Findings = dict[tuple[Inst, str], Finding]


class Checker:
    """Visits the candidate sites of one trace. The class attributes configure `CounterexampleSearch`."""

    requires_all_subgroup_sizes = True  # report only faults that occur for every plausible subgroup size
    workgroup_builtins: tuple[Builtin, ...] = ()  # if the slice uses one, trace later workgroups too
    confirms_by_sampling = False  # synthetic inputs confirm or refute each `POSSIBLE` finding
    searches_with_synthetic_inputs = False  # an extra trace with aligned inputs visits inconclusive sites
    is_monotonic_in_inputs = False  # one large input exposes every fault that smaller ones would
    skips_iterations = False  # the checker is stateless, so a trace may skip to a long loop's last iteration

    def __init__(self, candidates: CandidateSites, trace: WorkgroupTrace, findings: Findings) -> None:
        self.candidates = candidates
        self.ranges = trace.ranges
        self.trace = trace
        self.findings = findings

    @staticmethod
    def is_caused_by_program(candidates: CandidateSites, inst: Inst) -> bool:
        """Return whether an input-dependent fault at `inst` originates in the program, and so deserves a warning."""
        return False

    def visit_instruction(self, inst: Inst) -> None:
        raise NotImplementedError

    def is_new_finding(self, inst: Inst, rule: str, is_proved: bool) -> bool:
        """For each instruction and rule, the first finding of the highest certainty is kept."""
        earlier = self.findings.get((inst, rule))
        return earlier is None or self._get_certainty(inst, is_proved) > earlier.certainty

    def _get_certainty(self, inst: Inst, is_proved: bool) -> Certainty:
        if not is_proved:
            return Certainty.POSSIBLE
        return Certainty.INPUT_DEPENDENT if self.trace.is_visit_optional(inst) else Certainty.UNCONDITIONAL

    def add_finding(self, inst: Inst, diagnostic: Diagnostic, is_proved: bool = True) -> None:
        """`is_proved` states that the current visit to `inst` faults."""
        if self.is_new_finding(inst, diagnostic.rule, is_proved):
            if any(self.trace.workgroup_id):
                diagnostic.notes.append(f"this happens in workgroup ({', '.join(map(str, self.trace.workgroup_id))})")
            if (inputs := self.trace.synthetic_inputs) and (inputs.values_by_name or inputs.has_read_buffer):
                descriptions = [f"{name} is {value:g}" for name, value in inputs.values_by_name.items()][
                    :_MAX_INPUTS_SHOWN
                ]
                descriptions += ["buffer contents are non-uniform"] * inputs.has_read_buffer
                diagnostic.notes.append(f"example inputs: {', '.join(descriptions)}")
            self.findings[inst, diagnostic.rule] = Finding(diagnostic, self._get_certainty(inst, is_proved))

    def get_exact_values(self, value: Value) -> list[int] | None:
        """Return `value` for each active invocation, or None if it depends on an input."""
        abstract_value = self.trace.get_abstract_value(value)
        return abstract_value.get_keys(self.trace.active) if abstract_value.kind is EXACT else None

    def get_exact_value(self, invocation: int, value: Value) -> int | None:
        abstract_value = self.trace.get_abstract_value(value)
        return abstract_value.get_keys([invocation])[0] if abstract_value.kind is EXACT else None

    def find_witness(self, fault_flags: list[bool], is_bounded: bool = False) -> int | None:
        """Return the index in `trace.active` of an invocation that faults whenever this instruction is reached.

        If the faulting value `is_bounded` for all inputs, the second iteration of an input-dependent loop counts too.
        """
        if self.trace.is_after_second_iteration if is_bounded else self.trace.is_repeated:
            return None
        has_witness = all(fault_flags) if self.trace.is_mask_input_dependent else any(fault_flags)
        return fault_flags.index(True) if has_witness else None

    def get_scope_instances(self, scope: MemoryScope) -> dict[int, list[int]]:
        """Return the active invocations of each subgroup, or of the workgroup."""
        return group_by_scope_instance(
            self.trace.active,
            self.trace.subgroup_size if scope is MemoryScope.SUBGROUP else len(self.trace.all_invocations),
        )


def format_variable_name(pointer: Value, default: str) -> str:
    root = get_base_pointer(pointer)
    name = root.variable_name if root.op is ops.VAR else getattr(root, "name", "")
    return f"`{name}`" if name else default
