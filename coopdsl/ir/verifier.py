"""Checks the invariants in `ir.nodes` and each op's declaration, so that a violation names the pass that caused it."""

from collections.abc import Callable

from coopdsl.ir import Block, Const, Global, Inst, Module, Value, ops
from coopdsl.ir.attributes import Combiner, ReduceKind, TensorSetter
from coopdsl.ir.enums import AddressSpace, MatrixUse
from coopdsl.ir.layout import get_type_layout
from coopdsl.ir.ops import Op, Typing
from coopdsl.ir.types import (
    BOOL,
    SCALAR_LAYOUT,
    U32,
    VOID,
    Array,
    Buffer,
    CoopMat,
    Matrix,
    Pointer,
    Scalar,
    Struct,
    TensorLayout,
    TensorView,
    Type,
    count_components,
    find_element_type,
    get_component_type,
    make_vector_type,
    replace_element_type,
)

type TypingRule = Callable[[Inst], object]  # truthy if the instruction is well typed
TYPING_RULES: dict[Op, TypingRule] = {}


class InvalidIRError(Exception):
    pass


def verify_module(module: Module, after: str) -> None:
    visible: set[Value] = set(module.entry.params)

    def verify_block(block: Block, enclosing: list[Inst]) -> None:
        visible.update(block.params)
        for inst in block:
            if message := check_instruction(inst) or _check_position(inst, block, enclosing, visible):
                line = inst.span[0].get_position(inst.span[1])[0]
                raise InvalidIRError(f"after {after}: `{inst.op}` from line {line} {message}")
            for inner in inst.blocks:
                verify_block(inner, [*enclosing, inst] if inst.op.is_control else [])
            visible.add(inst)
        visible.difference_update(block, block.params)

    verify_block(module.entry.body, [])


def _check_position(inst: Inst, block: Block, enclosing: list[Inst], visible: set[Value]) -> str:
    if not all(isinstance(operand, Const | Global) or operand in visible for operand in inst.args):
        return "uses a value that is not visible"
    if inst.op in (ops.BREAK, ops.RETURN, ops.YIELD) and inst is not block[-1]:
        return "is not last in its block"
    if inst.op in (ops.BREAK, ops.WHILE) and inst.target not in enclosing[-1 if inst.op is ops.WHILE else 0 :]:
        return "is outside its target"
    return ""


def check_instruction(inst: Inst) -> str:
    """Return what is wrong with the instruction's operand count, attribute or types, or an empty string."""
    op, operand_count = inst.op, len(inst.args)
    required_count = sum(name.isidentifier() for name in op.operands)
    is_variadic = any(name.startswith("*") for name in op.operands)
    if operand_count < required_count or (operand_count > len(op.operands) and not is_variadic):
        return f"has {operand_count} operands; expected ({', '.join(op.operands)})"
    if not isinstance(inst.attr, expected := ops.get_attribute_class(op)):
        return f"has the attribute {inst.attr!r}; expected {expected}"
    if not TYPING_RULES[op](inst):
        return f"is mistyped: {[operand.type for operand in inst.args]} give {inst.type}"
    return ""


def _register_rule(*verified: Op) -> Callable[[TypingRule], TypingRule]:
    def register_rule(rule: TypingRule) -> TypingRule:
        TYPING_RULES.update(dict.fromkeys(verified, rule))
        return rule

    return register_rule


def _are_integers(*values: Value) -> bool:
    return all(isinstance(value.type, Scalar) and value.type.is_integer for value in values)


def _get_pointee(value: Value) -> Type | None:
    return value.type.pointee if isinstance(value.type, Pointer) else None


def _has_callback(inst: Inst, parameter_count: int, result: Type) -> bool:
    if len(inst.blocks) != 1 or len(inst.blocks[0].params) != parameter_count or not inst.blocks[0]:
        return False
    last = inst.blocks[0][-1]
    return last.op is ops.YIELD and [operand.type for operand in last.args] == [result]


def _get_shape(type: Type) -> object:
    return (type.scope, type.rows, type.columns) if isinstance(type, CoopMat) else replace_element_type(type, BOOL)


# Element-wise


@_register_rule(*(op for op in ops.BY_NAME.values() if op.typing is Typing.SAME), ops.PRECISE)
def _check_same_types(inst: Inst) -> bool:
    return all(operand.type is inst.type for operand in inst.args)


@_register_rule(*(op for op in ops.BY_NAME.values() if op.typing is Typing.COMPARE))
def _check_comparison(inst: Inst) -> bool:
    first, last = inst.args[0].type, inst.args[-1].type
    return first is last and inst.type is replace_element_type(first, BOOL)


