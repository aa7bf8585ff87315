"""Random integer multiply-adds whose sums lie near the bounds of the result type.

The expected value is computed with Python integers: clamp(A x B + C) if the operation saturates, else its low bits.
"""

import random

import numpy as np

from tests.support.lowering_programs import USES

INTEGER_TYPES = {f"{sign}int{bits}_t": np.dtype(f"{sign}int{bits}") for bits in (8, 16, 32, 64) for sign in ("", "u")}
NATIVE_OPERANDS = ("int8_t", "uint8_t")
NATIVE_ACCUMULATORS = ("int32_t", "uint32_t")


def get_bounds(element):
    info = np.iinfo(INTEGER_TYPES[element])
    return int(info.min), int(info.max)


class SaturationProgram:
    def __init__(self, seed, subgroup_size):
        self.random = random.Random(seed)
        choice = self.random.choice
        a, b = (choice(choice([NATIVE_OPERANDS] * 3 + [list(INTEGER_TYPES)])) for _ in range(2))
        c = choice(choice([NATIVE_ACCUMULATORS, list(INTEGER_TYPES)]))
        result = choice([c] * 4 + [choice(list(INTEGER_TYPES))])
        m, n, k = choice([8, 16, 16, 32, 13]), choice([8, 16, 16, 32, 7]), choice([8, 16, 32, 32, 64, 40])
        self.scope, saturates = choice(["Subgroup", "Workgroup"]), self.random.random() < 0.85
        step_count = choice([1, 1, 2, 3]) if result == c else 1
        self.arrays = {}
        a_text, a_values = self.create_operand("A", a, (step_count, m, k), 0)
        b_text, b_values = self.create_operand("B", b, (step_count, k, n), 1)
        products = a_values @ b_values
        low, high = get_bounds(result)
        c_values = self.create_accumulator(products[0], low, high)
        c_text, c_values = self.format_matrix("C", c, c_values[None], 2, "0")
        total = c_values[0]
        for product in products:
            total = (
                np.clip(total + product, low, high) if saturates else (total + product - low) % (high - low + 1) + low
            )
        self.arrays["D"] = np.zeros((m, n), INTEGER_TYPES[result])
        self.expected = {"D": total.astype(INTEGER_TYPES[result])}
        call = f"coopMatMulAdd<{result}, {str(saturates).lower()}>({a_text}, {b_text}, sum)"
        loop = (
            f"for (uint step = 0; step < {step_count}{choice(['', ' + zero'])}; step++) sum = {call}; let total = sum;"
        )
        self.source = f"""uniform uint zero;
            StructuredBuffer<{a}> A; StructuredBuffer<{b}> B; StructuredBuffer<{c}> C; RWStructuredBuffer<{result}> D;
            [numthreads({subgroup_size * (1 if self.scope == "Subgroup" else choice([1, 2, 4]))}, 1, 1)] void main() {{
                var sum = {c_text};
                {loop if result == c else f"let step = 0; let total = {call};"}
                total.Store(D, 0, TensorLayout<2>().Dimension({m}, {n}));
            }}"""

    def make_arguments(self):
        return {"zero": 0, **{name: array.copy() for name, array in self.arrays.items()}}

    def create_operand(self, name, element, shape, use):
        low, high = get_bounds(element)
        candidates = self.random.choice(
            [[low, high, high - 1, low + 1, 0, 1], [high, high - 1], [low, low + 1], [-2, -1, 0, 1, 2], [100, -100, 30]]
        )
        values = np.array(self.random.choices(candidates, k=int(np.prod(shape))), object).reshape(shape)
        if self.random.random() < 0.3:  # the second half of K cancels the first, so only partial sums overflow
            by_k = values.swapaxes(1 + (use == 0), 0)
            by_k[len(by_k) // 2 :] = by_k[: len(by_k) // 2] * self.random.choice([1, -1, -1])
        return self.format_matrix(name, element, values, use, "step")

    def create_accumulator(self, product, low, high):
        def create_element(term):
            bound, distance = self.random.choice([low, high]), self.random.choice([0, 1, -1, 47, -47, 5000, -5000])
            return self.random.choice([bound - term, bound - term, bound, -term, 0]) + distance

        return np.frompyfunc(create_element, 1, 1)(product)

    def format_matrix(self, name, element, values, use, index):
        """Return an expression for `values[index]`, and the values as clamped to `element` or replaced by a splat."""
        _, rows, columns = values.shape
        values = np.clip(values, *get_bounds(element))
        type = f"CoopMat<{element}, MemoryScope.{self.scope}, {rows}, {columns}, CoopMatMatrixUse.{USES[use]}>"
        if self.random.random() < 0.2:
            values[...] = value = self.random.choice([values.flat[0], values.flat[0], 0, 1])
            text = f"{type}({element}({self.random.choice([f'{value % 2**64}ull', f'{name}[0]'])}))"
        elif columns % 16 == 0:
            text = f"{type}.Load<CoopMatMatrixLayout.RowMajor>({name}, {index} * {rows * columns}, {columns})"
        else:
            tensor = f"TensorLayout<2>().Dimension({len(values) * rows}, {columns})"
            text = f"{type}.Load({name}, 0, {tensor}.Slice({index} * {rows}, {rows}, 0, {columns}))"
        self.arrays[name] = values.astype(INTEGER_TYPES[element])
        return text, values
