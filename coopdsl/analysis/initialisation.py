"""Finds the components of local variables that may be read uninitialised.

The leaves of a value are its scalars and matrices, and a set of leaves is a bit mask. Copies of uninitialised leaves
and element-wise arithmetic on them, which a `select` may discard, propagate the mask. Anything else is a use.
"""

from collections.abc import Callable
from functools import reduce
from operator import and_

from coopdsl.analysis.data_flow import ControlDependence, DataFlow, Phi
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.types import BOOL, CoopMat, Scalar, Struct, Type, count_components, count_scalars, get_component_type

_MAX_LEAVES = 1 << 14


class UninitialisedMask:
    """The leaves that are uninitialised `on_all_paths`, `on_some_path`, and on some path even `after_loops` have run.

    `skipped` are those that one input-dependent `if` or `case` leaves uninitialised, which joins at `skipped_at`.
    Bit 0 is bit `shift` of the value that `load` read; `shift` is None if that is unknown.
    """

    __slots__ = ("after_loops", "load", "on_all_paths", "on_some_path", "shift", "skipped", "skipped_at")

    def __init__(
        self,
        on_all_paths: int,
        on_some_path: int,
        after_loops: int,
        skipped: int = 0,
        skipped_at: ControlDependence | None = None,
    ):
        self.on_all_paths = on_all_paths
        self.on_some_path = on_some_path
        self.after_loops = after_loops
        self.skipped = skipped
        self.skipped_at = skipped_at
        self.load: Inst | None = None
        self.shift: int | None = None

    def map_masks(self, transform: Callable[[int], int]) -> UninitialisedMask:
        masks = map(transform, (self.on_all_paths, self.on_some_path, self.after_loops, self.skipped))
        result = UninitialisedMask(next(masks), next(masks), next(masks), next(masks), self.skipped_at)
        result.load, result.shift = self.load, self.shift
        return result


_INITIALISED = UninitialisedMask(0, 0, 0)


def get_leaf_mask(type: Type) -> int:
    return (1 << count_scalars(type)) - 1


def get_leaf_offset(type: Type, index: int) -> int:
    if isinstance(type, Struct):
        return sum(count_scalars(field.type) for field in type.fields[:index])
    return index * count_scalars(get_component_type(type)) if count_components(type) else 0


def list_leaf_offsets(pointer: Value, get_bounds: Callable[[Value], tuple[int, int]]) -> list[int]:
    """Return the first leaf of each component that `pointer` may address, for indices within `get_bounds`."""
    if pointer.op not in ops.ADDRESSING:
        return [0]
    outer, aggregate = list_leaf_offsets(pointer.base, get_bounds), get_pointer_type(pointer.base).pointee
    if pointer.op is ops.MEMBER:
        return [start + get_leaf_offset(aggregate, pointer.component_index) for start in outer]
    if pointer.op is ops.OFFSET or not count_components(aggregate):
        return outer
    low, high = get_bounds(pointer.index)
    size = get_leaf_offset(aggregate, 1)
    indices = range(max(low, 0), min(high + 1, count_components(aggregate)))
    return [start + index * size for start in outer for index in indices]


