"""Rewrites multi-level breaks, since a SPIR-V branch can leave only the innermost loop or region."""

from coopdsl.ir import FALSE, TRUE, Block, Inst, Module, is_terminated, ops, walk_block
from coopdsl.ir.builder import Builder
from coopdsl.ir.types import BOOL, VOID
from coopdsl.target.context import PassContext

_MAX_ELSE_DEPTH = 16


def structurise_breaks(module: Module, context: PassContext) -> bool:
    """Replace regions by `if`s where possible, and each multi-level `break` by a flag and single-level breaks."""
    has_changed = _eliminate_regions(module.entry.body)
    flags: dict[Inst, Inst] = {}
    _lower_multilevel_breaks(module.entry.body, None, flags)
    return has_changed or bool(flags)


def _has_break(block: Block, region: Inst) -> bool:
    return any(inst.op is ops.BREAK and inst.target is region for inst in walk_block(block))


def _eliminate_regions(block: Block) -> bool:
    """Return whether `block` changed."""
    has_changed = False
    original = block[:]
    block.clear()
    for inst in original:
        for nested in inst.blocks:
            has_changed |= _eliminate_regions(nested)
        if inst.op is ops.REGION:
            has_changed |= _remove_trailing_breaks(inst.blocks[0], inst, 0)
            if not _has_break(inst.blocks[0], inst):
                block += inst.blocks[0]
                if is_terminated(block):
                    return True
                has_changed = True
                continue
        block.append(inst)
    return has_changed


def _remove_trailing_breaks(block: Block, region: Inst, depth: int) -> bool:
    """Rewrite `if (c) break; rest` to `if (c) {} else rest`. Return whether `block` changed."""
    has_changed = False
    for index, inst in enumerate(block):
        if inst.op is ops.IF and depth < _MAX_ELSE_DEPTH:
            unterminated = [branch for branch in inst.blocks if not is_terminated(branch)]
            if len(unterminated) == 1 and any(_has_break(branch, region) for branch in inst.blocks):
                has_changed = index + 1 < len(block)
                unterminated[0] += block[index + 1 :]
                del block[index + 1 :]
                break
    if block and block[-1].op is ops.BREAK and block[-1].target is region:
        block.pop()
        return True
    if block and block[-1].op is ops.IF:
        for branch in block[-1].blocks:
            has_changed |= _remove_trailing_breaks(branch, region, depth + 1)
    return has_changed


def _lower_multilevel_breaks(block: Block, innermost: Inst | None, flags: dict[Inst, Inst]) -> list[Inst]:
    """Return the constructs outside `innermost` that `block` leaves by setting their variable in `flags`."""
    outer_targets: list[Inst] = []
    original = block[:]
    block.clear()
    for inst in original:
        if not inst.blocks and (inst.op is not ops.BREAK or inst.target is innermost):
            block.append(inst)
            continue
        builder = Builder(block, inst.span)
        if inst.op is ops.BREAK:
            if inst.target not in flags:
                flags[inst.target] = Builder(Block(), inst.span).create_variable(BOOL)
            builder.emit_store(flags[inst.target], TRUE)
            outer_targets.append(inst.target)
            builder.append_op(ops.BREAK, VOID, [], innermost)
        elif inst.op is ops.IF:
            outer_targets += [
                target for branch in inst.blocks for target in _lower_multilevel_breaks(branch, innermost, flags)
            ]
            block.append(inst)
        else:
            nested_targets = _lower_multilevel_breaks(inst.blocks[0], inst, flags)
            if inst in flags:
                block.append(flags[inst])
                builder.emit_store(flags[inst], FALSE)
            block.append(inst)
            for target in dict.fromkeys(nested_targets):
                with builder.insertion_point(builder.create_branch(builder.emit_load(flags[target])).blocks[0]):
                    builder.append_op(ops.BREAK, VOID, [], innermost)
                outer_targets += [target] * (target is not innermost)
    return outer_targets