@_register_rule(ops.SELECT)
def _check_select(inst: Inst) -> bool:
    return inst.if_true.type is inst.if_false.type is inst.type and find_element_type(inst.condition.type) is BOOL


@_register_rule(ops.CONVERT)
def _check_convert(inst: Inst) -> object:
    source = inst.operand.type
    return find_element_type(source) and find_element_type(inst.type) and _get_shape(source) == _get_shape(inst.type)


@_register_rule(ops.BITCAST)
def _check_bitcast(inst: Inst) -> bool:
    source, result = inst.operand.type, inst.type
    if isinstance(source, CoopMat) and isinstance(result, CoopMat):
        return _get_shape(source) == _get_shape(result) and source.element.bits == result.element.bits
    return get_type_layout(source, SCALAR_LAYOUT).size == get_type_layout(result, SCALAR_LAYOUT).size


# Composites


@_register_rule(ops.CONSTRUCT)
def _check_construct(inst: Inst) -> bool:
    expected = [get_component_type(inst.type, index) for index in range(count_components(inst.type))]
    return [component.type for component in inst.arguments] == expected


@_register_rule(ops.EXTRACT)
def _check_extract(inst: Inst) -> bool:
    composite, index = inst.composite.type, inst.component_index
    return 0 <= index < count_components(composite) and inst.type is get_component_type(composite, index)


@_register_rule(ops.INDEX)
def _check_index(inst: Inst) -> bool:
    return _are_integers(inst.index) and list(inst.composite.type.get_component_types()) == [inst.type]


# Memory


@_register_rule(ops.VAR)
def _check_variable(inst: Inst) -> bool:
    return isinstance(inst.type, Pointer) and inst.type.space == AddressSpace.LOCAL


@_register_rule(ops.LOAD, ops.STORE)
def _check_scalar_access(inst: Inst) -> bool:
    pointer, value = inst.pointer.type, inst if inst.op is ops.LOAD else inst.stored_value
    if not isinstance(pointer, Pointer) or pointer.pointee is not value.type:
        return False
    return pointer.layout is None or not isinstance(value.type, Array | Struct | Matrix)


@_register_rule(ops.MEMBER)
def _check_member(inst: Inst) -> bool:
    struct = _get_pointee(inst.base)
    return isinstance(struct, Struct) and [_get_pointee(inst)] == list(
        struct.get_component_types()[inst.component_index :][:1]
    )


@_register_rule(ops.ELEMENT, ops.OFFSET)
def _check_element(inst: Inst) -> object:
    keeps_type = inst.op is ops.ELEMENT or inst.type is inst.base.type
    return _get_pointee(inst.base) and _get_pointee(inst) and _are_integers(inst.index) and keeps_type


@_register_rule(ops.BUFFER_DATA)
def _check_buffer_data(inst: Inst) -> object:
    return isinstance(inst.handle.type, Buffer) and _get_pointee(inst)


@_register_rule(ops.BUFFER_LENGTH)
def _check_buffer_length(inst: Inst) -> bool:
    return isinstance(_get_pointee(inst.pointer), Array) and inst.type is U32


@_register_rule(ops.ATOMIC)
def _check_atomic(inst: Inst) -> bool:
    comparand_type = inst.type if inst.combiner is Combiner.COMPARE_EXCHANGE else None
    has_comparand = (inst.comparand and inst.comparand.type) is comparand_type
    return _get_pointee(inst.pointer) is inst.operand.type is inst.type and has_comparand


# Invocations


@_register_rule(ops.BUILTIN)
def _check_builtin(inst: Inst) -> bool:
    return inst.type in (U32, make_vector_type(U32, 3))


@_register_rule(ops.WAVE_SHUFFLE)
def _check_shuffle(inst: Inst) -> bool:
    return inst.operand.type is inst.type and _are_integers(inst.index)


@_register_rule(ops.WAVE_BALLOT)
def _check_ballot(inst: Inst) -> bool:
    return inst.operand.type is BOOL and inst.type is make_vector_type(U32, 4)


@_register_rule(ops.WAVE_VOTE, ops.WAVE_ELECT)
def _check_vote(inst: Inst) -> bool:
    return inst.type is BOOL


# Cooperative matrices


@_register_rule(ops.SPLAT, ops.MAT_FILL_CHECKED)
def _check_fill(inst: Inst) -> bool:
    has_bounds = inst.op is ops.SPLAT or (len(inst.bounds) == 4 and _are_integers(*inst.bounds))
    return isinstance(inst.type, CoopMat) and inst.operand.type is inst.type.element and has_bounds


