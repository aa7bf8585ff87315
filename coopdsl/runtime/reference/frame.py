"""The execution state of lockstep invocations: a batch of workgroups, or the elements of a callback."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coopdsl.diagnostics import Diagnostic, Label, RunError
from coopdsl.ir import Block, Const, Global, Inst, Value, get_base_pointer, get_pointer_type, ops, types
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.ops import Op
from coopdsl.runtime.reference.clocks import BY_INVOCATION, BY_SUBGROUP, BY_WORKGROUP, KIND_BITS
from coopdsl.runtime.reference.dispatch import Dispatch, get_source_locations
from coopdsl.runtime.reference.values import (
    FULL_MASK,
    UNINITIALISED,
    LaneArray,
    LaneIndex,
    LaneValue,
    ValueTree,
    append_axes,
    evaluate_constant,
    get_element,
    prune_poison,
    view_as_unsigned,
)

type Handler = Callable[[Frame, Inst], ValueTree]
type HandlerFactory = Callable[[Dispatch, Inst], Handler]
HANDLER_FACTORIES: dict[Op, HandlerFactory] = {}
ACCESS_KIND_BY_SCOPE = frozendict(
    {None: BY_INVOCATION, MemoryScope.SUBGROUP: BY_SUBGROUP, MemoryScope.WORKGROUP: BY_WORKGROUP}
)
SCOPE_AXES = frozendict({MemoryScope.SUBGROUP: (2,), MemoryScope.WORKGROUP: (1, 2)})
SCOPE_NAMES = frozendict({MemoryScope.SUBGROUP: "subgroup", MemoryScope.WORKGROUP: "workgroup"})

# A poison tag packs the id of the uninitialised read, the reading invocation and the element index.
_ELEMENT_INDEX_BITS, _READER_BITS = 26, 17
NO_ELEMENT_INDEX = (1 << _ELEMENT_INDEX_BITS) - 1


def register_handler_factory(*opcodes: Op) -> Callable[[HandlerFactory], HandlerFactory]:
    """Register a factory that builds a specialised handler once for each instruction. Frequent ops use this."""

    def add_factory(factory: HandlerFactory) -> HandlerFactory:
        HANDLER_FACTORIES.update(dict.fromkeys(opcodes, factory))
        return factory

    return add_factory


def register_handler(*opcodes: Op) -> Callable[[Handler], Handler]:
    def add_handler(handler: Handler) -> Handler:
        register_handler_factory(*opcodes)(lambda dispatch, inst: handler)
        return handler

    return add_handler


class ValueTable(dict[Value, Any]):
    def __init__(self, constants: dict[Value, ValueTree]) -> None:
        self.constants = constants

    def __missing__(self, value: Value) -> ValueTree:
        if value not in self.constants:
            assert isinstance(value, Const), value
            self.constants[value] = evaluate_constant(value)
        return self.setdefault(value, self.constants[value])


class Frame:
    """The values and the execution mask of a set of lockstep invocations.

    `mask` selects the active invocations. It is replaced, never mutated, and is valid only while `is_running`.
    `invocation_ids` holds each invocation's index in the dispatch. In a callback, the last lane axis indexes a matrix's
    elements, and `outer` is the enclosing frame with the function that maps its arrays to those elements.
    """

    def __init__(self, dispatch: Dispatch, first_group: int, invocation_ids: LaneArray) -> None:
        self.dispatch = dispatch
        self.first_group = first_group
        self.invocation_ids = invocation_ids
        self.shape: tuple[int, ...] = invocation_ids.shape
        self.batch = slice(first_group, first_group + self.shape[0])
        self.group_index = np.arange(self.shape[0]).reshape(-1, 1, 1)
        self.values = ValueTable(dispatch.constants)
        self.launched_mask = self.mask = FULL_MASK
        self.is_running = True
        self.exit_masks: dict[Inst, LaneArray] = {}
        self.shared_variables: dict[Value, Any] = {}
        self.outer: tuple[Frame, Callable[[LaneArray], LaneArray]] | None = None
        self._accessors: dict[MemoryScope | None, LaneArray] = {}
        self._last_converged: tuple[LaneArray, MemoryScope] | None = None

    def execute_block(self, block: Block) -> None:
        dispatch = self.dispatch
        handlers = dispatch.handlers_by_block.get(id(block))
        if handlers is None:
            handlers = [
                (inst, HANDLER_FACTORIES[inst.op](dispatch, inst))
                for inst in block
                if inst in dispatch.analysis.live_instructions
            ]
            dispatch.handlers_by_block[id(block)] = handlers
        values = self.values
        for inst, handler in handlers:
            values[inst] = handler(self, inst)
            if not self.is_running:
                return

    def get_accessor_ids(self, scope: MemoryScope | None) -> LaneArray:
        """Return the accessor bits of an access record, for each invocation or each instance of `scope`."""
        if scope not in self._accessors:
            self._accessors[scope] = (
                select_first_invocation(self.invocation_ids, scope) << KIND_BITS | ACCESS_KIND_BY_SCOPE[scope]
            )
        return self._accessors[scope]

    def count_active(self, scope: MemoryScope | None = None) -> int:
        """Return the number of active invocations, or of active instances of `scope`."""
        return int(
            np.broadcast_to(self.get_scope_mask(scope), select_first_invocation(self.invocation_ids, scope).shape).sum()
        )

    # Faults

    def find_first_active(self, condition: LaneArray, active: LaneArray | None = None) -> LaneIndex | None:
        """Return the first index at which `condition` holds for an active invocation, or None."""
        if not np.count_nonzero(condition):
            return None
        condition = condition & append_axes(self.mask if active is None else active, condition.ndim)
        return tuple(map(int, np.unravel_index(condition.argmax(), condition.shape))) if condition.any() else None

    def describe_invocation(self, index: LaneIndex, scope: MemoryScope | None = None) -> str:
        return self.dispatch.describe_invocation(int(get_element(self.invocation_ids, index)), scope)

    def report_fault(
        self,
        rule: str,
        inst: Inst,
        message: str,
        label: str = "",
        *,
        labels: Sequence[Label] = (),
        notes: Sequence[str] = (),
        help: str = "",
    ) -> None:
        """Raise RunError, unless `rule` is suppressed at `inst`."""
        if not self.dispatch.is_suppressed(rule, inst):
            (span, *calls), entry = get_source_locations(inst), self.dispatch.analysis.module.entry.span
            labels = [*labels, *((call, "called from here") for call in calls if call != entry)]
            raise RunError([Diagnostic(rule, message, span, label=label, labels=labels, notes=notes, help=help)])

    # Uninitialised values. A read yields poison, which faults only when it is output or affects control or addressing.

    def poison_uninitialised(
        self, inst: Inst, poison: LaneArray, active: LaneArray, element_index: LaneArray | int = NO_ELEMENT_INDEX
    ) -> LaneArray | None:
        """Return the poison of a read by `inst`: the storage's `poison`, with a tag in place of `UNINITIALISED`."""
        if not poison.any():
            return None
        poison = poison * append_axes(active, poison.ndim)
        is_uninitialised = poison == UNINITIALISED
        if not is_uninitialised.any():
            return prune_poison(poison)
        if self.dispatch.is_suppressed("uninitialised", inst):
            return prune_poison(np.where(is_uninitialised, 0, poison))
        read_id = self.dispatch.uninitialised_read_ids.setdefault(inst, len(self.dispatch.uninitialised_read_ids) + 1)
        readers = self.invocation_ids[:1] % self.dispatch.padded_invocation_count
        readers = append_axes(readers[:, : poison.shape[1], : poison.shape[2]], poison.ndim)
        tags = (read_id << _READER_BITS | readers) << _ELEMENT_INDEX_BITS | np.minimum(element_index, NO_ELEMENT_INDEX)
        return np.where(is_uninitialised, tags, poison)

    def require_initialised(self, inst: Inst, value: LaneValue, use: str, active: LaneArray | None = None) -> LaneArray:
        """Return `value.data`, and report a fault if it is poisoned in an active invocation. `use` labels `inst`."""
        index = None if value.poison is None else self.find_first_active(value.poison != 0, active)
        if index is None or self.dispatch.is_suppressed("uninitialised", inst):
            return value.data
        assert value.poison is not None
        read_and_reader, element_index = divmod(int(get_element(value.poison, index)), 1 << _ELEMENT_INDEX_BITS)
        read = list(self.dispatch.uninitialised_read_ids)[(read_and_reader >> _READER_BITS) - 1]
        reader = read_and_reader % (1 << _READER_BITS) if element_index != NO_ELEMENT_INDEX else None
        group_start = (self.first_group + index[0]) * self.dispatch.padded_invocation_count
        invocation = (
            self.describe_invocation(index)
            if reader is None
            else self.dispatch.describe_invocation(group_start + reader)
        )
        if read.op is ops.WAVE_SHUFFLE:
            message, help_text = (
                f"from lane {element_index}, which is not running",
                "the lane that is read must be active",
            )
        else:
            description = (
                describe_pointer(read.pointer)
                if element_index == NO_ELEMENT_INDEX
                else f"element {element_index} of {describe_pointer(get_base_pointer(read.pointer))}"
            )
            message, help_text = f"{description} before anything is written there", "initialise it before the read"
            help_text += ", and put a barrier between the write and the read" * (
                get_pointer_type(read.pointer).space is AddressSpace.SHARED
            )
        use_span = get_source_locations(inst)[0]
        self.report_fault(
            "uninitialised",
            read,
            f"{invocation} reads {message}",
            "this is uninitialised",
            labels=[(use_span, f"and here it {use}")] if use_span != get_source_locations(read)[0] else [],
            help=help_text,
        )
        return value.data

    # Scopes

    def get_scope_mask(self, scope: MemoryScope | None) -> LaneArray:
        """Return the mask of the instances of `scope` that have an active invocation."""
        if not scope or self.mask is FULL_MASK:
            return self.mask
        return np.asarray(self.mask.any(axis=SCOPE_AXES[scope], keepdims=True))

    def require_convergence(self, inst: Inst, scope: MemoryScope, description: str = "this matrix operation") -> None:
        """Report a fault if only some invocations of an instance of `scope` are active."""
        if self.mask is FULL_MASK or (
            self._last_converged and self._last_converged[0] is self.mask and self._last_converged[1] <= scope
        ):
            return
        # A subgroup-scope matrix needs every lane, even in a partial subgroup. A barrier needs only launched lanes.
        expected = FULL_MASK if scope is MemoryScope.SUBGROUP and inst.op is not ops.BARRIER else self.launched_mask
        inactive_index = self.find_first_active(expected & ~self.mask, self.get_scope_mask(scope))
        if inactive_index is None:
            if self.launched_mask is FULL_MASK:
                self._last_converged = self.mask, scope
            return
        instance = inactive_index[: SCOPE_AXES[scope][0]]
        instance_mask = np.broadcast_to(self.mask, self.shape)[instance]
        total = np.broadcast_to(expected, self.shape)[instance].sum()
        active_index = instance + tuple(np.unravel_index(instance_mask.argmax(), instance_mask.shape))
        note = f"{self.describe_invocation(inactive_index)} has returned, or has taken another branch"
        if not get_element(self.launched_mask, inactive_index):
            note = f"the workgroup's size, {self.dispatch.invocation_count}, is not a multiple of the subgroup's"
        self.report_fault(
            "divergent",
            inst,
            f"only {instance_mask.sum()} of the {total} invocations of "
            f"{self.describe_invocation(inactive_index, scope)} reach {description}",
            f"{self.describe_invocation(active_index)} is here",
            notes=[note],
            help=f"every invocation of the {SCOPE_NAMES[scope]} must reach it together",
        )

    def require_uniform(self, inst: Inst, data: LaneArray, scope: MemoryScope, description: str) -> LaneArray:
        """Return one value of `data` for each instance of `scope`, and report a fault if it varies within one."""
        if data.shape[2] == 1 and (scope is MemoryScope.SUBGROUP or data.shape[1] == 1):
            return data
        first = select_first_invocation(data, scope)
        if self.mask is not FULL_MASK and not select_first_invocation(self.mask, scope).all():
            first = self._select_first_active(data, scope)
        if (index := self.find_first_active(view_as_unsigned(data) != view_as_unsigned(first))) is not None:
            scope_name = SCOPE_NAMES[scope]
            first_value, other_value = (get_element(array, index).item() for array in (first, data))
            self.report_fault(
                "varying-operand",
                inst,
                f"{description} differs within a {scope_name}: it is {other_value} in "
                f"{self.describe_invocation(index)}, but {first_value} in the {scope_name}'s first invocation",
                help=f"a matrix operation's operands must be the same throughout its {scope_name}",
            )
        return first

    def get_uniform_operand(self, inst: Inst, operand: Value, scope: MemoryScope, description: str) -> LaneArray:
        """Return an integer `operand` as int64, checking that it is initialised and uniform within `scope`."""
        data = self.require_initialised(inst, self.values[operand], f"is {description}")
        return self.require_uniform(inst, data, scope, description).astype(np.int64)

    def _select_first_active(self, data: LaneArray, scope: MemoryScope) -> LaneArray:
        shape = (self.shape[0], self.shape[1] if scope is MemoryScope.SUBGROUP else 1, -1)
        leader = np.broadcast_to(self.mask, self.shape).reshape(shape).argmax(axis=2)
        broadcast = np.broadcast_to(data, self.shape + data.shape[3:]).reshape(shape + data.shape[3:])
        return np.take_along_axis(broadcast, append_axes(leader, data.ndim), axis=2)


