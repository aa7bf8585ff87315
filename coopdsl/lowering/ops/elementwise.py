"""Arithmetic, conversions, maps and transposition, in the operands' existing layout where possible."""

from collections.abc import Callable, Sequence

from coopdsl.ir import Inst, Value, get_matrix_type, make_uint, ops, types, uses_coordinates
from coopdsl.ir.enums import MatrixUse, MemoryScope
from coopdsl.ir.rewrite import splice_callback
from coopdsl.ir.types import SMALL_FLOATS, CoopMat
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import BlockedLayout, DistributedMatrix, FragmentLayout, SplatMatrix, is_row_split
from coopdsl.lowering.shared_tiles import SharedTile, convert_layout, convert_use_in_subgroup, get_blocked_layout

_SAFE_ON_PADDING = (ops.ADD, ops.SUB, ops.MUL, ops.NEG, ops.MIN, ops.MAX, ops.ABS)
_MAX_COORDINATE_FRAGMENT_SIZE = 256


def emit_per_element(
    builder: LoweringBuilder,
    type: CoopMat,
    operands: Sequence[Value],
    body: Callable[..., Value],
    has_coordinates: bool = False,
) -> DistributedMatrix:
    """Apply `body` in a blocked layout. It takes the row and column if `has_coordinates`, then the elements."""
    blocked_operands = [
        value for value in operands if isinstance(value, DistributedMatrix) and isinstance(value.layout, BlockedLayout)
    ]
    layout = get_blocked_layout(builder, (blocked_operands or operands)[0])
    sources = [
        value if isinstance(value, SplatMatrix) else convert_layout(builder, value, layout) for value in operands
    ]
    result = builder.allocate_matrix(type, layout)
    with builder.iterate_elements(type, layout) as (register_index, row, column):
        elements = [
            source.scalar
            if isinstance(source, SplatMatrix)
            else builder.emit_load(builder.get_register_pointer(source, register_index))
            for source in sources
        ]
        builder.emit_store(
            builder.get_register_pointer(result, register_index),
            body(*[row.value, column.value] * has_coordinates, *elements),
        )
    return result


def _find_fragment_layout(operands: Sequence[Value]) -> FragmentLayout | None:
    layouts = (value.layout for value in operands if isinstance(value, DistributedMatrix))
    return next((layout for layout in layouts if isinstance(layout, FragmentLayout)), None)


def _emit_per_fragment(
    builder: LoweringBuilder, type: CoopMat, grid: FragmentLayout, operands: Sequence[Value], body: Callable[..., Value]
) -> DistributedMatrix:
    """`body` receives a fragment's row and column, and that fragment of each operand that is a matrix."""
    sources = [
        convert_layout(builder, value, grid) if isinstance(value, DistributedMatrix) else value for value in operands
    ]
    result = builder.create_matrix(type, grid)
    with builder.iterate_fragments(grid) as (index, row, column):
        fragments = [
            builder.emit_load(builder.get_fragment_pointer(source, index))
            if isinstance(source, DistributedMatrix)
            else builder.emit_splat(source.scalar, grid.get_fragment_type(source.type))
            if isinstance(source, SplatMatrix)
            else source
            for source in sources
        ]
        builder.emit_store(builder.get_fragment_pointer(result, index), body(row, column, *fragments))
    return result


def lower_arithmetic(builder: LoweringBuilder, inst: Inst) -> Value:
    type, op = get_matrix_type(inst), inst.op
    matrices = [arg for arg in inst.args if isinstance(arg, DistributedMatrix | SplatMatrix)]
    scalars = [inst.condition] if op is ops.SELECT and inst.condition not in matrices else []
    grid = _find_fragment_layout(matrices)
    if grid and (grid.is_exact(type) or op in _SAFE_ON_PADDING or type.element.is_float):
        return _emit_per_fragment(
            builder, type, grid, inst.args, lambda row, column, *fragments: builder.apply_op(op, *fragments)
        )
    return emit_per_element(builder, type, matrices, lambda *elements: builder.apply_op(op, *scalars, *elements))


def lower_cast(builder: LoweringBuilder, inst: Inst) -> Value:
    source, type, op = inst.operand, get_matrix_type(inst), inst.op
    if isinstance(source, SplatMatrix):
        return SplatMatrix(type, builder.emit_op(op, type.element, [source.scalar]))
    assert isinstance(source, DistributedMatrix)
    if builder.assignment.is_only_staged(inst):
        type = types.make_coopmat_type(
            type.element, type.scope, type.rows, type.columns, MatrixUse.ACCUMULATOR, type.is_opencl
        )
        if type.element is source.type.element:
            return source
    grid = source.layout
    if isinstance(grid, FragmentLayout) and (
        type.use is MatrixUse.ACCUMULATOR or grid == builder.assignment.get_layout(type)
    ):
        if builder.device.can_cast(op, grid.get_fragment_type(source.type), grid.get_fragment_type(type)):
            return _emit_per_fragment(
                builder,
                type,
                grid,
                [source],
                lambda row, column, fragment: builder.emit_op(op, grid.get_fragment_type(type), [fragment]),
            )
    if (
        op is ops.CONVERT
        and isinstance(grid, FragmentLayout)
        and (result := _convert_row_split_use(builder, source, grid, type))
    ):
        return result
    if source.type.element is type.element:
        source = (
            source
            if isinstance(grid, BlockedLayout)
            else convert_layout(builder, source, get_blocked_layout(builder, source))
        )
        return DistributedMatrix(type, source.layout, source.variable)
    return emit_per_element(builder, type, [source], lambda x: builder.emit_op(op, type.element, [x]))


