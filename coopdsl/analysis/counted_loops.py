"""Recognises loops with one exit test, and among them counted loops, whose test steps by a constant."""

from collections.abc import Callable

from coopdsl.analysis.effects import can_speculate
from coopdsl.analysis.integers import get_constant_integer, get_integer_width
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import Inst, Value, get_base_pointer, get_pointer_type, is_pure, ops, walk_block
from coopdsl.ir.enums import AddressSpace
from coopdsl.support.named_tuple import NamedTuple

_MAX_EXPRESSION_DEPTH = 64
_COUNTING_COMPARISONS = (ops.LT, ops.LE, ops.GT, ops.GE, ops.NE)

type ConstantEvaluator = Callable[[Value], int | None]


def match_single_exit_loop(inst: Inst) -> SingleExitLoop | None:
    """Match a loop whose only exit is one `while`."""
    exit_test = _find_exit_test(inst)
    loop = exit_test and SingleExitLoop(inst, exit_test)
    return loop if loop and not loop.has_other_exits else None


def match_counted_loop(inst: Inst, evaluate: ConstantEvaluator = get_constant_integer) -> CountedLoop | None:
    """Match a loop whose only exit compares an invariant with an integer that approaches it in constant steps."""
    exit_test = _find_exit_test(inst)
    if not exit_test or exit_test.condition.op not in _COUNTING_COMPARISONS:
        return None
    loop = CountedLoop(inst, exit_test, evaluate)
    return loop if loop.step and not loop.has_other_exits else None


def _find_exit_test(inst: Inst) -> Inst | None:
    tests = [inner for inner in inst.blocks[0] if inner.op is ops.WHILE] if inst.op is ops.LOOP else []
    return tests[0] if len(tests) == 1 else None


class SingleExitLoop:
    """What a loop defines and stores. `insts` includes the instructions of nested blocks, and `body` does not."""

    def __init__(self, loop: Inst, exit_test: Inst) -> None:
        self.inst = loop
        self.exit_test = exit_test
        self.body = loop.blocks[0]
        self.insts = list(walk_block(self.body))
        self.unconditional: set[Value] = set(self.body)
        self.defined_values: set[Value] = set(self.insts)
        self.has_other_exits = False
        self.stores: dict[Value, list[Inst]] = {}  # by base pointer
        self._loads_before_store: set[Value] = set()
        for inst in self.insts:
            if inst.op in ops.WRITES_THROUGH_POINTER:
                self.stores.setdefault(get_base_pointer(inst.pointer), []).append(inst)
            elif inst.op is ops.LOAD and inst.pointer not in self.stores:
                self._loads_before_store.add(inst)
            elif inst.op is ops.RETURN or (inst.op is ops.BREAK and inst.target not in self.defined_values):
                self.has_other_exits = True
            elif inst.blocks:
                self.defined_values.update(inst.blocks[0].params)

    def get_next_value(self, load: Value) -> Value | None:
        """Return what `load` reads in the next iteration, if it reads a variable that every iteration then assigns."""
        if load not in self._loads_before_store or load.pointer.op is not ops.VAR:
            return None
        stores = self.stores.get(load.pointer)
        if not stores or load.pointer in self.defined_values or not self.unconditional.issuperset(stores):
            return None
        last = stores[-1]
        return last.stored_value if last.op is ops.STORE and last.pointer is load.pointer else None


