"""Lowering avoids what Qualcomm's driver miscompiles."""

from coopdsl.ir import ops
from coopdsl.ir.attributes import Builtin
from tests.support.compilation import ROOT, compile_checked
from tests.support.optimiser import find_instructions


def test_no_packed_operands_and_no_subgroup_invocation_id():
    kernel = compile_checked(ROOT / "examples" / "attention.slang", device="qualcomm-adreno", verify_each=False)
    loads = find_instructions(kernel, ops.MAT_LOAD)
    assert loads
    assert not any("uint4" in str(load.pointer.type) for load in loads)
    assert Builtin.SUBGROUP_LOCAL_INVOCATION_ID not in {inst.builtin for inst in find_instructions(kernel, ops.BUILTIN)}
