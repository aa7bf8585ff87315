"""Fuses maps, and the element-wise ops between them, into one loop over the elements."""

from coopdsl.analysis.effects import has_pure_callback
from coopdsl.ir import Block, Inst, Module, Value, get_splat_value, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.cloning import clone_instructions
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import SMALL_FLOATS, U32, CoopMat, get_component_type
from coopdsl.target.context import PassContext

_MAX_GROUP_SIZE = 64


def fuse_maps(module: Module, context: PassContext) -> bool:
    """Run after DCE; leaves dead code. A group has one matrix type, and only its last member is used outside it."""
    groups: dict[Value, list[Inst]] = {}
    consumer_groups: dict[Value, Inst | None] = {}  # the last member of the group that has every use of a value

    def scan_block(block: Block) -> None:
        open_groups: dict[Value | None, list[Inst]] = {}
        for inst in reversed(block):
            last = None
            if _is_fusable(inst):
                last = consumer_groups.get(inst)
                if last is None or not 0 < len(open_groups.get(last, ())) < _MAX_GROUP_SIZE:
                    last = inst
                    groups[last] = open_groups[last] = []
                open_groups[last].append(inst)
            elif inst.op.is_control:
                open_groups = {}  # work does not move past a branch or a loop, which would keep its operands alive
            for arg in inst.args:
                consumer_groups[arg] = last if consumer_groups.get(arg, last) is last else None
            for inner in inst.blocks:
                scan_block(inner)

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        members: dict[Value, Inst] = {}
        for member in reversed(groups.get(inst, ())):
            if _needs_element_loop(member) or any(arg in members for arg in member.args):
                members[member] = member
        loop_count = sum(map(_needs_element_loop, members.values()))
        return _fuse_group(builder, list(members.values())) if loop_count > 1 else None

    scan_block(module.entry.body)
    return rewrite_function(module.entry, rewrite_instruction)


def _is_fusable(inst: Inst) -> bool:
    if not isinstance(inst.type, CoopMat) or not (inst.op.is_elementwise or inst.op is ops.MAT_MAP):
        return False
    same_type = all(arg.type is inst.type for arg in inst.args)
    return same_type and inst.op not in (ops.CONVERT, ops.BITCAST) and has_pure_callback(inst)


def _needs_element_loop(inst: Inst) -> bool:
    return inst.op not in ops.NATIVE_MATRIX_ARITHMETIC or get_component_type(inst.type) in SMALL_FLOATS


def _fuse_group(builder: Builder, members: list[Inst]) -> Inst:
    type, member_set = members[-1].type, set(members)
    operands = dict.fromkeys(arg for member in members for arg in member.args if arg not in member_set)
    matrices = [operand for operand in operands if not get_splat_value(operand)] or list(operands)[:1]

    def compute_element(row: Value, column: Value, *parameters: Value) -> Value:
        elements = {operand: get_splat_value(operand) or operand for operand in operands}
        elements.update(zip(matrices, parameters, strict=True))
        for member in members:
            args = [elements[arg] for arg in member.args]
            if member.op is ops.MAT_MAP:
                callback = member.blocks[0]
                *body, result = clone_instructions(
                    callback, dict(zip(callback.params, [row, column, *args], strict=True))
                )
                builder.block += body
                elements[member] = result.operand
            else:
                elements[member] = builder.apply_op(member.op, *args)
        return elements[members[-1]]

    is_user_map = any(member.op is ops.MAT_MAP and member.is_user_map for member in members)
    fused = builder.append_op(ops.MAT_MAP, type, matrices, is_user_map)
    return builder.attach_callback(fused, [U32, U32, *[get_component_type(type)] * len(matrices)], compute_element)