class CountedLoop(SingleExitLoop):
    """The loop runs while `low < high`, or `low <= high` unless `is_strict`. Each iteration narrows the gap by `step`.

    `evaluate` returns the value of an integer that is known to be constant.
    """

    def __init__(self, loop: Inst, exit_test: Inst, evaluate: ConstantEvaluator) -> None:
        super().__init__(loop, exit_test)
        self._evaluate = evaluate
        self._increments: dict[Value, int | None] = {}
        comparison = exit_test.condition
        self.is_strict = comparison.op not in (ops.LE, ops.GE)
        self.low, self.high = comparison.left, comparison.right
        if comparison.op in (ops.GT, ops.GE) or (comparison.op is ops.NE and not self._compute_step()):
            self.low, self.high = self.high, self.low
        self.step = self._compute_step()

    def _compute_step(self) -> int:
        """Return 0 unless exactly one of `low` and `high` changes, by a constant, towards the other."""
        low, high = self.get_increment(self.low), self.get_increment(self.high)
        if low is None or high is None or (low and high):
            return 0
        modulus = 1 << get_integer_width(self.low.type)
        step = (low - high) % modulus
        return step if step < modulus // 2 else 0

    def get_increment(self, value: Value, depth: int = 0) -> int | None:
        """Return what each iteration adds to `value`, as an unsigned number of its width, if that is a constant."""
        if value not in self.defined_values:
            return 0
        if value not in self._increments:
            increment = self._compute_increment(value, depth + 1) if depth < _MAX_EXPRESSION_DEPTH else None
            self._increments[value] = increment and increment % (1 << get_integer_width(value.type))
        return self._increments[value]

    def _compute_increment(self, value: Value, depth: int) -> int | None:
        op = value.op
        if op is ops.LOAD and get_pointer_type(value.pointer).space is AddressSpace.LOCAL:
            variable = get_base_pointer(value.pointer)
            if variable in self.stores or variable in self.defined_values:
                return self._compute_variable_increment(value)
        elif not is_pure(value):
            return None
        increments = [self.get_increment(arg, depth) for arg in value.args]
        if None in increments:
            return None
        if not any(increments):
            return 0
        left, right = increments[0] or 0, increments[-1] or 0
        if op is ops.CONVERT or op is ops.BITCAST:
            return left if get_integer_width(value.type) == get_integer_width(value.operand.type) else None
        if op is ops.ADD or op is ops.SUB:
            return left + right if op is ops.ADD else left - right
        if op is ops.MUL and (factor := self._evaluate(value.left if right else value.right)) is not None:
            return (left or right) * factor
        if op is ops.SHL and not right and (amount := self._evaluate(value.right)) is not None:
            return left << amount if 0 <= amount < get_integer_width(value.type) else None
        return None

    def _compute_variable_increment(self, load: Value) -> int | None:
        value, total = self.get_next_value(load), 0
        if value is None or not get_integer_width(load.type):
            return None
        while value.op is ops.ADD or value.op is ops.SUB:
            if (amount := self._evaluate(value.right)) is not None:
                value, total = value.left, total + (amount if value.op is ops.ADD else -amount)
            elif value.op is ops.ADD and (amount := self._evaluate(value.left)) is not None:
                value, total = value.right, total + amount
            else:
                return None
        return total if value in self._loads_before_store and value.pointer is load.pointer else None

    def can_compute_in_preheader(self, value: Value) -> bool:
        """Return whether the first iteration's `value` can be computed safely before the loop."""
        if self.get_increment(value) is None:
            return False
        pending, seen = [value], set()
        while pending:
            inst = pending.pop()
            if isinstance(inst, Inst) and inst in self.defined_values and inst not in seen:
                seen.add(inst)
                pending += inst.args
                is_counter = inst.op is ops.LOAD and inst.pointer in self.stores
                if inst not in self.unconditional and not is_counter and not can_speculate(inst):
                    return False
        return True


class BoundedCounter(NamedTuple):
    variable: Value
    step: int  # negative if the counter decreases
    last_value: int  # the furthest value that passes the exit test


def find_bounded_counter(ranges: RangeAnalysis, inst: Inst) -> BoundedCounter | None:
    """Match a counted loop whose exit test orders a variable, on the left, against a constant."""
    loop = match_counted_loop(inst, lambda value: ranges.get_range(value).constant)
    if not loop or (comparison := loop.exit_test.condition).op is ops.NE:
        return None
    counter, limit = comparison.left, ranges.get_range(comparison.right).constant
    if limit is None or not loop.get_next_value(counter) or not loop.get_increment(counter):
        return None
    direction = 1 if counter is loop.low else -1
    return BoundedCounter(counter.pointer, direction * loop.step, limit - direction * loop.is_strict)
