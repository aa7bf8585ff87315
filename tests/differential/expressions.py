"""Random well-typed expressions with no undefined behaviour and no rounding.

Every float is a multiple of a half from -16 to 16, so that sums and products are exact even in `half`, in any order and
with or without fusing. Results can then be compared for equality.
"""

from typing import NamedTuple

INTEGERS = {
    "uint": 32,
    "int": 32,
    "int64_t": 64,
    "uint64_t": 64,
    "int16_t": 16,
    "uint16_t": 16,
    "int8_t": 8,
    "uint8_t": 8,
}
INPUT_LENGTH = 64  # the length of `Words` and `Reals`
FLOATS = ("float", "half", "double")
_WEIGHTED_SCALARS = ("uint", "int", "float", "uint", "int", "bool", *INTEGERS, *FLOATS)
_EDGE_VALUES = (
    0,
    1,
    2,
    3,
    7,
    8,
    31,
    100,
    127,
    128,
    255,
    256,
    32767,
    65535,
    0x7FFFFFFF,
    0x80000000,
    0xFFFFFFFF,
    0x9E3779B9,
)


class Type(NamedTuple):
    scalar: str
    length: int = 1

    def __str__(self):
        return self.scalar + (str(self.length) if self.length > 1 else "")


UINT, INT, BOOL = Type("uint"), Type("int"), Type("bool")


class Variable(NamedTuple):
    """An array if `size` is non-zero; its index replaces any `#` in `name`. A struct has one Variable per field."""

    name: str
    type: Type
    size: int = 0
    writable: bool = True

    def format_element(self, index):
        return self.name.replace("#", str(index)) if "#" in self.name else f"{self.name}[{index}]"


class Function(NamedTuple):
    name: str
    result: Type
    parameters: list


