"""Allocates the shared memory that lowering adds. Its contents are live only within one operation."""

from coopdsl.diagnostics import create_error
from coopdsl.diagnostics.source import Span
from coopdsl.ir import Global, Inst, Module, Value, get_pointer_type, make_uint, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, GlobalKind, MemoryScope
from coopdsl.ir.layout import get_type_layout, round_up
from coopdsl.ir.types import STD430, U32, Type, make_array_type, make_pointer_type
from coopdsl.lowering.layouts import CHUNK_BYTES
from coopdsl.target.matrix_support import MatrixSupport


def get_byte_size(type: Type) -> int:
    return get_type_layout(type, STD430).size


def count_free_shared_bytes(device: MatrixSupport) -> int:
    declared_bytes = sum(
        round_up(get_byte_size(get_pointer_type(variable).pointee), CHUNK_BYTES)
        for variable in device.module.globals
        if variable.kind is GlobalKind.SHARED
    )
    return device.profile.shared_bytes - declared_bytes


class SharedAllocation:
    """One shared array. At subgroup scope each subgroup has a slice, which starts at `base` for every operation."""

    def __init__(self, element: Type, slice_count: int, base: Inst | None, span: Span) -> None:
        self.element_type = element
        self.slice_count = slice_count
        self.base = base
        self.length = 0
        self.variable = Global(
            GlobalKind.SHARED,
            f"scratch_{element}",
            make_pointer_type(make_array_type(element, None), AddressSpace.SHARED),
            span,
        )

    @property
    def byte_size(self) -> int:
        return self.length * get_byte_size(self.element_type) * self.slice_count


class SharedMemoryAllocator:
    """SPIR-V cannot overlay arrays of different types, so each type and scope has its own.

    Operations that alternate between two banks need no barrier before they overwrite each other's data.
    """

    def __init__(
        self,
        device: MatrixSupport,
        prologue: Builder,
        available_bytes: int,
        max_allocation_count: int,
        budget_scale: float,
    ) -> None:
        self.device = device
        self.prologue = prologue
        self.available_bytes = available_bytes
        self.max_allocation_count = max_allocation_count
        self.budget_scale = budget_scale  # scales every operation's budget
        self.allocations: dict[tuple[Type, MemoryScope, int], SharedAllocation] = {}

    @property
    def allocated_bytes(self) -> int:
        return sum(allocation.byte_size for allocation in self.allocations.values())

    def get_scopes(self) -> dict[Value, MemoryScope]:
        return {allocation.variable: scope for (_, scope, _), allocation in self.allocations.items()}

    def _count_slices(self, scope: MemoryScope) -> int:
        return self.device.invocation_count // self.device.get_scope_size(scope)

    def get_available_bytes(self, element: Type, scope: MemoryScope, fraction: float, bank: int = 0) -> int:
        """Return one operation's budget per slice: `fraction` of the total, less a reserve for later allocations."""
        allocation = self.allocations.get((element, scope, bank))
        current_bytes = allocation.byte_size if allocation else 0
        later_count = max(0, self.max_allocation_count - len(self.allocations) - (allocation is None))
        spare_bytes = (
            self.available_bytes
            - self.allocated_bytes
            - later_count * self.available_bytes // (4 * self.max_allocation_count)
        )
        budget = int(self.available_bytes * fraction * self.budget_scale)
        return max(current_bytes, min(current_bytes + spare_bytes, budget)) // self._count_slices(scope)

    def reserve_array(
        self, element: Type, scope: MemoryScope, length: int, span: Span, bank: int = 0
    ) -> SharedAllocation:
        if (element, scope, bank) not in self.allocations:
            slice_count, base = self._count_slices(scope), None
            if slice_count > 1:
                subgroup = self.prologue.emit_op(ops.BUILTIN, U32, [], Builtin.SUBGROUP_ID)
                base = self.prologue.append_op(ops.MUL, U32, [subgroup, make_uint(0)])
            self.allocations[element, scope, bank] = SharedAllocation(element, slice_count, base, span)
        allocation = self.allocations[element, scope, bank]
        allocation.length = max(allocation.length, round_up(length, max(1, CHUNK_BYTES // get_byte_size(element))))
        if self.allocated_bytes > self.available_bytes:
            profile = self.device.profile
            message = f"lowering this for `{profile.name}` needs {self.allocated_bytes:,} bytes of shared memory"
            message += f", and {max(0, self.available_bytes):,} are free"
            help_text = (
                "use smaller matrices, "
                + "fewer subgroups, " * (scope is MemoryScope.SUBGROUP)
                + "or less `groupshared` memory"
            )
            raise create_error(
                "shared-memory", message, span, notes=[f"the device has {profile.shared_bytes:,}"], help=help_text
            )
        return allocation

    def declare_globals(self, module: Module) -> None:
        """The sizes are known only once every operation has been lowered."""
        for allocation in self.allocations.values():
            allocation.variable.type = make_pointer_type(
                make_array_type(allocation.element_type, allocation.length * allocation.slice_count),
                AddressSpace.SHARED,
            )
            module.globals.append(allocation.variable)
            if allocation.base:
                allocation.base.right = make_uint(allocation.length)
