"""The reference executor: runs a module's IR with NumPy, and stops at the first undefined behaviour.

Workgroups run in batches, whose invocations execute in lockstep under a mask (`frame`, `control_flow`). `values`
defines the value representation, and `clocks` and `races` detect data races.
"""

import sys
from collections.abc import Callable, Collection, Sequence
from operator import itemgetter

import numpy as np

from coopdsl.diagnostics import Diagnostic, DiagnosticSink, RunError
from coopdsl.diagnostics.recursion import raise_interpreter_limits
from coopdsl.ir import Module, get_pointer_type
from coopdsl.ir.layout import get_type_layout, round_up
from coopdsl.runtime.reference import atomics, control_flow, invocations, tensors  # noqa: F401 (register handlers)
from coopdsl.runtime.reference.clocks import INVOCATION_BITS
from coopdsl.runtime.reference.dispatch import Dispatch
from coopdsl.runtime.reference.frame import Frame
from coopdsl.runtime.reference.pointers import SHARED_LAYOUT
from coopdsl.runtime.reference.stats import PHASE_BYTES, Stats, StatsSummary
from coopdsl.runtime.reference.storage import MemoryPointer, Storage, StorageView
from coopdsl.runtime.reference.values import make_uniform
lazy from coopdsl.runtime.arguments.binding import BoundArguments

DEFAULT_LOOP_BUDGET = 100_000
# Suppressing these at compile time asserts that the inputs avoid the fault, so a run still checks them.
_COMPILE_TIME_ONLY_SUPPRESSIONS = {"undefined", "divergent", "varying-operand"}


def execute_module(
    module: Module,
    arguments: BoundArguments,
    groups: Sequence[int],
    *,
    subgroup_size: int | None = 32,
    loop_budget: int = DEFAULT_LOOP_BUDGET,
    stats: bool = False,
    progress: Callable[[int, int], object] | None = None,
    allow: Collection[str] | DiagnosticSink = (),
    compiled_with: DiagnosticSink | None = None,
) -> StatsSummary | None:
    """Run the workgroups and commit `arguments`. On a fault, raise RunError and leave the caller's arrays unchanged.

    `module.subgroup_size`, if set, overrides `subgroup_size`. `loop_budget` limits the iterations of each execution of
    a loop. `allow` names rules to suppress, in addition to those inherited from `compiled_with`. `progress` is called
    with the completed and the total workgroup count.
    """
    size = module.subgroup_size or (32 if subgroup_size is None else subgroup_size)
    for name, value in (("subgroup_size", size), ("loop_budget", loop_budget)):
        if not isinstance(value, int | np.integer) or value < 1:
            raise RunError([Diagnostic("bad-argument", f"`{name}` must be a positive integer, not {value!r}")])
    sinks = [
        allow if isinstance(allow, DiagnosticSink) else DiagnosticSink([allow] if isinstance(allow, str) else allow)
    ]
    sinks += [_inherit_suppressions(compiled_with)] if compiled_with else []
    x, y, z = map(int, groups)
    dispatch = Dispatch(module, arguments, (x, y, z), int(size), int(loop_budget), sinks)
    if dispatch.group_count * dispatch.padded_invocation_count > 1 << INVOCATION_BITS:
        message = f"the reference executor runs at most {1 << INVOCATION_BITS:,} invocations, which {(x, y, z)} exceeds"
        raise RunError([Diagnostic("limit", message)])
    dispatch.stats = Stats() if stats else None
    try:
        with raise_interpreter_limits(), np.errstate(all="ignore"):
            _run_batches(dispatch, progress)
    except MemoryError:
        raise RunError([Diagnostic("limit", "the reference executor ran out of memory", module.entry.span)]) from None
    arguments.commit_results()
    if not dispatch.stats:
        return None
    dispatch.stats.counts["workgroups"] = dispatch.group_count
    return dispatch.stats.build_summary()


def _inherit_suppressions(compiled_with: DiagnosticSink) -> DiagnosticSink:
    sink = DiagnosticSink(set(compiled_with.suppressed_rules) - _COMPILE_TIME_ONLY_SUPPRESSIONS)
    sink.suppressed_spans = [
        (span, rule) for span, rule in compiled_with.suppressed_spans if rule not in _COMPILE_TIME_ONLY_SUPPRESSIONS
    ]
    return sink


def _run_batches(dispatch: Dispatch, progress: Callable[[int, int], object] | None) -> None:
    dispatch.initialise_memory()
    total = dispatch.group_count
    batch_size = dispatch.analysis.compute_batch_size(dispatch.invocation_count, dispatch.subgroup_count)
    for first_group in range(0, total, batch_size):
        count = min(batch_size, total - first_group)
        try:
            _create_batch_frame(dispatch, first_group, count).execute_block(dispatch.analysis.module.entry.body)
        finally:
            if dispatch.print_buffer:
                sys.stdout.write("".join(text for _, text in sorted(dispatch.print_buffer, key=itemgetter(0))))
                dispatch.print_buffer.clear()
        if progress:
            progress(first_group + count, total)


def _create_batch_frame(dispatch: Dispatch, first_group: int, count: int) -> Frame:
    shape, padded_size = (count, dispatch.subgroup_count, dispatch.lane_count), dispatch.padded_invocation_count
    frame = Frame(
        dispatch, first_group, np.arange(first_group * padded_size, (first_group + count) * padded_size).reshape(shape)
    )
    if padded_size != dispatch.invocation_count:
        frame.mask = frame.launched_mask = np.arange(padded_size).reshape(1, *shape[1:]) < dispatch.invocation_count
    dispatch.shared_clocks.order_workgroups(frame.batch, True)
    for variable in dispatch.iter_shared_variables():
        size = get_type_layout(get_pointer_type(variable).pointee, SHARED_LAYOUT).size
        pitch = round_up(max(size, 1), PHASE_BYTES)
        storage = Storage(np.zeros(count * pitch, np.uint8), dispatch.shared_clocks)
        view = StorageView(storage, variable.name, 0, size, pitch=pitch)
        frame.shared_variables[variable] = MemoryPointer(view, make_uniform(0, np.int64))
    frame.values.update(frame.shared_variables)
    return frame
