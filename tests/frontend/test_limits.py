"""A program over a limit is rejected, and one within it runs. bench/large_inputs.py measures the same programs."""

import numpy as np
import pytest

from bench.large_programs import PROGRAMS_OVER_LIMITS, PROGRAMS_WITHIN_LIMITS, make_kernel_source
from tests.support.compilation import compile_checked, expect_compile_errors


@pytest.mark.parametrize("name", PROGRAMS_OVER_LIMITS)
def test_program_over_limit_is_rejected(name):
    create_source, rule = PROGRAMS_OVER_LIMITS[name]
    assert {diagnostic.rule for diagnostic in expect_compile_errors(create_source())} == {rule}


@pytest.mark.parametrize("name", PROGRAMS_WITHIN_LIMITS)
def test_program_within_limits_runs(name):
    create_source, size, compute_expected = PROGRAMS_WITHIN_LIMITS[name]
    data = np.array([3], np.int32)
    compile_checked(create_source(size), verify_each=False).run({"data": data}, groups=(1, 1, 1), on="reference")
    assert data[0] == compute_expected(size)


@pytest.mark.parametrize("text", ['#include "self.h"', '#include "self.h"\n#include "self.h"'])
def test_recursive_include_is_rejected(text):
    (diagnostic,) = expect_compile_errors(make_kernel_source("", '#include "self.h"'), includes={"self.h": text})
    assert diagnostic.rule == "limit"
    assert "#pragma once" in diagnostic.help


def test_modules_may_import_one_another():
    modules = {"a.slang": "import b; int f() { return g(); }", "b.slang": "import a; int g() { return 7; }"}
    data = np.zeros(1, np.int32)
    compile_checked(make_kernel_source("data[0] = f();", "import a;"), includes=modules).run(
        {"data": data}, groups=(1, 1, 1)
    )
    assert data[0] == 7
