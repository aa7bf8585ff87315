"""The rules `division-by-zero` and `wide-shift`, for constant divisors and shift counts."""

from coopdsl.checks.checker import Checker
from coopdsl.checks.preconditions import list_undefined_operands
from coopdsl.diagnostics import Diagnostic
from coopdsl.ir import Inst, ops
from coopdsl.ir.types import get_element_type


class ArithmeticChecker(Checker):
    def visit_instruction(self, inst: Inst) -> None:
        if self.trace.is_repeated:
            return
        if inst.op in (ops.DIV, ops.REM):
            self.add_finding(inst, Diagnostic("division-by-zero", "integer division by zero", inst.span))
        else:
            type = get_element_type(inst.type)
            message = f"shift count {list_undefined_operands(inst)[0]} is out of range for `{type}`"
            help_text = f"use a shift count from 0 to {type.bits - 1}"
            self.add_finding(inst, Diagnostic("wide-shift", message, inst.span, help=help_text))
