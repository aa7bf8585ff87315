"""The rules `divergent` and `varying-operand`: barriers and matrix ops need uniform control flow and operands."""

from coopdsl.analysis.data_flow import ControlDependence
from coopdsl.analysis.uniformity import Node
from coopdsl.checks.abstract.values import DISTINCT, EXACT, MAY_VARY, AbstractValue
from coopdsl.checks.checker import DISPATCH_BUILTINS, Checker
from coopdsl.checks.preconditions import get_required_scope
from coopdsl.diagnostics import Diagnostic, Label
from coopdsl.diagnostics.source import contains_span
from coopdsl.ir import Inst, Value, ops
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import Pointer, TensorLayout, TensorView

_OP_DESCRIPTIONS = frozendict(
    {
        ops.BARRIER: "barrier",
        ops.MAT_LOAD: "matrix load",
        ops.TENSOR_LOAD: "matrix load",
        ops.MAT_STORE: "matrix store",
        ops.TENSOR_STORE: "matrix store",
        ops.MAT_MULADD: "multiply-add",
        ops.STORE: "assignment to a matrix",
    }
)
_MAX_STEPS_SHOWN = 3


class ConvergenceChecker(Checker):
    requires_all_subgroup_sizes = False
    workgroup_builtins = DISPATCH_BUILTINS
    confirms_by_sampling = True
    searches_with_synthetic_inputs = True

    def visit_instruction(self, inst: Inst) -> None:
        scope = get_required_scope(inst)
        assert scope
        instances = self.get_scope_instances(scope)
        operands = self.candidates.list_divergent_operands(inst, scope)
        if self.trace.is_mask_input_dependent and (
            divergent_operands := [operand for operand in operands if self._is_always_divergent(operand, instances)]
        ):
            operands = divergent_operands  # the operation is invalid even if the branch is uniform
        elif not self.candidates.is_converged(inst, scope) and self._check_control_flow(inst, scope, instances):
            return
        for operand in operands:
            self._check_operand(inst, operand, scope, instances)

    def _is_always_divergent(self, operand: Value, instances: dict[int, list[int]]) -> bool:
        """Return whether `operand` differs within each of `instances`, so that even a converged one faults."""
        value = self.trace.get_abstract_value(operand)
        return value.kind <= DISTINCT and all(
            _find_differing_invocations(value, {index: invocations}) for index, invocations in instances.items()
        )

    def _check_control_flow(self, inst: Inst, scope: MemoryScope, instances: dict[int, list[int]]) -> bool:
        """Return whether control flow may diverge at `inst`, and add a finding if so."""
        trace, scope_name = self.trace, _get_scope_name(scope)
        invocation_count = len(trace.all_invocations)
        size = trace.subgroup_size if scope is MemoryScope.SUBGROUP else invocation_count
        sizes = {index: min(size, invocation_count - index * size) for index in instances}
        partial_instances = [index for index, invocations in instances.items() if len(invocations) < sizes[index]]
        noun = _OP_DESCRIPTIONS.get(inst.op, "matrix operation")
        is_proved = bool(partial_instances) and not trace.is_repeated
        if is_proved and (len(partial_instances) == len(instances) or not trace.is_mask_input_dependent):
            active = instances[partial_instances[0]]
            inactive = next(
                invocation
                for invocation in range(partial_instances[0] * size, invocation_count)
                if invocation not in active
            )
            message = f"this {noun} is in divergent control flow: only part of the {scope_name} reaches it"
            label = f"invocation {active[0]} executes this, but invocation {inactive} does not"
        elif partial_instances or any(
            _find_differing_invocations(branch.condition, instances) for branch in trace.unknown_branches
        ):
            is_proved = False
            message = f"this {noun} may be in divergent control flow: only part of the {scope_name} may reach it"
            label = "control flow diverges for some inputs"
        else:
            return False
        if self.is_new_finding(inst, "divergent", is_proved):
            diagnostic = Diagnostic(
                "divergent",
                message,
                inst.span,
                label=label,
                labels=self._build_divergence_labels(inst, self.candidates.flow.dependence_by_value[inst]),
                help=f"make the condition uniform within the {scope_name}, or move the {noun} out of the branch",
            )
            self.add_finding(inst, diagnostic, is_proved)
        return True

    def _check_operand(self, inst: Inst, operand: Value, scope: MemoryScope, instances: dict[int, list[int]]) -> None:
        value, scope_name = self.trace.get_abstract_value(operand), _get_scope_name(scope)
        pair = _find_differing_invocations(value, instances)
        self.trace.record_site(inst, value.kind is not EXACT and value.may_vary)
        is_proved = (
            self._is_always_divergent(operand, instances)
            if self.trace.is_mask_input_dependent
            else value.kind <= DISTINCT
        )
        is_proved &= not self.trace.is_repeated
        if not pair or not self.is_new_finding(inst, "varying-operand", is_proved):
            return
        label = f"invocations {pair[0]} and {pair[1]} {'have' if is_proved else 'may have'} different values"
        if value.kind is EXACT and not isinstance(operand.type, Pointer):
            first_text, second_text = (str(key).lower() for key in value.get_keys(pair))
            label = f"it is {first_text} in invocation {pair[0]} and {second_text} in invocation {pair[1]}"
        sources = "`SV_GroupID`"
        if scope is MemoryScope.SUBGROUP:
            sources += " or `WaveGetWaveIndex()`, or apply `WaveReadLaneFirst`"
        diagnostic = Diagnostic(
            "varying-operand",
            f"{_describe_operand(inst, operand)} {'is' if is_proved else 'may be'} non-uniform within the {scope_name}",
            inst.span,
            label=label,
            labels=self._build_divergence_labels(inst, operand),
            notes=[
                f"the matrix has {scope_name} scope, so all invocations of the {scope_name} must pass the same value"
            ],
            help=f"compute it from {sources}",
        )
        self.add_finding(inst, diagnostic, is_proved)

    def _build_divergence_labels(self, inst: Inst, start: Node) -> list[Label]:
        """Label the path from the source of non-uniformity to `inst`: the source, the branches and a few values."""
        nodes = list(self.candidates.uniformity.iterate_causes(start))[::-1]
        labels: dict[tuple[object, int], Label] = {}
        value_count = 0
        for index, node in enumerate(nodes):
            if isinstance(node, ControlDependence):
                if not node.inst or node.condition is None or node.condition is not nodes[index - 1]:
                    continue
                span = node.inst.span
                text = "control flow diverges at this " + (
                    "loop condition" if node.inst.op is ops.WHILE else "condition"
                )
            elif isinstance(node, Inst) and node.op is not ops.VAR:
                span, text = node.span, "so this is non-uniform too" if labels else "this value is non-uniform"
            else:
                continue
            line = (span[0], span[0].get_position(span[1])[0])
            if span[0].is_library or span == inst.span or (labels and contains_span(inst.span, span)):
                continue
            if isinstance(node, ControlDependence):
                if len(labels) < 2 * _MAX_STEPS_SHOWN:
                    labels[(*line[:1], -line[1]) if next(iter(labels), None) == line else line] = (span, text)
            elif line not in labels and (value_count := value_count + 1) <= _MAX_STEPS_SHOWN:
                labels[line] = (span, text)
        return list(labels.values())


