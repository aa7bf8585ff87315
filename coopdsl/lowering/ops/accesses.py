"""Matrix loads and stores. A uniform condition selects the fast path (fragments or 16-byte chunks) or the slow one."""

from collections.abc import Callable
from functools import partial

from coopdsl.ir import Value, bits, make_zero, ops, types
from coopdsl.ir.attributes import Barrier, MatrixAccess
from coopdsl.ir.enums import MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.types import VOID, make_array_type
from coopdsl.lowering import shared_tiles
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import (
    CHUNK_BYTES,
    CHUNK_TYPE,
    BlockedLayout,
    DistributedMatrix,
    FragmentLayout,
    Layout,
    get_matrix_layout,
    is_row_split,
)
from coopdsl.lowering.ops.addressing import Addressing, DenseAccess, emit_guarded_value
from coopdsl.lowering.ops.tensors import TensorAddressing


def _find_fast_path(access: Addressing, layout: Layout) -> DenseAccess | None:
    """Return the dense access, with the conditions under which the vectors or fragments of `layout` move as units."""
    dense, memory, type = access.get_dense_access(), access.memory, access.type
    if dense is None:
        return None
    if isinstance(layout, BlockedLayout):
        is_chunked = (
            layout.vector_width * type.element.size == CHUNK_BYTES and layout.is_column_major == dense.is_column_major
        )
        if not is_chunked or not memory.is_reinterpretable:
            return None
        if isinstance(access, TensorAddressing) and access.inst.op is ops.TENSOR_LOAD and access.inst.is_interior:
            return dense
        # This also applies at an edge, if no vector straddles it.
        edge_conditions = [bound.is_vector_aligned(layout.vector_width) for bound in dense.bounds[-1:]]
        return dense.add_conditions(memory.is_aligned(dense.origin, dense.stride), *edge_conditions)
    line_bytes = (layout.fragment_rows if dense.is_column_major else layout.fragment_columns) * type.element.size
    alignment = min(CHUNK_BYTES, line_bytes)
    is_numeric = types.find_element_type(memory.pointer_type.pointee) is not None
    if not (
        layout.is_exact(type)
        and is_numeric
        and memory.pointee_stride == memory.pointee_size
        and alignment % memory.pointee_stride == 0
    ):
        return None
    if access.assumes_alignment:
        return dense
    return dense.require_in_bounds().add_conditions(memory.is_aligned(dense.origin, dense.stride, alignment=alignment))


def _is_in_bounds(
    access: Addressing, dense: DenseAccess, row: IndexExpression, column: IndexExpression
) -> IndexExpression:
    return access.locate_element(row, column)[0] if dense.bounds else access.builder.create_boolean(True)


def _emit_fast_or_slow_path(
    builder: LoweringBuilder,
    condition: IndexExpression,
    emit_fast_path: Callable[[], None],
    emit_slow_path: Callable[[], None],
) -> None:
    if condition.constant_value is not None:
        (emit_fast_path if condition.constant_value else emit_slow_path)()
        return
    for block, emit_path in zip(
        builder.create_branch(condition.value).blocks, (emit_fast_path, emit_slow_path), strict=True
    ):
        with builder.insertion_point(block):
            emit_path()


def _emit_fragment_operands(
    access: Addressing, dense: DenseAccess, row: IndexExpression, column: IndexExpression
) -> tuple[Value, Value, MatrixLayout]:
    """Return the pointer, the stride and the memory layout of the fragment at `row`, `column`."""
    memory = access.memory
    pointer = access.builder.offset_pointer(
        memory.pointer, memory.convert_to_pointee_count(dense.compute_index(row, column)).value
    )
    return (
        pointer,
        memory.convert_to_pointee_count(dense.stride).convert_to(types.U32).value,
        get_matrix_layout(dense.is_column_major),
    )


def lower_load(
    builder: LoweringBuilder, access: Addressing, is_column_major: bool, coherence: MemoryScope | None
) -> DistributedMatrix:
    type = access.type
    layout, blocked = builder.assignment.get_layout(type), builder.assignment.get_load_layout(type, is_column_major)
    if isinstance(layout, BlockedLayout):
        return _load_in_layout(builder, access, blocked, is_column_major, coherence)
    # Where fragments come from either of two branches, RADV keeps each narrow element in a register of its own.
    if type.use is MatrixUse.A and is_row_split(type, layout) and _can_load_chunks(access, layout, blocked):
        chunks = _load_in_layout(builder, access, blocked, is_column_major, coherence)
        return shared_tiles.distribute_chunks(builder, builder.repack_matrix(chunks, True), layout)
    return _load_in_layout(builder, access, layout, is_column_major, coherence)


