"""Helpers that run and inspect an optimised module."""

import copy

import numpy as np

from coopdsl.ir import ops, walk_block
from tests.support.compilation import compile_checked


def find_instructions(kernel, *opcodes):
    return [inst for inst in walk_block(kernel.module.entry.body) if inst.op in opcodes]


def find_loop_instructions(kernel, *opcodes):
    return {
        inst
        for loop in find_instructions(kernel, ops.LOOP)
        for inst in walk_block(loop.blocks[0])
        if inst.op in opcodes
    }


def run_on_copies(kernel, arguments, groups=1, **keywords):
    """Run `kernel` on copies of `arguments`, and return the resulting arrays."""
    arguments = copy.deepcopy(arguments)
    kernel.run(arguments, groups, fit=False, **keywords)
    return {name: value for name, value in arguments.items() if isinstance(value, np.ndarray)}


def assert_same_outputs(before, after, arguments, groups=1, tolerance=0, **keywords):
    """Assert that the kernels `before` and `after` produce the same arrays, and return those of `after`."""
    expected, actual = (run_on_copies(kernel, arguments, groups, **keywords) for kernel in (before, after))
    for name, array in expected.items():
        if tolerance:
            np.testing.assert_allclose(actual[name], array, tolerance, tolerance, err_msg=name)
        else:
            np.testing.assert_array_equal(actual[name], array, err_msg=name)
    return actual


def compile_before_and_after(source, **options):
    return compile_checked(source, **{**options, "optimize": 0}), compile_checked(source, **options)
