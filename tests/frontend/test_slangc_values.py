"""Programs give the values that slangc 2026.14.1 gives, or are rejected."""

import numpy as np
import pytest

from tests.support.compilation import compile_checked, expect_compile_errors
from tests.support.language_cases import EXPECT_MACRO, HARNESS, read_sections

PROGRAMS = read_sections("slangc_values")
MAIN = "\n[numthreads(1, 1, 1)] void main() { }"


@pytest.mark.parametrize("name", PROGRAMS)
def test_values_equal_slangc(name):
    observed = np.zeros(1000, np.float64)
    observed[0] = 1
    compile_checked(EXPECT_MACRO + PROGRAMS[name] + HARNESS).run({"observed": observed}, on="reference")
    rows = [row for row in observed[1:].reshape(-1, 3).tolist() if row[0]]
    assert len(rows) == PROGRAMS[name].count("EXPECT(")
    assert [row for row in rows if row[1] != row[2]] == []


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("static int counter; static const int snapshot = counter;", "mutable state"),
        ("groupshared int shared; int load() { return shared; } static const int snapshot = load();", "mutable state"),
        ("static int counter; int count() { counter++; return 1; } static const int k = count();", "side effect"),
        ("int getValue() { defer return 2; return 1; }", "inside `defer`"),
        ("struct Zip<each A, each B> { }; static Zip<int, int, int> zip;", "split evenly"),
        ("static Optional<int> optional = { 1, true };", "takes one value"),
        ("uint index : SV_GroupIndex;", "system-value semantic"),
        ("static float3x3 rows = { 1, 2 };", "ambiguous"),
        ("in uint index;", "system value"),
        ("typedef row_major float2x2 Rows; StructuredBuffer<Rows> input;", "`row_major`"),
        ("StructuredBuffer<Conditional<int, false>> input;", "cannot be stored"),
    ],
)
def test_program_is_rejected(source, message):
    assert message in expect_compile_errors(source + MAIN)[0].message


def test_row_major_typedef_sets_the_layout_of_a_field():
    source = """
    typedef row_major float2x2 Rows;
    struct Element { Rows matrix; };
    [numthreads(1, 1, 1)] void main(RWStructuredBuffer<Element> data) { data[0].matrix[0][1] = 5; }
    """
    data = np.zeros(4, np.float32)
    compile_checked(source).run({"data": data}, on="reference")
    assert data.tolist() == [0, 5, 0, 0]
