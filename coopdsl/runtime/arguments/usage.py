"""Finds which of its parameters a module reads and writes."""

from weakref import WeakKeyDictionary

from coopdsl.ir import Global, Module, Value, get_pointer_type, get_underlying_buffer, ops, walk_block
from coopdsl.ir.enums import AddressSpace


class ResourceUsage:
    """`read_fields` has the indices of the members that are read, for each block of uniforms."""

    def __init__(self, module: Module) -> None:
        self.used_globals: set[Value] = set()
        self.written_globals: set[Value] = set()
        self.read_fields: dict[Value, set[int]] = {}
        self._fully_read_blocks: set[Value] = set()
        operands: set[Value] = set()
        instructions = list(walk_block(module.entry.body))
        read_values = {
            value for inst in instructions for value in ([inst.stored_value] if inst.op is ops.STORE else inst.args)
        }
        for inst in reversed(instructions):
            # Unoptimised code copies every parameter of the entry point into a variable, even an unused one.
            is_dead = (inst.op is ops.LOAD or inst.op in ops.ADDRESSING) and inst not in operands
            is_dead |= inst.op is ops.STORE and inst.pointer.op is ops.VAR and inst.pointer not in read_values
            operands.update(() if is_dead else inst.args)
            for value in inst.args:
                block = value.handle if value.op is ops.BUFFER_DATA else value
                if not isinstance(block, Global):
                    continue
                self.used_globals.add(block)
                if is_dead:
                    continue
                if inst.op is ops.MEMBER:
                    self.read_fields.setdefault(block, set()).add(inst.component_index)
                elif inst.op is not ops.BUFFER_DATA:
                    self._fully_read_blocks.add(block)
            if inst.op in ops.WRITES_THROUGH_POINTER and get_pointer_type(inst.pointer).space is AddressSpace.STORAGE:
                root = get_underlying_buffer(inst.pointer)
                self.written_globals.update([root] if isinstance(root, Global) else module.globals)

    def reads_field(self, block: Global, index: int) -> bool:
        return block in self._fully_read_blocks or index in self.read_fields.get(block, ())


_USAGE_CACHE: WeakKeyDictionary[Module, ResourceUsage] = WeakKeyDictionary()


def get_resource_usage(module: Module) -> ResourceUsage:
    return _USAGE_CACHE.get(module) or _USAGE_CACHE.setdefault(module, ResourceUsage(module))
