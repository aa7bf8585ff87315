"""The builder that lowering emits with: loops over a layout's vectors and fragments, and barriers."""

from collections.abc import Iterator
from contextlib import contextmanager

from coopdsl.ir import Block, Inst, Value, bits, make_uint, make_zero, ops
from coopdsl.ir.attributes import Barrier, Builtin, LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.types import U32, VOID, CoopMat, get_component_type
from coopdsl.lowering.index_expressions import IndexBuilder, IndexExpression
from coopdsl.lowering.layout_assignment import LayoutAssignment
from coopdsl.lowering.layouts import BlockedLayout, DistributedMatrix, FragmentLayout, Layout
from coopdsl.lowering.shared_allocator import SharedMemoryAllocator
from coopdsl.lowering.unrolling import UnrollPolicy

_CHUNKS_PER_BANK_ROW = 8  # 16-byte chunks in one row of shared memory's banks


def spread_lines_over_banks(line: IndexExpression, line_count: int, chunks_per_line: int) -> IndexExpression:
    """Permute the lines, so that adjacent invocations access different banks of a padded `SharedTile`."""
    if chunks_per_line not in (2, 4) or line_count % _CHUNKS_PER_BANK_ROW:
        return line
    lines_per_group, line_in_group = _CHUNKS_PER_BANK_ROW // chunks_per_line, line % _CHUNKS_PER_BANK_ROW
    return line - line_in_group + line_in_group % lines_per_group * chunks_per_line + line_in_group // lines_per_group


