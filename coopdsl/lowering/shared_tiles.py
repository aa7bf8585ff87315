"""Moves elements between invocations through shared memory, one tile of the matrix at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from math import lcm

from coopdsl.ir import Value, make_uint, make_zero, ops
from coopdsl.ir.attributes import MatrixAccess
from coopdsl.ir.enums import MemoryScope
from coopdsl.ir.layout import round_up
from coopdsl.ir.types import VOID, CoopMat, Type
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import (
    CHUNK_BYTES,
    CHUNK_TYPE,
    BlockedLayout,
    DistributedMatrix,
    FragmentLayout,
    Layout,
    SplatMatrix,
    choose_blocked_layout,
    get_matrix_layout,
    is_row_split,
    view_subgroup_slice,
)
from coopdsl.lowering.shared_allocator import get_byte_size
lazy from coopdsl.lowering.packed_words import transpose_words

_TILE_BUDGET_FRACTION = 0.25  # of free shared memory, for an operation that can work in smaller tiles
type ElementFunction = Callable[[IndexExpression, IndexExpression], Value]


def _compute_pitch_bytes(line_bytes: int) -> int:
    return (-(-line_bytes // CHUNK_BYTES) | 1) * CHUNK_BYTES


def count_tile_bytes(type: CoopMat, is_column_major: bool) -> int:
    line_count, line_length = (type.columns, type.rows) if is_column_major else (type.rows, type.columns)
    return line_count * _compute_pitch_bytes(line_length * type.element.size)


class SharedTile:
    """A `height` x `width` submatrix in shared memory, whose first element is at row `top` and column `left`.

    The pitch is an odd number of 16-byte chunks, which spreads a fragment's rows over the banks. If `packed_type` is
    set, the storage is an array of those vectors of words, and only complete vectors and fragments can be moved.
    """

    def __init__(
        self,
        builder: LoweringBuilder,
        type: CoopMat,
        height: int,
        width: int,
        is_column_major: bool = False,
        packed_type: Type | None = None,
    ) -> None:
        self.builder = builder
        self.type = type
        self.height, self.width, self.is_column_major = height, width, is_column_major
        self.storage_type: Type = packed_type or type.element
        self.elements_per_unit = get_byte_size(self.storage_type) // type.element.size
        line_count, line_length = (width, height) if is_column_major else (height, width)
        self.pitch = _compute_pitch_bytes(line_length * type.element.size) // get_byte_size(self.storage_type)
        self.length = line_count * self.pitch
        self.top = self.left = builder.create_index(0)
        self.covers_matrix = True

    @property
    def byte_size(self) -> int:
        return self.length * get_byte_size(self.storage_type)

    def allocate_storage(self, start: int = 0, bank: int = 0) -> None:
        allocation = self.builder.allocator.reserve_array(
            self.storage_type, self.type.scope, start + self.length, self.builder.span, bank
        )
        self.variable = allocation.variable
        self.start = self.builder.create_index(allocation.base or 0) + start

    def get_element_pointer(self, row: IndexExpression, column: IndexExpression) -> Value:
        row, column = row - self.top, column - self.left
        major_index, minor_index = (column, row) if self.is_column_major else (row, column)
        return self.builder.access_element(
            self.variable, (self.start + major_index * self.pitch + minor_index // self.elements_per_unit).value
        )

    def is_in_tile(self, row: IndexExpression, column: IndexExpression) -> IndexExpression:
        if self.covers_matrix:
            return self.builder.create_boolean(True)
        return (row - self.top < self.height) & (column - self.left < self.width)

    def load_fragment(self, fragment: CoopMat, row: IndexExpression, column: IndexExpression) -> Value:
        operands = [self.get_element_pointer(row, column), self.builder.create_index(self.pitch).value]
        return self.builder.append_op(
            ops.MAT_LOAD, fragment, operands, MatrixAccess(get_matrix_layout(self.is_column_major))
        )

    def load_broadcast_fragment(
        self, fragment: CoopMat, row: IndexExpression, column: IndexExpression, is_column_major: bool
    ) -> Value:
        """Load with stride 0, so that every row (or column) of the fragment is the line at `row`, `column`."""
        return self.builder.append_op(
            ops.MAT_LOAD,
            fragment,
            [self.get_element_pointer(row, column), make_uint(0)],
            MatrixAccess(get_matrix_layout(is_column_major)),
        )

    def write_matrix(self, matrix: DistributedMatrix) -> None:
        builder, layout = self.builder, matrix.layout
        if isinstance(layout, FragmentLayout):
            with (
                builder.iterate_fragments(layout) as (index, row, column),
                builder.emit_if(self.is_in_tile(row, column)),
            ):
                operands = [
                    self.get_element_pointer(row, column),
                    builder.emit_load(builder.get_fragment_pointer(matrix, index)),
                    builder.create_index(self.pitch).value,
                ]
                builder.append_op(ops.MAT_STORE, VOID, operands, MatrixAccess(get_matrix_layout(self.is_column_major)))
        elif self.storage_type is not matrix.type.element and layout.is_column_major != self.is_column_major:
            self._write_transposed(matrix, layout)
        elif self.storage_type is CHUNK_TYPE:
            with (
                builder.iterate_vectors(matrix.type, layout) as (slot, row, column),
                builder.emit_if(self.is_in_tile(row, column)),
            ):
                builder.emit_store(
                    self.get_element_pointer(row, column),
                    builder.emit_load(builder.access_element(matrix.variable, slot.value)),
                )
        else:
            with (
                builder.iterate_elements(matrix.type, layout) as (register_index, row, column),
                builder.emit_if(self.is_in_tile(row, column)),
            ):
                builder.emit_store(
                    self.get_element_pointer(row, column),
                    builder.emit_load(builder.get_register_pointer(matrix, register_index)),
                )

    def _write_transposed(self, matrix: DistributedMatrix, layout: BlockedLayout) -> None:
        """Each unit of storage takes one element from each of the `line_group` chunks of a patch."""
        builder, group = self.builder, layout.line_group
        with builder.emit_loop(layout.count_slots(matrix.type) // group) as patch:
            row, column, _ = builder.compute_vector_origin(matrix.type, layout, patch * group)
            slots = (builder.access_element(matrix.variable, (patch * group + line).value) for line in range(group))
            runs = [builder.extract_components(builder.emit_load(slot)) for slot in slots]
            with builder.emit_if(self.is_in_tile(row, column)):
                for step, words in enumerate(
                    transpose_words(builder, runs, layout.vector_width, self.type.element.bits)
                ):
                    position = (row + step, column) if layout.is_column_major else (row, column + step)
                    builder.emit_store(
                        self.get_element_pointer(*position), builder.emit_construct(self.storage_type, words)
                    )

    def read_matrix(self, matrix: DistributedMatrix) -> None:
        builder, layout = self.builder, matrix.layout
        if isinstance(layout, FragmentLayout):
            with (
                builder.iterate_fragments(layout) as (index, row, column),
                builder.emit_if(self.is_in_tile(row, column)),
            ):
                builder.emit_store(
                    builder.get_fragment_pointer(matrix, index),
                    self.load_fragment(layout.get_fragment_type(matrix.type), row, column),
                )
        else:
            with (
                builder.iterate_elements(matrix.type, layout) as (register_index, row, column),
                builder.emit_if(self.is_in_tile(row, column)),
            ):
                builder.emit_store(
                    builder.get_register_pointer(matrix, register_index),
                    builder.emit_load(self.get_element_pointer(row, column)),
                )

    @contextmanager
    def iterate_elements(self, vector_width: int = 1) -> Iterator[tuple[IndexExpression, IndexExpression]]:
        """Distribute the tile's vectors of `vector_width` elements over the scope; yield each one's row and column."""
        vectors_per_line = (self.height if self.is_column_major else self.width) // vector_width
        with self.builder.emit_distributed_loop(
            self.height * self.width // vector_width, self.type.scope
        ) as vector_index:
            major_index, minor_index = vector_index // vectors_per_line, vector_index % vectors_per_line * vector_width
            yield (
                (self.top + minor_index, self.left + major_index)
                if self.is_column_major
                else (self.top + major_index, self.left + minor_index)
            )

    def is_within_extent(
        self, row: IndexExpression, column: IndexExpression, extent: tuple[int, int]
    ) -> IndexExpression:
        if self.covers_matrix and self.height <= extent[0] and self.width <= extent[1]:
            return self.builder.create_boolean(True)
        return (row < extent[0]) & (column < extent[1])

    def clear_padding(self, extent: tuple[int, int]) -> None:
        with (
            self.iterate_elements() as (row, column),
            self.builder.emit_if(~self.is_within_extent(row, column, extent)),
        ):
            self.builder.emit_store(self.get_element_pointer(row, column), make_zero(self.type.element))


class StagedMatrix(Value):
    """An operand of a multiply-add that is already in `tile`."""

    __slots__ = ("tile",)
    type: CoopMat

    def __init__(self, tile: SharedTile) -> None:
        self.type = tile.type
        self.tile = tile


@contextmanager
def iterate_shared_tiles(
    builder: LoweringBuilder,
    type: CoopMat,
    layouts: list[Layout],
    is_column_major: bool = False,
    granularity: tuple[int, int] = (1, 1),
    reserved_length: int = 0,
    budget_fraction: float = _TILE_BUDGET_FRACTION,
) -> Iterator[SharedTile]:
    """Cover the matrix with the largest tiles that are within budget and split no fragment.

    Tile extents are multiples of `granularity`. The first `reserved_length` elements of the shared array are not used,
    and the rest is released after each tile.
    """
    grids = [layout for layout in layouts if isinstance(layout, FragmentLayout)]
    granularities = [
        lcm(granularity[0], *(grid.fragment_rows for grid in grids)),
        lcm(granularity[1], *(grid.fragment_columns for grid in grids)),
    ]
    extent = [
        round_up(max(layout.get_extent(type)[axis] for layout in layouts), granularities[axis]) for axis in (0, 1)
    ]
    size = list(extent)
    available_bytes = (
        builder.allocator.get_available_bytes(type.element, type.scope, budget_fraction)
        - reserved_length * type.element.size
    )
    for axis in (1, 0) if is_column_major else (0, 1):
        while (
            size[axis] > granularities[axis]
            and SharedTile(builder, type, size[0], size[1], is_column_major).byte_size > available_bytes
        ):
            size[axis] = round_up(size[axis] // 2, granularities[axis])
    tile = SharedTile(builder, type, size[0], size[1], is_column_major)
    tile.allocate_storage(reserved_length)
    row_count, column_count = (-(-extent[axis] // size[axis]) for axis in (0, 1))
    with builder.emit_loop(row_count * column_count, indexes_registers=False) as tile_index:
        tile.top, tile.left = tile_index // column_count * size[0], tile_index % column_count * size[1]
        tile.covers_matrix = row_count * column_count == 1
        yield tile
        builder.emit_release_barrier(type.scope, tile.variable)


def convert_layout(builder: LoweringBuilder, value: Value, layout: Layout) -> DistributedMatrix:
    """Return `value` in `layout`, through shared memory if elements move between invocations."""
    assert isinstance(value, DistributedMatrix | SplatMatrix), value
    type = value.type
    if isinstance(layout, BlockedLayout) and layout.is_packed and getattr(value, "layout", None) != layout:
        return builder.repack_matrix(convert_layout(builder, value, layout._replace(is_packed=False)), True)
    if isinstance(value, SplatMatrix):
        storage = layout.get_storage_type(type)
        return builder.create_matrix(type, layout, builder.emit_splat(value.scalar, storage))
    if value.layout == layout or (value := builder.repack_matrix(value, False)).layout == layout:
        return value
    result = builder.create_matrix(type, layout, make_zero(layout.get_storage_type(type)))
    with iterate_shared_tiles(builder, type, [value.layout, layout]) as tile:
        tile.write_matrix(value)
        source_extent = value.layout.get_extent(type)
        if any(
            target_size > source_size
            for target_size, source_size in zip(layout.get_extent(type), source_extent, strict=True)
        ):
            tile.clear_padding(source_extent)
        builder.emit_control_barrier(type.scope)
        tile.read_matrix(result)
    return result


def convert_use_in_subgroup(
    builder: LoweringBuilder, source: DistributedMatrix, type: CoopMat, layout: Layout
) -> DistributedMatrix:
    """Store row-split fragments to the subgroup's shared memory, and load them with the use of `type`."""
    result = builder.create_matrix(type, layout)
    source_slice, result_slice = view_subgroup_slice(source), view_subgroup_slice(result)
    with iterate_shared_tiles(builder, source_slice.type, [source_slice.layout, result_slice.layout]) as tile:
        tile.write_matrix(source_slice)
        builder.emit_control_barrier(MemoryScope.SUBGROUP)
        tile.read_matrix(result_slice)
    return result