@_register_rule(ops.MAT_LENGTH, ops.MAT_COORDINATE)
def _check_matrix_query(inst: Inst) -> bool:
    return _are_integers(*inst.args) and inst.type is (U32 if inst.op is ops.MAT_LENGTH else make_vector_type(U32, 2))


@_register_rule(ops.MAT_LOAD, ops.MAT_STORE)
def _check_matrix_access(inst: Inst) -> object:
    matrix = inst if inst.op is ops.MAT_LOAD else inst.stored_value
    has_addressing = len(inst.bounds) in (0, 4) and _are_integers(inst.stride, *inst.bounds)
    return isinstance(matrix.type, CoopMat) and _get_pointee(inst.pointer) and has_addressing


@_register_rule(ops.MAT_PREFETCH)
def _check_prefetch(inst: Inst) -> object:
    return _get_pointee(inst.pointer) and _are_integers(inst.stride)


@_register_rule(ops.MAT_MULADD)
def _check_multiply_add(inst: Inst) -> bool:
    matrices = [value.type for value in (*inst.args, inst) if isinstance(value.type, CoopMat)]
    if [matrix.use for matrix in matrices] != [MatrixUse.A, MatrixUse.B, MatrixUse.ACCUMULATOR, MatrixUse.ACCUMULATOR]:
        return False
    a, b, c, result = matrices
    return (a.columns, a.scope) == (b.rows, b.scope) and (
        _get_shape(c) == _get_shape(result) == (a.scope, a.rows, b.columns)
    )


@_register_rule(ops.MAT_TRANSPOSE)
def _check_transpose(inst: Inst) -> bool:
    source = inst.operand.type
    return isinstance(source, CoopMat) and _get_shape(inst.type) == (source.scope, source.columns, source.rows)


@_register_rule(ops.MAT_REDUCE)
def _check_reduce(inst: Inst) -> bool:
    source, result = inst.operand.type, inst.type
    if not (isinstance(source, CoopMat) and isinstance(result, CoopMat) and source.element is result.element):
        return False
    kept_extents = {ReduceKind.ROW: source.rows == result.rows, ReduceKind.COLUMN: source.columns == result.columns}
    return kept_extents.get(inst.reduction.kind, True) and _has_callback(inst, 2, result.element)


@_register_rule(ops.MAT_MAP)
def _check_map(inst: Inst) -> bool:
    shapes = {_get_shape(matrix.type) for matrix in inst.arguments}
    if not isinstance(inst.type, CoopMat) or shapes != {_get_shape(inst.type)}:
        return False
    return _has_callback(inst, 2 + len(inst.arguments), inst.type.element)


# Tensor addressing


@_register_rule(ops.TENSOR_CREATE)
def _check_tensor_create(inst: Inst) -> bool:
    return isinstance(inst.type, TensorLayout | TensorView)


@_register_rule(ops.TENSOR_SET)
def _check_tensor_set(inst: Inst) -> bool:
    if not isinstance(inst.type, TensorLayout | TensorView) or inst.operand.type is not inst.type:
        return False
    counts = {TensorSetter.SLICE: 2 * inst.type.rank, TensorSetter.CLIP: 4, TensorSetter.CLAMP_VALUE: 1}
    return len(inst.arguments) == counts.get(inst.tensor_setter, inst.type.rank)


@_register_rule(ops.TENSOR_LOAD, ops.TENSOR_STORE)
def _check_tensor_access(inst: Inst) -> bool:
    matrix = (inst.fallback if inst.op is ops.TENSOR_LOAD else inst.stored_value).type
    if not isinstance(matrix, CoopMat) or inst.type not in (matrix, VOID) or not _get_pointee(inst.pointer):
        return False
    has_view = inst.tensor_view is None or isinstance(inst.tensor_view.type, TensorView)
    has_decoder = not inst.blocks or _has_callback(inst, 3, matrix.element)
    return isinstance(inst.tensor_layout.type, TensorLayout) and has_view and has_decoder


# Control


@_register_rule(ops.IF, ops.WHILE)
def _check_branch(inst: Inst) -> bool:
    return inst.condition.type is BOOL and len(inst.blocks) == (2 if inst.op is ops.IF else 0)


@_register_rule(ops.LOOP, ops.REGION, ops.BREAK, ops.RETURN, ops.YIELD, ops.BARRIER, ops.PRINT)
def _check_statement(inst: Inst) -> bool:
    return inst.type is VOID and len(inst.blocks) == (inst.op in (ops.LOOP, ops.REGION))


@_register_rule(ops.CALL)
def _check_call(inst: Inst) -> bool:
    callee = inst.callee
    return inst.type is callee.result and [x.type for x in inst.arguments] == [x.type for x in callee.params]
