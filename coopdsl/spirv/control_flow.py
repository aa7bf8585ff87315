"""Instructions for structured control flow."""

from coopdsl.ir import Block, Inst, ops
from coopdsl.ir.attributes import LoopHint
from coopdsl.spirv.emitter import Emitter, register_handler

_LOOP_CONTROLS = frozendict(
    {LoopHint.UNROLL: "Unroll", LoopHint.DRIVER_UNROLL: "Unroll", LoopHint.DONT_UNROLL: "DontUnroll"}
)


def _allocate_merge_label(emitter: Emitter, construct: Inst) -> int:
    label = emitter.function.merge_labels[construct] = emitter.assembler.allocate_id()
    return label


def _emit_labelled_block(emitter: Emitter, label: int, block: Block, successor: int) -> None:
    emitter.emit_label(label)
    if emitter.emit_block(block):
        emitter.emit_statement("Branch", successor)


@register_handler(ops.RETURN, ops.YIELD)
def _emit_return(emitter: Emitter, inst: Inst) -> None:
    values = emitter.get_ids(inst.args)
    emitter.emit_statement("ReturnValue" if values else "Return", *values)


@register_handler(ops.BREAK)
def _emit_break(emitter: Emitter, inst: Inst) -> None:
    emitter.emit_statement("Branch", emitter.function.merge_labels[inst.target])


@register_handler(ops.WHILE)
def _emit_loop_condition(emitter: Emitter, inst: Inst) -> None:
    successor, merge = emitter.assembler.allocate_id(), emitter.function.merge_labels[inst.target]
    emitter.emit_statement("BranchConditional", emitter.get_id(inst.condition), successor, merge)
    emitter.emit_label(successor)


@register_handler(ops.IF)
def _emit_if(emitter: Emitter, inst: Inst) -> None:
    allocate_id = emitter.assembler.allocate_id
    merge = allocate_id()
    labels = [allocate_id(), allocate_id() if inst.blocks[1] else merge]
    condition = emitter.get_id(inst.condition)
    emitter.emit_statement("SelectionMerge", merge, 0)
    emitter.emit_statement("BranchConditional", condition, *labels)
    for label, block in zip(labels, inst.blocks, strict=True):
        if label != merge:
            _emit_labelled_block(emitter, label, block, merge)
    emitter.emit_label(merge)


@register_handler(ops.REGION)
def _emit_region(emitter: Emitter, inst: Inst) -> None:
    """Emit a switch with only a default case, which a `break` can leave."""
    merge = _allocate_merge_label(emitter, inst)
    emitter.emit_statement("SelectionMerge", merge, 0)
    emitter.emit_statement("Switch", emitter.get_uint_id(0), body := emitter.assembler.allocate_id())
    _emit_labelled_block(emitter, body, inst.blocks[0], merge)
    emitter.emit_label(merge)


@register_handler(ops.LOOP)
def _emit_loop(emitter: Emitter, inst: Inst) -> None:
    merge = _allocate_merge_label(emitter, inst)
    header, body, latch = (emitter.assembler.allocate_id() for _ in range(3))
    emitter.emit_statement("Branch", header)
    emitter.emit_label(header)
    control = emitter.assembler.get_enumerant("LoopControl", _LOOP_CONTROLS.get(inst.loop_hint, "None"))
    emitter.emit_statement("LoopMerge", merge, latch, control)
    emitter.emit_statement("Branch", body)
    _emit_labelled_block(emitter, body, inst.blocks[0], latch)
    _emit_labelled_block(emitter, latch, Block(), header)
    emitter.emit_label(merge)
