"""Reaching definitions of local variables, and the control dependence of each instruction."""

from coopdsl.ir import Block, Function, Inst, Value, get_base_pointer, get_pointer_type, ops
from coopdsl.ir.types import Scalar

type VariableValues = dict[Value, Value]
_INDUCTION_OPS = (ops.ADD, ops.SUB, ops.SHR, ops.DIV, ops.XOR)


class ControlDependence:
    """Code that runs if `parent` runs, `condition` equals `condition_value`, and none of `exits` was taken.

    `exits` are the dependences of the jumps that skip the code. Those numbered `first_index` to `last_index` are nested
    in this one.
    """

    __slots__ = ("condition", "condition_value", "exits", "first_index", "inst", "last_index", "parent")

    def __init__(
        self, parent: ControlDependence | None, inst: Inst | None, condition: Value | None, is_true: bool, index: int
    ):
        self.parent = parent
        self.inst = inst
        self.condition = condition
        self.condition_value = is_true
        self.exits: list[ControlDependence] = []
        self.first_index = index
        self.last_index = 1 << 62


class Phi(Value):
    """A variable's value at a join: one of `args`, chosen by `selectors`. The `var` itself means uninitialised.

    At the header of a `loop`, the first of `args` is the value on entry. If `is_partial_store`, `args` are the previous
    value and the stored component, and the selector is the pointer.
    """

    __slots__ = ("args", "is_partial_store", "loop", "selectors", "variable")
    args: list[Value]

    def __init__(self, variable: Value, args: list[Value], selectors: list[Value | ControlDependence]) -> None:
        self.type = get_pointer_type(variable).pointee
        self.variable = variable
        self.args = args
        self.selectors = selectors
        self.loop: Inst | None = None
        self.is_partial_store = False


