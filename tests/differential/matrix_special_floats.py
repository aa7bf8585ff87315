"""Random float matrix programs with NaN, infinities and -0 in their inputs and in the padding around them."""

import numpy as np

from tests.differential.checks import run_as_written
from tests.support.lowering_programs import DTYPES, PRODUCTS, Matrix, RandomMatrixProgram

FLOAT_TYPES = ["float", "float", "half", "half", "BFloat16", "FloatE5M2", "FloatE4M3"]


class SpecialFloatProgram(RandomMatrixProgram):
    def __init__(self, seed, subgroup_size):
        self.has_signed_zeros = True  # until an operation leaves the sign of zero unspecified
        self.is_summed = False
        super().__init__(seed, subgroup_size)
        arguments = self.make_arguments()
        run_as_written(self.source, arguments, subgroup_size)
        self.expected = {name: arguments[name] for name in self.arrays}

    def create_first_matrix(self):
        choice = self.random.choice
        self.special_fraction = choice([0, 0.002, 0.01])  # more would make every sum NaN
        if self.random.random() < 0.5:
            self.has_signed_zeros = False
            return self.emit_product(*choice([types for types in PRODUCTS if "int" not in types[2]]))
        self.special_fraction = choice([0.01, 0.2])
        return self.emit_load(
            Matrix("", choice(FLOAT_TYPES), choice(self.extents), choice(self.extents), choice([0, 1, 2]))
        )

    def get_steps(self):
        return [
            self.emit_arithmetic,
            self.emit_arithmetic,
            self.emit_cast,
            self.emit_map,
            self.emit_reduction,
            self.emit_sum,
            self.emit_transpose,
            self.emit_shared_round_trip,
        ]

    def declare_buffer(self, element, length, writable):
        name = super().declare_buffer(element, length, writable)
        values = self.arrays[name].astype(np.float32)
        if self.random.random() < 0.2:
            values[:] = self.random.choice([-0.0, -np.inf, np.nan] if self.has_signed_zeros else [-0.0])
        values[self.data.random(length) < 0.1] = -0.0
        is_special = self.data.random(length) < self.special_fraction
        values[is_special] = self.data.choice([np.nan, np.inf, -np.inf], is_special.sum())
        self.arrays[name] = values.astype(DTYPES[element])
        return name

    def fill_padding(self, array, size, stride, height, width):
        index = np.arange(len(array)) % size
        array[(index // stride >= height) | (index % stride >= width)] = self.random.choice([np.nan, np.inf])

    def emit_arithmetic(self, matrix):
        templates = ["{0} + {1}", "{0} - {0}", "{0} * 0", "{0} + 0", "0 - {0}", "-{0}", "abs({0})", "{0} * {1}"]
        template = self.random.choice([*templates, "{0} / ({1} * 0)", "max({0}, {1})", "min({0}, {1})", "max({0}, 0)"])
        self.has_signed_zeros &= not template.startswith(("max", "min"))
        return self.define_matrix(matrix, template.format(matrix.name, self.emit_load(matrix).name))

    def emit_cast(self, matrix):
        element = self.random.choice(FLOAT_TYPES)
        return self.define_matrix(matrix, f"@({matrix.name})", element=element, use=self.random.choice([0, 1, 2, 2]))

    def emit_map(self, matrix):
        tests = ["isnan(y)", "isinf(y)", "y != y", "!(y < 1)", "!(y >= 1)", "isnan(y - y)", "isnan(y * 0)"]
        body = f"{{ let y = float(x); return {self.random.choice(tests)} ? {matrix.element}(3) : x; }}"
        return self.define_matrix(matrix, f"{matrix.name}.MapElement((uint r, uint c, {matrix.element} x) => {body})")

    def emit_reduction(self, matrix):
        self.has_signed_zeros = False
        return super().emit_reduction(matrix)

    def emit_sum(self, matrix):
        if self.is_summed:  # a second sum could be inexact
            return matrix
        self.is_summed, extent = True, self.random.choice(self.extents)
        method, shape = self.random.choice([("ReduceRow", {"columns": extent}), ("ReduceColumn", {"rows": extent})])
        matrix = self.define_matrix(matrix, f"@({matrix.name})", element="float", use=2)
        return self.define_matrix(matrix, f"{matrix.name}.{method}<{extent}>((float a, float b) => a + b)", **shape)
