"""Backward program slices: the instructions that a set of sites depends on."""

from collections import Counter
from collections.abc import Collection

from coopdsl.ir import Block, Inst, Module, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.attributes import Builtin
from coopdsl.ir.enums import AddressSpace
from coopdsl.ir.types import CoopMat


class ProgramSlice:
    """`entered` has the instructions that a trace must visit to reach `sites`, and `computed` those it evaluates."""

    def __init__(self, module: Module, sites: Collection[Inst]) -> None:
        self.sites = sites
        self.computed: dict[Value, None] = {}
        self.entered: set[Value] = set()
        self.earlier_copy_counts: dict[Inst, int] = {}  # of a branch in an unrolled loop
        self._copy_counts: Counter[object] = Counter()
        self.loads_after_write: set[Inst] = set()  # loads from a buffer that the kernel may have written by then
        self._written_buffers: set[Value] = set()
        self._parents: dict[Value, Inst] = {}
        # The exits of each loop or region, the writes to each variable, and under None the returns.
        self._implicit_dependencies: dict[Value | None, list[Inst]] = {}
        self.instruction_count = self._scan_block(module.entry.body, None)
        pending: list[Value] = [*self._implicit_dependencies.pop(None, ())]
        for site in sites:
            pending += self._mark_entered(site)
            pending += [site.pointer] if site.op is ops.STORE else (a for a in site.args if not is_matrix(a))
        while pending:
            value = pending.pop()
            if value not in self.computed:
                self.computed[value] = None
                pending += self._mark_entered(value)
                if not is_matrix(value):
                    pending += value.args
                if value.op is ops.LOAD and not is_matrix(value):
                    pending += self._implicit_dependencies.pop(get_base_pointer(value.pointer), ())
                elif value.op is ops.LOOP or value.op is ops.REGION:
                    pending += self._implicit_dependencies.pop(value, ())
        self.builtins = {value.builtin for value in self.computed if value.op is ops.BUILTIN}

    def find_used_axes(self, builtins: Collection[Builtin]) -> list[int]:
        """Return the components of the vector `builtins` that the slice reads."""
        axes: set[int] = set()
        for value in self.computed if not self.builtins.isdisjoint(builtins) else ():
            if any(arg.op is ops.BUILTIN and arg.builtin in builtins for arg in value.args):
                axes.update([value.component_index] if value.op is ops.EXTRACT else range(3))
        return sorted(axes)

    def _mark_entered(self, value: Value) -> list[Value]:
        self.entered.add(value)
        return [self._parents[value]] if value in self._parents else []

    def _scan_block(self, block: Block, parent: Inst | None) -> int:
        size = len(block)
        for inst in block:
            op = inst.op
            if parent:
                self._parents[inst] = parent
            if op.is_pure:
                continue
            if op in (ops.BREAK, ops.WHILE, ops.RETURN):
                self._implicit_dependencies.setdefault(None if op is ops.RETURN else inst.target, []).append(inst)
            elif op in ops.WRITES_THROUGH_POINTER:
                if get_pointer_type(inst.pointer).space in (AddressSpace.LOCAL, AddressSpace.SHARED):
                    self._implicit_dependencies.setdefault(get_base_pointer(inst.pointer), []).append(inst)
                else:
                    self._written_buffers.add(_get_root_buffer(inst.pointer))
            elif op is ops.LOAD and self._written_buffers and _get_root_buffer(inst.pointer) in self._written_buffers:
                self.loads_after_write.add(inst)
            elif op is ops.IF:
                origin = (inst.span, inst.calls, getattr(inst.condition, "span", None))
                self.earlier_copy_counts[inst] = self._copy_counts[origin]
                self._copy_counts[origin] += 1
            for inner in inst.blocks:
                size += self._scan_block(inner, inst)
        return size


def is_matrix(value: Value) -> bool:
    return isinstance(value.type, CoopMat)


def _get_root_buffer(pointer: Value) -> Value:
    root = get_base_pointer(pointer)
    return root.handle if root.op is ops.BUFFER_DATA else root
