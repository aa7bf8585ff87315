"""The rules `workgroup-size` and `shared-memory`. Lowering checks the shared memory that it allocates itself."""

from collections.abc import Iterable
from math import prod

from coopdsl.analysis.addresses import get_packed_size
from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.ir import Global, Module, get_pointer_type
from coopdsl.target.profile import Profile


def check_device_limits(
    module: Module, shared_variables: Iterable[Global], device: Profile, sink: DiagnosticSink
) -> None:
    """`shared_variables` has only the variables that the kernel accesses."""
    invocation_count = prod(module.get_workgroup_size())
    if invocation_count > device.max_invocations:
        message = (
            f"a workgroup has {invocation_count:,} invocations, but `{device.name}` allows {device.max_invocations:,}"
        )
        sink.add(Diagnostic("workgroup-size", message, module.entry.span, help="reduce the sizes in `[numthreads]`"))
    sizes = {variable: get_packed_size(get_pointer_type(variable).pointee) for variable in shared_variables}
    total = sum(sizes.values())
    if total > device.shared_bytes:
        largest, *others = sorted(sizes, key=lambda variable: -sizes[variable])
        diagnostic = Diagnostic(
            "shared-memory",
            f"the kernel uses {total:,} bytes of shared memory, but `{device.name}` has {device.shared_bytes:,}",
            largest.span,
            label=f"{sizes[largest]:,} bytes",
            labels=[(variable.span, f"{sizes[variable]:,} bytes") for variable in others[:4]],
            help="use smaller tiles, or reuse one variable for arrays that are not live at the same time",
        )
        sink.add(diagnostic)
