"""Which loops the recogniser matches, and with which step."""

import pytest

from coopdsl.analysis.counted_loops import find_bounded_counter, match_counted_loop, match_single_exit_loop
from coopdsl.analysis.data_flow import DataFlow
from coopdsl.analysis.ranges import RangeAnalysis
from coopdsl.ir import ops
from tests.support.compilation import compile_checked
from tests.support.optimiser import find_instructions


@pytest.mark.parametrize(
    ("header", "step", "step_and_last_value"),
    [
        ("uint i = 0; i < 90; i += 3", 3, (3, 89)),
        ("int i = 90; i >= -4; i -= 2", 2, (-2, -4)),
        ("uint64_t i = 0; i <= 90; i++", 1, (1, 90)),
        ("uint i = 0; i < n; i += 4", 4, None),
        ("uint i = 0; i * 2 + 1 < 90; i += 4", 8, None),
        ("uint i = 90; i != 0; i--", 1, None),
        ("uint i = 3; i < 4; i--", None, None),
        ("uint i = 1; i < 90; i *= 2", None, None),
        ("uint i = 0; i < 90; i += n", None, None),
    ],
)
def test_single_exit_loops_are_classified(header, step, step_and_last_value):
    source = (
        f"RWStructuredBuffer<uint> R; uniform uint n; [numthreads(1, 1, 1)] void main() {{ for ({header}) R[0]++; }}"
    )
    kernel = compile_checked(source, optimize=0)
    [inst] = find_instructions(kernel, ops.LOOP)
    loop = match_counted_loop(inst)
    counter = find_bounded_counter(RangeAnalysis(kernel.module, DataFlow(kernel.module.entry)), inst)
    assert match_single_exit_loop(inst)
    assert (loop and loop.step) == step
    assert (counter and (counter.step, counter.last_value)) == step_and_last_value
