"""Every declared op is complete: it can be verified, executed and emitted."""

import pytest

import coopdsl.runtime.reference.executor
import coopdsl.spirv.generate  # noqa: F401 (both register their handlers)
from coopdsl.ir import ops
from coopdsl.ir.verifier import TYPING_RULES
from coopdsl.runtime.reference.frame import HANDLER_FACTORIES
from coopdsl.spirv.emitter import HANDLERS

# The analysis passes `inline_calls` and `propagate_precise` remove these, before execution and emission.
REMOVED_BY_ANALYSIS = {ops.CALL, ops.PRECISE}


@pytest.mark.parametrize("op", ops.BY_NAME.values(), ids=str)
def test_op_has_typing_rule_executor_handler_and_emitter(op):
    assert op in TYPING_RULES
    if op not in REMOVED_BY_ANALYSIS:
        assert op in HANDLER_FACTORIES or op is ops.MAT_PREFETCH  # a cache hint, which the executor skips
        assert op in HANDLERS


@pytest.mark.parametrize("op", ops.BY_NAME.values(), ids=str)
def test_operands_and_attribute_have_accessors(op):
    assert {name.strip("*?") for name in op.operands} <= vars(ops.Operands).keys()
    assert not op.attribute or op.attribute in vars(ops.Attributes)
