"""The one driver for passes that replace instructions one at a time."""

from collections.abc import Callable

from coopdsl.ir import Block, Function, Inst, Value, walk_block
from coopdsl.ir.builder import Builder

Rewriter = Callable[[Builder, Inst], Value | None]


def rewrite_function(function: Function, rewrite_instruction: Rewriter) -> bool:
    """Call `rewrite_instruction` on each instruction in post-order, with a builder that emits just before it.

    The callback returns None to keep the instruction, or its replacement. The result is whether any was replaced.
    """
    replaced: dict[Value, Value] = {}
    builder = Builder(function.body)

    def rewrite_block(block: Block) -> None:
        original = block[:]
        block.clear()
        for inst in original:
            if replaced:
                inst.args = [replaced.get(arg, arg) for arg in inst.args]
            for inner in inst.blocks:
                rewrite_block(inner)
            builder.block, builder.span, builder.calls = block, inst.span, inst.calls
            replacement = rewrite_instruction(builder, inst)
            if replacement is None:
                block.append(inst)
            else:
                replaced[inst] = replacement

    rewrite_block(function.body)
    return bool(replaced)


def splice_callback(builder: Builder, callback: Block, arguments: list[Value]) -> Value:
    """Moves a callback's instructions to the builder's block, and returns what it yields for `arguments`."""
    replacements: dict[Value, Value] = dict(zip(callback.params, arguments, strict=True))
    for inst in walk_block(callback):
        inst.args = [replacements.get(arg, arg) for arg in inst.args]
    builder.block += callback[:-1]
    return callback[-1].operand