def _can_load_chunks(access: Addressing, layout: FragmentLayout, blocked: BlockedLayout) -> bool:
    line_length = layout.fragment_rows if blocked.is_column_major else layout.fragment_columns
    return (
        blocked.vector_width * access.type.element.size == CHUNK_BYTES
        and line_length % blocked.vector_width == 0
        and not access.assumes_alignment
        and "wrong_packed_strides" not in access.builder.device.profile.quirks
    )


def _load_in_layout(
    builder: LoweringBuilder, access: Addressing, layout: Layout, is_column_major: bool, coherence: MemoryScope | None
) -> DistributedMatrix:
    type = access.type
    dense = _find_fast_path(access, layout)
    if dense and isinstance(layout, BlockedLayout):
        layout = layout._replace(is_packed=True)
    result = builder.allocate_matrix(type, layout)

    def emit_fast_path(dense: DenseAccess) -> None:
        if isinstance(layout, BlockedLayout):
            out_of_bounds_value = bits.reinterpret_bits(
                builder,
                builder.emit_splat(
                    access.get_out_of_bounds_value(), make_array_type(type.element, layout.vector_width)
                ),
                CHUNK_TYPE,
            )
            with builder.iterate_vectors(type, layout) as (slot, row, column):
                pointer = access.memory.get_chunk_pointer(dense.compute_index(row, column))
                chunk = emit_guarded_value(
                    builder,
                    _is_in_bounds(access, dense, row, column),
                    partial(builder.emit_load, pointer),
                    out_of_bounds_value,
                )
                builder.emit_store(builder.access_element(result.variable, slot.value), chunk)
            return
        with builder.iterate_fragments(layout) as (index, row, column):
            pointer, stride, memory_layout = _emit_fragment_operands(access, dense, row, column)
            fragment = builder.append_op(
                ops.MAT_LOAD, layout.get_fragment_type(type), [pointer, stride], MatrixAccess(memory_layout, coherence)
            )
            builder.emit_store(builder.get_fragment_pointer(result, index), fragment)

    def emit_slow_path() -> None:
        builder.emit_store(
            result.variable,
            builder.emit_load(
                shared_tiles.build_matrix(builder, type, layout, access.load_element, is_column_major).variable
            ),
        )

    _emit_coherence_fence(builder, coherence)
    if dense:
        _emit_fast_or_slow_path(builder, dense.condition, partial(emit_fast_path, dense), emit_slow_path)
    elif isinstance(access, TensorAddressing) and isinstance(layout, BlockedLayout):
        _emit_fast_or_slow_path(
            builder, access.can_decode_vectors(layout), partial(access.decode_vectors, result, layout), emit_slow_path
        )
    else:
        emit_slow_path()
    return result


def lower_store(
    builder: LoweringBuilder,
    access: Addressing,
    matrix: DistributedMatrix,
    is_column_major: bool,
    coherence: MemoryScope | None,
) -> None:
    type, layout, memory = matrix.type, matrix.layout, access.memory

    def emit_fast_path(dense: DenseAccess) -> None:
        if isinstance(layout, BlockedLayout):
            chunks = builder.repack_matrix(matrix, True).variable
            with (
                builder.iterate_vectors(type, layout) as (slot, row, column),
                builder.emit_if(_is_in_bounds(access, dense, row, column)),
            ):
                chunk = builder.emit_load(builder.access_element(chunks, slot.value))
                builder.emit_store(memory.get_chunk_pointer(dense.compute_index(row, column)), chunk)
            return
        with builder.iterate_fragments(layout) as (index, row, column):
            pointer, stride, memory_layout = _emit_fragment_operands(access, dense, row, column)
            builder.append_op(
                ops.MAT_STORE,
                VOID,
                [pointer, builder.emit_load(builder.get_fragment_pointer(matrix, index)), stride],
                MatrixAccess(memory_layout, coherence),
            )

    def store_element(row: IndexExpression, column: IndexExpression, value: Value) -> None:
        is_present, index = access.locate_element(row, column)
        with builder.emit_if(is_present):
            memory.store_component(index, value)

    def emit_slow_path() -> None:
        if memory.word_type.size <= type.element.size:
            shared_tiles.visit_elements(builder, matrix, store_element, is_column_major)
        elif access.assumes_alignment and (dense := access.get_dense_access()):
            _store_by_words(builder, access, dense, matrix, is_column_major)
        else:
            _store_by_word_components(builder, access, matrix, is_column_major)

    if dense := _find_fast_path(access, layout):
        _emit_fast_or_slow_path(builder, dense.condition, partial(emit_fast_path, dense), emit_slow_path)
    else:
        emit_slow_path()
    _emit_coherence_fence(builder, coherence)


