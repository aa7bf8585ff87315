"""Index arithmetic with Python operators, each of which emits IR."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import reduce

from coopdsl.ir import FALSE, TRUE, Const, Value, make_number, make_uint, ops
from coopdsl.ir.builder import Builder
from coopdsl.ir.ops import Op
from coopdsl.ir.types import U32, Scalar


class IndexExpression:
    """A 32- or 64-bit integer, or the bool result of a comparison. Mixed widths are converted to the wider type."""

    __slots__ = ("builder", "value")

    def __init__(self, builder: Builder, value: Value | int) -> None:
        self.builder = builder
        self.value: Value = make_uint(value) if isinstance(value, int) else value

    @property
    def constant_value(self) -> int | None:
        return self.value.value if isinstance(self.value, Const) else None

    def apply_op(self, op: Op, other: IndexExpression | int) -> IndexExpression:
        builder, left = self.builder, self.value
        right = make_number(left.type, other) if isinstance(other, int) else other.value
        if left.type is not right.type:
            wider = left.type if right.type is U32 else right.type
            left, right = builder.emit_convert(left, wider), builder.emit_convert(right, wider)
        return IndexExpression(builder, builder.apply_op(op, left, right))

    def convert_to(self, *types: Scalar) -> IndexExpression:
        """Convert to each of `types` in order."""
        return IndexExpression(self.builder, reduce(self.builder.emit_convert, types, self.value))

    def __add__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.ADD, other)

    def __sub__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.SUB, other)

    def __mul__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.MUL, other)

    def __floordiv__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.DIV, other)

    def __mod__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.REM, other)

    def __and__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.AND, other)

    def __or__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.OR, other)

    def __lt__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.LT, other)

    def __le__(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.LE, other)

    def __invert__(self) -> IndexExpression:
        return IndexExpression(self.builder, self.builder.apply_op(ops.NOT, self.value))

    def is_equal_to(self, other: IndexExpression | int) -> IndexExpression:
        return self.apply_op(ops.EQ, other)

    def is_multiple_of(self, divisor: int) -> IndexExpression:
        return (self % divisor).is_equal_to(0)

    def emit_select(self, if_true: IndexExpression, if_false: IndexExpression) -> IndexExpression:
        return IndexExpression(
            self.builder, self.builder.apply_op(ops.SELECT, self.value, if_true.value, if_false.value)
        )


class IndexBuilder(Builder):
    def create_index(self, value: Value | int) -> IndexExpression:
        return IndexExpression(self, value if isinstance(value, int) else self.emit_convert(value, U32))

    def create_boolean(self, value: bool) -> IndexExpression:
        return IndexExpression(self, TRUE if value else FALSE)

    @contextmanager
    def emit_if(self, condition: IndexExpression) -> Iterator[None]:
        with self.insertion_point(
            self.block if condition.value is TRUE else self.create_branch(condition.value).blocks[0]
        ):
            yield