def _convert_row_split_use(
    builder: LoweringBuilder, source: DistributedMatrix, grid: FragmentLayout, type: CoopMat
) -> DistributedMatrix | None:
    """Turn an accumulator into an A operand within each subgroup, if both are split by rows."""
    layout = builder.assignment.get_layout(type)
    is_to_operand = source.type.use is MatrixUse.ACCUMULATOR and type.use is MatrixUse.A
    if not (is_to_operand and is_row_split(source.type, grid) and is_row_split(type, layout)):
        return None
    converted = types.make_coopmat_type(
        type.element, type.scope, type.rows, type.columns, source.type.use, type.is_opencl
    )
    fragment = grid.get_fragment_type(converted)
    if converted is not source.type:
        if not builder.device.can_cast(ops.CONVERT, grid.get_fragment_type(source.type), fragment):
            return None
        source = _emit_per_fragment(
            builder, converted, grid, [source], lambda row, column, value: builder.emit_convert(value, fragment)
        )
    return convert_use_in_subgroup(builder, source, type, layout)


def lower_transpose(builder: LoweringBuilder, inst: Inst) -> Value:
    """In a blocked layout, transposition only flips `is_column_major`."""
    source = inst.operand
    if isinstance(source, SplatMatrix):
        return SplatMatrix(get_matrix_type(inst), source.scalar)
    layout = get_blocked_layout(builder, source)
    return DistributedMatrix(
        get_matrix_type(inst),
        layout._replace(is_column_major=not layout.is_column_major),
        convert_layout(builder, source, layout).variable,
    )


def lower_map(builder: LoweringBuilder, inst: Inst) -> DistributedMatrix:
    type, callback, grid = get_matrix_type(inst), inst.blocks[0], _find_fragment_layout(inst.arguments)
    needs_coordinates = uses_coordinates(inst)
    has_coordinate_fragments = (
        grid
        and type.element.bits >= 16
        and type.element not in SMALL_FLOATS
        and max(grid.fragment_rows, grid.fragment_columns) <= _MAX_COORDINATE_FRAGMENT_SIZE
    )
    if (
        not grid
        or not grid.is_exact(type)
        or any(arg.type is not type for arg in inst.arguments)
        or (needs_coordinates and not has_coordinate_fragments)
    ):
        return emit_per_element(
            builder,
            type,
            inst.arguments,
            lambda *values: splice_callback(builder, callback, list(values)),
            has_coordinates=True,
        )
    coordinate_fragments = _get_coordinate_fragments(builder, grid.get_fragment_type(type)) if needs_coordinates else ()

    def map_fragments(top: IndexExpression, left: IndexExpression, *fragments: Value) -> Value:
        def apply_callback(*elements: Value) -> Value:
            local_coordinates = elements[len(fragments) :] or (make_uint(0), make_uint(0))
            row, column = (
                top + builder.create_index(local_coordinates[0]),
                left + builder.create_index(local_coordinates[1]),
            )
            return splice_callback(builder, callback, [row.value, column.value, *elements[: len(fragments)]])

        return builder.emit_map([*fragments, *coordinate_fragments], apply_callback)

    return _emit_per_fragment(builder, type, grid, inst.arguments, map_fragments)


def _get_coordinate_fragments(builder: LoweringBuilder, fragment: CoopMat) -> tuple[Value, Value]:
    """Return fragments whose elements are their own row and column indices. They are loaded once, at kernel entry."""
    if fragment not in builder.coordinate_fragments:
        element, length, start = fragment.element, max(fragment.rows, fragment.columns), builder.create_index(0)
        index_tile = SharedTile(
            builder, types.make_coopmat_type(element, MemoryScope.WORKGROUP, 1, length, fragment.use), 1, length
        )
        index_tile.allocate_storage()
        with builder.insertion_point(builder.setup_block):
            with index_tile.iterate_elements() as (row, column):
                builder.emit_store(
                    index_tile.get_element_pointer(row, column), builder.emit_convert(column.value, element)
                )
            builder.emit_control_barrier(MemoryScope.WORKGROUP)
            rows, columns = (
                index_tile.load_broadcast_fragment(fragment, start, start, is_column_major)
                for is_column_major in (True, False)
            )
            builder.emit_release_barrier(MemoryScope.WORKGROUP, index_tile.variable)
        builder.coordinate_fragments[fragment] = rows, columns
    return builder.coordinate_fragments[fragment]