def _get_scope_name(scope: MemoryScope) -> str:
    return "subgroup" if scope is MemoryScope.SUBGROUP else "workgroup"


def _find_differing_invocations(value: AbstractValue, instances: dict[int, list[int]]) -> tuple[int, int] | None:
    """Return two invocations of one scope instance for which `value` has different keys."""
    for invocations in instances.values() if value.keys and value.kind <= MAY_VARY else ():
        keys = value.get_keys(invocations)
        for invocation, key in zip(invocations, keys, strict=True):
            if key != keys[0] and key == key:  # all NaNs count as equal
                return invocations[0], invocation
    return None


def _describe_operand(inst: Inst, operand: Value) -> str:
    if inst.op in (ops.LOAD, ops.STORE, ops.SELECT, ops.INDEX):
        return "the value that selects the matrix"
    if isinstance(operand.type, Pointer):
        return "the matrix's offset"
    if isinstance(operand.type, TensorLayout | TensorView):
        return "the tensor's " + ("layout" if isinstance(operand.type, TensorLayout) else "view")
    if inst.op in (ops.MAT_LOAD, ops.MAT_STORE, ops.MAT_PREFETCH):
        return "the matrix's stride" if operand is inst.stride else "a bounds argument"
    if inst.op is ops.MAT_FILL_CHECKED and operand is not inst.operand:
        return "a bounds argument"
    return "the scalar that fills or scales a matrix"
