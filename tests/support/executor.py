"""Small kernels for the reference executor."""

from functools import cache
from unittest import mock

import numpy as np
import pytest

import coopdsl
from coopdsl.compiler.compilation import Compilation
from coopdsl.diagnostics.source import Source
from coopdsl.runtime.arguments.binding import bind_arguments
from coopdsl.runtime.reference import executor
from coopdsl.target.options import Options

PRELUDE = """using namespace linalg;
static const let ROWS = CoopMatMatrixLayout.RowMajor;
static const let COLUMNS = CoopMatMatrixLayout.ColumnMajor;
typealias Tile<T : ICoopElement, let R : int, let C : int, let U : CoopMatMatrixUse> =
    CoopMat<T, MemoryScope.Subgroup, R, C, U>;
typealias Acc<T : ICoopElement, let R : int, let C : int> = Tile<T, R, C, CoopMatMatrixUse.MatrixAccumulator>;
typealias M = Acc<float, 8, 8>;
StructuredBuffer<float> X;
RWStructuredBuffer<float> Y;
RWStructuredBuffer<uint> U;
uniform uint n;
groupshared float s[256];
"""
X = np.random.default_rng(0).integers(-50, 50, 1024).astype(np.float32)


def make_source(body, declarations="", threads=16):
    entry = "void main(uint i : SV_GroupIndex, uint3 g : SV_GroupID, uint3 id : SV_DispatchThreadID)"
    return f"{PRELUDE}{declarations}\n[numthreads({threads}, 1, 1)] {entry}\n{{\n{body}\n}}\n"


def make_arguments(n):
    return {"X": X, "Y": np.zeros(256, np.float32), "U": np.zeros(256, np.uint32), "n": n}


def disable_rule_checks():
    """Return a context manager that disables the `check_rules` pass, so that faults reach the executor."""
    return mock.patch("coopdsl.compiler.pass_registry.check_rules", return_value=False)


@cache
def compile_without_rules(source):
    with disable_rule_checks():
        return Compilation(Source("kernel.slang", source), Options()).run_front_end(needs_entry=True)


def execute_source(source, arguments, groups=1, subgroup_size=8, **options):
    module = compile_without_rules(source)
    grid = (groups, 1, 1) if isinstance(groups, int) else groups
    return executor.execute_module(
        module, bind_arguments(module, arguments), grid, subgroup_size=subgroup_size, **options
    )


def run_body(body, n=0, declarations="", threads=16, extra=None, **options):
    """Run `body` as a kernel, and return its arguments and, under "stats", its statistics."""
    arguments = make_arguments(n) | (extra or {})
    return arguments | {"stats": execute_source(make_source(body, declarations, threads), arguments, **options)}


def expect_fault(body, n=0, declarations="", threads=16, extra=None, **options):
    """Assert that `body` faults and leaves the output buffers unchanged, and return the diagnostic."""
    arguments = make_arguments(n) | (extra or {})
    with pytest.raises(coopdsl.RunError) as raised:
        execute_source(make_source(body, declarations, threads), arguments, **options)
    assert not arguments["Y"].any() and not arguments["U"].any()
    (diagnostic,) = raised.value.diagnostics
    return diagnostic


def get_source_line(span):
    source, start = span[:2]
    return source.get_line(source.get_position(start)[0])
