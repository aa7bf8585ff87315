"""Promotes local arrays that are stored once and then only indexed, such as copies of arguments."""

from coopdsl.ir import Block, Inst, Module, Value, get_base_pointer, get_pointer_type, make_number, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.rewrite import rewrite_function
from coopdsl.ir.types import SMALL_FLOATS, Array, Scalar
from coopdsl.target.context import PassContext

_MAX_SELECT_CHAIN_LENGTH = 4


def promote_single_store_arrays(module: Module, context: PassContext) -> bool:
    """An index into a short array becomes a chain of selects; longer arrays with equal contents are merged."""
    contents: dict[Value, Value | None] = {}  # None once there is a second store
    canonical_variables: dict[Value, Value] = {}  # the first variable in scope with the same contents
    variables_by_contents: dict[Value, Value] = {}

    def scan_block(block: Block) -> None:
        declared: set[Value] = set()
        outer_count = len(variables_by_contents)
        for inst in block:
            if inst.op is ops.VAR and isinstance(get_pointer_type(inst).pointee, Array):
                declared.add(inst)
            elif inst.op in ops.WRITES_THROUGH_POINTER:
                variable = get_base_pointer(inst.pointer)
                if inst.op is ops.STORE and inst.pointer in declared and variable not in contents:
                    contents[variable] = inst.stored_value
                    canonical_variables[variable] = variables_by_contents.setdefault(inst.stored_value, variable)
                else:
                    contents[variable] = None
            elif declared:
                for variable in declared.intersection(inst.args):  # None if it is used before its first store
                    contents.setdefault(variable, None)
            for inner in inst.blocks:
                scan_block(inner)
        for _ in range(len(variables_by_contents) - outer_count):
            variables_by_contents.popitem()

    stored: set[Value] = set()

    def rewrite_instruction(builder: Builder, inst: Inst) -> Value | None:
        if inst.op is ops.STORE:
            stored.add(inst.pointer)
        elif inst.op is ops.ELEMENT and inst.base in stored and contents.get(inst.base):
            canonical = canonical_variables[inst.base]
            if canonical is not inst.base and contents[canonical]:
                return builder.access_element(canonical, inst.index)
        elif inst.op is ops.LOAD and inst.pointer.op is ops.ELEMENT and inst.pointer.base in stored:
            table = contents.get(inst.pointer.base)
            if table and _is_short(table):
                return _emit_select_chain(builder, builder.extract_components(table), inst.pointer.index)
        return None

    scan_block(module.entry.body)
    return any(contents.values()) and rewrite_function(module.entry, rewrite_instruction)


def _is_short(table: Value) -> bool:
    type = table.type
    assert isinstance(type, Array)
    is_number = isinstance(type.element, Scalar) and type.element not in SMALL_FLOATS
    return is_number and 0 < (type.length or 0) <= _MAX_SELECT_CHAIN_LENGTH


def _emit_select_chain(builder: Builder, entries: list[Value], index: Value) -> Value:
    result = entries[0]
    for position, entry in enumerate(entries[1:], 1):
        is_selected = builder.apply_op(ops.EQ, index, make_number(index.type, position))
        result = builder.apply_op(ops.SELECT, is_selected, entry, result)
    return result
