"""The executor, lavapipe at -O0 and lavapipe at -O2 agree on random programs.

COOPC_EXAMPLES=2000 runs that many, from a fresh seed.
"""

import os

import numpy as np
from hypothesis import HealthCheck, given, settings, strategies

from tests.differential import layouts
from tests.differential.programs import generate_programs
from tests.support.compilation import compile_checked

EXAMPLES = os.environ.get("COOPC_EXAMPLES")


def assert_back_ends_agree(program):
    unoptimised, optimised = (compile_checked(program.source, optimize=level) for level in (0, 2))
    expected = program.compute_results(unoptimised)
    runs = {
        "the executor at -O2": program.compute_results(optimised, fit=False),
        "lavapipe at -O0": program.compute_results(unoptimised, on="vulkan", fit=False),
        "lavapipe at -O2": program.compute_results(optimised, on="vulkan", fit=False),
    }
    for backend, results in runs.items():
        for name, array in results.items():
            np.testing.assert_array_equal(array, expected[name], err_msg=f"`{name}` from {backend}")


def create_settings(default_count):
    count, health_checks = int(EXAMPLES or default_count), list(HealthCheck)
    return settings(
        max_examples=count, derandomize=not EXAMPLES, database=None, deadline=None, suppress_health_check=health_checks
    )


@create_settings(30)
@given(generate_programs())
def test_back_ends_agree(program):
    assert_back_ends_agree(program)


@create_settings(15)
@given(strategies.integers(0, 1 << 32).map(layouts.from_seed))
def test_back_ends_agree_on_layouts(program):
    assert_back_ends_agree(program)