class DataFlow:
    """Without a `function`, the result is empty: every value is its own definition.

    `dependence_by_value` lists every instruction and phi, in order. `reaching_definitions` maps each load from a local
    to the value of the entire variable. `stored_variables` lists the outer variables that each `if`, loop, region or
    callback may write.
    """

    def __init__(self, function: Function | None = None) -> None:
        self.dependence_by_value: dict[Value, ControlDependence] = {}
        self.reaching_definitions: dict[Value, Value] = {}
        self.stored_variables: dict[Inst, dict[Value, None]] = {}
        self.dependences = [ControlDependence(None, None, None, True, 0)]
        self._dependence = self.dependences[0]
        self._current_values: VariableValues = {}
        self._incoming_edges: dict[Inst | None, list[tuple[ControlDependence, VariableValues]]] = {}
        self._jumps: list[tuple[Inst | None, ControlDependence]] = []  # those whose target is still being visited
        if function:
            self._find_stores(function.body)
            self._visit_block(function.body)

    def get_definition(self, value: Value) -> Value:
        """Return the reaching definition if `value` loads an entire variable, and otherwise `value`."""
        if value in self.reaching_definitions and value.pointer.op is ops.VAR:
            return self.reaching_definitions[value]
        return value

    def strip_integer_conversions(self, value: Value) -> Value:
        """Return the definition of `value` before any conversions to an integer."""
        value = self.get_definition(value)
        while value.op is ops.CONVERT and isinstance(value.type, Scalar) and value.type.is_integer:
            value = self.get_definition(value.operand)
        return value

    def get_induction_update(self, phi: Phi) -> tuple[Value, Value] | None:
        """If each iteration applies one binary op to the loop variable `phi`, return it and its other operand."""
        if not phi.loop or len(phi.args) != 2 or (update := phi.args[1]).op not in _INDUCTION_OPS:
            return None
        left, right = update.left, update.right
        if update.op is ops.ADD and self.get_definition(right) is phi:
            return update, left
        return (update, right) if self.get_definition(left) is phi else None

    def _find_stores(self, block: Block) -> dict[Value, None]:
        stored: dict[Value, None] = {}
        declared = []
        for inst in block:
            if inst.op is ops.STORE or inst.op is ops.ATOMIC:
                if (root := get_base_pointer(inst.pointer)).op is ops.VAR:
                    stored[root] = None
            elif inst.op is ops.VAR:
                declared.append(inst)
            elif inst.blocks:
                nested = self.stored_variables[inst] = {}
                for inner in inst.blocks:
                    nested |= self._find_stores(inner)
                stored |= nested
        for variable in declared:
            stored.pop(variable, None)
        return stored

    def _visit_block(self, block: Block) -> bool:
        """Return whether control can reach the end of `block`."""
        dependence_by_value, values = self.dependence_by_value, self._current_values
        for inst in block:
            dependence_by_value[inst] = self._dependence
            op = inst.op
            if op.is_pure:
                continue
            if op is ops.LOAD:
                if (root := get_base_pointer(inst.pointer)).op is ops.VAR:
                    self.reaching_definitions[inst] = values.get(root, root)
            elif op is ops.STORE or op is ops.ATOMIC:
                if (root := get_base_pointer(inst.pointer)).op is ops.VAR:
                    self._visit_store(inst, root)
            elif op is ops.IF:
                if not self._visit_branch(inst):
                    return False
            elif inst.blocks:
                if not self._visit_construct(inst):
                    return False
            elif op is ops.WHILE:
                outer = self._dependence
                self._enter_dependence(inst, inst.condition, False)
                self._record_jump(inst.target)
                self._leave_dependence(outer)
                self._enter_dependence(inst, inst.condition, True)
            elif op is ops.BREAK or op is ops.RETURN:
                self._record_jump(inst.target if op is ops.BREAK else None)
                return False
        return True

    def _visit_store(self, inst: Inst, variable: Value) -> None:
        if inst.pointer is variable and inst.op is ops.STORE:
            self._current_values[variable] = self.get_definition(inst.stored_value)
        else:
            component = inst.stored_value if inst.op is ops.STORE else inst.operand
            values = [self._current_values.get(variable, variable), component]
            self._create_phi(variable, values, [inst.pointer]).is_partial_store = True

    def _create_phi(self, variable: Value, values: list[Value], selectors: list[Value | ControlDependence]) -> Phi:
        phi = self._current_values[variable] = Phi(variable, values, selectors)
        self.dependence_by_value[phi] = self._dependence
        return phi

    def _enter_dependence(self, inst: Inst, condition: Value | None = None, is_true: bool = True) -> ControlDependence:
        guard = self._dependence = ControlDependence(self._dependence, inst, condition, is_true, len(self.dependences))
        self.dependences.append(guard)
        return guard

    def _leave_dependence(self, outer: ControlDependence) -> None:
        guard: ControlDependence | None = self._dependence
        while guard and guard is not outer:
            guard.last_index = len(self.dependences) - 1
            guard = guard.parent
        self._dependence = outer

    def _snapshot_variables(self, construct: Inst) -> VariableValues:
        return {variable: self._current_values.get(variable, variable) for variable in self.stored_variables[construct]}

    def _record_jump(self, target: Inst | None) -> None:
        self._jumps.append((target, self._dependence))
        if target:
            self._incoming_edges[target].append((self._dependence, self._snapshot_variables(target)))

    def _join_paths(
        self,
        paths: list[VariableValues],
        selectors: list[Value | ControlDependence],
        before: VariableValues | None = None,
    ) -> None:
        """Invocations may leave a loop in different iterations, so any value that differs from `before` gets a phi."""
        for variable in paths[0] if paths else ():
            values = list(dict.fromkeys([path[variable] for path in paths]))
            if len(values) > 1 or (before and values[0] is not before[variable]):
                self._create_phi(variable, values, selectors)
            else:
                self._current_values[variable] = values[0]

    def _visit_branch(self, inst: Inst) -> bool:
        outer, jump_count, before = self._dependence, len(self._jumps), self._snapshot_variables(inst)
        condition, arm_values = inst.condition, {}
        for is_true, block in zip((True, False), inst.blocks, strict=True):
            self._enter_dependence(inst, condition, is_true)
            if self._visit_block(block):
                arm_values[is_true] = self._snapshot_variables(inst)
            self._leave_dependence(outer)
            self._current_values.update(before)
        self._join_paths(list(arm_values.values()), [condition])
        if len(self._jumps) > jump_count:
            after = self._enter_dependence(inst, condition if len(arm_values) == 1 else None, True in arm_values)
            after.exits = [guard for _, guard in self._jumps[jump_count:]]
        return bool(arm_values)

    def _visit_construct(self, inst: Inst) -> bool:
        """Visit a region, a loop or a callback. A callback is treated as a loop that may run zero times."""
        outer, jump_count, before = self._dependence, len(self._jumps), self._snapshot_variables(inst)
        edges = self._incoming_edges[inst] = []
        repeats = inst.op is not ops.REGION
        header_phis = []
        if repeats:
            header = self._enter_dependence(inst)
            header_phis = [self._create_phi(variable, [value], []) for variable, value in before.items()]
            if inst.op is not ops.LOOP:
                self._record_jump(inst)
        reaches_end = self._visit_block(inst.blocks[0])
        for phi in header_phis:
            phi.loop = inst
            phi.args += [self._current_values[phi.variable]] * reaches_end
        if repeats:
            header.exits = [guard for _, guard in self._jumps[jump_count:]]
        elif reaches_end:
            self._record_jump(inst)
        self._leave_dependence(outer)
        del self._incoming_edges[inst]
        self._join_paths([values for _, values in edges], [guard for guard, _ in edges], before)
        self._jumps[jump_count:] = [jump for jump in self._jumps[jump_count:] if jump[0] is not inst]
        if len(self._jumps) > jump_count:
            self._enter_dependence(inst).exits = [guard for _, guard in self._jumps[jump_count:]]
        return bool(edges)
