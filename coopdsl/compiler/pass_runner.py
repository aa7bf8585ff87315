"""Runs passes. This is the only place that verifies and prints the IR between them."""

import sys
from collections.abc import Callable, Iterable

from coopdsl.compiler import pass_registry
from coopdsl.ir import Module
from coopdsl.support.named_tuple import NamedTuple
from coopdsl.target.context import PassContext
lazy from coopdsl.ir.printer import print_module
lazy from coopdsl.ir.verifier import verify_module

type PassFunction = Callable[[Module, PassContext], bool]


class Pass(NamedTuple):
    """A pass runs from optimisation `level` on, if its `condition` holds.

    If it changes the module, the passes in `then` clean up after it, and it runs again, up to `max_rounds` times.
    """

    name: str
    condition: PassFunction | None = None
    level: int = 0
    then: tuple[str, ...] = ()
    max_rounds: int = 1


def run_passes(passes: Iterable[Pass], module: Module, context: PassContext) -> None:
    for name, condition, level, cleanups, max_rounds in passes:
        for _ in range(max_rounds if context.options.optimize >= level else 0):
            is_skipped = condition is not None and not condition(module, context)
            if not run_pass(name, module, context, is_skipped):
                break
            for cleanup in cleanups:
                run_pass(cleanup, module, context)


def run_pass(name: str, module: Module, context: PassContext, is_skipped: bool = False) -> bool:
    """Return whether the pass changed the module."""
    options = context.options
    changed: bool = not is_skipped and getattr(pass_registry, name)(module, context)
    if changed:
        context.record_change(name)
    if name in options.print_ir_after or (changed and "all" in options.print_ir_after):
        print(f"// IR after {name}{'' if changed else ' (unchanged)'}\n{print_module(module)}", file=sys.stderr)
    if options.verify_each and not is_skipped:
        verify_module(module, after=name)
    return changed