class InitialisationAnalysis:
    """`uninitialised_loads` lists, by variable, the loads that may read uninitialised leaves.

    `dynamically_stored` variables are written at run-time indices. `uses` pairs each instruction that may depend on
    uninitialised leaves with their mask.
    """

    def __init__(self, flow: DataFlow, ranges: RangeAnalysis) -> None:
        self.flow = flow
        self.ranges = ranges
        self.uninitialised: dict[Value, UninitialisedMask] = {}
        self.uninitialised_loads: dict[Value, list[Inst]] = {}
        self.dynamically_stored: set[Value] = set()
        self.uses: list[tuple[Inst, UninitialisedMask]] = []
        masks = self.uninitialised
        for value in flow.dependence_by_value:
            op = value.op
            if op is ops.VAR:
                if count_scalars(type := get_pointer_type(value).pointee) <= _MAX_LEAVES:
                    masks[value] = UninitialisedMask(leaves := get_leaf_mask(type), leaves, leaves)
                continue
            mask = None
            if isinstance(value, Phi):
                mask = self._visit_partial_store(value) if value.is_partial_store else self._visit_phi(value)
            elif op is ops.LOAD and flow.reaching_definitions.get(value) in masks:
                mask = self._visit_load(value)
            else:
                for arg in value.args:
                    if arg in masks and arg.op is not ops.VAR:
                        mask = self._visit_use(value)
                        break
            if mask and mask.on_some_path:
                masks[value] = mask

    def _create_index_bounds_getter(self, user: Value) -> Callable[[Value], tuple[int, int]]:
        return lambda index: ((bounds := self.ranges.get_range(index, user)).low, bounds.high)

    def _visit_phi(self, phi: Phi) -> UninitialisedMask | None:
        if phi.loop:  # only the value on entry has been visited
            before = self.uninitialised.get(phi.args[0])
            return before and UninitialisedMask(
                0, before.on_some_path, before.after_loops, before.skipped, before.skipped_at
            )
        paths = [self.uninitialised.get(value, _INITIALISED) for value in phi.args]
        on_all_paths, on_some_path, after_loops, skipped, partial = -1, 0, 0, 0, 0
        for value, path in zip(phi.args, paths, strict=True):
            on_all_paths, on_some_path = on_all_paths & path.on_all_paths, on_some_path | path.on_some_path
            skipped, partial = skipped | path.on_all_paths, partial | path.on_some_path & ~path.on_all_paths
            remaining = path.after_loops
            if isinstance(value, Phi) and self._is_after_loop(value.loop, phi) and not isinstance(phi.type, Scalar):
                remaining &= self.uninitialised.get(value.args[-1], _INITIALISED).after_loops
            after_loops |= remaining
        selector = phi.selectors[0]
        is_input_dependent = (
            on_some_path and isinstance(selector, Value) and self.ranges.get_range(selector).is_input_dependent
        )
        if on_some_path and isinstance(selector, ControlDependence):  # a value that no `case` matches may never occur
            is_input_dependent = any(self._is_case_without_store(edge, phi.variable) for edge in phi.selectors)
        if is_input_dependent and skipped & ~partial:
            return UninitialisedMask(
                on_all_paths, on_some_path, after_loops, skipped & ~partial, self.flow.dependence_by_value[phi]
            )
        return UninitialisedMask(
            on_all_paths, on_some_path, after_loops, reduce(and_, (path.skipped for path in paths)), paths[0].skipped_at
        )

    def _is_case_without_store(self, edge: Value | ControlDependence, variable: Value) -> bool:
        """Return whether `edge` leaves a region from an input-dependent `case` that does not write `variable`."""
        if not isinstance(edge, ControlDependence) or not edge.inst or edge.inst.op is not ops.IF or not edge.condition:
            return False
        is_case = (
            edge.condition_value
            and edge.condition.op in (ops.EQ, ops.OR)
            and self.ranges.get_range(edge.condition).is_input_dependent
        )
        return is_case and variable not in self.flow.stored_variables[edge.inst]

    def _is_after_loop(self, loop: Inst | None, phi: Phi) -> bool:
        guard: ControlDependence | None = self.flow.dependence_by_value[phi]
        while loop and guard and guard.inst is not loop:
            guard = guard.parent
        return guard is None

    def _visit_partial_store(self, phi: Phi) -> UninitialisedMask | None:
        old, pointer = self.uninitialised.get(phi.args[0], _INITIALISED), phi.selectors[0]
        new = self.uninitialised.get(self.flow.get_definition(phi.args[1]), _INITIALISED)
        if (old is _INITIALISED and not new.on_all_paths) or phi.variable not in self.uninitialised:
            return None
        assert isinstance(pointer, Value)
        starts = list_leaf_offsets(pointer, self._create_index_bounds_getter(phi))
        leaves = get_leaf_mask(get_pointer_type(pointer).pointee)
        written = sum(leaves << start for start in starts)
        result = old.map_masks(lambda mask: mask & ~written)
        container = pointer.base if pointer.op in ops.ADDRESSING else pointer
        if len(starts) != 1 or isinstance(get_pointer_type(container).pointee, CoopMat):
            self.dynamically_stored.add(phi.variable)
            result.on_some_path = old.on_some_path
        elif copied := new.on_all_paths << starts[0]:
            result.on_all_paths, result.on_some_path = result.on_all_paths | copied, result.on_some_path | copied
            result.after_loops |= copied
        return result

    def _visit_load(self, load: Value) -> UninitialisedMask | None:
        assert isinstance(load, Inst)
        variable_mask = self.uninitialised[self.flow.reaching_definitions[load]]
        starts, leaves = (
            list_leaf_offsets(load.pointer, self._create_index_bounds_getter(load)),
            get_leaf_mask(load.type),
        )
        result = UninitialisedMask(leaves if starts else 0, 0, 0, 0, variable_mask.skipped_at)
        for start in starts:
            result.on_all_paths &= variable_mask.on_all_paths >> start
            result.on_some_path |= variable_mask.on_some_path >> start & leaves
            result.after_loops |= variable_mask.after_loops >> start & leaves
        result.skipped = variable_mask.skipped >> starts[0] & leaves if len(starts) == 1 else 0
        result.load, result.shift = load, 0
        if result.on_some_path:
            self.uninitialised_loads.setdefault(get_base_pointer(load.pointer), []).append(load)
        return result

    def _visit_use(self, inst: Value) -> UninitialisedMask | None:
        """Record a use, or return the uninitialised leaves of the result."""
        assert isinstance(inst, Inst)
        op, leaves = inst.op, get_leaf_mask(inst.type)
        operands = [
            (index, self.uninitialised[arg]) for index, arg in enumerate(inst.args) if arg in self.uninitialised
        ]
        operands = [(index, mask) for index, mask in operands if mask.load]
        if op is ops.SELECT or (inst.type is BOOL and op in (ops.AND, ops.OR)):
            operands = [(index, mask) for index, mask in operands if index == 0]
        elif op is ops.TENSOR_LOAD:  # the fallback matrix matters only where the view clips
            operands = [(index, mask) for index, mask in operands if inst.args[index] is not inst.fallback]
        if not operands:
            return None
        index, mask = operands[0]
        source = inst.args[index]
        if op is ops.EXTRACT:
            start = get_leaf_offset(source.type, inst.component_index)
            result = mask.map_masks(lambda mask: mask >> start & leaves)
            result.shift = None if mask.shift is None else mask.shift + start
            return result
        if op is ops.CONSTRUCT:
            on_all_paths = sum(
                operand.on_all_paths << get_leaf_offset(inst.type, position) for position, operand in operands
            )
            result = UninitialisedMask(on_all_paths, on_all_paths, on_all_paths)
            result.load = mask.load
            return result
        is_local = op is ops.STORE and get_base_pointer(inst.pointer).op is ops.VAR
        if is_local and source.op in (ops.LOAD, ops.EXTRACT, ops.CONSTRUCT):
            return None
        if op.is_elementwise and not isinstance(inst.type, CoopMat) and leaves == get_leaf_mask(source.type):
            return max((mask for _, mask in operands), key=lambda mask: (mask.on_all_paths, mask.after_loops))
        for position, operand in operands:
            if operand.after_loops and (
                op is not ops.INDEX or position or operand.on_all_paths == get_leaf_mask(source.type)
            ):
                self.uses.append((inst, operand))
        return None