def _emit_coherence_fence(builder: LoweringBuilder, coherence: MemoryScope | None) -> None:
    """The lowered scalar accesses carry no coherence scope, so a coherent access gets a buffer memory barrier."""
    if coherence is not None:
        builder.append_op(ops.BARRIER, VOID, [], Barrier(MemoryScope.WORKGROUP, waits=False, orders_buffers=True))


def _store_by_words(
    builder: LoweringBuilder, access: Addressing, dense: DenseAccess, matrix: DistributedMatrix, is_column_major: bool
) -> None:
    """Store densely to shared memory whose words contain several components. One invocation writes each word."""
    type, memory = matrix.type, access.memory
    count = memory.word_type.size // type.element.size
    line_length = type.rows if is_column_major else type.columns
    matrix = builder.repack_matrix(matrix, False)
    with shared_tiles.iterate_shared_tiles(
        builder, type, [matrix.layout], is_column_major, (count, 1) if is_column_major else (1, count)
    ) as tile:
        tile.write_matrix(matrix)
        builder.emit_control_barrier(type.scope)
        with (
            tile.iterate_elements(count) as (row, column),
            builder.emit_if(tile.is_within_extent(row, column, (type.rows, type.columns))),
        ):
            components = []
            for step in range(count):
                coordinates = (row + step, column) if is_column_major else (row, column + step)
                component = builder.create_variable(type.element)
                in_bounds, out_of_bounds = builder.create_branch(
                    (
                        coordinates[not is_column_major] < line_length
                        if line_length % count
                        else builder.create_boolean(True)
                    ).value
                ).blocks
                with builder.insertion_point(in_bounds):
                    builder.emit_store(component, builder.emit_load(tile.get_element_pointer(*coordinates)))
                with builder.insertion_point(out_of_bounds):
                    builder.emit_store(component, memory.load_component(dense.compute_index(*coordinates)))
                components.append(builder.emit_load(component))
            word = bits.reinterpret_bits(
                builder, builder.emit_construct(make_array_type(type.element, count), components), memory.word_type
            )
            builder.emit_store(memory.get_word_pointer(dense.compute_index(row, column) // count), word)


def _store_by_word_components(
    builder: LoweringBuilder, access: Addressing, matrix: DistributedMatrix, is_column_major: bool
) -> None:
    """Like `_store_by_words`, for arbitrary addresses: each iteration updates one component of every word."""
    type, memory = matrix.type, access.memory
    count = memory.word_type.size // type.element.size
    matrix = shared_tiles.convert_layout(builder, matrix, shared_tiles.get_blocked_layout(builder, matrix))

    def store_element(row: IndexExpression, column: IndexExpression, value: Value) -> None:
        is_present, index = access.locate_element(row, column)
        with builder.emit_if(is_present & (index % count).is_equal_to(component_index)):
            # A word that will be completely overwritten is not read, since it may be uninitialised.
            is_replaced = component_index.is_equal_to(0)
            for step in range(1, count):
                coordinates = (row + step, column) if is_column_major else (row, column + step)
                is_other_present, other_index = access.locate_element(*coordinates)
                is_replaced &= (
                    is_other_present
                    & other_index.is_equal_to(index + step)
                    & (coordinates[0] < type.rows)
                    & (coordinates[1] < type.columns)
                )
            pointer = memory.get_word_pointer(index // count)
            old = emit_guarded_value(
                builder, ~is_replaced, partial(builder.emit_load, pointer), make_zero(memory.word_type)
            )
            components = builder.create_variable(make_array_type(type.element, count))
            builder.emit_store(components, bits.reinterpret_bits(builder, old, make_array_type(type.element, count)))
            builder.emit_store(builder.access_element(components, component_index.value), value)
            builder.emit_store(pointer, bits.reinterpret_bits(builder, builder.emit_load(components), memory.word_type))

    with builder.emit_loop(count) as component_index:
        shared_tiles.visit_elements(builder, matrix, store_element)
        builder.emit_control_barrier(type.scope)
