"""What a module contains, so that a pass with nothing to do is neither imported nor run."""

from coopdsl.ir import Module, get_pointer_type, ops, walk_block
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.enums import MatrixLayout
from coopdsl.ir.ops import Op
from coopdsl.ir.types import SMALL_FLOATS, Array, CoopMat, Struct, TensorLayout

_CASTS_AND_NATIVE_ARITHMETIC = (ops.CONVERT, *ops.NATIVE_MATRIX_ARITHMETIC)


class ModuleSummary:
    def __init__(self, module: Module) -> None:
        self.ops: set[Op] = set()
        self.matrix_types: set[CoopMat] = set()
        self.map_count = 0  # maps, and element-wise ops that will become maps
        self.has_aggregate_variables = self.has_checked_accesses = self.loads_tensor_layouts = False
        self.copies_arrays = self.converts_matrices = self.has_packed_accesses = False
        for inst in walk_block(module.entry.body):
            op, type = inst.op, inst.type
            self.ops.add(op)
            if isinstance(type, CoopMat):
                self.matrix_types.add(type)
                is_native = op in _CASTS_AND_NATIVE_ARITHMETIC and (
                    op is ops.CONVERT or type.element not in SMALL_FLOATS
                )
                self.converts_matrices |= op is ops.CONVERT
                self.map_count += op is ops.MAT_MAP or (op.is_elementwise and not is_native)
            if op is ops.VAR:
                self.has_aggregate_variables |= isinstance(get_pointer_type(inst).pointee, Array | Struct)
            elif op is ops.CONSTRUCT and isinstance(type, Array):
                self.copies_arrays |= all(element.op in (ops.LOAD, ops.CONSTRUCT) for element in inst.arguments)
            elif op is ops.LOOP:
                self.copies_arrays |= inst.loop_hint is LoopHint.ARRAY_COPY
            elif op is ops.LOAD:
                self.loads_tensor_layouts |= isinstance(type, TensorLayout)
            elif op in ops.MATRIX_ACCESSES:
                if op is ops.MAT_LOAD or op is ops.MAT_STORE:
                    self.has_checked_accesses |= bool(inst.bounds)
                    self.has_packed_accesses |= inst.matrix_access.layout is MatrixLayout.PACKED
                self.matrix_types.update(operand.type for operand in inst.args if isinstance(operand.type, CoopMat))
