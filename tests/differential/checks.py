"""Runs a generated program and compares its arguments with `program.expected`."""

import numpy as np

from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics.source import Source
from coopdsl.runtime.launch import run_reference
from coopdsl.target.options import Options
from tests.support.compilation import compile_checked


def run_as_written(source, arguments, subgroup_size=None):
    """Run `source` on the executor, without optimisation or lowering."""
    compilation = Compilation(Source("program.slang", source), Options(subgroup_size=subgroup_size, optimize=0))
    run_reference(compilation.run_front_end(needs_entry=True), arguments, (1, 1, 1), subgroup_size)


def assert_expected_results(program, arguments):
    """All NaNs are equal. The sign of zero is compared if `program.has_signed_zeros` is set."""
    for name, expected in program.expected.items():
        actual, message = arguments[name], f"argument `{name}` of\n{program.source}"
        if np.asarray(expected).dtype.kind not in "iu":
            actual, expected = actual.astype(float), expected.astype(float)
            if getattr(program, "has_signed_zeros", False):
                actual, expected = (np.where(x == 0, np.copysign(1e-300, x), x) for x in (actual, expected))
        np.testing.assert_array_equal(actual, expected, message)


def check_program(program, on, **options):
    arguments = program.make_arguments()
    kernel = compile_checked(program.source, allow=["emulated"], **options)
    kernel.run(arguments, on=on, fit="device" in options)
    assert_expected_results(program, arguments)
