"""Expands the matrix ops that have no portable instruction through shared memory, for any device."""

from collections.abc import Iterator
from contextlib import contextmanager
from math import prod

from coopdsl.ir import (
    Const,
    Global,
    Inst,
    Module,
    Value,
    get_matrix_type,
    get_pointer_type,
    make_uint,
    make_zero,
    ops,
    types,
)
from coopdsl.ir.attributes import Barrier, Builtin, MatrixAccess
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace, GlobalKind, MatrixLayout, MatrixUse, MemoryScope
from coopdsl.ir.layout import get_type_layout, round_up
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, USE_NAMES, VOID, CoopMat, Scalar
from coopdsl.target.context import PassContext
from coopdsl.target.environment import make_device_required_error

MIN_SUBGROUP_SIZE = 8  # of any device with a matrix unit
PORTABLE_SHARED_BYTES = 32768  # the minimum among those devices


def expand_through_shared_memory(module: Module, context: PassContext) -> bool:
    """Runs when no device is named. `split_conversions` must follow it."""
    capabilities = context.capabilities
    pool = _SharedArrayPool(module)
    prefers_ext = capabilities.prefers_maintenance1

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        op = inst.op
        if op is ops.MAT_TRANSPOSE or (op is ops.CONVERT and isinstance(inst.type, CoopMat)):
            source, result = get_matrix_type(inst.operand), get_matrix_type(inst)
            if source.use is MatrixUse.ACCUMULATOR or (op is ops.CONVERT and source.use is result.use):
                return None
            if prefers_ext and op is ops.CONVERT and result.use is MatrixUse.ACCUMULATOR:
                return None
            if capabilities.has_maintenance1 and not pool.can_allocate(source, result):
                return _convert_via_accumulator(builder, inst)
            return _convert_via_shared_memory(builder, pool, inst)
        if capabilities.is_opencl:
            return None
        if op is ops.MAT_FILL_CHECKED:
            return _emit_gather(builder, pool, inst)
        if op in (ops.MAT_LOAD, ops.MAT_STORE) and (inst.bounds or inst.matrix_access.layout is MatrixLayout.PACKED):
            return (_emit_gather if op is ops.MAT_LOAD else _emit_scatter)(builder, pool, inst)
        return None

    return rewrite_function(module.entry, rewrite_instruction)


