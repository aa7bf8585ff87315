"""Finds the shared variables that may have conflicting accesses between one barrier and the next."""

from collections.abc import Callable, Hashable
from enum import Enum, auto
from math import prod

from coopdsl.analysis.data_flow import Phi
from coopdsl.analysis.uniformity import Uniformity
from coopdsl.ir import Block, Inst, Module, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.enums import AddressSpace, MemoryScope


class AccessKind(Enum):
    READ = auto()
    WRITE = auto()
    ATOMIC = auto()


ACCESS_KINDS = frozendict(
    {
        ops.LOAD: AccessKind.READ,
        ops.MAT_LOAD: AccessKind.READ,
        ops.STORE: AccessKind.WRITE,
        ops.MAT_STORE: AccessKind.WRITE,
        ops.ATOMIC: AccessKind.ATOMIC,
    }
)
_LINEAR_OPS = (*ops.ADDRESSING, ops.ADD, ops.MUL, ops.SHL, ops.CONVERT)
_MAX_STAGE_DEPTH = 4

type Stage = frozenset[Hashable]


class SharedMemoryHazards:
    def __init__(self, module: Module, uniformity: Uniformity) -> None:
        self.uniformity = uniformity
        self.is_one_subgroup = prod(module.get_workgroup_size()) <= (uniformity.subgroup_size or 1)
        self.barriers: list[Inst] = []
        self._events: list[tuple[Inst, bool]] = []  # true if the event is in the loop's next iteration
        self._optional_events: set[Inst] = set()  # in the only arm of an `if` that has a barrier
        self._loops_with_barriers: set[Inst] = set()
        self._collect_events(module.entry.body)

    def find_unordered_variables(self) -> set[Value]:
        """Stages are expensive to compute, so they are compared only if there are conflicts without them."""
        event_sequences = [self._events]
        if self._optional_events:
            event_sequences.append(
                [
                    (inst, False)
                    for inst, is_next_iteration in self._events
                    if not is_next_iteration and inst not in self._optional_events
                ]
            )
        return {
            variable
            for events in event_sequences
            for variable in self._find_conflicts(events, lambda _: frozenset())
            and self._find_conflicts(events, self._get_stage)
        }

    def _collect_events(self, block: Block) -> None:
        """Append accesses and barriers in program order. Repeat a loop's accesses up to its first barrier."""
        events = self._events
        for inst in block:
            if inst.blocks:
                start = len(events)
                barrier_blocks = []
                for inner in inst.blocks:
                    first, barriers = len(events), len(self.barriers)
                    self._collect_events(inner)
                    barrier_blocks += [(inner, events[first:])] * (len(self.barriers) > barriers)
                if (
                    inst.op is ops.IF
                    and len(barrier_blocks) == 1
                    and any(nested.op is ops.BARRIER for nested in barrier_blocks[0][0])
                ):
                    self._optional_events.update(access for access, _ in barrier_blocks[0][1])
                elif inst.op is ops.LOOP:
                    end = next(
                        (index for index in range(start, len(events)) if events[index][0].op is ops.BARRIER), None
                    )
                    if end is not None:
                        self._loops_with_barriers.add(inst)
                        events += [(access, True) for access, _ in events[start:end]]
            elif inst.op in ACCESS_KINDS:
                if get_pointer_type(inst.pointer).space is AddressSpace.SHARED:
                    events.append((inst, False))
            elif inst.op is ops.BARRIER and inst.barrier.waits and inst.barrier.orders_shared:
                self.barriers.append(inst)
                if inst.barrier.scope is not MemoryScope.SUBGROUP or self.is_one_subgroup:
                    events.append((inst, False))

    def _find_conflicts(self, events: list[tuple[Inst, bool]], get_stage: Callable[[Value], Stage]) -> set[Value]:
        """Accesses are disjoint if they use different stages in one iteration, or one stage in successive ones."""
        conflicts: set[Value] = set()
        seen: dict[Value, dict[tuple[AccessKind, Stage, bool], set[Value]]] = {}
        for inst, is_next_iteration in events:
            if inst.op is ops.BARRIER:
                seen.clear()
                continue
            pointer, kind = inst.pointer, ACCESS_KINDS[inst.op]
            if (root := get_base_pointer(pointer)) in conflicts:
                continue
            # Assume that one non-uniform pointer gives each invocation a distinct address.
            is_private = inst.op in (ops.LOAD, ops.STORE) and not self.uniformity.is_uniform(
                pointer, MemoryScope.WORKGROUP
            )
            location, stage, earlier = pointer if is_private else inst, get_stage(pointer), seen.setdefault(root, {})
            for (other_kind, other_stage, other_is_next_iteration), locations in earlier.items():
                is_disjoint = (
                    stage and other_stage and (stage == other_stage) != (is_next_iteration == other_is_next_iteration)
                )
                if other_kind is not kind and not is_disjoint and len(locations) > (location in locations):
                    conflicts.add(root)
            earlier.setdefault((kind, stage, is_next_iteration), set()).add(location)
        return conflicts

    def _get_stage(self, pointer: Value) -> Stage:
        """Return the address terms that change between barriers, such as the index of a double buffer."""
        terms, seen, stage = [pointer], {pointer}, set()
        for term in map(self.uniformity.flow.get_definition, terms):
            if term.op in _LINEAR_OPS:
                terms += [arg for arg in term.args if arg not in seen]
                seen.update(term.args)
            else:
                key, is_loop_variant = self._get_expression_key(term, _MAX_STAGE_DEPTH)
                if is_loop_variant and self.uniformity.is_uniform(term, MemoryScope.WORKGROUP):
                    stage.add(key)
        return frozenset(stage)

    def _get_expression_key(self, value: Value, depth: int) -> tuple[Hashable, bool]:
        """Return a structural key for `value`, and whether a loop that has a barrier changes it."""
        value = self.uniformity.flow.get_definition(value)
        if not depth or not value.op or not value.op.is_elementwise:
            return value, isinstance(value, Phi) and value.loop in self._loops_with_barriers
        operand_keys = [self._get_expression_key(arg, depth - 1) for arg in value.args]
        return (value.op, *operand_keys), any(is_loop_variant for _, is_loop_variant in operand_keys)
