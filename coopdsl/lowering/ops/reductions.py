"""Reductions: one invocation reduces each group of elements in shared memory, then all load the results."""

from coopdsl.ir import Inst, Value, get_matrix_type, make_uint, ops
from coopdsl.ir.attributes import ReduceKind
from coopdsl.ir.cloning import clone_callback
from coopdsl.ir.rewrite import splice_callback
from coopdsl.ir.types import CoopMat, make_coopmat_type
from coopdsl.lowering import shared_tiles
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import (
    DistributedMatrix,
    FragmentLayout,
    Layout,
    choose_blocked_layout,
    get_subgroup_slice,
    is_row_split,
    view_subgroup_slice,
)
from coopdsl.lowering.shared_tiles import SharedTile


def lower_reduction(builder: LoweringBuilder, inst: Inst) -> DistributedMatrix:
    source, type = inst.operand, get_matrix_type(inst)
    layout = builder.assignment.get_layout(type)
    if inst.reduction.kind is ReduceKind.ROW and isinstance(source, DistributedMatrix):
        grid = source.layout
        if is_row_split(source.type, grid) and is_row_split(type, layout):
            assert isinstance(grid, FragmentLayout) and isinstance(layout, FragmentLayout)
            if grid._replace(column_count=layout.column_count) == layout:
                return DistributedMatrix(type, layout, _reduce_rows_in_subgroup(builder, inst, source, grid, layout))
    return _reduce_in_shared_memory(builder, inst, source, type, layout)


def _reduce_rows_in_subgroup(
    builder: LoweringBuilder, inst: Inst, source: DistributedMatrix, grid: FragmentLayout, layout: FragmentLayout
) -> Value:
    """Return the result's variable. The device's own reduction of a fragment is used if it has one."""
    type = get_matrix_type(inst)
    fragment, is_broadcast = layout.get_fragment_type(type), inst.reduction.is_broadcast
    if not is_broadcast and not builder.device.capabilities.has_reductions:
        sliced = view_subgroup_slice(source)
        return _reduce_in_shared_memory(builder, inst, sliced, *get_subgroup_slice(type, layout)).variable
    source = source if is_broadcast else _reduce_fragments(builder, inst, source, grid)
    result = builder.create_matrix(type, layout)
    with builder.emit_loop(layout.row_count) as row:
        value = builder.emit_load(
            builder.get_fragment_pointer(source, row * (grid.column_count if is_broadcast else 1))
        )
        if not is_broadcast:
            value = reduction = builder.append_op(ops.MAT_REDUCE, fragment, [value], inst.reduction)
            reduction.blocks = (clone_callback(inst),)
        with builder.emit_loop(layout.column_count) as column:
            builder.emit_store(builder.get_fragment_pointer(result, row * layout.column_count + column), value)
    return result.variable


