"""Finds the argument that a pointer points into."""

from typing import NamedTuple

from coopdsl.analysis.addresses import decompose_byte_offset
from coopdsl.ir import (
    Const,
    Function,
    Global,
    Inst,
    Param,
    Value,
    get_base_pointer,
    get_underlying_buffer,
    ops,
    walk_block,
)
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import Pointer


class UniformLocation(NamedTuple):
    """A byte offset in a push-constant block or a constant buffer."""

    block: Global
    offset: int


def find_uniform_location(value: Value) -> UniformLocation | None:
    """Return the location that `value` is loaded from, if it is a constant offset in a uniform block."""
    if value.op is not ops.LOAD or not isinstance(type := value.pointer.type, Pointer):
        return None
    if type.space not in (AddressSpace.PUSH, AddressSpace.UNIFORM):
        return None
    root, (offset, terms) = get_base_pointer(value.pointer), decompose_byte_offset(value.pointer)
    block = root.handle if root.op is ops.BUFFER_DATA else root
    if not isinstance(block, Global) or not all(isinstance(index, Const) for index, _ in terms):
        return None
    return UniformLocation(block, offset + sum(index.value * size for index, size in terms if isinstance(index, Const)))


def split_address(pointer: Value) -> tuple[Value, int, list[tuple[Value, int]]]:
    """Like `decompose_byte_offset`, but through pointer casts. Return the root, a constant and the scaled indices."""
    root, (constant, terms) = get_base_pointer(pointer), decompose_byte_offset(pointer)
    if root.op is ops.BITCAST and isinstance(root.operand.type, Pointer):
        root, outer_constant, outer_terms = split_address(root.operand)
        return root, constant + outer_constant, terms + outer_terms
    return root, constant, terms


class AddressSources:
    """Follows addresses backward through local variables."""

    def __init__(self, function: Function) -> None:
        self._stored: dict[Value, list[Value]] = {}
        for inst in walk_block(function.body):
            if inst.op is ops.STORE:
                self._stored.setdefault(get_underlying_buffer(inst.pointer), []).append(inst.stored_value)

    def find_sources(self, address: Value) -> list[Inst | Param]:
        """The loads, callback parameters and integer arithmetic that `address` may be derived from."""
        sources: list[Inst | Param] = []
        pending, visited = [address], set()
        while pending:
            value = get_base_pointer(pending.pop())
            if value in visited:
                continue
            visited.add(value)
            if value.op is ops.BITCAST or value.op is ops.SELECT:
                pending += [value.if_true, value.if_false] if value.op is ops.SELECT else [value.operand]
            elif value.op is ops.LOAD and value.pointer.op is ops.VAR:
                pending += self._stored.get(value.pointer, ())
            elif isinstance(value, Inst | Param):
                sources.append(value)
        return sources
