"""The pass that checks for undefined behaviour.

Static analysis proves most instructions safe. For the remaining candidate sites, an abstract interpreter traces a few
workgroups, first with unknown inputs and then with synthetic ones. Only a fault that a trace exhibits is reported, so
the checks prefer false negatives to false positives. A fault that some inputs or subgroup sizes avoid is a warning.
"""

from coopdsl.checks.candidate_sites import CandidateSites
from coopdsl.checks.out_parameters import find_out_parameter_reads
from coopdsl.checks.subgroup_sizes import check_full_subgroups
from coopdsl.checks.zero_initialisation import find_variables_to_zero
from coopdsl.ir import Module
from coopdsl.target.context import PassContext
lazy from coopdsl.checks.device_limits import check_device_limits
lazy from coopdsl.checks.reporting import report_faults


def check_rules(module: Module, context: PassContext) -> bool:
    """Check a simplified `module` without changing it, and set `context.variables_to_zero`."""
    functions, sink, device = context.source_functions, context.sink, context.options.device
    out_parameter_reads = find_out_parameter_reads(functions)
    candidates = CandidateSites(module, device, [diagnostic.span for diagnostic in out_parameter_reads])
    if candidates.uses_matrices and not device:  # lowering checks a device's sizes
        check_full_subgroups(module, sink)
    if device:
        check_device_limits(module, candidates.shared_variables, device, sink)
    if candidates.sites_by_check:
        report_faults(candidates, sink)
    for diagnostic in out_parameter_reads:  # last, so that a proved error at the same span takes precedence
        sink.add(diagnostic)
    context.variables_to_zero = find_variables_to_zero(candidates, sink)
    return False
