"""Selects the variables to zero-initialise: those that may be read uninitialised in a program that compiles."""

from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, list_call_sites, types
from coopdsl.ir.enums import AddressSpace


def find_variables_to_zero(candidates: CandidateSites, sink: DiagnosticSink) -> dict[Value, bool]:
    """Map each variable to zero to whether the rule `uninitialised` is suppressed for it.

    To save the stores, an array that a loop fills is not zeroed unless the rule is suppressed.
    """
    analysis = candidates.initialisation
    candidate_variables = {
        get_base_pointer(uninitialised.load.pointer) for _, uninitialised in analysis.uses if uninitialised.load
    }

    def is_rule_suppressed(inst: Value) -> bool:
        assert isinstance(inst, Inst)
        return sink.is_suppressed(Diagnostic("uninitialised", "", inst.span), list_call_sites(inst))

    variables: dict[Value, bool] = {}
    for variable, loads in analysis.uninitialised_loads.items():
        type, is_suppressed = get_pointer_type(variable).pointee, any(map(is_rule_suppressed, [variable, *loads]))
        is_filled_by_loop = (
            variable in analysis.dynamically_stored
            and variable not in candidate_variables
            and types.contains_type(type, types.Array)
        )
        if all(map(_has_zero_value, types.iter_nested_types(type))) and (is_suppressed or not is_filled_by_loop):
            variables[variable] = is_suppressed
    return variables


def _has_zero_value(type: types.Type) -> bool:
    if isinstance(type, types.Pointer):
        return type.space is AddressSpace.PHYSICAL
    return not isinstance(type, types.Buffer | types.TensorLayout | types.TensorView)
