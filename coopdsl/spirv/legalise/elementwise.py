"""Element-wise arithmetic on cooperative matrices: the native instruction where one exists, else a loop."""

from coopdsl.ir import Block, Inst, Module, Value, get_splat_value, ops, uses_coordinates, walk_block
from coopdsl.ir.attributes import LoopHint
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function, splice_callback
from coopdsl.ir.types import SMALL_FLOATS, U32, CoopMat, contains_type, make_vector_type
from coopdsl.target.context import PassContext

_CAST_OPS = (ops.CONVERT, ops.BITCAST)


def map_unsupported_arithmetic(module: Module, context: PassContext) -> bool:
    """Replace each element-wise op that has no matrix instruction by a map."""

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        type = inst.type
        if not isinstance(type, CoopMat) or not inst.op.is_elementwise or inst.op in _CAST_OPS:
            return None
        if inst.op in ops.NATIVE_MATRIX_ARITHMETIC and type.element not in SMALL_FLOATS:
            return None
        return convert_to_map(builder, inst)

    return rewrite_function(module.entry, rewrite_instruction)


def convert_to_map(builder: Builder, inst: Inst) -> Inst:
    """Emit the element-wise op `inst` as a map over its matrix operands that are not splats."""
    matrices = [arg for arg in dict.fromkeys(inst.args) if isinstance(arg.type, CoopMat) and not get_splat_value(arg)]
    matrices = matrices or [inst.args[-1]]

    def compute_element(*elements: Value) -> Value:
        element_by_matrix = dict(zip(matrices, elements, strict=True))
        return builder.apply_op(
            inst.op, *(element_by_matrix.get(arg) or get_splat_value(arg) or arg for arg in inst.args)
        )

    return builder.emit_map(matrices, compute_element)


def expand_maps(module: Module, context: PassContext) -> bool:
    """Replace maps by loops over the invocation's elements, unless the target has an instruction for them.

    Requires the operands of each map to have one type.
    """
    keeps_user_maps = context.capabilities.has_nv_matrix2
    can_query_coordinates = context.capabilities.has_joint_matrix and not keeps_user_maps

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is not ops.MAT_MAP or (not can_query_coordinates and uses_coordinates(inst)):
            return None
        if keeps_user_maps and inst.is_user_map and not _has_matrix_operands(inst):
            return None
        return _emit_element_loop(builder, inst)

    return rewrite_function(module.entry, rewrite_instruction)


def hoist_lengths(module: Module, context: PassContext) -> bool:
    """Move each `mat_length` out of its callback, since Mesa crashes on one inside a callback."""
    has_changed = False

    def rewrite_instruction(builder: Builder, inst: Inst) -> None:
        nonlocal has_changed
        if inst.blocks and not inst.op.is_control:
            for block in [block for parent in walk_block(Block([inst])) for block in parent.blocks]:
                if lengths := [nested for nested in block if nested.op is ops.MAT_LENGTH]:
                    builder.block += lengths
                    block[:] = [nested for nested in block if nested.op is not ops.MAT_LENGTH]
                    has_changed = True

    rewrite_function(module.entry, rewrite_instruction)
    return has_changed


def _has_matrix_operands(map: Inst) -> bool:
    """Return whether the callback uses a matrix, in which case it cannot be a separate function."""
    return any(contains_type(arg.type, CoopMat) for inst in walk_block(map.blocks[0]) for arg in inst.args)


def _emit_element_loop(builder: Builder, map: Inst) -> Value:
    """Dead code elimination removes the coordinates if the callback does not use them."""
    copies = [builder.create_variable(matrix.type, "", matrix) for matrix in map.arguments]
    with builder.create_counted_loop(builder.emit_op(ops.MAT_LENGTH, U32, [], map.type), hint=LoopHint.UNROLL) as index:
        elements = [builder.emit_load(builder.access_element(copy, index)) for copy in copies]
        coordinates = builder.extract_components(
            builder.emit_op(ops.MAT_COORDINATE, make_vector_type(U32, 2), [index], map.type)
        )
        result = splice_callback(builder, map.blocks[0], [*coordinates, *elements])
        builder.emit_store(builder.access_element(copies[0], index), result)
    return builder.emit_load(copies[0])