class LoweringBuilder(IndexBuilder):
    def __init__(self, assignment: LayoutAssignment, shared_bytes: int, budget_scale: float) -> None:
        super().__init__(Block())
        self.assignment = assignment
        self.device = assignment.device
        self.prologue = Builder(Block(), self.device.module.entry.span)
        self.setup_block = Block()  # runs once, after the prologue
        max_allocation_count = len({(type.element, type.scope) for type in assignment.types}) + 1
        self.allocator = SharedMemoryAllocator(
            self.device, self.prologue, shared_bytes, max_allocation_count, budget_scale
        )
        self.coordinate_fragments: dict[CoopMat, tuple[Value, Value]] = {}
        # The barrier after which a multiply-add's operands are in shared memory.
        self.staging_barriers: dict[Inst, tuple[Block, Inst]] = {}
        self.barrier_count = 0
        self.release_barriers: dict[Inst, frozenset[Value]] = {}
        self._builtins: dict[Builtin, Value] = {}
        self._unroll_policy = UnrollPolicy("slow_unrolling" in self.device.profile.quirks)

    def get_builtin(self, name: Builtin) -> IndexExpression:
        if name not in self._builtins:
            self._builtins[name] = self.prologue.emit_op(ops.BUILTIN, U32, [], name)
        return IndexExpression(self, self._builtins[name])

    def get_invocation_index(self, scope: MemoryScope) -> IndexExpression:
        if scope is MemoryScope.SUBGROUP and "wrong_subgroup_invocation_id" in self.device.profile.quirks:
            return self.get_builtin(Builtin.LOCAL_INVOCATION_INDEX) % self.device.subgroup_size
        return self.get_builtin(
            Builtin.SUBGROUP_LOCAL_INVOCATION_ID if scope is MemoryScope.SUBGROUP else Builtin.LOCAL_INVOCATION_INDEX
        )

    def emit_control_barrier(self, scope: MemoryScope) -> Inst:
        self.barrier_count += 1
        return self.append_op(ops.BARRIER, VOID, [], Barrier(scope, orders_shared=True))

    def emit_release_barrier(self, scope: MemoryScope, *allocations: Value) -> None:
        """Emit a barrier that only protects the next access to `allocations`; see `remove_redundant_barriers`."""
        self.release_barriers[self.emit_control_barrier(scope)] = frozenset(allocations)

    def create_matrix(self, type: CoopMat, layout: Layout, value: Value | None = None) -> DistributedMatrix:
        return DistributedMatrix(type, layout, self.create_variable(layout.get_storage_type(type), "", value))

    # Control

    @contextmanager
    def emit_loop(self, count: int, indexes_registers: bool = True) -> Iterator[IndexExpression]:
        """Emit a loop of `count` iterations. One that `indexes_registers` is marked for unrolling if it is small."""
        if count == 1:
            yield self.create_index(0)
            return
        with self.create_counted_loop(make_uint(count), hint=LoopHint.DONT_UNROLL) as index:
            yield IndexExpression(self, index)
        if indexes_registers:
            self._unroll_policy.mark_if_within_budget(self.block[-1], count)

    @contextmanager
    def emit_distributed_loop(self, count: int, scope: MemoryScope) -> Iterator[IndexExpression]:
        """Emit a loop whose `count` iterations are distributed over the invocations of `scope`."""
        size = self.device.get_scope_size(scope)
        with self.emit_loop(-(-count // size), indexes_registers=False) as iteration:
            index = iteration * size + self.get_invocation_index(scope)
            with self.emit_if(index < count if count % size else self.create_boolean(True)):
                yield index

    # Blocked layouts

    def compute_vector_origin(
        self, type: CoopMat, layout: BlockedLayout, slot: IndexExpression
    ) -> tuple[IndexExpression, IndexExpression, IndexExpression]:
        """Return the first row and column of this invocation's vector in `slot`, and whether that vector exists."""
        line_count, line_length = (type.columns, type.rows) if layout.is_column_major else (type.rows, type.columns)
        vectors_per_line = line_length // layout.vector_width
        vector_index = slot * layout.invocation_count + self.get_invocation_index(type.scope)
        major_index, minor_index = (
            vector_index // vectors_per_line,
            vector_index % vectors_per_line * layout.vector_width,
        )
        if (group := layout.line_group) > 1:
            patch = slot // group * layout.invocation_count + self.get_invocation_index(type.scope)
            major_index = patch % (line_count // group) * group + slot % group
            minor_index = patch // (line_count // group) * layout.vector_width
        elif layout.vector_width > 1:
            major_index = spread_lines_over_banks(major_index, line_count, vectors_per_line)
        is_present = (
            vector_index < layout.count_vectors(type)
            if layout.count_vectors(type) % layout.invocation_count
            else self.create_boolean(True)
        )
        return (
            (minor_index, major_index, is_present) if layout.is_column_major else (major_index, minor_index, is_present)
        )

    @contextmanager
    def iterate_vectors(
        self, type: CoopMat, layout: BlockedLayout
    ) -> Iterator[tuple[IndexExpression, IndexExpression, IndexExpression]]:
        """Yield the slot, row and column of each of this invocation's vectors."""
        with self.emit_loop(layout.count_slots(type)) as slot:
            row, column, is_present = self.compute_vector_origin(type, layout, slot)
            with self.emit_if(is_present):
                yield slot, row, column

    @contextmanager
    def iterate_elements(
        self, type: CoopMat, layout: BlockedLayout
    ) -> Iterator[tuple[tuple[IndexExpression, IndexExpression], IndexExpression, IndexExpression]]:
        """Yield the register index, row and column of each of this invocation's elements."""
        with self.iterate_vectors(type, layout) as (slot, row, column), self.emit_loop(layout.vector_width) as step:
            yield ((slot, step), row + step, column) if layout.is_column_major else ((slot, step), row, column + step)

    def get_register_pointer(
        self, matrix: DistributedMatrix, register_index: tuple[IndexExpression, IndexExpression]
    ) -> Value:
        return self.access_element(
            self.access_element(matrix.variable, register_index[0].value), register_index[1].value
        )

    def allocate_matrix(self, type: CoopMat, layout: Layout) -> DistributedMatrix:
        """Create storage to fill. Unused slots are zeroed, so that copying it reads nothing uninitialised."""
        is_ragged = isinstance(layout, BlockedLayout) and layout.count_vectors(type) % layout.invocation_count
        return self.create_matrix(type, layout, make_zero(layout.get_storage_type(type)) if is_ragged else None)

    def repack_matrix(self, matrix: DistributedMatrix, is_packed: bool) -> DistributedMatrix:
        layout = matrix.layout
        if not isinstance(layout, BlockedLayout) or layout.is_packed == is_packed:
            return matrix
        result = self.create_matrix(matrix.type, layout._replace(is_packed=is_packed))
        with self.emit_loop(layout.count_slots(matrix.type)) as slot:
            vector = self.emit_load(self.access_element(matrix.variable, slot.value))
            reinterpreted = bits.reinterpret_bits(
                self, vector, get_component_type(result.layout.get_storage_type(matrix.type))
            )
            self.emit_store(self.access_element(result.variable, slot.value), reinterpreted)
        return result

    # Fragment layouts

    def compute_grid_origin(self, layout: FragmentLayout) -> tuple[IndexExpression, IndexExpression]:
        """Return the first row and column of this subgroup's grid of fragments."""
        subgroup = (
            self.get_builtin(Builtin.SUBGROUP_ID)
            if layout.subgroup_row_count * layout.subgroup_column_count > 1
            else self.create_index(0)
        )
        subgroup_row = (
            subgroup // layout.subgroup_column_count if layout.subgroup_row_count > 1 else self.create_index(0)
        )
        top = subgroup_row * (layout.row_count * layout.fragment_rows)
        left = subgroup % layout.subgroup_column_count * (layout.column_count * layout.fragment_columns)
        return top, left

    @contextmanager
    def iterate_fragments(
        self, layout: FragmentLayout
    ) -> Iterator[tuple[IndexExpression, IndexExpression, IndexExpression]]:
        """Yield the index, row and column of each of this subgroup's fragments."""
        top, left = self.compute_grid_origin(layout)
        with self.emit_loop(layout.row_count * layout.column_count) as index:
            yield (
                index,
                top + index // layout.column_count * layout.fragment_rows,
                left + index % layout.column_count * layout.fragment_columns,
            )

    def get_fragment_pointer(self, matrix: DistributedMatrix, index: IndexExpression) -> Value:
        is_single = isinstance(matrix.layout.get_storage_type(matrix.type), CoopMat)
        return matrix.variable if is_single else self.access_element(matrix.variable, index.value)