def _reduce_in_shared_memory(
    builder: LoweringBuilder, inst: Inst, source: Value, type: CoopMat, layout: Layout
) -> DistributedMatrix:
    kind = inst.reduction.kind
    if not isinstance(source, DistributedMatrix) or not isinstance(source.layout, FragmentLayout):
        source = shared_tiles.convert_layout(builder, source, shared_tiles.get_blocked_layout(builder, source))
    elif source.layout.is_exact(source.type) and kind is not ReduceKind.TWO_BY_TWO:
        source = _reduce_fragments(builder, inst, source, source.layout)
    rows, columns = source.type.rows, source.type.columns
    group = {ReduceKind.ROW: (1, columns), ReduceKind.COLUMN: (rows, 1), ReduceKind.TWO_BY_TWO: (2, 2)}.get(
        kind, (rows, columns)
    )
    results = SharedTile(builder, type, rows // group[0], columns // group[1], is_column_major=kind is ReduceKind.ROW)
    results.allocate_storage()
    granularity = (2, 2) if kind is ReduceKind.TWO_BY_TWO else (1, 1)
    # Orient the tile so that adjacent invocations, which reduce adjacent groups, access different banks.
    with shared_tiles.iterate_shared_tiles(
        builder, source.type, [source.layout], kind is ReduceKind.ROW, granularity, results.length
    ) as tile:
        tile.write_matrix(source)
        builder.emit_control_barrier(type.scope)
        _reduce_shared_tile(builder, inst, tile, results, group)
    result = _broadcast_results(builder, type, layout, kind, results)
    builder.emit_release_barrier(type.scope, results.variable)
    return result


def _reduce_fragments(
    builder: LoweringBuilder, inst: Inst, source: DistributedMatrix, grid: FragmentLayout
) -> DistributedMatrix:
    """Return a smaller matrix with the same reduction: each subgroup combines its fragments element-wise."""
    folded = grid._replace(
        row_count=grid.row_count if inst.reduction.kind is ReduceKind.ROW else 1,
        column_count=grid.column_count if inst.reduction.kind is ReduceKind.COLUMN else 1,
    )
    if folded == grid:
        return source
    type = source.type
    result = builder.create_matrix(
        make_coopmat_type(type.element, type.scope, *folded.get_extent(type), type.use, type.is_opencl), folded
    )
    count = grid.row_count * grid.column_count // (folded.row_count * folded.column_count)
    first_step, step = (1, grid.column_count) if inst.reduction.kind is ReduceKind.COLUMN else (count, 1)
    with builder.emit_loop(folded.row_count * folded.column_count) as index:
        target, first = builder.get_fragment_pointer(result, index), index * first_step
        builder.emit_store(target, builder.emit_load(builder.get_fragment_pointer(source, first)))
        with builder.emit_loop(count - 1) as iteration:
            pair = [
                builder.emit_load(target),
                builder.emit_load(builder.get_fragment_pointer(source, first + (iteration + 1) * step)),
            ]
            builder.emit_store(
                target, builder.emit_map(pair, lambda x, y: splice_callback(builder, clone_callback(inst), [x, y]))
            )
    return result


def _reduce_shared_tile(
    builder: LoweringBuilder, inst: Inst, tile: SharedTile, results: SharedTile, group: tuple[int, int]
) -> None:
    """A `group` that spans several tiles continues from the partial result of the earlier tiles."""
    source = tile.type
    height, width = min(group[0], tile.height), min(group[1], tile.width)
    group_column_count = tile.width // width
    with builder.emit_distributed_loop(tile.height // height * group_column_count, source.scope) as group_index:
        top, left = (
            tile.top + group_index // group_column_count * height,
            tile.left + group_index % group_column_count * width,
        )
        with builder.emit_if(tile.is_within_extent(top, left, (source.rows, source.columns))):
            target = results.get_element_pointer(top // group[0], left // group[1])
            is_first = (
                top.is_multiple_of(group[0]) & left.is_multiple_of(group[1])
                if not tile.covers_matrix
                else builder.create_boolean(True)
            )
            total = builder.create_variable(source.element, "", builder.emit_load(tile.get_element_pointer(top, left)))
            if not is_first.constant_value:
                with builder.emit_if(~is_first):
                    builder.emit_store(total, builder.emit_load(target))
            with builder.create_counted_loop(
                make_uint(height * width), is_first.emit_select(builder.create_index(1), builder.create_index(0)).value
            ) as index:
                row, column = top + builder.create_index(index) // width, left + builder.create_index(index) % width
                with builder.emit_if(tile.is_within_extent(row, column, (source.rows, source.columns))):
                    pair = [builder.emit_load(total), builder.emit_load(tile.get_element_pointer(row, column))]
                    builder.emit_store(total, splice_callback(builder, inst.blocks[0], pair))
            builder.emit_store(target, builder.emit_load(total))


def _broadcast_results(
    builder: LoweringBuilder, type: CoopMat, layout: Layout, kind: ReduceKind, results: SharedTile
) -> DistributedMatrix:
    start = builder.create_index(0)

    def get_result_coordinates(
        row: IndexExpression, column: IndexExpression
    ) -> tuple[IndexExpression, IndexExpression]:
        return row if kind in (ReduceKind.ROW, ReduceKind.TWO_BY_TWO) else start, column if kind in (
            ReduceKind.COLUMN,
            ReduceKind.TWO_BY_TWO,
        ) else start

    if (
        not isinstance(layout, FragmentLayout)
        or not layout.is_exact(type)
        or kind not in (ReduceKind.ROW, ReduceKind.COLUMN)
    ):
        blocked_layout = choose_blocked_layout(type, builder.device.get_scope_size(type.scope))
        return shared_tiles.build_matrix(
            builder,
            type,
            blocked_layout,
            lambda row, column: builder.emit_load(results.get_element_pointer(*get_result_coordinates(row, column))),
        )
    result = builder.create_matrix(type, layout)
    with builder.iterate_fragments(layout) as (index, row, column):
        fragment = results.load_broadcast_fragment(
            layout.get_fragment_type(type), *get_result_coordinates(row, column), is_column_major=kind is ReduceKind.ROW
        )
        builder.emit_store(builder.get_fragment_pointer(result, index), fragment)
    return result