def distribute_chunks(builder: LoweringBuilder, source: DistributedMatrix, layout: FragmentLayout) -> DistributedMatrix:
    """Move a packed blocked matrix into fragments, through one tile."""
    type, is_column_major = source.type, isinstance(source.layout, BlockedLayout) and source.layout.is_column_major
    result = builder.create_matrix(type, layout)
    tile = SharedTile(builder, type, type.rows, type.columns, is_column_major, CHUNK_TYPE)
    tile.allocate_storage()
    tile.write_matrix(source)
    builder.emit_control_barrier(type.scope)
    tile.read_matrix(result)
    builder.emit_release_barrier(type.scope, tile.variable)
    return result


def _select_element_scope(
    builder: LoweringBuilder, matrix: DistributedMatrix
) -> tuple[DistributedMatrix, IndexExpression, float]:
    """Return the part of `matrix` whose elements one scope exchanges, its first row, and the shared memory budget.

    A row-split matrix reuses the arrays of its subgroup operations without enlarging them, to keep occupancy.
    """
    if isinstance(matrix.layout, FragmentLayout) and builder.assignment.row_split_multiplies:
        if is_row_split(matrix.type, matrix.layout):
            return view_subgroup_slice(matrix), builder.compute_grid_origin(matrix.layout)[0], 0
    return matrix, builder.create_index(0), _TILE_BUDGET_FRACTION


