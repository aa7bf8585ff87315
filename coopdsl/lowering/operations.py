"""Replaces each op on matrices or tensors with code for the assigned layouts."""

from collections.abc import Callable
from enum import StrEnum

from coopdsl.ir import (
    Const,
    Inst,
    Value,
    get_accessed_matrix_type,
    get_matrix_type,
    get_pointer_type,
    make_constant,
    make_zero,
    ops,
    types,
)
from coopdsl.ir.builder import Builder
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import U32, Array, CoopMat, Field, Pointer, Struct, TensorLayout, TensorView, Type
from coopdsl.lowering import shared_tiles
from coopdsl.lowering.builder import LoweringBuilder
from coopdsl.lowering.index_expressions import IndexExpression
from coopdsl.lowering.layouts import (
    CHUNK_BYTES,
    BlockedLayout,
    DistributedMatrix,
    FragmentLayout,
    SplatMatrix,
)
from coopdsl.lowering.ops import accesses, elementwise, multiply, reductions
from coopdsl.lowering.ops.addressing import Addressing, StridedAddressing, is_in_checked_bounds
from coopdsl.lowering.ops.tensor_address import get_tensor_storage_type, lower_tensor_setter
from coopdsl.lowering.ops.tensors import TensorAddressing
lazy from coopdsl.lowering.ops.pipelines import PipelineLowerer
lazy from coopdsl.lowering.pipeline_loops import PipelinedLoop


class Tier(StrEnum):
    NATIVE = "native"  # the device's own instruction
    TILED = "tiled"  # a grid of native fragments
    EMULATED = "emulated"  # scalar code, without the matrix unit


