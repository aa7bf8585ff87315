"""Chooses the variant of a kernel that is safe for a run's arguments, and turns its faults into a RunError."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from coopdsl.diagnostics import Diagnostic, RunError, format_count
from coopdsl.ir import Global, Module
from coopdsl.optimiser.simplify import simplify_function
from coopdsl.runtime.arguments.binding import BoundArguments, bind_arguments
from coopdsl.runtime.arguments.memory import Allocation, ArgumentSlice, ByteArray
from coopdsl.runtime.bounds.guards import Instrumenter, Site
from coopdsl.runtime.bounds.proof import ArgumentIndex, BoundsProver, Groups
from coopdsl.runtime.bounds.table import ENTRY_WORDS, NO_ENTRY, TABLE_NAME
from coopdsl.support.package_data import get_resource_path
lazy from coopdsl.compiler.compiled_module import CompiledModule

type ResultCheck = Callable[[Mapping[Allocation, ByteArray]], None]  # raises RunError if the run had a fault


class GuardedKernel:
    """`kernel` is a variant in which the accesses numbered in `guarded` are checked on the device."""

    def __init__(self, original: CompiledModule, guarded: frozenset[int]) -> None:
        self.guarded = guarded
        self.kernel = original.compile_transformed(self._instrument_module)

    def _instrument_module(self, module: Module) -> None:
        self.instrumenter = Instrumenter(module, self.guarded)
        simplify_function(module.entry)

    def bind_arguments(
        self, arguments: Mapping[str, Any], original: BoundArguments
    ) -> tuple[BoundArguments, ResultCheck]:
        """`original` has the same arguments, bound to the unguarded kernel."""
        table = self.instrumenter.table
        entry_count = sum(len(allocation.relocations) for allocation in original.allocations) * table.has_directory
        directory = table.word_count + table.word_count % 2
        words = np.zeros(directory + ENTRY_WORDS * entry_count, np.uint32)
        bound = bind_arguments(self.kernel.module, {**arguments, TABLE_NAME: words})
        index, [table_slice] = ArgumentIndex(bound), bound.buffers[table.variable]
        for location, word in self.instrumenter.size_words.items():
            words[word : word + 2].view(np.uint64)[0] = index.get_target_size(location)
        entries = _list_directory_entries(bound) if table.has_directory else []
        words[:2] = directory, len(entries)
        for position, (target, size) in enumerate(entries):
            word = directory + ENTRY_WORDS * position
            table_slice.allocation.relocations.append((4 * word, target))
            words[word + 2 : word + 4].view(np.uint64)[0] = size
        return bound, partial(
            self._raise_faults, table_slice.allocation, index, [argument_slice for argument_slice, _ in entries]
        )

    def _raise_faults(
        self,
        table: Allocation,
        arguments: ArgumentIndex,
        directory: list[ArgumentSlice],
        results: Mapping[Allocation, ByteArray],
    ) -> None:
        words = results[table].view(np.uint32)
        faults: dict[str, Diagnostic] = {}
        for site in self.instrumenter.sites:
            if status := int(words[site.status_index]):
                fault = _create_diagnostic(site, _describe_target(site, status - 1, arguments, directory))
                faults.setdefault(str(fault), fault)
        if faults:
            raise RunError(faults.values())


def _list_directory_entries(bound: BoundArguments) -> list[tuple[ArgumentSlice, int]]:
    """The first pointed-to slice of each allocation, and the bytes from its start to the end of the last."""
    targets: dict[Allocation, list[ArgumentSlice]] = {}
    for allocation in bound.allocations:
        for _, target in allocation.relocations:
            targets.setdefault(target.allocation, []).append(target)
    first_slices = [min(slices, key=lambda argument_slice: argument_slice.offset) for slices in targets.values()]
    return [
        (
            first,
            max(argument_slice.offset + argument_slice.size for argument_slice in targets[first.allocation])
            - first.offset,
        )
        for first in first_slices
    ]


def _describe_target(site: Site, index: int, arguments: ArgumentIndex, directory: list[ArgumentSlice]) -> str:
    target: ArgumentSlice | None
    if site.field_name and isinstance(site.origin, Global):
        return f"outside `{site.field_name}`"
    if isinstance(site.origin, Global):
        slices = arguments.get_slices(site.origin)
        if index >= len(slices):
            return f"buffer {index} of `{site.origin.name}`, which has {format_count(len(slices), 'buffer')}"
        target = slices[index]
    elif site.origin:
        if not (target := arguments.find_target(site.origin)):
            return f"through `{site.field_name or site.origin.block.name}`, which points to no array"
    elif index == NO_ENTRY:
        return "through a pointer that is null, or outside every array among the arguments"
    else:
        target = directory[index]
    return f"outside `{target.name}`, which has {format_count(target.size, 'byte')}"


def _create_diagnostic(site: Site, target: str) -> Diagnostic:
    """The primary span is in the user's code, even if the access is inside the kernel library."""
    span, *calls = [
        span for span in site.spans if not span[0].name.startswith(get_resource_path("stdlib"))
    ] or site.spans
    return Diagnostic(
        "out-of-bounds",
        f"the kernel {'writes' if site.is_write else 'reads'} {target}",
        span,
        label="this is out of bounds",
        labels=[(call, "called from here") for call in calls],
        help="check the array's size and `groups`; the reference executor names the invocation and the element",
    )


class _KernelState:
    def __init__(self, kernel: CompiledModule) -> None:
        self.prover = BoundsProver(kernel.rebuild_module())
        self.variant: GuardedKernel | None = None


_STATES: WeakKeyDictionary[CompiledModule, _KernelState] = WeakKeyDictionary()


def find_guarded_variant(
    kernel: CompiledModule, bound: BoundArguments, groups: Groups, subgroup_size: int | None
) -> GuardedKernel | None:
    """None if every access is proven in bounds. A kernel keeps one variant, whose guards only ever grow."""
    state = _STATES.get(kernel) or _STATES.setdefault(kernel, _KernelState(kernel))
    unproven = state.prover.find_unproven_sites(bound, groups, subgroup_size)
    if not unproven:
        return None
    variant = state.variant
    if variant is None or not unproven <= variant.guarded:
        variant = state.variant = GuardedKernel(kernel, unproven | (variant.guarded if variant else frozenset()))
    return variant