class _SharedArrayPool:
    """Shared arrays that several ops reuse, so each op emits a barrier before it writes."""

    def __init__(self, module: Module) -> None:
        self.module = module
        self.arrays: dict[tuple[Scalar, MemoryScope, int], Global] = {}

    @property
    def invocation_count(self) -> int:
        return prod(self.module.get_workgroup_size())

    def can_allocate(self, *matrices: CoopMat) -> bool:
        module = self.module
        if not module.declares_size or not all(isinstance(size, Const) for size in module.local_size):
            return False
        contents = [
            get_pointer_type(variable).pointee for variable in module.globals if variable.kind is GlobalKind.SHARED
        ]
        contents += {
            key[0]: self._get_array_type(*key) for key in map(_get_array_key, matrices) if key not in self.arrays
        }.values()
        return sum(get_type_layout(type, types.STD430).size for type in contents) <= PORTABLE_SHARED_BYTES

    def allocate_tile(self, builder: Builder, type: CoopMat, operation: str) -> _SharedTile:
        _, _, length = key = _get_array_key(type)
        if key not in self.arrays:
            if not self.can_allocate(type):
                raise make_device_required_error(
                    f"{operation}, and emulating it requires a constant workgroup size and at most "
                    f"{PORTABLE_SHARED_BYTES:,} bytes of shared memory in total",
                    builder.span,
                )
            self.arrays[key] = Global(
                GlobalKind.SHARED,
                "scratch",
                types.make_pointer_type(self._get_array_type(*key), AddressSpace.SHARED),
                builder.span,
            )
            self.module.globals.append(self.arrays[key])
        start: Value = make_uint(0)
        if type.scope is MemoryScope.SUBGROUP:
            start = builder.apply_op(ops.MUL, _emit_builtin(builder, Builtin.SUBGROUP_ID), make_uint(length))
        return _SharedTile(
            builder, type, builder.access_element(self.arrays[key], start), length // type.rows, self.invocation_count
        )

    def _get_array_type(self, element: Scalar, scope: MemoryScope, length: int) -> types.Array:
        subgroup_count = -(-self.invocation_count // (self.module.subgroup_size or MIN_SUBGROUP_SIZE))
        return types.make_array_type(element, length * (subgroup_count if scope is MemoryScope.SUBGROUP else 1))


def _get_array_key(type: CoopMat) -> tuple[Scalar, MemoryScope, int]:
    """Return the component type, scope and element count of one matrix's storage, with rows aligned to 16 bytes."""
    return type.element, type.scope, type.rows * round_up(type.columns, 16 // type.element.size)


class _SharedTile:
    """The range of a shared array in which one subgroup or workgroup holds a row-major matrix."""

    def __init__(
        self, builder: Builder, type: CoopMat, base_pointer: Value, stride: int, invocation_count: int
    ) -> None:
        self.builder = builder
        self.type = type
        self.base_pointer = base_pointer
        self.stride = make_uint(stride)
        self.invocation_count = invocation_count

    def emit_barrier(self) -> None:
        self.builder.append_op(ops.BARRIER, VOID, [], Barrier(self.type.scope, orders_shared=True))

    def store_matrix(self, matrix: Value) -> None:
        self.emit_barrier()
        self.builder.append_op(
            ops.MAT_STORE, VOID, [self.base_pointer, matrix, self.stride], MatrixAccess(MatrixLayout.ROW_MAJOR)
        )

    def load_matrix(self, type: CoopMat, layout: MatrixLayout = MatrixLayout.ROW_MAJOR) -> Value:
        self.emit_barrier()
        return self.builder.append_op(ops.MAT_LOAD, type, [self.base_pointer, self.stride], MatrixAccess(layout))

    def get_element_pointer(self, row: Value, column: Value) -> Value:
        apply = self.builder.apply_op
        return self.builder.offset_pointer(self.base_pointer, apply(ops.ADD, apply(ops.MUL, row, self.stride), column))

    @contextmanager
    def iterate_elements(self) -> Iterator[tuple[Value, Value]]:
        """Emit a loop that distributes the elements over the scope's invocations, and yield the row and column."""
        builder, columns = self.builder, make_uint(self.type.columns)
        self.emit_barrier()
        if self.type.scope is MemoryScope.SUBGROUP:
            start, step = (
                _emit_builtin(builder, Builtin.SUBGROUP_LOCAL_INVOCATION_ID),
                _emit_builtin(builder, Builtin.SUBGROUP_SIZE),
            )
        else:
            start, step = _emit_builtin(builder, Builtin.LOCAL_INVOCATION_INDEX), make_uint(self.invocation_count)
        with builder.create_counted_loop(make_uint(self.type.rows * self.type.columns), start, step) as index:
            yield builder.apply_op(ops.DIV, index, columns), builder.apply_op(ops.REM, index, columns)


def _emit_builtin(builder: Builder, builtin: Builtin) -> Value:
    return builder.emit_op(ops.BUILTIN, U32, [], builtin)


def _convert_via_accumulator(builder: Builder, inst: Inst) -> Value:
    """Requires SPV_EXT_cooperative_matrix_maintenance1, which can convert A or B to an accumulator."""
    source = get_matrix_type(inst.operand)
    intermediate = types.make_coopmat_type(
        source.element, source.scope, source.rows, source.columns, MatrixUse.ACCUMULATOR
    )
    return builder.emit_op(inst.op, inst.type, [builder.emit_convert(inst.operand, intermediate)])


def _convert_via_shared_memory(builder: Builder, pool: _SharedArrayPool, inst: Inst) -> Value:
    """Convert the components in memory, since a device may lack the intermediate matrix type."""
    source, result = get_matrix_type(inst.operand), get_matrix_type(inst)
    operation = (
        f"{'transposing' if inst.op is ops.MAT_TRANSPOSE else 'changing the use of'} a `{USE_NAMES[source.use]}`"
    )
    tile = pool.allocate_tile(builder, source, operation)
    tile.store_matrix(inst.operand)
    if source.element is not result.element:
        original, tile = tile, pool.allocate_tile(builder, result, operation)
        with tile.iterate_elements() as position:
            builder.emit_store(
                tile.get_element_pointer(*position),
                builder.emit_convert(builder.emit_load(original.get_element_pointer(*position)), result.element),
            )
    return tile.load_matrix(
        result, MatrixLayout.COLUMN_MAJOR if inst.op is ops.MAT_TRANSPOSE else MatrixLayout.ROW_MAJOR
    )


def _emit_gather(builder: Builder, pool: _SharedArrayPool, inst: Inst) -> Value:
    type, is_fill = get_matrix_type(inst), inst.op is ops.MAT_FILL_CHECKED
    tile = pool.allocate_tile(builder, type, "`FillChecked`" if is_fill else "a checked or packed load")
    bounds = inst.bounds
    with tile.iterate_elements() as position:
        tile_pointer = tile.get_element_pointer(*position)
        if bounds:
            builder.emit_store(tile_pointer, make_zero(type.element))
        with _emit_bounds_check(builder, bounds, *position) as coordinates:
            value = (
                inst.operand if is_fill else builder.emit_load(_emit_element_pointer(builder, inst, type, *coordinates))
            )
            builder.emit_store(tile_pointer, builder.emit_bitcast(value, type.element))
    return tile.load_matrix(type)


def _emit_scatter(builder: Builder, pool: _SharedArrayPool, inst: Inst) -> Value:
    pointer, matrix, bounds = inst.pointer, inst.stored_value, inst.bounds
    type = get_matrix_type(matrix)
    tile = pool.allocate_tile(builder, type, "a checked or packed store")
    tile.store_matrix(matrix)
    with tile.iterate_elements() as position, _emit_bounds_check(builder, bounds, *position) as coordinates:
        value = builder.emit_bitcast(
            builder.emit_load(tile.get_element_pointer(*position)), get_pointer_type(pointer).pointee
        )
        builder.emit_store(_emit_element_pointer(builder, inst, type, *coordinates), value)
    return inst


@contextmanager
def _emit_bounds_check(
    builder: Builder, bounds: list[Value], row: Value, column: Value
) -> Iterator[tuple[Value, Value]]:
    """Yield an element's row and column in the whole matrix, under a test that it is within `bounds`.

    The comparison is unsigned, so a negative coordinate is out of bounds.
    """
    if not bounds:
        yield row, column
        return
    top, left, height, width = (builder.emit_convert(value, U32) for value in bounds)
    row, column = builder.apply_op(ops.ADD, top, row), builder.apply_op(ops.ADD, left, column)
    is_in_bounds = builder.apply_op(
        ops.AND, builder.apply_op(ops.LT, row, height), builder.apply_op(ops.LT, column, width)
    )
    with builder.insertion_point(builder.create_branch(is_in_bounds).blocks[0]):
        yield row, column


def _emit_element_pointer(builder: Builder, access: Inst, type: CoopMat, row: Value, column: Value) -> Value:
    pointer, stride, layout = access.pointer, access.stride, access.matrix_access.layout
    pointee = get_pointer_type(pointer).pointee
    if not isinstance(pointee, Scalar) or pointee.bits != type.element.bits:
        raise make_device_required_error(
            f"a checked or packed access to `{type.element}` in an array of `{pointee}`", access.span
        )
    major_index, minor_index = (column, row) if layout is MatrixLayout.COLUMN_MAJOR else (row, column)
    if layout is MatrixLayout.PACKED:
        packing_factor = make_uint(4 // type.element.size)
        major_index = builder.apply_op(ops.DIV, row, packing_factor)
        minor_index = builder.apply_op(
            ops.ADD, builder.apply_op(ops.MUL, column, packing_factor), builder.apply_op(ops.REM, row, packing_factor)
        )
    if get_pointer_type(pointer).space is AddressSpace.PHYSICAL:  # which may have more than 2^32 elements
        stride = builder.emit_convert(stride, types.U64)
    start = builder.apply_op(ops.MUL, builder.emit_convert(major_index, stride.type), stride)
    return builder.offset_pointer(
        pointer, builder.apply_op(ops.ADD, start, builder.emit_convert(minor_index, stride.type))
    )
