"""The simplifier as passes."""

from coopdsl.ir import Module
from coopdsl.optimiser.simplify import simplify_function
from coopdsl.target.context import PassContext

_MAX_UNROLLED_PRODUCTS = 4096  # for each invocation of a subgroup


def get_unrolling_budget(context: PassContext) -> int | None:
    """Return the limit on an unrolled loop's matrix work, if the device's driver expands each product into code."""
    device = context.options.device
    if device is None or (device.fragments and "slow_unrolling" not in device.quirks):
        return None
    return _MAX_UNROLLED_PRODUCTS * (context.options.subgroup_size or device.subgroup_sizes[0])


def inline_calls(module: Module, context: PassContext) -> bool:
    """Also unrolls the loops that ask for it, and simplifies."""
    return simplify_function(module.entry, context.options.optimize > 0, get_unrolling_budget(context))


def simplify_module(module: Module, context: PassContext) -> bool:
    """Forwards stores, folds constants and, from -O1, eliminates common subexpressions."""
    return simplify_function(module.entry, context.options.optimize > 0)