def get_blocked_layout(builder: LoweringBuilder, value: Value) -> BlockedLayout:
    """Return the unpacked blocked layout that `value` is cheapest to convert to."""
    assert isinstance(value.type, CoopMat)
    layout = value.layout if isinstance(value, DistributedMatrix) else None
    return (
        layout._replace(is_packed=False)
        if isinstance(layout, BlockedLayout)
        else choose_blocked_layout(value.type, builder.device.get_scope_size(value.type.scope))
    )


def build_matrix(
    builder: LoweringBuilder,
    type: CoopMat,
    layout: Layout,
    emit_element: ElementFunction,
    is_column_major: bool = False,
) -> DistributedMatrix:
    """Build a matrix from `emit_element(row, column)`, which is emitted once and never runs on padding."""
    if isinstance(layout, BlockedLayout):
        result = builder.allocate_matrix(type, layout._replace(is_packed=False))
        with builder.iterate_elements(type, layout) as (register_index, row, column):
            builder.emit_store(builder.get_register_pointer(result, register_index), emit_element(row, column))
        return builder.repack_matrix(result, layout.is_packed)
    result = builder.create_matrix(type, layout, make_zero(layout.get_storage_type(type)))
    target, top, fraction = _select_element_scope(builder, result)
    type = target.type
    with iterate_shared_tiles(builder, type, [target.layout], is_column_major, budget_fraction=fraction) as tile:
        with tile.iterate_elements() as (row, column):
            variable = builder.create_variable(type.element, "", make_zero(type.element))
            with builder.emit_if(tile.is_within_extent(row, column, (type.rows, type.columns))):
                builder.emit_store(variable, emit_element(top + row, column))
            builder.emit_store(tile.get_element_pointer(row, column), builder.emit_load(variable))
        builder.emit_control_barrier(type.scope)
        tile.read_matrix(target)
    return result


def visit_elements(
    builder: LoweringBuilder,
    matrix: DistributedMatrix,
    action: Callable[[IndexExpression, IndexExpression, Value], None],
    is_column_major: bool = False,
) -> None:
    """Runs `action`, which is emitted once, on each logical element in exactly one invocation."""
    matrix, type = builder.repack_matrix(matrix, False), matrix.type
    if isinstance(matrix.layout, BlockedLayout):
        with builder.iterate_elements(type, matrix.layout) as (register_index, row, column):
            action(row, column, builder.emit_load(builder.get_register_pointer(matrix, register_index)))
        return
    matrix, top, fraction = _select_element_scope(builder, matrix)
    type = matrix.type
    with iterate_shared_tiles(builder, type, [matrix.layout], is_column_major, budget_fraction=fraction) as tile:
        tile.write_matrix(matrix)
        builder.emit_control_barrier(type.scope)
        with (
            tile.iterate_elements() as (row, column),
            builder.emit_if(tile.is_within_extent(row, column, (type.rows, type.columns))),
        ):
            action(top + row, column, builder.emit_load(tile.get_element_pointer(row, column)))
