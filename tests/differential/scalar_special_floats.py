"""Random float expressions over NaN, infinities and -0, as constants and as inputs, with values from NumPy.

The finite values make every operation exact, unless the result is `precise`: then each one must round on its own.
"""

import operator
import random

import numpy as np

DTYPES = {"float": np.float32, "half": np.float16, "double": np.float64}
EXACT_VALUES = [np.nan, np.inf, -np.inf, 0.0, -0.0, 1.0, -1.0, 2.0, 0.5]
ROUNDING_VALUES = [np.inf, 0.0, -0.0, 1.0, -1.0, 3.0, 0.7, -1.1]
LITERALS = {"nan": "asfloat(0x7FC00000)", "inf": "asfloat(0x7F800000)", "-inf": "asfloat(0xFF800000)"}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul}
COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
COMPARISONS |= {"==": operator.eq, "!=": operator.ne}
UNARY = {"-": np.negative, "abs": np.abs, "floor": np.floor, "ceil": np.ceil, "trunc": np.trunc, "round": np.rint}
PREDICATES = {"isnan": np.isnan, "isinf": np.isinf, "isfinite": np.isfinite}
INVOCATION_COUNT, INPUT_COUNT, EXPRESSION_COUNT = 32, 3, 8


class FloatProgram:
    """Each `create_` method returns an expression and its value in each invocation."""

    has_signed_zeros = True

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.element = self.random.choice(["float", "float", "half", "double"])
        self.dtype, self.is_precise = DTYPES[self.element], self.random.random() < 0.3
        self.values = [*ROUNDING_VALUES, 4 / np.finfo(self.dtype).eps] if self.is_precise else EXACT_VALUES
        inputs = self.random.choices(self.values, k=INPUT_COUNT * INVOCATION_COUNT)
        self.inputs = np.array(inputs, self.dtype).reshape(INPUT_COUNT, INVOCATION_COUNT)
        with np.errstate(all="ignore"):
            texts, results = zip(*(self.create_float(3) for _ in range(EXPRESSION_COUNT)), strict=True)
        self.expected = {"Y": np.array(results)}
        qualifier = "precise " * self.is_precise
        self.source = "\n".join(
            [
                f"typealias T = {self.element}; StructuredBuffer<T> X; RWStructuredBuffer<T> Y;",
                f"[numthreads({INVOCATION_COUNT}, 1, 1)] void main(uint i : SV_GroupIndex) {{",
                *(f"let x{index} = X[{index * INVOCATION_COUNT} + i];" for index in range(INPUT_COUNT)),
                *(
                    f"{qualifier}T y{index} = {text}; Y[{index * INVOCATION_COUNT} + i] = y{index};"
                    for index, text in enumerate(texts)
                ),
                "}",
            ]
        )

    def make_arguments(self):
        return {"X": self.inputs.copy(), "Y": np.zeros((EXPRESSION_COUNT, INVOCATION_COUNT), self.dtype)}

    def create_leaf(self):
        if self.random.random() < 0.7:
            index = self.random.randrange(INPUT_COUNT)
            return f"x{index}", self.inputs[index]
        value = float(self.dtype(self.random.choice(self.values)))
        return f"T({LITERALS.get(str(value), f'{value}l')})", np.full(INVOCATION_COUNT, value, self.dtype)

    def create_float(self, depth):
        if not depth or self.random.random() < 0.15:
            return self.create_leaf()
        choice = self.random.choice
        a, x = self.create_float(depth - 1)
        b, y = choice([(a, x), self.create_leaf(), self.create_float(depth - 1)])
        match self.random.randrange(9):
            case 0:
                name = choice(list(UNARY))
                return f"({name}({a}))", UNARY[name](x)
            case 1:
                condition, mask = self.create_condition(depth - 1)
                return f"({condition} ? {a} : {b})", np.where(mask, x, y)
            case 2:  # the idioms that compilers turn into min and max
                symbol = choice(list(COMPARISONS))
                return f"({a} {symbol} {b} ? {a} : {b})", np.where(COMPARISONS[symbol](x, y), x, y)
            case 3:  # adding 0 removes the sign of zero, which min and max leave unspecified
                name, function = choice([("min", np.fmin), ("max", np.fmax)])
                return f"({name}({a}, {b}) + T(0))", function(x, y) + self.dtype(0)
            case 4 if not self.is_precise:
                b, y = self.create_leaf()
                return f"({a} / {b})", x / y
            case _:
                symbol = choice(list(ARITHMETIC))
                return f"({a} {symbol} {b})", ARITHMETIC[symbol](x, y)

    def create_condition(self, depth):
        a, x = self.create_float(depth)
        if self.random.random() < 0.4:
            name = self.random.choice(list(PREDICATES))
            return f"{name}({a})", PREDICATES[name](x)
        b, y = self.random.choice([(a, x), self.create_leaf(), self.create_leaf()])
        symbol = self.random.choice(list(COMPARISONS))
        mask = COMPARISONS[symbol](x, y)
        return self.random.choice([(f"({a} {symbol} {b})", mask), (f"!({a} {symbol} {b})", ~mask)])
