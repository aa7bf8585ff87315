"""Uniformity analysis: which values are equal throughout a subgroup or a workgroup, and which code runs converged.

It assumes that local invocation indices fill subgroups in order, and that loads from one address give one value, since
anything else is a data race.
"""

from collections.abc import Iterator
from enum import IntEnum
from math import prod

from coopdsl.analysis.data_flow import ControlDependence, DataFlow, Phi
from coopdsl.analysis.elements import get_element_source
from coopdsl.analysis.ranges import get_fixed_workgroup_size
from coopdsl.ir import Const, Inst, Module, Param, Value, get_pointer_type, is_pure, is_volatile, ops
from coopdsl.ir.attributes import Builtin, GroupOperation
from coopdsl.ir.enums import AddressSpace, MemoryScope
from coopdsl.ir.ops import ResultUniformity
from coopdsl.ir.types import CoopMat, Scalar

type Node = Value | ControlDependence


class Divergence(IntEnum):
    UNIFORM = 0
    BY_SUBGROUP = 1
    BY_INVOCATION = 2


UNIFORM, BY_SUBGROUP, BY_INVOCATION = Divergence

_BUILTIN_DIVERGENCE = frozendict(
    {
        Builtin.SUBGROUP_ID: BY_SUBGROUP,
        Builtin.SUBGROUP_LOCAL_INVOCATION_ID: BY_INVOCATION,
        Builtin.LOCAL_INVOCATION_INDEX: BY_INVOCATION,
        Builtin.LOCAL_INVOCATION_ID: BY_INVOCATION,
        Builtin.GLOBAL_INVOCATION_ID: BY_INVOCATION,
    }
)
_LANE_DISCARDING_OPS = (ops.DIV, ops.SHR, ops.AND, ops.LT, ops.GE, ops.LE, ops.GT)