def select_first_invocation(data: LaneArray, scope: MemoryScope | None) -> LaneArray:
    """Return the value of `data` in the first invocation of each instance of `scope`."""
    return data if not scope else data[:, :, :1] if scope is MemoryScope.SUBGROUP else data[:, :1, :1]


def describe_pointer(pointer: Value) -> str:
    """Describe the target of `pointer` for a diagnostic: `items[].key`, or the variable's name."""
    path = ""
    while pointer.op in (*ops.ADDRESSING, ops.BUFFER_DATA, ops.INDEX, ops.EXTRACT):
        if pointer.op is ops.MEMBER:
            struct = get_pointer_type(pointer.base).pointee
            assert isinstance(struct, types.Struct)
            path = f".{struct.fields[pointer.component_index].name}{path}"
        elif pointer.op is ops.ELEMENT and path:
            path = f"[]{path}"
        pointer = pointer.args[0]  # each of these ops derives its result from its first operand
    name = pointer.variable_name if pointer.op is ops.VAR else getattr(pointer, "name", "")
    if not name or (isinstance(pointer, Global) and pointer.is_implicit):
        name, path = path.lstrip("[]."), ""
    if name:
        return f"`{name}{path}`"
    return "a matrix" if types.contains_type(get_pointer_type(pointer).pointee, types.CoopMat) else "a variable"
