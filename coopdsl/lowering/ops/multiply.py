"""Multiply-add, on the device's fragments or by scalar arithmetic."""

from collections.abc import Iterator
from contextlib import contextmanager

from coopdsl.ir import Inst, Value, get_matrix_type, make_uint, ops, types
from coopdsl.ir.enums import MatrixUse
from coopdsl.ir.layout import round_up
from coopdsl.ir.types import F32, F64, TF32, U32, CoopMat, Type
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import (
    CHUNK_BYTES,
    CHUNK_TYPE,
    BlockedLayout,
    DistributedMatrix,
    FragmentLayout,
    SplatMatrix,
    choose_blocked_layout,
)
from coopdsl.lowering.ops.elementwise import emit_per_element
from coopdsl.lowering.shared_tiles import SharedTile, StagedMatrix, convert_layout, get_blocked_layout
from coopdsl.target.profile import Fragment

_OPERAND_BUDGET_FRACTION = 0.75  # of free shared memory, for the operands
_TF32_MASK = 0xFFFFE000


class _StagedOperand:
    """An A or B operand that is staged in shared memory. `extent` is its padded size, and `k_axis` the axis of K."""

    def __init__(
        self,
        builder: LoweringBuilder,
        value: Value,
        extent: tuple[int, int],
        k_axis: int,
        fragment_shape: tuple[int, int] | None,
    ) -> None:
        type, layout = get_matrix_type(value), get_blocked_layout(builder, value)
        self.extent, self.k_axis, self.is_column_major = extent, k_axis, layout.is_column_major
        self.is_padded = extent != (type.rows, type.columns)
        self.packed_type: Type = CHUNK_TYPE
        vector_width = CHUNK_BYTES // type.element.size
        self.is_packed = bool(
            fragment_shape and not self.is_padded and fragment_shape[not layout.is_column_major] % vector_width == 0
        )
        self.is_packed &= "wrong_packed_strides" not in builder.device.profile.quirks
        if (
            fragment_shape
            and self.is_packed
            and isinstance(value, DistributedMatrix)
            and isinstance(grid := value.layout, FragmentLayout)
        ):
            is_strip_aligned = fragment_shape[k_axis] % (grid.fragment_rows, grid.fragment_columns)[k_axis] == 0
            if grid.is_exact(type) and grid.fragment_columns % vector_width == 0 and is_strip_aligned:
                self.matrix = value
                return
        self.is_packed &= layout.vector_width == vector_width
        self.matrix = convert_layout(builder, value, layout._replace(is_packed=self.is_packed))
        if fragment_shape and self.is_packed and layout.line_group > 1:
            if fragment_shape[layout.is_column_major] % vector_width == 0:
                self.is_column_major = not layout.is_column_major
                self.packed_type = types.make_vector_type(U32, layout.line_group * type.element.size // U32.size)

    def create_shared_tile(self, builder: LoweringBuilder, depth: int) -> SharedTile:
        height, width = (self.extent[0], depth) if self.k_axis else (depth, self.extent[1])
        packed_type = self.packed_type if self.is_packed else None
        return SharedTile(builder, self.matrix.type, height, width, self.is_column_major, packed_type)


@contextmanager
def _stage_operands(
    builder: LoweringBuilder, operands: list[_StagedOperand | None], inst: Inst, depth: int, step: int
) -> Iterator[tuple[IndexExpression, int, list[SharedTile | None]]]:
    """Stage the operands in shared memory, one strip of K at a time. Yield the strip's start, depth and tiles.

    The K padding of both operands is zeroed, since zero times undefined contents could be NaN.
    """
    scope, first_bank = get_matrix_type(inst).scope, builder.assignment.row_split_multiplies.get(inst)

    def get_bank(tile: SharedTile, index: int) -> int:
        return 0 if first_bank is None or tile.storage_type is not CHUNK_TYPE else (first_bank + index) % 2

    def is_within_budget(strip_depth: int) -> bool:
        tiles = [operand.create_shared_tile(builder, strip_depth) for operand in operands if operand]
        budgets = {
            tile.storage_type: builder.allocator.get_available_bytes(
                tile.storage_type, scope, _OPERAND_BUDGET_FRACTION, get_bank(tile, index)
            )
            for index, tile in enumerate(tiles)
        }
        total = sum(tile.byte_size for tile in tiles)
        return total <= max(budgets.values(), default=0) and all(
            sum(tile.byte_size for tile in tiles if tile.storage_type is storage_type) <= budget
            for storage_type, budget in budgets.items()
        )

    strip_depth = next((size for size in range(depth, 0, -step) if depth % size == 0 and is_within_budget(size)), step)
    if first_bank is not None and all(operands):
        builder.emit_control_barrier(
            scope
        )  # it writes both banks, which would keep a release barrier in an earlier loop
    with builder.emit_loop(depth // strip_depth, indexes_registers=None in operands) as strip_index:
        tiles: list[SharedTile | None] = []
        for operand in operands:
            tile = operand.create_shared_tile(builder, strip_depth) if operand else None
            if operand and tile:
                earlier = list(filter(None, tiles))
                bank = get_bank(tile, len(earlier))
                start = sum(
                    other.length
                    for index, other in enumerate(earlier)
                    if other.storage_type is tile.storage_type and get_bank(other, index) == bank
                )
                tile.allocate_storage(start, bank)
                tile.covers_matrix = strip_depth == depth
                tile.top, tile.left = (
                    (tile.top, strip_index * strip_depth) if operand.k_axis else (strip_index * strip_depth, tile.left)
                )
                tile.write_matrix(operand.matrix)
                if operand.is_padded:
                    tile.clear_padding((operand.matrix.type.rows, operand.matrix.type.columns))
            tiles.append(tile)
        if any(tiles):
            builder.staging_barriers[inst] = builder.block, builder.emit_control_barrier(scope)
        yield strip_index * strip_depth, strip_depth, tiles
        if any(tiles):
            builder.emit_release_barrier(scope, *(tile.variable for tile in tiles if tile))


def emit_tiled_multiply(builder: LoweringBuilder, inst: Inst, fragment: Fragment) -> DistributedMatrix:
    """Each K step keeps its A fragments in registers and loads the B fragments one at a time."""
    a, b, c = inst.left, inst.right, inst.addend
    type = get_matrix_type(inst)
    a_layout, b_layout, grid, _ = builder.assignment.compute_operand_layouts(inst, fragment)
    assert grid
    a_type, b_type, c_type, result_type = fragment.get_matrix_types()
    height, width = grid.get_extent(type)
    depth = round_up(get_matrix_type(a).columns, fragment.k)
    if c_type is not result_type:
        c = emit_per_element(builder, type, [c], lambda x: builder.emit_convert(x, type.element))
    result = builder.create_matrix(type, grid, builder.emit_load(convert_layout(builder, c, grid).variable))

    def get_register_operand(value: Value, layout: FragmentLayout | None) -> DistributedMatrix | None:
        is_in_registers = isinstance(value, SplatMatrix) or (
            isinstance(value, DistributedMatrix)
            and value.layout == layout
            and value.type.use is not MatrixUse.ACCUMULATOR
        )
        return convert_layout(builder, value, layout) if layout and is_in_registers else None

    a_registers, b_registers = get_register_operand(a, a_layout), get_register_operand(b, b_layout)
    staged_tiles = [operand.tile for operand in (a, b) if isinstance(operand, StagedMatrix)]
    operands = [
        None
        if a_registers or staged_tiles
        else _StagedOperand(builder, a, (height, depth), 1, (fragment.m, fragment.k)),
        None
        if b_registers or staged_tiles
        else _StagedOperand(builder, b, (depth, width), 0, (fragment.k, fragment.n)),
    ]
    top, left = builder.compute_grid_origin(grid)

    def load_operand_fragment(
        matrix: DistributedMatrix | None,
        tile: SharedTile | None,
        fragment_type: CoopMat,
        index: IndexExpression,
        row: IndexExpression,
        column: IndexExpression,
    ) -> Value:
        if tile:
            return tile.load_fragment(fragment_type, row, column)
        assert matrix
        return builder.emit_load(builder.get_fragment_pointer(matrix, index))

    with (
        _stage_operands(builder, operands, inst, depth, fragment.k) as (start, strip_depth, tiles),
        builder.emit_loop(strip_depth // fragment.k) as step,
    ):
        k, (a_tile, b_tile) = start + step * fragment.k, staged_tiles or tiles
        a_fragments = builder.create_matrix(a_type, FragmentLayout(grid.scope, fragment.m, fragment.k, grid.row_count))
        with builder.emit_loop(grid.row_count) as i:
            index = i * (depth // fragment.k) + k // fragment.k
            builder.emit_store(
                builder.get_fragment_pointer(a_fragments, i),
                load_operand_fragment(a_registers, a_tile, a_type, index, top + i * fragment.m, k),
            )
        with builder.emit_loop(grid.column_count) as j:
            right = load_operand_fragment(
                b_registers, b_tile, b_type, k // fragment.k * grid.column_count + j, k, left + j * fragment.n
            )
            with builder.emit_loop(grid.row_count) as i:
                target = builder.get_fragment_pointer(result, i * grid.column_count + j)
                factors = [
                    builder.emit_load(builder.get_fragment_pointer(a_fragments, i)),
                    right,
                    builder.emit_convert(builder.emit_load(target), c_type),
                ]
                builder.emit_store(target, builder.append_op(ops.MAT_MULADD, result_type, factors, inst.is_saturating))
    return result


def emit_scalar_multiply(builder: LoweringBuilder, inst: Inst) -> DistributedMatrix:
    """Each invocation accumulates its own elements of the result. Narrow floats are accumulated in float."""
    a, b, c = inst.left, inst.right, inst.addend
    type = get_matrix_type(inst)
    elements = [get_matrix_type(value).element for value in (a, b, c, inst)]
    accumulator_element = type.element if type.element.is_integer else F64 if F64 in elements else F32
    accumulator_type = types.make_coopmat_type(accumulator_element, type.scope, type.rows, type.columns, type.use)
    layout = builder.assignment.get_layout(type)
    if not isinstance(layout, BlockedLayout) or layout.is_column_major:
        layout = choose_blocked_layout(type, builder.device.get_scope_size(type.scope))
    sums = emit_per_element(
        builder,
        accumulator_type,
        [convert_layout(builder, c, layout)],
        lambda x: builder.emit_convert(x, accumulator_element),
    )
    depth = get_matrix_type(a).columns
    operands: list[_StagedOperand | None] = [
        _StagedOperand(builder, a, (type.rows, depth), 1, None),
        _StagedOperand(builder, b, (depth, type.columns), 0, None),
    ]

    def load_factor(tile: SharedTile | None, row: IndexExpression, column: IndexExpression) -> Value:
        assert tile
        value = builder.emit_load(tile.get_element_pointer(row, column))
        if value.type is TF32:
            value = builder.emit_bitcast(
                builder.apply_op(ops.AND, builder.emit_bitcast(value, U32), make_uint(_TF32_MASK)), F32
            )
        return builder.emit_convert(value, accumulator_element)

    with (
        _stage_operands(builder, operands, inst, depth, 1) as (start, strip_depth, tiles),
        builder.emit_loop(strip_depth, indexes_registers=False) as step,
        builder.iterate_vectors(type, layout) as (slot, row, column),
    ):
        left = load_factor(tiles[0], row, start + step)
        with builder.emit_loop(layout.vector_width) as minor_index:
            target = builder.get_register_pointer(sums, (slot, minor_index))
            product = builder.apply_op(ops.MUL, left, load_factor(tiles[1], start + step, column + minor_index))
            builder.emit_store(target, builder.apply_op(ops.ADD, builder.emit_load(target), product))
    return (
        sums
        if accumulator_type is type
        else emit_per_element(builder, type, [sums], lambda x: builder.emit_convert(x, type.element))
    )
