"""Exact copies of instructions."""

from collections.abc import Iterable

from coopdsl.ir import Block, Inst, Param, Value


def clone_instructions(insts: Iterable[Inst], copies: dict[Value, Value]) -> Block:
    """Adds each instruction's copy to `copies`."""
    block = Block()
    for inst in insts:
        attr = copies.get(inst.attr, inst.attr) if isinstance(inst.attr, Inst) else inst.attr
        copy = Inst(inst.op, inst.type, [copies.get(arg, arg) for arg in inst.args], attr, inst.span, inst.calls)
        copies[inst] = copy
        block.append(copy)
        for inner in inst.blocks:
            params = [Param(param.type, param.name) for param in inner.params]
            copies.update(zip(inner.params, params, strict=True))
            copy.blocks = (*copy.blocks, clone_instructions(inner, copies))
            copy.blocks[-1].params = params
    return block


def clone_callback(inst: Inst) -> Block:
    return clone_instructions([inst], {})[0].blocks[0]
