"""Random programs that copy one matrix through tensor layouts and views of any rank."""

import random
from math import prod

import numpy as np

from tests.support.lowering_programs import CLAMP_MODES, DTYPES


class RandomTensorProgram:
    def __init__(self, seed, subgroup_size):
        self.random = generator = random.Random(seed)
        self.element = generator.choice(["half", "float", "int", "int8_t", "BFloat16"])
        self.rows, self.columns = generator.choice([(16, 16), (8, 32), (32, 16), (12, 6), (5, 9)])
        scope = generator.choice(["Subgroup", "Workgroup"])
        use = generator.choice(["MatrixA", "MatrixB", "MatrixAccumulator"])
        load, input_length = self.generate_addressing(is_store=False)
        store, output_length = self.generate_addressing(is_store=True)
        self.arrays = {"X": np.arange(input_length) % 97, "Y": np.full(output_length, -1)}
        self.arrays = {name: array.astype(DTYPES[self.element]) for name, array in self.arrays.items()}
        invocation_count = subgroup_size * (1 if scope == "Subgroup" else 2)
        is_staged = input_length <= 1024 and generator.random() < 0.3
        staging = f"for (uint i = t; i < {input_length}; i += {invocation_count}) S[i] = X[i];"
        staging += " GroupMemoryBarrierWithGroupSync();"
        self.source = f"""
            uniform uint zero;
            StructuredBuffer<{self.element}> X; RWStructuredBuffer<{self.element}> Y;
            groupshared {self.element} S[{input_length if is_staged else 1}];
            typealias M = CoopMat<
                {self.element}, MemoryScope.{scope}, {self.rows}, {self.columns}, CoopMatMatrixUse.{use}>;
            [numthreads({invocation_count}, 1, 1)] void main(uint t : SV_GroupIndex) {{
                {staging * is_staged}
                M.Load({"S" if is_staged else "X"}, 16, {load}).Store(Y, 16, {store});
            }}"""

    def make_arguments(self):
        return {"zero": 0, **{name: array.copy() for name, array in self.arrays.items()}}

    def format_numbers(self, numbers):
        is_dynamic = self.random.random() < 0.3
        return ", ".join(f"{number} + zero" if is_dynamic else str(number) for number in numbers)

    def choose_extents(self, rank):
        """Return `rank` extents whose product is the element count; often the row and column counts, and ones."""
        extents = [1] * rank
        if rank > 1 and self.random.random() < 0.5:
            first, second = self.random.sample(range(rank), 2)
            extents[first], extents[second] = self.rows, self.columns
            return extents
        remaining = self.rows * self.columns
        for prime in (2, 3, 5):
            while remaining % prime == 0:
                extents[self.random.randrange(rank)] *= prime
                remaining //= prime
        return extents

    def generate_addressing(self, is_store):
        """Return the source of a layout and an optional view, and the buffer length that they need."""
        choose, rank = self.random.choice, self.random.randint(1, 5)
        spans, clamp = self.choose_extents(rank), choose([*CLAMP_MODES, "Undefined"])
        margins = [0, 0, 0, 1, 8] + [-1, -8] * (clamp != "Undefined")
        offsets = [choose(margins) if span > 1 else choose([0, 1]) for span in spans]
        sizes = [max(2, offset + span + choose(margins)) for offset, span in zip(offsets, spans, strict=True)]
        pitches = [*sizes[:-1], sizes[-1] + choose([0, 0, 8, -sizes[-1] % 16])]
        step = choose([1, 1, 1, 2])
        strides = [step * prod(pitches[axis + 1 :]) for axis in range(rank)]
        text = f"TensorLayout<{rank}, CoopMatClampMode.{clamp}>().Dimension({self.format_numbers(sizes)})"
        text += f".Stride({self.format_numbers(strides)})" * (pitches != sizes or step > 1)
        text += f".Slice({self.format_numbers(x for pair in zip(offsets, spans, strict=True) for x in pair)})"
        text += choose(["", f".ClampValue({self.element}(-7))"])
        if choose([False, True, True]):
            has_dimensions = choose([False, False, True])
            order = list(range(self.random.randint(1, 5) if has_dimensions else rank))
            self.random.shuffle(order)
            text += f", TensorView<{len(order)}, {str(has_dimensions).lower()}, {', '.join(map(str, order))}>()"
            text += f".Dimension({self.format_numbers(self.choose_extents(len(order)))})" * has_dimensions
            text += choose(["", "", f".Clip({self.format_numbers([1, 3, 2, 4])})"]) * is_store
        return text, 16 + step * prod(pitches)