class Uniformity:
    """A cooperative matrix is one value for its whole scope, and its elements differ by invocation.

    `subgroup_size` overrides the module's. Without a `flow`, the analysis follows operands only, so it stays valid
    while a pass rewrites the IR; it then assumes nothing about the subgroup size, variables or writable memory.
    """

    def __init__(self, module: Module, flow: DataFlow | None = None, subgroup_size: int | None = None) -> None:
        self.flow = flow or DataFlow()
        self._has_flow = flow is not None
        self.subgroup_size = (subgroup_size or module.subgroup_size) if flow else None
        self.workgroup_size = get_fixed_workgroup_size(module)
        self.divergence: dict[Node, Divergence] = {}  # a node that is not listed is uniform
        self.cause: dict[Node, Node] = {}
        self._seen: set[Node] = set()
        invocation_count = prod(self.workgroup_size) if self.workgroup_size else 1 << 16
        self._is_one_subgroup = invocation_count <= (self.subgroup_size or 1)
        self._is_one_invocation = invocation_count == 1

    def is_uniform(self, value: Value, scope: MemoryScope) -> bool:
        """Return whether the invocations of one `scope` that compute `value` together all get the same result."""
        return self._is_uniform_node(value, scope)

    def is_converged(self, inst: Inst, scope: MemoryScope) -> bool:
        """Return whether the invocations of one `scope` reach `inst` all together or not at all."""
        return self._is_uniform_node(self.flow.dependence_by_value[inst], scope)

    def iterate_causes(self, node: Node) -> Iterator[Node]:
        """Yield the chain from a divergent `node` back to the source of its divergence."""
        yield node
        seen = {node}
        while node in self.cause and (node := self.cause[node]) not in seen:
            seen.add(node)
            yield node

    def _is_uniform_node(self, node: Node, scope: MemoryScope) -> bool:
        if node not in self._seen:
            self._propagate_divergence(node)
        is_subgroup = scope is MemoryScope.SUBGROUP or (scope is MemoryScope.WORKGROUP and self._is_one_subgroup)
        allowed = BY_SUBGROUP if is_subgroup else UNIFORM
        return self._is_one_invocation or self.divergence.get(node, UNIFORM) <= allowed

    def _propagate_divergence(self, start: Node) -> None:
        """Visit the unseen nodes that `start` depends on, then propagate divergence to their users."""
        seen, divergence = self._seen, self.divergence
        users: dict[Node, list[Node]] = {}
        seen.add(start)
        pending, divergent_nodes = [start], []
        while pending:
            node = pending.pop()
            level, inputs = self._get_divergence_inputs(node)
            for source in inputs:
                if source.__class__ is not Const:
                    if divergence.get(source, UNIFORM) > level:
                        level, self.cause[node] = divergence[source], source
                    users.setdefault(source, []).append(node)
                    if source not in seen:
                        seen.add(source)
                        pending.append(source)
            if level:
                divergence[node] = level
                divergent_nodes.append(node)
        for node in divergent_nodes:
            for user in users.get(node, ()):
                if divergence.get(user, UNIFORM) < divergence[node]:
                    divergence[user], self.cause[user] = divergence[node], node
                    divergent_nodes.append(user)

    def _get_divergence_inputs(self, node: Node) -> tuple[Divergence, list[Node]]:
        """Return the divergence that `node` itself introduces, and the nodes whose divergence it inherits."""
        if isinstance(node, ControlDependence):
            is_callback = node.inst and not node.inst.op.is_control
            inputs = [*filter(None, [node.condition, node.parent]), *node.exits]
            return BY_INVOCATION if is_callback else UNIFORM, inputs
        op = node.op
        if op is None:
            if isinstance(node, Phi):
                return UNIFORM, [*node.args, *node.selectors]
            return BY_INVOCATION if isinstance(node, Param) else UNIFORM, []
        if op.uniformity is not ResultUniformity.OPERANDS:
            return _get_declared_divergence(node, op.uniformity), []
        if op is ops.LOAD and not self._has_flow:
            return UNIFORM if _reads_immutable_memory(node) else BY_INVOCATION, [node.pointer]
        if get_element_source(node, self.flow):
            return BY_INVOCATION, []
        if op is ops.LOAD:
            return UNIFORM, [node.pointer, *filter(None, [self.flow.reaching_definitions.get(node)])]
        if op is ops.EXTRACT and (level := self._get_axis_divergence(node)) is not None:
            return level, []
        if op is ops.EXTRACT and node.composite.op is ops.CONSTRUCT:
            return UNIFORM, [node.composite.arguments[node.component_index]]
        if op in _LANE_DISCARDING_OPS and self._is_lane_independent(node):
            if (addends := self._find_index_addends(node.left)) is not None:
                return BY_SUBGROUP, addends
        if op is ops.WAVE_SHUFFLE:
            return BY_SUBGROUP, [node.index]
        if isinstance(node, Inst) and node.blocks and isinstance(node.type, CoopMat):  # the callback may use any value
            return BY_SUBGROUP if node.type.scope is MemoryScope.SUBGROUP else UNIFORM, list(node.args)
        return UNIFORM, list(node.args)

    def _get_axis_divergence(self, extract: Value) -> Divergence | None:
        """Return None unless `extract` is one axis of a local or global invocation ID."""
        vector, axis, sizes = extract.composite, extract.component_index, self.workgroup_size
        if not sizes or vector.op is not ops.BUILTIN or vector.builtin not in _BUILTIN_DIVERGENCE:
            return None
        if sizes[axis] == 1:
            return UNIFORM
        return BY_SUBGROUP if self.subgroup_size and prod(sizes[:axis]) % self.subgroup_size == 0 else BY_INVOCATION

    def _is_lane_independent(self, value: Value) -> bool:
        """Return whether `value` has one result for all invocation indices of a subgroup as its left operand."""
        if not self.subgroup_size:
            return False
        constant = self.flow.strip_integer_conversions(value.right)
        if constant.op is ops.BUILTIN and constant.builtin is Builtin.SUBGROUP_SIZE:
            return value.op is ops.DIV
        if not isinstance(constant, Const) or constant.value.__class__ is not int:
            return False
        size: int = constant.value + (value.op in (ops.LE, ops.GT))
        return constant.value >= 0 and (1 << min(size, 64) if value.op is ops.SHR else size) % self.subgroup_size == 0

    def _find_index_addends(self, value: Value) -> list[Node] | None:
        """If `value` is an invocation index plus multiples of the subgroup size, return those multiples."""
        assert self.subgroup_size
        index = self.flow.strip_integer_conversions(value)
        if index.op is ops.ADD and isinstance(index.type, Scalar) and index.type.is_integer:
            for addend, remainder in ((index.left, index.right), (index.right, index.left)):
                factors = (addend.left, addend.right) if addend.op is ops.MUL else (addend,)
                if any(isinstance(factor, Const) and factor.value % self.subgroup_size == 0 for factor in factors):
                    addends = self._find_index_addends(remainder)
                    return None if addends is None else [addend, *addends]
        if index.op is ops.EXTRACT and index.component_index == 0 and index.composite.op is ops.BUILTIN:
            has_full_subgroups = self.workgroup_size and self.workgroup_size[0] % self.subgroup_size == 0
            return [] if has_full_subgroups and index.composite.builtin in _BUILTIN_DIVERGENCE else None
        return [] if index.op is ops.BUILTIN and index.builtin is Builtin.LOCAL_INVOCATION_INDEX else None


def _get_declared_divergence(value: Value, uniformity: ResultUniformity) -> Divergence:
    if uniformity is not ResultUniformity.ATTRIBUTE:
        return BY_SUBGROUP if uniformity is ResultUniformity.SUBGROUP else BY_INVOCATION
    if value.op is ops.BUILTIN:
        return _BUILTIN_DIVERGENCE.get(value.builtin, UNIFORM)
    return BY_SUBGROUP if value.wave_fold.operation is GroupOperation.REDUCE else BY_INVOCATION


def _reads_immutable_memory(load: Value) -> bool:
    pointer_type = get_pointer_type(load.pointer)
    is_read_only_buffer = pointer_type.space is AddressSpace.STORAGE and not pointer_type.is_writable
    return is_pure(load) or (is_read_only_buffer and not is_volatile(load.pointer))
