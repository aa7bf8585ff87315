"""Reports the tier of each matrix operation, and the reason for it."""

from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.ir import Inst, list_call_sites, ops
from coopdsl.lowering.layout_assignment import LayoutAssignment, get_matrix_types
from coopdsl.lowering.operations import OperationLowerer, Tier
from coopdsl.target.matrix_support import MatrixSupport


def report_tiers(lowerer: OperationLowerer, device: MatrixSupport, sink: DiagnosticSink) -> list[str]:
    """Return the report's lines, and warn of each multiply-add that is emulated on a device with a matrix unit."""
    assignment, lines = lowerer.assignment, []
    for inst in assignment.operations:
        tier, uses_shared_memory = lowerer.tiers.get(inst, (Tier.NATIVE, False))
        reason = (
            _explain_tier(assignment, inst)
            if assignment.device is device
            else "its fragments need too much shared memory"
        )
        line, column = inst.span[0].get_position(inst.span[1])
        details = "; ".join(filter(None, [reason, "through shared memory" * uses_shared_memory]))
        lines.append(f"{inst.span[0].name}:{line}:{column}: {inst.op}: {tier}" + (f" ({details})" if details else ""))
        if inst.op is ops.MAT_MULADD and tier is Tier.EMULATED and device.fragments:
            message = f"this multiply-add does not use the matrix unit of `{device.profile.name}`: {reason}"
            supported = ", ".join(
                dict.fromkeys(f"{fragment.a} x {fragment.b} + {fragment.c}" for fragment in device.fragments)
            )
            sink.add(Diagnostic("emulated", message, inst.span, help=f"it has {supported}"), list_call_sites(inst))
    return [*dict.fromkeys(lines), f"shared memory added: {lowerer.builder.allocator.allocated_bytes} bytes"]


def _explain_tier(assignment: LayoutAssignment, inst: Inst) -> str:
    if assignment.is_native(inst):
        return ""
    if not assignment.device.fragments:
        return "the device has no matrix unit"
    if inst.op is ops.MAT_MULADD:
        fragment, (a, b, c, _) = assignment.fragments[inst], get_matrix_types(inst)
        if fragment is None:
            return f"it has no fragment for {a.element} x {b.element} + {c.element}"
        return f"{a.rows}x{b.columns}x{a.columns} on {fragment.m}x{fragment.n}x{fragment.k} fragments"
    unsupported_types = [type for type in get_matrix_types(inst) if not assignment.device.has_type(type)]
    missing = unsupported_types[0] if unsupported_types else assignment.missing_instructions[inst]
    return f"the device lacks {missing}" if missing else "its matrix types are also used by non-native operations"