class OperationLowerer:
    def __init__(
        self, builder: LoweringBuilder, prefetch_variables: dict[Value, bool], pipelined: list[PipelinedLoop]
    ) -> None:
        self.builder = builder
        self.prefetch_variables = prefetch_variables
        self.pipeline = PipelineLowerer(builder, pipelined) if pipelined else None
        self._operand_registers: dict[Value, DistributedMatrix] = {}
        self.assignment = builder.assignment
        self.original_types: dict[Value, Type] = {}  # the type that a value had before it was given a storage type
        self.tiers: dict[Inst, tuple[Tier, bool]] = {}  # of each operation, and whether it used shared memory
        self._storage_type_cache: dict[Type, Type] = {}

    def get_storage_type(self, type: Type) -> Type:
        return self._storage_type_cache.get(type) or self._storage_type_cache.setdefault(
            type, self._compute_storage_type(type)
        )

    def _compute_storage_type(self, type: Type) -> Type:
        if isinstance(type, CoopMat):
            return self.assignment.get_layout(type).get_storage_type(type)
        if isinstance(type, TensorLayout | TensorView) and not self.assignment.has_native_tensors:
            return get_tensor_storage_type(type)
        if isinstance(type, Pointer) and type.space is AddressSpace.LOCAL:
            return type.replace_pointee(self.get_storage_type(type.pointee))
        if isinstance(type, Array):
            return types.make_array_type(self.get_storage_type(type.element), type.length)
        if isinstance(type, Struct) and any(
            self.get_storage_type(component) is not component for component in type.get_component_types()
        ):
            return Struct(type.name, [Field(field.name, self.get_storage_type(field.type)) for field in type.fields])
        return type

    def convert_to_storage(self, value: Value) -> Value:
        """Convert `value` to the storage type that variables and composites use."""
        builder = self.builder
        if isinstance(value, SplatMatrix):
            return builder.emit_splat(value.scalar, self.get_storage_type(value.type))
        if isinstance(value, DistributedMatrix):
            return builder.emit_load(
                shared_tiles.convert_layout(builder, value, self.assignment.get_layout(value.type)).variable
            )
        storage = self.get_storage_type(value.type)
        if not isinstance(value, Const) or storage is value.type:
            return value
        if isinstance(value.type, CoopMat):
            return builder.emit_splat(value.value, storage)
        return (
            make_zero(storage)
            if value.value is None
            else make_constant(storage, tuple(map(self.convert_to_storage, value.value)))
        )

    def lower_instruction(self, rewriter: Builder, inst: Inst) -> Value | None:
        builder, type = self.builder, inst.type
        is_query = inst.op in (ops.MAT_LENGTH, ops.MAT_COORDINATE, ops.MAT_PREFETCH)
        is_pipelined = self.pipeline is not None and self.pipeline.handles_instruction(inst)
        if not is_query and not is_pipelined and not any(self._needs_lowering(value) for value in (inst, *inst.args)):
            return None
        builder.block, builder.span, builder.calls = rewriter.block, rewriter.span, rewriter.calls
        inst.args = [
            SplatMatrix(arg.type, arg.value) if isinstance(arg, Const) and isinstance(arg.type, CoopMat) else arg
            for arg in inst.args
        ]
        if self.pipeline and is_pipelined:
            self.tiers[inst] = Tier.TILED, True
            return self.pipeline.lower_instruction(inst, self._create_addressing)
        if inst in self.assignment.missing_instructions:
            previous_barrier_count = builder.barrier_count
            result = (
                self._emit_with_storage_types(inst) if self.assignment.is_native(inst) else self._lower_matrix_op(inst)
            )
            self.tiers[inst] = self._classify_tier(inst, result), builder.barrier_count > previous_barrier_count
        else:
            result = self._lower_auxiliary_op(inst)
        if result.type is not type:
            self.original_types[result] = type
        return result

    def _needs_lowering(self, value: Value) -> bool:
        return (
            isinstance(value.type, CoopMat)
            or value in self.original_types
            or self.get_storage_type(value.type) is not value.type
        )

    def _classify_tier(self, inst: Inst, result: Value) -> Tier:
        if self.assignment.is_native(inst):
            return Tier.NATIVE
        if inst.op is ops.MAT_MULADD:
            return Tier.TILED if self.assignment.fragments[inst] else Tier.EMULATED
        layouts = [value.layout for value in (result, *inst.args) if isinstance(value, DistributedMatrix)]
        uses_fragments = any(self.assignment.fragments.values()) or any(
            isinstance(layout, FragmentLayout) for layout in layouts
        )
        return Tier.TILED if self.assignment.device.fragments and uses_fragments else Tier.EMULATED

    def _emit_with_storage_types(self, inst: Inst) -> Value:
        """Emit the same op, with its operands and result converted to storage types."""
        builder, type = self.builder, inst.type
        result = builder.append_op(
            inst.op, self.get_storage_type(type), [self.convert_to_storage(arg) for arg in inst.args], inst.attr
        )
        result.blocks = inst.blocks
        return (
            builder.create_matrix(type, self.assignment.get_layout(type), result)
            if isinstance(type, CoopMat)
            else result
        )

    def _lower_auxiliary_op(self, inst: Inst) -> Value:
        """Lower an op that has no tier: a splat, a variable, a composite, a tensor setter or a length query."""
        builder, op = self.builder, inst.op
        if op is ops.SPLAT:
            return SplatMatrix(get_matrix_type(inst), inst.operand)
        if inst in self.prefetch_variables or (op in (ops.LOAD, ops.STORE) and inst.pointer in self._operand_registers):
            return self._lower_prefetch_variable(inst)
        if op is ops.MAT_PREFETCH:
            return self._emit_with_storage_types(inst) if inst.prefetch.matrix in self.assignment.native_types else inst
        if op is ops.MAT_LENGTH:
            return self._emit_length(inst.queried_matrix).value
        if op in (ops.TENSOR_CREATE, ops.TENSOR_SET) and isinstance(inst.type, TensorLayout | TensorView):
            return (
                self._emit_with_storage_types(inst)
                if self.assignment.has_native_tensors
                else lower_tensor_setter(builder, inst, inst.type)
            )
        if op is ops.ELEMENT:
            base = self.original_types.get(inst.base, inst.base.type)
            if isinstance(base, Pointer) and isinstance(base.pointee, CoopMat):
                return self._get_local_element_pointer(
                    DistributedMatrix(base.pointee, self.assignment.get_layout(base.pointee), inst.base),
                    builder.create_index(inst.index),
                )
        return self._emit_with_storage_types(inst)

    def _lower_prefetch_variable(self, inst: Inst) -> Value:
        """A prefetched operand is stored in the layout of its load, which is also the layout that staging needs."""
        builder = self.builder
        if inst.op is ops.VAR:
            type = get_pointer_type(inst).pointee
            assert isinstance(type, CoopMat)
            layout = self.assignment.get_load_layout(type, self.prefetch_variables[inst])
            matrix = builder.create_matrix(
                type, layout._replace(is_packed=layout.vector_width * type.element.size == CHUNK_BYTES)
            )
            self._operand_registers[matrix.variable] = matrix
            return matrix.variable
        matrix = self._operand_registers[inst.pointer]
        if inst.op is ops.LOAD:
            return builder.create_matrix(matrix.type, matrix.layout, builder.emit_load(matrix.variable))
        value = inst.stored_value  # a splat is the variable's initial zero
        is_loaded = isinstance(value, DistributedMatrix)
        builder.emit_store(
            matrix.variable,
            builder.emit_load(shared_tiles.convert_layout(builder, value, matrix.layout).variable)
            if is_loaded
            else make_zero(matrix.layout.get_storage_type(matrix.type)),
        )
        return inst

    def _emit_length(self, type: CoopMat) -> IndexExpression:
        """Each element belongs to exactly one invocation, so the length may differ between invocations."""
        builder, layout = self.builder, self.assignment.get_layout(type)
        if isinstance(layout, FragmentLayout):
            fragment_length = builder.emit_op(ops.MAT_LENGTH, U32, [], layout.get_fragment_type(type))
            return builder.create_index(fragment_length) * (layout.row_count * layout.column_count)
        slot_count, remainder = divmod(layout.count_vectors(type), layout.invocation_count)
        slots = builder.create_index(slot_count)
        if remainder:
            slots = (builder.get_invocation_index(type.scope) < remainder).emit_select(slots + 1, slots)
        return slots * layout.vector_width

    def _get_local_element_pointer(self, matrix: DistributedMatrix, index: IndexExpression) -> Value:
        builder, layout = self.builder, matrix.layout
        if isinstance(layout, BlockedLayout):
            return builder.get_register_pointer(matrix, (index // layout.vector_width, index % layout.vector_width))
        if layout.row_count * layout.column_count == 1:
            return builder.access_element(matrix.variable, index.value)
        length = builder.create_index(builder.emit_op(ops.MAT_LENGTH, U32, [], layout.get_fragment_type(matrix.type)))
        return builder.access_element(builder.get_fragment_pointer(matrix, index // length), (index % length).value)

    def _lower_matrix_op(self, inst: Inst) -> Value:
        builder, op = self.builder, inst.op
        if op is ops.MAT_MULADD:
            fragment = self.assignment.fragments[inst]
            return (
                multiply.emit_tiled_multiply(builder, inst, fragment)
                if fragment
                else multiply.emit_scalar_multiply(builder, inst)
            )
        if op is ops.MAT_COORDINATE:
            layout, index = self.assignment.get_layout(inst.queried_matrix), builder.create_index(inst.index)
            assert isinstance(layout, BlockedLayout)
            row, column, _ = builder.compute_vector_origin(inst.queried_matrix, layout, index // layout.vector_width)
            row, column = (
                (row + index % layout.vector_width, column)
                if layout.is_column_major
                else (row, column + index % layout.vector_width)
            )
            return builder.emit_construct(inst.type, [row.value, column.value])
        if op is ops.MAT_FILL_CHECKED:
            type, value = get_matrix_type(inst), inst.operand
            bounds = [builder.create_index(bound) for bound in inst.bounds]

            def compute_element(row: IndexExpression, column: IndexExpression) -> Value:
                return builder.apply_op(
                    ops.SELECT, is_in_checked_bounds(row, column, bounds).value, value, make_zero(type.element)
                )

            return shared_tiles.build_matrix(builder, type, self.assignment.get_layout(type), compute_element)
        if op in ops.MATRIX_ACCESSES:
            return self._lower_access(inst)
        return _HANDLERS_BY_OP.get(op, elementwise.lower_arithmetic)(builder, inst)

    def _create_addressing(self, inst: Inst) -> Addressing:
        builder, type = self.builder, get_accessed_matrix_type(inst)
        if inst.op in (ops.MAT_LOAD, ops.MAT_STORE):
            return StridedAddressing(builder, type, inst.pointer, inst.matrix_access.layout, inst.stride, inst.bounds)
        return TensorAddressing(builder, type, inst, self.assignment.accesses[inst][1])

    def _lower_access(self, inst: Inst) -> Value:
        builder, access = self.builder, self._create_addressing(inst)
        type, is_column_major = access.type, self.assignment.accesses[inst][0]
        coherence = None if isinstance(access, TensorAddressing) else inst.matrix_access.coherence
        if inst.type is types.VOID:
            value = inst.stored_value
            matrix = (
                value
                if isinstance(value, DistributedMatrix)
                else shared_tiles.convert_layout(builder, value, self.assignment.get_layout(type))
            )
            accesses.lower_store(builder, access, matrix, is_column_major, coherence)
            return inst
        loaded = accesses.lower_load(builder, access, is_column_major, coherence)
        if not isinstance(access, TensorAddressing) or not access.may_clip:
            return loaded
        tensor = access

        def select_unclipped(row: Value, column: Value, new: Value, old: Value) -> Value:
            return builder.apply_op(
                ops.SELECT, tensor.is_unclipped(builder.create_index(row), builder.create_index(column)).value, new, old
            )

        return elementwise.emit_per_element(
            builder, type, [loaded, inst.fallback], select_unclipped, has_coordinates=True
        )


_HANDLERS_BY_OP: dict[ops.Op, Callable[[LoweringBuilder, Inst], Value]] = {
    ops.CONVERT: elementwise.lower_cast,
    ops.BITCAST: elementwise.lower_cast,
    ops.MAT_TRANSPOSE: elementwise.lower_transpose,
    ops.MAT_MAP: elementwise.lower_map,
    ops.MAT_REDUCE: reductions.lower_reduction,
}
