"""The state of one dispatch, shared by all of its batches of workgroups."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from coopdsl.diagnostics import Diagnostic, DiagnosticSink
from coopdsl.diagnostics.source import Span
from coopdsl.ir import Global, Inst, Module, Value, list_call_sites, types
from coopdsl.ir.enums import GlobalKind, MemoryScope
from coopdsl.runtime.reference.clocks import BarrierClocks
from coopdsl.runtime.reference.module_analysis import ModuleAnalysis
from coopdsl.runtime.reference.stats import Stats
from coopdsl.runtime.reference.storage import MemoryPointer, Storage, StorageView
from coopdsl.runtime.reference.values import LaneValue, ValueTree, get_lane_dtype, make_uniform
lazy from coopdsl.runtime.arguments.binding import BoundArguments
lazy from coopdsl.runtime.arguments.memory import ArgumentSlice

type Extent3D = tuple[int, int, int]


class Dispatch:
    """A workgroup has `subgroup_count * lane_count` lanes, of which the first `invocation_count` are launched."""

    def __init__(
        self,
        module: Module,
        arguments: BoundArguments,
        groups: Extent3D,
        subgroup_size: int,
        loop_budget: int,
        suppression_sinks: list[DiagnosticSink],
    ) -> None:
        self.analysis = ModuleAnalysis(module)
        self.arguments = arguments
        self.groups = groups
        self.group_count = groups[0] * groups[1] * groups[2]
        x, y, z = arguments.workgroup_size
        self.workgroup_size: Extent3D = (x, y, z)
        self.invocation_count = x * y * z
        self.subgroup_size = subgroup_size
        self.lane_count = min(subgroup_size, self.invocation_count)
        self.subgroup_count = -(-self.invocation_count // self.lane_count)
        self.padded_invocation_count = self.subgroup_count * self.lane_count
        self.loop_budget = loop_budget
        self.suppression_sinks = suppression_sinks
        self.stats: Stats | None = None
        self.constants: dict[Value, ValueTree] = {}
        self.handlers_by_block: dict[int, list[Any]] = {}  # each block's live instructions, with their handlers
        self.uninitialised_read_ids: dict[Inst, int] = {}  # numbered from 1, for poison tags
        self.print_buffer: list[tuple[int, str]] = []
        self.views: list[StorageView] = []
        self._suppression_cache: dict[tuple[str, Inst], bool] = {}

    def initialise_memory(self) -> None:
        arguments, analysis = self.arguments, self.analysis
        self.buffer_clocks = BarrierClocks(self.group_count, self.subgroup_count, self.lane_count, is_shared=False)
        self.shared_clocks = BarrierClocks(self.group_count, self.subgroup_count, self.lane_count, is_shared=True)
        targets = {target for allocation in arguments.allocations for _, target in allocation.relocations}
        written = {argument_slice for argument_slice in targets if analysis.writes_through_addresses}
        for variable, slices in arguments.buffers.items():
            if variable in analysis.written_buffers or analysis.writes_any_buffer:
                written.update(slices)
        views: dict[ArgumentSlice, StorageView] = {}
        for allocation in arguments.allocations:
            is_written = any(
                argument_slice.writable and argument_slice in written for argument_slice in allocation.slices
            )
            content = allocation.data if is_written or allocation.relocations else allocation.initial_bytes
            storage = Storage(content, self.buffer_clocks if is_written else None)
            for argument_slice in allocation.slices:
                views[argument_slice] = StorageView(
                    storage, argument_slice.name, argument_slice.offset, argument_slice.size, len(self.views) + 1
                )
                self.views.append(views[argument_slice])
        for allocation in arguments.allocations:
            if allocation.relocations:
                allocation.data[:] = allocation.apply_relocations(lambda target: views[target].address)
        for variable, slices in arguments.buffers.items():
            addresses = np.array([views[argument_slice].address for argument_slice in slices], np.uint64)
            trailing_shape = (-1,) if isinstance(variable.type, types.Array) else ()
            self.constants[variable] = LaneValue(addresses.reshape(1, 1, 1, *trailing_shape))
        for variable, argument_slice in arguments.push_constants.items():
            self.constants[variable] = MemoryPointer(views[argument_slice], make_uniform(0, np.int64))
        for variable, number in arguments.specialisation_constants.items():
            self.constants[variable] = LaneValue(make_uniform(number, get_lane_dtype(variable.type)))

    def iter_shared_variables(self) -> Iterator[Global]:
        return (
            value
            for value in self.analysis.used_values
            if isinstance(value, Global) and value.kind is GlobalKind.SHARED
        )

    def is_suppressed(self, rule: str, inst: Inst) -> bool:
        if (rule, inst) not in self._suppression_cache:
            diagnostic, spans = Diagnostic(rule, "", inst.span), get_source_locations(inst)
            self._suppression_cache[rule, inst] = any(
                sink.is_suppressed(diagnostic, spans) for sink in self.suppression_sinks
            )
        return self._suppression_cache[rule, inst]

    def describe_invocation(self, invocation: int, scope: MemoryScope | None = None) -> str:
        """Describe the invocation with this index in the dispatch or, with a `scope`, its subgroup or workgroup."""
        group, index = divmod(invocation, self.padded_invocation_count)
        workgroup = f"workgroup {_unflatten_index(group, self.groups)}"
        if scope is MemoryScope.WORKGROUP:
            return workgroup
        if scope is MemoryScope.SUBGROUP:
            return f"subgroup {index // self.lane_count} of {workgroup}"
        return f"invocation {_unflatten_index(index, self.workgroup_size)} of {workgroup}"


def get_source_locations(inst: Inst) -> list[Span]:
    """Return the span of `inst` and its call sites, innermost first, omitting those in the standard library."""
    spans = [inst.span, *list_call_sites(inst)]
    return [span for span in spans if not span[0].is_library] or spans


def _unflatten_index(index: int, size: Extent3D) -> Extent3D:
    return index % size[0], index // size[0] % size[1], index // (size[0] * size[1])