class ExpressionGenerator:
    """`draw_below(n)` returns an integer in [0, n) for every choice; 0 always selects the simplest option."""

    def __init__(self, draw_below):
        self.draw_below = draw_below
        self.variables = []
        self.functions = []
        self.counters = []  # names of small uints

    def choose(self, *options):
        return options[self.draw_below(len(options))]

    def choose_type(self):
        return Type(self.choose(*_WEIGHTED_SCALARS), self.choose(1, 1, 1, 1, 2, 3, 4))

    def format_expression(self, type, depth=3):
        if depth <= 0 or not self.draw_below(8):
            return self.format_leaf(type)
        operation = (
            self.format_boolean_operation
            if type.scalar == "bool"
            else self.format_float_operation
            if type.scalar in FLOATS
            else self.format_integer_operation
        )
        formatters = (
            operation,
            operation,
            operation,
            operation,
            self.format_conversion,
            self.format_selection,
            self.format_shuffle,
            self.format_call,
        )
        if type == UINT and self.counters and not self.draw_below(4):
            return self.choose(self.format_address, self.format_address, self.format_guarded_expression)(depth)
        return self.choose(*formatters)(type, depth - 1)

    def format_guarded_expression(self, depth):
        """Return an operation that would be undefined if it were hoisted out of its condition."""
        x = self.choose(self.format_address(depth - 2), "(pc.count * 20u)", "uint(pc.bias)")
        return self.choose(f"({x} < {INPUT_LENGTH}u ? Words[{x}] : 7u)", f"({x} != 0u ? 1000u / {x} : 7u)")

    def format_address(self, depth):
        """Return index arithmetic whose range and alignment the optimiser can derive."""
        if depth < 0:
            return self.choose(*reversed(self.counters))
        a, number = self.format_address(depth - 1), f"{self.choose(4, 1, 2, 3, 8, 16, 24, 32)}u"
        other = self.choose(number, self.format_address(depth - 2))
        return self.choose(
            f"({a} * {number} + {other})",
            f"({a} {self.choose('/', '%', '*')} {number})",
            f"({a} {self.choose('+', '-', '^', '|', '&')} {other})",
            f"({a} {self.choose('>>', '<<')} {self.choose(1, 2, 3, 4, 29)}u)",
            f"{self.choose('min', 'max')}({a}, {other})",
            f"({a} {self.choose('<', '>=', '==', '<=')} {other} ? {self.format_address(depth - 2)} : {number})",
            f"uint((int({a}) - int({other})) {self.choose('/', '%')} int({number}))",
        )

    def format_lvalue(self, variable, depth=1):
        if not variable.size:
            return variable.name
        return variable.format_element(self.format_index(variable.size, depth))

    def format_index(self, size, depth):
        return (
            f"{self.format_expression(UINT, depth - 1)} % {size}u"
            if depth > 0 and self.draw_below(2)
            else self.draw_below(size)
        )

    def format_leaf(self, type):
        if not self.variables or not self.draw_below(5):
            return self.format_literal(type)
        same_type = [variable for variable in self.variables if variable.type == type]
        variable = self.choose(*reversed(same_type if same_type and self.draw_below(4) else self.variables))
        text = self.format_lvalue(variable, self.draw_below(2))
        if variable.type.length > 1 and variable.type != type:
            text += "." + "".join(self.choose(*"xyzw"[: variable.type.length]) for _ in range(type.length))
        elif variable.type.length < type.length:
            text = f"{Type(variable.type.scalar, type.length)}({text})"
        return self.format_cast(text, Type(variable.type.scalar, type.length), type)

    def format_literal(self, type):
        if type.length > 1:
            return f"{type}({', '.join(self.format_literal(Type(type.scalar)) for _ in range(type.length))})"
        if type == BOOL:
            return self.choose("false", "true")
        if type.scalar in FLOATS:
            return f"{type}({self.choose(1, -1) * self.draw_below(33) / 2})"
        return f"{type}({self.choose(*_EDGE_VALUES)}u)"

    def format_cast(self, text, source, target):
        if source == target:
            return text
        if target.scalar == "bool":
            return f"({text} != {source}(0))"
        integer_type = Type("int", target.length)
        if source.scalar in INTEGERS and target.scalar in FLOATS:
            return f"{target}(({integer_type}({text}) & 31) - 16)"
        if source.scalar in FLOATS and target.scalar in INTEGERS:
            return f"{target}({integer_type}({text}))"
        return f"{target}({text})"

    def format_conversion(self, type, depth):
        source = Type(self.choose_type().scalar, type.length)
        return self.format_cast(self.format_expression(source, depth), source, type)

    def format_selection(self, type, depth):
        a, b = self.format_expression(type, depth), self.format_expression(type, depth)
        if self.draw_below(2):
            return f"select({self.format_expression(Type('bool', type.length), depth)}, {a}, {b})"
        return f"({self.format_expression(BOOL, depth)} ? {a} : {b})"

    def format_shuffle(self, type, depth):
        if type.length > 1:
            return (
                f"{type}({', '.join(self.format_expression(Type(type.scalar), depth - 1) for _ in range(type.length))})"
            )
        length = 2 + self.draw_below(3)
        return f"{self.format_expression(Type(type.scalar, length), depth)}[{self.format_index(length, depth)}]"

    def format_call(self, type, depth):
        candidates = [function for function in self.functions if function.result.length == type.length]
        if not candidates:
            return self.format_leaf(type)
        function = self.choose(*candidates)
        arguments = ", ".join(self.format_expression(parameter, depth - 1) for parameter in function.parameters)
        return self.format_cast(f"{function.name}({arguments})", function.result, type)

    def format_boolean_operation(self, type, depth):
        kind = self.draw_below(6)
        if kind < 3:
            operands = Type(self.choose(*INTEGERS, *FLOATS), type.length)
            a, b = self.format_expression(operands, depth), self.format_expression(operands, depth)
            return f"({a} {self.choose('<', '==', '!=', '<=', '>', '>=')} ({b}))"
        if kind == 3:
            return f"(!{self.format_expression(type, depth)})"
        if kind == 4 and type.length == 1:
            return f"{self.choose('any', 'all')}({self.format_expression(Type('bool', 2 + self.draw_below(3)), depth)})"
        operator = self.choose("&&", "||", "!=") if type.length == 1 else self.choose("==", "!=")
        return f"({self.format_expression(type, depth)} {operator} {self.format_expression(type, depth)})"

    def format_integer_operation(self, type, depth):
        a, kind, is_signed = self.format_expression(type, depth), self.draw_below(10), type.scalar[0] == "i"
        if kind == 9:
            if type == UINT:
                return f"{self.choose('countbits', 'reversebits', 'firstbithigh', 'firstbitlow')}({a})"
            return f"{type}({self.choose('~', '-', 'abs') if is_signed else '~'}({a}))"
        b = self.format_expression(type, depth)
        if kind < 5:
            return f"{type}({a} {self.choose('+', '-', '*', '^', '&', '|')} {b})"
        if kind == 5:
            return f"{self.choose('min', 'max')}({a}, {b})"
        if kind == 6:
            return f"{type}({a} {self.choose('<<', '>>')} {type}({b} & {type}({INTEGERS[type.scalar] - 1})))"
        divisor = f"{type}({type}({b} & {type}(63)) + {type}(2))" if kind == 7 else f"{type}({1 + self.draw_below(32)})"
        sign = self.choose("", "-") if is_signed and kind == 7 else ""
        return f"{type}({a} {self.choose('/', '%')} {type}({sign}{divisor}))"

    def format_float_operation(self, type, depth):
        a, kind = self.format_expression(type, depth), self.draw_below(7)
        if kind == 3:
            return f"{self.choose('-', 'abs', 'floor', 'ceil', 'trunc', 'frac', 'saturate')}({a})".join("()")
        b = self.format_expression(type, depth)
        if kind == 4:
            return f"{self.choose('min', 'max')}({a}, {b})"
        if kind == 6:
            return self.format_product(type, a, b, depth)
        if kind == 5:
            return format_quantised(f"mad({a}, {b}, {self.format_expression(type, depth - 1)})", type)
        return format_quantised(f"{a} {'+-*'[kind]} {b}", type)

    def format_product(self, type, a, b, depth):
        """Return a product with a small matrix, or for a scalar, a call of a generic function."""
        if type.length == 1:
            return f"second<{type}>({a}, {b})"
        matrix, weights = f"{type}x2", self.format_expression(Type(type.scalar, 2), depth - 1)
        rows = f"{type.scalar}2x{type.length}({a}, {b})"
        return format_quantised(
            self.choose(f"mul({weights}, {rows})", f"mul({matrix}(transpose({rows})), {weights})"), type
        )


def format_quantised(text, type):
    """Clamp `text` to [-16, 16] and truncate it to a multiple of 0.5."""
    return f"(trunc(clamp({text}, {type}(-16), {type}(16)) * {type}(2)) * {type}(0.5))"
