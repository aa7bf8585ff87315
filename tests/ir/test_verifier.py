"""The verifier rejects malformed IR, and names the pass, the op and the violation."""

import pytest

from coopdsl.ir.verifier import InvalidIRError, verify_module
from tests.support.ir_parser import parse_module

A = "CoopMat<half, Subgroup, 16, 8, MatrixA>"
B = "CoopMat<half, Subgroup, 8, 32, MatrixB>"
C = "CoopMat<float, Subgroup, 16, 32, MatrixAccumulator>"
SQUARE = "CoopMat<float, Subgroup, 16, 16, MatrixAccumulator>"
PREAMBLE = f"""
buffer @data: RWStructuredBuffer<float> set 0 binding 0
kernel main threads(uint(32), uint(1), uint(1)) {{
  %index = builtin[local_invocation_index] : uint
  %array = buffer_data @data : storage float[]*
  %pointer = element %array, %index : storage float*
  %a = splat half(1.0) : {A}
  %b = splat half(2.0) : {B}
  %c = mat_load[layout=row_major] %pointer, uint(32) : {C}
"""


def parse_body(body):
    return parse_module(PREAMBLE + body.replace("; ", "\n") + "\n}")


def test_well_formed_module_has_no_violation():
    module = parse_body(f"%d = mat_muladd %a, %b, %c : {C}; mat_store[layout=column_major] %pointer, %d, uint(16)")
    verify_module(module, after="parsing")
    assert [inst.op.name for inst in module.entry.body[-2:]] == ["mat_muladd", "mat_store"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (f"%d = mat_muladd : {C}", "`mat_muladd`.* has 0 operands; expected .left, right, addend."),
        (f"%d = mat_muladd %b, %a, %c : {C}", "`mat_muladd`.* is mistyped"),
        (f"%d = mat_muladd %a, %b, %c : {SQUARE}", "`mat_muladd`.* is mistyped"),
        (f"%d = mat_load[layout=row_major] %pointer, %index, %index : {C}", "`mat_load`.* is mistyped"),
        (f"%d = mat_transpose %c : {C}", "`mat_transpose`.* is mistyped"),
        (f"%d = mat_map %c : {C} {{ (%row: uint, %x: float); yield %x; }}", "`mat_map`.* is mistyped"),
        ("%sum = add %index, 1 : uint", "`add`.* is mistyped"),
        ("%sum = add %index, %index, %index : uint", "`add`.* has 3 operands"),
        ("%less = lt %index, %index : uint", "`lt`.* is mistyped"),
        ("store %pointer, %index", "`store`.* is mistyped"),
        ("%old = atomic[compare_exchange] %pointer, float(1.0) : float", "`atomic`.* is mistyped"),
        ("if %index {; }", "`if`.* is mistyped"),
        ("if true {; %inner = neg %index : uint; }; %outer = neg %inner : uint", "`neg`.* is not visible"),
        ("%loop = loop {; break[%loop]; store %pointer, float(1.0); }", "`break`.* is not last in its block"),
        ("%loop = loop {; }; break[%loop]", "`break`.* is outside its target"),
        ("%loop = loop {; if true {; while[%loop] true; }; }", "`while`.* is outside its target"),
    ],
)
def test_malformed_instruction_is_rejected(body, expected):
    with pytest.raises(InvalidIRError, match=f"after some_pass: {expected}"):
        verify_module(parse_body(body), after="some_pass")


def test_attribute_of_another_class_is_rejected():
    module = parse_body("barrier[scope=workgroup, waits]")
    module.entry.body[-1].attr = (2, True, True, False)
    with pytest.raises(InvalidIRError, match=r"has the attribute .* expected .*Barrier"):
        verify_module(module, after="some_pass")
