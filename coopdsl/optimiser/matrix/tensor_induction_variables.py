"""Creates induction variables for the offsets of a layout that a loop advances, as in `a = a.Slice(0, 16, 16, 16)`."""

from coopdsl.analysis.integers import get_constant_integer
from coopdsl.ir import Block, Inst, Module, Value, get_pointer_type, make_uint, ops
from coopdsl.ir.attributes import TensorSetter
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import U32, TensorLayout
from coopdsl.target.context import PassContext


def create_tensor_induction_variables(module: Module, context: PassContext) -> bool:
    """Such a variable becomes its first value and a counter for each offset. Leaves stores to forward."""
    initial_stores: dict[Value, Inst] = {}  # each variable's first store, which is in its block and precedes every load
    rejected: set[Value] = set()
    candidates: set[Value] = set()

    def scan_block(block: Block) -> None:
        declared: set[Value] = set()
        for inst in block:
            if inst.op is ops.VAR and isinstance(get_pointer_type(inst).pointee, TensorLayout):
                declared.add(inst)
            elif inst.op is ops.STORE and inst.pointer in initial_stores:
                is_step = _is_induction_store(inst, initial_stores[inst.pointer].stored_value)
                (candidates if is_step else rejected).add(inst.pointer)
            elif inst.op is ops.STORE and inst.pointer in declared:
                initial_stores[inst.pointer] = inst
            elif inst.op in (ops.LOAD, ops.STORE) and inst.pointer not in initial_stores:
                rejected.add(inst.pointer)
            for inner in inst.blocks:
                scan_block(inner)

    counters: dict[Value, list[Inst]] = {}

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op not in (ops.LOAD, ops.STORE) or inst.pointer not in candidates:
            return None
        variable = inst.pointer
        start = initial_stores[variable].stored_value
        spans = start.arguments[1::2]
        if inst is initial_stores[variable]:
            counters[variable] = [builder.create_variable(U32, "", make_uint(0)) for _ in spans]
            return inst
        if inst.op is ops.LOAD:
            pairs = zip(map(builder.emit_load, counters[variable]), spans, strict=True)
            arguments = [value for pair in pairs for value in pair]
            return builder.append_op(ops.TENSOR_SET, inst.type, [start, *arguments], TensorSetter.SLICE)
        offsets: list[Value] = [make_uint(0)] * len(spans)
        layout = inst.stored_value
        while layout is not start:
            steps = (builder.emit_convert(step, U32) for step in layout.arguments[::2])
            offsets = [builder.apply_op(ops.ADD, *pair) for pair in zip(steps, offsets, strict=True)]
            layout = layout.operand
        for counter, offset in zip(counters[variable], offsets, strict=True):
            builder.emit_store(counter, offset)
        return inst

    scan_block(module.entry.body)
    candidates -= rejected
    return bool(candidates) and rewrite_function(module.entry, rewrite_instruction)


def _is_slice(layout: Value) -> bool:
    return layout.op is ops.TENSOR_SET and layout.tensor_setter is TensorSetter.SLICE


def _is_induction_store(store: Inst, start: Value) -> bool:
    """Return whether `store` stores slices of the variable's value that end with the constant spans of `start`."""
    variable, layout = store.pointer, store.stored_value
    if not _is_slice(layout) or not _is_slice(start):
        return False
    spans = [get_constant_integer(span) for span in start.arguments[1::2]]
    if None in spans or spans != [get_constant_integer(span) for span in layout.arguments[1::2]]:
        return False
    while _is_slice(layout) and layout is not start:
        layout = layout.operand
    return layout is start or (layout.op is ops.LOAD and layout.pointer is variable)
