"""Finds the floating-point operations that a driver could simplify in a way that loses a NaN.

`SignedZeroInfNanPreserve` still allows reassociation, so Mesa folds `x - x` to 0, `(x + y) - x` to `y`, and
`x * y + x * z` to `x * (y + z)`. It simplifies the terms first, so two terms count as equal here if the inputs of one
include those of the other.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from math import isfinite

from coopdsl.ir import Const, Inst, Value, get_base_pointer, is_pure, ops
from coopdsl.ir.types import U32, get_element_type

_MAX_SUM_DEPTH = 3
_MAX_EXPRESSION_DEPTH = 8
_MAX_NUMBERING_DEPTH = 32
_MAX_INPUT_COUNT = 64  # a value with more inputs is opaque, which keeps the analysis linear
_MAX_ANALYSED_VALUES = 20_000  # after these, every difference is assumed to cancel
_SUM_OPS = (ops.ADD, ops.SUB, ops.FMA)
_INVERSES = frozendict(exp=("log", "log2"), exp2=("log", "log2"))

type Inputs = frozenset[Hashable]


def find_cancelling_operations(instructions: Sequence[Inst]) -> set[Inst]:
    """Return the operations among `instructions` that need `NoContraction` to preserve a NaN."""
    analysis = _CancellationAnalysis(instructions)
    return {
        inst
        for inst in instructions
        if inst.op.typing is ops.Typing.SAME and get_element_type(inst.type).is_float and analysis.can_cancel(inst)
    }


def _list_numbers(constant: Const) -> list[float]:
    """Return the scalar values of a constant scalar, vector or matrix."""
    value = constant.value
    if isinstance(value, float):
        return [value]
    components = value if isinstance(value, tuple) else [value]
    return [number for component in components for number in _list_numbers(component)]


def _has_negative_factor(factors: Sequence[Value]) -> bool:
    return any(
        factor.op is ops.NEG or (isinstance(factor, Const) and any(number < 0 for number in _list_numbers(factor)))
        for factor in factors
    )


def _iterate_terms(value: Value, is_negated: bool, depth: int) -> Iterator[tuple[bool, Sequence[Value]]]:
    """Yield the sign and the factors of `value`, and then of each term that it sums, down to `depth`."""
    op = value.op
    if op is ops.MUL or op is ops.DIV:
        factors = [value.left, value.right]
        yield is_negated != _has_negative_factor(factors), factors
        return
    yield is_negated, [value]
    if not depth:
        return
    if op is ops.NEG:
        yield from _iterate_terms(value.operand, not is_negated, depth - 1)
    elif op is ops.FMA:
        factors = [value.left, value.right]
        yield is_negated != _has_negative_factor(factors), factors
        yield from _iterate_terms(value.addend, is_negated, depth - 1)
    elif op is ops.ADD or op is ops.SUB:
        yield from _iterate_terms(value.left, is_negated, depth - 1)
        yield from _iterate_terms(value.right, is_negated != (op is ops.SUB), depth - 1)


class _CancellationAnalysis:
    def __init__(self, instructions: Sequence[Inst]) -> None:
        self._stored_values: defaultdict[Value, list[Value]] = defaultdict(list)  # to any element of each local
        for inst in instructions:
            if inst.op is ops.STORE and (variable := get_base_pointer(inst.pointer)).op is ops.VAR:
                self._stored_values[variable].append(inst.stored_value)
        self._inputs: dict[tuple[Value, int], Inputs] = {}
        self._value_numbers: dict[Value, Hashable] = {}
        self._expressions: dict[Hashable, int] = {}

    def can_cancel(self, inst: Inst) -> bool:
        if inst.op in _SUM_OPS:
            return self._has_opposite_terms(inst) or self._has_common_factor(inst)
        if inst.op is ops.MUL:
            return inst.left.op is inst.right.op is ops.BY_NAME["sqrt"]
        inverses = _INVERSES.get(inst.op.name)
        return bool(inverses and inst.operand.op and inst.operand.op.name in inverses)

    def _has_opposite_terms(self, total: Inst) -> bool:
        _, *terms = _iterate_terms(total, False, _MAX_SUM_DEPTH)
        if len(self._inputs) > _MAX_ANALYSED_VALUES:
            return any(is_negated for is_negated, _ in terms)
        negative = {self._collect_inputs(factors) for is_negated, factors in terms if is_negated} - {frozenset()}
        positive = (self._collect_inputs(factors) for is_negated, factors in terms if not is_negated)
        return bool(negative) and any(a <= b or b <= a for a in positive if a for b in negative)

    def _has_common_factor(self, total: Inst) -> bool:
        """Return whether `total` adds two products that share a factor that may be infinite.

        Mesa does not factor a difference, so `x * scale - y * scale` keeps its fused multiply-add.
        """
        first, second = (total, total.addend) if total.op is ops.FMA else (total.left, total.right)
        if second.op is not ops.MUL or (first is not total and first.op is not ops.MUL):
            return False
        factors = [first.left, first.right, second.left, second.right]
        if total.op is ops.SUB and not any(factor.op is ops.NEG for factor in factors):
            return False
        factors = [factor.operand if factor.op is ops.NEG else factor for factor in factors]
        second_numbers = [self._get_value_number(factor) for factor in factors[2:]]
        return any(
            self._get_value_number(factor) in second_numbers
            for factor in factors[:2]
            if not isinstance(factor, Const) or not all(map(isfinite, _list_numbers(factor)))
        )

    def _collect_inputs(self, values: Sequence[Value], depth: int = _MAX_EXPRESSION_DEPTH) -> Inputs:
        return frozenset().union(*(self._get_inputs(value, depth) for value in values if not isinstance(value, Const)))

    def _get_inputs(self, value: Value, depth: int) -> Inputs:
        if (value, depth) not in self._inputs:
            inputs = self._compute_inputs(value, depth)
            is_bounded = len(inputs) <= _MAX_INPUT_COUNT
            self._inputs[value, depth] = inputs if is_bounded else frozenset([self._get_value_number(value)])
        return self._inputs[value, depth]

    def _compute_inputs(self, value: Value, depth: int) -> Inputs:
        """Return the value numbers at the leaves of an expression. A local stands for the values stored to it."""
        op, operands = value.op, value.args
        if depth and op is ops.EXTRACT:
            return frozenset((leaf, value.component_index) for leaf in self._get_inputs(value.composite, depth))
        if op is ops.LOAD:
            operands = self._stored_values.get(get_base_pointer(value.pointer), ())
        elif op is ops.SELECT:
            operands = [value.if_true, value.if_false]
        elif not (op and op.is_elementwise) and op is not ops.CONSTRUCT and op is not ops.SPLAT:
            operands = ()
        if not depth or not operands or len(operands) > _MAX_INPUT_COUNT:
            return frozenset([self._get_value_number(value)])
        if all(isinstance(operand, Const) for operand in operands):  # a choice between constants
            return frozenset([frozenset(operands)])
        if op is ops.MIN or op is ops.MAX:  # opaque, so that a softmax's `x * scale - maximum` stays fused
            distinct = frozenset(self._collect_inputs([operand], depth - 1) for operand in operands) - {frozenset()}
            if len(distinct) > 1:
                return frozenset([distinct])
        is_move = op is ops.BITCAST or op is ops.CONSTRUCT
        return self._collect_inputs(operands, depth if is_move else depth - 1)

    def _get_value_number(self, value: Value, depth: int = _MAX_NUMBERING_DEPTH) -> Hashable:
        """Return a key that is equal for values that a driver may prove equal.

        Stores between two loads are ignored. Integer locals with one initial value match, as the counters of two
        unrolled loops do.
        """
        if not depth or not (is_pure(value) or value.op is ops.LOAD):
            return value
        if value not in self._value_numbers:
            operands = value.args
            if value.op is ops.LOAD and value.type is U32 and value.pointer in self._stored_values:
                operands = self._stored_values[value.pointer][:1]
            key = (value.op, value.type, value.attr, *(self._get_value_number(arg, depth - 1) for arg in operands))
            self._value_numbers[value] = self._expressions.setdefault(key, len(self._expressions))
        return self._value_numbers[value]
